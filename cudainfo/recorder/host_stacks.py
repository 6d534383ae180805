"""Reads a record's tables of host stacks. A Python frame's line is worked out here, from its function's line table."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from functools import cache

from cudainfo.model.host_stacks import BackwardPass, FileVersion, HostStacks, NativeSite, PythonSite, Site
from cudainfo.recorder.layout import C, Table
from cudainfo.recorder.structures import Entry

_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}
_MOST_DEPTH, _LONGEST_NAME = 1024, 1 << 14
_NO_LINE_310, _NO_LINE = -128, 15


def read_stacks(flags: int, frames: Table, codes: Table, texts: Table) -> HostStacks:
    minor, known_codes, count = flags >> 8 & 0xFF, codes.entries(), len(frames.data) // frames.entry_size

    def text(offset: int, size: int, width: int) -> str:
        data = texts.data[offset : offset + min(size, _LONGEST_NAME)]
        return data.decode(_ENCODINGS[width], "replace") if width in _ENCODINGS else os.fsdecode(data)

    @cache
    def site(number: int, offset: int) -> Site:
        code = known_codes[number]
        path, version = text(*code.file), FileVersion(code.file_size, code.file_time) if code.file_time else None
        if _is_native(code):
            return NativeSite(path, version, offset)
        start, size, _ = code.lines
        line = line_at(texts.data[start : start + size], code.first_line, offset, minor)
        return PythonSite(path, version, text(*code.name), line)

    def frame_at(stack: int) -> Entry | None:
        return frames.form.unpack_at(frames.data, stack * frames.entry_size) if 0 < stack < count else None

    def sites_of(stack: int) -> list[Site]:
        sites: list[Site] = []
        waiting = [stack]
        for _ in range(_MOST_DEPTH):
            if frame := frame_at(waiting.pop()):
                waiting.append(frame.caller)
                if frame.code == C.IN_PASS:
                    waiting.append(frame.offset)
                elif 0 < frame.code < len(known_codes):
                    sites.append(site(frame.code, frame.offset))
                elif frame.code != C.PASS:
                    return []
            if not waiting:
                break
        return sites

    def backward_pass(stack: int) -> BackwardPass:
        """A nested pass, as for a checkpoint, has its own forward stack and the outer one's call."""
        passes: list[Entry] = []
        while (frame := frame_at(stack)) and frame.code in (C.IN_PASS, C.PASS) and frame.caller < stack:
            passes += [frame] if frame.code == C.PASS else []
            stack = frame.caller
        return BackwardPass(stack, passes[0].offset) if passes else BackwardPass()

    def offsets_in(path: str) -> set[int]:
        wanted = {at for at, code in enumerate(known_codes) if at and _is_native(code) and text(*code.file) == path}
        return {frame.offset for frame in frames.entries() if frame.code in wanted}

    unknown_python = minor if flags & C.UNKNOWN_PYTHON else None
    is_off, is_full = bool(flags & C.STACKS_OFF), bool(flags & C.STACKS_FULL)
    return HostStacks(sites_of, backward_pass, offsets_in, is_off, is_full, unknown_python)


def _is_native(code: Entry) -> bool:
    *_, width = code.file
    return not width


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
