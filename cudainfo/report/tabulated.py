"""Draws a result as a Markdown or HTML table, for people to pass on. Nothing is clipped."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import groupby

from tabulate import tabulate

from cudainfo.pages import Style
from cudainfo.query import Result
from cudainfo.query.packed import ROWS_PER_BATCH
from cudainfo.report import table
from cudainfo.report.cells import LANE_LOOKS, text_of
from cudainfo.report.html import document
from cudainfo.report.notes import unavailable_notes, undecided_notes
from cudainfo.report.sections import markdown_cell, markdown_line

_STATUS_OF_CHARACTER = {look.character: status for status, look in LANE_LOOKS.items()}
_HTML_END = "\n</tbody>\n</table>"


def as_markdown(result: Result, notes: Sequence[str]) -> Iterator[str]:
    for number, drawn in enumerate(_tables(result, _markdown_cell, "pipe", "left")):
        yield (drawn.split("\n", 2)[2] if number else drawn) + "\n"
    lines = (table.counts(result), *_all_notes(result, notes))
    yield ("\n" if result.cells else "") + "\n\n".join(map(markdown_line, lines)) + "\n"


def as_html(result: Result, notes: Sequence[str]) -> Iterator[str]:
    def body() -> Iterator[str]:
        yield f"<h1>{document.escaped(result.page)}</h1>\n"
        yield from map(document.note, (table.counts(result), *_all_notes(result, notes)))
        yield from html_table(result)

    return document.document(f"cudainfo {result.page}", body())


def html_table(result: Result) -> Iterator[str]:
    for number, drawn in enumerate(_tables(result, _html_cell, "unsafehtml", None)):
        rows = drawn.removesuffix(_HTML_END)
        yield rows.partition("<tbody>")[2] if number else f'<div class="rows">{rows}'
    if result.cells:
        yield f"{_HTML_END}</div>\n"


def _all_notes(result: Result, notes: Sequence[str]) -> list[str]:
    return [*notes, *unavailable_notes(result.unavailable()), *undecided_notes(result.undecided)]


def _tables(result: Result, escape: Callable[[str, Style], str], form: str, text_side: str | None) -> Iterator[str]:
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


def _html_cell(text: str, style: Style) -> str:
    if style is Style.STATUS and text in LANE_LOOKS:
        return _in_colour(text, text)
    if style is Style.STRIP and set(text) <= _STATUS_OF_CHARACTER.keys():
        return "".join(_in_colour("".join(run), _STATUS_OF_CHARACTER[key]) for key, run in groupby(text))
    return document.escaped(text)


def _in_colour(text: str, status: str) -> str:
    return f'<span class="{document.status_class(status)}">{text}</span>'
