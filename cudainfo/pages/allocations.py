"""The allocations page, and helpers for all pages that need a record of driver calls."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.errors import SourceError
from cudainfo.model import Unavailable
from cudainfo.pages.declaration import FIRST_UNLINKED, ON_REQUEST, Column, Page, Style
from cudainfo.pages.host_stacks import stack_column

if TYPE_CHECKING:
    from cudainfo.analysis.memory.ranges import MemoryRange
    from cudainfo.analysis.recorded import Recorded


def recorded(gpu: Snapshot, what: str) -> Recorded:
    if isinstance(gpu.recorded, Unavailable):
        raise SourceError.because(f"The {what} are unknown, because", gpu.recorded)
    return gpu.recorded


def gap_notes(gpu: Snapshot) -> list[str]:
    if isinstance(gpu.recorded, Unavailable):
        return []
    return [*(f"Rows may be missing or wrong: {gap}." for gap in gpu.recorded.gaps()), *gpu.recorded.stack_gaps()]


def _device(gpu: Snapshot, row: Any) -> int | Unavailable | None:
    if not isinstance(row.context, int):
        return None if row.context is None else Unavailable(row.context.reason)
    devices = (context.device for context in gpu.source.contexts() if context.handle == row.context)
    return next(devices, Unavailable("its context is not among those that the dump or the debugger lists"))


OWNER_COLUMNS = (
    Column("CUcontext", Style.ADDRESS, 8, "The context that was current when it was made", lambda _, row: row.context),
    Column("Device", Style.NUMBER, ON_REQUEST, "That context's device", _device),
)


def _rows(gpu: Snapshot) -> list[MemoryRange]:
    from cudainfo.analysis import ownership
    from cudainfo.analysis.memory import ranges

    known = ranges.regions(gpu) if isinstance(gpu.recorded, Unavailable) else ranges.allocated(gpu.recorded)
    if not (rows := [*known, *ranges.globals_of(gpu)]):
        recorded(gpu, "allocations")
    return ownership.ranges(gpu, rows)


def _freed_rows(gpu: Snapshot) -> list[MemoryRange]:
    from cudainfo.analysis.memory import ranges

    return ranges.freed(recorded(gpu, "freed allocations"))


def _notes(gpu: Snapshot) -> list[str]:
    if not isinstance(gpu.recorded, Unavailable):
        return gap_notes(gpu)
    regions = " and the dump's regions, each of which can hold many allocations" if gpu.source.regions() else ""
    return [
        f"The allocations are unknown, because {gpu.recorded.reason}.",
        f"These are only modules' variables{regions}.",
    ]


ALLOCATIONS = Page(
    "allocations",
    "The live allocations of every context, and the modules' variables, yours first.",
    _rows,
    (
        *OWNER_COLUMNS,
        Column(
            "MemoryAllocationType",
            Style.TEXT,
            3,
            "Where it lives",
            lambda _, row: row.type,
            ("Device", "Host", "Managed"),
        ),
        Column("Device Ptr", Style.ADDRESS, 1, "Its address on the device", lambda _, row: row.device_pointer),
        Column("Host Ptr", Style.ADDRESS, 6, "On the host; 0 for device memory", lambda _, row: row.host_pointer),
        Column("Size", Style.NUMBER, 1, "Bytes that were asked for", lambda _, row: row.size),
        Column("Pitch", Style.NUMBER, 7, "Bytes from row to row", lambda _, row: row.pitch, is_occasional=True),
        Column("API", Style.TEXT, 2, "The driver function that made it, `module` or `region`", lambda _, row: row.api),
        Column("Name", Style.TEXT, 2, "A variable's name", lambda _, row: row.name, is_occasional=True),
        Column("CUmodule", Style.ADDRESS, ON_REQUEST, "A variable's module", lambda _, row: row.module),
        Column(
            "Status",
            Style.TEXT,
            5,
            "A `Region` is a bare dump's, and no allocation of the program's",
            lambda _, row: row.status,
            ("Live", "Freed", "Region"),
            dull_rank=9,
        ),
        Column("Freed By", Style.TEXT, 2, "With `--freed`", lambda _, row: row.freed_by, is_occasional=True),
        stack_column("Allocated From", 4, "that allocated it", lambda row: row.allocated_from),
        stack_column("Freed From", 3, "that freed it, with `--freed`", lambda row: row.freed_from),
    ),
    _notes,
    identity=("Device Ptr", "Host Ptr", "API"),
    row_link="CUcontext",
    freed_rows=_freed_rows,
    label_columns=("Device Ptr",),
    start_column=FIRST_UNLINKED,
    memory_range=lambda row: row,
)
