"""Reads a record's tables of host stacks. A Python frame's line is worked out here, from its function's line table."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from functools import cache

from cudainfo.model.host_stacks import FileVersion, HostStacks, NativeSite, PythonSite, Site
from cudainfo.recorder import layout

_OFF, _FULL, _UNKNOWN_PYTHON = 1, 2, 4
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}
_MOST_DEPTH, _LONGEST_NAME = 256, 1 << 14
_NO_LINE_310, _NO_LINE = -128, 15


def read_stacks(flags: int, frames: layout.Table, codes: layout.Table, texts: layout.Table) -> HostStacks:
    minor, known_codes, count = flags >> 8 & 0xFF, codes.rows(layout.CODE), len(frames.data) // frames.entry_size

    def text(offset: int, size: int, width: int) -> str:
        data = texts.data[offset : offset + min(size, _LONGEST_NAME)]
        return data.decode(_ENCODINGS[width], "replace") if width in _ENCODINGS else os.fsdecode(data)

    @cache
    def site(code: int, offset: int) -> Site:
        file_at, file_size, width, *name, lines_at, lines_size, _, first_line, size, modified = known_codes[code]
        path, version = text(file_at, file_size, width), FileVersion(size, modified) if modified else None
        if not width:
            return NativeSite(path, version, offset)
        table = texts.data[lines_at : lines_at + lines_size]
        return PythonSite(path, version, text(*name), line_at(table, first_line, offset, minor))

    def sites_of(stack: int) -> list[Site]:
        sites: list[Site] = []
        while 0 < stack < count and len(sites) < _MOST_DEPTH:
            stack, code, offset = layout.FRAME.unpack_from(frames.data, stack * frames.entry_size)
            if not 0 < code < len(known_codes):
                return []
            sites.append(site(code, offset))
        return sites

    def offsets_in(path: str) -> set[int]:
        wanted = {at for at, code in enumerate(known_codes) if at and not code[2] and text(*code[:3]) == path}
        return {offset for _, code, offset in frames.rows(layout.FRAME) if code in wanted}

    return HostStacks(
        sites_of, offsets_in, bool(flags & _OFF), bool(flags & _FULL), minor if flags & _UNKNOWN_PYTHON else None
    )


def line_at(table: bytes, first_line: int, offset: int, minor: int) -> int | None:
    """`table` is a `co_linetable` of Python 3.`minor`, which need not be the version that reads it."""
    end, line = 0, first_line
    for size, step in _ranges_310(table) if minor == 10 else _ranges(table):
        end, line = end + size, line + (step or 0)
        if offset < end:
            return None if step is None else line
    return None


def _ranges_310(table: bytes) -> Iterator[tuple[int, int | None]]:
    for size, step in struct.iter_unpack("Bb", table[: len(table) & ~1]):
        yield size, None if step == _NO_LINE_310 else step


def _ranges(table: bytes) -> Iterator[tuple[int, int | None]]:
    """Bytes of bytecode, with the change of line. Only an entry's first byte has its top bit set."""
    for at, byte in enumerate(table):
        if byte & 0x80:
            form, size = byte >> 3 & 15, 2 * (byte & 7) + 2
            step = _signed_varint(table[at + 1 : at + 7]) if form in (13, 14) else max(0, form - 10)
            yield size, None if form == _NO_LINE else step


def _signed_varint(data: bytes) -> int:
    value = 0
    for at, byte in enumerate(data):
        value |= (byte & 63) << 6 * at
        if not byte & 64:
            break
    return -(value >> 1) if value & 1 else value >> 1
