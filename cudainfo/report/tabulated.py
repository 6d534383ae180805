"""Draws a result with tabulate, for people to pass on. Nothing is clipped."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from tabulate import tabulate

from cudainfo.pages import Style
from cudainfo.query import Result
from cudainfo.query.packed import ROWS_PER_BATCH
from cudainfo.report import table
from cudainfo.report.cells import text_of
from cudainfo.report.notes import unavailable_notes, undecided_notes
from cudainfo.report.sections import markdown_cell, markdown_line


def as_markdown(result: Result, notes: Sequence[str]) -> Iterator[str]:
    for number, drawn in enumerate(tables(result, _markdown_cell, "pipe", "left")):
        yield (drawn.split("\n", 2)[2] if number else drawn) + "\n"
    yield ("\n" if result.cells else "") + "\n\n".join(map(markdown_line, remarks(result, notes))) + "\n"


def remarks(result: Result, notes: Sequence[str]) -> list[str]:
    return [table.counts(result), *notes, *unavailable_notes(result.unavailable()), *undecided_notes(result.undecided)]


def tables(result: Result, escape: Callable[[str, Style], str], form: str, text_side: str | None) -> Iterator[str]:
    """A whole table for each part of the rows, since tabulate holds many copies of what it is given."""
    cell, styles = cache(escape), [column.style for column in result.columns]
    headings = [cell(column.name, Style.TEXT) for column in result.columns]
    sides = ["right" if style is Style.NUMBER else text_side for style in styles]
    for first in range(0, len(result.cells), ROWS_PER_BATCH):
        part = result.cells[first : first + ROWS_PER_BATCH]
        rows = [list(map(cell, map(text_of, row, styles), styles)) for row in part]
        yield tabulate(rows, headings, form, disable_numparse=True, colalign=sides)


def _markdown_cell(text: str, style: Style) -> str:
    # Lanes line up only in a font of fixed width.
    return f"`{text}`" if style is Style.STRIP and text else markdown_cell(text)
