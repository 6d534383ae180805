"""The user's XDG folders, and atomic writes."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Home(NamedTuple):
    variable: str
    default: str


SETTINGS = Home("XDG_CONFIG_HOME", "~/.config")
STATE = Home("XDG_STATE_HOME", "~/.local/state")
CACHE = Home("XDG_CACHE_HOME", "~/.cache")


def user_path(home: Home, name: str) -> Path:
    stated = os.environ.get(home.variable, "")
    return Path(stated if os.path.isabs(stated) else os.path.expanduser(home.default), "cudainfo", name)


def write_atomically(path: str | Path, data: bytes, mode: int | None = None, sync: bool = False) -> None:
    """Readers see the old file or the complete new one. On OSError, no temporary file is left."""
    folder, name = os.path.split(path)
    partial = os.path.join(folder, f".{name}.{os.urandom(4).hex()}")
    try:
        with open(partial, "xb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.write(data)
            file.flush()
            if sync:
                os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        with suppress(OSError):
            os.unlink(partial)
