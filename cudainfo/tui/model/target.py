"""What the TUI inspects: a dump file, or whatever a debugger has open."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.statuses import absence
from cudainfo.api import sources
from cudainfo.dump.overwriting import OpenFile
from cudainfo.errors import SourceError, UsageError
from cudainfo.freeze.holds import NOTHING_RUNS, Holds
from cudainfo.freeze.verbs import Verb
from cudainfo.model import Control
from cudainfo.support.source_files import SourceFinder
from cudainfo.tui.model.messages import Message


class Debugger(Protocol):
    """Methods raise CudainfoError. Those that return lines return what they would print at the prompt."""

    control: Control

    def title(self) -> str: ...

    def dump_file(self) -> OpenFile | None: ...

    def terminal(self) -> AbstractContextManager[object]:
        """Hands the terminal and its signals to the TUI until the context ends."""

    def source_finder(self) -> SourceFinder:
        """Returns a finder that follows the `directory` and `substitute-path` settings."""

    def snapshot(self) -> Snapshot: ...

    def holds(self) -> Holds: ...

    def holds_changed(self) -> list[Message]: ...

    def resume(self, verb: Verb) -> list[Message]:
        """Must be called outside `terminal()`."""

    def execute(self, command: str) -> list[Message]:
        """Returns its output and its error. It may resume the program, so the same holds as for `resume`."""

    def breakpoint_lines(self, path: str) -> set[int]: ...

    def toggle_breakpoint(self, path: str, line: int) -> list[Message]: ...


@dataclass
class Target:
    snapshot: Snapshot
    title: str
    debugger: Debugger | None
    file: OpenFile | None = None
    path: str | None = None
    """As given to --core."""
    record: str | None = None
    """As given to --record."""
    is_at_prompt: bool = False
    session: sources.Debugger | None = None
    """The same debugger, as the API takes it."""

    def overwriting(self) -> SourceError | None:
        """Returns an error if the dump file is being overwritten. The snapshot must not be read after that."""
        return self.file.overwriting() if self.file else None

    def live(self) -> Debugger:
        """Raises SourceError unless there is a program that can run."""
        if self.debugger is None:
            raise SourceError(NOTHING_RUNS)
        self.debugger.holds()
        return self.debugger

    def gdb(self, purpose: str) -> Debugger:
        if self.debugger is None:
            raise UsageError(f"Only cuda-gdb can {purpose}", "open the dump there with `target cudacore FILE`")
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
