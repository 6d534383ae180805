"""A result as an HTML table, and as a page of its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby

from cudainfo.pages import Column, Style
from cudainfo.query import Result
from cudainfo.query.cells import ColumnCells
from cudainfo.report.cells import LANE_LOOKS, text_of
from cudainfo.report.html import document, findings
from cudainfo.report.markdown import remarks
from cudainfo.report.sections import ReportSection
from cudainfo.report.table import with_usual_columns

_STATUS_OF_CHARACTER = {look.character: status for status, look in LANE_LOOKS.items()}


def as_html(result: Result, notes: Sequence[str], ending: str = "") -> Iterator[str]:
    def body() -> Iterator[str]:
        yield f"<h1>{document.escaped(result.page)}</h1>\n"
        yield from map(document.note, remarks(result, notes))
        yield from html_table(result)
        yield ending

    return document.document(f"cudainfo {result.page}", body())


def report_page(result: Result, sections: Sequence[ReportSection]) -> str:
    """The rows that a table shows, and a report on them."""
    rows = result if result.columns_are_chosen else with_usual_columns(result)
    return "".join(as_html(rows, (), f"<article>{findings.as_html(sections)}</article>\n"))


def html_table(result: Result) -> Iterator[str]:
    for number, batch in enumerate(result.cells.batches()):
        rows = zip(*map(_elements, result.columns, batch), strict=True)
        heading, *lines = [f"\n<tr>{''.join(row)}</tr>" for row in rows]
        yield ("" if number else f'<div class="rows"><table>\n<thead>{heading}\n</thead>\n<tbody>') + "".join(lines)
    if result.cells:
        yield "\n</tbody>\n</table></div>\n"


def _elements(column: Column, cells: ColumnCells) -> list[str]:
    """The heading and the cells."""
    texts = [_html_cell(text_of(value, column.style), column.style) for value in cells.values]
    heading, side = document.escaped(column.name), ""
    if column.style is Style.NUMBER:
        width = max(len(heading) + 2, *map(len, texts))
        texts = [text.rjust(width) for text in texts]
        heading, side = heading.rjust(width), ' style="text-align: right;"'
    return [f"<th{side}>{heading}</th>", *cells.spread([f"<td{side}>{text}</td>" for text in texts])]


@lru_cache(maxsize=4096)
def _html_cell(text: str, style: Style) -> str:
    if style is Style.STATUS and text in LANE_LOOKS:
        return _in_colour(text, text)
    if style is Style.STRIP and set(text) <= _STATUS_OF_CHARACTER.keys():
        return "".join(_in_colour("".join(run), _STATUS_OF_CHARACTER[key]) for key, run in groupby(text))
    return document.escaped(text)


def _in_colour(text: str, status: str) -> str:
    return f'<span class="{document.status_class(status)}">{text}</span>'
