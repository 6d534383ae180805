"""The note: a small file beside a dump that says which process it came from."""

import json
import os
import re
from typing import TypedDict

NOTE_KIND = "cudainfo note"
NOTE_FORMAT = 1
NOTE_SUFFIX = ".note.json"
DUMP_SUFFIX = ".nvcudmp"
_LONGEST_NOTE = 1 << 16
_DUMP_ENDING = re.compile(r"(\.earlier-\d+)?(\.nvcudmp)?(\.(gz|xz|zst))?$")


class Process(TypedDict):
    host: str
    pid: int
    rank: int | None
    world_size: int | None
    started: int | None
    """Tells apart processes that had the same pid."""


def stem(dump: str) -> str:
    """The part of the path that the dumps of one process share with their note."""
    return _DUMP_ENDING.sub("", dump, count=1)


def describe(pid: int, rank: int | None = None, size: int | None = None, started: int | None = None) -> Process:
    """A process of this machine."""
    return {"host": os.uname().nodename, "pid": pid, "rank": rank, "world_size": size, "started": started}


def whose(process: Process) -> str:
    rank = "" if process["rank"] is None else f"rank {process['rank']}, "
    return f"{rank}pid {process['pid']} on {process['host']}"


def read_note(dump: str) -> Process | None:
    return load_note(stem(os.path.expanduser(dump)) + NOTE_SUFFIX)


def load_note(path: str) -> Process | None:
    """A dump is of use without its note, so one that cannot be read counts as absent."""
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            note = json.loads(file.read(_LONGEST_NOTE))
        host, pid, rest = note["host"], note["pid"], [note.get(key) for key in ("rank", "world_size", "started")]
    except (OSError, ValueError, TypeError, KeyError, RecursionError):
        return None
    if note.get("kind") != NOTE_KIND or not isinstance(host, str) or type(pid) is not int:
        return None
    rank, world_size, started = (value if type(value) is int and value >= 0 else None for value in rest)
    return {"host": host, "pid": pid, "rank": rank, "world_size": world_size, "started": started}


def write_note(path: str, process: Process) -> None:
    from cudainfo.support.files import write_atomically  # It imports pathlib, which a summary does not need.

    write_atomically(path, json.dumps({"kind": NOTE_KIND, "format": NOTE_FORMAT, **process}).encode() + b"\n")
