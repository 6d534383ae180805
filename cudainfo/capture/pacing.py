"""Keeps a repeated task within a share of one core."""

from __future__ import annotations

import time
from collections.abc import Callable

_SAVED_SECONDS = 10
"""The share of so long a time can be saved up. A task starts with that, since most happens as a job starts."""


class Pace:
    def __init__(self, share: float) -> None:
        self._share, self._due = share, -float("inf")

    def run(self, task: Callable[[], None], is_urgent: bool = False, sharers: int = 1) -> None:
        """Runs the task if it is urgent, or its CPU time so far allows. So many `sharers` split the share evenly."""
        if is_urgent:
            task()
        elif (now := time.monotonic()) >= self._due:
            began = time.thread_time()
            task()
            self._due = max(self._due, now - _SAVED_SECONDS) + (time.thread_time() - began) * sharers / self._share
