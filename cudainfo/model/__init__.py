"""Plain records of GPU state, and the protocols through which they are read."""

from cudainfo.model.protocols import Control, Source
from cudainfo.model.records import (
    ALL_LANES,
    WARP_SIZE,
    BarrierScope,
    Context,
    Device,
    Dim3,
    Focus,
    Grid,
    GridStatus,
    Module,
    SmFault,
    Unavailable,
    Warp,
    lanes_of,
    lowest_lane,
)

__all__ = [
    "ALL_LANES",
    "WARP_SIZE",
    "BarrierScope",
    "Context",
    "Control",
    "Device",
    "Dim3",
    "Focus",
    "Grid",
    "GridStatus",
    "Module",
    "SmFault",
    "Source",
    "Unavailable",
    "Warp",
    "lanes_of",
    "lowest_lane",
]
