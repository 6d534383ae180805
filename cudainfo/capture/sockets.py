"""Keeps the sockets of dumped processes open.

The driver aborts a process that it has dumped. Its peers would see their connections close, and NCCL would end the
very kernels that are yet to be dumped.
"""

from __future__ import annotations

import ctypes
import errno
import os
import resource
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

_PIDFD_OPEN, _PIDFD_GETFD = 434, 438
"""The same on every architecture, from Linux 5.6 on. Python has only the first, and not in every build."""
_SPARE_DESCRIPTORS = 128


@contextmanager
def held_open(pids: Sequence[int], has_peers: bool = False) -> Iterator[OSError | None]:
    """Gives the reason why some could not be held. A single process needs that only if it `has_peers` elsewhere."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as held:
        resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
        held.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        failure = None
        # Dumping needs descriptors too.
        with ExitStack() as spare:
            for _ in range(min(_SPARE_DESCRIPTORS, limits[1] // 4)):
                spare.callback(os.close, os.open(os.devnull, os.O_RDONLY))
            for pid in pids if len(pids) > 1 or has_peers else ():
                try:
                    with suppress(ProcessLookupError, FileNotFoundError):
                        _hold(pid, held)
                except OSError as error:
                    failure = error
        yield failure


def _hold(pid: int, held: ExitStack) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    if (process := libc.syscall(_PIDFD_OPEN, pid, 0)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    held.callback(os.close, process)
    for name in os.listdir(f"/proc/{pid}/fd"):
        with suppress(FileNotFoundError):
            if os.readlink(f"/proc/{pid}/fd/{name}").startswith("socket:"):
                if (copy := libc.syscall(_PIDFD_GETFD, process, int(name), 0)) >= 0:
                    held.callback(os.close, copy)
                elif (error := ctypes.get_errno()) != errno.EBADF:
                    raise OSError(error, os.strerror(error))
