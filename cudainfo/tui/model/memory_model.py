"""A buffer as the memory pane reads it: its values in rows, and those that match a filter."""

from __future__ import annotations

import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property

from cudainfo.analysis.arrays.buffers import Buffer
from cudainfo.analysis.memory.value_types import HEX, LINE, TYPES, Type
from cudainfo.pages.memory import page_of, rows_of
from cudainfo.query import Query, View

_READ_AT_ONCE, _WITHOUT_AN_END = 1 << 20, 1 << 16
_VALUES_PER_STEP, _MOST_MATCHES = 2048, 1 << 20
_NUMBER = r"[-+]?(0x[0-9a-f]+|[\d.]+(e[-+]?\d+)?|inf)"


class MemoryModel:
    def __init__(self, buffer: Buffer, name: str) -> None:
        self.buffer, self.name = buffer, name
        self.size = buffer.size or _WITHOUT_AN_END
        self.type = buffer.type or TYPES[HEX]
        self.shape: int | None = buffer.dimensions[-1] if buffer.type and buffer.dimensions[1:] else None
        """The values in a row of a 2-D array."""
        self.filter = ""
        self.matches: list[int] = []
        """The indices that the filter has accepted so far."""
        self.scanned = 0
        self._scan: Iterator[None] | None = None

    @property
    def count(self) -> int:
        return self.size // self.type.size

    @property
    def usual_width(self) -> int:
        return self.shape or LINE // self.type.size

    @cached_property
    def _whole(self) -> bytes:
        return self.buffer.read(self.size, 1)[0]

    def data(self, first: int, count: int) -> bytes:
        """Shorter where memory cannot be read. Raises SourceError if none of it can."""
        start, end = first * self.type.size, min(first + count, self.count) * self.type.size
        if self.size <= _READ_AT_ONCE:
            return self._whole[start:end]
        return self.buffer.gpu.source.global_memory(self.buffer.address + start, end - start) if start < end else b""

    def values(self, first: int, count: int) -> Sequence[float]:
        return self.type.exact_values(self.data(first, count))

    def text_of(self, value: float) -> str:
        return format(self.type.typed(value), {HEX: "02x", "pointer": "#x"}.get(self.type.name, ""))

    def reinterpret(self, kind: Type, shape: int | None) -> None:
        """The filter is applied again, since it may test the values, their rows or their columns."""
        text, self.type, self.shape = self.filter, kind, shape
        self.set_filter("")
        self.set_filter(text)

    def set_filter(self, text: str) -> None:
        """It is that of `cudainfo memory`, or a value to look for. Raises FilterMistake."""
        word = text.lower()
        text = "isnan(Value)" if word == "nan" else f"Value == {word}" if re.fullmatch(_NUMBER, word) else text
        kind = TYPES["uint8"] if self.type.name == HEX else self.type
        query = Query(page_of(self.buffer.address, kind, self.shape), View(text))
        self.filter, self.matches, self.scanned = text, [], 0
        self._scan = self._scanning(query, kind) if text else None

    def _scanning(self, query: Query, kind: Type) -> Iterator[None]:
        while len(self.matches) < _MOST_MATCHES:
            if not (rows := rows_of(self.data(self.scanned, _VALUES_PER_STEP), kind, self.scanned * kind.size)):
                return
            self.matches += (row[0] for row in query.matching(self.buffer.gpu, rows)[0])
            self.scanned += len(rows)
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
