"""Loads and saves a record's header and tables, as native/record/layout.h declares them."""

from __future__ import annotations

import os
import stat
import struct
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

from cudainfo.errors import SourceError
from cudainfo.recorder.structures import Entry, Form, parse

with open(os.path.join(os.path.dirname(__file__), "native/record/layout.h")) as _file:
    STRUCTURES, _constants = parse(_file.read())
C = SimpleNamespace(**_constants)
"""The enumerators, as in `C.MAY_OVERLAP`."""
MAGIC = b"CUDAIREC"
_ENTRIES = {
    **{"resources": "Resource", "launches": "Launch", "kernels": "Kernel", "frames": "Frame", "codes": "Code"},
    **{"captures": "Capture", "communicators": "Communicator", "collectives": "Collective", "tensors": "Tensor"},
}
"""By table. The other tables hold bytes."""
_BY_COLUMN = ("resources", "launches", "collectives")
_TABLES = [member.names[0] for member in STRUCTURES["Header"].members if member.type == "Table"]
COMMUNICATORS = _TABLES.index("communicators")
_MAX_SIZE, _MAX_TAIL = 64 << 20, 4 << 20
_MOST_BLOCKS = 16


@lru_cache
def form_of(structure: str, format: int = C.FORMAT, entry_size: int = 0) -> Form:
    return Form(STRUCTURES[structure], format, entry_size)


class Table(NamedTuple):
    entry_size: int
    written: int
    """Entries ever written. This exceeds the capacity once a ring buffer has wrapped."""
    data: bytes
    form: Form = form_of("Byte")

    def entries(self) -> list[Entry]:
        return list(map(self.form.entry, self.form.rows(self.data)))

    def column(self, member: str) -> Sequence[int]:
        return self.form.column(self.data, member)

    def after(self, count: int) -> Table:
        """Of a ring buffer, the entries that were written after the first `count`, in their order."""
        held = min(len(self.data) // self.entry_size, self.written)
        count = max(count, self.written - held)
        start, size = count % (held or 1) * self.entry_size, max(self.written - count, 0) * self.entry_size
        return self._replace(data=self.data[start : start + size] + self.data[: max(start + size - len(self.data), 0)])

    def complete_rows(self) -> list[tuple[Any, ...]]:
        """In the order of writing. An entry is complete if its first word equals its last, the check word."""
        return sorted([row for row in self.form.rows(self.data) if row[0] and row[0] == row[-1]])

    def complete_entries(self) -> Iterator[Entry]:
        # Plain tuples are sorted, since the garbage collector would keep visiting a list of entries.
        return map(self.form.entry, self.complete_rows())


def load(path: str, unread: Container[str] = ()) -> tuple[Entry, list[Table], bytes]:
    """Returns the header, the used part of each table in its order, and what follows. `unread` tables stay empty."""
    with _opened(path) as descriptor:
        header, place = _header(descriptor, path), form_of("Table")
        offsets = form_of("Header", header.format).offsets
        tables, end = [], 0
        for name in filter(offsets.__contains__, _TABLES):
            # A running process's entries refer to later tables, which have grown since the header was read.
            offset, entry_size, capacity, count = place.unpack_at(os.pread(descriptor, place.size, offsets[name]), 0)
            size = entry_size * min(count, capacity)
            form = form_of(_ENTRIES.get(name, "Byte"), header.format, entry_size)
            is_aligned = name not in _BY_COLUMN or not entry_size % 8
            if entry_size < form.size or offset + size > _MAX_SIZE or not is_aligned:
                raise _damaged(path, "a table's size is out of range")
            data = b"" if name in unread else os.pread(descriptor, size, offset)
            if size and (os.fstat(descriptor).st_size - offset if name in unread else len(data)) < size:
                raise _damaged(path, "it is cut off")
            table = Table(entry_size, count, data, form)
            if count >= capacity > 0:
                *_, written = place.unpack_at(os.pread(descriptor, place.size, offsets[name]), 0)
                table = _without_overwritten(table, written)
            tables.append(table)
            end = max(end, offset + entry_size * capacity)
        return header, tables, os.pread(descriptor, _MAX_TAIL, min(end, _MAX_SIZE))


def _without_overwritten(ring: Table, written: int) -> Table:
    """Blanks the entries that were written while a full ring was read. Bytes are told by their position instead."""
    if written <= ring.written or ring.entry_size == 1:
        return ring._replace(written=written)
    data, size = bytearray(ring.data), ring.entry_size
    for number in range(ring.written, min(written + 1, ring.written + len(data) // size)):
        data[(at := number * size % len(data)) : at + size] = bytes(size)
    return ring._replace(written=written, data=bytes(data))


def load_header(path: str) -> Entry:
    with _opened(path) as descriptor:
        return _header(descriptor, path)


def load_blocks(path: str) -> dict[int, bytes]:
    """Returns the structures that the recorder changes in place, by kind. It reads little else."""
    with _opened(path) as descriptor:
        header = _header(descriptor, path)
        (start, entry_size, _, count), names = header.resources, header.names[0]
        form, blocks = form_of("Resource", header.format, entry_size), {}
        if entry_size < form.size or max(start, names, entry_size * _MOST_BLOCKS) > _MAX_SIZE:
            raise _damaged(path, "a table's size is out of range")
        data = os.pread(descriptor, entry_size * min(count, _MOST_BLOCKS), start)
        for each in block_entries(Table(entry_size, count, data[: len(data) - len(data) % entry_size], form)):
            offset, size, *_ = each.values
            if offset + size <= _MAX_TAIL:
                blocks[each.handle] = os.pread(descriptor, size, names + offset)
        return blocks


def block_entries(resources: Table) -> Iterator[Entry]:
    first = resources._replace(data=resources.data[: resources.entry_size * _MOST_BLOCKS])
    return (each for each in first.complete_entries() if each.kind == C.BLOCK)


@contextmanager
def _opened(path: str) -> Iterator[int]:
    try:
        with open(os.open(os.path.expanduser(path), os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise _not_a_record(path)
            yield file.fileno()
    except IsADirectoryError:
        raise _not_a_record(path) from None
    except OSError as error:
        raise SourceError(f"{path} cannot be read ({error.strerror})", "check the path and its permissions") from None


def pack(header: Entry, tables: list[Table]) -> bytes:
    form = form_of("Header", header.format)
    places, offset = {}, form.size
    for name, table in zip(_TABLES, tables, strict=False):
        places[name] = offset, table.entry_size, len(table.data) // table.entry_size, table.written
        offset += len(table.data)
    return b"".join((form.pack(header._replace(**places)), *(table.data for table in tables)))


def _header(descriptor: int, path: str) -> Entry:
    start = os.read(descriptor, form_of("Header").size)
    if not start.startswith(MAGIC):
        raise _not_a_record(path)
    try:
        if not 1 <= (version := form_of("Header", 1).unpack_at(start, 0).format) <= C.FORMAT:
            remedy = "read it with a newer cudainfo"
            raise SourceError(f"{path} is a record of format {version}, not 1 to {C.FORMAT}", remedy)
        return form_of("Header", version).unpack_at(start, 0)
    except struct.error:
        raise _damaged(path, "it is cut off") from None


def _not_a_record(path: str) -> SourceError:
    return SourceError(f"{path} is not a record", "name the .record file that `cudainfo run` writes beside a dump")


def _damaged(path: str, symptom: str) -> SourceError:
    return SourceError(f"{path} is damaged ({symptom})", "copy it again")
