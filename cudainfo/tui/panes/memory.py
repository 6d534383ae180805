"""An allocation's contents, in place of the table. Only the visible lines are read."""

from __future__ import annotations

from collections.abc import Sequence

from cudainfo.analysis.memory.ranges import MemoryRange
from cudainfo.analysis.memory.value_types import HEX, LINE, TYPES, as_text
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.errors import SourceError
from cudainfo.report.cells import printable
from cudainfo.tui.widgets import theme
from cudainfo.tui.widgets.dialogs import heading
from cudainfo.tui.widgets.pane import Hint, Pane
from cudainfo.tui.widgets.spans import Line, Span, wrapped

_TYPE_STEPS = {"t": 1, "T": -1}


class MemoryPane(Pane):
    def __init__(self, gpu: Snapshot, memory: MemoryRange) -> None:
        self._gpu = gpu
        self._range = memory
        self._type = TYPES[HEX]

    def press(self, key: str) -> bool:
        if key in _TYPE_STEPS:
            types = list(TYPES.values())
            self._type = types[(types.index(self._type) + _TYPE_STEPS[key]) % len(types)]
            return True
        return super().press(key)

    def _scroll(self, lines: int) -> None:
        self._top = max(0, min(self._top + lines, -(-self._range.size // LINE) - self._height))

    def draw(self, width: int, height: int) -> Sequence[Line]:
        self._height = max(1, height - 1)
        memory, offset = self._range, self._top * LINE
        wanted = min(self._height * LINE, memory.size - offset)
        title = f"{memory.size:,} bytes at {memory.address:#x}, as {self._type.name}"
        lines = [heading(title, offset + wanted < memory.size, width)]
        try:
            data = self._gpu.source.global_memory(memory.address + offset, wanted)
        except SourceError as error:
            return [*lines, *wrapped(str(error), width, theme.NOTE)]
        rows = [self._texts(data[at : at + LINE]) for at in range(0, len(data), LINE)]
        widest = max((len(text) for row in rows for text in row), default=0)
        for at, row in enumerate(rows):
            text = " ".join(cell.rjust(widest) for cell in row)
            if self._type.name == HEX:
                text = f"{text:<{3 * LINE}} {as_text(data[at * LINE :][:LINE])}"
            lines.append([Span(theme.DIM, f"{f'+{offset + at * LINE:#x}':>12}  "), Span("", text)])
        if len(data) < wanted:
            end, why = memory.address + offset + len(data), self._gpu.addresses.why_unread()
            lines += wrapped(f"Nothing is there from {end:#x} on; {why}.", width, theme.NOTE)
        return lines

    def _texts(self, data: bytes) -> list[str]:
        form = {HEX: "02x", "pointer": "#x"}.get(self._type.name, "")
        return [format(value, form) for value in self._type.values(data)]

    def status(self) -> str:
        return printable(f"{self._range.name or self._range.api}: {self._range.address + self._top * LINE:#x}")

    def hints(self) -> Sequence[Hint]:
        return [("t", "Type"), *super().hints()]
