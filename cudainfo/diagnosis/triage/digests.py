"""A digest is the part of a summary that triage compares. It is small, since a job can have thousands."""

from __future__ import annotations

import os
import re
from typing import Any, NamedTuple

from cudainfo.diagnosis.notes import Process, read_note, stem
from cudainfo.diagnosis.summary.schema import Summary
from cudainfo.diagnosis.triage.channels import Activity

_RANK_IN_NAME = re.compile(r"(?<![a-z])rank[-_=.]?(\d{1,7})(?!\d)", re.IGNORECASE)


class Presence(NamedTuple):
    """Lanes at one of the places by which processes are compared."""

    place: str
    lanes: int
    activity: str
    waiting_on: str | None
    function: str | None
    location: str | None
    line: int | None
    loop: str | None
    caller: str | None
    kernel: str | None
    full_name: str | None


class Digest(NamedTuple):
    path: str
    name: str
    rank: int | None
    process: Process | None
    origin: str
    """The real path of the dump itself."""
    is_saved: bool
    time: int | None
    state: str
    signature: str
    headlines: tuple[str, ...]
    """One for each kind of fault. They are shown, and never compared."""
    presences: tuple[Presence, ...]
    activity: Activity | None = None
    """For a process that uses NCCL."""


class Undumped(NamedTuple):
    """A process that left only a record."""

    path: str
    name: str
    rank: int | None
    process: Process | None
    activity: Activity


class Unreadable(NamedTuple):
    path: str
    reason: str

    @property
    def rank(self) -> int | None:
        return rank_of(self.path, read_note(self.path))


Outcome = Digest | Undumped | Unreadable


def rank_of(path: str, process: Process | None) -> int | None:
    """From its note, or else from a name such as rank3.nvcudmp or rank_3/core."""
    if process and process["rank"] is not None:
        return process["rank"]
    found = _RANK_IN_NAME.findall("/".join(path.split("/")[-2:]))
    return int(found[-1]) if found else None


def digest(path: str, known_as: str, summary: Summary, headlines: tuple[str, ...], is_saved: bool) -> Outcome:
    # The missing warps would make it an outlier. A fault stands whatever else is lost.
    if "damage" in summary and not summary["faults"]:
        return Unreadable(path, summary["damage"])
    process, dump = summary["process"], summary["dump"] or path
    name = stem(os.path.basename(known_as).removesuffix(".json").removesuffix(".summary"))
    if process and process["rank"] is not None:
        name = f"rank{process['rank']}"
    if (rank := rank_of(known_as, process)) is None:
        rank = rank_of(dump, None)
    presences: dict[str, Presence] = {}
    for group in () if summary["faults"] else summary["groups"]:
        if (place := group["place"]) in presences:
            presences[place] = presences[place]._replace(lanes=presences[place].lanes + group["lanes"])
        elif place:
            fields: dict[str, Any] = {**group, "caller": group["callers"][-1] if group["callers"] else None}
            presences[place] = Presence._make(fields[key] for key in Presence._fields)
    state = summary["time"], summary["state"], summary["signature"]
    return Digest(
        path, name, rank, process, os.path.realpath(dump), is_saved, *state, headlines, (*presences.values(),)
    )
