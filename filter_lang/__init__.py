"""Filter expressions over typed columns: parsing, checking, compiling, highlighting and completion."""

from filter_lang.compiler import Filter, compile_filter
from filter_lang.errors import FilterError
from filter_lang.fields import Field, Kind

__all__ = ["Field", "Filter", "FilterError", "Kind", "compile_filter"]
