"""Resolves the user's coordinates (--block, --thread, ...) to warps and lanes."""

import operator
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cudainfo.analysis.hierarchy import ResidentBlock, ResidentWarp, flatten
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.names import short_name
from cudainfo.errors import UsageError
from cudainfo.model import WARP_SIZE, Dim3, known
from cudainfo.support.phrases import spell


class Coordinates(NamedTuple):
    device: int | None = None
    grid: int | None = None
    block: Dim3 | None = None
    warp: int | None = None
    thread: Dim3 | None = None

    @property
    def are_given(self) -> bool:
        return any(part is not None for part in self)


def as_dim3(value: int | str | Sequence[int]) -> Dim3:
    """Parses 3, (3, 1) or text such as "(3,1,0)". Raises ValueError."""
    parts = re.split(r"\s*,\s*|\s+", value.strip().strip("()[]{}").strip()) if isinstance(value, str) else value
    words = list(map(str, parts if isinstance(parts, Iterable) else [parts]))
    if not 0 < len(words) <= 3 or not all(word.isdecimal() for word in words):
        raise ValueError(f"{value!r} is not X, X,Y or X,Y,Z")
    x, y, z, *_ = (*map(int, words), 0, 0)
    return x, y, z


def find_lane(snapshot: Snapshot, wanted: Coordinates) -> tuple[ResidentWarp, int]:
    """Omitted coordinates default to the focus block if it matches, and otherwise to the first match."""
    block = _find_block(snapshot, wanted)
    index, lane = wanted.warp, None
    if wanted.thread is not None:
        dim = block.grid.raw.block_dim
        flat = flatten(wanted.thread, dim)
        index, lane = divmod(flat, WARP_SIZE)
        # The lanes after a block's last thread exist, as Not Launched, but have no coordinates.
        if any(part >= size for part, size in zip(wanted.thread, dim, strict=True)):
            cause = f"Thread {spell(wanted.thread)} is Not Launched, since blockDim is {spell(dim)}"
            raise UsageError(cause, "pick a thread inside the block")
    warp = next((warp for warp in block.warps if index in (None, warp.index)), None)
    if warp is None:
        assert index is not None
        state = "has Exited" if 0 <= index < block.grid.warps_per_block else "is Not Launched"
        resident = ", ".join(str(warp.index) for warp in block.warps)
        raise UsageError(f"Warp {index} of block {spell(block.idx)} {state}", f"pick a thread of warp {resident}")
    return warp, warp.raw.lead_lane if lane is None else lane


def find_warps(snapshot: Snapshot, wanted: Coordinates, indices: Sequence[int]) -> list[ResidentWarp]:
    """Returns the selected warps of a block or, with no warp or thread given, all warps of the matching blocks."""
    if indices:
        return [find_lane(snapshot, wanted._replace(warp=index))[0] for index in dict.fromkeys(indices)]
    if wanted.thread is not None:
        return [find_lane(snapshot, wanted)[0]]
    blocks = _matching_blocks(snapshot, wanted) if wanted.block is None else [_find_block(snapshot, wanted)]
    return [warp for block in blocks for warp in block.warps]


def _matching_blocks(snapshot: Snapshot, wanted: Coordinates) -> list[ResidentBlock]:
    blocks = [
        block
        for block in snapshot.blocks
        if wanted.device in (None, block.grid.raw.device)
        and wanted.grid in (None, block.grid.raw.id)
        and wanted.block in (None, block.idx)
    ]
    if not blocks:
        parts = (
            f" {spell(wanted.block)}" if wanted.block else "",
            "" if wanted.grid is None else f" of grid {wanted.grid}",
            "" if wanted.device is None else f" on device {wanted.device}",
        )
        raise _not_resident(snapshot, wanted, f"No block{''.join(parts)} is resident")
    return blocks


def _not_resident(snapshot: Snapshot, wanted: Coordinates, cause: str) -> UsageError:
    """Blocks tend to start in the order of their flat indices, but nothing promises that."""
    remedy = "`cudainfo blocks` lists the ones that are"
    grids = [
        grid
        for grid in snapshot.grids
        if grid.blocks and wanted.device in (None, grid.raw.device) and wanted.grid in (None, grid.raw.id)
    ]
    if wanted.block is None or not grids:
        return UsageError(cause, remedy)
    focused = snapshot.focus_warp and snapshot.focus_warp.block.grid
    holders = [grid for grid in grids if all(map(operator.lt, wanted.block, grid.raw.grid_dim))]
    grid = min(holders or grids, key=lambda grid: grid is not focused)
    if not holders:
        return UsageError(f"{cause}, and grid {grid.raw.id} has only {spell(grid.raw.grid_dim)}", remedy)
    is_past = flatten(wanted.block, grid.raw.grid_dim) < grid.blocks[-1].flat_idx
    kernel = known(snapshot.kernel(grid))
    name = short_name(kernel.function.name).rpartition("::")[2] if kernel else "KERNEL"
    state = "has likely finished" if is_past else "is likely still to come"
    return UsageError(
        f"{cause}: in grid {grid.raw.id} it {state}, if blocks start in order",
        f"`cudainfo break {name} --block {','.join(map(str, wanted.block))}` stops in it"
        + (" in a later launch or run" if is_past or not snapshot.is_live else ""),
    )


def _find_block(snapshot: Snapshot, wanted: Coordinates) -> ResidentBlock:
    blocks = _matching_blocks(snapshot, wanted)
    if wanted.block is None and snapshot.focus_warp and snapshot.focus_warp.block in blocks:
        return snapshot.focus_warp.block
    grids = list(dict.fromkeys(block.grid.raw.key for block in blocks))
    if len(grids) > 1 and (wanted.block is not None or wanted.grid is not None):
        one_device = len({device for device, _ in grids}) == 1
        options = [f"--grid {grid}" if one_device else f"--device {device} --grid {grid}" for device, grid in grids]
        raise UsageError(f"Those coordinates match {len(grids)} grids", f"add {' or '.join(options)}")
    return blocks[0]
