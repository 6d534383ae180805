"""The step that triage takes for each file, in a worker: it boils a summary down to what is compared."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from cudainfo.analysis.lane_locations import AT_WORK
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.diagnosis.notes import read_note, stem
from cudainfo.diagnosis.summary import saved
from cudainfo.diagnosis.summary.findings import summarise
from cudainfo.diagnosis.summary.schema import Process, Summary
from cudainfo.dump import DumpSource
from cudainfo.errors import CudainfoError
from cudainfo.report.summary import fault_text
from cudainfo.report.summary.text import doing, where

_RANK_IN_NAME = re.compile(r"(?<![a-z])rank[-_=.]?(\d{1,7})(?!\d)", re.IGNORECASE)


class Presence(NamedTuple):
    """Lanes at one of the places by which processes are compared."""

    place: str
    lanes: int
    where: str
    doing: str
    caller: str | None
    kernel: str | None
    """With its template arguments."""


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
    faults: tuple[str, ...]
    presences: tuple[Presence, ...]


class Unreadable(NamedTuple):
    path: str
    reason: str

    @property
    def rank(self) -> int | None:
        return rank_of(self.path, read_note(self.path))


Outcome = Digest | Unreadable


def read(path: str, folder: str = "") -> list[Outcome]:
    """`folder` is where a relative path starts, for a worker that has another working folder."""
    whole = os.path.join(folder, path)
    try:
        if not saved.is_json(whole):
            summary = summarise(Snapshot(DumpSource(whole)), whole)
            # Drivers before 565 do not record the time.
            summary["time"] = summary["time"] or int(os.path.getmtime(whole))
            return [_digest(path, path, summary, is_saved=False)]
        problems: list[str] = []
        summaries = saved.load(whole, problems.append)
        if len(summaries) == 1 and not problems:
            return [_digest(path, path, summaries[0], is_saved=True)]
        numbered = enumerate(summaries, 1)
        found = [_digest(f"{path}#{at}", summary["dump"] or path, summary, is_saved=True) for at, summary in numbered]
        return [*found, *(Unreadable(path, problem.replace(whole, path)) for problem in problems)]
    except CudainfoError as error:
        return [Unreadable(path, str(error).replace(whole, path).replace(" given to --core", ""))]
    except Exception as error:  # One dump that trips cudainfo up must not cost the answer for a thousand.
        return [Unreadable(path, f"cudainfo failed on {path} ({error!r}); `cudainfo summary` on it says where.")]


def is_without_fault(path: str) -> bool:
    return all(isinstance(found, Digest) and found.state != "fault" for found in read(path))


def rank_of(path: str, process: Process | None) -> int | None:
    """From its note, or else from a name such as rank3.nvcudmp or rank_3/core."""
    if process and process["rank"] is not None:
        return process["rank"]
    found = _RANK_IN_NAME.findall("/".join(path.split("/")[-2:]))
    return int(found[-1]) if found else None


def _digest(path: str, known_as: str, summary: Summary, is_saved: bool) -> Outcome:
    # What is missing would make it the odd one out. A fault stands whatever else is lost.
    if "damage" in summary and not summary["faults"]:
        return Unreadable(path, summary["damage"])
    process, dump = summary["process"], summary["dump"] or path
    name = stem(os.path.basename(known_as).removesuffix(".json"))
    if process and process["rank"] is not None:
        name = f"rank{process['rank']}"
    rank = rank_of(known_as, process)
    presences: dict[str, Presence] = {}
    for group in summary["groups"]:
        if (place := group["place"]) in presences:
            presences[place] = presences[place]._replace(lanes=presences[place].lanes + group["lanes"])
        elif place:
            caller = group["callers"][-1] if group["callers"] else None
            presence = Presence(place, group["lanes"], where(group), doing(group), caller, group["full_name"])
            # Others of this place may be anywhere in that loop, or with none, in the kernel.
            if group["activity"] in AT_WORK:
                whole = group["loop"] or group["kernel"] or presence.where
                presence = presence._replace(where=whole, caller=caller if whole == presence.where else None)
            presences[place] = presence
    kinds = fault_text.kinds_of(summary["faults"])
    return Digest(
        path,
        name,
        rank_of(dump, None) if rank is None else rank,
        process,
        os.path.realpath(dump),
        is_saved,
        summary["time"],
        summary["state"],
        summary["signature"],
        tuple(f"{fault_text.headline(same[0])}: {fault_text.culprits(same[0])}" for same in kinds),
        () if kinds else tuple(presences.values()),
    )
