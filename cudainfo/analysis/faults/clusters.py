"""Explains cluster faults, which the hardware reports for a whole block, without an instruction or a target."""

from __future__ import annotations

from itertools import product

from cudainfo.analysis.code import CodeMap
from cudainfo.analysis.hierarchy import ResidentBlock, ResidentWarp
from cudainfo.model import Dim3, Source, Unavailable
from cudainfo.sass.accesses import may_reach_other_blocks
from cudainfo.sass.cfg import reachable


def members(block: ResidentBlock) -> list[Dim3]:
    """The blocks of its cluster in the order of their ranks, resident or not."""
    if (dim := block.cluster_dim) is None:
        return []
    spans = [range(at - at % size, at - at % size + size) for at, size in zip(block.idx, dim, strict=True)]
    return [(x, y, z) for z, y, x in product(*reversed(spans))]


def missing_blocks(source: Source, warp: ResidentWarp) -> list[Dim3]:
    """The target block that the driver names, or else every block of the cluster that is not resident."""
    if (target := source.cluster_fault_target(warp.raw)) is not None:
        return [target]
    resident = {block.idx for block in warp.block.grid.blocks}
    return [index for index in members(warp.block) if index not in resident]


def earlier_remote_accesses(code: CodeMap, warp: ResidentWarp) -> list[int]:
    """The PCs in the warp's function that may have accessed another block's shared memory, latest first."""
    cfg = code.cfg(warp.raw.device, warp.raw.pc)
    if isinstance(cfg, Unavailable):
        return []
    earlier = reachable(warp.raw.pc, cfg.predecessors)
    found = (pc for pc in earlier if may_reach_other_blocks(cfg.at(pc)))
    return sorted(found, key=lambda pc: (pc > warp.raw.pc, -pc))
