"""Groups processes that are in the same state, and finds the outliers."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice
from math import inf
from typing import NamedTuple

from cudainfo.diagnosis.triage.channels import Peer
from cudainfo.diagnosis.triage.digests import Digest, Outcome, Undumped, Unreadable
from cudainfo.diagnosis.triage.inputs import natural_order
from cudainfo.diagnosis.triage.stalls import Doubt, Stall, find_stalls
from cudainfo.model.process import Process
from cudainfo.model.summary.hangs import ThreadGroup

_LARGEST_JOB = 1 << 20


class Cohort(NamedTuple):
    """Processes with one signature. For a fault, the earliest comes first."""

    digests: list[Digest]
    is_outlier: bool

    @property
    def time(self) -> int | None:
        return min((digest.time for digest in self.digests if digest.time), default=None)


class Comparison(NamedTuple):
    cohorts: list[Cohort]
    usual: list[Digest]
    """The largest cohort's."""
    unreadable: list[Unreadable]
    missing_ranks: list[int]
    repeated_ranks: list[int]
    superseded: list[str]
    stalls: list[Stall]


def compare(outcomes: Iterable[Outcome], notes: Sequence[Process], ranks: int | None, is_whole_job: bool) -> Comparison:
    """Unless it is the whole job, only ranks that have a note can be missing."""
    digests, unreadable, undumped = [], [], []
    shared: dict[tuple[ThreadGroup, ...], tuple[ThreadGroup, ...]] = {}
    for outcome in outcomes:
        if isinstance(outcome, Unreadable):
            unreadable.append(outcome)
        elif isinstance(outcome, Undumped):
            undumped.append(outcome)
        else:
            digests.append(outcome._replace(presences=shared.setdefault(outcome.presences, outcome.presences)))
    current, superseded = _one_for_each_process(digests)
    present = {rank for rank in (*(d.rank for d in current), *(u.rank for u in unreadable)) if rank is not None}
    processes = [*notes, *(digest.process for digest in current if digest.process)]
    expected = {process.rank for process in processes if process.rank is not None}
    if is_whole_job and (ranks or present or expected):
        sizes = [process.world_size or 0 for process in processes]
        # Without a stated size, a few ranks picked out of a job say nothing of the others.
        seen, highest = len(present | expected), max(present | expected, default=-1)
        size = ranks or max([*sizes, highest if seen > 2 and 2 * seen > highest else 0])
        expected |= set(range(min(size, _LARGEST_JOB)))
    holders = Counter(digest.rank for digest in current if digest.process)
    repeated = sorted(rank for rank, count in holders.items() if rank is not None and count > 1)
    missing = sorted(expected - present)
    stalls = find_stalls(_peers(current, undumped))
    superseded.sort(key=natural_order)
    return Comparison(*_cohorts(current, stalls), sorted(unreadable), missing, repeated, superseded, stalls)


def _peers(digests: list[Digest], undumped: list[Undumped]) -> list[Peer]:
    dumped = {digest.process for digest in digests if digest.process}
    once = {each.process or each.path: each for each in undumped}
    return [
        *(Peer(d.path, d.name, d.rank, d.state, d.time, d.activity) for d in digests if d.activity),
        *(
            Peer(each.path, each.name, each.rank, None, None, each.activity)
            for process, each in once.items()
            if process not in dumped
        ),
    ]


def _one_for_each_process(digests: list[Digest]) -> tuple[list[Digest], list[str]]:
    """Keeps a process's fault, or else its latest state, and prefers a dump to the summary that was saved of it."""
    replaced = _summaries_of_dumps(digests)
    kept: dict[object, Digest] = {}
    for digest in sorted(digests, key=lambda d: (d.state == "fault", d.time or 0, not d.is_saved, -len(d.path))):
        if digest.path not in replaced:
            # Without a note, a compressed copy is told by its name and its contents.
            copy = (re.sub(r"\.(gz|xz|zst)$", "", digest.path), digest.time, digest.signature)
            kept[digest.process or copy] = digest
    paths = {digest.path for digest in kept.values()}
    return list(kept.values()), [digest.path for digest in digests if digest.path not in paths]


def _summaries_of_dumps(digests: list[Digest]) -> set[str]:
    """Every node may call its dump gpu.nvcudmp, so a dump stands for one saved summary at most."""
    by_name = defaultdict(list)
    for digest in (digest for digest in digests if digest.is_saved):
        beside = os.path.realpath(os.path.join(os.path.dirname(digest.path), os.path.basename(digest.origin)))
        for name in dict.fromkeys((digest.origin, beside)):
            by_name[name, digest.signature].append(digest)
    replaced: set[str] = set()
    for dump in (digest for digest in digests if not digest.is_saved):
        fitting = (
            saved.path
            for saved in by_name[dump.origin, dump.signature]
            if saved.path not in replaced
            and saved.time in (None, dump.time)
            and (saved.process == dump.process or None in (saved.process, dump.process))
        )
        replaced.update(list(islice(fitting, 1)))
    return replaced


def _cohorts(digests: list[Digest], stalls: list[Stall]) -> tuple[list[Cohort], list[Digest]]:
    """Returns the cohorts, faults first and then the smallest, and the usual state's digests."""
    by_signature = defaultdict(list)
    blamed = {member.peer.path for stall in stalls if stall.is_blamed for member in stall.named}
    is_explained = any(stall.doubt in (None, Doubt.TIE) for stall in stalls)
    for digest in sorted(
        digests, key=lambda d: (d.state == "fault" and (d.time or inf), natural_order(d.name), d.path)
    ):
        by_signature[digest.signature, digest.path in blamed and digest.state != "fault"].append(digest)
    usual = max(
        by_signature.values(),
        key=lambda same: (same[0].path not in blamed, len(same), same[0].state == "running"),
        default=[],
    )

    def cohort(same: list[Digest]) -> Cohort:
        is_only_fault = same[0].state == "fault" != usual[0].state
        activity = same[0].activity if same[0].state != "fault" else None
        # Ranks that wait in NCCL differ by their place in the job, so being few does not make them odd.
        if activity and (is_explained or activity.is_in_nccl):
            return Cohort(same, same[0].path in blamed)
        return Cohort(same, same is not usual and (2 * len(same) <= len(usual) or is_only_fault))

    def importance(cohort: Cohort) -> tuple[bool, float, int]:
        is_fault = cohort.digests[0].state == "fault"
        return not is_fault, (cohort.time or inf) if is_fault else 0, len(cohort.digests)

    return sorted(map(cohort, by_signature.values()), key=importance), usual
