"""The table: draws the rows that are in sight, and moves the cursor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from cudainfo.model import WARP_SIZE, Unavailable
from cudainfo.pages import Column, Style
from cudainfo.pages.links import link_of
from cudainfo.report.cells import ARROW, printable, text_of
from cudainfo.tui import cells, theme
from cudainfo.tui.browser import Browser
from cudainfo.tui.pane import SIDEWAYS, Hint, lines_for
from cudainfo.tui.sheet import Selection, Sheet, Slot
from cudainfo.tui.spans import Gesture, Line, Span, length, pad, scrolled_to, width_of, wrapped

_GUTTER, _GAP = 2, 2
_WHEEL_ROWS = 3
_ROOM_FOR_POSITION = 14
_BY_COLUMN = {"s-left": -1, "c-left": -1, "H": -1, "s-right": 1, "c-right": 1, "L": 1, "^": -999, "$": 999}
_HINTS = {"<": "Back", "d": "Detail", "m": "Map", "b": "Bookmarks", "s": "Sort", "g": "Group", "c": "Columns"}
_HINTS |= {"tab": "Page", ".": "To focus", "r": "Reset"}


class Grid:
    def __init__(self, browser: Browser, press: Callable[[str], None]) -> None:
        """The mouse acts by pressing keys."""
        self._browser = browser
        self._press = press
        self._width = self._height = 1

    @property
    def _sheet(self) -> Sheet:
        return self._browser.sheet

    def selection(self) -> Selection | None:
        return self._sheet.selection()

    def press(self, key: str) -> bool:
        sheet, cursor = self._sheet, self._sheet.cursor
        if (lines := lines_for(key, self._height)) is not None:
            self._move(lines, scrolls=abs(lines) > 1)
        elif key in SIDEWAYS and sheet.column.style is Style.STRIP and 0 <= cursor.lane + SIDEWAYS[key] < WARP_SIZE:
            cursor.lane += SIDEWAYS[key]
        elif step := SIDEWAYS.get(key) or _BY_COLUMN.get(key):
            position = max(0, min(sheet.column_position + step, len(sheet.slots) - 1))
            if position != sheet.column_position:
                cursor.column = sheet.slots[position].column.name
                cursor.lane = WARP_SIZE - 1 if SIDEWAYS.get(key) == -1 else 0
        else:
            return False
        return True

    def wheel(self, direction: int, is_sideways: bool) -> None:
        if is_sideways:
            self.press("L" if direction > 0 else "H")
        else:
            self._move(direction * _WHEEL_ROWS, scrolls=True)

    def _move(self, rows: int, scrolls: bool) -> None:
        sheet, cursor = self._sheet, self._sheet.cursor
        sheet.move_to(cursor.row + rows)
        if cursor.top is not None:
            cursor.top = scrolled_to(cursor.top + rows * scrolls, cursor.row, self._height, len(sheet.rows))

    def draw(self, width: int, height: int) -> Sequence[Line]:
        sheet, cursor = self._sheet, self._sheet.cursor
        if sheet.failure:
            return [[], *wrapped(sheet.failure, width, theme.NOTE)]
        self._height = height = max(1, height - 1)
        self._width = width
        sheet.width = max(1, width - _GUTTER - 1)
        top = cursor.row - height // 2 if cursor.top is None else cursor.top
        cursor.top = top = scrolled_to(top, cursor.row, height, len(sheet.rows))
        rows = sheet.rows[top : top + height]
        shown = self._columns_in_sight(rows, width - _GUTTER)
        heading = self._heading([slot for slot, _ in shown], width)
        if not rows:
            advice = (
                "No row matches; / edits the filter, and Esc drops it."
                if sheet.arranged.total
                else "This page has no rows."
            )
            return [heading, [], [Span(theme.DIM, f"  {advice}")]]
        lines = [self._gutter(top + at, row) for at, row in enumerate(rows)]
        for slot, values in shown:
            self._add_column(lines, top, slot, values)
        current = lines[cursor.row - top]
        current.append(Span(theme.ROW, " " * (width - length(current))))
        return [heading, *lines]

    def _columns_in_sight(self, rows: Sequence[Any], room: int) -> list[tuple[Slot, list[tuple[Any, str]]]]:
        sheet, cursor, wanted = self._sheet, self._sheet.cursor, self._sheet.column_position
        read: dict[int, list[tuple[Any, str]]] = {}

        def width_at(position: int) -> int:
            slot = sheet.slots[position]
            if position not in read:
                values = map(sheet.query.reader(slot.column), rows)
                read[position] = [(value, text_of(value, slot.column.style)) for value in values]
                needed = max([len(self._title(slot.column)), *(width_of(text) for _, text in read[position])])
                slot.width = max(slot.width, min(needed, slot.widest))
            return slot.width + _GAP

        def in_sight(last: int) -> list[int]:
            """Columns that say which row it is stay at the left edge, if they leave enough room."""
            pinned = [at for at in range(cursor.left) if sheet.slots[at].column.name in sheet.naming_columns]
            return pinned * (sum(map(width_at, pinned)) <= room * 0.4) + [*range(cursor.left, last + 1)]

        cursor.left = min(cursor.left, wanted)
        while cursor.left < wanted and sum(map(width_at, in_sight(wanted))) - _GAP >= room:
            cursor.left += 1
        shown: list[tuple[Slot, list[tuple[Any, str]]]] = []
        for position in in_sight(len(sheet.slots) - 1):
            if room <= 0:
                break
            width = width_at(position)
            # Half of a number would read as another number.
            if shown and width - _GAP >= room and sheet.slots[position].column.style is not Style.TEXT:
                break
            slot = sheet.slots[position]
            shown.append((Slot(slot.column, min(slot.width, max(1, room - 1)), slot.widest), read[position]))
            room -= width
        return shown

    def _title(self, column: Column) -> str:
        descends = next((descends for key, descends in self._sheet.query.order if key.name == column.name), None)
        return printable(column.name) + ("" if descends is None else "↓" if descends else "↑")

    def _heading(self, slots: list[Slot], width: int) -> Line:
        sheet = self._sheet
        line = [Span(theme.HEADING, "‹ " if sheet.cursor.left else "  ", self._scroller("H"))]
        for slot in slots:
            text = pad(self._title(slot.column), slot.width, slot.column.style is Style.NUMBER)
            style = theme.HEADING + " underline" * (slot.column is sheet.column)
            line += Span(style, text, partial(self._on_heading, slot.column)), Span(theme.HEADING, " " * _GAP)
        del line[len(line) - bool(slots) :]
        last = slots[-1].column if slots else None
        more = "›" if slots and last is not sheet.slots[-1].column else " "
        return [*line, Span(theme.HEADING, more.rjust(width - length(line)), self._scroller("L", last))]

    def _scroller(self, key: str, start: Column | None = None) -> Callable[[Gesture, int], None]:
        def scroll(gesture: Gesture, _offset: int) -> None:
            sheet = self._sheet
            if gesture is not Gesture.HOVER:
                sheet.cursor.column = (start or sheet.slots[sheet.cursor.left].column).name
                self.press(key)

        return scroll

    def _on_heading(self, column: Column, gesture: Gesture, _offset: int) -> None:
        if gesture is Gesture.HOVER:
            self._browser.messages.hover = f"{column.name}: {column.help.replace('`', '')}. A click sorts by it."
        else:
            self._sheet.cursor.column = column.name
            self._press("s")

    def _gutter(self, position: int, row: Any) -> Line:
        sheet = self._sheet
        current, thread = sheet.marker("Current"), Selection(sheet.page, row, sheet.is_grouped).thread
        blank = Span(theme.ROW if position == sheet.cursor.row else "", " ", partial(self._on_cell, position, None, 0))
        is_frozen = thread and sheet.gpu.frozen and thread[0].key in sheet.gpu.frozen
        return [
            blank._replace(style=theme.ARROW, text=ARROW) if current and current.read(sheet.gpu, row) else blank,
            blank._replace(style=theme.FROZEN, text="*") if is_frozen else blank,
        ]

    def _add_column(self, lines: list[Line], top: int, slot: Slot, values: list[tuple[Any, str]]) -> None:
        sheet, column, cursor = self._sheet, slot.column, self._sheet.cursor
        is_link = column.name == "Count" if sheet.is_grouped else link_of(sheet.page, column.name) is not None
        is_cursor_column, to_right = column is sheet.column, column.style is Style.NUMBER
        for position, (line, (value, text)) in enumerate(zip(lines, values, strict=True), top):
            on_mouse = partial(self._on_cell, position, column, 0)
            is_current = position == cursor.row
            plain = theme.ROW if is_current else ""
            if column.style is Style.STRIP and type(value) is tuple:
                runs = cells.strip(value, cursor.lane if is_current and is_cursor_column else None)
                line += (Span(*span[:2], partial(self._on_cell, position, column, lane)) for lane, span in runs)
                line.append(Span(plain, " " * _GAP))
                continue
            if is_current and is_cursor_column:
                line += Span(theme.CURSOR, pad(text, slot.width, to_right), on_mouse), Span(plain, " " * _GAP)
                continue
            style = plain + " underline" * is_link if is_current else _style_of(value, column, is_link)
            if not style or not text:
                line.append(Span(plain, pad(text, slot.width, to_right) + " " * _GAP, on_mouse))
                continue
            text = pad(text, min(slot.width, width_of(text)))
            room = slot.width - width_of(text)
            before, after = (room, _GAP) if to_right else (0, room + _GAP)
            line += Span(plain, " " * before, on_mouse), Span(style, text, on_mouse), Span(plain, " " * after, on_mouse)

    def _on_cell(self, position: int, column: Column | None, first_lane: int, gesture: Gesture, offset: int) -> None:
        sheet, cursor = self._sheet, self._sheet.cursor
        # Keys may have brought another page since this one was drawn.
        if position >= len(sheet.rows) or not (column is None or column in sheet.query.columns):
            return
        lane = min(first_lane + offset, WARP_SIZE - 1) if column and column.style is Style.STRIP else cursor.lane
        if gesture is Gesture.HOVER:
            self._browser.messages.hover = self._about(position, column, lane) if column else ""
            return
        was_there = cursor.row == position and column is sheet.column
        column = column or sheet.slots[cursor.left].column
        cursor.row, cursor.column, cursor.lane = position, column.name, lane
        if gesture is Gesture.DOUBLE_CLICK:
            self._press("enter")
        elif was_there and column.style is not Style.STRIP and self._link_at(column) and not self._is_threads():
            self._press("o")

    def _is_threads(self) -> bool:
        return self._sheet.page.name in ("warps", "lanes") and not self._sheet.is_grouped

    def _link_at(self, column: Column) -> str | None:
        if self._sheet.is_grouped:
            return "the group's rows"
        link = link_of(self._sheet.page, column.name)
        return link.page if link else None

    def status(self) -> str:
        sheet = self._sheet
        return self._about(sheet.cursor.row, sheet.column, sheet.cursor.lane) if sheet.rows else ""

    def _about(self, position: int, column: Column, lane: int) -> str:
        sheet, row = self._sheet, self._sheet.rows[position]
        value = sheet.query.reader(column)(row)
        if isinstance(value, Unavailable):
            return f"{column.name} is unavailable: {value.reason}."
        thread = Selection(sheet.page, row, sheet.is_grouped, lane).thread
        if thread and (column.style is Style.STRIP or (sheet.page.name == "lanes" and column.name == "Lane")):
            return cells.about_lane(sheet.gpu, *thread)
        text = f"{column.name}: {text_of(value, column.style) or 'none'}"
        target = value is not None and self._link_at(column)
        aside = f" (o opens {target})" if target else "" if column.choices else f" ({column.help.replace('`', '')})"
        return text + aside * (len(text + aside) <= self._width - _ROOM_FOR_POSITION)

    def hints(self) -> Sequence[Hint]:
        first = [("enter", "Focus"), ("o", "Open")] if self._is_threads() else [("enter", "Open")]
        first = [("x", "Memory")] if self._browser.place.page == "allocations" else first
        return [("/", "Filter"), *first, *_HINTS.items()]


def _style_of(value: Any, column: Column, is_link: bool) -> str:
    if type(value) is Unavailable:
        return theme.DIM
    if column.style is Style.STATUS and value:
        return theme.of_status(value)
    return theme.LINK if is_link else ""
