"""The signals that `cudainfo run` takes in the program's place."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

HOLD_SECONDS = 25
"""Slurm kills a job 30 s after it has asked it to end."""
_NAP_SECONDS = 0.01
_TERMINATING = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
_FORWARDED = {*_TERMINATING, signal.SIGUSR1, signal.SIGUSR2}
_SENT_BY_TERMINAL = 0x80  # SI_KERNEL


class Signals:
    def __init__(self, dump_on: signal.Signals | None, notify: Callable[[str], None]) -> None:
        self.is_dump_wanted = False
        self.terminating: set[int] = set()
        """Those that have come."""
        self._dump_on = dump_on
        self._taken = _FORWARDED | ({dump_on} if dump_on else set())
        self._notify = notify
        self._pending: list[int] = []
        self._deadline: float | None = None

    @contextmanager
    def taken(self) -> Iterator[None]:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, (*self._taken, signal.SIGCHLD))
        try:
            yield
        finally:
            while received := signal.sigtimedwait(self._taken, 0):
                self.terminating |= {received.si_signo} & _TERMINATING
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def wait(self, seconds: float) -> None:
        # Python's sigtimedwait returns garbage if the process was stopped until after its timeout.
        deadline = time.monotonic() + seconds
        while not (received := signal.sigtimedwait((*self._taken, signal.SIGCHLD), 0)) and time.monotonic() < deadline:
            time.sleep(_NAP_SECONDS)
        if received is None or (number := received.si_signo) == signal.SIGCHLD:
            return
        is_typed = received.si_code == _SENT_BY_TERMINAL
        if number == self._dump_on and not self.is_dump_wanted and not is_typed:
            self.is_dump_wanted = True
            return
        if number in _TERMINATING:
            # Someone who types it, or sends it again, does not want to wait.
            self._deadline = 0 if is_typed or self._deadline is not None else time.monotonic() + HOLD_SECONDS
            self.terminating.add(number)
        # The terminal sends its signals to the command too.
        if not is_typed and number != self._dump_on:
            self._pending.append(number)

    def is_out_of_time(self, seconds: float = 0) -> bool:
        """Waits that long. To be called while a dump is being written."""
        if seconds:
            was_held = self._deadline is not None
            self.wait(seconds)
            if self._deadline and not was_held:
                self._announce()
        return self._deadline is not None and time.monotonic() >= self._deadline

    def _announce(self) -> None:
        self._notify(f"A dump is being written; the signal is held back for up to {HOLD_SECONDS} s, or until another.")

    def forward(self, send: Callable[[int], None], is_dumping: Callable[[], bool]) -> None:
        if _TERMINATING.intersection(self._pending) and is_dumping() and not self.is_out_of_time():
            self._announce()
            while is_dumping() and not self.is_out_of_time(0.05):
                pass
        if self._pending:
            self._deadline = None
        while self._pending:
            send(self._pending.pop(0))
