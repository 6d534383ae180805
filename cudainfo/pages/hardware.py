"""The devices and sms pages."""

from typing import NamedTuple

from cudainfo.analysis.faults.exceptions import NO_ERROR_PC
from cudainfo.analysis.hierarchy import ResidentBlock
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.statuses import WARP_STATUSES
from cudainfo.cubin.image import Frame
from cudainfo.model import Device, SmFault, Unavailable
from cudainfo.model.exceptions import EXCEPTION_NAMES, exception_name
from cudainfo.pages.common import current_column, line_columns, status_column
from cudainfo.pages.declaration import Column, Link, Page, Style, derived
from cudainfo.pages.occupancy import SM_COLUMNS, occupancy_notes
from cudainfo.support.grouping import grouped


def _blocks_on(gpu: Snapshot, device: Device) -> list[ResidentBlock]:
    return [block for block in gpu.blocks if block.grid.raw.device == device.id]


def _warp_count(blocks: list[ResidentBlock]) -> int:
    return sum(len(block.warps) for block in blocks)


def no_context_notes(gpu: Snapshot) -> list[str]:
    if gpu.source.contexts():
        return []
    return ["The process has no CUDA context at this stop; it gets one with its first CUDA call."]


DEVICES = Page(
    "devices",
    "The GPUs that the process can see.",
    lambda gpu: gpu.source.devices(),
    (
        current_column("on", lambda gpu, device: gpu.focus is not None and gpu.focus.device == device.id),
        Column("Device", Style.NUMBER, 1, "The device's number", lambda _, device: device.id),
        Column("Name", Style.TEXT, 1, "Its product name", lambda _, device: device.name),
        Column("Chip", Style.TEXT, 8, "Its chip", lambda _, device: device.chip),
        Column("Architecture", Style.TEXT, 2, "Its instruction set", lambda _, device: device.architecture),
        Column("PCI Bus", Style.TEXT, 7, "Its PCI bus and slot", lambda _, device: device.pci_bus),
        Column("# SMs", Style.NUMBER, 3, "SMs that it has", lambda _, device: device.sm_count),
        Column("Warps per SM", Style.NUMBER, 6, "Warp slots of each SM", lambda _, device: device.warps_per_sm),
        Column(
            "# Active SMs",
            Style.NUMBER,
            4,
            "SMs with a resident warp",
            lambda gpu, device: len({block.sm for block in _blocks_on(gpu, device)}),
        ),
        Column(
            "# Contexts",
            Style.NUMBER,
            5,
            "The process's contexts on it",
            lambda gpu, device: sum(context.device == device.id for context in gpu.source.contexts()),
        ),
        Column(
            "# Grids",
            Style.NUMBER,
            5,
            "Grids on it, or known to be queued",
            lambda gpu, device: sum(grid.raw.device == device.id for grid in gpu.launched_grids),
        ),
        Column("# Warps", Style.NUMBER, 3, "Resident warps", lambda gpu, device: _warp_count(_blocks_on(gpu, device))),
    ),
    no_context_notes,
    identity=("Device",),
    named_by=("Device",),
    links={"# Active SMs": Link("sms", {"Device": "Device"}, "NumWarps > 0")},
    row_link="# SMs",
)


class _Sm(NamedTuple):
    device: int
    number: int
    blocks: list[ResidentBlock]
    fault: SmFault | None


def _sms(gpu: Snapshot) -> list[_Sm]:
    blocks = grouped(((block.grid.raw.device, block.sm), block) for block in gpu.blocks)
    faults = {fault.sm_id: fault for fault in gpu.source.sm_faults()}
    return [
        _Sm(device.id, number, blocks[device.id, number], faults.get((device.id, number)))
        for device in gpu.source.devices()
        for number in range(device.sm_count)
    ]


def _status(gpu: Snapshot, sm: _Sm) -> str | Unavailable:
    warps = [warp for block in sm.blocks for warp in block.warps]
    if sm.fault in gpu.orphaned_faults:
        return "Exception"
    return gpu.statuses.of_warps(warps) if warps else "Idle"


def _exception(gpu: Snapshot, sm: _Sm) -> str | None:
    if sm.fault:
        return exception_name(sm.fault.code)
    faults = (gpu.faults.first(warp.raw) for block in sm.blocks for warp in block.warps)
    return next((exception_name(fault[1]) for fault in faults if isinstance(fault, tuple)), None)


def _error_pc(gpu: Snapshot, sm: _Sm) -> int | Unavailable | None:
    if sm.fault and sm.fault.error_pc is not None:
        return sm.fault.error_pc
    pcs = (gpu.faults.error_pc(warp.raw) for block in sm.blocks for warp in block.warps)
    return next(filter(None, pcs), NO_ERROR_PC if sm.fault else None)


def _error_frame(gpu: Snapshot, sm: _Sm) -> Frame | Unavailable | None:
    frames = (gpu.faults.error_frame(warp.raw) for block in sm.blocks for warp in block.warps)
    if frame := next(filter(None, frames), None):
        return frame
    pc = _error_pc(gpu, sm)
    return gpu.code.own_inlined_frame(sm.device, pc) if isinstance(pc, int) else pc


SMS = Page(
    "sms",
    "Every SM of every device.",
    _sms,
    (
        current_column(
            "on", lambda gpu, sm: gpu.focus is not None and (gpu.focus.device, gpu.focus.sm) == (sm.device, sm.number)
        ),
        Column("Device", Style.NUMBER, 2, "The device's number", lambda _, sm: sm.device),
        Column("SM", Style.NUMBER, 1, "The SM's number", lambda _, sm: sm.number),
        status_column("The gravest of its warps' statuses", _status, (*WARP_STATUSES, "Idle")),
        Column("# Blocks", Style.NUMBER, 4, "Resident blocks", lambda _, sm: len(sm.blocks)),
        Column("# Warps", Style.NUMBER, 3, "Resident warps", lambda _, sm: _warp_count(sm.blocks)),
        Column("Exception", Style.TEXT, 2, "Its exception, also once the warp has exited", _exception, EXCEPTION_NAMES),
        Column("Error PC", Style.ADDRESS, 5, "The instruction that caused it", _error_pc),
        *line_columns(_error_frame, "Error", 3, "The line that caused it"),
        Column(
            "Exception Detail",
            Style.TEXT,
            6,
            "The driver's own words on it",
            derived(lambda _, sm: sm.fault, lambda fault: fault.detail),
        ),
        *SM_COLUMNS,
    ),
    lambda gpu: [*no_context_notes(gpu), *occupancy_notes(gpu)],
    identity=("Device", "SM"),
    named_by=("SM",),
    counted_by="# SMs",
    row_link="# Warps",
    label_columns=("SM",),
)
