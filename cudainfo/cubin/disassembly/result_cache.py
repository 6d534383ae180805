"""Keeps nvdisasm's results between commands. Whatever goes wrong is only a miss."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

from cudainfo.support import files

FORMAT = 1
MOST_FILES = 4096
_T = TypeVar("_T")


def key(programs: Sequence[str], code: bytes) -> str:
    """Another nvdisasm may count differently."""
    digest = hashlib.sha256(code)
    for program in programs:
        with suppress(OSError):
            status = os.stat(program)
            digest.update(repr((program, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()


class Cache(Generic[_T]):
    """A file for each key, with a value for each instruction."""

    def __init__(self, name: str, kind: Callable[[Any], _T]) -> None:
        self._name, self._kind = name, kind

    def folder(self) -> Path:
        return files.user_path(files.CACHE, f"{self._name}-{FORMAT}")

    def load(self, name: str) -> dict[int, _T] | None:
        try:
            return {int(at): self._kind(value) for at, value in json.loads((self.folder() / name).read_bytes()).items()}
        except (OSError, ValueError, TypeError, AttributeError):
            return None

    def store(self, entries: Mapping[str, Mapping[int, _T]]) -> None:
        home = self.folder()
        if not home.is_absolute():
            return
        with suppress(OSError):
            # Instructions are the user's code.
            files.make_private_folder(home)
            for name, values in entries.items():
                files.write_atomically(home / name, json.dumps(values, separators=(",", ":")).encode())
            if len(kept := list(home.iterdir())) > MOST_FILES:
                for path in sorted(kept, key=os.path.getmtime)[: len(kept) - MOST_FILES * 3 // 4]:
                    path.unlink()


LIVE_REGISTERS, INSTRUCTIONS = Cache("live-registers", int), Cache("instructions", str)
