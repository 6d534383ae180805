"""Carries out a run while warps are held. For a run command, that goes from the request to the report."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Generic, TypeVar

import gdb

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.debugger import private_api
from cudainfo.debugger.control import interrupts
from cudainfo.debugger.control.breakpoints import UserBreakpoints
from cudainfo.debugger.control.fast_engine import FastEngine
from cudainfo.debugger.control.probe import LiveProbe
from cudainfo.debugger.control.stepping_engine import SteppingEngine
from cudainfo.debugger.control.stop_report import Origin, StopReport
from cudainfo.debugger.output import progress_line, warn
from cudainfo.debugger.state.source import Halts
from cudainfo.debugger.state.stops import Stops
from cudainfo.freeze.barrier_tracker import BarrierTracker
from cudainfo.freeze.directed import DirectedRun
from cudainfo.freeze.holds import Holds
from cudainfo.freeze.outcome import Outcome, outcome_of
from cudainfo.freeze.requests import Request
from cudainfo.freeze.run import Run, has_ended, moved_or_exited
from cudainfo.freeze.scheduler import Ending, RunParts, SmOrder, starting_with
from cudainfo.freeze.spin_detector import LoopBounds, SpinDetector
from cudainfo.freeze.tasks import State
from cudainfo.model import Unavailable, WarpKey
from cudainfo.report.freezing import describe_moved, describe_progress

_AnyRun = TypeVar("_AnyRun", Run, DirectedRun)


class BarrierHistory:
    """What earlier runs have learnt about barriers. It is discarded once cuda-gdb has run the program itself."""

    def __init__(self) -> None:
        self.barriers = BarrierTracker()
        self.stepped: set[WarpKey] = set()


def fast_path() -> private_api.PrivateApi | Unavailable:
    if not gdb.selected_inferior().connection.type.startswith("native"):
        return Unavailable("the program is not on this machine")
    return private_api.load()


class Movement(Generic[_AnyRun]):
    """Gives a run its engine, and leaves cuda-gdb with a true picture of the GPU afterwards."""

    def __init__(self, stops: Stops, history: BarrierHistory) -> None:
        self._stops = stops
        self._history = history
        self._start = stops.snapshot()
        self._probe = LiveProbe(self._start, stops.focus, stops.source)
        self._breakpoints = UserBreakpoints(stops.focus, self._start.code.contains, self._probe.source)
        faults = ((warp.raw.placement, self._start.faults.by_lane(warp.raw)) for warp in self._start.warps)
        self._halts_at_start = Halts(
            {warp.raw.placement: warp.raw.broken for warp in self._start.warps},
            {placement: codes for placement, codes in faults if codes and not isinstance(codes, Unavailable)},
        )

    def _engine(self, on_step: Callable[[], None], is_interrupted: Callable[[], bool]) -> FastEngine | SteppingEngine:
        if gdb.parameter("cudainfo engine") == "auto" and not isinstance(found := fast_path(), Unavailable):
            self._history.stepped.clear()
            return FastEngine(found, self._probe, self._stops.focus, self._start.source.devices())
        return SteppingEngine(
            self._start, self._probe, self._stops.focus, self._history.stepped, on_step, is_interrupted
        )

    def move(self, make_run: Callable[[Snapshot, RunParts], _AnyRun], order: SmOrder) -> Ending:
        probe, began = self._probe, time.monotonic()
        is_interrupted: Callable[[], bool]
        spins = SpinDetector(LoopBounds(gdb.parameter("cudainfo loop-bounds")), probe.registers, time.monotonic)
        progress = progress_line()

        def show_progress() -> None:
            if progress.is_due():
                progress.update(describe_progress(self.run.scheduler, time.monotonic() - began))

        def between_moves() -> None:
            if is_interrupted():
                raise KeyboardInterrupt
            show_progress()

        with interrupts.deferred() as is_interrupted, ExitStack() as cleanup:
            engine = self._engine(show_progress, is_interrupted)
            cleanup.callback(interrupts.uninterrupted, engine.close)
            parts = RunParts(probe, engine, probe.successors, self._breakpoints, spins, self._history.barriers)
            self.run: _AnyRun = make_run(self._start, parts)
            try:
                # The engine lifts its stops before the user's breakpoints, which may share addresses, come back.
                with self._stops.moving(), self._breakpoints.taken_over(), cleanup.pop_all(), progress:
                    ending = self.run.go(order, between_moves)
            finally:
                interrupts.uninterrupted(self._check_held)
        self._has_announced_fault = engine.has_announced_fault
        return ending

    def _check_held(self) -> None:
        self._stops.moved(self._halts())
        self._now = self._stops.snapshot()
        if moved := moved_or_exited(self.run.held, self._now):
            warn(describe_moved(moved, "during this command"))

    def _halts(self) -> Halts:
        """The driver keeps a warp's broken flag only until the next call, and sets it at our own stops too."""
        halts = self._halts_at_start
        for task in self.run.scheduler.tasks.values():
            placement, codes = task.warp.placement, task.warp.exceptions
            is_helper = task.goal.ends_at_barrier or has_ended(task)
            if task.runs or task.hits or placement not in halts.broken:
                halts.broken[placement] = bool(task.hits or codes or (task.state is State.ARRIVED and not is_helper))
                halts.faults[placement] = codes
        return halts


class HeldRun(Movement[Run]):
    def __init__(self, stops: Stops, holds: Holds, request: Request, history: BarrierHistory) -> None:
        self._origin = Origin.here(stops.focus)
        super().__init__(stops, history)
        self._holds = holds
        self._request = request

    def _halts(self) -> Halts:
        return super()._halts()._replace(past_barriers=self.run.past_barriers())

    def carry_out(self) -> tuple[Outcome, list[str]]:
        """Also returns the commands of the breakpoints that were hit."""
        focus = self._start.focus_warp
        order = starting_with(focus.raw.sm_id if focus else None)
        ending = self.move(lambda start, parts: Run(start, self._holds, self._request, parts), order)
        outcome = outcome_of(self.run, ending, self._now)
        report = StopReport(self.run, self._now, self._origin, self._stops.focus)
        return outcome, report.show(outcome, self._breakpoints, with_signal=not self._has_announced_fault)
