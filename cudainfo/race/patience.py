"""Tells a stuck cuda-gdb from a slow run, by how long it sleeps.

It wakes at each answer of the driver and each event of the program, so it seldom sleeps longer than a plain run takes.
"""

from __future__ import annotations

_SPARE_SECONDS, _MARGIN, _GROWTH = 2.0, 1.5, 4


class Patience:
    def __init__(self) -> None:
        self._longest_sleep, self._factor = 0.0, 1
        self._activity: int | None = None
        self._since = 0.0

    @property
    def seconds(self) -> float:
        """It grows after a run that seemed stuck, since the program may only be much slower under cuda-gdb."""
        return (_SPARE_SECONDS + _MARGIN * self._longest_sleep) * self._factor

    def note_sleep(self, seconds: float) -> None:
        """For the time of a plain run, and for a sleep that has ended."""
        self._longest_sleep = max(self._longest_sleep, seconds)

    def begin_run(self, now: float) -> None:
        self._activity, self._since = None, now

    def has_run_out(self, activity: int | None, now: float) -> bool:
        """`activity` changes whenever the debugger has woken, and is None while it is awake."""
        if activity is None or activity != self._activity:
            self.note_sleep(now - self._since)
            self._activity, self._since = activity, now
        return now - self._since > self.seconds

    def end_run(self, was_stuck: bool) -> None:
        self._factor = self._factor * _GROWTH if was_stuck else 1
