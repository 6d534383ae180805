"""Carries out one run command while warps are held, from the request to the report."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import ExitStack, closing

import gdb

from cudainfo.debugger.control import interrupts, private_api, stop_report
from cudainfo.debugger.control.breakpoints import UserBreakpoints
from cudainfo.debugger.control.fast_engine import FastEngine
from cudainfo.debugger.control.probe import LiveProbe
from cudainfo.debugger.control.stepping_engine import SteppingEngine
from cudainfo.debugger.output import notify
from cudainfo.debugger.progress import Progress
from cudainfo.debugger.state.source import Halts
from cudainfo.debugger.state.stops import Stops
from cudainfo.freeze.barrier_tracker import BarrierTracker
from cudainfo.freeze.holds import Holds
from cudainfo.freeze.outcome import Outcome, Verdict
from cudainfo.freeze.requests import Request
from cudainfo.freeze.run import Run, RunParts, has_ended, moved_or_exited
from cudainfo.freeze.spin_detector import LoopBounds, SpinDetector
from cudainfo.freeze.tasks import State
from cudainfo.model import Unavailable, WarpKey
from cudainfo.support.phrases import counted, listed


class BarrierHistory:
    """What earlier runs have learnt about barriers. It is void once cuda-gdb has run the program itself."""

    def __init__(self) -> None:
        self.barriers = BarrierTracker()
        self.stepped: set[WarpKey] = set()


def warn_of_moved(keys: list[WarpKey], cause: str) -> None:
    if keys:
        names = listed([key.label for key in keys])
        notify(f"WARNING: {counted(len(keys), 'HELD warp')} MOVED {cause}: {names}. Do not trust this run's order.")


def fast_path() -> private_api.PrivateApi | Unavailable:
    if not gdb.selected_inferior().connection.type.startswith("native"):
        return Unavailable("the program is not on this machine")
    return private_api.load()


class HeldRun:
    def __init__(self, stops: Stops, holds: Holds, request: Request, memory: BarrierHistory) -> None:
        self._stops = stops
        self._holds = holds
        self._request = request
        self._memory = memory
        self._start = stops.snapshot()
        self._origin = stop_report.Origin.here(stops.focus)
        self._probe = LiveProbe(self._start, stops.focus, stops.source)
        self._breakpoints = UserBreakpoints(stops.focus, self._start.code.contains)
        faults = ((warp.raw.placement, self._start.faults.by_lane(warp.raw)) for warp in self._start.warps)
        self._halts_at_start = Halts(
            {warp.raw.placement: warp.raw.broken for warp in self._start.warps},
            {seat: codes for seat, codes in faults if codes and not isinstance(codes, Unavailable)},
        )

    def _engine(self, on_step: Callable[[], None], is_interrupted: Callable[[], bool]) -> FastEngine | SteppingEngine:
        if gdb.parameter("cudainfo engine") == "auto" and not isinstance(found := fast_path(), Unavailable):
            self._memory.stepped.clear()
            return FastEngine(found, self._probe, self._stops.focus)
        return SteppingEngine(
            self._start, self._probe, self._stops.focus, self._memory.stepped, on_step, is_interrupted
        )

    def carry_out(self) -> Outcome:
        probe, progress = self._probe, Progress()
        spins = SpinDetector(LoopBounds(gdb.parameter("cudainfo loop-bounds")), probe.registers, time.monotonic)

        def between_moves() -> None:
            if is_interrupted():
                raise KeyboardInterrupt
            progress.update()

        with interrupts.put_off() as is_interrupted, ExitStack() as cleanup:
            engine = self._engine(progress.update, is_interrupted)
            cleanup.callback(interrupts.regardless, engine.close)
            parts = RunParts(probe, engine, probe.successors, self._breakpoints, spins, self._memory.barriers)
            self._run = Run(self._start, self._holds, self._request, parts)
            progress.scheduler = self._run.scheduler
            try:
                # The engine lifts its stops before the user's breakpoints, which may share addresses, come back.
                with self._stops.moving(), self._breakpoints.taken_over(), cleanup.pop_all(), closing(progress):
                    ending = self._run.go(between_moves)
            finally:
                interrupts.regardless(self._take_stock)
        verdict = Verdict(self._run, ending, self._now, self._breakpoints, self._origin, self._stops.focus)
        return verdict.tell(with_signal=not engine.has_announced_fault)

    def _take_stock(self) -> None:
        self._stops.moved(self._halts())
        self._now = self._stops.snapshot()
        warn_of_moved(moved_or_exited(self._run.held, self._now), "during this command")

    def _halts(self) -> Halts:
        """The driver keeps a warp's broken flag only until the next call, and sets it at our own stops too."""
        halts = self._halts_at_start
        for task in self._run.tasks.values():
            seat, codes = task.warp.placement, task.warp.exceptions
            is_helper = task.goal.ends_at_barrier or has_ended(task)
            if task.runs or task.hits or seat not in halts.broken:
                halts.broken[seat] = bool(task.hits or codes or (task.state is State.ARRIVED and not is_helper))
                halts.faults[seat] = codes
        return halts
