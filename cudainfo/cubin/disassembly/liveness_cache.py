"""Keeps register counts between commands. It holds no code and no names, and whatever goes wrong is only a miss."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from cudainfo.support import files

FORMAT = 1
MOST_FILES = 4096


def folder() -> Path:
    return files.user_path(files.CACHE, f"live-registers-{FORMAT}")


def key(programs: Sequence[str], code: bytes) -> str:
    """Another nvdisasm may count differently."""
    digest = hashlib.sha256(code)
    for program in programs:
        with suppress(OSError):
            status = os.stat(program)
            digest.update(repr((program, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()


def load(name: str) -> dict[int, int] | None:
    try:
        return {int(offset): int(count) for offset, count in json.loads((folder() / name).read_bytes()).items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return None


def store(entries: Mapping[str, Mapping[int, int]]) -> None:
    home = folder()
    if not home.is_absolute():
        return
    with suppress(OSError):
        home.mkdir(parents=True, exist_ok=True)
        for name, counts in entries.items():
            files.write_atomically(home / name, json.dumps(counts, separators=(",", ":")).encode())
        if len(kept := list(home.iterdir())) > MOST_FILES:
            for path in sorted(kept, key=os.path.getmtime)[: len(kept) - MOST_FILES * 3 // 4]:
                path.unlink()
