"""Filter expressions over typed columns: parsing, checking, compiling, highlighting and completion."""

from filter_lang.compiler import compile_filter
from filter_lang.errors import FilterError
from filter_lang.fields import Field, Kind

__all__ = ["Field", "FilterError", "Kind", "compile_filter"]
