"""Groups a snapshot's lanes by their kernel and their location."""

from collections import defaultdict
from typing import NamedTuple

from cudainfo.analysis.code import CodeLocation
from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.lane_locations import LaneGroup, LaneLocation, LaneLocator
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.names import full_name, is_collective_kernel, short_name
from cudainfo.diagnosis.summary import signatures
from cudainfo.model import Unavailable
from cudainfo.model.waits import Activity

Members = list[tuple[ResidentWarp, LaneGroup]]


class KernelName(NamedTuple):
    short: str | None = None
    full: str | None = None

    @classmethod
    def of(cls, kernel: CodeLocation | Unavailable) -> "KernelName":
        if isinstance(kernel, Unavailable):
            return cls()
        return cls(short_name(kernel.function.name), full_name(kernel.function.name))


class ThreadGroup(NamedTuple):
    kernel: KernelName
    location: LaneLocation
    members: Members
    lanes: int
    signature: str | None
    """None for lanes that wait only for warps at work, since that wait comes and goes."""


def thread_groups(gpu: Snapshot, locator: LaneLocator) -> list[ThreadGroup]:
    """The groups that the others may be waiting for come first."""
    by_location: dict[tuple[KernelName, LaneLocation], Members] = defaultdict(list)
    at_work = set()
    for grid in gpu.grids:
        kernel = KernelName.of(gpu.kernel(grid)) if grid.blocks else KernelName()
        for block in grid.blocks:
            for warp in block.warps:
                for lanes in locator.groups(warp):
                    by_location[kernel, lanes.location].append((warp, lanes))
                    if lanes.location.is_at_work:
                        at_work.add(block)
    groups = []
    for (kernel, location), members in by_location.items():
        is_lasting = not location.waiting_on or any(warp.block not in at_work for warp, _ in members)
        signature = signatures.of_location(kernel.full, location) if is_lasting else None
        if is_collective_kernel(kernel.short or ""):
            signature = signatures.of_collective(kernel.full)
        count = sum(lanes.mask.bit_count() for _, lanes in members)
        groups.append(ThreadGroup(kernel, location, members, count, signature))
    return sorted(groups, key=_importance)


def _importance(group: ThreadGroup) -> tuple[int, int]:
    """Of the polling groups, the smallest is the likeliest to be the cause."""
    activity = group.location.activity
    return list(Activity).index(activity), group.lanes if activity is Activity.POLLING else -group.lanes
