"""Arranges warps into blocks and grids, and works out which threads they hold."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING

from cudainfo.model import WARP_SIZE, BlockId, Dim3, Focus, Grid, GridStatus, Unavailable, Warp, WarpKey

if TYPE_CHECKING:
    from cudainfo.model.recorded import Call, Capture, Passed


def flatten(index: Dim3, dim: Dim3) -> int:
    return index[0] + dim[0] * (index[1] + dim[1] * index[2])


def unflatten(flat: int, dim: Dim3) -> Dim3:
    return flat % dim[0], flat // dim[0] % dim[1], flat // (dim[0] * dim[1])


def warp_index(warp: Warp, block_dim: Dim3) -> int:
    """Computes the index from threadIdx, since the hardware slot is unrelated to the warp's position in its block."""
    x, y, z = warp.thread_idx
    return (x + block_dim[0] * (y + block_dim[1] * z)) // WARP_SIZE


class ResidentGrid:
    def __init__(self, raw: Grid) -> None:
        self.raw = raw
        self.blocks: list[ResidentBlock] = []
        self.threads_per_block = raw.block_dim[0] * raw.block_dim[1] * raw.block_dim[2]
        self.warps_per_block = -(-self.threads_per_block // WARP_SIZE)


class RecordedGrid(ResidentGrid):
    """A launch that only the recorder knows of."""

    def __init__(self, launch: Call, device: int, number: int | Unavailable) -> None:
        shape = launch.grid_dim, launch.block_dim, launch.cluster_dim
        super().__init__(Grid(device, launch.min_grid_id, None, GridStatus.Pending, *shape, launch.context))
        self.launch = launch
        self.id = number


class QueuedGrid(RecordedGrid):
    """A launch that has not started."""


class FinishedGrid(RecordedGrid):
    """A launch that may have faulted and then ended. For a kernel of a graph, `launch` is the graph's."""

    def __init__(
        self, launch: Call, device: int, entry_pc: int, capture: Capture | None = None, passed: Passed | None = None
    ) -> None:
        if capture:
            launch = launch._replace(grid_dim=capture.grid_dim, block_dim=capture.block_dim, passed=passed)
            launch = launch._replace(is_cooperative=capture.is_cooperative)
        super().__init__(launch, device, Unavailable("the grid had ended, and a dump lists only resident ones"))
        self.raw = self.raw._replace(status=GridStatus.Terminated, entry_pc=entry_pc)
        self.capture = capture


class ResidentBlock:
    __slots__ = ("cluster_dim", "cluster_idx", "cluster_key", "flat_idx", "grid", "idx", "sm", "warps")

    def __init__(self, grid: ResidentGrid, first: Warp) -> None:
        self.grid = grid
        self.sm = first.sm
        self.idx = first.block_idx
        self.flat_idx = flatten(first.block_idx, grid.raw.grid_dim)
        self.cluster_idx, self.cluster_dim, self.cluster_key = first.cluster_idx, first.cluster_dim, first.cluster_key
        self.warps: list[ResidentWarp] = []


class ResidentWarp:
    __slots__ = ("block", "index", "raw")

    def __init__(self, block: ResidentBlock, raw: Warp) -> None:
        self.block = block
        self.raw = raw
        self.index = warp_index(raw, block.grid.raw.block_dim)

    @property
    def launched_mask(self) -> int:
        threads = self.block.grid.threads_per_block - self.index * WARP_SIZE
        return (1 << max(0, min(WARP_SIZE, threads))) - 1

    @property
    def key(self) -> WarpKey:
        return WarpKey(self.raw.device, self.raw.grid_id, self.raw.block_idx, self.index)

    def flat_thread_idx(self, lane: int) -> int | None:
        flat = self.index * WARP_SIZE + lane
        return flat if flat < self.block.grid.threads_per_block else None

    def thread_idx(self, lane: int) -> Dim3 | None:
        flat = self.flat_thread_idx(lane)
        return None if flat is None else unflatten(flat, self.block.grid.raw.block_dim)

    def focus_on(self, lane: int) -> Focus:
        return Focus(self.raw.device, self.raw.sm, self.raw.slot, lane)


def arrange(grids: Iterable[Grid], warps: Iterable[Warp]) -> tuple[list[ResidentGrid], list[Warp]]:
    """Returns the sorted grid/block/warp tree, and the warps whose grid the source does not list."""
    by_id = {grid.key: ResidentGrid(grid) for grid in grids}
    blocks: dict[BlockId, ResidentBlock] = {}
    orphans: list[Warp] = []
    for key, run in groupby(warps, attrgetter("device", "grid_id", "block_idx")):
        members = list(run)
        grid = by_id.get(members[0].grid_key)
        if grid is None:
            orphans += members
            continue
        if key not in blocks:
            blocks[key] = ResidentBlock(grid, members[0])
            grid.blocks.append(blocks[key])
        block = blocks[key]
        block.warps += [ResidentWarp(block, warp) for warp in members]
    for block in blocks.values():
        block.warps.sort(key=attrgetter("index"))
    for grid in by_id.values():
        grid.blocks.sort(key=lambda block: block.flat_idx)
    return [by_id[key] for key in sorted(by_id)], orphans
