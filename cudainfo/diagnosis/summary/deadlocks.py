"""Proves deadlocks: sets of waits that only lanes held in those same waits could end.

It starts from all proved waits of a block or cluster, and drops each that a lane outside the set could end, until
none is left to drop. Polling loops never count, since the host, a copy or another block may write what they read.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cudainfo.analysis.hierarchy import ResidentBlock, ResidentGrid, ResidentWarp
from cudainfo.analysis.lane_locations import LaneLocator
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.waits.graph import clusters_of
from cudainfo.diagnosis.summary.waits import WaitFinding, lanes_in
from cudainfo.model import WARP_SIZE, Certainty, Unavailable, known
from cudainfo.model.waits import WaitKind
from cudainfo.support.grouping import grouped

_MOST_WARPS, _MOST_LIVE_WARPS = 512, 32
"""Each lane at an mbarrier is read, which takes a debugger half a millisecond. One deadlock is proof enough."""


class ClosedWaits(NamedTuple):
    blocks: Sequence[ResidentBlock]
    """One block, or those of a cluster."""
    waits: list[WaitFinding]


class Deadlocks(NamedTuple):
    proved: list[ClosedWaits]
    unless_in_flight: list[WaitFinding]
    """Waits on mbarriers that no thread can end, but an asynchronous copy or arrival could."""
    is_complete: bool


def find_deadlocks(gpu: Snapshot, locator: LaneLocator, waits: dict[ResidentGrid, list[WaitFinding]]) -> Deadlocks:
    found, proofs = Deadlocks([], [], True), None
    for blocks, candidates in _by_cluster(waits):
        # Warps that all wait at one barrier wait for others. That is the usual state of a full GPU's blocks.
        is_one_barrier = len(candidates) == 1 and candidates[0].edge
        if is_one_barrier or not (closed := _closed(locator, blocks, candidates)):
            continue
        # Most snapshots have no closed set, and do without the modules of the proofs.
        from cudainfo.diagnosis.summary.wait_proofs import WaitProofs

        proofs = proofs or WaitProofs(gpu, locator)
        if proofs.warps_read > (_MOST_LIVE_WARPS if gpu.is_live else _MOST_WARPS):
            return found._replace(is_complete=False)
        closed = _closed(locator, blocks, [held for wait in closed if (held := proofs.narrowed(wait))])
        certain = _closed(locator, blocks, [wait for wait in closed if not proofs.may_end_by_itself(wait)])
        if certain:
            found.proved.append(ClosedWaits(blocks, certain))
        found.unless_in_flight.extend(wait for wait in closed if wait.mbarrier and proofs.may_end_by_itself(wait))
    return found


def _by_cluster(
    waits: dict[ResidentGrid, list[WaitFinding]],
) -> Iterator[tuple[Sequence[ResidentBlock], list[WaitFinding]]]:
    """Each cluster, or block outside one, with its proved waits."""
    for grid, findings in waits.items():
        clusters = clusters_of(grid)
        proved = (wait for wait in findings if wait.waiting_on.certainty is Certainty.PROVED)
        by_first_block = grouped((clusters.get(wait.blocks[0].cluster_key, wait.blocks)[0], wait) for wait in proved)
        yield from ((clusters.get(block.cluster_key, [block]), some) for block, some in by_first_block.items())


def _closed(locator: LaneLocator, blocks: Sequence[ResidentBlock], waits: list[WaitFinding]) -> list[WaitFinding]:
    """The largest subset of the waits that no lane outside it can end."""
    while waits:
        held: dict[ResidentWarp, int] = defaultdict(int)
        for warp, lanes in (member for wait in waits for member in lanes_in(locator, wait)):
            held[warp] |= lanes.mask
        whole = {warp for warp, mask in held.items() if mask == warp.raw.valid_mask}
        left = [wait for wait in waits if _needs_held_lanes(wait, blocks, held, whole)]
        if len(left) == len(waits):
            break
        waits = left
    return waits


def _needs_held_lanes(
    wait: WaitFinding, blocks: Sequence[ResidentBlock], held: dict[ResidentWarp, int], whole: set[ResidentWarp]
) -> bool:
    """`held` has the masks of the held lanes, and `whole` the warps that have no others."""
    (kind, number), block = wait.waiting_on.barrier, wait.blocks[0]
    if wait.sync:
        # A reconvergence has no mask until its proof gives it one.
        own = held[wait.warps[0]]
        return bool(own & ~wait.lanes or wait.sync.masks) and all(masks.needed & own for masks in wait.sync.masks)
    if wait.edge and kind is WaitKind.CLUSTER:
        return not whole.isdisjoint(wait.edge.absent)
    if wait.edge and number is not None and wait.threads is not None:
        arrived, absent = wait.edge
        if wait.threads == 0 or wait.threads >= block.grid.threads_per_block:
            return not whole.isdisjoint(absent)
        return bool(absent) and whole.issuperset(absent) and len(arrived) * WARP_SIZE < wait.threads
    if wait.registers:
        return wait.registers.is_short and whole.issuperset(block.warps)
    # Any thread of the cluster can arrive on an mbarrier, so the cluster must be known.
    if wait.mbarrier and known(wait.mbarrier.state) and not isinstance(block.grid.raw.cluster_dim, Unavailable):
        return all(whole.issuperset(member.warps) for member in blocks)
    return False
