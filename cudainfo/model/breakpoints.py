"""What a breakpoint of `cudainfo break` has to tell: why it is slow, how far it is, and why it did not stop."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

from cudainfo.errors import Unavailable
from cudainfo.model.records import Dim3


class Ungated(Enum):
    """Why a kernel has no gate."""

    LOADED_BEFORE = auto()
    NO_RECORDER = auto()
    NO_CUBIN_SEEN = auto()
    ARCHITECTURE = auto()
    ENTRY = auto()
    CALLED_FROM_OUTSIDE = auto()
    LOST_IN_LOADING = auto()


class SlowKernel(NamedTuple):
    symbol: str
    why: Ungated | Unavailable


class Progress(NamedTuple):
    latest_block: int
    blocks: int
    seconds_left: float | None


class MissKind(Enum):
    NO_CODE = auto()
    TOO_FEW_LAUNCHES = auto()
    LAUNCH_PASSED = auto()
    """It was made before the breakpoint's kernels were known."""
    GRID_TOO_SMALL = auto()
    BLOCK_TOO_SMALL = auto()
    FILTER_NEVER_HELD = auto()
    NOT_REACHED = auto()


class Miss(NamedTuple):
    """Why there was no stop."""

    kind: MissKind
    launches: int | None = None
    """Those outside graphs, if the recorder counted them."""
    largest: Dim3 | None = None
    """In each dimension, of the grids or the blocks."""
