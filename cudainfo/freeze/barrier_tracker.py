"""Keeps track of barriers that open while some of their warps are paused.

The driver notes that a warp is at a barrier when the warp pauses, and believes it until the warp runs again. It
refuses a call whose lowest slot holds such a warp, though the barrier may have opened since. A single step gets the
warp out. But where the barrier is still shut, that step runs the whole block to it, frozen warps too. So the step is
taken on one of two proofs: a warp that entered later has got through, or enough have entered since to open it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping

from cudainfo.freeze.successors import Successors
from cudainfo.model import WARP_SIZE, Warp, WarpKey
from cudainfo.sass.instruction import Op


class _Pause:
    """What is known of one warp since it last ran."""

    def __init__(self, call: int = 0) -> None:
        self.call = call
        self.refused_at: int | None = None
        """The barrier's number."""
        self.joined_by: set[WarpKey] = set()
        """Warps found at its barrier that paused no earlier, itself included."""
        self.followed_by: set[WarpKey] = set()
        """Warps seen to enter its barrier, which may still be inside."""
        self.arrivals = 0
        """Of warps that counted towards its barrier without waiting there."""
        self.is_released = self.seems_released = False


class BarrierTracker:
    """Knows which paused warps are free of their barrier. It is kept until cuda-gdb runs the program itself."""

    def __init__(self) -> None:
        self._pauses: dict[WarpKey, _Pause] = defaultdict(_Pause)
        self._calls = 0

    def is_released(self, key: WarpKey) -> bool:
        return self._pauses[key].is_released

    def seems_released(self, key: WarpKey) -> bool:
        """Whether its barrier has opened, for this warp or just before. A partial barrier may give no better proof."""
        return self._pauses[key].seems_released

    def last_run(self, key: WarpKey) -> int:
        """The number of the latest call in which the warp ran."""
        return self._pauses[key].call

    def release(self, key: WarpKey) -> None:
        self._pauses[key].is_released = True

    def forget(self, keys: Collection[WarpKey]) -> None:
        """Drops what is known of the warps that have run in one call."""
        self._calls += 1
        self._pauses.update((key, _Pause(self._calls)) for key in keys)

    def stops(self, paused: Mapping[WarpKey, Warp], successors: Successors) -> frozenset[int]:
        """Where the running warps must stop, for it to be seen when they open a barrier on the paused ones."""
        in_doubt = {warp.pc: warp for key, warp in paused.items() if not self.is_released(key)}
        return frozenset().union(*map(successors.stops_behind_barrier, in_doubt.values()))

    def note_stop(
        self, key: WarpKey, before: Warp, now: Warp, paused: Mapping[WarpKey, Warp], successors: Successors
    ) -> None:
        """Notes that a warp has run to a stop, which may show that a `paused` warp's barrier has opened."""
        passed = successors.barrier_just_passed(before, now) if paused else None
        for other, warp in paused.items():
            pause = self._pauses[other]
            if passed and other.block_key == key.block_key and successors.barrier_operands(warp).number == passed[1]:
                if passed[0] is Op.BARRIER:
                    pause.followed_by.add(key)
                else:
                    pause.arrivals += 1
            # A warp hits a stop only once it is through.
            if now.broken and (key in pause.followed_by or key in pause.joined_by):
                pause.is_released = True

    def note_refusal(self, key: WarpKey, block: Mapping[WarpKey, Warp], successors: Successors) -> bool:
        """Notes that the driver refused the warp, and says whether that releases any. Exited warps count as arrived."""
        number, threads = successors.barrier_operands(block[key])
        if number is None or threads is None:
            return False
        self._pauses[key].refused_at = number
        there = {other: self._pauses[other] for other in block if self._pauses[other].refused_at == number}
        needed = -(-threads // WARP_SIZE) or len(block)
        has_released = False
        for pause in there.values():
            pause.joined_by.update(other for other, theirs in there.items() if theirs.call >= pause.call)
            if not pause.is_released and len(pause.joined_by) + pause.arrivals >= needed:
                pause.is_released = has_released = True
        if has_released and threads:
            for pause in there.values():
                pause.seems_released = True
        return has_released
