"""The user's XDG folders, and atomic writes."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cudainfo.errors import Unavailable, UsageError

NO_HOME = Unavailable("there is no home folder", "set HOME to a folder of yours")
PRIVATE = 0o600
"""The mode of what holds a program's data."""


class Home(NamedTuple):
    variable: str
    default: str


SETTINGS = Home("XDG_CONFIG_HOME", "~/.config")
STATE = Home("XDG_STATE_HOME", "~/.local/state")
CACHE = Home("XDG_CACHE_HOME", "~/.cache")


def user_path(home: Home, name: str) -> Path:
    """For a user with no home, as in many containers, the path is not absolute and must not be used."""
    stated = os.environ.get(home.variable, "")
    return Path(stated if os.path.isabs(stated) else os.path.expanduser(home.default), "cudainfo", name)


def path_to_write(typed: str) -> Path:
    """Expands `~`. Raises UsageError where that would make a folder of that name."""
    path = os.path.expanduser(typed)
    if path.partition("/")[0] == "~":
        raise UsageError.because(f"{typed} cannot be written, since", NO_HOME)
    return Path(path)


def make_private_folder(folder: Path) -> None:
    """Unlike `mkdir -p -m 700`, this also keeps the umask from opening the new folders above it."""
    for each in (*reversed(folder.parents), folder):
        each.mkdir(mode=0o700, exist_ok=True)


def write_atomically(
    path: str | Path, data: bytes | Iterable[bytes], mode: int | None = None, sync: bool = False
) -> None:
    """Readers see the old file or the complete new one. On OSError, no temporary file is left."""
    folder, name = os.path.split(path)
    partial = os.path.join(folder, f".{name}.{os.urandom(4).hex()}")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode or 0o666)) as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.writelines([data] if isinstance(data, bytes) else data)
            file.flush()
            if sync:
                os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        with suppress(OSError):
            os.unlink(partial)


def write_users_file(path: str | Path, data: bytes | Iterable[bytes], sync: bool = False) -> None:
    """As a shell's `>` would: through a link, into a pipe or a device, keeping the mode. A file is replaced whole."""
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        write_atomically(os.path.realpath(path), data, sync=sync)
        return
    if stat.S_ISREG(mode):
        write_atomically(os.path.realpath(path), data, stat.S_IMODE(mode), sync)
        return
    with open(path, "wb") as stream:
        stream.writelines([data] if isinstance(data, bytes) else data)
