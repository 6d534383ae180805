"""The record's structures, as native/record.h declares them. Later formats may add to their ends."""

from __future__ import annotations

import os
import stat
import struct
from typing import NamedTuple

from cudainfo.errors import SourceError

MAGIC = b"CUDAIREC"
FORMAT = 1
HEADER = struct.Struct("<8sII5Q64x32x360s")
TABLES = struct.Struct("<" + "QIIQ" * 4)
TABLES_AT = 56
RESOURCE = struct.Struct("<Q4I4Q6QQ")
LAUNCH = struct.Struct("<7Q3I9IQ")
KERNEL = struct.Struct("<QQI4x")
_ENTRY_SIZES = (RESOURCE.size, LAUNCH.size, KERNEL.size, 1)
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


class Table(NamedTuple):
    entry_size: int
    written: int
    """Entries ever written. This exceeds the capacity once a ring buffer has wrapped."""
    data: bytes

    def rows(self, entry: struct.Struct) -> list[tuple[int, ...]]:
        return [entry.unpack_from(self.data, at) for at in range(0, len(self.data), self.entry_size)]


def load(path: str) -> tuple[Header, list[Table], bytes]:
    """Returns the header, the used part of each table (resources, launches, kernels and names), and what follows."""
    try:
        with open(os.open(os.path.expanduser(path), os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise _not_a_record(path)
            start = file.read(HEADER.size)
            header = _header(start, path)
            descriptors = TABLES.unpack_from(start, TABLES_AT)
            tables, end = [], 0
            for at, least in enumerate(_ENTRY_SIZES):
                offset, entry_size, capacity, count = descriptors[4 * at : 4 * at + 4]
                size = entry_size * min(count, capacity)
                if entry_size < least or offset + size > _MAX_SIZE:
                    raise _damaged(path, "a table's size is out of range")
                tables.append(Table(entry_size, count, os.pread(file.fileno(), size, offset)))
                end = max(end, offset + entry_size * capacity)
                if len(tables[-1].data) < size:
                    raise _damaged(path, "it is cut off")
            return header, tables, os.pread(file.fileno(), _MAX_TAIL, min(end, _MAX_SIZE))
    except IsADirectoryError:
        raise _not_a_record(path) from None
    except OSError as error:
        raise SourceError(f"{path} cannot be read ({error.strerror})", "check the path and its permissions") from None


def pack(header: Header, tables: list[Table]) -> bytes:
    start, descriptors = bytearray(HEADER.pack(*header)), []
    offset = HEADER.size
    for table in tables:
        descriptors += [offset, table.entry_size, len(table.data) // table.entry_size, table.written]
        offset += len(table.data)
    TABLES.pack_into(start, TABLES_AT, *descriptors)
    return b"".join((start, *(table.data for table in tables)))


def _header(start: bytes, path: str) -> Header:
    if not start.startswith(MAGIC):
        raise _not_a_record(path)
    if len(start) < HEADER.size:
        raise _damaged(path, "it is cut off")
    header = Header._make(HEADER.unpack(start))
    if header.format != FORMAT:
        raise SourceError(
            f"{path} is a record of format {header.format}, not {FORMAT}", "read it with a newer cudainfo"
        )
    return header


def _not_a_record(path: str) -> SourceError:
    return SourceError(f"{path} is not a record", "name the .record file that `cudainfo run` writes beside a dump")


def _damaged(path: str, symptom: str) -> SourceError:
    return SourceError(f"{path} is damaged ({symptom})", "copy it again")
