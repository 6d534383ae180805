"""Runs commands inside cuda-gdb."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import gdb

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cli import dispatch, words
from cudainfo.cli.environment import Environment, colour_allowed
from cudainfo.debugger import capabilities
from cudainfo.debugger.output import encodable, notify, write
from cudainfo.debugger.state import recording
from cudainfo.debugger.state.memory import address_of
from cudainfo.debugger.state.stops import LiveControl, Stops
from cudainfo.errors import CudainfoError, SourceError, UsageError
from cudainfo.model import Control
from cudainfo.report.cells import printable
from cudainfo.support.collection import collecting
from cudainfo.support.progress import ProgressLine

if TYPE_CHECKING:
    from cudainfo.debugger.breaking.points import BlockBreakpoints
    from cudainfo.debugger.control.freezer import Freezer
    from cudainfo.debugger.racing import LiveDebuggee
    from cudainfo.debugger.viewing import ViewedDebugger
    from cudainfo.diagnosis.doctor.checks import Checks
    from cudainfo.model.checks import RunChecks
    from cudainfo.race.invocation import Invocation


class Session:
    """The debugger, as the commands and `cudainfo.current()` see it."""

    def __init__(self, width_at_start: int | None) -> None:
        self._width_at_start = width_at_start
        self._stops = Stops()
        self._freezer: Freezer | None = None
        self._breakpoints: BlockBreakpoints | None = None
        self.control: Control = LiveControl(self._stops.focus)

    def run(self, line: str) -> None:
        with self._one_command():
            arguments = words.split(line)
            if arguments[:1] == ["gdb"]:
                remedy = "here, name a page, as in `cudainfo warps`"
                raise UsageError("`cudainfo gdb` starts cuda-gdb from a shell", remedy)
            has_line = gdb.parameter("width") and os.isatty(2) and os.environ.get("TERM") != "dumb"
            ProgressLine.terminal_owner = os.getpid() if has_line else None
            # Walking a full GPU makes enough objects to set off collections that take as long as the walk.
            with collecting(dispatch.runs_program(arguments)):
                dispatch.run(arguments, self._environment())

    def _guard(self, command: str) -> None:
        if not self._stops.is_moving:
            with self._one_command():
                self.freezer().guard(command)

    @contextmanager
    def _one_command(self) -> Iterator[None]:
        try:
            with self.reading():
                if self._freezer:
                    self._freezer.external_resumes.check()
                yield
        except CudainfoError as error:
            raise gdb.GdbError(encodable("\n".join(map(printable, str(error).split("\n"))))) from None
        except KeyboardInterrupt:
            raise gdb.GdbError("Quit") from None

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except gdb.error as error:
            self._stops.forget()
            raise SourceError(f"cuda-gdb cannot read the GPU's state ({error})", "try again at the next stop") from None
        except AttributeError as error:
            if (lack := capabilities.missing_attribute_error(error)) is None:
                raise
            raise lack from None
        finally:
            self._stops.focus.restore()

    def freezer(self) -> Freezer:
        from cudainfo.debugger.control.freezer import Freezer

        self._freezer = self._freezer or Freezer(self._stops, self._guard)
        return self._freezer

    def breakpoints(self) -> BlockBreakpoints:
        from cudainfo.debugger.breaking.points import BlockBreakpoints

        self._breakpoints = self._breakpoints or BlockBreakpoints(self._stops)
        return self._breakpoints

    @property
    def run_checks(self) -> RunChecks:
        from cudainfo.model.checks import RunChecks

        return recording.checks or RunChecks()

    @run_checks.setter
    def run_checks(self, checks: RunChecks) -> None:
        recording.checks = checks

    def snapshot(self) -> Snapshot:
        snapshot = self._stops.snapshot()
        snapshot.frozen = self._freezer.frozen if self._freezer else frozenset()
        return snapshot

    def address_of(self, expression: str) -> tuple[int, bool]:
        self._stops.focus.restore()
        return address_of(expression)

    def require_runnable(self) -> None:
        from cudainfo.debugger.control import sampling

        sampling.require_runnable()
        if not self.freezer().holds().leave_to_debugger(is_step=False):
            raise UsageError("--sample lets every warp run", "`cudainfo thaw --all` and `cudainfo freeze-mode native`")

    def let_run(self, seconds: float) -> float:
        from cudainfo.debugger.control import sampling

        # The lane that had the focus may be gone afterwards, so this cannot be left to the command's end.
        self._stops.focus.restore()
        return sampling.let_run(seconds)

    def checks(self) -> Checks:
        from cudainfo.debugger import checkup

        return checkup.checks()

    def debuggee(self, invocation: Invocation, output: str | None) -> LiveDebuggee:
        from cudainfo.debugger.racing import LiveDebuggee

        return LiveDebuggee(self._stops, self.freezer(), invocation, output)

    def for_tui(self) -> ViewedDebugger:
        from cudainfo.debugger.viewing import ViewedDebugger

        return ViewedDebugger(self._stops, self.freezer(), self.snapshot)

    def _environment(self) -> Environment:
        # gdb lifts the width in batch mode and while it captures output, as `pipe` does.
        width = gdb.parameter("width")
        is_terminal = bool(width) and os.isatty(1)
        # Without a terminal gdb assumes 80 columns, which is a limit only if the user has set it.
        if not is_terminal and width == self._width_at_start:
            width = None
        colour = is_terminal and colour_allowed() and bool(gdb.parameter("style enabled"))
        # gdb counts a full line as two.
        usable = width - 1 if width else None
        return Environment(write, notify, is_terminal, usable, colour, self, gdb.parameter("height"))
