"""Everything that a summary finds in one snapshot, as typed values. report/summary/ puts them into words."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from cudainfo.analysis.hierarchy import ResidentGrid
from cudainfo.analysis.lane_locations import LaneLocator
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.diagnosis.summary import signatures
from cudainfo.diagnosis.summary.faults import Fault, FaultFinder
from cudainfo.diagnosis.summary.groups import ThreadGroup, thread_groups
from cudainfo.diagnosis.summary.waits import WaitFinder, WaitFinding
from cudainfo.dump import DumpSource

if TYPE_CHECKING:
    from cudainfo.diagnosis.summary.progress import Progress, Sample


class Findings(NamedTuple):
    gpu: Snapshot
    locator: LaneLocator
    state: str
    signature: str
    faults: list[Fault]
    groups: list[ThreadGroup]
    waits: dict[ResidentGrid, list[WaitFinding]]
    progress: Progress | None


def diagnose(gpu: Snapshot, earlier: Sample | None = None, seconds: float | None = None) -> Findings:
    locator, faults = LaneLocator(gpu), FaultFinder(gpu).faults()
    groups, finder = thread_groups(gpu, locator), WaitFinder(gpu, locator)
    state = "fault" if faults else "running" if groups or gpu.stray_warps else "idle"
    parts = {fault.signature for fault in faults} or {group.signature for group in groups if group.signature}
    waits = {grid: list(finder.in_grid(grid)) for grid in gpu.grids}
    progress = earlier.progress_until(gpu, locator, seconds) if earlier else None
    return Findings(gpu, locator, state, signatures.of_process(state, parts), faults, groups, waits, progress)


def is_without_fault(path: str) -> bool:
    """False also for a dump that cannot be read whole."""
    try:
        gpu = Snapshot(DumpSource(path))
        return not FaultFinder(gpu).faults() and not gpu.source.caveats()
    except Exception:  # The caller supervises a job, which no dump may bring down.
        return False
