"""Columns and notes that several pages share."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.stacks import user_frame
from cudainfo.cubin.image import Frame, base_name
from cudainfo.cubin.names import full_name, short_name
from cudainfo.model import Unavailable
from cudainfo.model.exceptions import exception_name
from cudainfo.pages.declaration import ON_REQUEST, Column, Item, Read, Style, derived
from cudainfo.support.caching import cached_on_self


def current_column(preposition: str, has_focus: Read) -> Column:
    return Column("Current", Style.ARROW, 1, f"Whether the focus is {preposition} it", has_focus)


def status_column(help: str, read: Read, statuses: tuple[str, ...]) -> Column:
    return Column("Status", Style.STATUS, 1, help, read, statuses)


def name_columns(symbol: Read, title: str, rank: int, what: str) -> tuple[Column, ...]:
    help = f"{what}, without return type, template arguments or parameters"
    return (
        Column(title, Style.TEXT, rank, help, derived(symbol, short_name)),
        Column("Full Name", Style.TEXT, ON_REQUEST, "Its whole signature", derived(symbol, full_name)),
    )


def source_columns(frame: Read, whose: str) -> tuple[Column, ...]:
    path = derived(frame, lambda frame: frame.path)
    return (
        *name_columns(derived(frame, lambda f: f.symbol), "Function", 8, f"The innermost inlined function of {whose}"),
        Column("File", Style.TEXT, 4, "Base name of the source file there", derived(path, base_name), dull_rank=7),
        Column("Path", Style.TEXT, ON_REQUEST, "The source file as the compiler saw it", path),
        Column("Line", Style.NUMBER, 4, "The source line there", derived(frame, lambda frame: frame.line)),
    )


def _user_cells(gpu: Snapshot, warp: ResidentWarp, lane: int) -> tuple[object, ...]:
    """Kept for a warp's active lanes, which all have the same frame."""
    if not warp.raw.active_mask >> lane & 1 or warp.raw.exceptions:
        return _cells_of(user_frame(gpu, warp, lane))
    if (cells := (found := _of_active_lanes(gpu)).get(warp)) is None:
        cells = found[warp] = _cells_of(user_frame(gpu, warp, lane))
    return cells


@cached_on_self
def _of_active_lanes(_gpu: Snapshot) -> dict[ResidentWarp, tuple[object, ...]]:
    return {}


@lru_cache(maxsize=256)
def _cells_of(frame: Frame | Unavailable | None) -> tuple[object, ...]:
    return (short_name(frame.symbol), base_name(frame.path), frame.line) if isinstance(frame, Frame) else (frame,) * 3


def user_columns(lane_of: Callable[[Any], tuple[ResidentWarp, int]], *same_lines: str) -> tuple[Column, ...]:
    """`same_lines` are the page's other columns, besides `Line`, that may already give the user's line."""

    def cells(gpu: Snapshot, row: Any) -> tuple[object, ...]:
        return _user_cells(gpu, *lane_of(row))

    return (
        Column(
            "User Function",
            Style.TEXT,
            8,
            "The innermost function outside the toolkit's headers, in callers too; `Function` if there is none",
            Item(cells, 0),
            stands_for=("Function",),
        ),
        Column(
            "User File",
            Style.TEXT,
            3,
            "Base name of the source file there",
            Item(cells, 1),
            stands_for=("File",),
        ),
        Column(
            "User Line",
            Style.NUMBER,
            2,
            "The source line there; while it waits, that of the barrier",
            Item(cells, 2),
            stands_for=("Line", *same_lines),
        ),
    )


USER_FRAME_HINTS = {"File": "File is the innermost inlined function's, often a header; UserFile is your own code's."}


def line_columns(frame: Read, prefix: str, rank: int, help: str) -> tuple[Column, ...]:
    file = derived(frame, lambda frame: base_name(frame.path))
    return (
        Column(f"{prefix} File", Style.TEXT, ON_REQUEST, f"Base name of the file of `{prefix} Line`", file),
        Column(f"{prefix} Line", Style.NUMBER, rank, help, derived(frame, lambda frame: frame.line)),
    )


def residency_notes(gpu: Snapshot) -> list[str]:
    notes = []
    if faults := gpu.orphaned_faults:
        names = ", ".join(dict.fromkeys(exception_name(fault.code) for fault in faults))
        notes.append(
            f"The warps that caused {names} have exited; `cudainfo sms --filter 'Exception != null'` has more."
        )
    if strays := gpu.stray_warps:
        grids = ", ".join(map(str, sorted({warp.grid_id for warp in strays})))
        notes.append(f"{len(strays)} warps are left out because nothing describes their grid ({grids}).")
    elif not gpu.warps:
        notes.append("No kernel is running on the GPU at this stop; `cudainfo modules` shows what is loaded.")
    return notes
