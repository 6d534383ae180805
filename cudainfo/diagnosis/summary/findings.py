"""Puts a summary together."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING

from cudainfo.analysis.hierarchy import ResidentGrid
from cudainfo.analysis.lane_locations import LaneLocator
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.diagnosis.notes import read_note
from cudainfo.diagnosis.summary.faults import Crashes
from cudainfo.diagnosis.summary.groups import groups_of
from cudainfo.diagnosis.summary.schema import FORMAT, SUMMARY_KIND, Fault, Kernel, Summary
from cudainfo.diagnosis.summary.signatures import fingerprint, kernel_names
from cudainfo.model import Unavailable
from cudainfo.report.summary.commands import Commands
from cudainfo.report.summary.waits import Blockages

if TYPE_CHECKING:
    from cudainfo.diagnosis.summary.progress import Sample


def summarise(gpu: Snapshot, path: str | None, earlier: Sample | None = None, seconds: float | None = None) -> Summary:
    """`path` is that of the dump, or None for a debugger's stop."""
    spots, commands = LaneLocator(gpu), Commands(gpu, path)
    faults = Crashes(gpu, commands).faults()
    groups = groups_of(gpu, spots, commands)
    notes = list(gpu.source.caveats())
    if strays := gpu.stray_warps:
        notes.append(f"{len(strays)} warps are left out because nothing describes their grid.")
    doubts = (gpu.faults.first(warp.raw) for warp in gpu.warps if warp.raw.broken)
    if doubt := next((doubt for doubt in doubts if isinstance(doubt, Unavailable)), None):
        notes.append(f"A warp is stopped by a trap or a breakpoint, which cannot be told apart because {doubt.reason}.")
    state = "fault" if faults else "running" if groups or strays else "idle"
    marks = {fault["signature"] for fault in faults} or {group["place"] for group in groups if group["place"]}
    progress = None
    if earlier:
        from cudainfo.diagnosis.summary.progress import progress_since

        progress = progress_since(earlier, gpu, spots, commands, seconds)
    summary: Summary = {
        "kind": SUMMARY_KIND,
        "format": FORMAT,
        "dump": path,
        "time": gpu.source.taken_at(),
        "process": read_note(path) if path else None,
        "devices": list(dict.fromkeys(device.name for device in gpu.source.devices())),
        "state": state,
        "signature": f"{state}-{fingerprint(*sorted(marks))}" if marks else state,
        "faults": faults,
        "kernels": [_kernel(gpu, grid) for grid in gpu.grids if grid.blocks],
        "groups": groups,
        "waits": Blockages(gpu, spots, commands).all(),
        "progress": progress,
        "notes": notes,
    }
    if not gpu.is_live and (damage := gpu.source.caveats()):
        summary["damage"] = damage[0]
    return summary


def _kernel(gpu: Snapshot, grid: ResidentGrid) -> Kernel:
    name, signature = kernel_names(gpu, grid)
    warps = sum(len(block.warps) for block in grid.blocks)
    return {
        "name": name,
        "full_name": signature,
        "device": grid.raw.device,
        "grid": grid.raw.id,
        "blocks": len(grid.blocks),
        "launched_blocks": prod(grid.raw.grid_dim),
        "warps": warps,
        "exited_warps": len(grid.blocks) * grid.warps_per_block - warps,
    }


def add_instructions(gpu: Snapshot, faults: list[Fault]) -> None:
    """Apart from the rest, because it runs nvdisasm."""
    from cudainfo.cubin.disassembly.listing import instructions

    for fault in faults:
        place = None if fault["pc"] is None else gpu.code.place(fault["device"], fault["pc"])
        if place is not None:
            listing = place if isinstance(place, Unavailable) else instructions(place.cubin, place.function)
            if isinstance(listing, Unavailable):
                fault["unavailable"]["instruction"] = listing.reason
            else:
                fault["instruction"] = listing.get(fault["pc"] or 0)
