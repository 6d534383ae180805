"""The signals that `cudainfo run` takes in the program's place."""

from __future__ import annotations

import ctypes
import os
import select
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from signal import SIGALRM, SIGCHLD, SIGHUP, SIGINT

from cudainfo.errors import CudainfoError
from cudainfo.support.ending import not_ignored

HOLD_SECONDS = 25
"""Slurm kills a job 30 s after it has asked it to end."""
_TERMINATING = {SIGINT, SIGHUP, SIGALRM, signal.SIGTERM, signal.SIGQUIT, signal.SIGXCPU, signal.SIGPWR}
_JOB_CONTROL = {signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGCONT}
_TAKEN = signal.valid_signals() - _JOB_CONTROL - {signal.SIGKILL}
_SENT_BY_KERNEL = 0x80  # SI_KERNEL


def _readable_while_pending() -> int:
    """Returns a signalfd for the signals that are taken. Python has no call for it."""
    mask = (ctypes.c_uint64 * 16)(sum(1 << number - 1 for number in _TAKEN))
    if (descriptor := ctypes.CDLL(None, use_errno=True).signalfd(-1, mask, os.O_CLOEXEC)) < 0:
        cause = f"`cudainfo run` cannot wait for signals ({os.strerror(ctypes.get_errno())})"
        raise CudainfoError(cause, "allow it more open files, and the system call signalfd4")
    return int(descriptor)


class Signals:
    def __init__(
        self, dump_on: signal.Signals | None, notify: Callable[[str], None], keeps_running: bool = False
    ) -> None:
        self.is_dump_wanted = False
        self.was_interrupted = False
        self.cancelled: int | None = None
        """When a signal last came that may end the job, in nanoseconds since 1970."""
        self._dump_on = dump_on
        self._notify = notify
        self._terminating = not_ignored(_TERMINATING)
        self._cancelling = {*self._terminating, dump_on} - ({dump_on} if keeps_running else set())
        self._pending: list[int] = []
        self._arrivals = select.poll()
        self._deadline: float | None = None
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        # While that is ignored, children leave no status.
        self._ignores_children = signal.getsignal(SIGCHLD) is signal.SIG_IGN
        if self._ignores_children:
            signal.signal(SIGCHLD, signal.SIG_DFL)

    def restore(self) -> None:
        """For the program, which starts with what its parent meant for it."""
        if self._ignores_children:
            signal.signal(SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    @contextmanager
    def taken(self) -> Iterator[None]:
        self._arrivals.register(descriptor := _readable_while_pending(), select.POLLIN)
        signal.pthread_sigmask(signal.SIG_BLOCK, _TAKEN)
        try:
            yield
        finally:
            self.wait(0)
            self._arrivals.unregister(descriptor)
            os.close(descriptor)
            signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def wait(self, seconds: float) -> None:
        """Ends early once any have come."""
        # Python's sigtimedwait returns garbage if the process was stopped until after its timeout.
        if self._arrivals.poll(1000 * seconds):
            while received := signal.sigtimedwait(_TAKEN, 0):
                self._take(received)

    def cancellation(self) -> int | None:
        """As `cancelled`, counting a signal that has come since the last wait."""
        return self.cancelled or (time.time_ns() if signal.sigpending() & self._cancelling else None)

    def _take(self, received: signal.struct_siginfo) -> None:
        number, is_kernels = received.si_signo, received.si_code == _SENT_BY_KERNEL
        # The terminal signals the program too, but tells only the session's leader of a hangup.
        is_for_program = not is_kernels or number == SIGALRM or (number == SIGHUP and os.getsid(0) == os.getpid())
        is_own = received.si_pid == os.getpid() or (is_kernels and number == signal.SIGXCPU)
        if number == SIGCHLD or is_own:
            return
        if number in self._cancelling:
            self.cancelled = time.time_ns()
        if number == self._dump_on and is_for_program and not self.is_dump_wanted:
            self.is_dump_wanted = True
            return
        if number in self._terminating:
            # Someone who types it, or sends it again, does not want to wait.
            is_urgent = not is_for_program or self._deadline is not None
            self._deadline = 0 if is_urgent else time.monotonic() + HOLD_SECONDS
            self.was_interrupted |= number == SIGINT
        if is_for_program and number != self._dump_on:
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
        """Nearly any signal can end the program, and so cut its dump short."""
        if self._pending and not self.is_out_of_time() and is_dumping():
            self._deadline = self._deadline or time.monotonic() + HOLD_SECONDS
            self._announce()
            while is_dumping() and not self.is_out_of_time(0.05):
                pass
        # A signal that the program has been given says nothing about a later dump.
        self._deadline = None
        while self._pending:
            send(self._pending.pop(0))
