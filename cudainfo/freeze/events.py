"""What a run reports when it ends. A `location` is FILE:LINE, or an address in code without line information."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from cudainfo.freeze.tasks import Task
from cudainfo.model import Dim3, WarpKey
from cudainfo.model.waits import WaitKind

Loop = Enum("Loop", "ENDLESS TIMED_OUT POLLING")
Absence = Enum("Absence", "FROZEN HELD_BY_MODE IN_LOOP AT_BARRIER STOPPED")
Obstacle = Enum("Obstacle", "ABSENT SOME_ABSENT WOULD_MOVE_HELD NONE_LEFT DRIVER_CODE UNKNOWN")
"""SOME_ABSENT is for a barrier that waits for a number of threads, and so does not say which."""


class Faulted(NamedTuple):
    device: int
    code: int
    error_pc: int | None


class BreakpointHit(NamedTuple):
    task: Task
    others: dict[int, WarpKey]
    """The other breakpoints that were hit in the same round, each with one of its warps."""


class Spinning(NamedTuple):
    loop: Loop
    location: str
    warps: list[WarpKey]


class Absent(NamedTuple):
    block: Dim3 | None
    """None for the block of the warps that wait."""
    warp_indices: tuple[int, ...]
    why: Absence
    location: str | None


class Blocked(NamedTuple):
    obstacle: Obstacle
    warps_per_block: int
    barrier: WaitKind
    location: str
    awaited: tuple[Absent, ...]
    blocks: tuple[Dim3, ...] = ()


class StoppedBeforeExit(NamedTuple):
    warps: int


class Exited(NamedTuple):
    """Every warp that ran has finished."""

    is_gpu_empty: bool
    stepped: WarpKey | None
    held: int


Event = Faulted | BreakpointHit | Spinning | Blocked | StoppedBeforeExit | Exited
