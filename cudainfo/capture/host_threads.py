"""Asks py-spy where the threads of Python processes are."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psutil

from cudainfo.analysis.host.frames import HostFrame, python_frame, version_of
from cudainfo.diagnosis.host_threads import HostThread
from cudainfo.errors import Unavailable
from cudainfo.support import tools

_SECONDS = 10
_MOST_THREADS, _MOST_FRAMES = 32, 128
_NO_TOOL = Unavailable("py-spy was not installed", "`pip install 'cudainfo[stacks]'` adds it")
_NOT_PERMITTED = Unavailable(
    "py-spy may not read the process", "that needs CAP_SYS_PTRACE or kernel.yama.ptrace_scope=0"
)
_NOT_PYTHON = Unavailable("py-spy found no Python that it knows in the process")


def threads_of(processes: Sequence[psutil.Process]) -> list[list[HostThread] | Unavailable]:
    tool = tools.find([os.path.join(os.path.dirname(sys.executable), "py-spy"), "py-spy"], _NO_TOOL)
    if isinstance(tool, Unavailable):
        return [tool] * len(processes)
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda process: _threads(tool[0], process), processes))


def _threads(tool: str, process: psutil.Process) -> list[HostThread] | Unavailable:
    # Stopping the process could leave it stopped, if py-spy has to be killed.
    result = tools.run(
        [tool, "dump", "--json", "--nonblocking", "--full-filenames", "--pid", str(process.pid)], _SECONDS
    )
    if isinstance(result, Unavailable):
        return result
    if result.returncode:
        return _NOT_PERMITTED if "permi" in result.stderr.lower() else _NOT_PYTHON
    try:
        started = process.create_time()
        threads = sorted(json.loads(result.stdout), key=lambda thread: thread["thread_name"] != "MainThread")
        return [
            HostThread(thread["thread_name"], tuple(_frame(each, started) for each in thread["frames"][:_MOST_FRAMES]))
            for thread in threads[:_MOST_THREADS]
            if thread["frames"]
        ]
    except (ValueError, KeyError, TypeError, psutil.Error):
        return Unavailable("py-spy's answer cannot be read")


def _frame(frame: Any, started: float) -> HostFrame:
    version = version_of(frame["filename"])
    is_as_it_ran = version is not None and version.modified <= started + 1
    return python_frame(frame["name"], frame["filename"], frame["line"] or None, version if is_as_it_ran else None)
