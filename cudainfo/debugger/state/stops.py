"""Keeps one snapshot for each stop of the debugged program."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import gdb

from cudainfo.analysis.code import CubinCache
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.debugger.state import dump_file, evaluation
from cudainfo.debugger.state.focus import FocusKeeper
from cudainfo.debugger.state.images import ModuleImages
from cudainfo.debugger.state.opened_dump import OpenedDump
from cudainfo.debugger.state.recording import read_live
from cudainfo.debugger.state.source import Halts, LiveSource
from cudainfo.errors import SourceError
from cudainfo.model import Focus, Place, Source, Unavailable, Value

_INVALIDATING_EVENTS = (
    "cont",
    "stop",
    "exited",
    "inferior_call",
    "memory_changed",
    "register_changed",
    "new_objfile",
    "free_objfile",
    "clear_objfiles",
    "connection_removed",
)


class Stops:
    def __init__(self) -> None:
        self.focus = FocusKeeper()
        self.halts: Halts | None = None
        """None unless cudainfo, rather than gdb, was the last to move the warps."""
        self.is_moving = False
        self.gate_entries: dict[int, int] = {}
        """For each instruction in a gate of `cudainfo break`, its kernel's entry."""
        self._images = ModuleImages()
        self._cubins: CubinCache = {}
        self._snapshot: Snapshot | None = None
        self._identity: tuple[object, ...] = ()
        for name in _INVALIDATING_EVENTS:
            if registry := getattr(gdb.events, name, None):
                registry.connect(self.forget)
        gdb.events.cont.connect(self._forget_halts)
        gdb.events.exited.connect(self._forget_halts)
        gdb.events.exited.connect(lambda _: self.gate_entries.clear())

    def forget(self, _event: object = None) -> None:
        self._snapshot = None

    def _forget_halts(self, _event: object) -> None:
        if not self.is_moving:
            self.halts = None

    @contextmanager
    def moving(self) -> Iterator[None]:
        self.is_moving = True
        try:
            yield
        finally:
            self.is_moving = False

    def moved(self, halts: Halts) -> None:
        self.halts = halts
        self.forget()
        self.focus.leave_gpu()
        self.focus.forget()

    def source(self, halts: Halts | None, is_running: bool = False) -> LiveSource:
        return LiveSource(self.focus, self._images, is_running, halts, self.gate_entries)

    def at_breakpoint(self, source: Source | None = None) -> Snapshot:
        """For a breakpoint's test. gdb tells of no stop then, and still calls the program running."""
        snapshot = Snapshot(source or self.source(None), self._cubins, read_live, is_live=True)
        snapshot.set_focus(self.focus.focus())
        return snapshot

    def snapshot(self) -> Snapshot:
        inferior = gdb.selected_inferior()
        threads = inferior.threads()
        if inferior.connection is None or not (threads or inferior.connection.type == "cudacore"):
            raise SourceError("No program is being debugged", "run or attach to one, or use `target cudacore FILE`")
        if (file := dump_file.current()) and (error := file.overwriting()):
            raise error
        is_running = any(thread.is_running() for thread in threads)
        identity = (inferior.num, inferior.connection_num, inferior.pid, is_running)
        # Modules come and go without an event for us while the program runs.
        if self._snapshot is None or identity != self._identity or is_running:
            if inferior.connection.type == "cudacore":
                dump = OpenedDump(self.focus, self._images, False, None)
                snapshot = Snapshot(dump, self._cubins, dump.read_record)
            else:
                snapshot = Snapshot(self.source(self.halts, is_running), self._cubins, read_live, is_live=True)
                if self.halts:
                    snapshot.waits.block_barriers.seen_through = self.halts.past_barriers
            for module in self._cubins.keys() - set(snapshot.source.modules()):
                del self._cubins[module]
            self._snapshot, self._identity = snapshot, identity
        self._snapshot.set_focus(None if is_running else self.focus.users_focus())
        return self._snapshot


class LiveControl:
    def __init__(self, keeper: FocusKeeper) -> None:
        self._keeper = keeper

    def set_focus(self, focus: Focus) -> None:
        self._keeper.set_focus(focus)

    def evaluate(self, expression: str, focus: Focus) -> Value | Unavailable:
        return evaluation.evaluate(self._keeper, expression, focus)

    def place_of(self, expression: str, focus: Focus) -> Place | None:
        return evaluation.place_of(self._keeper, expression, focus)
