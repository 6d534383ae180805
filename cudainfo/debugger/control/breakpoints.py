"""The user's breakpoints, honoured during a run of which gdb knows nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import gdb

from cudainfo.debugger.control.interrupts import uninterrupted
from cudainfo.debugger.state.evaluation import without_calls
from cudainfo.debugger.state.focus import FocusKeeper, quietly
from cudainfo.errors import CudainfoError
from cudainfo.freeze.tasks import Hit
from cudainfo.model import Source, Warp, lanes_of
from cudainfo.support.grouping import grouped


class Point(NamedTuple):
    number: int
    row: dict[str, Any]
    """As -break-list gave it at the start of the run."""
    labels: dict[int, str]
    """The number of each location in device code, such as 1.2, by address."""

    @property
    def is_temporary(self) -> bool:
        return bool(self.row["disp"] == "del")

    @property
    def commands(self) -> list[str]:
        return list(self.row.get("script", ()))


def _listed_points(is_device_code: Callable[[int], bool]) -> Iterator[Point]:
    """Lists the breakpoints through MI, since gdb.breakpoints() omits dprintf and the counts of `enable count`."""
    rows = [row for row in gdb.execute_mi("-break-list")["BreakpointTable"] if "number" in row]
    for row in rows:
        if row.get("type") in ("breakpoint", "hw breakpoint", "dprintf") and row["enabled"] == "y":
            prefix = f"{row['number']}."
            places = row.get("locations") or [other for other in rows if str(other["number"]).startswith(prefix)]
            labels = {
                int(place["addr"], 16): str(place["number"])
                for place in places or [row]
                if place["enabled"] == "y" and place["addr"].startswith("0x") and is_device_code(int(place["addr"], 16))
            }
            if labels:
                yield Point(int(row["number"]), row, labels)


class UserBreakpoints:
    def __init__(self, focus: FocusKeeper, is_device_code: Callable[[int], bool], source: Callable[[], Source]) -> None:
        self._focus, self._source = focus, source
        self.points = {point.number: point for point in _listed_points(is_device_code)}
        self._at = grouped((address, point) for point in self.points.values() for address in point.labels)
        self.addresses = frozenset(self._at)
        self._ignores = {number: int(point.row.get("ignore", 0)) for number, point in self.points.items()}
        self._deciders = {point.number: point.stop for point in gdb.breakpoints() if hasattr(point, "stop")}
        self._ours = {point.number: point for point in gdb.breakpoints() if hasattr(point, "lane_that_hits")}

    @contextmanager
    def taken_over(self) -> Iterator[None]:
        """Disables them meanwhile, or a step would report them, and lifting a stop of ours might lift theirs."""
        try:
            for number in self.points:
                quietly(f"disable {number}")
            yield
        finally:
            for number, point in self.points.items():
                count = point.row.get("enable")
                uninterrupted(quietly, f"enable count {count} {number}" if count else f"enable {number}")
                if "ignore" in point.row:
                    uninterrupted(quietly, f"ignore {number} {self._ignores[number]}")

    def hits(self, warp: Warp) -> Sequence[Hit]:
        found = []
        for point in self._at[warp.pc]:
            hit = self._test(point, warp)
            if hit and point.row["type"] == "dprintf" and not hit.condition_error:
                self._focus.visit(warp.focus_on(hit.lane))
                gdb.execute("\n".join(point.commands))
            elif hit:
                found.append(hit)
        return found

    def _test(self, point: Point, warp: Warp) -> Hit | None:
        if ours := self._ours.get(point.number):
            try:
                lane = ours.lane_that_hits(self._source(), warp)
            except CudainfoError as error:
                return Hit(point.number, warp.lead_lane, str(error))
            return None if lane is None else Hit(point.number, lane)
        condition, decide = point.row.get("cond"), self._deciders.get(point.number)
        if condition is None and decide is None:
            return Hit(point.number, warp.lead_lane)
        with without_calls():
            for lane in lanes_of(warp.active_mask):
                self._focus.visit(warp.focus_on(lane)).select()
                try:
                    if decide() if decide else gdb.parse_and_eval(condition):
                        return Hit(point.number, lane)
                except Exception as error:
                    # A `stop` method is the user's code, and may raise anything.
                    return Hit(point.number, lane, str(error))
        return None

    def is_ignored(self, number: int) -> bool:
        if not self._ignores[number]:
            return False
        self._ignores[number] -= 1
        return True

    def count_hit(self, number: int) -> None:
        """Does what gdb does to a breakpoint that has stopped the program."""
        point = self.points[number]
        if point.is_temporary:
            quietly(f"delete {number}")
        elif point.row["disp"] == "dis":
            left = int(point.row.get("enable", 1)) - 1
            quietly(f"enable count {left} {number}" if left > 0 else f"disable {number}")
