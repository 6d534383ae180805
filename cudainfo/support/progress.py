"""The progress line. Slow work updates it without knowing where, or whether, it is shown."""

from __future__ import annotations

import os
import time
from collections.abc import Callable

_QUIET_SECONDS, _TERMINAL_SECONDS, _LOG_SECONDS = 0.25, 0.1, 5.0


class ProgressLine:
    """Redraws one line on a terminal and erases it at the end. Elsewhere, `log` gets a line every few seconds."""

    terminal_owner: int | None = None
    """The pid that may draw on standard error. Forked workers and nested work would overwrite its line."""

    def __init__(
        self, log: Callable[[str], None] | None = None, quiet_seconds: float = _QUIET_SECONDS, on_terminal: bool = False
    ) -> None:
        self._log = log
        self._on_terminal = on_terminal or ProgressLine.terminal_owner == os.getpid()
        self._due = time.monotonic() + (quiet_seconds if self._on_terminal or quiet_seconds else _LOG_SECONDS)
        self._is_shown = False

    def __enter__(self) -> ProgressLine:
        self._owner, ProgressLine.terminal_owner = ProgressLine.terminal_owner, None
        return self

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def update(self, text: str) -> None:
        if self.is_due():
            self._due = time.monotonic() + (_TERMINAL_SECONDS if self._on_terminal else _LOG_SECONDS)
            if self._on_terminal:
                self._draw(text)
            elif self._log:
                self._log(text)

    def __exit__(self, *_: object) -> None:
        ProgressLine.terminal_owner = self._owner
        self.erase()

    def erase(self) -> None:
        """Makes room for other output. The next update draws the line again."""
        if self._is_shown:
            self._draw("")

    def _draw(self, text: str) -> None:
        # Before the writing, or a Ctrl-C right after it would leave the line on the screen.
        self._is_shown = True
        # Not through sys.stderr: inside gdb, the pager would count each redrawing as a line.
        os.write(2, f"\r\x1b[K{text}".encode())
