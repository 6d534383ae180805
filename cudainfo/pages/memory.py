"""The rows of `cudainfo memory`."""

from __future__ import annotations

from typing import Any

from cudainfo.analysis.memory.value_types import HEX, LINE, Type, as_text
from cudainfo.pages.declaration import Column, Page, Style

Row = tuple[int, Any]
"""A value's index and the value, or a line's offset and its bytes."""


def rows_of(data: bytes, kind: Type, offset: int = 0) -> list[Row]:
    """`offset` is where the data starts, in bytes from the page's address."""
    if kind.name == HEX:
        return [(offset + at, data[at : at + LINE]) for at in range(0, len(data), LINE)]
    return list(enumerate(kind.values(data), offset // kind.size))


def page_of(address: int, kind: Type) -> Page:
    """Its rows come from `rows_of`."""
    size = kind.size
    if kind.name == HEX:
        columns = (
            Column("Address", Style.ADDRESS, 1, "Of the row's first byte", lambda _, row: address + row[0]),
            Column("Bytes", Style.TEXT, 1, "In hex", lambda _, row: row[1].hex(" ")),
            Column("Text", Style.TEXT, 2, "As ASCII", lambda _, row: as_text(row[1])),
        )
        return Page("memory", "Bytes.", lambda _: (), columns)
    columns = (
        Column("Address", Style.ADDRESS, 2, "Of the value", lambda _, row: address + row[0] * size),
        Column("Index", Style.NUMBER, 3, "From the first one asked for", lambda _, row: row[0]),
        Column("Value", Style.ADDRESS if kind.name == "pointer" else Style.NUMBER, 1, kind.name, lambda _, row: row[1]),
    )
    return Page("memory", "Values.", lambda _: (), columns)
