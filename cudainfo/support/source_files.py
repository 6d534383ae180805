"""Finds source files, which were often compiled on another machine."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from cudainfo.errors import Unavailable

_MAX_SIZE = 32 << 20
INDUCTOR_FILE = r"/([a-z2-7]{2})/c\1[a-z2-7]{49}\.py$"
"""It lies in a folder that is named by its hash's first two letters, unless somebody has copied it out."""


def is_named_by_hash(path: str) -> bool:
    """Whether Inductor generated it. The name is a hash of the contents, so any file of that name is the same."""
    return bool(re.search(INDUCTOR_FILE, path))


class SourceFile(NamedTuple):
    path: str
    lines: list[str]
    modified: float
    sizes: frozenset[int]
    """In bytes: its own, and those of the same lines as another system saves them."""


class SourceFinder(NamedTuple):
    source_map: Sequence[tuple[str, str]] = ()
    folders: Sequence[str] = ()
    """Searched last, like gdb's `directory` list."""
    is_off: bool = False

    def _candidates(self, path: str) -> Iterator[str]:
        recorded = PurePosixPath(path.replace("\\", "/"))
        for old, new in self.source_map:
            for spelling in (recorded, PurePosixPath(os.path.normpath(recorded))):
                if spelling.is_relative_to(prefix := old.replace("\\", "/")):
                    yield str(Path(new) / spelling.relative_to(prefix))
        yield path
        for folder in self.folders:
            yield os.path.join(folder, str(recorded).lstrip("/"))
            yield os.path.join(folder, recorded.name)

    def read(self, path: str) -> SourceFile | Unavailable:
        if self.is_off:
            return Unavailable("it was left out with --no-source")
        # A dump can name a device or a pipe as well as a file.
        found = next(filter(os.path.isfile, self._candidates(path)), None)
        if found is None:
            folder, name = os.path.split(path)
            return Unavailable(f"{name} is not in {folder or '.'}", f"add --source-map {folder or '.'}=FOLDER")
        try:
            if (size := os.path.getsize(found)) > _MAX_SIZE:
                return Unavailable(f"{found} is over {_MAX_SIZE >> 20} MB")
            # Files under /proc claim to be empty, and some of them never end.
            text = Path(found).read_text("utf-8-sig", "surrogateescape") if size else ""
            data = text.encode(errors="surrogateescape")
            sizes = frozenset((size, len(data), len(data) + text.count("\n")))
            lines = data.decode(errors="replace").removesuffix("\n").split("\n")
            return SourceFile(found, lines, os.path.getmtime(found), sizes)
        except OSError as error:
            return Unavailable(f"{found} cannot be read ({error.strerror})")
