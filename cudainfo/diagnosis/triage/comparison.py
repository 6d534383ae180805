"""Groups processes that are in the same state, and finds the outliers."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, TypeVar

from cudainfo.diagnosis.triage.channels import Peer, jobs_of
from cudainfo.diagnosis.triage.digests import Digest, Outcome
from cudainfo.diagnosis.triage.findings import Finding, stall_of
from cudainfo.diagnosis.triage.hosts import host_groups
from cudainfo.diagnosis.triage.inputs import natural_order
from cudainfo.diagnosis.triage.places import merged, only_in
from cudainfo.diagnosis.triage.ranks import Ranks
from cudainfo.diagnosis.triage.stalls import find_stalls
from cudainfo.diagnosis.triage.tables import ChannelTable
from cudainfo.model.process import Process
from cudainfo.model.summary import State
from cudainfo.model.triage import Cohort, Doubt, Reason, Triage, Unreadable
from cudainfo.support.grouping import grouped

_LARGEST_JOB = 1 << 20
_T = TypeVar("_T")


def compare(outcomes: Iterable[Outcome], notes: Sequence[Process], ranks: int | None, is_whole_job: bool) -> Triage:
    """Unless it is the whole job, only ranks that have a note or a record can be missing."""
    digests, undumped, unreadable = [], {}, []
    shared: dict[str, dict[object, Any]] = defaultdict(dict)
    for outcome in outcomes:
        if isinstance(outcome, Unreadable):
            unreadable.append(outcome)
        elif outcome.state is None:
            undumped[outcome.process or outcome.path] = _sharing(outcome, shared)
        else:
            digests.append(_sharing(outcome, shared))
    # Workers finish in any order, which must not choose between findings that are equally good.
    digests.sort(key=_by_path)
    current, superseded = _one_for_each_process(digests)
    for digest in current:
        undumped.pop(digest.process or digest.path, None)
    jobs = list(
        jobs_of([Peer(each, each.nccl) for each in (*current, *sorted(undumped.values(), key=_by_path)) if each.nccl])
    )
    numbering, findings = Ranks(jobs), find_stalls(jobs)
    current = list(map(numbering.renumbered, current))
    unreadable = [each if numbering.is_own(each.process) else each._replace(rank=None) for each in unreadable]
    processes = list(filter(numbering.is_own, [*notes, *(digest.process for digest in current if digest.process)]))
    present = {rank for rank in (*(d.rank for d in current), *(u.rank for u in unreadable)) if rank is not None}
    known_ranks = (*(process.rank for process in processes), *(peer.rank for job in jobs for peer in job))
    expected = {rank for rank in known_ranks if rank is not None}
    if is_whole_job and (ranks or present or expected):
        sizes = [numbering.nccl_size, *(process.world_size or 0 for process in processes)]
        # Without a stated size, a few ranks picked out of a job say nothing of the others.
        seen, highest = len(present | expected), max(present | expected, default=-1)
        size = ranks or max([*sizes, highest if seen > 2 and 2 * seen > highest else 0])
        expected |= set(range(min(size, _LARGEST_JOB)))
    holders = Counter(digest.rank for digest in current if digest.process)
    repeated = sorted(rank for rank, count in holders.items() if rank is not None and count > 1)
    cohorts = _cohorts(current, findings)
    return Triage(
        groups=cohorts,
        outliers=[path for cohort in cohorts if cohort.is_outlier for path in cohort.dumps],
        unreadable=sorted(unreadable, key=lambda each: each[:2]),
        missing_ranks=sorted(expected - present),
        repeated_ranks=repeated,
        superseded=sorted(superseded, key=natural_order),
        collectives=list(map(stall_of, findings)),
    )


def _by_path(digest: Digest) -> list[str]:
    return natural_order(digest.path)


def _sharing(digest: Digest, shared: dict[str, dict[object, Any]]) -> Digest:
    """Keeps one copy of the long values that processes have in common. Each field has its own, since 1 equals True."""

    def share(field: str, values: Iterable[_T]) -> tuple[_T, ...]:
        seen, parts = shared[field], shared[f"{field} items"]
        if (found := seen.get(values := tuple(values))) is None:
            found = tuple(map(parts.setdefault, values, values))
            seen[found] = found
        return found

    faults = tuple(
        fault._replace(threads=share("threads", fault.threads)) if isinstance(fault.threads, Sequence) else fault
        for fault in digest.faults
    )
    if nccl := digest.nccl:
        calls = nccl.calls._replace(calls=nccl.calls.calls._replace(kinds=share("kinds", nccl.calls.calls.kinds)))
        nccl = nccl._replace(calls=calls, channels=ChannelTable._make(map(share, ChannelTable._fields, nccl.channels)))
    return digest._replace(places=share("places", digest.places), faults=faults, nccl=nccl)


def _one_for_each_process(digests: list[Digest]) -> tuple[list[Digest], list[str]]:
    """Keeps a process's fault, or else its latest state, and prefers a dump to the summary that was saved of it."""
    replaced = _summaries_of_dumps(digests)
    kept: dict[object, Digest] = {}
    for digest in sorted(digests, key=lambda d: (d.state is State.FAULT, d.time or 0, not d.is_saved, -len(d.path))):
        if digest.path not in replaced:
            # Without a note, a compressed copy is told by its name and its contents.
            copy = (re.sub(r"\.(gz|xz|zst)$", "", digest.path), digest.time, digest.signature)
            kept[digest.process or copy] = digest
    paths = {digest.path for digest in kept.values()}
    return list(kept.values()), [digest.path for digest in digests if digest.path not in paths]


def _summaries_of_dumps(digests: list[Digest]) -> set[str]:
    """Every node may call its dump gpu.nvcudmp, so a dump stands for one saved summary at most."""
    by_name = grouped(((name, each.signature), each) for each in digests if each.is_saved for name in each.origins)
    replaced: set[str] = set()
    for dump in (digest for digest in digests if not digest.is_saved):
        fitting = (
            saved.path
            for saved in by_name[dump.origins[0], dump.signature]
            if saved.path not in replaced
            and saved.time in (None, dump.time)
            and (saved.process == dump.process or None in (saved.process, dump.process))
        )
        replaced.update(list(islice(fitting, 1)))
    return replaced


def _has_stream_wait(digest: Digest) -> bool:
    return bool(digest.nccl and digest.nccl.has_stream_wait)


def _cohorts(digests: list[Digest], findings: list[Finding]) -> list[Cohort]:
    """Faults come first, and then the smallest."""
    by_signature = defaultdict(list)
    blamed = {member.peer.path for found in findings if found.is_blamed for member in found.named}
    is_explained = any(found.doubt in (None, Doubt.TIE) for found in findings)
    behind = {member.peer.path for found in findings if found.reason is Reason.NOT_CALLED for member in found.named}
    in_streams = {d.path for d in digests if d.state is State.IDLE and _has_stream_wait(d)} - behind
    name_uses = Counter(digest.name for digest in digests)
    for digest in sorted(digests, key=lambda d: (d.state is State.FAULT and d.moment, natural_order(d.name), d.path)):
        is_blamed = digest.path in blamed and digest.state is not State.FAULT
        by_signature[digest.signature, is_blamed, digest.path in in_streams].append(digest)
    usual = max(
        by_signature.values(),
        key=lambda same: (same[0].path not in blamed, len(same), same[0].state is State.RUNNING),
        default=[],
    )
    usual_places = merged(digest.places for digest in usual) if usual else []

    def is_outlier(same: list[Digest]) -> bool:
        is_fault, nccl = same[0].state is State.FAULT, same[0].nccl
        # Ranks that wait in NCCL differ by their place in the job, so being few does not make them odd.
        if nccl and not is_fault and (is_explained or nccl.is_in_nccl or any(map(_has_stream_wait, same))):
            return same[0].path in blamed
        return same is not usual and (2 * len(same) <= len(usual) or (is_fault and usual[0].state is not State.FAULT))

    def cohort(same: list[Digest]) -> Cohort:
        first, places = same[0], merged(digest.places for digest in same)
        names = [digest.name if name_uses[digest.name] == 1 else digest.path for digest in same]
        assert first.state
        return Cohort(
            state=first.state,
            signature=first.signature,
            is_outlier=is_outlier(same),
            is_usual=same is usual,
            has_stream_wait=first.path in in_streams,
            time=min((digest.time for digest in same if digest.time), default=None),
            dumps=[digest.path for digest in same],
            names=names,
            ranks=[digest.rank for digest in same],
            faults=first.faults,
            places=places,
            extra_places=only_in(places, usual_places),
            lacking_places=only_in(usual_places, places),
            hosts=host_groups((name, each.host) for name, each in zip(names, same, strict=True) if each.host),
        )

    def importance(same: list[Digest]) -> tuple[bool, float, int]:
        is_fault = same[0].state is State.FAULT
        return not is_fault, same[0].moment if is_fault else 0, len(same)

    return list(map(cohort, sorted(by_signature.values(), key=importance)))
