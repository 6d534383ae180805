"""A digest is the part of a summary that triage compares. It is small, since a job can have thousands."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from cudainfo.diagnosis.notes import read_note, stem
from cudainfo.diagnosis.triage.channels import Activity
from cudainfo.model.process import Process
from cudainfo.model.summary import Summary
from cudainfo.model.summary.hangs import ThreadGroup
from cudainfo.model.summary.parts import RowQuery

_RANK_IN_NAME = re.compile(r"(?<![a-z])rank[-_=.]?(\d{1,7})(?!\d)", re.IGNORECASE)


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
    presences: tuple[ThreadGroup, ...]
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
    if process and process.rank is not None:
        return process.rank
    found = _RANK_IN_NAME.findall("/".join(path.split("/")[-2:]))
    return int(found[-1]) if found else None


def digest(path: str, known_as: str, summary: Summary, headlines: tuple[str, ...], is_saved: bool) -> Outcome:
    # The missing warps would make it an outlier. A fault stands whatever else is lost.
    if summary.damage and not summary.faults:
        return Unreadable(path, summary.damage)
    process, dump = summary.process, summary.dump or path
    name = stem(os.path.basename(known_as).removesuffix(".json").removesuffix(".summary"))
    if process and process.rank is not None:
        name = f"rank{process.rank}"
    if (rank := rank_of(known_as, process)) is None:
        rank = rank_of(dump, None)
    presences: dict[str, ThreadGroup] = {}
    for group in () if summary.faults else summary.groups:
        if group.place:
            first = presences.get(group.place) or _comparable(group)
            presences[group.place] = first._replace(lanes=first.lanes + group.lanes)
    state = summary.time, summary.state.value, summary.signature
    return Digest(
        path, name, rank, process, os.path.realpath(dump), is_saved, *state, headlines, (*presences.values(),)
    )


def _comparable(group: ThreadGroup) -> ThreadGroup:
    """Without what differs between processes in one state, so that they can share it."""
    stack = tuple(group.stack)
    return group._replace(stack=stack, lanes=0, warps=0, blocks=0, rows=RowQuery(""), reads=(), device=0, pcs=())
