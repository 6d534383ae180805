"""Reads what the threads of running processes are doing, and where their workers are."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from cudainfo.capture.native_stacks import native_threads
from cudainfo.capture.python_stacks import python_threads
from cudainfo.diagnosis.host_threads import HostThread, calls_in, quoted_threads, worker_groups
from cudainfo.errors import Unavailable
from cudainfo.model import known
from cudainfo.model.summary.host import HostState, QuotedThread
from cudainfo.recorder.host_calls import InCuda
from cudainfo.support.grouping import grouped

MOST_WORKERS = 64
_UNREAD = Unavailable(f"only {MOST_WORKERS} of a process's workers are read")
_CUDA = re.compile(rb"/dev/nvidia-uvm|/\d+\.record\n")
"""A forked child inherits neither. The driver's own helper maps the first."""
_PYTHON = re.compile(rb"/(lib)?python[\d.]*[a-z]?(\.so[^/\n]*)?( \(deleted\))?\n")


def host_states(records: Mapping[psutil.Process, str | None]) -> dict[psutil.Process, HostState]:
    """Takes the processes that use CUDA, with their records' paths. What cannot be read says why."""
    children = grouped((each.info["ppid"], each) for each in psutil.process_iter(["ppid"]))
    workers = {process: _workers(process, children, records) for process in records}
    with ThreadPoolExecutor() as pool:
        threads = {process: pool.submit(_threads, process, record) for process, record in records.items()}
        stacks = {each: pool.submit(_stacks, each) for some in workers.values() for each in some[:MOST_WORKERS]}
    found = {worker: reading.result() for worker, reading in stacks.items()}
    return {
        process: HostState(
            threads[process].result(), worker_groups({each.pid: found.get(each, _UNREAD) for each in workers[process]})
        )
        for process in records
    }


def _workers(
    root: psutil.Process, children: Mapping[int, Sequence[psutil.Process]], users: Mapping[psutil.Process, object]
) -> list[psutil.Process]:
    """Its descendants that do not use CUDA, the nearest first."""

    def is_worker(process: psutil.Process) -> bool:
        with suppress(psutil.Error, OSError):
            is_other = process in users or process.pid == os.getpid() or process.status() == psutil.STATUS_ZOMBIE
            return not (is_other or _maps(process, _CUDA))
        return False

    found = [root]
    for parent in found:
        found += filter(is_worker, children.get(parent.pid, ()))
    return found[1:]


def _stacks(process: psutil.Process, spared: Iterable[int] = ()) -> list[HostThread] | Unavailable:
    """py-spy is asked in any case, since Python may be linked into a program of any name."""
    found = python_threads(process)
    with suppress(OSError):
        if isinstance(found, Unavailable) and not _maps(process, _PYTHON):
            return native_threads(process, spared)
    return found


def _maps(process: psutil.Process, files: re.Pattern[bytes]) -> bool:
    with open(f"/proc/{process.pid}/maps", "rb") as maps:
        return bool(files.search(maps.read()))


def _threads(process: psutil.Process, record: str | None) -> Sequence[QuotedThread] | Unavailable:
    """A call belongs to a stack only if the thread was in it both before and after that was read."""
    before = calls_in(record)
    stacks = _stacks(process, [thread for thread, (call, _) in before.items() if call and call.stack])
    living = {thread.id for thread in known(stacks) or () if not thread.is_python}
    lasting = {
        thread: InCuda._make(each if each in before.get(thread, ()) else None for each in inside)
        for thread, inside in calls_in(record).items()
        # A thread that was cancelled inside a call leaves that in its slot.
        if thread in living or not living
    }
    return quoted_threads(stacks, lasting, record, time.time_ns())
