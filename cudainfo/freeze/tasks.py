"""What a run knows about each warp that it moves, and about the breakpoints that they meet."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from enum import Enum, auto
from typing import NamedTuple, Protocol

from cudainfo.freeze.goals import Goal
from cudainfo.model import Warp, WarpKey


class Hit(NamedTuple):
    number: int
    lane: int
    condition_error: str | None = None
    """Why the condition could not be tested."""


class Breakpoints(Protocol):
    addresses: frozenset[int]

    def hits(self, warp: Warp) -> Sequence[Hit]:
        """The breakpoints at the warp's PC whose conditions hold in one of its active lanes."""

    def is_ignored(self, number: int) -> bool:
        """Uses up one of the breakpoint's ignore count, if it has any."""


class State(Enum):
    READY = auto()
    BLOCKED = auto()
    """Held by a barrier, until a warp of its block or cluster moves."""
    ARRIVED = auto()
    ENDLESS = auto()
    """On a jump to itself."""
    FAULTED = auto()
    EXITED = auto()


class Task:
    def __init__(self, key: WarpKey, warp: Warp, goal: Goal) -> None:
        self.key = key
        self.warp = warp
        self.goal = goal
        self.state = State.READY
        self.hits: Sequence[Hit] = ()
        self.handled_pc: int | None = warp.pc
        """A stop at this PC has been handled, so the warp must be moved off it."""
        self.runs = 0
        self.has_had_turn = False
        self.places: set[tuple[int, int]] = set()
        self.loop_pc: int | None = None
        """The loop that it seems to be waiting in."""
        self.loop_rounds: Counter[int] = Counter()
        self.loop_states: set[Hashable] = set()

    @property
    def barrier_group(self) -> tuple[object, ...]:
        return barrier_group_of(self.warp)

    def must_leave(self, stops: frozenset[int]) -> bool:
        return self.handled_pc == self.warp.pc and self.warp.pc in stops


def barrier_group_of(warp: Warp) -> tuple[object, ...]:
    """A key that is equal for warps that can meet at a barrier."""
    return warp.device, warp.grid_id, warp.cluster_key or warp.block_idx


def position_of(warp: Warp) -> tuple[int, int, int]:
    return warp.pc, warp.active_mask, warp.valid_mask
