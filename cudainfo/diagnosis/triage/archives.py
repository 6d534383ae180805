"""Puts standard input and tar archives into a temporary folder, where triage reads them like any other path."""

from __future__ import annotations

import os
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from cudainfo.dump.files import opened, start_of
from cudainfo.errors import SourceError, UsageError

STANDARD_INPUT = "-"
IN_ARCHIVE = "//"
"""Stands between an archive's path and its member's."""
_TAR_MAGIC = slice(257, 262)


@contextmanager
def unpacked(names: Sequence[str]) -> Iterator[tuple[list[str], dict[str, str]]]:
    """Gives the paths to read, and what to show in place of each temporary one."""
    with ExitStack() as folders:
        paths, shown = [], {}
        for name in dict.fromkeys(names):
            path = os.path.expanduser(name)
            if name == STANDARD_INPUT:
                path = _copy_of_input(folders.enter_context(tempfile.TemporaryDirectory(prefix="cudainfo-")))
                shown[path] = name
            if start_of(path, _TAR_MAGIC.stop)[_TAR_MAGIC] == b"ustar":
                archive, path = path, folders.enter_context(tempfile.TemporaryDirectory(prefix="cudainfo-"))
                _extract(archive, name, path)
                shown[path + os.sep] = name + IN_ARCHIVE
            paths.append(path)
        yield paths, shown


def _copy_of_input(folder: str) -> str:
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError("- stands for standard input, and nothing is piped in", "try `cat *.json | cudainfo triage -`")
    try:
        with open(path := os.path.join(folder, STANDARD_INPUT), "wb") as copy:
            shutil.copyfileobj(sys.stdin.buffer, copy)
    except OSError as error:
        raise SourceError(
            f"Standard input cannot be kept ({error.strerror})", "set TMPDIR to a folder with room"
        ) from None
    return path


def _extract(archive: str, name: str, folder: str) -> None:
    try:
        with opened(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as members:
            # The driver's pipes, and whatever else is no file, are of no use here.
            members.extractall(folder, (member for member in members if not member.isdev()), filter="data")
    except Exception as error:  # Each decompressor has its own error class.
        raise SourceError(f"{name} cannot be unpacked ({error})", "unpack it with tar, and name the folder") from None
