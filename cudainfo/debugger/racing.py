"""The debugged program, as the race search moves it."""

from __future__ import annotations

import os
import re
import shlex
import time
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

import gdb

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.debugger import capabilities
from cudainfo.debugger.control.held_run import Movement
from cudainfo.errors import CudainfoError, SourceError, Unavailable, UsageError
from cudainfo.freeze.barrier_tracker import BarrierTracker
from cudainfo.freeze.directed import DirectedRun
from cudainfo.freeze.goals import Goal
from cudainfo.freeze.scheduler import Ending, SmOrder
from cudainfo.model import WarpKey
from cudainfo.race import agent, jobs
from cudainfo.race.invocation import Invocation
from cudainfo.support import hosting

if TYPE_CHECKING:
    from cudainfo.debugger.control.freezer import Freezer
    from cudainfo.debugger.state.stops import Stops

_RELEASES = ("cuMemFree_v2", "cuMemFreeAsync", "cuCtxDestroy_v2", "cuDevicePrimaryCtxReset_v2", "exit")


class LiveDebuggee:
    clock = staticmethod(time.monotonic)

    def __init__(self, stops: Stops, freezer: Freezer, invocation: Invocation, output: str | None) -> None:
        """Without `output`, the program prints to the debugger's terminal."""
        capabilities.require(*capabilities.FOR_FREEZING)
        if gdb.selected_inferior().pid:
            raise UsageError("A program is being debugged already", "`kill` it first")
        self._stops, self._freezer = stops, freezer
        self._points: dict[str, gdb.Breakpoint] = {}
        self._is_started = False
        program, *arguments = invocation.words
        given = invocation.input or (output and os.devnull)
        redirections = [f"< {shlex.quote(given)}"] if given else []
        redirections += [f"> {shlex.quote(output)} 2>&1"] if output else []
        gdb.execute("file " + re.sub(r"([^\w/.-])", r"\\\1", program), to_string=True)
        gdb.execute(f"set cwd {invocation.directory}")
        gdb.selected_inferior().arguments = " ".join((shlex.join(arguments), *redirections))

    @property
    def barriers(self) -> BarrierTracker:
        return self._freezer.history.barriers

    def snapshot(self) -> Snapshot:
        return self._stops.snapshot()

    def watch(self, kernels: Collection[str], releases: bool = False) -> None:
        wanted = {*kernels, *(_RELEASES if releases else ())}
        for name in self._points.keys() - wanted:
            self._points.pop(name).delete()
        for name in wanted - self._points.keys():
            self._points[name] = gdb.Breakpoint(function=name, qualified=name in _RELEASES)

    def resume(self) -> int | None:
        self._stops.focus.restore()
        if self._is_started:
            gdb.execute("continue")
        else:
            self._start()
        if gdb.selected_inferior().pid:
            return None
        signal = gdb.convenience_variable("_exitsignal")
        return int(gdb.convenience_variable("_exitcode") or 0) if signal is None else 128 + int(signal)

    def _start(self) -> None:
        """gdb passes the arguments through its own SHELL, and they are quoted for sh."""
        self._is_started, shell = True, os.environ.get("SHELL")
        os.environ["SHELL"] = "/bin/sh"
        try:
            gdb.execute("run")
        finally:
            os.environ.update(SHELL=shell) if shell else os.environ.pop("SHELL")

    def move(self, goals: Mapping[WarpKey, Goal], order: SmOrder) -> Ending:
        self._stops.focus.restore()
        movement = Movement[DirectedRun](self._stops, self._freezer.history)
        return movement.move(lambda start, parts: DirectedRun(start, goals, parts), order)


def serve(folder: str) -> None:
    """Carries out the job that `cudainfo race` has left in the folder."""
    assert hosting.session
    job, session = jobs.read_job(folder), hosting.session()
    findings = job.findings if isinstance(job, jobs.SearchJob) else None
    result: agent.Ended | Unavailable | None = None

    def save() -> None:
        jobs.write(folder, jobs.Answer(findings))

    save()
    try:
        debuggee = session.debuggee(job.invocation, os.path.join(folder, jobs.OUTPUT))
        if isinstance(job, jobs.SearchJob):
            agent.search(debuggee, job.findings, job.deadline, save)
        else:
            result = agent.run_in_order(debuggee, job.recipe, job.first)
    except CudainfoError as error:
        result = Unavailable.because_of(error)
    except gdb.error as error:
        result = Unavailable.because_of(SourceError(f'cuda-gdb said "{str(error).strip().rstrip(".")}"'))
    jobs.write(folder, jobs.Answer(findings, result, is_final=True))
