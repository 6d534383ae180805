"""Finds the dumps, saved summaries and notes among the paths that triage is given."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cudainfo.diagnosis.notes import NOTE_SUFFIX, Process, load_note
from cudainfo.diagnosis.summary.schema import SUMMARY_KIND
from cudainfo.dump.files import looks_like_dump

_LONGEST_SUMMARY = 16 << 20
_DUMP_NAME = re.compile(r"\.nvcudmp|^core\.cuda\.|^cuda_coredump_(?!pipe)")


class Inputs(NamedTuple):
    files: list[str]
    notes: list[Process]
    """Of every process that `cudainfo run` saw, with or without a dump."""
    unreadable: list[tuple[str, str]]


def natural_order(text: str) -> list[str]:
    """Puts rank2 before rank10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", text)]


def find_inputs(paths: Sequence[str]) -> Inputs:
    """A file that is named is always tried. In a folder, logs and the like are passed over."""
    found = Inputs([], [], [])
    seen = set()
    for given in map(os.path.expanduser, paths):
        is_folder = os.path.isdir(given)
        for path in _files_in(given, found.unreadable) if is_folder else [given]:
            if path.endswith(NOTE_SUFFIX):
                found.notes.extend(filter(None, [load_note(path)]))
            elif (not is_folder or _is_wanted(path)) and (identity := _identity(path)) not in seen:
                seen.add(identity)
                found.files.append(path)
    return found


def _identity(path: str) -> str:
    """A link under another name is an input of its own."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def _files_in(folder: str, unreadable: list[tuple[str, str]]) -> Iterator[str]:
    def note(error: OSError) -> None:
        unreadable.append(
            (error.filename, f"{error.filename} cannot be listed ({error.strerror}); check its permissions.")
        )

    for parent, folders, names in os.walk(folder, onerror=note):
        folders[:] = sorted((name for name in folders if not name.startswith(".")), key=natural_order)
        yield from (os.path.join(parent, name) for name in sorted(names, key=natural_order))


def _is_wanted(path: str) -> bool:
    is_named_so = bool(_DUMP_NAME.search(os.path.basename(path)))
    # Opening one of the driver's pipes would block. A dangling link is worth a word.
    if not os.path.isfile(path):
        return is_named_so and not os.path.exists(path)
    try:
        if is_named_so:
            return True
        with open(path, "rb") as file:
            start = file.read(64)
            # Tools that rewrite JSON reorder its keys.
            start += file.read(_LONGEST_SUMMARY) if start.lstrip().startswith(b"{") else b""
    except OSError:
        return True
    # An empty one is what a failed `cudainfo summary > file.json` leaves.
    return f'"{SUMMARY_KIND}"'.encode() in start or (not start and path.endswith(".json")) or looks_like_dump(path)
