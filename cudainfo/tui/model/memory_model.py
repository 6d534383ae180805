"""A buffer as the memory pane reads it: its values in rows, and those that match a filter."""

from __future__ import annotations

import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from copy import copy

from cudainfo.analysis.arrays.bit_ranges import marked_runs
from cudainfo.analysis.arrays.buffers import Buffer
from cudainfo.analysis.arrays.selections import Selection
from cudainfo.analysis.memory.shapes import Shape, filled
from cudainfo.analysis.memory.value_types import HEX, LINE, TYPES, Type
from cudainfo.pages.memory import page_of
from cudainfo.query import Query, View
from cudainfo.query.scanning import Scan

_WITHOUT_AN_END = 1 << 16
_VALUES_PER_STEP, _MOST_MATCHES = 2048, 1 << 20
_NUMBER = r"[-+]?(0x[0-9a-f]+|[\d.]+(e[-+]?\d+)?|inf)"


class MemoryModel:
    def __init__(self, buffer: Buffer, name: str) -> None:
        self.buffer, self.name = buffer, name
        self.selection = Selection(buffer, in_c_order=True)
        self.given_shape: Shape | None = None
        self.filter = ""
        self.matches: list[int] = []
        """The positions that the filter has accepted so far."""
        self.scanned = 0
        self._scan: Iterator[None] | None = None

    @property
    def type(self) -> Type:
        return self.selection.type

    @property
    def size(self) -> int:
        return self.selection.size or _WITHOUT_AN_END

    @property
    def count(self) -> int:
        return self.size // self.type.size

    @property
    def width(self) -> int | None:
        """The values in a row, for an array of several dimensions. A view has rows if it starts with one."""
        layout = self.selection.picked or self.selection.array
        if layout is None or len(layout.axes) < 2 or (self.type.name == HEX and not self.given_shape):
            return None
        has_rows = self.selection.picked or (layout.is_contiguous and layout.origin % layout.shape[-1] == 0)
        return layout.shape[-1] if has_rows else None

    @property
    def usual_width(self) -> int:
        return self.width or LINE // self.type.size

    def coordinates_at(self, position: int) -> Shape | None:
        return self.selection.coordinates_at(position) if self.width or self.type.name != HEX else None

    def data(self, first: int, count: int) -> bytes:
        """Shorter where memory cannot be read. Raises SourceError if none of it can."""
        count = min(count, self.count - first)
        if (data := self.selection.data(first, count) if count > 0 else b"") or self.buffer.gaps():
            return data
        self.selection.read(1)
        return b""

    def values(self, first: int, count: int) -> Sequence[float]:
        return self.type.exact_values(self.data(first, count))

    def text_of(self, value: float) -> str:
        return format(self.type.typed(value), {HEX: "02x", "pointer": "#x"}.get(self.type.name, ""))

    def reinterpret(self, kind: Type, shape: Shape | None) -> None:
        """The filter is applied again, since it may test the values, their rows or their columns."""
        whole = filled(shape, _WITHOUT_AN_END // kind.size) if shape and self.buffer.size is None else shape
        self.selection = Selection(self.buffer, kind, whole, in_c_order=True)
        text, self.given_shape = self.filter, shape
        self.set_filter("")
        self.set_filter(text)

    def set_filter(self, text: str) -> None:
        """It is that of `cudainfo memory`, or a value to look for. Raises FilterMistake."""
        word = text.lower()
        text = "isnan(Value)" if word == "nan" else f"Value == {word}" if re.fullmatch(_NUMBER, word) else text
        values = copy(self.selection)
        values.type = TYPES["uint8"] if self.type.name == HEX else self.type
        query = Query(page_of(values), View(text))
        self.filter, self.matches, self.scanned = text, [], 0
        self._scan = self._scanning(Scan(query, values)) if text else None

    def _scanning(self, scan: Scan) -> Iterator[None]:
        while len(self.matches) < _MOST_MATCHES:
            if not (marks := scan.marks(self.data(self.scanned, _VALUES_PER_STEP), self.scanned)):
                return
            for start, end in marked_runs(marks):
                self.matches += range(self.scanned + start, self.scanned + end)
            self.scanned += len(marks)
            yield

    @property
    def is_scanning(self) -> bool:
        return self._scan is not None

    def scan_further(self) -> None:
        scan, self._scan = self._scan, None
        for _ in scan or ():
            self._scan = scan
            break

    def stop_scanning(self) -> None:
        self._scan = None

    def next_match(self, index: int) -> int | None:
        """The first at or after the index."""
        at = bisect_left(self.matches, index)
        return self.matches[at] if at < len(self.matches) else None

    def previous_match(self, index: int) -> int | None:
        """The last before the index."""
        at = bisect_left(self.matches, index)
        return self.matches[at - 1] if at else None

    def is_lit(self, first: int, count: int = 1) -> bool:
        """Whether one of those values matches. Without a filter, all do."""
        return not self.filter or ((match := self.next_match(first)) is not None and match < first + count)


def notability(value: float) -> float:
    """A NaN is the most notable value, then an infinity, and then the greatest in size."""
    return math.inf if value != value else min(abs(value), 1.7e308)
