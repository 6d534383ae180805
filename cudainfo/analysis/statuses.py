"""The one-word state of a lane, a warp and a block."""

from __future__ import annotations

from collections.abc import Iterable

from cudainfo.analysis.faults.exceptions import Faults
from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.waits.detection import UNDECIDED, Waits
from cudainfo.model import ALL_LANES, WARP_SIZE, Unavailable
from cudainfo.model.exceptions import Code
from cudainfo.model.waits import WaitKind

WARP_STATUSES = ("Exception", "Assert", "Breakpoint", "Barrier", "Active")
"""In order of precedence."""
LANE_STATUSES = ("Inactive", "Active", "Barrier", "Breakpoint", "Assert", "Exception", "Not Launched", "Exited")
_WITHIN_WARP = WaitKind.WARP
"""Looking a member up in its enum takes as long as the rest of judging a warp."""


def _of_fault(code: int) -> str:
    return "Assert" if code == Code.ASSERT else "Exception"


def absence(warp: ResidentWarp, lane: int) -> str | None:
    """The status of a lane that holds no thread."""
    if warp.raw.valid_mask >> lane & 1:
        return None
    return "Exited" if warp.launched_mask >> lane & 1 else "Not Launched"


class Statuses:
    def __init__(self, faults: Faults, waits: Waits) -> None:
        self._faults = faults
        self._waits = waits
        self._of_warp: dict[ResidentWarp, str | Unavailable] = {}
        self._strips: dict[object, tuple[str, ...]] = {}

    def of_warp(self, warp: ResidentWarp) -> str | Unavailable:
        status = self._of_warp.get(warp)
        if status is None:
            status = self._of_warp[warp] = self._judge(warp)
        return status

    def _judge(self, warp: ResidentWarp) -> str | Unavailable:
        raw = warp.raw
        if raw.broken or raw.exceptions:
            fault = self._faults.first(raw)
            if fault is None:
                return "Breakpoint"
            return fault if isinstance(fault, Unavailable) else _of_fault(fault[1])
        wait = self._waits.of_active_lanes(warp)
        if wait is None or wait is UNDECIDED:
            return "Active"
        if isinstance(wait, Unavailable):
            return wait
        return "Active" if wait.kind is _WITHIN_WARP else "Barrier"

    def of_warps(self, warps: Iterable[ResidentWarp]) -> str | Unavailable:
        found = dict.fromkeys(map(self.of_warp, warps))
        unknown = [status for status in found if isinstance(status, Unavailable)]
        if unknown and "Exception" not in found:
            return unknown[0]
        return next(status for status in WARP_STATUSES if status in found)

    def of_lane(self, warp: ResidentWarp, lane: int) -> str | Unavailable:
        raw = warp.raw
        if gone := absence(warp, lane):
            return gone
        if lane in raw.exceptions:
            return _of_fault(raw.exceptions[lane])
        if not raw.active_mask >> lane & 1:
            return "Inactive"
        # Beside a lane with an exception of its own, the other active lanes have none.
        return "Active" if raw.exceptions else self.of_warp(warp)

    def of_lanes(self, warp: ResidentWarp) -> tuple[str, ...] | Unavailable:
        status = self.of_warp(warp)
        if isinstance(status, Unavailable):
            return status
        raw = warp.raw
        key: object = status
        if raw.active_mask != ALL_LANES or raw.valid_mask != ALL_LANES or raw.exceptions:
            key = (status, raw.valid_mask, raw.active_mask, warp.launched_mask, *raw.exceptions.items())
        if key not in self._strips:
            self._strips[key] = tuple(str(self.of_lane(warp, lane)) for lane in range(WARP_SIZE))
        return self._strips[key]
