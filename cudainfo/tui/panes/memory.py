"""Memory in place of the table, as values or as a shaded picture. Only what is in view is read."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial

from cudainfo.analysis.memory.shapes import ANY, as_shape
from cudainfo.analysis.memory.value_types import HEX, TYPES, as_text, type_named
from cudainfo.errors import SourceError, UsageError
from cudainfo.report.cells import printable
from cudainfo.support.phrases import counted
from cudainfo.tui.model.memory_model import MemoryModel
from cudainfo.tui.panes.heat_map import Cell, Scale, Zoom, cells_of, zoom_to_fit
from cudainfo.tui.widgets import theme
from cudainfo.tui.widgets.dialogs import Prompt, heading
from cudainfo.tui.widgets.pane import HORIZONTAL_STEPS, Hint, Pane
from cudainfo.tui.widgets.spans import Line, Span, on_click, scrolled_to, wrapped

_LABEL = 14
_SLICE_SECONDS = 0.04


class MemoryPane(Pane):
    def __init__(self, memory: MemoryModel, prompt: Prompt, open_other: Callable[[str], None]) -> None:
        self._memory, self._open_other = memory, open_other
        self._index = self._left = 0
        self._room = 64
        self._is_shaded, self._fits = False, True
        self._seeks_match = False
        self._under_cursor: Cell | None = None
        self._picture = lru_cache(1)(lambda _state, *view: cells_of(memory, *view))
        self._keys: dict[str, Callable[[], object]] = {
            "/": lambda: prompt.ask("Filter, as in isnan(Value), or a value", self._set_filter, memory.filter),
            "g": lambda: prompt.ask(
                "Go to INDEX, ROW,COLUMN..., +OFFSET, an address, a name or a slice of one", self._go_to
            ),
            "w": lambda: prompt.ask("Shape, as in 2,64,128, or COLUMNS, or 0 for its own", self._set_shape),
            "t": self._next_type,
            "T": lambda: prompt.ask("Type", self._set_type),
            "m": self._toggle_shading,
            "+": partial(self._set_fitting, False),
            "-": partial(self._set_fitting, True),
            "n": lambda: self._go_to_match(memory.next_match(self._index + 1)),
            "N": lambda: self._go_to_match(memory.previous_match(self._index)),
        }

    @property
    def _columns(self) -> int:
        if self._is_shaded and not self._memory.width:
            return 1 << self._room.bit_length() - 1
        return self._memory.usual_width

    @property
    def _rows(self) -> int:
        return -(-self._memory.count // self._columns)

    @property
    def _zoom(self) -> Zoom:
        """Not kept from the last drawing, since several keys can come before the next."""
        if not (self._is_shaded and self._fits):
            return Zoom()
        return zoom_to_fit(self._rows, self._columns, self._height, self._room)

    def press(self, key: str) -> bool:
        memory = self._memory
        if key in self._keys:
            self._keys[key]()
        elif key == "escape" and memory.is_scanning:
            memory.stop_scanning()
        elif key == "escape" and memory.filter:
            memory.set_filter("")
        elif step := HORIZONTAL_STEPS.get(key):
            self._move_to(self._index + step * self._zoom.columns)
        else:
            return super().press(key)
        return True

    def _scroll(self, lines: int) -> None:
        columns = self._columns
        if self._is_shaded or not self._memory.filter:
            self._move_to(self._index + lines * columns * self._zoom.rows)
        elif lines and (rows := self._matching_rows(self._index // columns + (lines > 0), lines)):
            self._move_to(self._memory.next_match(rows[-1] * columns) or 0)

    def _matching_rows(self, row: int, count: int) -> list[int]:
        """From that row on or, for a negative count, those before it, nearest first."""
        memory, columns, rows = self._memory, self._columns, list[int]()
        if abs(count) > memory.count:
            return [match // columns for match in (memory.matches[-1:] if count > 0 else memory.matches[:1])]
        while len(rows) < abs(count):
            match = (memory.next_match if count > 0 else memory.previous_match)(row * columns)
            if match is None:
                break
            rows.append(match // columns)
            row = rows[-1] + (count > 0)
        return rows

    def _move_to(self, index: int) -> None:
        self._index, self._seeks_match = max(0, min(index, self._memory.count - 1)), False
        self._under_cursor = None

    def _go_to_match(self, match: int | None) -> None:
        if match is None:
            raise UsageError("No further value matches." if self._memory.filter else "There is no filter; / sets one.")
        self._move_to(match)

    def _set_filter(self, text: str) -> None:
        self._memory.set_filter(text)
        self._seeks_match = True

    @property
    def has_work(self) -> bool:
        return self._memory.is_scanning

    def work(self) -> None:
        deadline = time.monotonic() + _SLICE_SECONDS
        while self._memory.is_scanning and time.monotonic() < deadline:
            self._memory.scan_further()
        if self._seeks_match and self._memory.matches:
            self._move_to(self._memory.matches[0])

    def _next_type(self) -> None:
        """It passes over the types that a slice has no meaning in."""
        names = list(TYPES)
        at = names.index(self._memory.type.name)
        for name in names[at + 1 :] + names[:at]:
            with suppress(UsageError):
                return self._set_type(name)
        return None

    def _set_type(self, name: str) -> None:
        if (kind := type_named(name)) is None:
            raise UsageError(f"There is no type {name!r}", f"the types are {', '.join(TYPES)}")
        offset = self._index * self._memory.type.size
        try:
            self._memory.reinterpret(kind, self._memory.given_shape)
        finally:
            self._move_to(offset // self._memory.type.size)

    def _set_shape(self, text: str) -> None:
        memory = self._memory
        shape = None if text == "0" else as_shape(f"-1,{text}" if text.isdecimal() else text)
        if shape and shape[-1] > memory.count and not memory.buffer.subscripts:
            raise UsageError(f"A row cannot be longer than all {counted(memory.count, 'value')}", "give fewer columns")
        if shape and ANY not in shape and not memory.buffer.subscripts:
            # The pane goes on to the end.
            shape = (ANY, *shape[1:])
        memory.reinterpret(memory.type, shape)
        self._move_to(self._index)

    def _go_to(self, text: str) -> None:
        memory, word = self._memory, text.lower().strip("[]() ")
        values, size = memory.selection, memory.type.size
        if re.fullmatch(r"-?[0-9]{1,18}( *(,|\]\[) *-?[0-9]{1,18})+", word):
            if values.array is None:
                raise UsageError("These values have no rows and columns", "w sets the shape")
            index = values.position_of(values.array.sliced(tuple(map(int, re.findall(r"-?\d+", word)))).offset_at(0))
        elif re.fullmatch(r"[0-9]{1,18}", word):
            index = values.position_of(int(word))
        elif offset := re.fullmatch(r"\+(0x[0-9a-f]{1,16}|[0-9]{1,18})", word):
            index = int(offset[1], 16 if "x" in word else 10) // size
        else:
            is_address = re.fullmatch(r"0x[0-9a-f]{1,16}", word)
            index = values.position_of((int(word, 16) - values.address) // size) if is_address else None
            if index is None or index >= memory.count:
                return self._open_other(text)
        if index is None or index >= memory.count:
            where = "not among" if index is None else "past the end of"
            raise UsageError(f"That is {where} these {counted(memory.count, 'value')}.")
        return self._move_to(index)

    def _toggle_shading(self) -> None:
        self._set_fitting(True)
        self._is_shaded = not self._is_shaded

    def _set_fitting(self, fits: bool) -> None:
        """The cursor stays on the value that its cell shows."""
        if self._is_shaded and self._under_cursor:
            self._index = self._under_cursor.at
        self._fits = fits

    def draw(self, width: int, height: int) -> Sequence[Line]:
        memory, self._under_cursor = self._memory, None
        self._height, self._room = max(1, height - 1 - self._is_shaded), max(1, width - _LABEL)
        values = memory.selection
        shape = f", {' x '.join(f'{size:,}' for size in values.shape)}" if memory.width and values.shape else ""
        title = f"{memory.name}: {memory.size:,} bytes at {values.address_at(0):#x}, as {memory.type.name}{shape}"
        try:
            lines = self._shaded() if self._is_shaded else self._values(width)
            if len(memory.data(self._index, 1)) < memory.type.size <= memory.size:
                why = memory.buffer.gpu.addresses.why_unread()
                note = wrapped(f"{values.missing() or 'Nothing is there at the cursor'}; {why}.", width, theme.NOTE)
                lines[max(0, self._height - max(2, len(note))) :] = note
        except SourceError as error:
            lines = wrapped(str(error), width, theme.NOTE)
        return [heading(printable(title), False, width), *lines]

    def _label(self, row: int) -> Span:
        """A row's coordinates but for the one that changes along it, or else its offset."""
        memory, first = self._memory, row * self._columns
        if memory.width and (found := memory.coordinates_at(first)):
            second = memory.coordinates_at(first + 1) if memory.width > 1 else None
            along = [ours != theirs for ours, theirs in zip(found, second or (*found[:-1], -1), strict=True)]
            text = ",".join(str(at) for at, changes in zip(found, along, strict=True) if not changes)
        else:
            text = f"+{first * memory.type.size:#x}"
        return Span(theme.DIM, f"{text if len(text) <= _LABEL - 2 else '…' + text[3 - _LABEL :]:>{_LABEL - 2}}  ")

    def _rows_in_view(self) -> Sequence[int]:
        """With a filter, the rows that have a match, and the cursor's."""
        row, height = self._index // self._columns, self._height
        if not self._memory.filter:
            self._top = scrolled_to(self._top, row, height, self._rows)
            return range(self._top, min(self._top + height, self._rows))
        if not self._memory.matches:
            return []
        before = [other for other in self._matching_rows(row, -height) if other >= self._top][: height - 1]
        rows = [*reversed(before), row, *self._matching_rows(row + 1, height)][:height]
        self._top = rows[0]
        return rows

    def _values(self, width: int) -> list[Line]:
        memory, columns, column = self._memory, self._columns, self._index % self._columns
        rows = self._rows_in_view()

        def read(count: int) -> list[Sequence[float]]:
            self._left = scrolled_to(self._left, column, count, columns)
            return [memory.values(row * columns + self._left, min(count, columns)) for row in rows]

        # How many fit depends on how long their texts are.
        count, cell = self._room // 2 or 1, len(str(columns)) if memory.width else 0
        while True:
            table = read(count)
            texts = [list(map(memory.text_of, values)) for values in table]
            cell = max([cell, *(len(text) for line in texts for text in line)])
            if count <= (fitting := max(1, (self._room + 1) // (cell + 1))):
                break
            count = fitting
        lines = []
        for row, values, line in zip(rows, table, texts, strict=True):
            first, spans = row * columns + self._left, [self._label(row)]
            for index, (value, text) in enumerate(zip(values, line, strict=True), first):
                on_mouse = on_click(partial(self._move_to, index))
                spans += Span(self._style_of(index, value), text.rjust(cell), on_mouse), Span("", " ")
                if index == self._index:
                    self._under_cursor = Cell(index, value, True)
            if memory.type.name == HEX and not memory.width:
                spans.append(Span("", "   " * (columns - len(values)) + " " + as_text(bytes(map(int, values)))))
            lines += [spans] if values else []
        return lines

    def _style_of(self, index: int, value: float) -> str:
        if index == self._index:
            return theme.CURSOR
        if not self._memory.is_lit(index):
            return theme.DIM
        return theme.NAN if math.isnan(value) else theme.INFINITY if math.isinf(value) else ""

    def _shaded(self) -> list[Line]:
        memory, columns, zoom = self._memory, self._columns, self._zoom
        y, x = self._index // columns // zoom.rows, self._index % columns // zoom.columns
        top = self._top = scrolled_to(self._top, y, self._height, -(-self._rows // zoom.rows))
        left = self._left = scrolled_to(self._left, x, self._room, -(-columns // zoom.columns))
        state = memory.type, memory.filter, len(memory.matches)
        picture = self._picture(state, columns, zoom, range(top, top + self._height), range(left, left + self._room))
        scale, lines = Scale(picture), []
        for number, cells in enumerate(picture, top):
            spans = [scale.span_of(cell)._replace(on_mouse=on_click(partial(self._move_to, cell.at))) for cell in cells]
            if number == y and x - left < len(cells):
                self._under_cursor, spans[x - left] = cells[x - left], spans[x - left]._replace(style=theme.CURSOR)
            lines.append([self._label(number * zoom.rows), *spans])
        return [scale.legend(zoom), *lines]

    def status(self) -> str:
        memory, parts = self._memory, []
        if cell := self._under_cursor:
            place = "".join(f"[{at}]" for at in memory.coordinates_at(cell.at) or [memory.selection.index_at(cell.at)])
            parts.append(f"{place} = {memory.text_of(cell.value)}, at {memory.selection.address_at(cell.at):#x}.")
        if memory.filter:
            among = "" if memory.scanned >= memory.count else "the first "
            going = " so far; Esc stops" if memory.is_scanning else ""
            parts.append(f"{memory.filter}: {len(memory.matches):,} of {among}{memory.scanned:,} values{going}.")
        if memory.buffer.size is None:
            parts.append("No allocation is known here to give an end.")
        return " ".join(parts)

    def hints(self) -> Sequence[Hint]:
        zoom = ("+", "In") if self._fits else ("-", "Out")
        shading = [("m", "Values"), zoom] if self._is_shaded else [("m", "Shade")]
        searching = [("n", "Next")] if self._memory.filter else []
        return [
            ("/", "Filter"),
            *searching,
            ("g", "Go to"),
            ("t", "Type"),
            ("w", "Shape"),
            *shading,
            ("escape", "Back"),
        ]
