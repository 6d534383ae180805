"""What a command needs from the place where it was typed."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import NamedTuple

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.model import Control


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


def colour_allowed() -> bool:
    return not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
