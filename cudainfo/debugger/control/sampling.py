"""Lets the debugged program run for a while, and stops it again."""

from __future__ import annotations

import os
import signal
import threading
import time
from contextlib import suppress

import gdb

from cudainfo.debugger.control.interrupts import blocked
from cudainfo.debugger.state.focus import quietly
from cudainfo.errors import SourceError, UsageError


def require_runnable() -> None:
    connection = gdb.selected_inferior().connection
    if "core" in connection.type:
        raise UsageError("A dump cannot run", "compare two with `cudainfo summary EARLIER LATER`")
    # The stop is a signal to the program's pid, which means nothing here if it runs on another machine.
    if not connection.type.startswith("native"):
        raise UsageError("--sample needs a program on this machine", "`gcore --no-cpu` it twice, and compare the dumps")


def let_run(seconds: float) -> float:
    """Returns how long it ran, which is less if something else stopped it."""
    inferior = gdb.selected_inferior()
    timer = threading.Timer(seconds, _interrupt, [inferior.pid])
    # gdb's own thread has to get the signals that it waits for.
    with blocked(*signal.valid_signals()):
        timer.start()
    began = time.monotonic()
    try:
        quietly("continue")
    finally:
        timer.cancel()
        timer.join()
    if not inferior.pid:
        raise SourceError("The program ended while it was sampled, so it did not hang.")
    return round(time.monotonic() - began, 1)


def _interrupt(pid: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGINT)
