"""Numbers the processes of a job by NCCL's ranks, where their launcher's variables do not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from math import inf

from cudainfo.diagnosis.triage.channels import Peer
from cudainfo.diagnosis.triage.digests import Digest, file_name
from cudainfo.model.process import Process
from cudainfo.model.summary import Summary


class Ranks:
    """Workers that a task spawns have no rank in their variables, or all inherit the task's."""

    def __init__(self, jobs: Sequence[Sequence[Peer]]) -> None:
        """Gives the peers their ranks and names."""
        self.nccl_size = 0
        """Of the largest job whose ranks are all NCCL's."""
        self._inherited_sizes: set[int | None] = set()
        self._peers = {peer.path: peer for job in jobs for peer in job}
        subgroups = _concurrent(jobs)
        for at, job in enumerate(jobs):
            self._number(job, is_subgroup=at in subgroups)

    def _number(self, job: Sequence[Peer], is_subgroup: bool) -> None:
        size, by_nccl = _in_common_communicator(job)
        stated = Counter(peer.rank for peer in job if peer.rank is not None)
        agrees = bool(by_nccl) and all(peer.rank in (None, by_nccl[peer]) for peer in job)
        repeated = set() if agrees else {rank for rank, count in stated.items() if count > 1}
        inherited = [p for p in job if p.rank in repeated or (p.process and 0 < (p.process.world_size or 0) < size)]
        self._inherited_sizes.update(peer.process.world_size for peer in inherited if peer.process)
        if (inherited or not stated) and is_subgroup:
            # NCCL's ranks count from 0 in each subgroup, and so are not those of the job.
            inherited, by_nccl = list(job), {}
        elif inherited or not stated:
            self.nccl_size = max(self.nccl_size, size)
        for peer in job if by_nccl and (agrees or inherited) else inherited:
            if (rank := by_nccl.get(peer)) != peer.rank:
                peer.rank, peer.name = rank, file_name(peer.path) if rank is None else f"rank{rank}"

    def is_own(self, process: Process | None) -> bool:
        """Whether the rank in a note is the process's own, and not that of a task with several workers."""
        return not process or not (
            process.world_size in self._inherited_sizes or (process.world_size or 0) < self.nccl_size
        )

    def renumbered(self, digest: Digest) -> Digest:
        if peer := self._peers.get(digest.path):
            return digest if peer.rank == digest.rank else digest._replace(rank=peer.rank, name=peer.name)
        return digest if self.is_own(digest.process) else digest._replace(rank=None, name=file_name(digest.path))


def with_rank(summary: Summary, rank: int | None) -> Summary:
    """Gives a summary's process the rank that triage found for it."""
    return summary._replace(process=summary.process and summary.process._replace(rank=rank))


def _concurrent(jobs: Sequence[Sequence[Peer]]) -> set[int]:
    """The indices of those that ran at the same time as another, as subgroups do that no communicator connects."""
    spans = {}
    for at, job in enumerate(jobs):
        starts = [peer.process.started for peer in job if peer.process and peer.process.started]
        ends = [end for peer in job if (end := peer.time or peer.nccl.ended or peer.nccl.calls.last_time)]
        if starts and ends and any(size > 1 for peer in job for size in peer.channels.size):
            # A start is rounded down to its second.
            spans[at] = min(starts) + 1, max(ends)
    found, longest, reach = set(), 0, -inf
    for at, (start, end) in sorted(spans.items(), key=lambda item: item[1]):
        if start < min(end, reach):
            found |= {at, longest}
        if start < end > reach:
            longest, reach = at, end
    return found


def _in_common_communicator(job: Sequence[Peer]) -> tuple[int, dict[Peer, int]]:
    """Returns the size of the largest communicator that all have joined, and their ranks in it."""
    shared = frozenset.intersection(*(peer.communicators for peer in job))
    size, ranks = 0, {}
    for peer in job:
        rows, table = sorted(row for each in shared for row in peer.rows[each]), peer.channels
        largest = max(rows, key=table.size.__getitem__, default=None)
        if peer.has_several_ranks or largest is None or table.size[largest] < 2:
            return 0, {}
        size, ranks[peer] = table.size[largest], table.rank[largest]
    return size, ranks
