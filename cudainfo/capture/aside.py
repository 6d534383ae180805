"""Runs a task of the supervisor's in a copy of it, so that the watching goes on and its memory does not grow."""

from __future__ import annotations

import os
import select
import signal
import traceback
from collections.abc import Callable
from contextlib import suppress

from cudainfo.support import log


class Aside:
    """It runs one task at a time."""

    def __init__(self, prepare: Callable[[], None]) -> None:
        self._prepare = prepare
        self._running: tuple[int, int] | None = None
        """The pid, and a pipe that closes when it ends. Its status may go to whoever reaps orphans."""

    @property
    def is_busy(self) -> bool:
        return not self.wait(0)

    def wait(self, seconds: float) -> bool:
        """Returns whether no task is left."""
        if self._running:
            pid, pipe = self._running
            (ending := select.poll()).register(pipe)
            if ending.poll(1000 * seconds):
                self._running = None
                os.close(pipe)
                with suppress(ChildProcessError):
                    os.waitpid(pid, 0)
        return self._running is None

    def start(self, task: Callable[[], None]) -> None:
        """Raises OSError."""
        ends = os.pipe()
        try:
            if pid := os.fork():
                self._running = pid, os.dup(ends[0])
                return
            try:
                self._prepare()
                task()
            except Exception:
                log.debug(__name__, "a task failed: %s", traceback.format_exc())
            finally:
                os._exit(0)
        finally:
            for end in ends:
                os.close(end)

    def end(self) -> None:
        if not self.wait(0) and self._running:
            os.kill(self._running[0], signal.SIGKILL)
            self.wait(1)
