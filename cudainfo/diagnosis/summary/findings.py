"""Everything that a summary finds in one snapshot, as typed values. report/summary/ puts them into words."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, NamedTuple

from cudainfo.analysis.hierarchy import ResidentGrid
from cudainfo.analysis.lane_locations import LaneLocation, LaneLocator
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.diagnosis.summary import signatures
from cudainfo.diagnosis.summary.deadlocks import Deadlocks, find_deadlocks
from cudainfo.diagnosis.summary.groups import KernelName, ThreadGroup, thread_groups
from cudainfo.diagnosis.summary.polls import Polled, PollFinder
from cudainfo.diagnosis.summary.unstarted import QueuedLaunches, UnstartedBlocks, queued_launches, unstarted_blocks
from cudainfo.diagnosis.summary.waits import WaitFinder, WaitFinding
from cudainfo.dump import DumpSource
from cudainfo.model import Unavailable, known
from cudainfo.model.waits import Activity

if TYPE_CHECKING:
    from cudainfo.diagnosis.summary.faults import Fault
    from cudainfo.diagnosis.summary.progress import Progress, Sample


_MANY_THREADS = 1 << 15


class Findings(NamedTuple):
    gpu: Snapshot
    locator: LaneLocator
    state: str
    signature: str
    faults: list[Fault]
    groups: list[ThreadGroup]
    waits: dict[ResidentGrid, list[WaitFinding]]
    progress: Progress | None
    deadlocks: Deadlocks
    polls: dict[tuple[KernelName, LaneLocation], Polled | Unavailable]
    unstarted: dict[ResidentGrid, UnstartedBlocks | None]
    queued: QueuedLaunches | Unavailable | None
    """Only for an idle GPU."""


def diagnose(gpu: Snapshot, earlier: Sample | None = None, seconds: float | None = None) -> Findings:
    _start_disassembly(gpu)
    locator = LaneLocator(gpu)
    groups, finder, faults = thread_groups(gpu, locator), WaitFinder(gpu, locator), _faults(gpu)
    state = "fault" if faults else "running" if groups or gpu.stray_warps else "idle"
    parts = {fault.signature for fault in faults} or {group.signature for group in groups if group.signature}
    waits = {grid: list(finder.in_grid(grid)) for grid in gpu.grids}
    progress = earlier.progress_until(gpu, locator, seconds) if earlier else None
    # A fault ends every wait, and a damaged dump may lack the warp that would end one.
    is_hang = state == "running"
    is_whole = not gpu.stray_warps and (gpu.is_live or not gpu.source.caveats())
    deadlocks = find_deadlocks(gpu, locator, waits if is_hang and is_whole else {})
    polling = [group for group in groups if is_hang and group.location.activity is Activity.POLLING]
    poll_finder = PollFinder(gpu, locator)
    polls = {(group.kernel, group.location): poll_finder.of(group) for group in polling}
    unstarted = {grid: unstarted_blocks(gpu, grid) for grid in _stalled_grids(groups, polling)}
    queued = queued_launches(gpu) if state == "idle" else None
    signature = signatures.of_process(state, parts)
    return Findings(
        gpu, locator, state, signature, faults, groups, waits, progress, deadlocks, polls, unstarted, queued
    )


def _stalled_grids(groups: list[ThreadGroup], polling: list[ThreadGroup]) -> set[ResidentGrid]:
    """The grids that poll, and whose every block waits or polls. In any other, room will be made."""
    stalled = {warp.block.grid for group in polling for warp, _ in group.members}
    moving = (group for group in groups if group.location.activity not in (Activity.POLLING, Activity.WAITING))
    return stalled - {warp.block.grid for group in moving for warp, _ in group.members}


def _has_fault(gpu: Snapshot) -> bool:
    return bool(gpu.source.sm_faults()) or any(isinstance(gpu.faults.first(warp.raw), tuple) for warp in gpu.warps)


def _faults(gpu: Snapshot) -> list[Fault]:
    if not _has_fault(gpu):
        return []
    # The replay's modules would add a fifth to the time of a hang's summary.
    from cudainfo.diagnosis.summary.faults import FaultFinder

    return FaultFinder(gpu).faults()


def _start_disassembly(gpu: Snapshot) -> None:
    """For the first fault, so that nvdisasm runs while the warps are read. That pays only where there are many."""
    fault = next(iter(gpu.source.sm_faults()), None)
    if fault and fault.error_pc and any(prod((*g.grid_dim, *g.block_dim)) >= _MANY_THREADS for g in gpu.source.grids()):
        from cudainfo.cubin.program import prepare

        place = known(gpu.code.place(fault.device, fault.error_pc))
        entries = (known(gpu.code.place(grid.device, grid.entry_pc or 0)) for grid in gpu.source.grids())
        kernels = {entry.function for entry in entries if entry and place and entry.cubin is place.cubin}
        if place and len(kernels) == 1:
            prepare(place.cubin, kernels.pop(), place.function)


def is_without_fault(path: str) -> bool:
    """False also for a dump that cannot be read whole."""
    try:
        gpu = Snapshot(DumpSource(path))
        return not _has_fault(gpu) and not gpu.source.caveats()
    except Exception:  # The caller supervises a job, which no dump may bring down.
        return False
