"""What a command needs from the place where it was typed."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

from cudainfo.api import sources

if TYPE_CHECKING:
    from collections.abc import Sequence

    from cudainfo.breakpoints.tracking import Request, Tracker
    from cudainfo.diagnosis.doctor.checks import Checks
    from cudainfo.freeze.holds import Holds
    from cudainfo.freeze.verbs import Verb
    from cudainfo.model.checks import RunChecks
    from cudainfo.race.agent import Debuggee
    from cudainfo.race.invocation import Invocation
    from cudainfo.tui.model import target


class Freezer(Protocol):
    def holds(self) -> "Holds":
        """Of the debugged program. Raises SourceError if there is none that can run."""

    def holds_changed(self) -> None: ...

    def resume(self, verb: "Verb", argument: str) -> object: ...


class Breakpoint(Protocol):
    number: int
    enabled: bool
    tracker: "Tracker"


class Breakpoints(Protocol):
    @property
    def points(self) -> "Sequence[Breakpoint]": ...

    def current_file(self) -> str | None: ...

    def add(self, request: "Request") -> None: ...


class Debugger(sources.Debugger, Protocol):
    @property
    def run_checks(self) -> "RunChecks":
        """Those that the next `run` turns on."""

    @run_checks.setter
    def run_checks(self, checks: "RunChecks") -> None: ...

    def breakpoints(self) -> Breakpoints: ...

    def freezer(self) -> Freezer: ...

    def debuggee(self, invocation: "Invocation", output: str | None) -> "Debuggee": ...

    def for_tui(self) -> "target.Debugger": ...

    def checks(self) -> "Checks": ...


class Environment(NamedTuple):
    write: Callable[[str], None]
    """For results."""
    notify: Callable[[str], None]
    """For one line of notice."""
    is_terminal: bool
    width: int | None
    colour: bool
    debugger: Debugger | None = None
    """None in a shell."""
    height: int | None = None
    quotes_source: bool = True
    is_file: bool = False
    """Whether results go to a file, so that nothing else, such as a pager, draws on the terminal meanwhile."""


def colour_allowed() -> bool:
    return not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
