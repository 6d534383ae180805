"""Work that has not started: blocks that have no room, and launches that may be queued on an idle GPU."""

from __future__ import annotations

from collections import Counter
from math import prod
from typing import NamedTuple

from cudainfo.analysis.hierarchy import ResidentGrid
from cudainfo.analysis.occupancy.launches import device_of, launch
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.model import Unavailable, known

_MOST_KERNELS = 4


class UnstartedBlocks(NamedTuple):
    """The blocks after a grid's last resident one. That they have not started assumes that blocks start in order."""

    blocks: int
    sms: int
    per_sm: int | None
    """How many blocks fit, if every SM has as many. Else other grids or the clusters' shape may be the obstacle."""
    limiters: tuple[str, ...]
    shared_memory: int | None
    registers: int | None


class QueuedLaunches(NamedTuple):
    most: int
    """The launches that no synchronization has followed. Each has either finished or not started."""
    kernels: list[str | None]
    """Symbols of the latest of them, latest first. None stands for a graph, or a kernel without a recorded name."""


def unstarted_blocks(gpu: Snapshot, grid: ResidentGrid) -> UnstartedBlocks | None:
    """None where the GPU has room, so that absent blocks are likely to have finished."""
    count = prod(grid.raw.grid_dim) - 1 - grid.blocks[-1].flat_idx
    if count <= 0 or (device := known(device_of(gpu, grid.raw.device))) is None:
        return None
    needs, on_sm = launch(gpu, grid), Counter(block.sm for block in grid.blocks)
    found = UnstartedBlocks(count, device.sm_count, None, (), known(needs.shared_memory), known(needs.registers))
    ceiling = known(needs.ceiling)
    if ceiling and len(on_sm) == device.sm_count and min(on_sm.values()) >= ceiling.blocks:
        return found._replace(per_sm=ceiling.blocks, limiters=ceiling.limiters)
    neighbours = [other for other in gpu.grids if other.raw.device == device.id and other.blocks]
    busy = {block.sm for other in neighbours for block in other.blocks}
    has_no_gap = len(grid.blocks) == grid.blocks[-1].flat_idx + 1
    if prod(known(grid.raw.cluster_dim) or (1,)) > 1:
        # A cluster needs SMs of one GPC, so some stay empty.
        is_crowded = 2 * len(busy) > device.sm_count
    else:
        is_crowded = len(neighbours) > 1 and len(busy) == device.sm_count
    return found if has_no_gap and is_crowded else None


def queued_launches(gpu: Snapshot) -> QueuedLaunches | Unavailable:
    """For a GPU with no resident grid, where nothing shows how far a stream has got."""
    if isinstance(recorded := gpu.recorded, Unavailable):
        return recorded
    queues = recorded.queues
    latest = list(dict.fromkeys(call.kernel for call in reversed(queues.launches)))[:_MOST_KERNELS]
    unfinished = {call.kernel for call in queues.unfinished}
    return QueuedLaunches(queues.undecided, [name for name in latest if name in unfinished])
