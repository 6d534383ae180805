"""Lane strips, their legend, and descriptions of lanes and warps."""

from __future__ import annotations

from functools import cache
from itertools import groupby

from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.statuses import LANE_STATUSES
from cudainfo.cubin.names import short_name
from cudainfo.model import Unavailable
from cudainfo.model.exceptions import exception_name
from cudainfo.report.cells import LANE_LOOKS
from cudainfo.support.phrases import spell
from cudainfo.tui.widgets import theme
from cudainfo.tui.widgets.spans import Line, Span, line_width


@cache
def strip(statuses: tuple[str, ...], marked: int | None = None) -> tuple[tuple[int, Span], ...]:
    """Returns a span for each run of lanes with the same status, and the run's first lane."""
    runs = []
    for (status, is_marked), run in groupby(enumerate(statuses), lambda pair: (pair[1], pair[0] == marked)):
        lanes = [lane for lane, _ in run]
        style = theme.CURSOR if is_marked else theme.badge(status).style
        runs.append((lanes[0], Span(style, LANE_LOOKS[status].character * len(lanes))))
    return tuple(runs)


def legend(width: int, statuses: tuple[str, ...] = LANE_STATUSES) -> Line:
    """Uses the widest spacing that fits."""
    for before, after in ((" ", "  "), (" ", " "), ("", " ")):
        line = [span for status in statuses for span in (theme.badge(status), Span(theme.DIM, before + status + after))]
        if line_width(line) <= width + len(after):
            break
    return line


def describe_lane(gpu: Snapshot, warp: ResidentWarp, lane: int) -> str:
    thread, status, pc = warp.thread_idx(lane), gpu.statuses.of_lane(warp, lane), gpu.lane_pc(warp, lane)
    parts = [f"thread {spell(thread)}" if thread else "", _state(status)]
    codes = gpu.faults.by_lane(warp.raw)
    if not isinstance(codes, Unavailable) and lane in codes:
        parts.append(exception_name(codes[lane]))
    if pc is not None:
        frame = gpu.code.innermost_frame(warp.raw.device, pc)
        where = f"{pc:#x}" if isinstance(frame, Unavailable) else frame.file_and_line or short_name(frame.symbol)
        parts.append(f"at {where}")
    return f"Lane {lane}: {', '.join(filter(None, parts))}"


def describe_warp(gpu: Snapshot, warp: ResidentWarp) -> str:
    frozen = ", frozen" if warp.key in gpu.frozen else ""
    return f"{warp.key.label}, grid {warp.raw.grid_id}: {_state(gpu.statuses.of_warp(warp))}{frozen}"


def lane_name(warp: ResidentWarp, lane: int) -> str:
    thread = warp.thread_idx(lane)
    position = f"lane {lane} of {warp.key.label}, grid {warp.raw.grid_id}"
    return f"thread {spell(thread)}, {position}" if thread else position


def _state(status: str | Unavailable) -> str:
    return f"state unknown, because {status.reason}" if isinstance(status, Unavailable) else status
