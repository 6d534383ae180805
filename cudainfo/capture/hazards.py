"""What attaching a debugger would do to a process, as far as can be told without touching it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto

import psutil

from cudainfo.capture.host_threads import threads_of
from cudainfo.capture.processes import dumps_on_fault, is_mps_client
from cudainfo.errors import SourceError
from cudainfo.recorder import layout
from cudainfo.recorder.finding import record_of_process

_SECONDS, _LOOKS = 1.0, 4


class Hazard(Enum):
    PROGRESS = auto()
    """It has launched, or its main thread has moved, while it was watched."""
    LOST_FAULTS = auto()
    MPS = auto()


def hazards_of(processes: Sequence[psutil.Process]) -> dict[psutil.Process, list[Hazard]]:
    moving = _moving(processes)
    tests = {Hazard.PROGRESS: moving.__contains__, Hazard.LOST_FAULTS: dumps_on_fault, Hazard.MPS: is_mps_client}
    return {process: [hazard for hazard, test in tests.items() if test(process)] for process in processes}


def _moving(processes: Sequence[psutil.Process]) -> set[psutil.Process]:
    """A record's count of launches tells. Without one, the stack of a Python program's main thread does."""
    records = {process: record_of_process(process.pid) for process in processes}
    unrecorded = [process for process, record in records.items() if record is None]
    seen: dict[psutil.Process, set[object]] = {process: set() for process in processes}
    for look in range(_LOOKS):
        time.sleep(_SECONDS / (_LOOKS - 1) if look else 0)
        for process, record in records.items():
            with suppress(SourceError):
                seen[process].update([layout.load_header(record).launched] if record else [])
        for process, threads in zip(unrecorded, threads_of(unrecorded), strict=True):
            seen[process].update([threads[0].stack] if isinstance(threads, list) and threads else [])
    return {process for process, states in seen.items() if len(states) > 1}
