"""The GPU map: a line for each SM and a cell for each warp slot. On small screens, slots share a cell."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import groupby
from typing import NamedTuple

from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.statuses import WARP_STATUSES
from cudainfo.analysis.warp_slots import slots_in_use, sm_slots
from cudainfo.model import Unavailable
from cudainfo.pages.warps import WARPS
from cudainfo.report.cells import LANE_LOOKS
from cudainfo.support.caching import cached_on_self
from cudainfo.tui.model.browser import Browser
from cudainfo.tui.model.table_model import Selection, TableModel
from cudainfo.tui.widgets import cells, theme
from cudainfo.tui.widgets.pane import HORIZONTAL_STEPS, Hint, Pane, vertical_step
from cudainfo.tui.widgets.spans import Gesture, Line, Span, justified, line_width, scrolled_to, wrapped

_SLOTS_PER_CELL = (1, 2, 4, 8, 16)
_FAULTS = ("Exception", "Assert")
_UNKNOWN = "?"
_EMPTY = Span(theme.DIM, "·")


class _Sm(NamedTuple):
    label: str
    slots: list[ResidentWarp | None]


class _MapData:
    """The warps of each SM, and which of them match the table's filter."""

    def __init__(self, table: TableModel) -> None:
        self.table, gpu = table, table.gpu
        matches = table.warps_of(None)
        self.highlighted = set(gpu.warps if matches is None else matches)
        self.status = {w: _UNKNOWN if isinstance(s := gpu.statuses.of_warp(w), Unavailable) else s for w in gpu.warps}
        self._counts = Counter(self.status.values())
        sms = sm_slots(gpu)
        has_several = len({each.device for each in sms}) > 1
        self.sms = [_Sm(f"{device}:{sm}" if has_several else str(sm), slots) for device, sm, slots in sms]
        self.slot_count = max((len(sm.slots) for sm in self.sms), default=0)
        self.slots_in_use = slots_in_use(sms)
        self.label_width = max((len(sm.label) for sm in self.sms), default=0)

    def _rank(self, warp: ResidentWarp) -> tuple[bool, bool, int, bool]:
        status = self.status[warp]
        return (
            warp not in self.highlighted,
            status not in _FAULTS,
            self._counts[status],
            warp is not self.table.gpu.focus_warp,
        )

    @cached_on_self
    def cell_warps(self, sm: int, size: int) -> list[ResidentWarp | None]:
        """Returns each cell's most notable warp: a match first, then a fault, then the rarest status."""
        slots = self.sms[sm].slots
        groups = (filter(None, slots[first : first + size]) for first in range(0, len(slots), size))
        return [min(group, key=self._rank, default=None) for group in groups]

    @cached_on_self
    def spans(self, sm: int, size: int) -> list[Span]:
        return [
            _cell_span(self.status[warp], warp in self.highlighted) if warp else _EMPTY
            for warp in self.cell_warps(sm, size)
        ]

    def most_notable(self) -> tuple[int, int]:
        return self.position_of(min(self.status, key=self._rank)) if self.status else (0, 0)

    def position_of(self, warp: ResidentWarp) -> tuple[int, int]:
        return next(((at, warp.raw.slot) for at, sm in enumerate(self.sms) if warp in sm.slots), (0, 0))


@cache
def _cell_span(status: str, is_highlighted: bool) -> Span:
    if status == _UNKNOWN:
        return Span(f"{theme.DIM} reverse" if is_highlighted else theme.DIM, _UNKNOWN)
    highlighted = f"reverse fg:{theme.colour_of(status)} bg:{theme.text_colour_on(status)}"
    return Span(highlighted if is_highlighted else theme.DIM, LANE_LOOKS[status].character)


class GpuMap(Pane):
    def __init__(self, browser: Browser, press: Callable[[str], None]) -> None:
        self._browser = browser
        self._press = press
        self._cached_data: _MapData | None = None
        self._sm = self._slot = self._top = 0
        self._zoom: int | None = None
        self._cell_size = self._rows = self._slots = 1

    @property
    def _data(self) -> _MapData:
        table, old = self._browser.table, self._cached_data
        if old and old.table is table:
            return old
        self._cached_data = data = _MapData(table)
        if old is None or old.table.visit.view.filter != table.visit.view.filter:
            self._sm, self._slot = data.most_notable()
        return data

    def go_to(self, warp: ResidentWarp) -> None:
        self._sm, self._slot = self._data.position_of(warp)

    def _warp_at(self, sm: int, slot: int) -> ResidentWarp | None:
        cell_warps = self._data.cell_warps(sm, self._cell_size) if sm < len(self._data.sms) else []
        return cell_warps[slot // self._cell_size] if slot // self._cell_size < len(cell_warps) else None

    def selection(self) -> Selection | None:
        warp = None if self._browser.table.failure else self._warp_at(self._sm, self._slot)
        return Selection(self._browser.page(WARPS.name), warp) if warp else None

    def press(self, key: str) -> bool:
        if self._browser.table.failure:
            return False
        data = self._data
        if (lines := vertical_step(key, self._rows + 1)) is not None:
            self._sm = max(0, min(self._sm + lines, len(data.sms) - 1))
        elif step := HORIZONTAL_STEPS.get(key):
            slot = self._slot + step * self._cell_size
            if 0 <= slot < self._slots:
                self._slot = slot
            elif 0 <= self._sm + step * self._rows < len(data.sms):
                self._sm, self._slot = self._sm + step * self._rows, slot % self._slots
        elif key in ("+", "=", "-"):
            if warp := self._warp_at(self._sm, self._slot):
                self._slot = warp.raw.slot
            size = min(self._cell_size * 2, _SLOTS_PER_CELL[-1]) if key == "-" else max(1, self._cell_size // 2)
            self._zoom = self._cell_size = size
        else:
            return False
        return True

    def wheel(self, direction: int, is_sideways: bool) -> None:
        self.press(("l" if direction > 0 else "h") if is_sideways else "j" if direction > 0 else "k")

    def draw(self, width: int, height: int) -> Sequence[Line]:
        if failure := self._browser.table.failure:
            return [[], *wrapped(failure, width, theme.NOTE)]
        data = self._data
        count, height = len(data.sms), max(1, height - 1)

        def panels(size: int, gap: int) -> int:
            return (width + gap) // (data.label_width + -(-self._slots // size) + gap or 1)

        self._slots = data.slot_count
        # To save room, drop the slots that are empty on every SM before making slots share cells.
        if panels(1, 0) * height < count:
            self._slots = data.slots_in_use
        sizes = [size for size in _SLOTS_PER_CELL if size >= (self._zoom or 1) and panels(size, 0)] or [256]
        whole = [size for size in sizes if panels(size, 0) * height >= count]
        self._cell_size = size = sizes[0] if self._zoom else (whole or sizes[-1:])[0]
        gap = next((gap for gap in (3, 2, 1) if panels(size, gap) * height >= count), int(not whole))
        across = max(1, panels(size, gap))
        self._rows = rows = max(1, -(-count // across))
        self._top = scrolled_to(self._top, self._sm % rows, height, rows)
        lines = [self._legend(width)]
        for row in range(self._top, min(rows, self._top + height)):
            lines.append([span for sm in range(row, count, rows) for span in self._sm_spans(sm, gap)])
        return lines

    def _legend(self, width: int) -> Line:
        data, size = self._data, self._cell_size
        sharing = f"{size} a cell, " if size > 1 else ""
        right = [Span(theme.DIM, f"slots 0-{self._slots - 1}, {sharing}{len(data.highlighted)} lit")]
        return justified(cells.legend(width - line_width(right) - 2, WARP_STATUSES), right, width)

    def _sm_spans(self, sm: int, gap: int) -> Line:
        data, size = self._data, self._cell_size
        spans, gpu = data.spans(sm, size)[: -(-self._slots // size)], data.table.gpu
        for slot, warp in enumerate(data.sms[sm].slots if gpu.frozen else ()):
            if warp and warp.key in gpu.frozen:
                spans[slot // size] = spans[slot // size]._replace(text="*")
        if sm == self._sm and spans:
            at = min(self._slot // size, len(spans) - 1)
            is_highlighted = "reverse" in spans[at].style
            spans[at] = spans[at]._replace(
                style=f"{spans[at].style} {theme.ON_COLOUR}" if is_highlighted else theme.CURSOR
            )
        has_focus = gpu.focus_warp is not None and gpu.focus_warp in data.sms[sm].slots
        label = data.sms[sm].label.rjust(data.label_width)
        line = [Span(theme.CHOSEN if sm == self._sm else theme.ARROW if has_focus else theme.DIM, label)]
        margin = 1 if gap > 1 else 0
        line.append(Span("", " " * margin))
        first = 0
        for cell, run in groupby(spans):
            count = len(list(run))
            line.append(Span(cell.style, cell.text * count, partial(self._on_cell, sm, first)))
            first += count
        return [*line, Span("", " " * (gap - margin))]

    def _on_cell(self, sm: int, first: int, gesture: Gesture, offset: int) -> None:
        slot = (first + offset) * self._cell_size
        if gesture is Gesture.HOVER:
            self._browser.messages.hover = self._describe(sm, slot)
            return
        self._sm, self._slot = sm, slot
        if gesture is Gesture.DOUBLE_CLICK:
            self._press("enter")

    def status(self) -> str:
        return "" if self._browser.table.failure else self._describe(self._sm, self._slot)

    def _describe(self, sm: int, slot: int) -> str:
        data, warp = self._data, self._warp_at(sm, slot)
        if warp is None:
            return f"SM {data.sms[sm].label}: no warp here" if data.sms else ""
        return f"SM {data.sms[sm].label}, slot {warp.raw.slot}: {cells.describe_warp(data.table.gpu, warp)}"

    def hints(self) -> Sequence[Hint]:
        own = ("enter", "Focus"), ("o", "Open"), ("+", "In"), ("-", "Out"), ("m", "Table"), ("d", "Detail")
        return [("/", "Filter"), *own, ("b", "Bookmarks"), ("tab", "Page"), (".", "To focus")]
