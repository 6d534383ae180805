"""The code locations of a row: its call stack, and where it faulted or waits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.image import Frame
from cudainfo.model import Unavailable
from cudainfo.model.waits import Wait
from cudainfo.report.cells import ARROW, LANE_LOOKS
from cudainfo.tui.model.table_model import Selection


class Location(NamedTuple):
    label: str
    mark: str
    device: int
    pc: int | None
    frame: Frame | Unavailable
    is_inlined: bool = False


class Locations(NamedTuple):
    found: list[Location]
    preferred: int = 0
    """Index of the location whose source is shown first."""
    gap: str | None = None
    """Why the stack ends early."""

    def marked(self, selected: Location) -> list[Location]:
        """Returns the locations to mark in the code's margin. On a shared line, the last one wins."""
        return [*(each for each in reversed(self.found) if each.label in ("#0", "Fault", "Waits")), selected]


def locations_of(gpu: Snapshot, selection: Selection) -> Locations:
    if selection.thread:
        return _of_thread(gpu, *selection.thread)
    read = None if selection.is_group else selection.page.entry_point
    if read and (entry := read(gpu, selection.row)):
        return Locations([Location("Starts", ARROW, *entry, _frames(gpu, *entry)[-1])])
    return Locations([])


def _frames(gpu: Snapshot, device: int, pc: int) -> Sequence[Frame | Unavailable]:
    frames = gpu.code.frames(device, pc)
    return [frames] if isinstance(frames, Unavailable) else frames


def _of_thread(gpu: Snapshot, warp: ResidentWarp, lane: int) -> Locations:
    raw, pc = warp.raw, gpu.lane_pc(warp, lane)
    if pc is None:
        return Locations([])
    calls = gpu.code.call_sites(raw, lane, pc)
    stack: list[Location] = []
    for address in (pc, *(() if isinstance(calls, Unavailable) else calls)):
        frames = _frames(gpu, raw.device, address)
        for depth, frame in enumerate(frames, 1):
            stack.append(Location(f"#{len(stack)}", ARROW, raw.device, address, frame, depth < len(frames)))
    gap = f"The callers are unknown: {calls.reason}." if isinstance(calls, Unavailable) else None
    if event := _fault(gpu, warp, lane) or _wait(gpu, warp, lane):
        has_line = not isinstance(event.frame, Unavailable) and event.frame.file_and_line is not None
        return Locations([event, *stack], 0 if has_line or event.pc else 1, gap)
    own = gpu.code.own_frame(raw, lane, pc)
    return Locations(stack, next((at for at, location in enumerate(stack) if location.frame == own), 0), gap)


def _fault(gpu: Snapshot, warp: ResidentWarp, lane: int) -> Location | None:
    codes = gpu.faults.by_lane(warp.raw)
    if isinstance(codes, Unavailable) or lane not in codes:
        return None
    frame, pc = gpu.faults.error_frame(warp.raw), gpu.faults.error_pc(warp.raw)
    mark = LANE_LOOKS["Exception"].character
    return Location("Fault", mark, warp.raw.device, pc if isinstance(pc, int) else None, frame) if frame else None


def _wait(gpu: Snapshot, warp: ResidentWarp, lane: int) -> Location | None:
    wait = gpu.waits.of_lane(warp, lane)
    if not isinstance(wait, Wait):
        return None
    frame = gpu.code.own_frame(warp.raw, wait.lane, wait.pc)
    return Location("Waits", LANE_LOOKS["Barrier"].character, warp.raw.device, wait.pc, frame)
