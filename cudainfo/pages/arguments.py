"""The arguments page."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cudainfo.analysis.hierarchy import ResidentGrid
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.model import Address, Unavailable
from cudainfo.pages.common import residency_notes
from cudainfo.pages.declaration import ON_REQUEST, Column, Link, Page, Style
from cudainfo.pages.grids import DEVICE, GRID_ID, GRIDS, KERNEL

if TYPE_CHECKING:
    from cudainfo.analysis.arguments import Argument

_NO_NAME = Unavailable("only a build with -G names the arguments", remedy="build with `nvcc -G`")
_NO_TYPE = Unavailable(
    "the kernel's name is not mangled, so only a build with -G has types", remedy="build with `nvcc -G`"
)


def _by_grid(gpu: Snapshot) -> dict[ResidentGrid, list[Argument] | Unavailable]:
    from cudainfo.analysis.arguments import arguments
    from cudainfo.analysis.suspects import finished_culprits

    return {grid: arguments(gpu, grid, True) for grid in (*gpu.grids, *finished_culprits(gpu))}


def _notes(gpu: Snapshot) -> list[str]:
    notes = [
        f"Grid {grid.raw.id} is left out, because {why.reason}."
        for grid, why in _by_grid(gpu).items()
        if isinstance(why, Unavailable) and grid in gpu.grids
    ]
    return [*residency_notes(gpu), *notes]


def _points_to(gpu: Snapshot, argument: Argument) -> str | None:
    return gpu.addresses.pointee(argument.value, argument.grid) if isinstance(argument.value, Address) else None


def _allocation(gpu: Snapshot, argument: Argument) -> int | None:
    holder = gpu.addresses.segment(argument.value) if isinstance(argument.value, Address) else None
    return holder.device_pointer if holder else None


ARGUMENTS = Page(
    "arguments",
    "The arguments of the resident grids, and of one that has faulted and ended. "
    "A structure has a row for each member or, without -G, for each word.",
    lambda gpu: [row for rows in _by_grid(gpu).values() if not isinstance(rows, Unavailable) for row in rows],
    (
        *(column.via(lambda row: row.grid) for column in (DEVICE, GRID_ID, KERNEL)),
        Column("Index", Style.NUMBER, 1, "The parameter's place, from 0", lambda _, row: row.parameter.number),
        Column("Offset", Style.NUMBER, 4, "Bytes from the start of the parameters", lambda _, row: row.offset),
        Column("Size", Style.NUMBER, 5, "Bytes", lambda _, row: row.size),
        Column("Name", Style.TEXT, 3, "With its members, as in `shape.rows`", lambda _, row: row.name or _NO_NAME),
        Column(
            "Type", Style.TEXT, 3, "For a word of a structure, the structure's", lambda _, row: row.type or _NO_TYPE
        ),
        Column(
            "Value",
            Style.NUMBER,
            1,
            "A word of unknown type is a signed integer",
            lambda _, row: row.value,
            has_floats=True,
        ),
        Column("Points To", Style.TEXT, 2, "The tensor, allocation, variable or host memory there", _points_to),
        Column("Allocation", Style.ADDRESS, ON_REQUEST, "The `Device Ptr` of the live allocation there", _allocation),
    ),
    _notes,
    identity=(*GRIDS.identity, "Offset"),
    links=dict.fromkeys(("Points To", "Allocation"), Link("allocations", {"Device Ptr": "Allocation"})),
    row_link="Grid ID",
    label_columns=("Index",),
    start_column="Value",
)
