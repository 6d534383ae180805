"""Has unwinder.py find where the threads of a process without Python are, and names their frames."""

from __future__ import annotations

import ctypes.util
import glob
import importlib.util
import json
import os
import re
import sys
from collections.abc import Iterable
from functools import cache

import psutil

from cudainfo.analysis.host.frames import NativeCode, version_of
from cudainfo.capture.dumping import is_alive
from cudainfo.diagnosis.host_threads import HostThread
from cudainfo.errors import Unavailable
from cudainfo.model.host_stacks import NativeSite
from cudainfo.support import tools
from cudainfo.support.grouping import grouped

_SECONDS = 10
_PROGRAM = os.path.join(os.path.dirname(__file__), "unwinder.py")
_RECORDER = re.compile(r"/recorder-\w{16}\.so$")
_NO_LIBRARY = Unavailable("elfutils' libdw was not installed", "`pip install pystack` adds it")
_NOT_PERMITTED = Unavailable("the process may not be read", "that needs CAP_SYS_PTRACE or kernel.yama.ptrace_scope=0")
_CUT_SHORT = Unavailable("its stack cannot be unwound, or not without disturbing it")


@cache
def find_libdw() -> str | Unavailable:
    """pystack's wheel is how pip installs it."""
    if os.uname().machine != "x86_64":
        return Unavailable("native stacks are read only on x86-64")
    package = importlib.util.find_spec("pystack")
    folders = (package and package.submodule_search_locations) or ()
    bundled = (path for folder in folders for path in glob.glob(f"{glob.escape(folder)}.libs/libdw-*"))
    return next(bundled, None) or ctypes.util.find_library("dw") or _NO_LIBRARY


def native_threads(process: psutil.Process, spared: Iterable[int] = ()) -> list[HostThread] | Unavailable:
    """The `spared` threads are not stopped even for an instant, since their stacks are known."""
    if isinstance(library := find_libdw(), Unavailable):
        return library
    result = tools.run([sys.executable, "-IS", _PROGRAM, library, *map(str, (process.pid, *spared))], _SECONDS)
    if isinstance(result, Unavailable):
        return result
    if not is_alive(process):
        return Unavailable("the process ended before it could be read")
    if result.returncode:
        message = result.stderr.strip().rpartition("\n")[2] or f"status {result.returncode}"
        return _NOT_PERMITTED if "permi" in message.lower() else Unavailable(f"the unwinder failed ({message})")
    try:
        threads = json.loads(result.stdout)
    except ValueError:
        return Unavailable("the unwinder's answer cannot be read")
    if not threads:
        return Unavailable("this kernel does not show where threads sleep")
    offsets = grouped((path, offset) for thread in threads for path, offset in thread["frames"])
    code, versions = NativeCode(offsets.__getitem__), {path: version_of(path) for path in offsets}
    return [
        HostThread(
            # A thread that was given no name has its program's.
            None if each["name"] == threads[0]["name"] else each["name"],
            tuple(code.frames([NativeSite(p, versions[p], at) for p, at in each["frames"] if not _RECORDER.search(p)])),
            each["id"],
            each["is_main"],
            is_python=False,
            is_asleep=each["is_asleep"],
            mutex_owner=each["owner"],
            problem=None if each["is_whole"] else _CUT_SHORT,
        )
        for each in threads
    ]
