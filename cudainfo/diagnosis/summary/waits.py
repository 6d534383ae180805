"""Finds who waits for whom in each block, cluster and warp."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cudainfo.analysis.hierarchy import ResidentBlock, ResidentGrid, ResidentWarp
from cudainfo.analysis.lane_locations import LaneGroup, LaneLocation, LaneLocator
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.waits.graph import Edge, WaitGraph, clusters_of
from cudainfo.analysis.waits.kinds import Barrier, Wait, WaitingOn, WaitKind
from cudainfo.analysis.waits.mbarrier_states import MbarrierState, mbarrier_state
from cudainfo.model import Unavailable


class WaitFinding(NamedTuple):
    """Lanes at one location that wait for one thing. Which optional fields are set depends on the barrier's kind."""

    waiting_on: WaitingOn
    location: LaneLocation
    warps: list[ResidentWarp]
    blocks: Sequence[ResidentBlock]
    edge: Edge | None = None
    threads: int | None = None
    """How many a block barrier waits for; 0 for the whole block."""
    mbarrier: MbarrierState | Unavailable | None = None


def waits_for_own_warp(lanes: LaneGroup) -> bool:
    return isinstance(lanes.wait, Wait) and lanes.wait.kind is WaitKind.WARP


class WaitFinder:
    def __init__(self, gpu: Snapshot, locator: LaneLocator) -> None:
        self._gpu, self._locator = gpu, locator
        self._waiting: dict[ResidentWarp, tuple[LaneLocation, Wait]] = {}
        arrivals: dict[ResidentWarp, Barrier] = {}
        for warp in gpu.warps:
            for _, _, location, wait in locator.groups(warp):
                if location.waiting_on and isinstance(wait, Wait) and wait.kind is not WaitKind.WARP:
                    self._waiting[warp], arrivals[warp] = (location, wait), location.waiting_on.barrier
        self._graph = WaitGraph(arrivals)

    def in_grid(self, grid: ResidentGrid) -> Iterator[WaitFinding]:
        for block in grid.blocks:
            for found in self._by_location([block]):
                first, kind = found.warps[0], found.waiting_on.barrier.kind
                if kind is WaitKind.BLOCK:
                    threads = self._gpu.waits.barrier_operands(first, self._waiting[first][1]).threads
                    yield found._replace(edge=self._graph.edge(first), threads=threads)
                elif kind is WaitKind.MBARRIER:
                    yield from self._by_mbarrier(found)
            yield from self._within_warps(block)
        for blocks in clusters_of(grid).values():
            for found in self._by_location(blocks):
                if found.waiting_on.barrier.kind is WaitKind.CLUSTER:
                    yield found._replace(edge=self._graph.edge(found.warps[0]))

    def _by_location(self, blocks: Sequence[ResidentBlock]) -> list[WaitFinding]:
        waiters = defaultdict(list)
        for block in blocks:
            for warp in block.warps:
                if waiting := self._waiting.get(warp):
                    waiters[waiting[0]].append(warp)
        return [WaitFinding(at.waiting_on, at, warps, blocks) for at, warps in waiters.items() if at.waiting_on]

    def _by_mbarrier(self, found: WaitFinding) -> Iterable[WaitFinding]:
        waiters = defaultdict(list)
        for warp in found.warps:
            wait = self._waiting[warp][1]
            around = self._locator.innermost(warp.raw.device, [wait.pc])
            waiters[mbarrier_state(self._gpu.source, warp.raw, wait, around.loop if around else None)].append(warp)
        return (found._replace(warps=warps, mbarrier=state) for state, warps in waiters.items())

    def _within_warps(self, block: ResidentBlock) -> Iterator[WaitFinding]:
        for warp in block.warps:
            if len(groups := self._locator.groups(warp)) > 1:
                held = dict.fromkeys(lanes.location for lanes in groups if waits_for_own_warp(lanes))
                yield from (WaitFinding(at.waiting_on, at, [warp], [block]) for at in held if at.waiting_on)
