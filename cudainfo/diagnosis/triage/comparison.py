"""Groups processes that are in the same state, and finds what sets the odd ones apart."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from math import inf
from typing import TypedDict

from cudainfo.diagnosis.summary.schema import FORMAT, Process
from cudainfo.diagnosis.triage.digests import Digest, Outcome, Presence, Unreadable
from cudainfo.diagnosis.triage.inputs import natural_order
from cudainfo.support.phrases import counted

_LARGEST_JOB = 1 << 20


class Crowd(TypedDict):
    state: str
    signature: str
    is_outlier: bool
    time: int | None
    """Of its earliest dump, which comes first among those of a fault."""
    dumps: list[str]
    names: list[str]
    ranks: list[int | None]
    description: list[str]
    differences: list[str]
    """From the largest group."""


class Failure(TypedDict):
    path: str
    reason: str


class Triage(TypedDict):
    kind: str
    format: int
    groups: list[Crowd]
    outliers: list[str]
    unreadable: list[Failure]
    missing_ranks: list[int]
    repeated_ranks: list[int]
    """Those that several processes had, by their notes."""
    superseded: list[str]
    """Earlier dumps of a process, and summaries whose dump was read itself."""


def compare(outcomes: Iterable[Outcome], notes: Sequence[Process], ranks: int | None, is_whole_job: bool) -> Triage:
    """Unless it is the whole job, only ranks that have a note can be missing."""
    digests, unreadable = [], []
    shared: dict[tuple[Presence, ...], tuple[Presence, ...]] = {}
    for outcome in outcomes:
        if isinstance(outcome, Unreadable):
            unreadable.append(outcome)
        else:
            digests.append(outcome._replace(presences=shared.setdefault(outcome.presences, outcome.presences)))
    current, superseded = _one_for_each_process(digests)
    crowds = _crowds(current)
    present = {rank for rank in (*(d.rank for d in current), *(u.rank for u in unreadable)) if rank is not None}
    processes = [*notes, *(digest.process for digest in current if digest.process)]
    expected = {process["rank"] for process in processes if process["rank"] is not None}
    if is_whole_job and (ranks or present or expected):
        sizes = [process["world_size"] or 0 for process in processes]
        # Without a stated size, a few ranks picked out of a job say nothing of the others.
        seen, highest = len(present | expected), max(present | expected, default=-1)
        size = ranks or max([*sizes, highest if seen > 2 and 2 * seen > highest else 0])
        expected |= set(range(min(size, _LARGEST_JOB)))
    holders = Counter(digest.rank for digest in current if digest.process)
    return {
        "kind": "cudainfo triage",
        "format": FORMAT,
        "groups": crowds,
        "outliers": [path for crowd in crowds if crowd["is_outlier"] for path in crowd["dumps"]],
        "unreadable": [{"path": path, "reason": reason} for path, reason in sorted(unreadable)],
        "missing_ranks": sorted(expected - present),
        "repeated_ranks": sorted(rank for rank, count in holders.items() if rank is not None and count > 1),
        "superseded": sorted(superseded, key=natural_order),
    }


def _one_for_each_process(digests: list[Digest]) -> tuple[list[Digest], list[str]]:
    """A fault, else the latest; and a dump rather than the summary that was saved of it."""
    dumps = {(digest.origin, digest.signature) for digest in digests if not digest.is_saved}
    kept: dict[object, Digest] = {}
    for digest in sorted(digests, key=lambda d: (d.state == "fault", d.time or 0, not d.is_saved, -len(d.path))):
        if not (digest.is_saved and (digest.origin, digest.signature) in dumps):
            # Without a note, a compressed copy is told by its name and its contents.
            copy = (re.sub(r"\.(gz|xz|zst)$", "", digest.path), digest.time, digest.signature)
            kept[tuple(digest.process.values()) if digest.process else copy] = digest
    paths = {digest.path for digest in kept.values()}
    return list(kept.values()), [digest.path for digest in digests if digest.path not in paths]


def _crowds(digests: list[Digest]) -> list[Crowd]:
    by_signature = defaultdict(list)
    for digest in sorted(
        digests, key=lambda d: (d.state == "fault" and (d.time or inf), natural_order(d.name), d.path)
    ):
        by_signature[digest.signature].append(digest)
    if not by_signature:
        return []
    usual = max(by_signature.values(), key=lambda same: (len(same), same[0].state == "running"))
    uses = Counter(digest.name for digest in digests)

    def crowd(same: list[Digest]) -> Crowd:
        first = same[0]
        is_only_fault = first.state == "fault" != usual[0].state
        return {
            "state": first.state,
            "signature": first.signature,
            "is_outlier": same is not usual and (2 * len(same) <= len(usual) or is_only_fault),
            "time": min((digest.time for digest in same if digest.time), default=None),
            "dumps": [digest.path for digest in same],
            "names": [digest.name if uses[digest.name] == 1 else digest.path for digest in same],
            "ranks": [digest.rank for digest in same],
            "description": _description(same),
            "differences": [] if same is usual else _differences(same, usual),
        }

    def importance(crowd: Crowd) -> tuple[bool, float, int]:
        is_fault = crowd["state"] == "fault"
        return not is_fault, (crowd["time"] or inf) if is_fault else 0, len(crowd["dumps"])

    return sorted(map(crowd, by_signature.values()), key=importance)


def _threads(same: list[Digest], place: str) -> str:
    states = {id(digest.presences): digest.presences for digest in same}.values()
    counts = [presence.lanes for state in states for presence in state if presence.place == place]
    most = counted(max(counts), "thread")
    return most if min(counts) == max(counts) else f"{min(counts):,} to {most}"


def _description(same: list[Digest]) -> list[str]:
    first = same[0]
    if first.state == "idle":
        return ["idle, with no kernel on its GPU"]
    return [*first.faults, *(f"{_threads(same, at.place)} in {_with_caller(at)}: {at.doing}" for at in first.presences)]


def _with_caller(presence: Presence) -> str:
    return presence.where + f" (from {presence.caller})" * bool(presence.caller)


def _differences(same: list[Digest], usual: list[Digest]) -> list[str]:
    ours, theirs = same[0].presences, usual[0].presences
    if not ours or not theirs:
        return _description(same)

    def spelt(presence: Presence, others: Sequence[Presence]) -> str:
        """With whatever tells it from another group's lanes at the same line."""
        twins = [other for other in others if other.where == presence.where]
        if twins and all(twin.kernel != presence.kernel for twin in twins):
            return f"{presence.where} (kernel {presence.kernel})"
        if twins and presence.caller and all(twin.caller != presence.caller for twin in twins):
            return _with_caller(presence)
        return presence.where + f" ({presence.doing})" * bool(twins)

    our_places, their_places = ({presence.place for presence in side} for side in (ours, theirs))
    lines = [
        *(f"{_threads(same, at.place)} in {spelt(at, theirs)}" for at in ours if at.place not in their_places),
        *(f"no thread in {spelt(at, ours)}" for at in theirs if at.place not in our_places),
    ]
    return list(dict.fromkeys(lines))
