"""The map: a line for each SM, with a cell for each warp slot, or for several where the screen is small."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import groupby
from typing import NamedTuple

from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.statuses import WARP_STATUSES
from cudainfo.model import Unavailable
from cudainfo.report.cells import LANE_LOOKS
from cudainfo.tui import cells, theme
from cudainfo.tui.browser import Browser
from cudainfo.tui.pane import SIDEWAYS, Hint, lines_for
from cudainfo.tui.sheet import Selection, Sheet
from cudainfo.tui.spans import Gesture, Line, Span, length, scrolled_to, spread, wrapped

_SLOTS_IN_CELL = (1, 2, 4, 8, 16)
_FAULTS = ("Exception", "Assert")
_UNKNOWN = "?"
_EMPTY = Span(theme.DIM, "·")


class _Sm(NamedTuple):
    label: str
    slots: list[ResidentWarp | None]


class _Survey:
    """What the map shows of one sheet."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet, gpu = sheet, sheet.gpu
        matches = sheet.warps_of(None)
        self.lit = set(gpu.warps if matches is None else matches)
        self.status = {w: _UNKNOWN if isinstance(s := gpu.statuses.of_warp(w), Unavailable) else s for w in gpu.warps}
        self._counts = Counter(self.status.values())
        busy = {warp.raw.device for warp in gpu.warps}
        devices = [device for device in gpu.source.devices() if device.id in busy or not busy]
        seats = {warp.raw.slot_id: warp for warp in gpu.warps}
        self.sms = [
            _Sm(
                f"{device.id}:{sm}" if len(devices) > 1 else str(sm),
                [seats.get((device.id, sm, slot)) for slot in range(min(device.warps_per_sm, 256))],
            )
            for device in devices
            for sm in range(device.sm_count)
        ]
        self.slot_count = max((len(sm.slots) for sm in self.sms), default=0)
        self.slots_in_use = min(self.slot_count, 1 << max((w.raw.slot for w in gpu.warps), default=0).bit_length())
        self.label_width = max((len(sm.label) for sm in self.sms), default=0)
        self.shown = cache(self._shown)
        self.looks = cache(self._looks)

    def _rank(self, warp: ResidentWarp) -> tuple[bool, bool, int, bool]:
        status = self.status[warp]
        return warp not in self.lit, status not in _FAULTS, self._counts[status], warp is not self.sheet.gpu.focus_warp

    def _shown(self, sm: int, size: int) -> list[ResidentWarp | None]:
        """A cell stands for its most notable warp: a match, then a fault, then the status that is rarest."""
        slots = self.sms[sm].slots
        groups = (filter(None, slots[first : first + size]) for first in range(0, len(slots), size))
        return [min(group, key=self._rank, default=None) for group in groups]

    def _looks(self, sm: int, size: int) -> list[Span]:
        return [_look(self.status[warp], warp in self.lit) if warp else _EMPTY for warp in self.shown(sm, size)]

    def most_notable(self) -> tuple[int, int]:
        return self.seat_of(min(self.status, key=self._rank)) if self.status else (0, 0)

    def seat_of(self, warp: ResidentWarp) -> tuple[int, int]:
        seats = ((at, warp.raw.slot) for at, sm in enumerate(self.sms) if warp in sm.slots)
        return next(seats, (0, 0))


@cache
def _look(status: str, is_lit: bool) -> Span:
    if status == _UNKNOWN:
        return Span(theme.DIM + " reverse" * is_lit, _UNKNOWN)
    lit = f"reverse fg:{theme.colour_of(status)} bg:{theme.ink_on(status)}"
    return Span(lit if is_lit else theme.DIM, LANE_LOOKS[status].character)


class GpuMap:
    def __init__(self, browser: Browser, press: Callable[[str], None]) -> None:
        self._browser = browser
        self._press = press
        self._surveyed: _Survey | None = None
        self._sm = self._slot = self._top = 0
        self._zoom: int | None = None
        self._size = self._rows = self._slots = 1

    @property
    def _survey(self) -> _Survey:
        sheet, old = self._browser.sheet, self._surveyed
        if old and old.sheet is sheet:
            return old
        self._surveyed = survey = _Survey(sheet)
        if old is None or old.sheet.place.setup.view.filter != sheet.place.setup.view.filter:
            self._sm, self._slot = survey.most_notable()
        return survey

    def go_to(self, warp: ResidentWarp) -> None:
        self._sm, self._slot = self._survey.seat_of(warp)

    def _warp_at(self, sm: int, slot: int) -> ResidentWarp | None:
        shown = self._survey.shown(sm, self._size) if sm < len(self._survey.sms) else []
        return shown[slot // self._size] if slot // self._size < len(shown) else None

    def selection(self) -> Selection | None:
        warp = None if self._browser.sheet.failure else self._warp_at(self._sm, self._slot)
        return Selection(self._browser.page("warps"), warp) if warp else None

    def press(self, key: str) -> bool:
        if self._browser.sheet.failure:
            return False
        survey = self._survey
        if (lines := lines_for(key, self._rows + 1)) is not None:
            self._sm = max(0, min(self._sm + lines, len(survey.sms) - 1))
        elif step := SIDEWAYS.get(key):
            slot = self._slot + step * self._size
            if 0 <= slot < self._slots:
                self._slot = slot
            elif 0 <= self._sm + step * self._rows < len(survey.sms):
                self._sm, self._slot = self._sm + step * self._rows, slot % self._slots
        elif key in ("+", "=", "-"):
            if warp := self._warp_at(self._sm, self._slot):
                self._slot = warp.raw.slot
            self._zoom = self._size = min(self._size * 2, _SLOTS_IN_CELL[-1]) if key == "-" else max(1, self._size // 2)
        else:
            return False
        return True

    def wheel(self, direction: int, is_sideways: bool) -> None:
        self.press(("l" if direction > 0 else "h") if is_sideways else "j" if direction > 0 else "k")

    def draw(self, width: int, height: int) -> Sequence[Line]:
        if failure := self._browser.sheet.failure:
            return [[], *wrapped(failure, width, theme.NOTE)]
        survey = self._survey
        count, height = len(survey.sms), max(1, height - 1)

        def panels(size: int, gap: int) -> int:
            return (width + gap) // (survey.label_width + -(-self._slots // size) + gap or 1)

        self._slots = survey.slot_count
        # Before slots have to share cells, those that are empty on every SM are left out.
        if panels(1, 0) * height < count:
            self._slots = survey.slots_in_use
        sizes = [size for size in _SLOTS_IN_CELL if size >= (self._zoom or 1) and panels(size, 0)] or [256]
        whole = [size for size in sizes if panels(size, 0) * height >= count]
        self._size = size = sizes[0] if self._zoom else (whole or sizes[-1:])[0]
        gap = next((gap for gap in (3, 2, 1) if panels(size, gap) * height >= count), int(not whole))
        across = max(1, panels(size, gap))
        self._rows = rows = max(1, -(-count // across))
        self._top = scrolled_to(self._top, self._sm % rows, height, rows)
        lines = [self._key(width)]
        for row in range(self._top, min(rows, self._top + height)):
            lines.append([span for sm in range(row, count, rows) for span in self._sm_spans(sm, gap)])
        return lines

    def _key(self, width: int) -> Line:
        survey, size = self._survey, self._size
        parts = [f"slots 0-{self._slots - 1}"] + [f"{size} a cell"] * (size > 1) + [f"{len(survey.lit)} lit"]
        right = [Span(theme.DIM, ", ".join(parts))]
        return spread(cells.legend(width - length(right) - 2, WARP_STATUSES), right, width)

    def _sm_spans(self, sm: int, gap: int) -> Line:
        survey, size = self._survey, self._size
        looks, gpu = survey.looks(sm, size)[: -(-self._slots // size)], survey.sheet.gpu
        for slot, warp in enumerate(survey.sms[sm].slots if gpu.frozen else ()):
            if warp and warp.key in gpu.frozen:
                looks[slot // size] = looks[slot // size]._replace(text="*")
        if sm == self._sm and looks:
            at = min(self._slot // size, len(looks) - 1)
            is_lit = "reverse" in looks[at].style
            looks[at] = looks[at]._replace(style=f"{looks[at].style} {theme.ON_COLOUR}" if is_lit else theme.CURSOR)
        has_focus = gpu.focus_warp is not None and gpu.focus_warp in survey.sms[sm].slots
        label = survey.sms[sm].label.rjust(survey.label_width)
        line = [Span(theme.CHOSEN if sm == self._sm else theme.ARROW if has_focus else theme.DIM, label)]
        line += [Span("", " ")] * (gap > 1)
        first = 0
        for look, run in groupby(looks):
            count = len(list(run))
            line.append(Span(look.style, look.text * count, partial(self._on_cell, sm, first)))
            first += count
        return [*line, Span("", " " * (gap - (gap > 1)))]

    def _on_cell(self, sm: int, first: int, gesture: Gesture, offset: int) -> None:
        slot = (first + offset) * self._size
        if gesture is Gesture.HOVER:
            self._browser.messages.hover = self._about(sm, slot)
            return
        self._sm, self._slot = sm, slot
        if gesture is Gesture.DOUBLE_CLICK:
            self._press("enter")

    def status(self) -> str:
        return "" if self._browser.sheet.failure else self._about(self._sm, self._slot)

    def _about(self, sm: int, slot: int) -> str:
        survey, warp = self._survey, self._warp_at(sm, slot)
        if warp is None:
            return f"SM {survey.sms[sm].label}: no warp here" if survey.sms else ""
        return f"SM {survey.sms[sm].label}, slot {warp.raw.slot}: {cells.about_warp(survey.sheet.gpu, warp)}"

    def hints(self) -> Sequence[Hint]:
        own = ("enter", "Focus"), ("o", "Open"), ("+", "In"), ("-", "Out"), ("m", "Table"), ("d", "Detail")
        return [("/", "Filter"), *own, ("b", "Bookmarks"), ("tab", "Page"), (".", "To focus")]
