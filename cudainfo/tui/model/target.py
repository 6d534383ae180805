"""What the view looks at: a dump by itself, or whatever a debugger has open."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Protocol

from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.statuses import absence
from cudainfo.dump.overwriting import OpenFile
from cudainfo.errors import SourceError, UsageError
from cudainfo.freeze.holds import NOTHING_RUNS, Holds
from cudainfo.freeze.verbs import Verb
from cudainfo.model import Control
from cudainfo.support.source_files import SourceFinder


class Debugger(Protocol):
    """Its methods raise CudainfoError. Those that give lines give what they would have said at the prompt."""

    control: Control

    def title(self) -> str: ...

    def dump_file(self) -> OpenFile | None: ...

    def terminal(self) -> AbstractContextManager[object]:
        """Lends the terminal and the signals, and takes them back."""

    def source_finder(self) -> SourceFinder:
        """By its own `directory` and `substitute-path`."""

    def snapshot(self) -> Snapshot: ...

    def holds(self) -> Holds: ...

    def holds_changed(self) -> list[str]: ...

    def resume(self, verb: Verb) -> list[str]:
        """Needs the terminal back."""


class Target:
    def __init__(self, snapshot: Snapshot, title: str, debugger: Debugger | None, file: OpenFile | None = None) -> None:
        self.snapshot = snapshot
        self.title = title
        self.debugger = debugger
        self._file = file

    def overwriting(self) -> SourceError | None:
        """After which nothing of the snapshot may be read."""
        return self._file.overwriting() if self._file else None

    def live(self) -> Debugger:
        """Raises SourceError unless there is a program that can run."""
        if self.debugger is None:
            raise SourceError(NOTHING_RUNS)
        self.debugger.holds()
        return self.debugger

    @property
    def holds(self) -> Holds | None:
        try:
            return self.live().holds()
        except SourceError:
            return None

    def set_focus(self, warp: ResidentWarp, lane: int) -> None:
        if gone := absence(warp, lane):
            raise UsageError(f"Lane {lane} is {gone}, so the focus is unchanged", "pick a lane that holds a thread")
        if self.debugger:
            self.debugger.control.set_focus(warp.focus_on(lane))
        self.snapshot.set_focus(warp.focus_on(lane))
