"""Puts pipes and tar archives into temporary folders, where triage reads them like any other path."""

from __future__ import annotations

import os
import re
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from cudainfo.diagnosis.triage.inputs import files_in, is_found_archive, is_of_use
from cudainfo.dump.files import is_archive, opened
from cudainfo.errors import SourceError, UsageError
from cudainfo.support.progress import ProgressLine
from cudainfo.support.shown_paths import shown_as

STANDARD_INPUT = "-"
IN_ARCHIVE = "//"
"""Stands between an archive's path and its member's."""
_MOST_NESTED = 4
_JUDGED_BY, _KEPT_OF_OTHERS = 16 << 20, 4096
"""Bytes at the start of a member."""


class Unpacked(NamedTuple):
    paths: list[str]
    """What to read."""
    shown: dict[str, str]
    """What to show in place of each temporary path."""
    unreadable: list[tuple[str, str]]
    """Each path that is passed over, with the reason."""

    def named(self, path: str) -> str:
        """Returns the path of an unpacked file as one that is shown by its name in the archive."""
        # A job can have an archive for each of a thousand nodes, so they are not searched.
        folders = [path[: slash.end()] for slash in re.finditer(os.sep, path)] if self.shown else []
        start = next(filter(self.shown.__contains__, (path, *reversed(folders))), None)
        return path if start is None else shown_as(path, self.shown[start] + path.removeprefix(start))


@contextmanager
def unpacked(names: Sequence[str]) -> Iterator[Unpacked]:
    """Raises SourceError for an archive only if nothing else is named."""
    with ExitStack() as folders:
        found, walked, seen = Unpacked([], {}, []), set[str](), set[str]()

        def new_folder() -> str:
            return folders.enter_context(tempfile.TemporaryDirectory(prefix="cudainfo-"))

        def add_archive(path: str, name: str, beside: str | None = None) -> None:
            if (real := os.path.realpath(path)) not in seen:
                seen.add(real)
                found.paths.append(folder := new_folder())
                _unpack(path, re.sub("//+", "/", name), folder, found, progress, beside)

        with ProgressLine() as progress:
            for name in dict.fromkeys(names):
                path = os.path.expanduser(name)
                if name == STANDARD_INPUT or Path(path).is_fifo():
                    _copy_pipe(name, path := os.path.join(new_folder(), STANDARD_INPUT))
                    found.shown[path] = name
                if is_archive(path):
                    add_archive(path, name)
                    if len(names) == 1 and (problem := dict(found.unreadable).get(name)):
                        raise SourceError(problem)
                    continue
                found.paths.append(path)
                for archive in filter(is_found_archive, files_in(path, walked, [])):
                    add_archive(archive, archive, os.path.dirname(archive))
        yield found


def _copy_pipe(name: str, path: str) -> None:
    is_input = name == STANDARD_INPUT
    if is_input and (sys.stdin is None or sys.stdin.isatty()):
        raise UsageError("- stands for standard input, and nothing is piped in", "try `cat *.json | cudainfo triage -`")
    try:
        with (
            nullcontext(sys.stdin.buffer) if is_input else open(os.path.expanduser(name), "rb") as pipe,
            open(path, "wb") as copy,
        ):
            shutil.copyfileobj(pipe, copy)
    except OSError as error:
        cause = f"{'Standard input' if is_input else name} cannot be kept ({error.strerror})"
        raise SourceError(cause, "set TMPDIR to a folder with room") from None


def _unpack(archive: str, name: str, folder: str, found: Unpacked, progress: ProgressLine, beside: str | None) -> None:
    """Unpacks an archive, and those within it. Members that have a copy under the folder `beside` are left out."""
    try:
        if name.count(IN_ARCHIVE) >= _MOST_NESTED:
            raise ValueError(f"it is within {_MOST_NESTED} other archives")
        with opened(archive) as stream, tarfile.open(fileobj=stream, mode="r:") as members:
            for done, member in enumerate(members):
                progress.update(f"Unpacked {done:,} files of {os.path.basename(name)}")
                # The driver's pipes, and whatever else is no file, are of no use here.
                if member.isdev() or (beside and _has_copy(member, beside)):
                    continue
                if why := _extract(members, member, folder):
                    path = name + IN_ARCHIVE + member.name
                    found.unreadable.append((path, f"{path} is passed over, since {why}."))
    except Exception as error:  # Each decompressor has its own error class.
        found.unreadable.append(
            (name, f"{name} cannot be unpacked ({error}); unpack it yourself, and name the folder.")
        )
    # An inner archive becomes a folder of its name, so that its members' paths are the ones that are shown.
    for inner in [path for path in files_in(folder, set(), []) if is_archive(path) and not os.path.islink(path)]:
        with tempfile.TemporaryDirectory(prefix="cudainfo-") as aside:
            moved = shutil.move(inner, aside)
            os.mkdir(inner)
            _unpack(
                moved,
                name + IN_ARCHIVE + os.path.relpath(inner, folder),
                inner,
                found,
                progress,
                os.path.dirname(inner),
            )
    found.shown[folder + os.sep] = name + IN_ARCHIVE


def _has_copy(member: tarfile.TarInfo, folder: str) -> bool:
    """Whether the member has been unpacked there, or was packed from there."""
    with suppress(OSError):
        status = os.lstat(os.path.join(folder, member.name))
        is_same = (status.st_size, int(status.st_mtime)) == (member.size, int(member.mtime))
        return is_same or member.issym() or member.islnk()
    return False


def _extract(members: tarfile.TarFile, member: tarfile.TarInfo, folder: str) -> str | None:
    """Returns why the member cannot be extracted, or None."""
    try:
        path = os.path.join(folder, tarfile.data_filter(member, folder).name)
        if not member.isfile():
            members.extract(member, folder, filter="data")
            return None
    except (tarfile.FilterError, KeyError):
        return f"it links to {member.linkname}, outside the archive" if member.linkname else "it is outside the archive"
    except OSError as error:
        return f"it cannot be made ({error.strerror})"
    data = members.extractfile(member)
    assert data
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(data.read(_JUDGED_BY))
        file.flush()
        if is_of_use(path):
            shutil.copyfileobj(data, file)
        elif member.size > _KEPT_OF_OTHERS:
            # A checkpoint or a data set must not fill the disk. A stub stays, since links may lead to it.
            file.truncate(_KEPT_OF_OTHERS)
    os.utime(path, (member.mtime, member.mtime))
    return None
