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
from cudainfo.debugger.output import captured
from cudainfo.debugger.state import dump_file
from cudainfo.debugger.state.stops import LiveControl, Stops
from cudainfo.errors import SourceError
from cudainfo.freeze.holds import Holds
from cudainfo.freeze.verbs import Verb
from cudainfo.model import Control
from cudainfo.support.source_files import SourceFinder
from cudainfo.tui.model.messages import Message


class ViewedDebugger:
    """Reading cells moves gdb's focus, so each method that depends on the focus restores it first."""

    dump_file = staticmethod(dump_file.current)
    terminal = staticmethod(terminal.borrowed)

    def __init__(self, stops: Stops, freezer: Freezer, snapshot: Callable[[], Snapshot]) -> None:
        self._stops = stops
        self._freezer = freezer
        self._snapshot = snapshot
        self.control: Control = LiveControl(stops.focus)

    def title(self) -> str:
        return os.path.basename(gdb.current_progspace().filename or "") or "cuda-gdb"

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


@contextmanager
def _reporting_stops(messages: list[Message]) -> Iterator[None]:
    """Adds the stop's reason to `messages`, since the TUI is about to cover gdb's own report."""
    events: list[Any] = []
    note = events.append
    gdb.events.stop.connect(note)
    try:
        yield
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
