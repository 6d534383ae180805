"""The JSON form of a triage, with the lines that describe each cohort and what sets it apart."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from typing import TypedDict

from cudainfo.analysis.collectives import Running, have_finished
from cudainfo.analysis.host.frames import HostCode
from cudainfo.cubin.names import is_collective_kernel
from cudainfo.diagnosis.notes import read_note
from cudainfo.diagnosis.summary.host import collectives_of
from cudainfo.diagnosis.triage.channels import Activity, OwnKernel
from cudainfo.diagnosis.triage.comparison import Cohort, Comparison
from cudainfo.diagnosis.triage.digests import Digest, Outcome, Undumped, Unreadable, digest, rank_of
from cudainfo.model import Unavailable, known
from cudainfo.model.collectives import Match
from cudainfo.model.recorded import SECOND, Record
from cudainfo.model.summary import FORMAT, Summary
from cudainfo.model.summary.hangs import ThreadGroup
from cudainfo.model.summary.host import QuotedFrame
from cudainfo.model.waits import AT_WORK
from cudainfo.recorder.finding import SUFFIX as RECORD_SUFFIX
from cudainfo.report.summary import fault_text
from cudainfo.report.summary.host_text import launch_clause
from cudainfo.report.summary.positions import doing, in_frame
from cudainfo.report.triage.stalls import StallJson, stall_json
from cudainfo.support.phrases import counted


class CohortJson(TypedDict):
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


class UnreadableJson(TypedDict):
    path: str
    reason: str


class Triage(TypedDict):
    kind: str
    format: int
    groups: list[CohortJson]
    outliers: list[str]
    unreadable: list[UnreadableJson]
    missing_ranks: list[int]
    repeated_ranks: list[int]
    """Those that several processes had, by their notes."""
    superseded: list[str]
    """Earlier dumps of a process, and summaries whose dump was read itself."""
    collectives: list[StallJson]


def digest_of(path: str, known_as: str, summary: Summary, is_saved: bool) -> Outcome:
    faults, host = (same[0] for same in summary.kinds_of_fault), summary.host
    headlines = tuple(
        f"{fault_text.headline(fault)}{launch_clause(fault.origin, False)}: {fault_text.culprits(fault)}"
        for fault in faults
    )
    found = digest(path, known_as, summary, headlines, is_saved)
    if not host.collectives or not isinstance(found, Digest):
        return found
    # Where sizes vary, thousands of calls come from a few lines, and triage holds those of every rank.
    lines: dict[QuotedFrame | None, QuotedFrame | None] = {}
    calls = [
        call._replace(called_from=lines.setdefault(call.called_from, call.called_from))
        for call in host.collectives.calls
    ]
    own = [kernel for kernel in summary.kernels if not is_collective_kernel(kernel.name or "")]
    activity = Activity(
        host.collectives._replace(calls=calls),
        len(own) < len(summary.kernels),
        OwnKernel(own[0].name, own[0].origin) if own else None,
        host.leading_frame,
        host.threads.reason if isinstance(host.threads, Unavailable) else None,
        bool(host.stream_waits) or _is_in_torch_distributed(summary),
    )
    return found._replace(activity=activity)


def _is_in_torch_distributed(summary: Summary) -> bool:
    """Where a host waits for other ranks without NCCL: in Gloo, or at the store. The first thread is the main one."""
    stacks = (thread.stack for thread in known(summary.host.threads) or ())
    return any(frame.path.endswith("torch/distributed/distributed_c10d.py") for frame in next(stacks, ())[:1])


def digest_of_record(path: str, record: Record) -> list[Outcome]:
    """For a process that left no dump."""
    lost = f"{path} has no dump, though its driver began one; `cudainfo summary` on it lists the launches in flight."
    outcomes: list[Outcome] = [Unreadable(path, lost)] if record.dump_began and not record.dump_time else []
    if not record.nccl or not record.nccl.communicators:
        return outcomes
    # The dump may have been a snapshot, after which the process made more calls.
    if record.dump_time:
        return [Unreadable(path, f"{path} was kept with a dump that is missing; copy the dump's summary beside it.")]
    start = record.path.removesuffix(RECORD_SUFFIX)
    nccl, process = record.nccl, read_note(start)
    activity = Activity(
        collectives_of(nccl, nccl.collectives, Running({}, Match.OPEN), HostCode(record).stack),
        ended=record.ended and record.ended / SECOND,
        cancelled=record.cancelled and record.cancelled / SECOND,
        has_finished=not nccl.has_gaps and have_finished(nccl.collectives, record.calls),
    )
    return [*outcomes, Undumped(path, os.path.basename(start), rank_of(path, process), process, activity)]


def triage_json(found: Comparison) -> Triage:
    uses = Counter(digest.name for cohort in found.cohorts for digest in cohort.digests)
    return {
        "kind": "cudainfo triage",
        "format": FORMAT,
        "groups": [_cohort(cohort, found.usual, uses) for cohort in found.cohorts],
        "outliers": [digest.path for cohort in found.cohorts if cohort.is_outlier for digest in cohort.digests],
        "unreadable": [{"path": path, "reason": reason} for path, reason in found.unreadable],
        "missing_ranks": found.missing_ranks,
        "repeated_ranks": found.repeated_ranks,
        "superseded": found.superseded,
        "collectives": list(map(stall_json, found.stalls)),
    }


def _cohort(cohort: Cohort, usual: list[Digest], name_uses: Counter[str]) -> CohortJson:
    same = cohort.digests
    return {
        "state": same[0].state,
        "signature": same[0].signature,
        "is_outlier": cohort.is_outlier,
        "time": cohort.time,
        "dumps": [digest.path for digest in same],
        "names": [digest.name if name_uses[digest.name] == 1 else digest.path for digest in same],
        "ranks": [digest.rank for digest in same],
        "description": _description(same),
        "differences": [] if same is usual else _differences(same, usual),
    }


def _threads(same: list[Digest], place: str | None) -> str:
    states = {id(digest.presences): digest.presences for digest in same}.values()
    counts = [presence.lanes for state in states for presence in state if presence.place == place]
    most = counted(max(counts), "thread")
    return most if min(counts) == max(counts) else f"{min(counts):,} to {most}"


def _description(same: list[Digest]) -> list[str]:
    first = same[0]
    if first.state == "idle":
        return ["idle, with no kernel on its GPU"]
    places = (f"{_threads(same, at.place)} in {_with_caller(at)}: {_doing(at)}" for at in first.presences)
    return [*first.headlines, *places]


def _is_collective(at: ThreadGroup) -> bool:
    return is_collective_kernel(at.kernel or "")


def _doing(at: ThreadGroup) -> str:
    return "in a collective" if _is_collective(at) else doing(at.activity, at.waiting_on)


def _where(at: ThreadGroup) -> str:
    """Lanes at work share a place with those anywhere in their outermost loop or, with no loop, in their kernel."""
    if at.kernel and _is_collective(at):
        return at.kernel
    return (at.activity in AT_WORK and (at.outer_loop.label if at.outer_loop else at.kernel)) or _own_frame(at)


def _caller(at: ThreadGroup) -> str | None:
    return at.stack[-1].label if at.stack[1:] and _where(at) == _own_frame(at) else None


def _own_frame(at: ThreadGroup) -> str:
    return in_frame(next(iter(at.stack), None))


def _with_caller(at: ThreadGroup) -> str:
    return f"{_where(at)} (from {_caller(at)})" if _caller(at) else _where(at)


def _differences(same: list[Digest], usual: list[Digest]) -> list[str]:
    ours, theirs = same[0].presences, usual[0].presences
    if not ours or not theirs:
        return _description(same)

    def spelt(at: ThreadGroup, others: Sequence[ThreadGroup]) -> str:
        """Adds whatever tells it from another cohort's lanes at the same line."""
        twins = [other for other in others if _where(other) == _where(at)]
        if twins and all(twin.full_name != at.full_name for twin in twins):
            return f"{_where(at)} (kernel {at.full_name})"
        if twins and _caller(at) and all(_caller(twin) != _caller(at) for twin in twins):
            return _with_caller(at)
        return f"{_where(at)} ({_doing(at)})" if twins else _where(at)

    our_places, their_places = ({presence.place for presence in side} for side in (ours, theirs))
    lines = [
        *(f"{_threads(same, at.place)} in {spelt(at, theirs)}" for at in ours if at.place not in their_places),
        *(f"no thread in {spelt(at, ours)}" for at in theirs if at.place not in our_places),
    ]
    return list(dict.fromkeys(lines))
