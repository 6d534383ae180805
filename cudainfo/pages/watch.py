"""Columns that evaluate C expressions, and the watch page that is made of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

from cudainfo.analysis.memory.expressions import Unreadable
from cudainfo.analysis.memory.floats import NARROW_FLOATS
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.model import Address, Control, Focus, Unavailable, Value
from cudainfo.pages.declaration import ON_REQUEST, Column, Page, Style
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
    lane_of = page.threads.lane_of
    samples = _one_lane_for_each_pc(gpu, lanes)
    styles = {} if styles is None else styles
    added = [_column(gpu, text, lane_of, control.evaluate, samples, styles) for text in expressions]
    return page._replace(columns=(*(column for column in page.columns if column.name not in expressions), *added))


def _one_lane_for_each_pc(gpu: Snapshot, lanes: Iterable[Lane]) -> list[Focus]:
    """Returns the first lanes, the focus warp's leading, and one for each PC. A value may exist in some lanes only."""
    lanes = sorted(lanes, key=lambda lane: lane[0] is not gpu.focus_warp)
    threads = [(warp, lane) for warp, lane in lanes if warp.raw.valid_mask >> lane & 1]
    by_place = {(warp.raw.pc, warp.raw.active_mask >> lane & 1): (warp, lane) for warp, lane in threads}
    return [warp.focus_on(lane) for warp, lane in (*threads[:256], *by_place.values())]


def _explained(gpu: Snapshot, value: Value | Unavailable, focus: Focus) -> Value | Unavailable:
    """Tells memory that a dump left out from a bad pointer."""
    if not isinstance(value, Unreadable):
        return value
    if value.address is None:
        return _NOT_DUMPED
    from cudainfo.analysis.memory.address_lookup import Placement

    placements = set() if gpu.is_live else {answer.placement for answer in gpu.addresses.of(value.address)}
    if not placements & {Placement.NOT_DUMPED, Placement.WINDOW} or Placement.FREED in placements:
        return Unavailable(value.reason)
    if gpu.source.address_map(focus.device).regions is None:
        return _NOT_DUMPED
    return Unavailable("the dump lacks that memory", gpu.addresses.why_unread())


def _column(
    gpu: Snapshot,
    expression: str,
    lane_of: Callable[[Any], Lane],
    evaluate: Callable[[str, Focus], Value | Unavailable],
    samples: list[Focus],
    styles: dict[str, Style],
) -> Column:
    value_in = cache(lambda focus: _explained(gpu, evaluate(expression, focus), focus))
    # Filters are checked against a column's type, which only evaluating can tell.
    known = (value for value in map(value_in, samples) if not isinstance(value, Unavailable))
    style = styles[expression] = _STYLES.get(type(next(known, None)), styles.get(expression, Style.NUMBER))

    def read(_gpu: Snapshot, row: Any) -> Value | Unavailable | None:
        warp, lane = lane_of(row)
        if not warp.raw.valid_mask >> lane & 1:
            return None
        value = value_in(warp.focus_on(lane))
        return value if isinstance(value, Unavailable) or _STYLES[type(value)] is style else _OTHER_TYPE

    return Column(str(expression), style, 1, "A C expression", read, has_floats=True)
