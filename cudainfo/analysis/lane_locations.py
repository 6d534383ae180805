"""Lane locations: where a warp's lanes are. All PCs of one loop give the same location."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from cudainfo.analysis.code import CodeLocation
from cudainfo.analysis.faults.asserts import failed_call
from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.stacks import StackFrame, signature_frames, stack_at, user_frames
from cudainfo.cubin.elf import FunctionSymbol
from cudainfo.cubin.image import Cubin
from cudainfo.cubin.waiting_loops import WaitingLoops, is_scan
from cudainfo.model import Unavailable, lowest_lane
from cudainfo.model.waits import AT_WORK, SPINS, Activity, Wait, WaitingOn
from cudainfo.sass.accesses import access
from cudainfo.sass.cfg import Cfg, reachable
from cudainfo.sass.instruction import Op
from cudainfo.sass.loop_values import LoopValues
from cudainfo.sass.loops import Loop, LoopForest
from cudainfo.sass.opcodes import Space
from cudainfo.support.caching import cached_on_self

Frames = tuple[StackFrame, ...]


class LaneLocation:
    """A locator makes one object for each location, so they are compared by identity. Frames are slow to hash."""

    def __init__(self, activity: Activity, frames: Frames, waiting_on: WaitingOn | None, outermost: Frames) -> None:
        self.activity, self.waiting_on, self.is_at_work = activity, waiting_on, activity in AT_WORK
        self.frames = user_frames(frames)
        """The user's frames, innermost first: of the barrier, of the loop's condition, or else of the PC."""
        self.outermost = user_frames(outermost)
        """The same for the outermost loop around lanes at work, and for a polling loop that has the barrier in it."""
        self.signature_frames = outermost if self.is_at_work or outermost else frames


class LaneGroup(NamedTuple):
    """Lanes of one warp that have the same PC and state."""

    mask: int
    pc: int
    location: LaneLocation
    wait: Wait | Unavailable | None


class EnclosingLoop(NamedTuple):
    """A loop around a lane, or around one of the calls that led to it."""

    depth: int
    """The index of its frame in the call stack."""
    code: CodeLocation
    loop: Loop


_STOPS = {"Exception": Activity.FAULTED, "Assert": Activity.FAULTED, "Breakpoint": Activity.BREAKPOINT}
_DELAYS = (Op.ARITHMETIC, Op.IDLE, Op.BRANCH)


class LaneLocator:
    def __init__(self, snapshot: Snapshot, has_fault: bool = False) -> None:
        """With `has_fault`, a lane that has failed an assert is located at its call."""
        self._gpu, self._has_fault = snapshot, has_fault
        self._unique = cache(LaneLocation)
        self._forest = cache(LoopForest)
        self._waiting_loops = cache(WaitingLoops)
        self.values = cache(LoopValues)

    @cached_on_self
    def groups(self, warp: ResidentWarp) -> list[LaneGroup]:
        return [self._group(warp, mask, pc) for mask, pc in self._split(warp)]

    def _split(self, warp: ResidentWarp) -> list[tuple[int, int]]:
        raw = warp.raw
        if raw.active_mask == raw.valid_mask and not raw.exceptions:
            return [(raw.valid_mask, raw.pc)]
        masks: dict[tuple[int, int, bool, object], int] = defaultdict(int)
        for lane, pc in self._gpu.source.lane_pcs(raw).items():
            wait = self._gpu.waits.of_lane(warp, lane)
            # Each tile of a warp can wait with a mask of its own.
            waits = (isinstance(wait, Wait) and wait.masks) or wait is not None
            masks[pc, raw.active_mask >> lane & 1, lane in raw.exceptions, waits] |= 1 << lane
        return [(mask, pc) for (pc, *_), mask in masks.items()]

    def _group(self, warp: ResidentWarp, mask: int, pc: int) -> LaneGroup:
        gpu, lane = self._gpu, lowest_lane(mask)
        status = gpu.statuses.of_lane(warp, lane) if warp.raw.broken or warp.raw.exceptions else None
        stop = _STOPS.get(str(status))
        wait = None if stop else gpu.waits.of_lane(warp, lane)
        waiting_on = gpu.waits.waiting_on(warp, wait) if isinstance(wait, Wait) else None
        pcs = self.stack_pcs(warp, lane, wait.pc if isinstance(wait, Wait) else pc)
        if self._has_fault and not stop and (call := failed_call(gpu.code, warp.block.grid, pcs)):
            pcs, stop, waiting_on, wait = call, Activity.ASSERTED, None, None
        return LaneGroup(mask, pc, self._location(warp.raw.device, pcs, stop, waiting_on), wait)

    def stack_pcs(self, warp: ResidentWarp, lane: int, pc: int) -> tuple[int, ...]:
        calls = self._gpu.code.call_sites(warp.raw, lane, pc)
        return (pc,) if isinstance(calls, Unavailable) else (pc, *calls)

    @cached_on_self
    def _location(self, device: int, pcs: tuple[int, ...], stop: Activity | None, on: WaitingOn | None) -> LaneLocation:
        def frames_of(around: EnclosingLoop) -> Frames:
            stack = [self._condition(device, around.loop), *pcs[around.depth + 1 :]]
            return signature_frames(stack_at(self._gpu.code, device, stack))

        here = signature_frames(stack_at(self._gpu.code, device, pcs))
        if stop:
            return self._unique(stop, here, None, ())
        around = self.innermost(device, pcs)
        if on:
            is_spin = on.barrier.kind in SPINS
            # Without line information, each of the loop's tests of one mbarrier would be a different location.
            if around and is_spin and here and here[0].offset is not None:
                return self._unique(Activity.WAITING, frames_of(around), on, ())
            polling = frames_of(around) if around and not is_spin and self._polls(around) else ()
            return self._unique(Activity.WAITING, here, on, polling)
        if around is None:
            is_known = isinstance(self._gpu.code.cfg(device, pcs[0]), Cfg)
            return self._unique(Activity.RUNNING if is_known else Activity.UNKNOWN, here, None, ())
        if self._polls(around):
            return self._unique(Activity.POLLING, frames_of(around), None, ())
        # A loop that stores may still be a wait, so it is not grouped under the loops around it.
        outermost = around if self._is_innermost_wait(around) else self.enclosing_loops(device, pcs)[-1]
        return self._unique(Activity.LOOPING, frames_of(around), None, frames_of(outermost))

    def enclosing_loops(self, device: int, pcs: Sequence[int]) -> list[EnclosingLoop]:
        """Innermost first."""
        found: list[EnclosingLoop] = []
        for depth, pc in enumerate(pcs):
            code, cfg = self._gpu.code.place(device, pc), self._gpu.code.cfg(device, pc)
            if isinstance(code, CodeLocation) and isinstance(cfg, Cfg):
                found += (EnclosingLoop(depth, code, loop) for loop in reversed(self._forest(cfg).around(pc)))
        return found

    def innermost(self, device: int, pcs: Sequence[int]) -> EnclosingLoop | None:
        """The innermost loop around a call stack. A back-off or a scan counts as part of the polling loop around it."""
        loops = self.enclosing_loops(device, pcs)
        outer = next((around for around in loops if not (_is_delay(around.loop) or is_scan(around.loop))), None)
        return outer if outer and self._polls(outer) else next(iter(loops), None)

    @cached_on_self
    def spin_values(self, device: int, attempt_pc: int, pc: int) -> LoopValues | None:
        """For the loop around an mbarrier's test, if a lane at `pc` is in it."""
        around = self.innermost(device, [attempt_pc])
        return self.values(around.loop) if around and pc in around.loop.body else None

    def _polls(self, around: EnclosingLoop) -> bool:
        """False for a loop that merely contains a polling loop, and for one that takes work from a queue."""
        return self._is_innermost_wait(around) and not _always_stores(around.loop)

    def _is_innermost_wait(self, around: EnclosingLoop) -> bool:
        def may_wait(loop: Loop) -> bool:
            return self._may_wait(around.code.cubin, around.code.function, loop)

        return may_wait(around.loop) and not any(may_wait(loop) for loop in around.loop.inner if not _is_delay(loop))

    @cached_on_self
    def _may_wait(self, cubin: Cubin, function: FunctionSymbol, loop: Loop) -> bool:
        return self._waiting_loops(cubin).may_wait(function, loop.cfg, loop.body) and not is_scan(loop)

    @cached_on_self
    def _condition(self, device: int, loop: Loop) -> int:
        """The branch that ends the loop. Of several, the least deeply inlined and then the first in the source."""

        def order(pc: int) -> tuple[int, int, int]:
            stack = stack_at(self._gpu.code, device, [pc])
            line = stack[0].frame.line
            return len(stack), line if isinstance(line, int) else 1 << 30, pc

        return min(loop.exits or loop.latches, key=order)


def _always_stores(loop: Loop) -> bool:
    """Whether every iteration stores to global memory."""

    def is_passable(pc: int) -> bool:
        found = None if loop.cfg.at(pc).guard else access(loop.cfg.at(pc))
        return pc in loop.body and not (found and found.verb == "store" and found.space is Space.GLOBAL)

    return not is_passable(loop.head) or loop.head not in reachable(loop.head, loop.cfg.successors, is_passable)


def _is_delay(loop: Loop) -> bool:
    body = loop.instructions
    return all(other.op in _DELAYS for other in body) and any(other.reads_time for other in body)
