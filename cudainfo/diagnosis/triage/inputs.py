"""Finds the dumps, saved summaries, notes and records among the paths that triage is given."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from cudainfo.diagnosis.notes import NOTE_SUFFIX, load_note, stem
from cudainfo.diagnosis.summary import saved
from cudainfo.dump.files import is_archive, looks_like_dump, start_of
from cudainfo.errors import SourceError
from cudainfo.model.process import Process
from cudainfo.recorder.finding import SUFFIX as RECORD_SUFFIX

_DUMP_NAME = re.compile(r"\.nvcudmp|^core\.cuda\.|^cuda_coredump_(?!pipe)")
_JSON_NAME = re.compile(r"\.json(\.(gz|xz|zst))?$")


class Inputs(NamedTuple):
    files: list[str]
    notes: list[Process]
    """Of every process that `cudainfo run` saw, with or without a dump."""
    unreadable: list[tuple[str, str]]


def natural_order(text: str) -> list[str]:
    """Puts rank2 before rank10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", text)]


def find_inputs(paths: Sequence[str], named: Callable[[str], str]) -> Inputs:
    """A file that is named is always tried. In a folder, logs and the like are passed over.

    So are archives, which `archives.unpacked` has made into folders of their own.
    """
    found = Inputs([], [], [])
    files: dict[str, str] = {}
    records: dict[str, str] = {}
    folders: set[str] = set()
    real_folder = cache(os.path.realpath)

    def identity_of(path: str) -> str:
        """A link under another name is an input of its own."""
        folder, name = os.path.split(path)
        return os.path.join(real_folder(folder), name)

    for given in map(os.path.expanduser, paths):
        is_folder = os.path.isdir(given)
        for path in files_in(given, folders, found.unreadable, named) if is_folder else [named(given)]:
            if path.endswith(NOTE_SUFFIX):
                try:
                    found.notes.append(load_note(path))
                except SourceError as error:
                    found.unreadable.append((path, str(error)))
            elif path.endswith(RECORD_SUFFIX):
                records.setdefault(identity_of(path).removesuffix(RECORD_SUFFIX), path)
            elif not is_folder or (_is_dump_or_summary(path) and not is_found_archive(path)):
                files.setdefault(identity_of(path), path)
    # A dump brings its own summary and record with it.
    beside = {name for identity in files for name in saved.names_beside(identity)}
    found.files.extend(path for identity, path in files.items() if identity not in beside)
    dumped = {stem(identity.removesuffix(saved.SUFFIX)) for identity in files}
    found.files.extend(path for start, path in records.items() if stem(start) not in dumped)
    return found


def files_in(
    folder: str, seen: set[str], unreadable: list[tuple[str, str]], named: Callable[[str], str] = str
) -> Iterator[str]:
    """Walks a folder through its links, but into none of the real folders in `seen`, to which it adds."""

    def note(error: OSError) -> None:
        path = named(error.filename)
        unreadable.append((path, f"{path} cannot be listed ({error.strerror}); check its permissions."))

    for parent, folders, names in os.walk(folder, onerror=note, followlinks=True):
        real = os.path.realpath(parent)
        # A link upwards would bring in every other job.
        is_new = real not in seen and (parent == folder or not _is_within(os.path.realpath(folder), real))
        seen.add(real)
        folders[:] = sorted((name for name in folders if is_new and not name.startswith(".")), key=natural_order)
        for path in (named(os.path.join(parent, name)) for name in sorted(names, key=natural_order) if is_new):
            if os.path.exists(path):
                yield path
            elif os.path.islink(path):
                unreadable.append((path, f"{path} is a link to nothing ({os.readlink(path)}); mount or copy that."))


def _is_within(path: str, folder: str) -> bool:
    return os.path.commonpath([path, folder]) == folder


def is_found_archive(path: str) -> bool:
    """For a file in a folder. The thousands that a job leaves are told by their names, and not opened."""
    return not path.endswith((saved.SUFFIX, NOTE_SUFFIX, RECORD_SUFFIX)) and is_archive(path)


def is_of_use(path: str) -> bool:
    """Whether triage reads the file when it finds it in a folder."""
    return path.endswith((NOTE_SUFFIX, RECORD_SUFFIX)) or _is_dump_or_summary(path) or is_archive(path)


def _is_dump_or_summary(path: str) -> bool:
    name = os.path.basename(path)
    # Opening one of the driver's pipes would block.
    if not os.path.isfile(path):
        return False
    if _DUMP_NAME.search(name) or not os.access(path, os.R_OK) or saved.has_summary(path) or looks_like_dump(path):
        return True
    # What a failed `cudainfo summary > file.json` leaves is empty, or the words of ssh's alone.
    return bool(_JSON_NAME.search(name)) and not saved.starts_as_json(start_of(path, 256))
