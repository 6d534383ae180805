"""A result as an HTML table, and as a page of its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from cudainfo.pages import Style
from cudainfo.query import Result
from cudainfo.report.cells import LANE_LOOKS
from cudainfo.report.html import document
from cudainfo.report.tabulated import remarks, tables

_STATUS_OF_CHARACTER = {look.character: status for status, look in LANE_LOOKS.items()}
_HTML_END = "\n</tbody>\n</table>"


def as_html(result: Result, notes: Sequence[str]) -> Iterator[str]:
    def body() -> Iterator[str]:
        yield f"<h1>{document.escaped(result.page)}</h1>\n"
        yield from map(document.note, remarks(result, notes))
        yield from html_table(result)

    return document.document(f"cudainfo {result.page}", body())


def html_table(result: Result) -> Iterator[str]:
    for number, drawn in enumerate(tables(result, _html_cell, "unsafehtml", None)):
        rows = drawn.removesuffix(_HTML_END)
        yield rows.partition("<tbody>")[2] if number else f'<div class="rows">{rows}'
    if result.cells:
        yield f"{_HTML_END}</div>\n"


def _html_cell(text: str, style: Style) -> str:
    if style is Style.STATUS and text in LANE_LOOKS:
        return _in_colour(text, text)
    if style is Style.STRIP and set(text) <= _STATUS_OF_CHARACTER.keys():
        return "".join(_in_colour("".join(run), _STATUS_OF_CHARACTER[key]) for key, run in groupby(text))
    return document.escaped(text)


def _in_colour(text: str, status: str) -> str:
    return f'<span class="{document.status_class(status)}">{text}</span>'
