"""The values of a C expression in many lanes.

A debugger takes up to 0.5 ms to move to a lane and evaluate there. So it is asked where a variable is once for each
PC, and the lanes' registers are then read directly.
"""

from __future__ import annotations

from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.model import WARP_SIZE, Control, Focus, Place, Unavailable, Value, lanes_of

_MOST_ASKED = 2 * WARP_SIZE
"""For so few lanes, finding the place saves nothing."""


class LaneValues:
    def __init__(self, gpu: Snapshot, control: Control, expression: str, is_by_lane: bool) -> None:
        """With `is_by_lane`, all of a warp's lanes are going to be wanted, and are read together."""
        self._gpu, self._control, self._expression, self._is_by_lane = gpu, control, expression, is_by_lane
        self._asked: dict[Focus, Value | Unavailable] = {}
        self._places: dict[tuple[int, int, int | None], Place | None] = {}
        self._warp: ResidentWarp | None = None
        self._in_warp: dict[int, Value | Unavailable] = {}

    def of(self, warp: ResidentWarp, lane: int) -> Value | Unavailable:
        if warp is not self._warp:
            self._warp, self._in_warp = warp, {}
        if lane not in self._in_warp:
            place = self._place(warp, lane) if len(self._asked) >= _MOST_ASKED else None
            is_together = self._is_by_lane and warp.raw.active_mask >> lane & 1
            found = place and self._read(place, warp, warp.raw.active_mask if is_together else 1 << lane)
            self._in_warp |= found or {lane: self._ask(warp, lane)}
        return self._in_warp[lane]

    def _ask(self, warp: ResidentWarp, lane: int) -> Value | Unavailable:
        if (focus := warp.focus_on(lane)) not in self._asked:
            self._asked[focus] = self._control.evaluate(self._expression, focus)
        return self._asked[focus]

    def _place(self, warp: ResidentWarp, lane: int) -> Place | None:
        """A place is used only if it gives the debugger's own answer in the first lane."""
        if (key := (warp.raw.device, warp.raw.grid_id, self._gpu.lane_pc(warp, lane))) not in self._places:
            place = self._control.place_of(self._expression, warp.focus_on(lane))
            found = place and self._read(place, warp, 1 << lane)
            self._places[key] = place if found and repr(found[lane]) == repr(self._ask(warp, lane)) else None
        return self._places[key]

    def _read(self, place: Place, warp: ResidentWarp, mask: int) -> dict[int, Value | Unavailable] | None:
        lanes = lanes_of(mask)
        if not place.registers:
            return dict.fromkeys(lanes, place.value_of(b""))
        first = min(place.registers)
        count = max(place.registers) + 1 - first
        if (data := self._gpu.source.register_range(warp.raw, mask, first, count)) is None:
            return None
        starts = (range(4 * (register - first), len(data), 4 * count) for register in place.registers)
        words = zip(*([data[at : at + 4] for at in each] for each in starts), strict=True)
        return dict(zip(lanes, map(place.value_of, map(b"".join, words)), strict=True))
