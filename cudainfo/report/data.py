"""Writes a result for programs to read. Nothing is dropped or clipped, and the text comes in parts."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from cudainfo.model import Unavailable
from cudainfo.pages import Style
from cudainfo.query import Result
from cudainfo.report.cells import FORMATTERS

_FORMULA_SIGNS = tuple("=+-@＝＋－＠")


def as_json(result: Result, notes: Sequence[str]) -> Iterator[str]:
    import json

    encode = json.JSONEncoder(default=lambda _unavailable: None, check_circular=False, allow_nan=False).encode
    names = [column.name for column in result.columns]

    def encode_row(row: list[Any]) -> str:
        try:
            return encode(dict(zip(names, row, strict=True)))
        except ValueError:
            # JSON has no number for nan and inf.
            return encode_row([str(cell) if type(cell) is float and not math.isfinite(cell) else cell for cell in row])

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
    for number, batch in enumerate(result.batches()):
        # A row on each line keeps it readable by grep and diff as well.
        yield ("," if number else "") + ",".join("\n" + encode_row(row) for row in batch)
    yield "\n]}\n"


def as_csv(result: Result) -> Iterator[str]:
    import csv
    import io

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_csv_cell(column.name, Style.TEXT) for column in result.columns)
    styles = [Style.FLAG if column.style is Style.ARROW else column.style for column in result.columns]
    for batch in result.batches():
        writer.writerows(map(_csv_cell, row, styles) for row in batch)
        yield text.getvalue()
        text.seek(0)
        text.truncate()


def _csv_cell(value: Any, style: Style) -> str:
    if value is None or type(value) is Unavailable:
        return ""
    if style is Style.STRIP:
        return ";".join(value)
    text = FORMATTERS[style](value)
    # A spreadsheet would run such text as a formula; some first strip spaces or convert full-width characters.
    return "'" + text if style is Style.TEXT and text.lstrip().startswith(_FORMULA_SIGNS) else text
