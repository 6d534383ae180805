"""Lets slow work say how far it is, without knowing where that is shown."""

from __future__ import annotations

import os
import sys
import time

_QUIET_SECONDS = 0.25
_owner: int | None = None


def show_on_terminal(is_wanted: bool) -> None:
    """For this process alone: its forked workers would write over each other."""
    global _owner
    _owner = os.getpid() if is_wanted else None


class ProgressLine:
    """One line of standard error that changes and then goes away. Quick work never shows it."""

    def __enter__(self) -> ProgressLine:
        self._due = time.monotonic() + _QUIET_SECONDS
        self._is_shown = False
        return self

    def update(self, text: str) -> None:
        if _owner == os.getpid() and time.monotonic() >= self._due:
            self._due, self._is_shown = time.monotonic() + _QUIET_SECONDS, True
            replace_line(text)

    def __exit__(self, *_: object) -> None:
        if self._is_shown:
            replace_line("")


def replace_line(text: str) -> None:
    print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)
