"""The note: a small file beside a dump that says which process it came from."""

import json
import os
import re
from typing import Any

from cudainfo.errors import SourceError
from cudainfo.model.process import Process
from cudainfo.support.codec import Mismatch, decode, encode
from cudainfo.support.shown_paths import derived

NOTE_KIND = "cudainfo note"
NOTE_FORMAT = 1
NOTE_SUFFIX = ".note.json"
DUMP_SUFFIX = ".nvcudmp"
_LONGEST_NOTE = 4 << 20
_DUMP_ENDING = re.compile(r"(\.earlier-\d+)?(\.nvcudmp)?(\.(gz|xz|zst))?$")


def stem(dump: str) -> str:
    """The part of the path that the dumps of one process share with their note."""
    return _DUMP_ENDING.sub("", dump, count=1)


def describe(pid: int, rank: int | None = None, size: int | None = None, started: int | None = None) -> Process:
    """A process of this machine."""
    return Process(os.uname().nodename, pid, rank, size, started)


def note_of(dump: str) -> str:
    """For a link, the note beside it or else the one beside its target."""
    path = os.path.expanduser(dump)
    beside = derived(dump, lambda each: stem(os.path.expanduser(each)) + NOTE_SUFFIX)
    return stem(os.path.realpath(path)) + NOTE_SUFFIX if os.path.islink(path) and not os.path.exists(beside) else beside


def read_note(dump: str) -> Process | None:
    """A dump is of use without its note, so one that cannot be read counts as absent."""
    try:
        return load_note(note_of(dump))
    except SourceError:
        return None


def note_problems(dump: str) -> list[str]:
    """Why the note beside a dump is passed over, if it has one."""
    try:
        if os.path.exists(path := note_of(dump)):
            load_note(path)
    except SourceError as error:
        return [str(error)]
    return []


def note_contents(path: str) -> Any:
    """Raises SourceError."""
    try:
        # Opening a pipe would block.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return json.loads(file.read(_LONGEST_NOTE))
    except OSError as error:
        raise SourceError(f"{path} cannot be read ({error.strerror})", "check the path and its permissions") from None
    except (ValueError, TypeError, RecursionError):
        raise _damaged(path) from None


def _damaged(path: str) -> SourceError:
    return SourceError(f"{path} is a damaged note, so its process's rank is unknown", "copy it again")


def load_note(path: str) -> Process:
    """Raises SourceError."""
    note = note_contents(path)
    if not isinstance(note, dict) or note.get("kind") != NOTE_KIND:
        raise _damaged(path)
    try:
        return decode(Process, note)
    except Mismatch:
        raise _damaged(path) from None


def write_note(path: str, process: Process, **more: object) -> None:
    from cudainfo.support import files  # It imports pathlib, which a summary does not need.

    note = {"kind": NOTE_KIND, "format": NOTE_FORMAT, **encode(process), **more}
    files.write_atomically(path, json.dumps(note).encode() + b"\n", files.PRIVATE)
