"""Distinguishes a dump that is still being written from a truncated one. Their contents look the same."""

from __future__ import annotations

import os
import stat
import time
from contextlib import suppress

from cudainfo.errors import SourceError

_LONGEST_PAUSE_SECONDS = 600
_JUST_NOW_SECONDS = 30


def incomplete(path: str, state: str, advice: str) -> SourceError:
    """`state` and `advice` are the cause and the remedy if no process is writing the file."""
    with suppress(OSError):
        file = os.stat(os.path.expanduser(path))
        age = time.time() - file.st_mtime
        if stat.S_ISREG(file.st_mode) and age < _LONGEST_PAUSE_SECONDS:
            if writer := writer_of(file):
                return SourceError(
                    f"{path} is still being written by process {writer} ({file.st_size:,} bytes so far)",
                    "wait until that is done",
                )
            if age < _JUST_NOW_SECONDS:
                advice += " (it changed just now, so wait first if another machine or user is writing it)"
    return SourceError(f"{path} {state}", advice)


def writer_of(file: os.stat_result) -> int | None:
    """Returns a process of this machine that has the file open for writing."""
    for process in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError), os.scandir(f"/proc/{process}/fd") as descriptors:
            for descriptor in descriptors:
                # The link's own mode says how the file was opened.
                with suppress(OSError):
                    is_writable = descriptor.stat(follow_symlinks=False).st_mode & stat.S_IWUSR
                    if is_writable and os.path.samestat(descriptor.stat(), file):
                        return int(process)
    return None
