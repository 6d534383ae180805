"""The formats in which a result can be saved. Each gives its text in parts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cudainfo.errors import CudainfoError

if TYPE_CHECKING:
    from cudainfo.query import Result

DOCUMENT_FORMATS = ("markdown", "html")
"""Those that people read."""
SAVED_FORMATS = ("json", "csv", *DOCUMENT_FORMATS)


def formatted(result: Result, notes: Sequence[str], form: str) -> Iterator[str]:
    """Every column of the result, in one of SAVED_FORMATS. Only CSV has no place for the notes."""
    if form not in DOCUMENT_FORMATS:
        from cudainfo.report import data

        return data.as_json(result, notes) if form == "json" else data.as_csv(result)
    if form == "html":
        from cudainfo.report.html.rows import as_html

        return as_html(result, notes)
    from cudainfo.report.markdown import as_markdown

    return as_markdown(result, notes)


@contextmanager
def importing_for(feature: str) -> Iterator[None]:
    """A bare checkout in cuda-gdb has no packages."""
    try:
        yield
    except ImportError as error:
        remedy = "`pip install` cudainfo, and start cuda-gdb with `cudainfo gdb`"
        raise CudainfoError(f"The {feature} needs the package {error.name}", remedy) from None
