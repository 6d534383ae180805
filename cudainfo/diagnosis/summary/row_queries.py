"""Writes the filters that select the rows behind a finding."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from itertools import groupby

from cudainfo.analysis.hierarchy import ResidentBlock, ResidentGrid, ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.model.summary.parts import RowQuery

_MOST_RUNS = 12


def rows_where(page: str, *conditions: str) -> RowQuery:
    return RowQuery(page, _all_of(*conditions))


def _all_of(*conditions: str) -> str:
    return " && ".join(filter(None, conditions))


def in_grids(gpu: Snapshot, grids: Collection[ResidentGrid]) -> str:
    busy = [grid.raw for grid in gpu.grids if grid.blocks]
    devices = among("Device", {grid.raw.device for grid in grids}, (grid.device for grid in busy))
    return _all_of(devices, among("GridID", {grid.raw.id for grid in grids}, (grid.id for grid in busy)))


def in_blocks(gpu: Snapshot, blocks: Collection[ResidentBlock]) -> str:
    """The blocks must be of one grid."""
    grid = next(iter(blocks)).grid
    chosen = among("FlatBlockIdx", {block.flat_idx for block in blocks}, (block.flat_idx for block in grid.blocks))
    return _all_of(in_grids(gpu, [grid]), chosen)


def exactly(gpu: Snapshot, warps: Sequence[ResidentWarp]) -> RowQuery:
    """The shortest filter that selects just these warps of one grid."""
    grid, pcs = warps[0].block.grid, {warp.raw.pc for warp in warps}
    blocks, indices = {warp.block for warp in warps}, {warp.index for warp in warps}
    size, everyone = grid.warps_per_block, [warp for block in grid.blocks for warp in block.warps]
    if sum(warp.block in blocks and warp.index in indices for warp in everyone) == len(warps):
        return rows_where("warps", in_blocks(gpu, blocks), among("WarpIndex", indices, range(size)))
    if sum(warp.raw.pc in pcs for warp in everyone) == len(warps):
        return rows_where("warps", in_grids(gpu, [grid]), among("PC", pcs, (warp.raw.pc for warp in everyone), "#x"))
    chosen, present = ({warp.block.flat_idx * size + warp.index for warp in some} for some in (warps, everyone))
    return rows_where("warps", in_grids(gpu, [grid]), among(f"FlatBlockIdx * {size} + WarpIndex", chosen, present))


def among(column: str, chosen: Collection[int], present: Iterable[int], form: str = "d") -> str:
    """A short condition that holds for the chosen values and for no other that is present; empty for all of them."""
    values = sorted(set(present))
    runs = [(is_chosen, list(run)) for is_chosen, run in groupby(values, chosen.__contains__)]
    if len(runs) == 1:
        return ""
    # Every nth value, such as the blocks of one rank in their clusters.
    if len(runs) > _MOST_RUNS and values[0] >= 0 and column.isalpha():
        first, second = sorted(chosen)[:2]
        if all((value in chosen) == ((value - first) % (second - first) == 0) for value in values):
            return f"{column} % {second - first} == {first % (second - first)}"
    singles = [format(value, form) for is_chosen, run in runs if is_chosen and len(run) < 4 for value in run]
    terms = [
        f"{column} >= {run[0]:{form}} && {column} <= {run[-1]:{form}}"
        for is_chosen, run in runs
        if is_chosen and len(run) >= 4
    ]
    if singles:
        terms.append(f"{column} == {singles[0]}" if len(singles) == 1 else f"{column} in ({', '.join(singles)})")
    return terms[0] if len(terms) == 1 else f"({' || '.join(terms)})"
