"""Manages the records of a command's processes. They are written to the local disk and copied beside each dump."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

import psutil

from cudainfo.capture.dumping import is_alive
from cudainfo.dump import DumpSource
from cudainfo.dump.files import is_complete
from cudainfo.errors import SourceError
from cudainfo.model import Unavailable
from cudainfo.model.recorded import HostMapping
from cudainfo.recorder import finding, layout, mappings, preloading

_MAPPINGS_TIME_SHARE = 0.002
"""Reading a process's mappings holds up its own mmap calls, so it may take only this share of the time."""
_FEW_MAPPINGS = 500
"""So few are read at every poll: that is cheap, and so small a program's dump can be over between two polls."""


class Recording(Enum):
    OFF = auto()
    WITHOUT_STACKS = auto()
    WHOLE = auto()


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
        self._launches: dict[str, int] = {}
        self.without_dumps: dict[int, str] = {}
        """The records that were kept of processes that used NCCL and left no dump."""
        self.is_job_ending = False
        """Set once a signal has come that may have reached the ranks too. Their order of exit then means nothing."""

    def variables(self, environment: Mapping[str, str], recording: Recording) -> dict[str, str]:
        if recording is Recording.OFF:
            return {}
        wanted = preloading.with_recorder(environment, lambda: self._folder)
        if isinstance(wanted, Unavailable):
            self._notify(f"Allocations are not recorded, because {wanted.reason}.")
        stacks = {preloading.STACKS: "0"} if recording is Recording.WITHOUT_STACKS else {}
        return wanted | stacks if isinstance(wanted, dict) else {}

    def _records(self) -> dict[int, str]:
        names = os.listdir(self._folder) if os.path.isdir(self._folder) else ()
        pids = (name.removesuffix(finding.SUFFIX) for name in names if name.endswith(finding.SUFFIX))
        return {int(pid): os.path.join(self._folder, pid + finding.SUFFIX) for pid in pids if pid.isdecimal()}

    def poll(self, dump_of: Callable[[int], str]) -> None:
        """Copies records beside new dumps. Call it often: a program that keeps running overwrites its history."""
        now = time.time_ns()
        for pid, record in self._records().items():
            dump, has_ended = dump_of(pid), _has_ended(pid)
            with suppress(OSError):
                written = os.stat(dump).st_mtime_ns if os.path.exists(dump) else None
                is_new = self._kept.get(dump) != written
                self._read_mappings(pid, record, is_urgent=is_new)
                if written and is_new and is_complete(dump):
                    self._kept[dump] = written
                    keep_record(record, dump, self._notify, self._mappings[record].found)
                if has_ended:
                    if not written:
                        self._keep_without_dump(pid, record, dump, None if self.is_job_ending else now)
                    del self._mappings[record]
                    os.remove(record)

    def keep_undumped(self, dump_of: Callable[[int], str]) -> None:
        """Keeps the records of the processes that could not be dumped, before they are ended."""
        for pid, record in self._records().items():
            if not os.path.exists(dump_of(pid)):
                self._keep_without_dump(pid, record, dump_of(pid), None)

    def _keep_without_dump(self, pid: int, record: str, dump: str, ended: int | None) -> None:
        with suppress(OSError, SourceError):
            if pid not in self.without_dumps and finding.keep_without_dump(record, finding.name_beside(dump), ended):
                self.without_dumps[pid] = finding.name_beside(dump)

    def is_quiet(self) -> bool:
        """Whether some process uses CUDA, and none has begun to or has launched anything since the last call."""
        before, self._launches = self._launches, {}
        for record in self._records().values():
            with suppress(SourceError):
                self._launches[record] = layout.load_header(record).launched
        return bool(self._launches) and self._launches.items() <= before.items()

    def _read_mappings(self, pid: int, record: str, is_urgent: bool) -> None:
        """A process can end as soon as its dump appears, so its mappings are also read beforehand."""
        last, began = self._mappings.get(record, _Mappings(None, 0)), time.monotonic()
        if is_urgent or began >= last.due:
            found = mappings.of_process(pid, record) or last.found
            pause = 0 if len(found or ()) < _FEW_MAPPINGS else (time.monotonic() - began) / _MAPPINGS_TIME_SHARE
            self._mappings[record] = _Mappings(found, began + pause)


def _has_ended(pid: int) -> bool:
    """A process whose main thread has exited looks like a zombie while its other threads run on."""
    try:
        process = psutil.Process(pid)
        return not is_alive(process) and process.num_threads() == 1
    except psutil.Error:
        return not psutil.pid_exists(pid)
