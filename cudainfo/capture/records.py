"""Manages the records of a command's processes. They are written to the local disk and copied beside each dump."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import suppress

import psutil

from cudainfo.dump import DumpSource
from cudainfo.dump.files import is_complete
from cudainfo.errors import SourceError
from cudainfo.model import Unavailable
from cudainfo.model.recorded import HostMapping
from cudainfo.recorder import finding, mappings, preloading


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
        self._mappings: dict[str, list[HostMapping] | None] = {}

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
                if os.path.exists(dump):
                    written = os.stat(dump).st_mtime_ns
                    # The process ends with its dump, so its mappings are read while that is being written.
                    if self._kept.get(dump) != written and not self._mappings.get(dump):
                        self._mappings[dump] = mappings.of_process(int(pid), record)
                    if self._kept.get(dump) != written and is_complete(dump):
                        self._kept[dump] = written
                        keep_record(record, dump, self._notify, self._mappings.pop(dump))
                if has_ended:
                    os.remove(record)
