"""A grid that only the record knows of."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cudainfo.analysis.hierarchy import ResidentGrid
from cudainfo.model import Grid, GridStatus, Unavailable

if TYPE_CHECKING:
    from cudainfo.model.recorded import Call


class QueuedGrid(ResidentGrid):
    def __init__(self, launch: Call, device: int, number: int | Unavailable) -> None:
        shape = launch.grid_dim, launch.block_dim, launch.cluster_dim
        super().__init__(Grid(device, launch.least_id, None, GridStatus.Pending, *shape, launch.context))
        self.launch = launch
        self.id = number
