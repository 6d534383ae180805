"""Puts Ctrl-C off until a run is at a point where everything that has moved is accounted for."""

from __future__ import annotations

import faulthandler
import os
import re
import select
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import gdb


@contextmanager
def blocked(*signals: int) -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def deferred() -> Iterator[Callable[[], bool]]:
    """Gives a function that says whether Ctrl-C has been pressed. One that comes too late to matter is dropped.

    Blocking the signal is no use, since another of cuda-gdb's threads takes it. Nor is a Python handler: gdb sees
    the flag that it sets, and abandons whatever it is doing. faulthandler's only writes to a file. During one of
    its own commands gdb takes the signal back, and then ends a step with SIGINT or raises KeyboardInterrupt.
    """
    reading, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    is_stale = _is_pending_in_program()

    def note_signal(event: Any) -> None:
        if getattr(event, "stop_signal", None) == "SIGINT" and not is_stale:
            os.write(writing, b"!")

    faulthandler.register(signal.SIGINT, writing)
    gdb.events.stop.connect(note_signal)
    try:
        with _terminal_kept():
            yield lambda: bool(select.select([reading], [], [], 0)[0])
    finally:
        gdb.events.stop.disconnect(note_signal)
        faulthandler.unregister(signal.SIGINT)
        os.close(reading)
        os.close(writing)


def uninterrupted(action: Callable[..., object], *arguments: object) -> None:
    """Runs a clean-up action, which Ctrl-C must not cut short."""
    while True:
        with suppress(KeyboardInterrupt):
            action(*arguments)
            return


def _is_pending_in_program() -> bool:
    """Whether a SIGINT that gdb passed on is pending. It stays so while the host stands, and every step reports it."""
    try:
        with open(f"/proc/{gdb.selected_inferior().pid}/status") as status:
            masks = re.findall(r"Pnd:\s+(\w+)", status.read())
    except OSError:
        return False
    return any(int(mask, 16) >> (signal.SIGINT - 1) & 1 for mask in masks)


@contextmanager
def _terminal_kept() -> Iterator[None]:
    """For a step, gdb lends the terminal to a program that shares it, where Ctrl-C would stay pending for good."""
    if not os.isatty(0):
        yield
        return
    terminal, (silent, other_end) = os.dup(0), os.pipe()
    os.dup2(silent, 0)
    try:
        yield
    finally:
        os.dup2(terminal, 0)
        for descriptor in (terminal, silent, other_end):
            os.close(descriptor)
