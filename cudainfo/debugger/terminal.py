"""Lends gdb's terminal to the full-screen view."""

from __future__ import annotations

import ctypes
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

import gdb

from cudainfo.errors import UsageError

_SIGACTION_BYTES = 256
"""More than any C library's struct sigaction, which is only carried, never read."""


@contextmanager
def borrowed() -> Iterator[None]:
    """prompt_toolkit replaces gdb's handlers, which Python's signal module can neither see nor put back."""
    if "TUI is not active" not in _windows():
        raise UsageError("gdb's own TUI has the screen", "give it up with `tui disable` first")
    sigaction, size = ctypes.CDLL(None).sigaction, os.get_terminal_size(1)
    saved = {number: ctypes.create_string_buffer(_SIGACTION_BYTES) for number in (signal.SIGINT, signal.SIGWINCH)}
    for number, action in saved.items():
        sigaction(number, None, action)
    gdb.flush()
    try:
        yield
    finally:
        for number, action in saved.items():
            sigaction(number, action, None)
        if os.isatty(1) and os.get_terminal_size(1) != size:
            signal.raise_signal(signal.SIGWINCH)


def _windows() -> str:
    try:
        return str(gdb.execute("info win", to_string=True))
    except gdb.error:
        return "TUI is not active"
