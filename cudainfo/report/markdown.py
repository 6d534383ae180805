"""A result as a Markdown table. Nothing is clipped."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache

from cudainfo.pages import Column, Style
from cudainfo.query import Result
from cudainfo.query.cells import ColumnCells
from cudainfo.report.cells import text_of
from cudainfo.report.notes import unavailable_notes, undecided_notes
from cudainfo.report.sections import markdown_cell, markdown_line
from cudainfo.report.table import counts


def as_markdown(result: Result, notes: Sequence[str]) -> Iterator[str]:
    for number, batch in enumerate(result.cells.batches()):
        rows = zip(*map(_lines, result.columns, batch), strict=True)
        yield "".join([f"|{'|'.join(row)}|\n" for row in rows][2 if number else 0 :])
    yield ("\n" if result.cells else "") + "\n\n".join(map(markdown_line, remarks(result, notes))) + "\n"


def remarks(result: Result, notes: Sequence[str]) -> list[str]:
    return [counts(result), *notes, *unavailable_notes(result.unavailable()), *undecided_notes(result.undecided)]


def _lines(column: Column, cells: ColumnCells) -> list[str]:
    """The heading, the rule and the cells, padded to one width."""
    texts = [_escaped(text_of(value, column.style), column.style).strip() for value in cells.values]
    heading = markdown_cell(column.name)
    width = max(len(heading) + 2, *map(len, texts))
    dashes = "-" * (width + 1)
    pad, rule = (str.rjust, f"{dashes}:") if column.style is Style.NUMBER else (str.ljust, f":{dashes}")
    return [f" {pad(heading, width)} ", rule, *cells.spread([f" {pad(text, width)} " for text in texts])]


@lru_cache(maxsize=4096)
def _escaped(text: str, style: Style) -> str:
    # Lanes line up only in a font of fixed width.
    return f"`{text}`" if style is Style.STRIP and text else markdown_cell(text)
