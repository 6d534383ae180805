"""Where a warp's lanes are, in a way that is the same wherever in a loop they were caught."""

from __future__ import annotations

from collections import defaultdict
from enum import Enum
from itertools import takewhile
from typing import NamedTuple

from cudainfo.analysis.code import CodeLocation
from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.stacks import StackFrame, stack_at, user_frames
from cudainfo.analysis.waits.detection import Wait, WaitKind
from cudainfo.cubin.image import Cubin
from cudainfo.cubin.operands import passes_time
from cudainfo.cubin.scans import is_scan
from cudainfo.cubin.waiting_loops import WaitingLoops
from cudainfo.model import Unavailable, lowest_lane
from cudainfo.sass.accesses import Space, access
from cudainfo.sass.cfg import Cfg, reachable
from cudainfo.sass.instruction import Op
from cudainfo.sass.loops import Loop, LoopForest


class Activity(Enum):
    """The likeliest cause of trouble first."""

    FAULTED = "faulted"
    BREAKPOINT = "breakpoint"
    POLLING = "polling"
    LOOPING = "looping"
    RUNNING = "running"
    UNKNOWN = "unknown"
    """In code that cannot be decoded."""
    WAITING = "waiting"


AT_WORK = (Activity.LOOPING.value, Activity.RUNNING.value)
"""As a summary spells them."""


class LaneLocation(NamedTuple):
    activity: Activity
    steps: tuple[StackFrame, ...]
    """The user's frames, innermost first: of the barrier, of the loop's condition, or else of the PC."""
    waiting_on: str | None = None
    outermost: tuple[StackFrame, ...] = ()
    """The same for the outermost loop around lanes at work, and for a polling loop that has the barrier in it."""

    @property
    def is_at_work(self) -> bool:
        return self.activity.value in AT_WORK


class LaneGroup(NamedTuple):
    """Lanes of one warp that stand together."""

    mask: int
    pc: int
    spot: LaneLocation
    wait: Wait | Unavailable | None


class EnclosingLoop(NamedTuple):
    """A loop around a lane, or around one of the calls that led to it."""

    depth: int
    place: CodeLocation
    cfg: Cfg
    cycle: Loop


_DELAYS = (Op.ARITHMETIC, Op.IDLE, Op.BRANCH)


class LaneLocator:
    def __init__(self, snapshot: Snapshot) -> None:
        self._gpu = snapshot
        self._parts: dict[ResidentWarp, list[LaneGroup]] = {}
        self._spots: dict[tuple[object, ...], LaneLocation] = {}
        self._nestings: dict[Cfg, LoopForest] = {}
        self._loops: dict[Cubin, WaitingLoops] = {}
        self._may_wait: dict[Loop, bool] = {}
        self._conditions: dict[Loop, int] = {}

    def parts(self, warp: ResidentWarp) -> list[LaneGroup]:
        if warp not in self._parts:
            self._parts[warp] = [self._part(warp, mask, pc) for mask, pc in self._split(warp)]
        return self._parts[warp]

    def _split(self, warp: ResidentWarp) -> list[tuple[int, int]]:
        raw = warp.raw
        if raw.active_mask == raw.valid_mask and not raw.exceptions:
            return [(raw.valid_mask, raw.pc)]
        masks: dict[tuple[int, int, bool, bool], int] = defaultdict(int)
        for lane, pc in self._gpu.source.lane_pcs(raw).items():
            waits = self._gpu.waits.of_lane(warp, lane) is not None
            masks[pc, raw.active_mask >> lane & 1, lane in raw.exceptions, waits] |= 1 << lane
        return [(mask, key[0]) for key, mask in masks.items()]

    def _part(self, warp: ResidentWarp, mask: int, pc: int) -> LaneGroup:
        gpu, lane = self._gpu, lowest_lane(mask)
        status = gpu.statuses.of_lane(warp, lane) if warp.raw.broken or warp.raw.exceptions else None
        stop = {"Exception": Activity.FAULTED, "Assert": Activity.FAULTED, "Breakpoint": Activity.BREAKPOINT}.get(
            str(status)
        )
        wait = None if stop else gpu.waits.of_lane(warp, lane)
        wording = gpu.waits.describe(warp, wait) if isinstance(wait, Wait) else None
        pcs = self.stack_pcs(warp, lane, wait.pc if isinstance(wait, Wait) else pc)
        key = (warp.raw.device, stop, wording, *pcs)
        if key not in self._spots:
            self._spots[key] = self._locate(warp.raw.device, pcs, stop, wording)
        return LaneGroup(mask, pc, self._spots[key], wait)

    def stack_pcs(self, warp: ResidentWarp, lane: int, pc: int) -> list[int]:
        calls = self._gpu.code.call_sites(warp.raw, lane, pc)
        return [pc] if isinstance(calls, Unavailable) else [pc, *calls]

    def _locate(self, device: int, pcs: list[int], stop: Activity | None, waiting_on: str | None) -> LaneLocation:
        def steps(at: list[int]) -> tuple[StackFrame, ...]:
            return user_frames(stack_at(self._gpu.code, device, at))

        def steps_of(loop: EnclosingLoop) -> tuple[StackFrame, ...]:
            return steps([self._condition(device, loop), *pcs[loop.depth + 1 :]])

        if stop:
            return LaneLocation(stop, steps(pcs))
        loop = self.innermost(device, pcs)
        if waiting_on:
            here = steps(pcs)
            # Without lines, the loop's several tests of one mbarrier would pass for several places.
            is_vague = waiting_on == WaitKind.MBARRIER.value and here and here[0].offset is not None
            if loop and is_vague:
                return LaneLocation(Activity.WAITING, steps_of(loop), waiting_on)
            around = steps_of(loop) if loop and waiting_on != WaitKind.MBARRIER.value and self._polls(loop) else ()
            return LaneLocation(Activity.WAITING, here, waiting_on, around)
        if loop is None:
            is_known = isinstance(self._gpu.code.cfg(device, pcs[0]), Cfg)
            return LaneLocation(Activity.RUNNING if is_known else Activity.UNKNOWN, steps(pcs))
        if self._polls(loop):
            return LaneLocation(Activity.POLLING, steps_of(loop))
        # One that may be a wait, though it stores as it goes, must not vanish in the loops around it.
        outermost = loop if self._is_innermost_wait(loop) else self._rounds(device, pcs)[-1]
        return LaneLocation(Activity.LOOPING, steps_of(loop), None, steps_of(outermost))

    def _rounds(self, device: int, pcs: list[int]) -> list[EnclosingLoop]:
        """Innermost first."""
        rounds: list[EnclosingLoop] = []
        for depth, pc in enumerate(pcs):
            place, cfg = self._gpu.code.place(device, pc), self._gpu.code.cfg(device, pc)
            if isinstance(place, CodeLocation) and isinstance(cfg, Cfg):
                if cfg not in self._nestings:
                    self._nestings[cfg] = LoopForest(cfg)
                rounds += (
                    EnclosingLoop(depth, place, cfg, cycle) for cycle in reversed(self._nestings[cfg].around(pc))
                )
        return rounds

    def innermost(self, device: int, pcs: list[int]) -> EnclosingLoop | None:
        """A polling loop's back-off counts as part of it, and so does its pass over several flags."""
        rounds = self._rounds(device, pcs)
        inner = takewhile(lambda loop: _is_delay(loop.cfg, loop.cycle) or is_scan(loop.cfg, loop.cycle), rounds)
        depth = len(list(inner))
        if depth < len(rounds) and self._polls(rounds[depth]):
            return rounds[depth]
        return rounds[0] if rounds else None

    def _polls(self, loop: EnclosingLoop) -> bool:
        """A loop that only has a polling loop inside it is at work, and so is one that takes work from a queue."""
        return self._is_innermost_wait(loop) and not _always_stores(loop.cfg, loop.cycle)

    def _is_innermost_wait(self, loop: EnclosingLoop) -> bool:
        inner = (loop._replace(cycle=cycle) for cycle in loop.cycle.inner if not _is_delay(loop.cfg, cycle))
        return self._waits(loop) and not any(map(self._waits, inner))

    def _waits(self, loop: EnclosingLoop) -> bool:
        if loop.cycle not in self._may_wait:
            cubin = loop.place.cubin
            loops = self._loops.get(cubin) or self._loops.setdefault(cubin, WaitingLoops(cubin))
            may_wait = loops.may_wait(loop.place.function, loop.cfg, loop.cycle.body)
            self._may_wait[loop.cycle] = may_wait and not is_scan(loop.cfg, loop.cycle)
        return self._may_wait[loop.cycle]

    def _condition(self, device: int, loop: EnclosingLoop) -> int:
        """The branch that ends the loop. Of several, the least deeply inlined and then the first in the source."""

        def order(pc: int) -> tuple[int, int, int]:
            stack = stack_at(self._gpu.code, device, [pc])
            line = stack[0].frame.line
            return len(stack), line if isinstance(line, int) else 1 << 30, pc

        cycle = loop.cycle
        if cycle not in self._conditions:
            self._conditions[cycle] = min(cycle.exits or cycle.latches, key=order)
        return self._conditions[cycle]


def _always_stores(cfg: Cfg, cycle: Loop) -> bool:
    def is_passable(pc: int) -> bool:
        found = None if cfg.at(pc).guard else access(cfg.at(pc))
        return pc in cycle.body and not (found and found.verb == "store" and found.space is Space.GLOBAL)

    return not is_passable(cycle.head) or cycle.head not in reachable(cycle.head, cfg.successors, is_passable)


def _is_delay(cfg: Cfg, cycle: Loop) -> bool:
    instructions = [cfg.at(pc) for pc in cycle.body]
    return all(instruction.op in _DELAYS for instruction in instructions) and any(map(passes_time, instructions))
