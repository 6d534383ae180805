"""Finds the file that `target cudacore` opened. No cuda-gdb command gives its name, but the file stays open."""

from __future__ import annotations

import os
from contextlib import suppress

import gdb

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudainfo.dump.overwriting import OpenFile

_by_connection: dict[int, OpenFile] = {}


def note_each() -> None:
    """Notes each dump's size and time when cuda-gdb loads its modules, which can be long before the first command."""
    if registry := getattr(gdb.events, "new_objfile", None):
        registry.connect(lambda _event: current())
    current()


def current() -> OpenFile | None:
    connection = gdb.selected_inferior().connection
    if connection is None or connection.type != "cudacore":
        return None
    if connection.num not in _by_connection and (path := open_dump_path()):
        from cudainfo.dump.overwriting import OpenFile

        _by_connection[connection.num] = OpenFile(path)
    return _by_connection.get(connection.num)


def open_dump_path() -> str | None:
    """Returns None if the file has been removed, or if another dump is open too."""
    from cudainfo.dump.files import looks_like_dump

    paths = set()
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            path = os.readlink(f"/proc/self/fd/{descriptor}")
            if os.path.isfile(path) and looks_like_dump(path):
                paths.add(path)
    return paths.pop() if len(paths) == 1 else None
