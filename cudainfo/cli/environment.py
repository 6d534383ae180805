"""What a command needs from the place where it was typed."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.errors import UsageError
from cudainfo.model import Control

if TYPE_CHECKING:
    from cudainfo.freeze.holds import Holds
    from cudainfo.freeze.verbs import Verb
    from cudainfo.tui.subject import Debugger


class Freezer(Protocol):
    def holds(self) -> Holds:
        """Of the debugged program. Raises SourceError if there is none that can run."""

    def holds_changed(self) -> None: ...

    def resume(self, verb: Verb, argument: str) -> object: ...


class Environment(NamedTuple):
    write: Callable[[str], None]
    """For results."""
    notify: Callable[[str], None]
    """For one line of notice."""
    is_terminal: bool
    width: int | None
    colour: bool
    debugged: Callable[[], tuple[Snapshot, Control]] | None = None
    """The debugger's current stop; None in a shell."""
    freezer: Callable[[], Freezer] | None = None
    debugger: Callable[[], Debugger] | None = None

    def current_stop(self) -> tuple[Snapshot, Control]:
        if self.debugged is None:
            raise UsageError("No dump is named", "add --core FILE, or debug a live program with `cudainfo gdb PROGRAM`")
        return self.debugged()


def colour_allowed() -> bool:
    return not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
