"""Makes the summary of one snapshot."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING

from cudainfo.analysis.hierarchy import ResidentGrid
from cudainfo.analysis.lane_locations import LaneLocator
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.diagnosis.notes import note_problems, read_note
from cudainfo.diagnosis.summary import signatures
from cudainfo.diagnosis.summary.deadlocks import find_deadlocks
from cudainfo.diagnosis.summary.groups import KernelName, thread_groups
from cudainfo.diagnosis.summary.unstarted import queued_launches, unstarted_blocks
from cudainfo.diagnosis.summary.waiters import WaitDescriber
from cudainfo.diagnosis.summary.waits import WaitFinder
from cudainfo.dump import DumpSource
from cudainfo.model import Unavailable, known
from cudainfo.model.running_tests import RunningTest
from cudainfo.model.scans import SCAN_KERNELS
from cudainfo.model.summary import Kernel, State, Summary
from cudainfo.model.summary.failures import Failure
from cudainfo.model.summary.faults import Fault
from cudainfo.model.summary.hangs import Deadlock, Wait
from cudainfo.model.summary.host import Host, Origin
from cudainfo.model.summary.overruns import Overrun

if TYPE_CHECKING:
    from cudainfo.diagnosis.summary.progress import Sample


def diagnose(
    gpu: Snapshot,
    path: str | None,
    earlier: Sample | None = None,
    seconds: float | None = None,
    with_instructions: bool = True,
) -> Summary:
    """`path` is None for a debugger's stop. The instructions cost a run of nvdisasm."""
    has_fault = _has_fault(gpu)
    locator = LaneLocator(gpu, has_fault)
    groups = thread_groups(gpu, locator, not has_fault, with_instructions)
    faults = _faults(gpu, locator, with_instructions) if has_fault else []
    if any(fault.nan for fault in faults):
        groups = [group for group in groups if group.kernel not in SCAN_KERNELS]
    state = State.FAULT if faults else State.RUNNING if groups or gpu.stray_warps else State.IDLE
    parts = {fault.signature for fault in faults} or {group.place for group in groups if group.place}
    waits, deadlocks = _waits(gpu, locator, state)
    process = read_note(path) if path else None
    summary = Summary(
        dump=path and str(path),
        time=gpu.source.taken_at(),
        process=process,
        devices=list(dict.fromkeys(device.name for device in gpu.source.devices())),
        state=state,
        signature=signatures.of_process(state.value, parts),
        faults=faults,
        kernels=[_kernel(gpu, locator, grid, state) for grid in gpu.grids if grid.blocks],
        groups=groups,
        waits=waits,
        deadlocks=deadlocks,
        progress=earlier.progress_until(gpu, locator, seconds) if earlier else None,
        queued=queued_launches(gpu) if state is State.IDLE else None,
        host=_host(gpu, path) if process or known(gpu.recorded) else Host(),
        notes=(),
        failures=_failures(gpu, has_fault),
        overruns=_overruns(gpu),
    )
    # Damage shows only once the part that has it is read.
    damage = () if gpu.is_live else gpu.source.caveats()
    notes = [*_notes(gpu), *(note_problems(path) if path and not process else ())]
    return summary._replace(notes=notes, damage=next(iter(damage), None))


def _waits(gpu: Snapshot, locator: LaneLocator, state: State) -> tuple[list[Wait], list[Deadlock]]:
    finder = WaitFinder(gpu, locator)
    waits = {grid: list(finder.in_grid(grid)) for grid in gpu.grids}
    # A fault ends every wait, and a damaged dump may lack the warp that would end one.
    is_whole = not gpu.stray_warps and (gpu.is_live or not gpu.source.caveats())
    proofs = find_deadlocks(gpu, locator, waits if state is State.RUNNING and is_whole else {})
    describer = WaitDescriber(gpu, locator, proofs)
    return describer.waits(waits), describer.deadlocks()


def _kernel(gpu: Snapshot, locator: LaneLocator, grid: ResidentGrid, state: State) -> Kernel:
    name, warps = KernelName.of(gpu.kernel(grid)), sum(len(block.warps) for block in grid.blocks)
    origin, test = _origin(gpu, grid)
    return Kernel(
        name=name.short,
        full_name=name.full,
        device=grid.raw.device,
        grid=grid.raw.id,
        blocks=len(grid.blocks),
        launched_blocks=prod(grid.raw.grid_dim),
        warps=warps,
        exited_warps=len(grid.blocks) * grid.warps_per_block - warps,
        unstarted=unstarted_blocks(gpu, locator, grid) if state is State.RUNNING else None,
        origin=origin,
        test=test,
    )


def _notes(gpu: Snapshot) -> list[str]:
    notes = list(gpu.source.caveats())
    if isinstance(gpu.source, DumpSource) and gpu.source.kept and (why := gpu.source.kept.problem):
        notes.append(
            f"{'Some of the' if gpu.source.kept.views else 'The'} kernel's memory is not kept, because {why.reason}."
        )
    if strays := gpu.stray_warps:
        notes.append(f"{len(strays)} warps are left out because nothing describes their grid.")
    stops = (gpu.faults.first(warp.raw) for warp in gpu.warps if warp.raw.broken)
    if doubt := next((stop for stop in stops if isinstance(stop, Unavailable)), None):
        notes.append(f"A warp is stopped by a trap or a breakpoint, which cannot be told apart because {doubt.reason}.")
    return notes if isinstance(gpu.recorded, Unavailable) else [*notes, *gpu.recorded.stack_gaps()]


def _host(gpu: Snapshot, path: str | None) -> Host:
    # Most dumps have neither a note nor a record, and are spared the host's modules.
    from cudainfo.diagnosis.summary.host import host_of

    return host_of(gpu, path)


def _failures(gpu: Snapshot, has_fault: bool) -> list[Failure]:
    if isinstance(gpu.recorded, Unavailable) or not gpu.recorded.record.failures:
        return []
    from cudainfo.diagnosis.failures.findings import failures_before

    return failures_before(gpu.recorded, has_fault)


def _overruns(gpu: Snapshot) -> list[Overrun]:
    if isinstance(gpu.recorded, Unavailable) or not gpu.recorded.record.slack_writes:
        return []
    from cudainfo.diagnosis.overruns import overruns_of

    return overruns_of(gpu.recorded)


def _origin(gpu: Snapshot, grid: ResidentGrid) -> tuple[Origin, RunningTest | Unavailable | None]:
    if isinstance(gpu.recorded, Unavailable):
        return Origin(gpu.recorded), None
    from cudainfo.analysis.origins import origin_of
    from cudainfo.diagnosis.host_stacks import quoted_origin

    origin = origin_of(gpu.recorded, grid)
    return quoted_origin(gpu, grid, origin), origin.test


def _has_fault(gpu: Snapshot) -> bool:
    return bool(gpu.source.sm_faults()) or any(isinstance(gpu.faults.first(warp.raw), tuple) for warp in gpu.warps)


def _faults(gpu: Snapshot, locator: LaneLocator, with_instructions: bool) -> list[Fault]:
    # The emulator's modules would add a fifth to the time of a hang's summary.
    from cudainfo.diagnosis.summary.faults import FaultFinder

    return FaultFinder(gpu, locator, with_instructions).faults()


def is_without_fault(path: str) -> bool:
    """False also for a dump that cannot be read whole."""
    try:
        gpu = Snapshot(DumpSource(path))
        return not _has_fault(gpu) and not gpu.source.caveats()
    except Exception:  # The caller supervises a job, which no dump may bring down.
        return False
