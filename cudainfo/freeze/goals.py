"""How far one warp is to go."""

from __future__ import annotations

from enum import Enum, auto

from cudainfo.cubin.image import Frame
from cudainfo.freeze.successors import Successors
from cudainfo.model import Probe, Unavailable, Warp
from cudainfo.sass.cfg import Cfg, reachable
from cudainfo.sass.instruction import INSTRUCTION_SIZE, Op


class Goal:
    """Where a warp is to stop. This base runs on, as `continue` does."""

    stops: frozenset[int] = frozenset()
    ends_at_barrier = False
    """Whether being held by a barrier counts as having arrived."""
    is_cancelled = False
    """Whether the warp need not go on after all."""

    def is_reached(self, warp: Warp) -> bool:
        """Says whether the warp has arrived, each time that it comes to any stop. It may change `stops`."""
        return False


class Reach(Goal):
    def __init__(self, stops: frozenset[int]) -> None:
        self.stops = stops

    def is_reached(self, warp: Warp) -> bool:
        return warp.pc in self.stops


class ReachBarrier(Reach):
    """The goal of all siblings of a warp that steps over a barrier. It is cancelled once one is through."""

    ends_at_barrier = True

    def is_reached(self, warp: Warp) -> bool:
        self.is_cancelled |= warp.pc in self.stops
        return self.is_cancelled


class Return(Goal):
    """To bring a lane back to one of its callers, unless it comes to one of `others` first."""

    def __init__(self, probe: Probe, lane: int, address: int, depth: int, others: frozenset[int] = frozenset()) -> None:
        self._probe = probe
        self._lane = lane
        self._depth = depth
        self._others = others
        self.stops = others | {address}

    def is_reached(self, warp: Warp) -> bool:
        if warp.pc not in self.stops or _is_inactive(warp, self._lane):
            return False
        lane = self._lane if warp.valid_mask >> self._lane & 1 else warp.lead_lane
        return warp.pc in self._others or len(self._probe.source().return_addresses(warp, lane) or ()) <= self._depth


class GoalOrExit(Goal):
    """Another goal, or else to stand before the instruction that ends the warp."""

    def __init__(self, goal: Goal, exits: frozenset[int]) -> None:
        self.goal = goal
        self._exits = exits
        self.stops = goal.stops | exits
        self.has_ended = False

    def is_reached(self, warp: Warp) -> bool:
        return self.goal.is_reached(warp) or self.note_end(warp)

    def note_end(self, warp: Warp) -> bool:
        self.has_ended = warp.pc in self._exits and warp.active_mask == warp.valid_mask
        return self.has_ended


class StepKind(Enum):
    INTO = auto()
    OVER = auto()
    FORWARD = auto()
    """Over calls, and on through a loop's jump back."""
    OUT_OF_INLINED = auto()


class StepLine(Goal):
    """To bring a lane to the start of another source line. The warp's other lanes go wherever that takes them."""

    def __init__(self, successors: Successors, probe: Probe, warp: Warp, lane: int, kind: StepKind) -> None:
        self._successors = successors
        self._probe = probe
        self._device = warp.device
        self._lane = lane
        self._kind = kind
        self._first_pc = self._lane_pc(warp)
        self._begin(warp, self._first_pc)

    def _lane_pc(self, warp: Warp) -> int:
        return self._probe.source().lane_pcs(warp)[self._lane] if _is_inactive(warp, self._lane) else warp.pc

    def _callers(self, warp: Warp, pc: int) -> list[int]:
        place = self._successors.code.place(self._device, pc)
        if not isinstance(place, Unavailable) and place.function.is_kernel:
            return []
        return list(self._probe.source().return_addresses(warp, self._lane) or ())

    def _position(self, pc: int) -> tuple[Frame, ...] | None:
        """The inlined frames at a PC, outermost first. None where no line is known."""
        frames = self._successors.code.frames(self._device, pc)
        return None if isinstance(frames, Unavailable) or isinstance(frames[0].line, Unavailable) else frames[::-1]

    def _begin(self, warp: Warp, pc: int) -> None:
        """Takes the line at `pc` as the one to leave, and puts a stop on every way out of it."""
        callers = self._callers(warp, pc)
        self._depth = len(callers)
        self._line = self._position(pc)
        cfg = self._successors.code.cfg(self._device, pc)
        self.stops = frozenset(callers[:1])
        if isinstance(cfg, Cfg):
            seen = reachable(pc, cfg.successors, self._is_on_line) | {pc}
            within = {other for other in seen if self._is_on_line(other)}
            self.stops |= seen - within
            if self._kind is StepKind.INTO:
                calls = (other for other in within if cfg.at(other).op is Op.CALL)
                entries = (callee.address for call in calls for callee in self._successors.callees(self._device, call))
                self.stops |= set(filter(self._position, entries))

    def _is_on_line(self, pc: int) -> bool:
        here, line = self._position(pc), self._line
        if here is None or line is None:
            return here is None
        if self._kind is StepKind.INTO:
            return here == line
        if self._kind is StepKind.OUT_OF_INLINED:
            depth = len(line) - 1
            return here[:depth] == line[:depth] and len(here) > depth and here[depth].symbol == line[depth].symbol
        return here[: len(line)] == line or (self._kind is StepKind.FORWARD and pc < self._first_pc)

    def is_reached(self, warp: Warp) -> bool:
        pc = warp.pc
        if _is_inactive(warp, self._lane):
            return False
        if not warp.valid_mask >> self._lane & 1:
            self._lane = warp.lead_lane
            return self._position(pc) is not None
        if pc not in self.stops:
            return False
        depth = len(self._callers(warp, pc))
        if depth > self._depth:
            return self._kind is StepKind.INTO and self._enter(warp)
        if depth == self._depth and self._is_on_line(pc):
            return False
        if self._kind is StepKind.OUT_OF_INLINED or self._starts_line(pc):
            return True
        # As in gdb, a line that is entered in the middle is stepped through.
        self._kind = StepKind.OVER if self._kind is StepKind.FORWARD else self._kind
        self._begin(warp, pc)
        return False

    def _starts_line(self, pc: int) -> bool:
        return self._position(pc) not in (None, self._position(pc - INSTRUCTION_SIZE))

    def _enter(self, warp: Warp) -> bool:
        """Whether the step ends on entering a function. A first line only fetches arguments, so it may go on."""
        self._begin(warp, warp.pc)
        cfg = self._successors.cfg(warp)
        return cfg is None or not any(pc in cfg.pcs and not cfg.is_entry(pc) for pc in self.stops)


def _is_inactive(warp: Warp, lane: int) -> bool:
    return bool((warp.valid_mask & ~warp.active_mask) >> lane & 1)
