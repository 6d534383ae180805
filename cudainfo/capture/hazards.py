"""What attaching a debugger would do to a process, as far as can be told without touching it."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from enum import Enum, auto

import psutil

from cudainfo.capture.processes import dumps_on_fault, is_mps_client
from cudainfo.capture.python_stacks import python_threads
from cudainfo.errors import SourceError
from cudainfo.recorder import layout
from cudainfo.recorder.finding import record_of_process

_SECONDS, _LOOKS = 1.0, 4


class Hazard(Enum):
    PROGRESS = auto()
    """It has launched, or one of its threads has moved, while it was watched."""
    UNKNOWN_PROGRESS = auto()
    LOST_FAULTS = auto()
    MPS = auto()


def hazards_of(processes: Sequence[psutil.Process]) -> dict[psutil.Process, list[Hazard]]:
    seen = _states_seen(processes)
    tests: dict[Hazard, Callable[[psutil.Process], bool]] = {
        Hazard.PROGRESS: lambda process: len(seen[process]) > 1,
        Hazard.UNKNOWN_PROGRESS: lambda process: not seen[process],
        Hazard.LOST_FAULTS: dumps_on_fault,
        Hazard.MPS: is_mps_client,
    }
    return {process: [hazard for hazard, test in tests.items() if test(process)] for process in processes}


def _states_seen(processes: Sequence[psutil.Process]) -> dict[psutil.Process, set[object]]:
    """A record's count of launches or, without one, the stacks of a Python program's threads."""
    records = {process: record_of_process(process.pid) for process in processes}
    unrecorded = [process for process, record in records.items() if record is None]
    seen: dict[psutil.Process, set[object]] = {process: set() for process in processes}
    for look in range(_LOOKS):
        time.sleep(_SECONDS / (_LOOKS - 1) if look else 0)
        for process, record in records.items():
            with suppress(SourceError):
                seen[process].update([layout.load_header(record).launched] if record else [])
        with ThreadPoolExecutor() as pool:
            for process, threads in zip(unrecorded, pool.map(python_threads, unrecorded), strict=True):
                seen[process].update([frozenset(threads)] if isinstance(threads, list) and threads else [])
    return seen
