"""Describes who waits for whom, once for all the warps, blocks or clusters in which that is the same."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, reduce
from itertools import groupby
from operator import attrgetter, or_

from cudainfo.analysis.faults import clusters
from cudainfo.analysis.hierarchy import ResidentBlock, ResidentGrid, ResidentWarp
from cudainfo.analysis.lane_locations import LaneLocation, LaneLocator
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.waits.graph import Edge
from cudainfo.diagnosis.summary.deadlocks import ClosedWaits, Deadlocks
from cudainfo.diagnosis.summary.groups import KernelName
from cudainfo.diagnosis.summary.row_queries import in_blocks, rows_where
from cudainfo.diagnosis.summary.waits import WaitFinding, lanes_in, position_of, waits_for_own_warp
from cudainfo.model import WARP_SIZE, Certainty
from cudainfo.model.summary.hangs import (
    Deadlock,
    DeadlockMembers,
    MbarrierName,
    Position,
    Scope,
    ThreadSet,
    Unit,
    Wait,
    Waiters,
    WarpSync,
)
from cudainfo.model.summary.parts import RowQuery
from cudainfo.model.waits import WaitKind


class WaitDescriber:
    def __init__(self, gpu: Snapshot, locator: LaneLocator, proofs: Deadlocks) -> None:
        self._gpu, self._locator, self._proofs = gpu, locator, proofs
        self._needs_transfer = set(map(id, proofs.unless_in_flight))
        self._position = cache(position_of)

    def waits(self, by_grid: dict[ResidentGrid, list[WaitFinding]]) -> list[Wait]:
        """The proved ones come first."""
        found = [wait for grid, findings in by_grid.items() for wait in self._of_grid(grid, findings)]
        return sorted(found, key=lambda wait: wait.waiting_on.certainty is Certainty.LIKELY)

    def _of_grid(self, grid: ResidentGrid, findings: list[WaitFinding]) -> Iterable[Wait]:
        alike: dict[object, list[tuple[Waiters, WaitFinding]]] = defaultdict(list)
        for wait in findings:
            who = self._waiters(wait)
            unplaced = who._replace(
                scope=Scope(who.scope.unit, 1, (0, 0, 0), None),
                waiting=_anywhere(who.waiting, in_any_warp=bool(wait.sync)),
                awaited=_anywhere(who.awaited, in_any_warp=bool(wait.sync)),
            )
            alike[unplaced, wait.waiting_on, wait.mbarrier, wait.sync, wait.registers].append((who, wait))
        for same in sorted(alike.values(), key=lambda same: (bool(same[0][1].sync), -len(same))):
            who, wait = same[0]
            yield Wait(
                kernel=KernelName.of(self._gpu.kernel(grid)).short,
                waiting_on=wait.waiting_on,
                who=who._replace(scope=who.scope._replace(units=len(same))),
                is_passing=who.others_are_at_work and wait.waiting_on.certainty is Certainty.LIKELY,
                rows=self._rows([block for _, each in same for block in each.blocks]),
                mbarrier=wait.mbarrier and wait.mbarrier.state,
                warp_sync=wait.sync,
                registers=wait.registers,
            )

    def deadlocks(self) -> list[Deadlock]:
        alike: dict[object, list[tuple[list[ThreadSet], ClosedWaits]]] = defaultdict(list)
        for closed in self._proofs.proved:
            held = [each for wait in closed.waits for each in self._waiting(wait, len(closed.blocks) > 1)]
            alike[closed.blocks[0].grid, _anywhere(held)].append((held, closed))
        found = []
        for same in sorted(alike.values(), key=len, reverse=True):
            (held, first), blocks = same[0], [block for _, closed in same for block in closed.blocks]
            scope = _scope(Unit.CLUSTER if len(first.blocks) > 1 else Unit.BLOCK, blocks[0], len(same))
            kernel = KernelName.of(self._gpu.kernel(blocks[0].grid))
            who = DeadlockMembers(scope, held, self._proofs.is_complete)
            found.append(Deadlock(kernel.short, len(blocks), who, self._rows(blocks)))
        return found

    def _rows(self, blocks: Sequence[ResidentBlock]) -> RowQuery:
        return rows_where("warps", in_blocks(self._gpu, blocks))

    def _waiters(self, wait: WaitFinding) -> Waiters:
        block, kind = wait.blocks[0], wait.waiting_on.barrier.kind
        unit = Unit.WARP if wait.sync else Unit.CLUSTER if kind is WaitKind.CLUSTER else Unit.BLOCK
        who = Waiters(_scope(unit, block), self._waiting(wait, unit is Unit.CLUSTER))
        if wait.sync:
            return who._replace(awaited=self._awaited_lanes(wait.warps[0], wait.sync))
        if wait.mbarrier:
            return who._replace(exited=_exited(block), needs_transfer=id(wait) in self._needs_transfer)
        if wait.edge and unit is Unit.CLUSTER:
            late = groupby(wait.edge.absent, attrgetter("block"))
            return who._replace(awaited=[_in_cluster(each, at) for at, warps in late for each in self._absent(warps)])
        return self._at_block_barrier(who, wait, wait.edge) if wait.edge else who

    def _at_block_barrier(self, who: Waiters, wait: WaitFinding, edge: Edge) -> Waiters:
        block = wait.blocks[0]
        who = who._replace(exited=_exited(block), allows_for_exits=wait.threads == 0)
        if wait.threads and wait.threads < block.grid.threads_per_block:
            who = who._replace(needs=wait.threads, arrived=len(edge.arrived) * WARP_SIZE)
            if any(lanes.location.is_at_work for other in edge.absent for lanes in self._locator.groups(other)):
                return who._replace(others_are_at_work=True)
        return who._replace(awaited=self._absent(edge.absent))

    def _waiting(self, wait: WaitFinding, is_in_cluster: bool) -> list[ThreadSet]:
        positions = (self._own_position(wait),)
        lanes = sum(lanes.mask for _, lanes in lanes_in(self._locator, wait)) if wait.sync else None
        by_block = groupby(wait.warps, attrgetter("block"))
        sets = ((ThreadSet(tuple(warp.index for warp in warps), positions, lanes), block) for block, warps in by_block)
        return [_in_cluster(each, block) if is_in_cluster else each for each, block in sets]

    def _own_position(self, wait: WaitFinding) -> Position:
        if wait.mbarrier is None:
            return self._position(wait.location)._replace(operation=wait.sync and wait.sync.operation)
        test, _, variable, is_in_helper = wait.mbarrier
        return self._position(wait.location, is_in_helper)._replace(mbarrier=test and MbarrierName(*test, variable))

    def _absent(self, warps: Iterable[ResidentWarp]) -> list[ThreadSet]:
        """What each warp is doing instead of arriving. Lanes that wait for their own warp are not the obstacle."""
        alike: dict[tuple[tuple[LaneLocation, ...], int | None], list[int]] = defaultdict(list)
        for warp in warps:
            groups = self._locator.groups(warp)
            free = [lanes for lanes in groups if not waits_for_own_warp(lanes)] or groups
            locations = sorted(dict.fromkeys(lanes.location for lanes in free), key=attrgetter("is_at_work"))
            mask = sum(lanes.mask for lanes in free) if len(free) < len(groups) else None
            alike[tuple(locations), mask].append(warp.index)
        return [
            ThreadSet(tuple(indices), tuple(map(self._position, locations)), mask)
            for (locations, mask), indices in alike.items()
        ]

    def _awaited_lanes(self, warp: ResidentWarp, sync: WarpSync) -> list[ThreadSet]:
        """Without a mask, as at a reconvergence, those are the lanes that do not wait themselves."""
        groups, awaited = self._locator.groups(warp), defaultdict[LaneLocation, int](int)
        needed = reduce(or_, (masks.needed for masks in sync.masks), 0)
        needed = needed or sum(lanes.mask for lanes in groups if not waits_for_own_warp(lanes))
        for lanes in groups:
            awaited[lanes.location] |= lanes.mask & needed
        return [ThreadSet((warp.index,), (self._position(at),), mask) for at, mask in awaited.items() if mask]


def _scope(unit: Unit, block: ResidentBlock, count: int = 1) -> Scope:
    return Scope(unit, count, block.idx, block.cluster_idx)


def _in_cluster(threads: ThreadSet, block: ResidentBlock) -> ThreadSet:
    ranks = clusters.members(block)
    return threads._replace(rank=ranks.index(block.idx) if block.idx in ranks else None, block=block.idx)


def _anywhere(sets: Sequence[ThreadSet], in_any_warp: bool = False) -> tuple[ThreadSet, ...]:
    """What is the same in every block or cluster that has these threads."""
    return tuple(each._replace(warps=() if in_any_warp else each.warps, block=None) for each in sets)


def _exited(block: ResidentBlock) -> tuple[int, ...]:
    return tuple(sorted(set(range(block.grid.warps_per_block)) - {warp.index for warp in block.warps}))
