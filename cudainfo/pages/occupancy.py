"""The occupancy columns of the grids and sms pages."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cudainfo.analysis.hierarchy import ResidentBlock, ResidentGrid
from cudainfo.analysis.occupancy import launches
from cudainfo.analysis.occupancy.launches import Ceiling
from cudainfo.analysis.occupancy.sm_limits import LIMITERS
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.model import Unavailable
from cudainfo.pages.declaration import ON_REQUEST, Column, Read, Style, derived

_MIXED = Unavailable("grids that differ in it share the SM", "`cudainfo grids` has each one's")
_SNAPSHOT = "a snapshot of this stop, not a profiler's average"


def _of_ceiling(convert: Callable[[Ceiling], Any]) -> Read:
    return derived(lambda gpu, grid: launches.launch(gpu, grid).ceiling, convert)


def _resident(gpu: Snapshot, blocks: list[ResidentBlock], number: int, is_whole_device: bool) -> float | Unavailable:
    device = launches.device_of(gpu, number)
    if isinstance(device, Unavailable):
        return device
    return launches.resident_occupancy(blocks, device.warps_per_sm * (device.sm_count if is_whole_device else 1))


_THEORETICAL = Column(
    "Theoretical Occupancy",
    Style.NUMBER,
    7,
    "Percent of an SM's warp slots that the grid's blocks can fill, with the largest shared memory carve-out",
    _of_ceiling(lambda ceiling: ceiling.percent),
)
_LIMITER = Column(
    "Occupancy Limiter",
    Style.TEXT,
    8,
    "What keeps one more block off an SM",
    _of_ceiling(lambda ceiling: ceiling.limiters[0]),
    LIMITERS,
)
_ALSO = Column(
    "Also Limited By",
    Style.TEXT,
    10,
    "Below 100%, the other resources that would keep it off too",
    _of_ceiling(lambda ceiling: (", ".join(ceiling.limiters[1:]) or None) if ceiling.percent < 100 else None),
    is_occasional=True,
)
_LANES_IN_USE = Column(
    "Lanes in Use",
    Style.NUMBER,
    9,
    "Percent of the resident warps' lanes that hold a thread which has not exited",
    lambda _, row: launches.lanes_in_use(row.blocks),
)

GRID_COLUMNS = (
    _THEORETICAL,
    _LIMITER,
    _ALSO,
    Column(
        "Resident Occupancy",
        Style.NUMBER,
        7,
        f"Percent of the device's warp slots that it holds: {_SNAPSHOT}",
        lambda gpu, grid: _resident(gpu, grid.blocks, grid.raw.device, is_whole_device=True),
    ),
    _LANES_IN_USE,
    Column(
        "Max Blocks per SM",
        Style.NUMBER,
        ON_REQUEST,
        "The blocks behind `Theoretical Occupancy`",
        _of_ceiling(lambda ceiling: ceiling.blocks),
    ),
    Column(
        "Allocated Registers",
        Style.NUMBER,
        ON_REQUEST,
        "Registers that each thread was launched with, rounded up as the hardware does",
        lambda gpu, grid: launches.launch(gpu, grid).registers,
    ),
    Column(
        "Allocated Shared Memory",
        Style.NUMBER,
        ON_REQUEST,
        "Bytes for each block: static, dynamic and the driver's own, rounded up likewise",
        lambda gpu, grid: launches.launch(gpu, grid).shared_memory,
    ),
)


def _of_its_grids(column: Column) -> Column:
    def read(gpu: Snapshot, sm: Any) -> Any:
        grids: dict[ResidentGrid, None] = dict.fromkeys(block.grid for block in sm.blocks)
        values = list(dict.fromkeys(column.read(gpu, grid) for grid in grids))
        if len(values) <= 1:
            return values[0] if values else None
        return next((value for value in values if isinstance(value, Unavailable)), _MIXED)

    return column._replace(help="That of the grids on it, if they agree", read=read)


SM_COLUMNS = (
    *map(_of_its_grids, (_THEORETICAL, _LIMITER, _ALSO)),
    Column(
        "Resident Occupancy",
        Style.NUMBER,
        6,
        f"Percent of its warp slots that are taken: {_SNAPSHOT}",
        lambda gpu, sm: _resident(gpu, sm.blocks, sm.device, is_whole_device=False),
    ),
    _LANES_IN_USE,
)
"""For rows that have a `device` and `blocks`."""


def occupancy_notes(gpu: Snapshot) -> list[str]:
    notes = [f"Resident Occupancy is {_SNAPSHOT}."] if gpu.warps else []
    if any(isinstance(grid.raw.cluster_dim, tuple) and grid.raw.cluster_dim != (1, 1, 1) for grid in gpu.grids):
        notes.append("Theoretical Occupancy is for one SM; a grid of clusters may not reach it on every SM.")
    return notes
