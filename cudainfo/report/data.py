"""Writes a result for programs to read. Nothing is dropped or clipped, and the text comes in parts."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from cudainfo.model import Unavailable
from cudainfo.pages import Column, Style
from cudainfo.query import Result
from cudainfo.query.cells import ColumnCells
from cudainfo.report.cells import FORMATTERS

_FORMULA_SIGNS = tuple("=+-@＝＋－＠")


def plain(cell: Any) -> Any:
    """The cell as JSON has it, which has no number for nan and inf."""
    if isinstance(cell, tuple):
        return list(cell)
    if isinstance(cell, float) and not math.isfinite(cell):
        return str(cell)
    return None if isinstance(cell, Unavailable) else cell


def as_json(result: Result, notes: Sequence[str]) -> Iterator[str]:
    import json

    encode = json.JSONEncoder(check_circular=False, allow_nan=False).encode
    encode_as_lines = json.JSONEncoder(check_circular=False, allow_nan=False, separators=("\n", ":")).encode

    def members(column: Column, cells: ColumnCells) -> Sequence[str]:
        name, values = encode(column.name), list(map(plain, cells.values))
        # A call of the encoder costs more than a value does. No encoded value holds a newline, unless it is a list.
        texts = map(encode, values) if list in map(type, values) else encode_as_lines(values)[1:-1].split("\n")
        return cells.spread([f"{name}: {text}" for text in texts])

    head = {
        "page": result.page,
        "total": result.total,
        "matched": result.matched,
        "undecided": result.undecided.total(),
        "undecided_reasons": result.undecided,
        "unavailable": result.unavailable(),
        "notes": notes,
    }
    yield f'{encode(head)[:-1]}, "rows": ['
    for number, batch in enumerate(result.cells.batches()):
        # A row on each line keeps it readable by grep and diff as well.
        rows = map(", ".join, zip(*map(members, result.columns, batch), strict=True))
        yield (",\n{" if number else "\n{") + "},\n{".join(rows) + "}"
    yield "\n]}\n"


def as_csv(result: Result) -> Iterator[str]:
    import csv
    import io

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_csv_cell(column.name, Style.TEXT) for column in result.columns)
    styles = [Style.FLAG if column.style is Style.ARROW else column.style for column in result.columns]
    for batch in result.cells.batches():
        yield text.getvalue()
        text.seek(0)
        text.truncate()
        writer.writerows(zip(*map(_csv_cells, batch, styles), strict=True))
    yield text.getvalue()


def _csv_cells(cells: ColumnCells, style: Style) -> Sequence[str]:
    return cells.spread([_csv_cell(value, style) for value in cells.values])


def _csv_cell(value: Any, style: Style) -> str:
    if value is None or type(value) is Unavailable:
        return ""
    if style is Style.STRIP:
        return ";".join(value)
    text = FORMATTERS[style](value)
    # A spreadsheet would run such text as a formula; some first strip spaces or convert full-width characters.
    return "'" + text if style is Style.TEXT and text.lstrip().startswith(_FORMULA_SIGNS) else text
