"""Has the debuggers that share a GPU call its driver one at a time.

If two of them run warps at the same moment, driver 580 can fail to answer one, then or at its next `continue`.
"""

from __future__ import annotations

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

_POLL_SECONDS = 0.001


class GpuLock:
    """A name among Linux's abstract sockets. Unlike a file, it serves every user and goes with its process."""

    def __init__(self, pci_bus: str, most_seconds: float = 2) -> None:
        self._name, self._most_seconds = f"\0cudainfo-gpu-{pci_bus}", most_seconds
        self._has_given_up = False

    @contextmanager
    def held(self) -> Iterator[bool]:
        """Gives whether it has the lock. Another's call may never end, so that is waited for only once."""
        with socket.socket(socket.AF_UNIX) as holder:
            give_up = time.monotonic() + (0 if self._has_given_up else self._most_seconds)
            while not (has_lock := self._take(holder)) and time.monotonic() < give_up:
                time.sleep(_POLL_SECONDS)
            self._has_given_up = not has_lock
            yield has_lock

    def _take(self, holder: socket.socket) -> bool:
        try:
            holder.bind(self._name)
        except OSError:
            return False
        return True
