"""Finds the grids that a fault may belong to, where its warps have exited and only their SM still shows it."""

from __future__ import annotations

from collections.abc import Iterator

from cudainfo.analysis.code import CodeLocation
from cudainfo.analysis.graphs import replayed
from cudainfo.analysis.hierarchy import FinishedGrid, ResidentGrid
from cudainfo.analysis.origins import has_arguments
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.elf import FunctionSymbol
from cudainfo.model import SmFault, known
from cudainfo.model.recorded import Action
from cudainfo.support.caching import cached_on_self


@cached_on_self
def suspected_grids(gpu: Snapshot, held: SmFault) -> list[ResidentGrid]:
    """The one resident grid that can run the faulting code, or else the recorded launches that can, earliest first.

    A fault holds later blocks at their entry. So a grid that has only such blocks on the SM may have come afterwards.
    """
    place = None if held.error_pc is None else known(gpu.code.place(held.device, held.error_pc))
    if place is None:
        return []
    owner = place.cubin.owner(place.function)
    kernels = [owner] if owner.is_kernel else [each for each in place.cubin.functions if each.is_kernel]
    resident = [
        grid
        for grid in gpu.grids
        if (kernel := known(gpu.kernel(grid))) and kernel.cubin is place.cubin and kernel.function in kernels
    ]
    if len(resident) > 1:
        return []
    if resident and not _is_held_at_entry(resident[0], held):
        return resident
    finished = sorted(_finished(gpu, place, kernels), key=lambda grid: grid.launch.number)
    if resident and (recorded := known(gpu.recorded)):
        own, given = resident[0].raw, recorded.arguments_of(resident[0])
        finished = [
            grid
            for grid in finished
            if (grid.raw.grid_dim, grid.raw.block_dim) != (own.grid_dim, own.block_dim)
            or (given and grid.launch.passed and not has_arguments(given, grid.launch.passed))
        ]
    return [*finished, *resident]


def _is_held_at_entry(grid: ResidentGrid, held: SmFault) -> bool:
    blocks = [block for block in grid.blocks if block.sm == held.sm]
    is_whole = all(len(block.warps) == grid.warps_per_block for block in blocks)
    return is_whole and {warp.raw.pc for block in blocks for warp in block.warps} == {grid.raw.entry_pc}


def finished_culprits(gpu: Snapshot) -> list[ResidentGrid]:
    """The grids that have ended, and that are the only suspects of a fault."""
    found = (suspected_grids(gpu, held) for held in gpu.orphaned_faults)
    only = (grids[0] for grids in found if len(grids) == 1 and isinstance(grids[0], FinishedGrid))
    return list({grid.raw: grid for grid in only}.values())


def _finished(gpu: Snapshot, place: CodeLocation, kernels: list[FunctionSymbol]) -> Iterator[FinishedGrid]:
    if (recorded := known(gpu.recorded)) is None:
        return
    device, entries = place.module.device, {kernel.name: kernel.address for kernel in kernels}
    others = {context.handle for context in gpu.source.contexts()} - {place.module.context}
    calls = [call for call in recorded.queues.maybe_finished if call.context not in others]
    for call in calls:
        if call.action is Action.KERNEL and call.kernel in entries:
            yield FinishedGrid(call, device, entries[call.kernel])
    for replay, capture, passed in replayed(recorded.record, calls, entries):
        yield FinishedGrid(replay, device, entries[capture.kernel or ""], capture, passed)
