"""The bookmarks: the user's own, the project's, and those that are built in."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from cudainfo.bookmarks.views import view_from_entry, view_to_entry
from cudainfo.errors import CudainfoError, UsageError
from cudainfo.pages import PAGES
from cudainfo.pages.warps import WARPS
from cudainfo.query import Query, View
from cudainfo.support import files
from cudainfo.support.trust import planted
from cudainfo.support.versioned_files import Document, SettingsError, VersionedFile
from filter_lang.errors import closest

PROJECT_FILE = ".cudainfo.toml"
_SECTION = "bookmarks"
_MAX_FILE_BYTES = 1 << 20


class Origin(Enum):
    """In order of precedence, for bookmarks with the same name."""

    USER = "user"
    PROJECT = "project"
    BUILT_IN = "built in"


class Bookmark(NamedTuple):
    name: str
    page: str
    view: View
    origin: Origin
    problem: str | None = None
    """Why it cannot be opened, as a sentence."""


_WARP_COLUMNS = "blockIdx,Warp Index"
_BUILT_IN = {
    "Warp Exceptions": View(
        'Status in ("Exception", "Assert")',
        f"{_WARP_COLUMNS},Exception,Error File,Error Line,Status,threadIdx,Kernel,Grid ID,Device,Lanes",
    ),
    "Warps @ Breakpoint": View('Status == "Breakpoint"'),
    "Warps @ Barrier": View(
        'Status == "Barrier"', f"{_WARP_COLUMNS},Waiting On,Wait File,Wait Line,Kernel,Grid ID,Device,Lanes"
    ),
    "Divergent Warps": View("ActiveMask != ValidMask"),
}


def _toml_file(path: Path) -> VersionedFile:
    try:
        import tomlkit
    except ImportError:
        raise SettingsError(f"{path} needs the package tomlkit", "start cuda-gdb with `cudainfo gdb`") from None

    def parse(text: str) -> Document:
        try:
            return tomlkit.parse(text)
        except tomlkit.exceptions.TOMLKitError as error:
            raise ValueError(error) from None

    def unparse(document: Any) -> str:
        text = tomlkit.dumps(document)
        # tomlkit can misplace a table among dotted keys.
        with suppress(ValueError):
            if parse(text) == document:
                return text
        raise SettingsError(f"{path} is laid out in a way that cudainfo cannot edit safely", "make the change by hand")

    return VersionedFile(path, _SECTION, parse, unparse, _MAX_FILE_BYTES)


def _project_path() -> Path:
    """Returns the nearest project file within the repository, or the path for a new one."""
    try:
        here = Path.cwd()
    except OSError:
        # The working folder was removed.
        return Path("/proc/self/cwd", PROJECT_FILE)
    for folder in (here, *here.parents):
        if os.path.exists(folder / PROJECT_FILE) or os.path.exists(folder / ".git"):
            return folder / PROJECT_FILE
    return here / PROJECT_FILE


def _same_name(name: str, other: str) -> bool:
    return name.casefold().split() == other.casefold().split()


def _bookmark(name: str, entry: Any, origin: Origin) -> Bookmark:
    page, view = "", View()
    try:
        view = view_from_entry(entry, "page")
        page = str(entry.get("page", WARPS.name)).lower()
        if page not in PAGES:
            raise ValueError(f"there is no page {page!r}")
        Query(PAGES[page], view)
    except ValueError as error:
        return Bookmark(name, page, view, origin, f"{str(error)[0].upper()}{str(error)[1:]}.")
    except CudainfoError as error:
        return Bookmark(name, page, view, origin, str(error).split("\n")[0])
    return Bookmark(name, page, view, origin)


class BookmarkStore:
    """Reads its files once. Create a new store to see later changes."""

    def __init__(self) -> None:
        self.paths = {Origin.USER: files.user_path(files.SETTINGS, "bookmarks.toml"), Origin.PROJECT: _project_path()}
        self.problems: list[CudainfoError] = []
        """Why files or entries were skipped."""

    @cached_property
    def bookmarks(self) -> list[Bookmark]:
        built_in = (Bookmark(name, WARPS.name, view, Origin.BUILT_IN) for name, view in _BUILT_IN.items())
        return [*built_in, *self._read(Origin.PROJECT), *self._read(Origin.USER)]

    def _read(self, origin: Origin) -> list[Bookmark]:
        path = self.paths[origin]
        try:
            document: Mapping[str, Any] = self._file(origin).read() if os.path.lexists(path) else {}
        except SettingsError as error:
            self.problems.append(error)
            return []
        for key in [key for key in document if key not in ("format", _SECTION)]:
            remedy = f'a bookmark starts [{_SECTION}."Name"]'
            self.problems.append(SettingsError(f"{key!r} in {path} means nothing to cudainfo", remedy))
        return [_bookmark(name, entry, origin) for name, entry in document.get(_SECTION, {}).items()]

    def _file(self, origin: Origin) -> VersionedFile:
        path = self.paths[origin]
        if origin is Origin.PROJECT and (why := planted(path)):
            raise SettingsError.because("", why.leading_to(f"{path} is passed over"))
        return _toml_file(path)

    def find(self, name: str, origin: Origin | None = None) -> Bookmark:
        candidates = [each for each in reversed(self.bookmarks) if origin in (None, each.origin)]
        found = [each for each in candidates if each.name == name] or [
            each for each in candidates if _same_name(each.name, name)
        ]
        if found:
            return found[0]
        guess = closest(name, (each.name for each in candidates))
        remedy = f"did you mean {guess!r}?" if guess else "`cudainfo bookmark list` shows the ones there are."
        raise UsageError(f"There is no {f'{origin.value} ' if origin else ''}bookmark {name!r}", remedy)

    def check(self, bookmark: Bookmark) -> None:
        if bookmark.problem:
            path = self.paths[bookmark.origin]
            raise SettingsError(f"The bookmark {bookmark.name!r} in {path} is not valid. {bookmark.problem}")

    def add(self, bookmark: Bookmark, may_replace: bool = False) -> None:
        Query(PAGES[bookmark.page], bookmark.view)
        name = _checked_name(bookmark.name)
        with self._file(bookmark.origin).editing() as document:
            entries = _entries(document)
            for duplicate in [other for other in entries if _same_name(other, name)]:
                if not may_replace:
                    raise _name_taken(duplicate)
                del entries[duplicate]
            entries[name] = _table(document, {"page": bookmark.page, **view_to_entry(bookmark.view)})

    def rename(self, bookmark: Bookmark, new_name: str) -> None:
        name = _checked_name(new_name)
        self.check_changeable(bookmark)
        with self._file(bookmark.origin).editing() as document:
            entries = _entries(document, bookmark)
            if duplicate := next(
                (other for other in entries if _same_name(other, name) and other != bookmark.name), None
            ):
                raise _name_taken(duplicate)
            entry = entries.pop(bookmark.name)
            if hasattr(entry, "invalidate_display_name"):
                entry.invalidate_display_name()
            entries[name] = entry

    def remove(self, bookmark: Bookmark) -> None:
        self.check_changeable(bookmark)
        with self._file(bookmark.origin).editing() as document:
            del _entries(document, bookmark)[bookmark.name]
            if not document[_SECTION]:
                del document[_SECTION]

    def check_changeable(self, bookmark: Bookmark) -> None:
        if bookmark.origin is Origin.BUILT_IN:
            raise UsageError(f"{bookmark.name!r} is built in and cannot be changed", "add one of your own instead")


def _checked_name(typed: str) -> str:
    name = " ".join(typed.split())
    if not name or not name.isprintable():
        raise UsageError("A bookmark's name cannot be empty or hold control characters", "choose another")
    if any(_same_name(name, built_in) for built_in in _BUILT_IN):
        raise UsageError(f"{name!r} is the name of a built-in bookmark", "choose another")
    return name


def _name_taken(name: str) -> UsageError:
    return UsageError(f"There is a bookmark {name!r} already", "choose another name, or remove that one first")


def _entries(document: Document, required: Bookmark | None = None) -> Any:
    import tomlkit

    if _SECTION not in document:
        document[_SECTION] = tomlkit.table(is_super_table=True)
    if required and required.name not in document[_SECTION]:
        raise SettingsError(f"The bookmark {required.name!r} has been removed meanwhile", "list the bookmarks again")
    return document[_SECTION]


def _table(document: Document, texts: Mapping[str, str]) -> Any:
    import tomlkit

    entries = _entries(document)
    has_headers = re.search(r"(?m)^\s*\[", tomlkit.dumps(document))
    is_inline = isinstance(entries, tomlkit.items.InlineTable) or (entries and not has_headers)
    table = tomlkit.inline_table() if is_inline else tomlkit.table()
    for key, text in texts.items():
        # A literal string needs no backslash escapes, which keeps filters readable.
        is_literal = "'" not in text and text.isprintable() and bool({'"', "\\"} & set(text))
        table[key] = tomlkit.string(text, literal=is_literal)
    return table
