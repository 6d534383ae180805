"""Work that has not started: blocks that have no room, and launches that may be queued on an idle GPU."""

from __future__ import annotations

from collections import Counter
from math import prod

from cudainfo.analysis.hierarchy import ResidentGrid
from cudainfo.analysis.lane_locations import LaneLocator
from cudainfo.analysis.occupancy.launches import device_of, launch
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.names import short_name
from cudainfo.model import Unavailable, known
from cudainfo.model.summary.hangs import Queued, Unstarted
from cudainfo.model.waits import Activity

_MOST_KERNELS = 4


def unstarted_blocks(gpu: Snapshot, locator: LaneLocator, grid: ResidentGrid) -> Unstarted | None:
    """For a grid that polls, and whose every warp waits or polls. In any other, room will be made."""
    warps = (warp for block in grid.blocks for warp in block.warps)
    activities = {lanes.location.activity for warp in warps for lanes in locator.groups(warp)}
    return _without_room(gpu, grid) if activities - {Activity.WAITING} == {Activity.POLLING} else None


def _without_room(gpu: Snapshot, grid: ResidentGrid) -> Unstarted | None:
    """None where the GPU has room, so that absent blocks are likely to have finished."""
    count = prod(grid.raw.grid_dim) - 1 - grid.blocks[-1].flat_idx
    if count <= 0 or (device := known(device_of(gpu, grid.raw.device))) is None:
        return None
    needs, on_sm = launch(gpu, grid), Counter(block.sm for block in grid.blocks)
    found = Unstarted(count, device.sm_count, None, (), known(needs.shared_memory), known(needs.registers))
    ceiling = known(needs.ceiling)
    if ceiling and len(on_sm) == device.sm_count and min(on_sm.values()) >= ceiling.blocks:
        return found._replace(per_sm=ceiling.blocks, limited_by=ceiling.limiters)
    neighbours = [other for other in gpu.grids if other.raw.device == device.id and other.blocks]
    busy = {block.sm for other in neighbours for block in other.blocks}
    has_no_gap = len(grid.blocks) == grid.blocks[-1].flat_idx + 1
    if prod(known(grid.raw.cluster_dim) or (1,)) > 1:
        # A cluster needs SMs of one GPC, so some stay empty.
        is_crowded = 2 * len(busy) > device.sm_count
    else:
        is_crowded = len(neighbours) > 1 and len(busy) == device.sm_count
    return found if has_no_gap and is_crowded else None


def queued_launches(gpu: Snapshot) -> Queued:
    """For a GPU with no resident grid, where nothing shows how far a stream has got."""
    if isinstance(recorded := gpu.recorded, Unavailable):
        return Queued(recorded)
    queues = recorded.queues
    latest = list(dict.fromkeys(call.kernel for call in reversed(queues.launches)))[:_MOST_KERNELS]
    unfinished = {call.kernel for call in queues.unfinished}
    return Queued(queues.undecided, [name and short_name(name) for name in latest if name in unfinished])
