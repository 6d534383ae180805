"""The table pane. It reads and draws only the visible rows, and moves the cursor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from cudainfo.model import WARP_SIZE, Unavailable
from cudainfo.pages import Column, Style
from cudainfo.pages.links import link_of
from cudainfo.report.cells import ARROW, printable, text_of
from cudainfo.tui.model.browser import Browser
from cudainfo.tui.model.table_model import ColumnLayout, Selection, TableModel
from cudainfo.tui.widgets import cells, theme
from cudainfo.tui.widgets.pane import HORIZONTAL_STEPS, WHEEL_LINES, Hint, Pane, vertical_step
from cudainfo.tui.widgets.spans import Gesture, Line, Span, line_width, on_click, pad, scrolled_to, width_of, wrapped

_GUTTER, _GAP = 2, 2
_ROOM_FOR_POSITION = 14
_COLUMN_STEPS = {"s-left": -1, "c-left": -1, "H": -1, "s-right": 1, "c-right": 1, "L": 1, "^": -999, "$": 999}
_HINTS = {"<": "Back", "d": "Detail", "u": "Summary", "m": "Map", "b": "Bookmarks", "s": "Sort", "g": "Group"}
_HINTS |= {"c": "Columns", "y": "Copy", "e": "Export", "tab": "Page", ".": "To focus", "r": "Reset"}


class TableView(Pane):
    def __init__(self, browser: Browser, press: Callable[[str], None]) -> None:
        """Mouse actions call `press` with the equivalent key."""
        self._browser = browser
        self._press = press
        self._width = 1

    @property
    def _table(self) -> TableModel:
        return self._browser.table

    def selection(self) -> Selection | None:
        return self._table.selection()

    def press(self, key: str) -> bool:
        table, cursor = self._table, self._table.cursor
        if (lines := vertical_step(key, self._height)) is not None:
            self._move(lines, scrolls=abs(lines) > 1)
        elif (
            key in HORIZONTAL_STEPS
            and table.column.style is Style.STRIP
            and 0 <= cursor.lane + HORIZONTAL_STEPS[key] < WARP_SIZE
        ):
            cursor.lane += HORIZONTAL_STEPS[key]
        elif step := HORIZONTAL_STEPS.get(key) or _COLUMN_STEPS.get(key):
            position = max(0, min(table.column_position + step, len(table.layouts) - 1))
            if position != table.column_position:
                cursor.column = table.layouts[position].column.name
                cursor.lane = WARP_SIZE - 1 if HORIZONTAL_STEPS.get(key) == -1 else 0
        else:
            return False
        return True

    def wheel(self, direction: int, is_sideways: bool) -> None:
        if is_sideways:
            self.press("L" if direction > 0 else "H")
        else:
            self._move(direction * WHEEL_LINES, scrolls=True)

    def _move(self, rows: int, scrolls: bool) -> None:
        table, cursor = self._table, self._table.cursor
        table.move_to(cursor.row + rows)
        if cursor.top is not None:
            top = cursor.top + rows if scrolls else cursor.top
            cursor.top = scrolled_to(top, cursor.row, self._height, len(table.rows))

    def draw(self, width: int, height: int) -> Sequence[Line]:
        table, cursor = self._table, self._table.cursor
        if table.failure:
            return [[], *wrapped(table.failure, width, theme.NOTE)]
        self._height = height = max(1, height - 1)
        self._width = width
        table.width = max(1, width - _GUTTER - 1)
        top = cursor.row - height // 2 if cursor.top is None else cursor.top
        cursor.top = top = scrolled_to(top, cursor.row, height, len(table.rows))
        rows = table.rows[top : top + height]
        shown = self._visible_columns(rows, width - _GUTTER)
        heading = self._heading([layout for layout, _ in shown], width)
        if not rows:
            no_match = "No row matches; / edits the filter, and Esc drops it."
            why = no_match if table.arranged.total else "This page has no rows."
            return [heading, [], [Span(theme.DIM, f"  {why}")]]
        lines = [self._gutter(top + at, row) for at, row in enumerate(rows)]
        for layout, values in shown:
            self._add_column(lines, top, layout, values)
        current = lines[cursor.row - top]
        current.append(Span(theme.ROW, " " * (width - line_width(current))))
        return [heading, *lines]

    def _visible_columns(self, rows: Sequence[Any], room: int) -> list[tuple[ColumnLayout, list[tuple[Any, str]]]]:
        table, cursor, wanted = self._table, self._table.cursor, self._table.column_position
        read: dict[int, list[tuple[Any, str]]] = {}

        def width_at(position: int) -> int:
            layout = table.layouts[position]
            if position not in read:
                values = map(table.query.reader(layout.column), rows)
                read[position] = [(value, text_of(value, layout.column.style)) for value in values]
                needed = max([len(self._title(layout.column)), *(width_of(text) for _, text in read[position])])
                layout.width = max(layout.width, min(needed, layout.max_width))
            return layout.width + _GAP

        def visible(last: int) -> list[int]:
            """Label columns stay pinned at the left edge, if they leave enough room."""
            pinned = [at for at in range(cursor.left) if table.layouts[at].column.name in table.page.label_columns]
            return (pinned if sum(map(width_at, pinned)) <= room * 0.4 else []) + [*range(cursor.left, last + 1)]

        cursor.left = min(cursor.left, wanted)
        while cursor.left < wanted and sum(map(width_at, visible(wanted))) - _GAP >= room:
            cursor.left += 1
        shown: list[tuple[ColumnLayout, list[tuple[Any, str]]]] = []
        for position in visible(len(table.layouts) - 1):
            if room <= 0:
                break
            width = width_at(position)
            # A clipped number would look like a different one.
            if shown and width - _GAP >= room and table.layouts[position].column.style is not Style.TEXT:
                break
            layout = table.layouts[position]
            shown.append(
                (ColumnLayout(layout.column, min(layout.width, max(1, room - 1)), layout.max_width), read[position])
            )
            room -= width
        return shown

    def _title(self, column: Column) -> str:
        descends = next((descends for key, descends in self._table.query.order if key.name == column.name), None)
        return printable(column.name) + ("" if descends is None else "↓" if descends else "↑")

    def _heading(self, layouts: list[ColumnLayout], width: int) -> Line:
        table = self._table
        line = [Span(theme.HEADING, "‹ " if table.cursor.left else "  ", on_click(partial(self._scroll_sideways, "H")))]
        for layout in layouts:
            text = pad(self._title(layout.column), layout.width, layout.column.style is Style.NUMBER)
            style = f"{theme.HEADING} underline" if layout.column is table.column else theme.HEADING
            line += Span(style, text, partial(self._on_heading, layout.column)), Span(theme.HEADING, " " * _GAP)
        line = line[:-1] if layouts else line
        last = layouts[-1].column if layouts else None
        more = "›" if layouts and last is not table.layouts[-1].column else " "
        on_more = on_click(partial(self._scroll_sideways, "L", last))
        return [*line, Span(theme.HEADING, more.rjust(width - line_width(line)), on_more)]

    def _scroll_sideways(self, key: str, start: Column | None = None) -> None:
        table = self._table
        table.cursor.column = (start or table.layouts[table.cursor.left].column).name
        self.press(key)

    def _on_heading(self, column: Column, gesture: Gesture, _offset: int) -> None:
        if gesture is Gesture.HOVER:
            self._browser.messages.hover = f"{column.name}: {column.help.replace('`', '')}. A click sorts by it."
        else:
            self._table.cursor.column = column.name
            self._press("s")

    def _gutter(self, position: int, row: Any) -> Line:
        table = self._table
        current, thread = table.focus_column, Selection(table.page, row, table.is_grouped).thread
        blank = Span(theme.ROW if position == table.cursor.row else "", " ", partial(self._on_cell, position, None, 0))
        is_frozen = thread and table.gpu.frozen and thread[0].key in table.gpu.frozen
        return [
            blank._replace(style=theme.ARROW, text=ARROW) if current and current.read(table.gpu, row) else blank,
            blank._replace(style=theme.FROZEN, text="*") if is_frozen else blank,
        ]

    def _add_column(self, lines: list[Line], top: int, layout: ColumnLayout, values: list[tuple[Any, str]]) -> None:
        table, column, cursor = self._table, layout.column, self._table.cursor
        is_link = column.name == "Count" if table.is_grouped else link_of(table.page, column.name) is not None
        is_cursor_column, to_right = column is table.column, column.style is Style.NUMBER
        for position, (line, (value, text)) in enumerate(zip(lines, values, strict=True), top):
            on_mouse = partial(self._on_cell, position, column, 0)
            is_current = position == cursor.row
            plain = theme.ROW if is_current else ""
            if column.style is Style.STRIP and type(value) is tuple:
                runs = cells.strip(value, cursor.lane if is_current and is_cursor_column else None)
                line += (Span(s.style, s.text, partial(self._on_cell, position, column, lane)) for lane, s in runs)
                line.append(Span(plain, " " * _GAP))
                continue
            if is_current and is_cursor_column:
                line += Span(theme.CURSOR, pad(text, layout.width, to_right), on_mouse), Span(plain, " " * _GAP)
                continue
            style = (f"{plain} underline" if is_link else plain) if is_current else _style_of(value, column, is_link)
            if not style or not text:
                line.append(Span(plain, pad(text, layout.width, to_right) + " " * _GAP, on_mouse))
                continue
            text = pad(text, min(layout.width, width_of(text)))
            room = layout.width - width_of(text)
            before, after = (room, _GAP) if to_right else (0, room + _GAP)
            line += Span(plain, " " * before, on_mouse), Span(style, text, on_mouse), Span(plain, " " * after, on_mouse)

    def _on_cell(self, position: int, column: Column | None, first_lane: int, gesture: Gesture, offset: int) -> None:
        table, cursor = self._table, self._table.cursor
        # A key may have changed the page since this cell was drawn.
        if position >= len(table.rows) or not (column is None or column in table.query.columns):
            return
        lane = min(first_lane + offset, WARP_SIZE - 1) if column and column.style is Style.STRIP else cursor.lane
        if gesture is Gesture.HOVER:
            self._browser.messages.hover = self._describe(position, column, lane) if column else ""
            return
        was_selected = cursor.row == position and column is table.column
        column = column or table.layouts[cursor.left].column
        cursor.row, cursor.column, cursor.lane = position, column.name, lane
        if gesture is Gesture.DOUBLE_CLICK:
            self._press("enter")
        elif was_selected and column.style is not Style.STRIP and self._link_at(column) and not self._has_threads():
            self._press("o")

    def _has_threads(self) -> bool:
        return self._table.page.threads is not None and not self._table.is_grouped

    def _link_at(self, column: Column) -> str | None:
        if self._table.is_grouped:
            return "the group's rows"
        link = link_of(self._table.page, column.name)
        return link.page if link else None

    def status(self) -> str:
        table = self._table
        return self._describe(table.cursor.row, table.column, table.cursor.lane) if table.rows else ""

    def _describe(self, position: int, column: Column, lane: int) -> str:
        table, row = self._table, self._table.rows[position]
        value = table.query.reader(column)(row)
        if isinstance(value, Unavailable):
            return f"{column.name} is unavailable: {value.reason}."
        thread = Selection(table.page, row, table.is_grouped, lane).thread
        is_lane_number = column.name == "Lane" and table.page.threads and table.page.threads.is_by_lane
        if thread and (column.style is Style.STRIP or is_lane_number):
            return cells.describe_lane(table.gpu, *thread)
        text = f"{column.name}: {text_of(value, column.style) or 'none'}"
        target = value is not None and self._link_at(column)
        aside = f" (o opens {target})" if target else "" if column.choices else f" ({column.help.replace('`', '')})"
        return text + aside if len(text + aside) <= self._width - _ROOM_FOR_POSITION else text

    def hints(self) -> Sequence[Hint]:
        first = [("enter", "Focus"), ("o", "Open")] if self._has_threads() else [("enter", "Open")]
        first = [("x", "Memory")] if self._table.page.memory_range else first
        return [("/", "Filter"), *first, *_HINTS.items()]


def _style_of(value: Any, column: Column, is_link: bool) -> str:
    if type(value) is Unavailable:
        return theme.DIM
    if column.style is Style.STATUS and value:
        return theme.of_status(value)
    return theme.LINK if is_link else ""
