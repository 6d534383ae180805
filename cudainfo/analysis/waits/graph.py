"""The wait graph: for each warp at a barrier, the warps that have arrived there and those that have not."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from cudainfo.analysis.hierarchy import ResidentBlock, ResidentGrid, ResidentWarp
from cudainfo.model.waits import Barrier, WaitKind
from cudainfo.support.grouping import grouped


class Edge(NamedTuple):
    arrived: list[ResidentWarp]
    absent: list[ResidentWarp]


class WaitGraph:
    def __init__(self, arrivals: Mapping[ResidentWarp, Barrier]) -> None:
        self._arrivals = arrivals
        self._clusters = cache(clusters_of)

    def edge(self, waiter: ResidentWarp) -> Edge:
        barrier, block, edge = self._arrivals[waiter], waiter.block, Edge([], [])
        spans_cluster = barrier.kind is WaitKind.CLUSTER and block.cluster_key is not None
        for member in self._clusters(block.grid)[block.cluster_key] if spans_cluster else [block]:
            for warp in member.warps:
                (edge.arrived if self._arrivals.get(warp) == barrier else edge.absent).append(warp)
        return edge


def clusters_of(grid: ResidentGrid) -> dict[object, list[ResidentBlock]]:
    return grouped((block.cluster_key, block) for block in grid.blocks if block.cluster_key is not None)
