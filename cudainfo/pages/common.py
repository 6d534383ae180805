"""Columns and notes that several pages share."""

from __future__ import annotations

from cudainfo.analysis.faults.exceptions import exception_name
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.image import base_name
from cudainfo.cubin.names import full_name, short_name
from cudainfo.pages.declaration import ON_REQUEST, Column, Read, Style, derived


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
