"""Manages the records of a command's processes. They are written to the local disk and copied beside each dump."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

import psutil

from cudainfo.dump import DumpSource
from cudainfo.dump.files import is_complete
from cudainfo.errors import SourceError
from cudainfo.model import Unavailable
from cudainfo.model.recorded import HostMapping
from cudainfo.recorder import finding, mappings, preloading

_MAPPINGS_TIME_SHARE = 0.002
"""Reading a process's mappings holds up its own mmap calls, so it may take only this share of the time."""
_FEW_MAPPINGS = 500
"""So few are read at every poll: that is cheap, and so small a program's dump can be over between two polls."""


class _Mappings(NamedTuple):
    found: list[HostMapping] | None
    due: float


def keep_record(record: str, dump: str, notify: Callable[[str], None], host: list[HostMapping] | None = None) -> None:
    try:
        finding.keep_beside(record, dump, DumpSource(dump).taken_at(), host)
    except SourceError as error:
        notify(f"The allocations are not kept with {dump}: {error}")


class Records:
    def __init__(self, folder: str, notify: Callable[[str], None]) -> None:
        self._folder = folder
        self._notify = notify
        self._kept: dict[str, int] = {}
        self._mappings: dict[str, _Mappings] = {}

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        wanted = preloading.with_recorder(environment, lambda: self._folder)
        if isinstance(wanted, Unavailable):
            self._notify(f"Allocations are not recorded, because {wanted.reason}.")
        return wanted if isinstance(wanted, dict) else {}

    def poll(self, dump_of: Callable[[int], str]) -> None:
        """Copies records beside new dumps. Call it often: a program that keeps running overwrites its history."""
        for name in os.listdir(self._folder) if os.path.isdir(self._folder) else ():
            pid = name.removesuffix(finding.SUFFIX)
            if pid == name or not pid.isdecimal():
                continue
            record, dump = os.path.join(self._folder, name), dump_of(int(pid))
            has_ended = not psutil.pid_exists(int(pid))
            with suppress(OSError):
                written = os.stat(dump).st_mtime_ns if os.path.exists(dump) else None
                is_new = self._kept.get(dump) != written
                self._read_mappings(int(pid), record, is_urgent=is_new)
                if written and is_new and is_complete(dump):
                    self._kept[dump] = written
                    keep_record(record, dump, self._notify, self._mappings[record].found)
                if has_ended:
                    del self._mappings[record]
                    os.remove(record)

    def _read_mappings(self, pid: int, record: str, is_urgent: bool) -> None:
        """A process can end as soon as its dump appears, so its mappings are also read beforehand."""
        last, began = self._mappings.get(record, _Mappings(None, 0)), time.monotonic()
        if is_urgent or began >= last.due:
            found = mappings.of_process(pid, record) or last.found
            pause = 0 if len(found or ()) < _FEW_MAPPINGS else (time.monotonic() - began) / _MAPPINGS_TIME_SHARE
            self._mappings[record] = _Mappings(found, began + pause)
