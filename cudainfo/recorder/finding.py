"""Finds records: mapped in a running process, or saved beside a dump."""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from cudainfo.errors import SourceError, Unavailable
from cudainfo.support import beside

if TYPE_CHECKING:
    from cudainfo.model.recorded import HostMapping, Record

SUFFIX = ".record"
NO_RECORD = Unavailable(
    "no record was kept with the dump",
    "`cudainfo run` keeps one, and --record names one",
    remedy="make the dump with `cudainfo run -- COMMAND`, or name a record in --record",
)


def name_beside(dump: str) -> str:
    return beside.name_beside(dump, SUFFIX)


def record_beside(dump: str) -> str | None:
    return beside.found_beside(dump, SUFFIX)


def read_beside(dump: str | None) -> Record | Unavailable:
    if dump is None or (path := record_beside(dump)) is None:
        return NO_RECORD
    from cudainfo.recorder.reading import read_record

    return read_record(path)


def record_of_process(pid: int) -> str | None:
    with suppress(OSError), open(f"/proc/{pid}/maps", errors="surrogateescape") as maps:
        if found := re.search(rf"^\S+ rw-s \S+ \S+ \S+ +(/.*/\d+\{SUFFIX})$", maps.read(), re.MULTILINE):
            return found[1]
    return None


def keep_beside(record: str, dump: str, stated: int | None, host: list[HostMapping] | None = None) -> str:
    """Saves the record beside the dump, stamped with the dump's exact time. `stated` is its timestamp in seconds.

    `host` has the mappings of a process that may have ended since. Raises SourceError.
    """
    from cudainfo.model.recorded import SECOND
    from cudainfo.recorder import layout, mappings
    from cudainfo.support.files import PRIVATE, write_atomically

    stated = stated or 0
    header, tables, _ = layout.load(record)
    host = host or mappings.of_process(header.pid, record)
    target = name_beside(dump)
    try:
        written = os.stat(os.path.expanduser(dump)).st_mtime_ns
        # Trust the mtime only if plausible: a file server's clock can be off, and file times lag by a tick.
        moment = written if stated * SECOND - SECOND // 50 <= written <= time.time_ns() else 0
        packed = layout.pack(header._replace(moment=moment, dump_time=stated), tables)
        write_atomically(target, packed + mappings.pack(host), PRIVATE)
    except OSError as error:
        raise SourceError(f"{target} cannot be written ({error.strerror})", "make room, or check its folder") from None
    return target


class Contents(NamedTuple):
    uses_nccl: bool
    has_failures: bool
    has_overrun: bool


def keep_without_dump(record: str, target: str, ended: int | None, cancelled: int | None) -> Contents:
    """Raises SourceError, OSError."""
    from cudainfo.recorder import layout
    from cudainfo.support.files import PRIVATE, write_atomically

    header, tables, _ = layout.load(record)
    write_atomically(target, layout.pack(header._replace(ended=ended or 0, cancelled=cancelled or 0), tables), PRIVATE)
    kinds = set(tables[0].column("kind"))
    uses_nccl = header.format > 1 and bool(tables[layout.COMMUNICATORS].written)
    return Contents(uses_nccl, layout.C.FAILURE in kinds, layout.C.OVERRUN in kinds)
