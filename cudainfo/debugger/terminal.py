"""Lends gdb's terminal to the full-screen view."""

from __future__ import annotations

import ctypes
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import gdb

from cudainfo.errors import UsageError

_SIGACTION_BYTES = 256
"""Larger than any C library's struct sigaction, which is only saved and restored here."""


@contextmanager
def keeping_signal_handlers() -> Iterator[None]:
    """Restores gdb's signal handlers afterwards. prompt_toolkit replaces them, and `signal` cannot see C handlers."""
    with suppress(gdb.error):  # A gdb built without its TUI has no `info win`.
        if "TUI is not active" not in gdb.execute("info win", to_string=True):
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
