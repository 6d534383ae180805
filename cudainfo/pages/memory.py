"""The rows of `cudainfo memory`."""

from __future__ import annotations

from cudainfo.analysis.memory.value_types import HEX, LINE, Type, as_text
from cudainfo.pages.declaration import Column, Page, Style


def page_of(address: int, data: bytes, kind: Type) -> Page:
    if kind.name == HEX:
        rows = [(at, data[at : at + LINE]) for at in range(0, len(data), LINE)]
        columns = (
            Column("Address", Style.ADDRESS, 1, "Of the row's first byte", lambda _, row: address + row[0]),
            Column("Bytes", Style.TEXT, 1, "In hex", lambda _, row: row[1].hex(" ")),
            Column("Text", Style.TEXT, 2, "As ASCII", lambda _, row: as_text(row[1])),
        )
        return Page("memory", "Bytes.", lambda _: rows, columns)
    values = list(enumerate(kind.values(data)))
    columns = (
        Column("Address", Style.ADDRESS, 2, "Of the value", lambda _, row: address + row[0] * kind.size),
        Column("Index", Style.NUMBER, 3, "From the first one asked for", lambda _, row: row[0]),
        Column("Value", Style.ADDRESS if kind.name == "pointer" else Style.NUMBER, 1, kind.name, lambda _, row: row[1]),
    )
    return Page("memory", "Values.", lambda _: values, columns)
