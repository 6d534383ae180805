"""What holds for a whole stop, whichever page is open: whether it is a crash or a hang, and its warps by status."""

from __future__ import annotations

import time
from collections import Counter
from contextlib import suppress

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.statuses import WARP_STATUSES
from cudainfo.cubin.names import short_name
from cudainfo.errors import SourceError
from cudainfo.model import Unavailable
from cudainfo.report.cells import UNAVAILABLE

_SLICE_SECONDS = 0.02


def has_crashed(gpu: Snapshot) -> bool:
    with suppress(SourceError):
        stopped = (warp for warp in gpu.warps if warp.raw.broken or warp.raw.exceptions)
        return bool(gpu.source.sm_faults()) or any(gpu.statuses.of_warp(warp) != "Breakpoint" for warp in stopped)
    return False


def may_hang(gpu: Snapshot) -> bool:
    """Whether it was stopped from outside, and not by a breakpoint or a step. An idle dump may wait on a stream."""
    with suppress(SourceError):
        is_of_interest = gpu.warps or (gpu.source.devices() and not gpu.is_live)
        return bool(is_of_interest) and not gpu.frozen and not any(warp.raw.broken for warp in gpu.warps)
    return False


class StatusCounts:
    """Judging a full GPU's warps takes too long for the first screen, so it is done in slices afterwards."""

    def __init__(self, gpu: Snapshot) -> None:
        self.gpu = gpu
        self.kernels: list[str] = []
        self.warps: int | None = None
        """None if the GPU cannot be read."""
        self._counts: Counter[str] = Counter()
        with suppress(SourceError):
            kernels = (gpu.kernel(grid) for grid in gpu.grids if grid.blocks)
            names = (UNAVAILABLE if isinstance(k, Unavailable) else short_name(k.function.name) for k in kernels)
            self.kernels, self.warps = list(dict.fromkeys(names)), len(gpu.warps)

    @property
    def is_pending(self) -> bool:
        return self._counts.total() < (self.warps or 0)

    def advance(self) -> None:
        deadline = time.monotonic() + _SLICE_SECONDS
        for warp in self.gpu.warps[self._counts.total() :]:
            try:
                status = self.gpu.statuses.of_warp(warp)
            except SourceError:
                status = UNAVAILABLE
            self._counts[UNAVAILABLE if isinstance(status, Unavailable) else status] += 1
            if time.monotonic() > deadline:
                break

    def by_status(self) -> list[tuple[str, int]]:
        """The most severe first. Empty until all are counted."""
        statuses = () if self.is_pending else (*WARP_STATUSES, UNAVAILABLE)
        return [(status, self._counts[status]) for status in statuses if self._counts[status]]
