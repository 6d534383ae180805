"""The record's structures, as native/record.h declares them."""

from __future__ import annotations

import os
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from cudainfo.errors import SourceError

MAGIC = b"CUDAIREC"
FORMAT = 3
_HEADERS = {
    1: struct.Struct("<8sII5Q96x360s"),
    2: struct.Struct("<8sII5Q96x360s2Q4I144x"),
    3: struct.Struct("<8sII5Q96x360s2Q4I144x2Q48x"),
}
_TABLE = struct.Struct("<QIIQ")
_TABLES_AT = [start + _TABLE.size * at for start, count in ((56, 4), (544, 6), (704, 2)) for at in range(count)]
RESOURCE = struct.Struct("<Q4I4Q6QQ")
LAUNCH = struct.Struct("<7Q3I9IQ")
KERNEL = struct.Struct("<QQI4x")
RESOURCE_2 = struct.Struct("<Q4I4Q6Q2IQ")
LAUNCH_2 = struct.Struct("<7Q3I9I2I2QQ")
FRAME = struct.Struct("<3I")
CODE = struct.Struct("<10I2Q")
CAPTURE = struct.Struct("<8I")
CAPTURED_ARGUMENTS = struct.Struct("<3I")
COMMUNICATOR = struct.Struct("<3Q2I")
COLLECTIVE = struct.Struct("<6Q7I4xQ")
COMMUNICATORS = 8
"""That table's place among the tables."""
_ENTRY_SIZES: dict[int, tuple[int, ...]] = {
    1: (RESOURCE.size, LAUNCH.size, KERNEL.size, 1),
    2: (
        *(RESOURCE_2.size, LAUNCH_2.size, KERNEL.size, 1),
        *(FRAME.size, CODE.size, 1, CAPTURE.size, COMMUNICATOR.size, COLLECTIVE.size),
    ),
}
_ENTRY_SIZES[3] = (*_ENTRY_SIZES[2], 1, 1)
_MAX_SIZE, _MAX_TAIL = 64 << 20, 4 << 20


class Header(NamedTuple):
    magic: bytes
    format: int
    pid: int
    started: int
    moment: int
    dump_time: int
    lost: int
    forgotten: int
    unseen: bytes
    ended: int = 0
    """Format 1 lacks this and what follows."""
    launched: int = 0
    stack_flags: int = 0
    in_nccl: int = 0
    lost_captures: int = 0
    lost_collectives: int = 0
    dump_began: int = 0
    """Format 2 lacks this and what follows."""
    cancelled: int = 0


class Table(NamedTuple):
    entry_size: int
    written: int
    """Entries ever written. This exceeds the capacity once a ring buffer has wrapped."""
    data: bytes

    def rows(self, entry: struct.Struct) -> list[tuple[int, ...]]:
        return [entry.unpack_from(self.data, at) for at in range(0, len(self.data), self.entry_size)]

    def complete_rows(self, entry: struct.Struct) -> list[tuple[int, ...]]:
        """In the order of writing. An entry is complete if its first word equals its last, the check word."""
        return sorted(row for row in self.rows(entry) if row[0] and row[0] == row[-1])


def load(path: str) -> tuple[Header, list[Table], bytes]:
    """Returns the header, the used part of each table in the header's order, and what follows."""
    with _opened(path) as descriptor:
        header = _header(os.read(descriptor, _HEADERS[FORMAT].size), path)
        tables, end = [], 0
        for at, least in zip(_TABLES_AT, _ENTRY_SIZES[header.format], strict=False):
            # A running process's entries refer to later tables, which have grown since the header was read.
            offset, entry_size, capacity, count = _TABLE.unpack(os.pread(descriptor, _TABLE.size, at))
            size = entry_size * min(count, capacity)
            if entry_size < least or offset + size > _MAX_SIZE:
                raise _damaged(path, "a table's size is out of range")
            data = os.pread(descriptor, size, offset)
            if len(data) < size:
                raise _damaged(path, "it is cut off")
            table = Table(entry_size, count, data)
            if count >= capacity > 0:
                table = _without_overwritten(table, _TABLE.unpack(os.pread(descriptor, _TABLE.size, at))[3])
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
    return Table(size, written, bytes(data))


def load_header(path: str) -> Header:
    with _opened(path) as descriptor:
        return _header(os.read(descriptor, _HEADERS[FORMAT].size), path)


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


def pack(header: Header, tables: list[Table]) -> bytes:
    form = _HEADERS[header.format]
    start = bytearray(form.pack(*header[: len(form.unpack(bytes(form.size)))]))
    offset = len(start)
    for at, table in zip(_TABLES_AT, tables, strict=False):
        _TABLE.pack_into(start, at, offset, table.entry_size, len(table.data) // table.entry_size, table.written)
        offset += len(table.data)
    return b"".join((start, *(table.data for table in tables)))


def _header(start: bytes, path: str) -> Header:
    if not start.startswith(MAGIC):
        raise _not_a_record(path)
    try:
        if (version := _HEADERS[1].unpack_from(start)[1]) not in _HEADERS:
            remedy = "read it with a newer cudainfo"
            raise SourceError(f"{path} is a record of format {version}, not 1 to {FORMAT}", remedy)
        return Header(*_HEADERS[version].unpack_from(start))
    except struct.error:
        raise _damaged(path, "it is cut off") from None


def _not_a_record(path: str) -> SourceError:
    return SourceError(f"{path} is not a record", "name the .record file that `cudainfo run` writes beside a dump")


def _damaged(path: str, symptom: str) -> SourceError:
    return SourceError(f"{path} is damaged ({symptom})", "copy it again")
