"""The lanes page."""

from __future__ import annotations

from collections.abc import Sequence
from operator import itemgetter

from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.statuses import LANE_STATUSES
from cudainfo.cubin.image import Frame
from cudainfo.model import WARP_SIZE, Unavailable
from cudainfo.model.waits import BY_LABEL
from cudainfo.pages.common import USER_FRAME_HINTS, residency_notes, source_columns, status_column, user_columns
from cudainfo.pages.declaration import ON_REQUEST, Column, Page, Style, Threads, depending_on
from cudainfo.pages.grids import BLOCK_IDX, DEVICE, FLAT_BLOCK_IDX, GRID_ID, KERNEL, SM
from cudainfo.pages.nested import NestedRows
from cudainfo.pages.warps import SLOT, WARP_INDEX, WARPS, describe_wait, exception_columns

Lane = tuple[ResidentWarp, int]

_OF_WARP = depending_on(
    lambda _, row: row[0],
    *(column.via(lambda row: row[0].block.grid) for column in (DEVICE, GRID_ID, KERNEL)),
    SM.via(lambda row: row[0].block, ON_REQUEST),
    SLOT.via(itemgetter(0), ON_REQUEST),
    BLOCK_IDX.via(lambda row: row[0].block),
    FLAT_BLOCK_IDX.via(lambda row: row[0].block, ON_REQUEST),
    WARP_INDEX.via(itemgetter(0), 10),
)


def _lanes_in(warps: Sequence[ResidentWarp]) -> Sequence[Lane]:
    return NestedRows(warps, WARP_SIZE, _OF_WARP)


def _in_step(_gpu: Snapshot, row: Lane) -> ResidentWarp | Lane:
    """The threads of a warp that has neither diverged nor faulted are all in one state."""
    raw = row[0].raw
    return row[0] if raw.active_mask == raw.valid_mask and raw.valid_mask >> row[1] & 1 and not raw.exceptions else row


def _is_current(gpu: Snapshot, row: Lane) -> bool:
    return row[0] is gpu.focus_warp and gpu.focus is not None and row[1] == gpu.focus.lane


def _exception(gpu: Snapshot, row: Lane) -> int | Unavailable | None:
    codes = gpu.faults.by_lane(row[0].raw)
    return codes if isinstance(codes, Unavailable) else codes.get(row[1])


def _frame(gpu: Snapshot, row: Lane) -> Frame | Unavailable | None:
    pc = gpu.lane_pc(*row)
    return None if pc is None else gpu.code.innermost_frame(row[0].raw.device, pc)


LANES = Page(
    "lanes",
    "The 32 lanes of the focus warp, of another warp, or of all warps.",
    lambda gpu: _lanes_in(gpu.warps),
    (
        Column("Current", Style.ARROW, 1, "Whether it has the focus", _is_current),
        *_OF_WARP,
        Column("Lane", Style.NUMBER, 1, "The lane's place in its warp", lambda _, row: row[1]),
        Column("threadIdx", Style.TRIPLE, 1, "Its thread, if one was launched", lambda _, r: r[0].thread_idx(r[1])),
        Column(
            "FlatThreadIdx",
            Style.NUMBER,
            11,
            "`x + blockDim.x * (y + blockDim.y * z)`",
            lambda _, row: row[0].flat_thread_idx(row[1]),
        ),
        *depending_on(
            _in_step,
            Column("PC", Style.ADDRESS, 8, "Its next instruction", lambda gpu, row: gpu.lane_pc(*row)),
            status_column("Its state", lambda gpu, row: gpu.statuses.of_lane(*row), LANE_STATUSES),
            *exception_columns(_exception, "Its own exception; an address fault marks every lane of the warp"),
            *source_columns(_frame, "the lane"),
            Column(
                "Waiting On",
                Style.TEXT,
                5,
                "`block barrier N`, `cluster barrier`, `mbarrier`, or `warp` for the rest of its own warp",
                lambda gpu, row: describe_wait(gpu, row[0], gpu.waits.of_lane(*row)),
                tuple(BY_LABEL),
            ),
            *user_columns(lambda row: row),
        ),
    ),
    residency_notes,
    hints=USER_FRAME_HINTS,
    identity=(*WARPS.identity, "Lane"),
    counted_by="Lanes",
    row_link="Warp Index",
    threads=Threads(_lanes_in, lambda lane: lane, is_by_lane=True),
    label_columns=("blockIdx", "threadIdx"),
    start_column="Status",
)
