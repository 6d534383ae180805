"""The debugged program, as the race search moves it."""

from __future__ import annotations

import os
import re
import shlex
import tempfile
import time
import traceback
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import gdb

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.debugger import capabilities, private_api
from cudainfo.debugger.control.held_run import Movement
from cudainfo.debugger.state.images import ModuleImages
from cudainfo.errors import CudainfoError, SourceError, Unavailable, UsageError
from cudainfo.freeze.barrier_tracker import BarrierTracker
from cudainfo.freeze.directed import DirectedRun
from cudainfo.freeze.goals import Goal
from cudainfo.freeze.scheduler import Ending, SmOrder
from cudainfo.model import WarpKey
from cudainfo.race import agent, jobs
from cudainfo.race.invocation import Invocation
from cudainfo.sass.instruction import INSTRUCTION_SIZE
from cudainfo.support import hosting, log

if TYPE_CHECKING:
    from cudainfo.debugger.control.freezer import Freezer
    from cudainfo.debugger.state.stops import Stops

_RELEASES = ("cuMemFree_v2", "cuMemFreeAsync", "cuCtxDestroy_v2", "cuDevicePrimaryCtxReset_v2", "exit")
_LOWEST_CODE = 1 << 24
"""A function that the driver has not loaded yet lies near address 0."""


class FunctionStop:
    """A breakpoint on a function, which for a kernel comes before all that it does.

    gdb skips what it takes for a prologue. In optimised code that may be a whole inlined line, with its accesses and
    branches. Only an address avoids that, and none is known until the module is loaded, in the middle of a run.
    """

    def __init__(self, name: str, is_whole_name: bool) -> None:
        self._named = gdb.Breakpoint(function=name, qualified=is_whole_name)
        self._entries: dict[int, gdb.Breakpoint] = {}
        gdb.events.breakpoint_modified.connect(self._add_entries)
        self._add_entries(self._named)

    def _add_entries(self, changed: gdb.Breakpoint) -> None:
        # Between two runs gdb still has the addresses of the last, and a breakpoint there makes it miss the others.
        if changed is self._named and gdb.selected_inferior().connection:
            for entry in set(self._skipped_entries()) - self._entries.keys():
                self._entries[entry] = gdb.Breakpoint(f"*{entry:#x}")

    def _skipped_entries(self) -> Iterator[int]:
        cubins = set(ModuleImages().list().values())
        for address in (place.address for place in self._named.locations if place.address >= _LOWEST_CODE):
            holder = gdb.current_progspace().objfile_for_address(address)
            if holder and holder.filename in cubins:
                skipped = re.search(r" \+ (\d+) in section ", gdb.execute(f"info symbol {address:#x}", to_string=True))
                # A kernel's first instruction only loads the stack pointer.
                if skipped and int(skipped[1]) > INSTRUCTION_SIZE:
                    yield address - int(skipped[1])

    def delete(self) -> None:
        gdb.events.breakpoint_modified.disconnect(self._add_entries)
        for point in (self._named, *self._entries.values()):
            point.delete()


class LiveDebuggee:
    clock = staticmethod(time.monotonic)

    def __init__(self, stops: Stops, freezer: Freezer, invocation: Invocation, output: str | None) -> None:
        """Without `output`, the program shares the debugger's terminal."""
        capabilities.require(*capabilities.FOR_FREEZING)
        inferior = gdb.selected_inferior()
        if inferior.pid or inferior.connection:
            raise UsageError("A program or a dump is being debugged already", "`kill` it, or replay from a shell")
        self._stops, self._freezer, self._has_terminal = stops, freezer, output is None
        self._points: dict[str, FunctionStop] = {}
        self._is_started = False
        program, *arguments = invocation.words
        given = invocation.input or (output and os.devnull)
        redirections = [f"< {_quoted(given)}"] if given else []
        redirections += [f"> {_quoted(output)} 2>&1"] if output else []
        gdb.execute("file " + re.sub(r"([^\w/.-])", r"\\\1", program), to_string=True)
        gdb.execute("set cwd " + ("." if invocation.directory == os.getcwd() else f"{invocation.directory}/"))
        inferior.arguments = " ".join((*map(_quoted, arguments), *redirections))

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
            self._points[name] = FunctionStop(name, name in _RELEASES)

    def resume(self) -> int | None:
        """Runs to the next stop, or returns the exit status. The program gets its signals, as without a debugger."""
        self._stops.focus.restore()
        command = "continue" if self._is_started else "run"
        self._is_started = True
        while signal := _signal_after(command):
            if signal.startswith("CUDA_EXCEPTION"):
                raise SourceError(f"a kernel faulted under cuda-gdb, with {signal}", "`cudainfo run` explains a fault")
            if signal == "SIGINT" and self._has_terminal:
                raise KeyboardInterrupt
            # `continue` would swallow it.
            command = "signal SIGINT" if signal == "SIGINT" else "continue"
        if gdb.selected_inferior().pid:
            return None
        number = gdb.convenience_variable("_exitsignal")
        return int(gdb.convenience_variable("_exitcode") or 0) if number is None else 128 + int(number)

    def kill(self) -> None:
        self._stops.focus.restore()
        gdb.execute("with confirm off -- kill")
        self._forget_process()

    @contextmanager
    def blocking_launches(self) -> Iterator[None]:
        self._forget_process()
        # Unlike CUDA_LAUNCH_BLOCKING, this leaves the program's environment as it is.
        with gdb.with_parameter("cuda launch_blocking", True):
            yield

    def _forget_process(self) -> None:
        self._is_started = False
        # Its addresses mean nothing in the next process.
        self.watch(())

    def move(self, goals: Mapping[WarpKey, Goal], order: SmOrder) -> Ending:
        self._stops.focus.restore()
        movement = Movement[DirectedRun](self._stops, self._freezer.history)
        return movement.move(lambda start, parts: DirectedRun(start, goals, parts), order)


def _quoted(word: str) -> str:
    """Quotes a word for sh, in ASCII, since gdb takes only what its locale can encode."""

    def printed(match: re.Match[str]) -> str:
        escapes = "".join(f"\\{byte:o}" for byte in match[0].encode(errors="surrogateescape"))
        return f"""'"$(printf '{escapes}')"'"""

    return re.sub(r"[^\0-\x7f]+", printed, shlex.quote(word))


def _signal_after(command: str) -> str | None:
    """Runs the program, and names the signal if one has stopped it."""
    events: list[Any] = []
    note, shell = events.append, os.environ.get("SHELL")
    gdb.events.stop.connect(note)
    # gdb passes the arguments through its own SHELL. The program has a copy of the environment, with the user's.
    os.environ["SHELL"] = "/bin/sh"
    try:
        # To pick the logically first thread at a stop, cuda-gdb sorts them all. That takes 0.4 s on a full GPU.
        with gdb.with_parameter("cuda thread_selection", "physical"):
            gdb.execute(command)
    finally:
        gdb.events.stop.disconnect(note)
        os.environ.update(SHELL=shell) if shell else os.environ.pop("SHELL")
    return getattr(events[-1], "stop_signal", None) if events and gdb.selected_inferior().pid else None


def serve(folder: str) -> None:
    """Carries out the job that `cudainfo race` leaves in the folder, and then any order of a race that it holds."""
    assert hosting.session
    session = hosting.session()
    private_api.load()
    job = jobs.await_job(folder)
    findings = job.findings if isinstance(job, jobs.SearchJob) else None
    result: agent.Ended | Unavailable | None = None
    # The records of these runs would push out those that are kept for the user's dumps.
    tempfile.tempdir = folder

    def save() -> None:
        jobs.write(folder, jobs.Answer(findings))

    save()
    try:
        debuggee, held = session.debuggee(job.invocation, os.path.join(folder, jobs.OUTPUT)), None
        if isinstance(job, jobs.SearchJob) and (held := agent.search(debuggee, job.findings, job.deadline, save)):
            jobs.write(folder, jobs.Answer(findings, is_final=True, holding=held.reproducer))
            job, findings = jobs.await_job(folder), None
        if isinstance(job, jobs.OrderJob):
            result = agent.run_in_order(debuggee, held or job.reproducer, job.first)
    except (CudainfoError, gdb.error) as error:
        log.debug(__name__, "%s", traceback.format_exc())
        said = Unavailable(f'cuda-gdb said "{" ".join(str(error).split()).rstrip(".")}"')
        result = Unavailable.because_of(error) if isinstance(error, CudainfoError) else said
    jobs.write(folder, jobs.Answer(findings, result, is_final=True))
