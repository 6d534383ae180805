"""Implements the TUI's Debugger protocol on cuda-gdb."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gdb

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.debugger import terminal
from cudainfo.debugger.control.freezer import Freezer
from cudainfo.debugger.output import as_messages, captured
from cudainfo.debugger.state import dump_file
from cudainfo.debugger.state.stops import LiveControl, Stops
from cudainfo.errors import SourceError, UsageError
from cudainfo.freeze.holds import Holds
from cudainfo.freeze.verbs import Verb
from cudainfo.model import Control
from cudainfo.support.phrases import numbered
from cudainfo.support.source_files import SourceFinder
from cudainfo.tui.model.messages import Message


class ViewedDebugger:
    """Reading cells moves gdb's focus, so each method that depends on the focus restores it first."""

    dump_file = staticmethod(dump_file.current)
    terminal = staticmethod(terminal.keeping_signal_handlers)

    def __init__(self, stops: Stops, freezer: Freezer, snapshot: Callable[[], Snapshot]) -> None:
        self._stops = stops
        self._freezer = freezer
        self._snapshot = snapshot
        self.control: Control = LiveControl(stops.focus)

    def title(self) -> str:
        file = dump_file.current()
        return os.path.basename(file.path if file else gdb.current_progspace().filename or "") or "cuda-gdb"

    def source_finder(self) -> SourceFinder:
        rules = re.findall(r"`(.*)' -> `(.*)'\.", gdb.execute("show substitute-path", to_string=True))
        folders = str(gdb.parameter("directories")).split(os.pathsep)
        return SourceFinder(rules, [os.curdir if name == "$cwd" else name for name in folders if name != "$cdir"])

    def snapshot(self) -> Snapshot:
        self._stops.focus.restore()
        return self._snapshot()

    def holds(self) -> Holds:
        return self._freezer.holds()

    def holds_changed(self) -> list[Message]:
        self._stops.focus.restore()
        with captured(is_silent=True) as messages:
            self._freezer.holds_changed()
        return messages

    def resume(self, verb: Verb) -> list[Message]:
        self._stops.focus.restore()
        try:
            with (
                captured(is_silent=False) as messages,
                _reporting_stops(messages),
                gdb.with_parameter("pagination", False),
            ):
                self._freezer.resume(verb, "")
        except KeyboardInterrupt:
            messages.append(Message("Interrupted."))
        except gdb.error as error:
            raise SourceError(str(error)) from None
        self._stops.focus.restore()
        return messages + _stop_location()

    def execute(self, command: str) -> list[Message]:
        self._stops.focus.restore()
        messages: list[Message] = []
        with (
            captured(is_silent=False) as own,
            _reporting_stops(messages) as stops,
            gdb.with_parameter("pagination", False),
        ):
            try:
                messages += as_messages(gdb.execute(command, to_string=True))
            except KeyboardInterrupt:
                messages += [*own, Message("Interrupted.")]
            except gdb.error as error:
                # gdb drops the output of a command that fails, and a held run ends in an error.
                messages += [*own, *as_messages(str(error), is_error=True)]
        # gdb reports a stop on the terminal, even while its output is captured.
        return messages + (_stop_location() if stops else [])

    def breakpoint_lines(self, path: str) -> set[int]:
        return {line for point in gdb.breakpoints() if point.enabled for line in _lines_of(point, path)}

    def toggle_breakpoint(self, path: str, line: int) -> list[Message]:
        self._stops.focus.restore()
        where, before = f"{os.path.basename(path)}:{line}", set(gdb.breakpoints())
        if there := [point for point in before if line in _lines_of(point, path)]:
            numbers = sorted(point.number for point in there)
            for point in there:
                point.delete()
            return [Message(f"Deleted {numbered('breakpoint', numbers)} at {where}.")]
        # The path comes from the debugged program. A quote or a newline in it could start another command.
        if not path.isprintable() or "'" in path:
            raise UsageError("gdb cannot be given this file's name", "press P, and name a function instead")
        command = f"with breakpoint pending off -- break -source '{path}' -line {line}"
        try:
            return as_messages(gdb.execute(command, to_string=True))
        except gdb.error as error:
            raise SourceError(f"cuda-gdb sets no breakpoint at {where}: {error}") from None


def _lines_of(point: Any, path: str) -> set[int]:
    """gdb may know a file by only the end of the path that its module gives."""
    sources = filter(None, (location.source for location in point.locations))
    return {line for name, line in sources if f"/{os.path.normpath(path)}".endswith(f"/{os.path.normpath(name)}")}


@contextmanager
def _reporting_stops(messages: list[Message]) -> Iterator[list[Any]]:
    """Adds the stop's reason to `messages`, since the TUI is about to cover gdb's own report."""
    events: list[Any] = []
    note = events.append
    gdb.events.stop.connect(note)
    try:
        yield events
    finally:
        gdb.events.stop.disconnect(note)
    if events and not messages:
        if name := getattr(events[-1], "stop_signal", None):
            messages.append(Message(f"The program received {name}."))
        elif numbers := [point.number for point in getattr(events[-1], "breakpoints", ()) if point.is_valid()]:
            messages.append(Message(f"Breakpoint {numbers[0]} is hit."))


def _stop_location() -> list[Message]:
    try:
        frame = gdb.selected_frame()
        line = frame.find_sal()
        at = f"{os.path.basename(line.symtab.filename)}:{line.line}" if line.symtab else f"{frame.pc():#x}"
        host = " on the host," if gdb.cuda.get_focus_physical() is None else ""
        return [Message(f"Stopped{host} in {frame.name() or '??'} at {at}.")]
    except gdb.error:
        return []
