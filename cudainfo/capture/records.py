"""Manages the records of a command's processes. They are written to the local disk and copied beside each dump."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

from cudainfo.capture.dumping import has_ended
from cudainfo.capture.folder import RunFolder, publish
from cudainfo.capture.process_tree import ProcessTree
from cudainfo.dump import DumpSource
from cudainfo.dump.files import is_complete
from cudainfo.errors import CudainfoError, SourceError
from cudainfo.model import Unavailable
from cudainfo.model.recorded import HostMapping
from cudainfo.recorder import finding, layout, mappings, preloading, switch

_MAPPINGS_TIME_SHARE = 0.002
"""Reading a process's mappings holds up its own mmap calls, so it may take only this share of the time."""
_FEW_MAPPINGS = 500
"""So few are read at every poll: that is cheap, and so small a program's dump can be over between two polls."""


class Recording(Enum):
    OFF = auto()
    WITHOUT_STACKS = auto()
    WHOLE = auto()


class KeptRecord(NamedTuple):
    """The record of a process that left no whole dump."""

    uses_nccl: bool
    has_lost_dump: bool
    """Whether its driver began one."""
    has_failed_call: bool = False
    """Whether an allocation or a launch failed that the process is not known to have survived."""
    has_unchecked_call: bool = False
    """Whether that is so even if it ended well."""

    @property
    def is_finding(self) -> bool:
        """Whether it is reported even after a success."""
        return self.has_lost_dump or self.has_unchecked_call


class _Mappings(NamedTuple):
    found: list[HostMapping] | None
    due: float


def keep_record(record: str, dump: str, notify: Callable[[str], None], host: list[HostMapping] | None = None) -> None:
    try:
        finding.keep_beside(record, dump, DumpSource(dump).taken_at(), host)
    except SourceError as error:
        notify(f"The allocations are not kept with {dump}: {error}")


def recorder_variables(
    environment: Mapping[str, str], recording: Recording, folder: str, notify: Callable[[str], None]
) -> dict[str, str]:
    """Raises CudainfoError if there is no recorder, since faults could then pass for successes."""
    if isinstance(variables := preloading.preloaded(environment), Unavailable):
        cause = f"Without its recorder `cudainfo run` could hide a fault, and {variables.cause}"
        raise CudainfoError(cause, variables.remedy or "install cudainfo from a wheel, on a machine with glibc")
    try:
        recording = recording if recording is Recording.OFF or switch.is_on() else Recording.OFF
    except CudainfoError as error:
        notify(f"Allocations are not recorded, because {str(error).rstrip('.')}.")
        recording = Recording.OFF
    # An outer run's folder must not be inherited.
    variables[preloading.FOLDER] = "" if recording is Recording.OFF else folder
    return variables if recording is Recording.WHOLE else variables | {preloading.STACKS: "0"}


def _failures(path: str) -> tuple[bool, bool]:
    from cudainfo.diagnosis.failures.survival import unsurvived
    from cudainfo.recorder.reading import read_record

    record = read_record(path)
    return bool(unsurvived(record)), bool(unsurvived(record, only_unchecked=True))


class Records:
    def __init__(self, source: str, folder: RunFolder, tree: ProcessTree, notify: Callable[[str], None]) -> None:
        self._source, self._folder, self._tree, self._notify = source, folder, tree, notify
        self._kept: dict[str, int] = {}
        self._mappings: dict[str, _Mappings] = {}
        self._launches: dict[int, int] = {}
        self.without_dumps: dict[str, KeptRecord] = {}
        self._final: set[str] = set()

    def pids(self) -> dict[int, str]:
        names = os.listdir(self._source) if os.path.isdir(self._source) else ()
        pids = (name.removesuffix(finding.SUFFIX) for name in names if name.endswith(finding.SUFFIX))
        return {int(pid): os.path.join(self._source, pid + finding.SUFFIX) for pid in pids if pid.isdecimal()}

    def poll(self, cancelled: int | None) -> None:
        """Copies records beside new dumps. Call it often: a program that keeps running overwrites its history.

        Once the job is `cancelled`, the order in which its processes end means nothing.
        """
        now = time.time_ns()
        for pid, record in self.pids().items():
            is_gone, dump = has_ended(pid), self._folder.dump_of(pid)
            with suppress(OSError):
                written = os.stat(dump).st_mtime_ns if dump else None
                is_new = self._kept.get(record) != written
                self._read_mappings(pid, record, is_urgent=is_new)
                if dump and written and is_new and is_complete(dump):
                    self._kept[record] = written
                    dump = publish(dump, self._tree.path(pid))
                    self.without_dumps.pop(finding.name_beside(dump), None)
                    keep_record(record, dump, self._notify, self._mappings[record].found)
                if is_gone:
                    self._keep_without_dump(pid, record, None if cancelled else now, cancelled)
                    del self._mappings[record]
                    self._kept.pop(record, None)
                    self._final.discard(record)
                    os.remove(record)

    def keep_undumped(self, cancelled: int, is_final: bool) -> None:
        """Keeps the records of the processes that have no dump, before they are ended, and perhaps we too."""
        self.poll(cancelled)
        for pid, record in self.pids().items():
            self._keep_without_dump(pid, record, None, cancelled)
            if is_final:
                self._final.add(record)

    def _keep_without_dump(self, pid: int, record: str, ended: int | None, cancelled: int | None) -> None:
        if record in self._kept or record in self._final:
            return
        path = self._tree.path(pid, finding.SUFFIX)
        with suppress(SourceError, OSError):
            has_lost_dump = bool(layout.load_header(record).dump_began)
            try:
                os.makedirs(self._folder.root, 0o700, exist_ok=True)
                uses_nccl, has_failures = finding.keep_without_dump(record, path, ended, cancelled)
            except OSError as error:
                self._notify(f"{path} cannot be written ({error.strerror}), so it lasts only for this run's report.")
                path = os.path.join(self._source, os.path.basename(path))
                uses_nccl, has_failures = finding.keep_without_dump(record, path, ended, cancelled)
            self.without_dumps.pop(path, None)
            self.without_dumps[path] = KeptRecord(uses_nccl, has_lost_dump, *(_failures(path) if has_failures else ()))

    @property
    def has_findings(self) -> bool:
        return any(each.is_finding for each in self.without_dumps.values())

    def discard_unneeded(self) -> None:
        """After a success. A rank's calls to NCCL stay, since the job may have failed on another machine."""
        for path in [path for path, each in self.without_dumps.items() if not (each.uses_nccl or each.is_finding)]:
            del self.without_dumps[path]
            with suppress(OSError):
                os.remove(path)

    def has_launched(self) -> bool:
        """Whether a process has begun to use CUDA, or has launched anything, since the last call."""
        before, self._launches = self._launches, {}
        for pid, record in self.pids().items():
            with suppress(SourceError):
                self._launches[pid] = layout.load_header(record).launched
        return not self._launches.items() <= before.items()

    def _read_mappings(self, pid: int, record: str, is_urgent: bool) -> None:
        """A process can end as soon as its dump appears, so its mappings are also read beforehand."""
        last, began = self._mappings.get(record, _Mappings(None, 0)), time.monotonic()
        if is_urgent or began >= last.due:
            found = mappings.of_process(pid, record) or last.found
            pause = 0 if len(found or ()) < _FEW_MAPPINGS else (time.monotonic() - began) / _MAPPINGS_TIME_SHARE
            self._mappings[record] = _Mappings(found, began + pause)
