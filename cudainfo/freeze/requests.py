"""The goal that each run command sets a warp."""

from __future__ import annotations

from typing import NamedTuple

from cudainfo.freeze.goals import Goal, Reach, Return, StepKind, StepLine
from cudainfo.freeze.successors import Successors
from cudainfo.freeze.verbs import Verb, is_step
from cudainfo.model import Probe, Warp
from cudainfo.sass.instruction import INSTRUCTION_SIZE, Op


class Caller(NamedTuple):
    address: int
    depth: int
    """How many calls the lane is inside of once it is back there."""


class Request(NamedTuple):
    verb: Verb
    location: frozenset[int] = frozenset()
    caller: Caller | None = None
    """Where the focus lane's selected frame returns to. With none, `finish` leaves an inlined function."""

    @property
    def is_step(self) -> bool:
        return is_step(self.verb, bool(self.location))

    def goal_of_focus(self, successors: Successors, probe: Probe, warp: Warp, lane: int) -> Goal | None:
        if self.caller:
            return Return(probe, lane, *self.caller, others=self.location)
        if self.verb is Verb.FINISH:
            return StepLine(successors, probe, warp, lane, StepKind.OUT_OF_INLINED)
        return self._step(successors, probe, warp, lane) if self.is_step else self.goal_of_new_warp()

    def goal_of_other(self, successors: Successors, probe: Probe, warp: Warp) -> Goal | None:
        """The goal of a warp that is not the focus. In a step, it takes a step of its own."""
        return self._step(successors, probe, warp, warp.lead_lane) if self.is_step else self.goal_of_new_warp()

    def goal_of_new_warp(self) -> Goal | None:
        if self.is_step:
            return None
        returns = [self.caller.address] if self.caller and self.verb is Verb.FINISH else []
        return Reach(self.location.union(returns))

    def _step(self, successors: Successors, probe: Probe, warp: Warp, lane: int) -> Goal | None:
        if successors.cfg(warp) is None:
            return None
        if self.verb is Verb.NEXTI and successors.op(warp) is Op.CALL:
            depth = len(probe.source().return_addresses(warp, warp.lead_lane) or ())
            return Return(probe, warp.lead_lane, warp.pc + INSTRUCTION_SIZE, depth)
        if self.verb in (Verb.STEPI, Verb.NEXTI):
            return Reach(successors.next_pcs(warp))
        if not successors.has_lines(warp):
            return None
        kind = {Verb.STEP: StepKind.INTO, Verb.NEXT: StepKind.OVER, Verb.UNTIL: StepKind.FORWARD}[self.verb]
        return StepLine(successors, probe, warp, lane, kind)
