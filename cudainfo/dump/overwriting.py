"""Detects that an open dump was overwritten, for example by another run with the same CUDA_COREDUMP_FILE.

A mapping shows the new bytes at the old offsets, and reading past the new end kills the process.
"""

from __future__ import annotations

import os
from contextlib import suppress

from cudainfo.dump.header import MAGIC
from cudainfo.errors import SourceError


class OpenFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self._opened: os.stat_result | None = None
        """None for a pipe or a compressed dump, which is read from a copy."""
        if os.path.isfile(path):
            with suppress(OSError), open(path, "rb") as file:
                if file.read(len(MAGIC)) == MAGIC:
                    self._opened = os.fstat(file.fileno())

    def overwriting(self) -> SourceError | None:
        """Returns an error if the file changed in place. Removing it, or renaming another over it, is harmless."""
        with suppress(OSError):
            before, now = self._opened, os.stat(self.path)
            if before and os.path.samestat(before, now) and _version(before) != _version(now):
                return SourceError(
                    f"{self.path} has changed since it was opened, as when its program runs again", "open it again"
                )
        return None


def _version(file: os.stat_result) -> tuple[int, int]:
    return file.st_size, file.st_mtime_ns
