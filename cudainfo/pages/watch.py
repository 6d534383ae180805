"""Columns that evaluate C expressions, and the watch page that is made of them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import starmap
from typing import Any

from cudainfo.analysis.memory.expressions import Unreadable
from cudainfo.analysis.memory.floats import NARROW_FLOATS
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.model import Address, Control, Unavailable, Value
from cudainfo.pages.declaration import ON_REQUEST, Column, Page, Style, Threads
from cudainfo.pages.lanes import LANES, Lane

_STYLES: dict[type, Style] = {
    bool: Style.FLAG,
    int: Style.NUMBER,
    **dict.fromkeys((float, *NARROW_FLOATS.values()), Style.NUMBER),
    Address: Style.ADDRESS,
    str: Style.TEXT,
    tuple: Style.TRIPLE,
}
_OTHER_TYPE = Unavailable("the expression has another type there")
_NOT_DUMPED = Unavailable("this light dump lacks that memory", "`cudainfo run --full` keeps it")
_BESIDE_VALUES = ("Current", "Lane", "threadIdx", "Status")

WATCH = LANES._replace(
    name="watch",
    help="Show variables or C expressions in every lane of the focus warp, or of another.",
    columns=tuple(c if c.name in _BESIDE_VALUES else c._replace(rank=ON_REQUEST) for c in LANES.columns),
    is_dim=lambda row: not row[0].raw.active_mask >> row[1] & 1,
)


def with_values(
    page: Page,
    expressions: Sequence[str],
    gpu: Snapshot,
    control: Control,
    lanes: Iterable[Lane],
    styles: dict[str, Style] | None = None,
) -> Page:
    """The page with a column for each expression. A warp's row stands for its first active thread.

    `lanes` are tried to learn each expression's type. `styles` keeps an expression's type for stops
    at which no lane has its value.
    """
    assert page.threads
    samples = _one_lane_for_each_pc(gpu, lanes)
    styles = {} if styles is None else styles
    added = [_column(gpu, text, page.threads, control, samples, styles) for text in expressions]
    return page._replace(columns=(*(column for column in page.columns if column.name not in expressions), *added))


def _one_lane_for_each_pc(gpu: Snapshot, lanes: Iterable[Lane]) -> list[Lane]:
    """Returns the first lanes, the focus warp's leading, and one for each PC. A value may exist in some lanes only."""
    lanes = sorted(lanes, key=lambda lane: lane[0] is not gpu.focus_warp)
    threads = [(warp, lane) for warp, lane in lanes if warp.raw.valid_mask >> lane & 1]
    by_place = {(warp.raw.pc, warp.raw.active_mask >> lane & 1): (warp, lane) for warp, lane in threads}
    return [*threads[:256], *by_place.values()]


def _explained(gpu: Snapshot, value: Unreadable, device: int) -> Unavailable:
    """Tells memory that a dump left out from a bad pointer."""
    if value.address is None:
        return _NOT_DUMPED
    from cudainfo.analysis.memory.address_lookup import Placement

    placements = set() if gpu.is_live else {answer.placement for answer in gpu.addresses.of(value.address)}
    if not placements & {Placement.NOT_DUMPED, Placement.WINDOW} or Placement.FREED in placements:
        return Unavailable(value.reason)
    if gpu.source.address_map(device).regions is None:
        return _NOT_DUMPED
    return Unavailable("the dump lacks that memory", gpu.addresses.why_unread())


def _column(
    gpu: Snapshot,
    expression: str,
    threads: Threads,
    control: Control,
    samples: list[Lane],
    styles: dict[str, Style],
) -> Column:
    from cudainfo.analysis.lane_values import LaneValues

    lane_of, value_in = threads.lane_of, LaneValues(gpu, control, expression, threads.is_by_lane).of
    # Filters are checked against a column's type, which only evaluating can tell.
    known = (value for value in starmap(value_in, samples) if not isinstance(value, Unavailable))
    style = styles[expression] = _STYLES.get(type(next(known, None)), styles.get(expression, Style.NUMBER))

    def read(_gpu: Snapshot, row: Any) -> Value | Unavailable | None:
        warp, lane = lane_of(row)
        if not warp.raw.valid_mask >> lane & 1:
            return None
        if _STYLES.get(type(value := value_in(warp, lane))) is style:
            return value
        if isinstance(value, Unreadable):
            return _explained(gpu, value, warp.raw.device)
        return value if isinstance(value, Unavailable) else _OTHER_TYPE

    return Column(str(expression), style, 1, "A C expression", read, has_floats=True)
