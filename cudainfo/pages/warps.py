"""The warps page."""

from __future__ import annotations

from cudainfo.analysis.hierarchy import ResidentBlock, ResidentWarp
from cudainfo.analysis.occupancy import pressure
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.statuses import LANE_STATUSES, WARP_STATUSES
from cudainfo.cubin.image import Frame
from cudainfo.model import ALL_LANES, Unavailable
from cudainfo.model.exceptions import EXCEPTION_NAMES, Code, exception_name
from cudainfo.model.waits import BY_LABEL, Wait, label
from cudainfo.pages.common import (
    USER_FRAME_HINTS,
    current_column,
    line_columns,
    residency_notes,
    source_columns,
    status_column,
    user_columns,
)
from cudainfo.pages.declaration import ON_REQUEST, Column, Page, Read, Style, Threads, depending_on, derived
from cudainfo.pages.grids import BLOCK_IDX, BLOCKS, CUCONTEXT, DEVICE, FLAT_BLOCK_IDX, GRID_ID, KERNEL, SM

WARP_INDEX = Column("Warp Index", Style.NUMBER, 1, "The warp's place in its block", lambda _, warp: warp.index)
SLOT = Column("Slot", Style.NUMBER, 17, "Its hardware slot, which cuda-gdb calls warp", lambda _, warp: warp.raw.slot)


def exception_columns(code: Read, help: str) -> tuple[Column, ...]:
    return (
        Column("Exception", Style.TEXT, 2, help, derived(code, exception_name), EXCEPTION_NAMES),
        Column(
            "Exception Code",
            Style.NUMBER,
            ON_REQUEST,
            "The driver's `CUDBGException_t`, which a trap does not have",
            derived(code, lambda code: None if code == Code.TRAP else code),
        ),
    )


def describe_wait(gpu: Snapshot, warp: ResidentWarp, wait: Wait | Unavailable | None) -> str | Unavailable | None:
    return label(gpu.waits.waiting_on(warp, wait)) if isinstance(wait, Wait) else wait


def _is_frozen(gpu: Snapshot, warp: ResidentWarp) -> bool:
    return bool(gpu.frozen) and warp.key in gpu.frozen


def _wait_frame(gpu: Snapshot, warp: ResidentWarp) -> Frame | Unavailable | None:
    wait = gpu.waits.of_warp(warp)
    return gpu.code.own_frame(warp.raw, wait.lane, wait.pc) if isinstance(wait, Wait) else wait


def _block(_gpu: Snapshot, warp: ResidentWarp) -> ResidentBlock:
    return warp.block


def _of_block(*columns: Column) -> tuple[Column, ...]:
    return depending_on(_block, *(column.via(lambda warp: warp.block) for column in columns))


def _standing(gpu: Snapshot, warp: ResidentWarp) -> object:
    """Where a whole warp stands, unless it has stopped there or has callers, which may differ from another's."""
    raw = warp.raw
    if raw.active_mask != ALL_LANES or raw.exceptions or raw.broken or not gpu.code.is_in_kernel(raw.device, raw.pc):
        return warp
    return raw.device, raw.pc, gpu.waits.of_active_lanes(warp)


def _if_stopped(_gpu: Snapshot, warp: ResidentWarp) -> ResidentWarp | None:
    """No other warp has a fault."""
    raw = warp.raw
    return warp if raw.exceptions or raw.broken or raw.error_pc is not None else None


def _first_thread(warp: ResidentWarp) -> tuple[ResidentWarp, int]:
    return warp, warp.raw.lead_lane


WARPS = Page(
    "warps",
    "Every resident warp, by grid, block and warp index.",
    lambda gpu: gpu.warps,
    (
        current_column("in", lambda gpu, warp: warp is gpu.focus_warp),
        Column("Frozen", Style.FLAG, 2, "Whether `cudainfo freeze` holds it still", _is_frozen, is_occasional=True),
        *_of_block(*(column.via(lambda block: block.grid) for column in (CUCONTEXT, GRID_ID, KERNEL, DEVICE)), SM),
        SLOT,
        *_of_block(BLOCK_IDX, FLAT_BLOCK_IDX),
        WARP_INDEX,
        Column("threadIdx", Style.TRIPLE, 15, "Its first active thread", lambda _, warp: warp.raw.thread_idx),
        Column("PC", Style.ADDRESS, 13, "The next instruction of its active lanes", lambda _, warp: warp.raw.pc),
        Column("Active Mask", Style.MASK, 10, "Lanes that run together now", lambda _, warp: warp.raw.active_mask),
        Column("Valid Mask", Style.MASK, 18, "Lanes that hold a thread", lambda _, warp: warp.raw.valid_mask),
        status_column("The first that applies", lambda gpu, warp: gpu.statuses.of_warp(warp), WARP_STATUSES),
        Column(
            "Broken",
            Style.FLAG,
            ON_REQUEST,
            "The driver's flag for a breakpoint, a finished step or a trap",
            lambda _, warp: warp.raw.broken,
        ),
        *depending_on(
            _if_stopped,
            *exception_columns(
                derived(lambda gpu, warp: gpu.faults.first(warp.raw), lambda fault: fault[1]),
                "The exception of its first faulting lane",
            ),
            Column(
                "Error PC",
                Style.ADDRESS,
                16,
                "The faulting instruction, from which the warp may have run on",
                lambda gpu, warp: gpu.faults.error_pc(warp.raw),
            ),
            *line_columns(
                lambda gpu, warp: gpu.faults.error_frame(warp.raw),
                "Error",
                2,
                "Where the fault happened, outside the toolkit's headers",
            ),
        ),
        *depending_on(
            lambda _, warp: (warp.raw.device, warp.raw.pc),
            *source_columns(
                lambda gpu, warp: gpu.code.innermost_frame(warp.raw.device, warp.raw.pc), "its active lanes"
            ),
        ),
        Column(
            "Waiting On",
            Style.TEXT,
            5,
            "`block barrier N`, `cluster barrier`, `mbarrier`, `registers`, `tensor memory`, `earlier grid`, "
            "or `warp` if some lanes wait for the others",
            lambda gpu, warp: describe_wait(gpu, warp, gpu.waits.of_warp(warp)),
            tuple(BY_LABEL),
        ),
        *depending_on(
            _standing, *line_columns(_wait_frame, "Wait", 6, "The barrier's own line, outside the toolkit's headers")
        ),
        Column(
            "Live Registers",
            Style.NUMBER,
            ON_REQUEST,
            "Registers in use at its PC, by nvdisasm",
            lambda gpu, warp: pressure.of_warp(gpu, warp.raw),
            is_costly=True,
        ),
        Column(
            "Lanes",
            Style.STRIP,
            3,
            "The statuses of lanes 0 to 31",
            lambda gpu, warp: gpu.statuses.of_lanes(warp),
            LANE_STATUSES,
            dull_rank=9,
            depends_on=_standing,
        ),
        *depending_on(_standing, *user_columns(_first_thread, "Wait Line")),
    ),
    residency_notes,
    hints={
        "threadIdx": "A warp's threadIdx is its first active thread; `cudainfo lanes --all` has every thread.",
        **USER_FRAME_HINTS,
    },
    identity=(*BLOCKS.identity, "Warp Index"),
    named_by=("Warp Index",),
    counted_by="# Warps",
    row_link="Lanes",
    threads=Threads(lambda warps: warps, _first_thread, is_by_lane=False),
    label_columns=("blockIdx", "Warp Index"),
    start_column="Status",
    example_filter='Status == "Barrier" && SM < 8',
)
