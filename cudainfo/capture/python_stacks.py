"""Asks py-spy where the threads of a Python process are."""

from __future__ import annotations

import json
import os
import re
import sys
import time
from typing import Any

import psutil

from cudainfo.analysis.host.frames import HostFrame, python_frame, version_of
from cudainfo.capture.dumping import is_alive
from cudainfo.diagnosis.host_threads import HostThread
from cudainfo.errors import Unavailable
from cudainfo.support import tools

_SECONDS, _ATTEMPTS = 10, 8
_MOST_FRAMES = 128
_NO_TOOL = Unavailable("py-spy was not installed", "`pip install py-spy` adds it")
_NOT_PERMITTED = Unavailable(
    "py-spy may not read the process", "that needs CAP_SYS_PTRACE or kernel.yama.ptrace_scope=0"
)
_NOT_PYTHON = Unavailable("py-spy found no Python in the process")
_ENDED = Unavailable("the process ended before py-spy could read it")


def find_py_spy() -> str | Unavailable:
    found = tools.find([os.path.join(os.path.dirname(sys.executable), "py-spy"), "py-spy"], _NO_TOOL)
    return found if isinstance(found, Unavailable) else found[0]


def python_threads(process: psutil.Process) -> list[HostThread] | Unavailable:
    """Tries again after a failure that may pass: a busy process frees its frames while py-spy follows them."""
    if isinstance(tool := find_py_spy(), Unavailable):
        return tool
    deadline = time.monotonic() + _SECONDS
    for _ in range(_ATTEMPTS):
        found = _attempt(tool, process)
        if isinstance(found, list) or found in (_NOT_PERMITTED, _NOT_PYTHON, _ENDED) or time.monotonic() > deadline:
            break
    return found


def _failure(status: int, printed: str) -> Unavailable:
    """py-spy prints an error, its numbered causes, and perhaps a backtrace of its own."""
    lines = re.split(r"(?i)stack backtrace:|note: run with", printed)[0].splitlines()
    causes = filter(None, (re.sub(r"^\s*(Error:|Caused by:|\d+:)?\s*", "", line).rstrip(".") for line in lines))
    message = ": ".join(dict.fromkeys(causes))
    if "permi" in message.lower():
        return _NOT_PERMITTED
    if "Failed to find python version" in message:
        return _NOT_PYTHON
    return Unavailable(f"py-spy failed ({message or f'status {status}'})")


def _attempt(tool: str, process: psutil.Process) -> list[HostThread] | Unavailable:
    # Stopping the process could leave it stopped, if py-spy has to be killed.
    result = tools.run(
        [tool, "dump", "--json", "--nonblocking", "--full-filenames", "--pid", str(process.pid)], _SECONDS
    )
    if isinstance(result, Unavailable):
        return result
    if result.returncode:
        return _failure(result.returncode, result.stderr) if is_alive(process) else _ENDED
    try:
        started = process.create_time()
        every = json.loads(result.stdout)
        threads = [_thread(each, process.pid, started, len(every) == 1) for each in every if each["frames"]]
        return sorted(threads, key=lambda thread: not thread.is_main)
    except (ValueError, KeyError, TypeError, psutil.Error):
        return Unavailable("py-spy's answer cannot be read")


def _thread(thread: Any, pid: int, started: float, is_alone: bool) -> HostThread:
    """Python has names once `threading` is imported, and ids from 3.11 on."""
    name, number = thread["thread_name"], thread["os_thread_id"]
    is_main = name == "MainThread" or (number == pid if number else is_alone)
    # A frame without a line is one that the interpreter puts in for itself.
    stack = tuple(_frame(each, started) for each in thread["frames"][:_MOST_FRAMES] if each["line"])
    return HostThread(name, stack, number or (pid if is_main else None), is_main)


def _frame(frame: Any, started: float) -> HostFrame:
    version = version_of(frame["filename"])
    # A process's start is known only to the second.
    return python_frame(frame["name"], frame["filename"], frame["line"], version and version.as_read_at(started + 1))
