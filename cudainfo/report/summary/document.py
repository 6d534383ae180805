"""Turns findings into the summary's JSON form."""

from __future__ import annotations

from collections import defaultdict
from math import prod
from typing import TYPE_CHECKING

from cudainfo.analysis.hierarchy import ResidentGrid, ResidentWarp
from cudainfo.analysis.lane_locations import LaneLocation
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.image import base_name
from cudainfo.cubin.names import short_name
from cudainfo.diagnosis.notes import read_note
from cudainfo.diagnosis.summary import schema
from cudainfo.diagnosis.summary.findings import Findings
from cudainfo.diagnosis.summary.groups import KernelName, ThreadGroup
from cudainfo.diagnosis.summary.polls import Polled, Read
from cudainfo.diagnosis.summary.unstarted import QueuedLaunches, UnstartedBlocks
from cudainfo.model import Unavailable, known
from cudainfo.model.waits import Activity, label
from cudainfo.report.summary.commands import Commands, among
from cudainfo.report.summary.deadlocks import deadlocks_json
from cudainfo.report.summary.waits import waits_json
from cudainfo.support.phrases import agreeing, counted

if TYPE_CHECKING:
    from cudainfo.diagnosis.summary.progress import Progress

_NO_CODE = Unavailable("the PC is in no module that can be read")
_LocationsByPc = dict[tuple[ResidentGrid, int], list[LaneLocation]]


def summary_json(findings: Findings, path: str | None, with_instructions: bool) -> schema.Summary:
    """`path` is None for a debugger's stop. The instructions cost a run of nvdisasm."""
    gpu, commands = findings.gpu, Commands(findings.gpu, path)
    notes = list(gpu.source.caveats())
    if strays := gpu.stray_warps:
        notes.append(f"{len(strays)} warps are left out because nothing describes their grid.")
    stops = (gpu.faults.first(warp.raw) for warp in gpu.warps if warp.raw.broken)
    if doubt := next((stop for stop in stops if isinstance(stop, Unavailable)), None):
        notes.append(f"A warp is stopped by a trap or a breakpoint, which cannot be told apart because {doubt.reason}.")
    at_pc: _LocationsByPc = defaultdict(list)
    for group in findings.groups:
        for key in {(warp.block.grid, lanes.pc) for warp, lanes in group.members}:
            at_pc[key].append(group.location)
    summary: schema.Summary = {
        "kind": schema.SUMMARY_KIND,
        "format": schema.FORMAT,
        "dump": path,
        "time": gpu.source.taken_at(),
        "process": read_note(path) if path else None,
        "devices": list(dict.fromkeys(device.name for device in gpu.source.devices())),
        "state": findings.state,
        "signature": findings.signature,
        "faults": _faults(findings, commands, with_instructions) if findings.faults else [],
        "kernels": [_kernel(gpu, grid, findings.unstarted.get(grid)) for grid in gpu.grids if grid.blocks],
        "groups": [
            _group(group, findings.polls.get((group.kernel, group.location)), _group_command(group, commands, at_pc))
            for group in findings.groups
        ],
        "waits": waits_json(findings, commands),
        "deadlocks": deadlocks_json(findings, commands),
        "queued": _queued(findings.queued) if findings.queued else None,
        "progress": _progress(findings.progress, commands) if findings.progress else None,
        "notes": notes,
    }
    _add_host(summary, gpu, path)
    if not gpu.is_live and (damage := gpu.source.caveats()):
        summary["damage"] = damage[0]
    return summary


def _add_host(summary: schema.Summary, gpu: Snapshot, path: str | None) -> None:
    # Most dumps have neither, and are spared these modules.
    if summary["process"] or not isinstance(gpu.recorded, Unavailable):
        from cudainfo.analysis.origins import origin_of
        from cudainfo.report.summary.host_document import host_json, origin_json

        summary.update(host_json(gpu, path))  # type: ignore[typeddict-item]
        summary["notes"] += () if isinstance(gpu.recorded, Unavailable) else gpu.recorded.stack_gaps()
        for kernel, grid in zip(summary["kernels"], (grid for grid in gpu.grids if grid.blocks), strict=True):
            kernel.update(origin_json(origin_of(gpu.recorded, grid)))  # type: ignore[typeddict-item]


def _faults(findings: Findings, commands: Commands, with_instructions: bool) -> list[schema.FaultJson]:
    from cudainfo.report.summary.fault_document import fault_json

    return [fault_json(fault, findings.gpu, commands, with_instructions) for fault in findings.faults]


def _kernel(gpu: Snapshot, grid: ResidentGrid, unstarted: UnstartedBlocks | None) -> schema.KernelJson:
    name, warps = KernelName.of(gpu.kernel(grid)), sum(len(block.warps) for block in grid.blocks)
    return {
        "name": name.short,
        "full_name": name.full,
        "device": grid.raw.device,
        "grid": grid.raw.id,
        "blocks": len(grid.blocks),
        "launched_blocks": prod(grid.raw.grid_dim),
        "warps": warps,
        "exited_warps": len(grid.blocks) * grid.warps_per_block - warps,
        "unstarted": _unstarted(unstarted) if unstarted else None,
    }


def _unstarted(blocks: UnstartedBlocks) -> schema.UnstartedJson:
    return {
        "count": blocks.blocks,
        "sms": blocks.sms,
        "per_sm": blocks.per_sm,
        "limited_by": list(blocks.limiters),
        "shared_memory": blocks.shared_memory,
        "registers": blocks.registers,
    }


def _queued(queued: QueuedLaunches | Unavailable) -> schema.QueuedJson:
    if isinstance(queued, Unavailable):
        return {"most": None, "kernels": [], "unavailable": queued.reason}
    kernels = [symbol and short_name(symbol) for symbol in queued.kernels]
    return {"most": queued.most, "kernels": kernels, "unavailable": None}


def _read(read: Read) -> schema.ReadJson:
    return {
        "space": "shared" if read.is_shared else "global",
        "address": read.address,
        "size": read.size,
        "variable": read.variable,
        "allocation_size": read.allocation_size,
        "offset": read.offset,
        "value": read.value,
        "is_current": read.is_current,
        "is_certain": read.is_certain,
        "until": {"comparison": read.until[0], "value": read.until[1]} if read.until else None,
    }


def _group(group: ThreadGroup, polled: Polled | Unavailable | None, command: str) -> schema.GroupJson:
    location = group.location
    top = location.frames[0] if location.frames else None
    line = top.frame.line if top else _NO_CODE
    doubt = next((lanes.wait for _, lanes in group.members if isinstance(lanes.wait, Unavailable)), None)
    reasons = {"line": line, "waiting_on": doubt, "reads": polled}
    reads, has_more = polled if isinstance(polled, Polled) else Polled([], False)
    return {
        "kernel": group.kernel.short,
        "full_name": group.kernel.full,
        "function": top.function if top else None,
        "file": known(base_name(top.frame.path)) if top else None,
        "line": known(line),
        "location": top.location if top else None,
        "callers": list(map(str, location.frames[1:])),
        "loop": str(location.outermost[0]) if location.is_at_work and location.outermost else None,
        "activity": location.activity.value,
        "waiting_on": label(location.waiting_on) if location.waiting_on else None,
        "lanes": group.lanes,
        "warps": len({warp for warp, _ in group.members}),
        "blocks": len({warp.block for warp, _ in group.members}),
        "place": group.signature,
        "reads": list(map(_read, reads)),
        "reads_more": has_more,
        "unavailable": {key: value.reason for key, value in reasons.items() if isinstance(value, Unavailable)},
        "command": command,
    }


def _group_command(group: ThreadGroup, commands: Commands, at_pc: _LocationsByPc) -> str:
    location = group.location
    grids, pcs = {warp.block.grid for warp, _ in group.members}, {lanes.pc for _, lanes in group.members}
    conditions = [commands.in_grids(grids), among("PC", pcs, (pc for grid, pc in at_pc if grid in grids), "#x")]
    neighbours = (other for grid in grids for pc in pcs for other in at_pc.get((grid, pc), ()))
    sharing = {other.activity for other in neighbours if other is not location}
    if sharing and location.waiting_on:
        conditions.append(f'WaitingOn == "{label(location.waiting_on)}"')
    elif Activity.WAITING in sharing:
        conditions.append('Status != "Barrier"')
    elif sharing and Activity.FAULTED in (location.activity, *sharing):
        conditions.append(f"Exception {'!=' if location.activity is Activity.FAULTED else '=='} null")
    is_whole_warps = all(lanes.mask == warp.raw.valid_mask for warp, lanes in group.members)
    return commands.page("warps" if is_whole_warps else "lanes --all", *conditions)


def _progress(progress: Progress, commands: Commands) -> schema.ProgressJson:
    return {
        "seconds": progress.seconds,
        "still": sum(map(len, progress.stalled.values())),
        "undecided": progress.undecided,
        "moved": progress.moved,
        "finished": progress.finished,
        "started": progress.started,
        "groups": [_stalled(location, warps, commands) for (_, location), warps in progress.stalled.items()],
    }


def _stalled(location: LaneLocation, warps: list[ResidentWarp], commands: Commands) -> schema.StalledJson:
    where = f"in {location.frames[0]}" if location.frames else "at an unknown place"
    waiting = f", waiting on {label(location.waiting_on)}" if location.waiting_on else ""
    text = f"{counted(len(warps), 'warp')} {agreeing(len(warps), 'is', 'are')} still {where}{waiting}"
    return {"text": text, "warps": len(warps), "command": commands.page("warps", *commands.exactly(warps))}
