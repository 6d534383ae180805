"""Applies a filter to millions of values in memory.

The filter is first decided for whole ranges of values, and of places. Only the rows that this leaves open are tested.
"""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Callable
from functools import cached_property
from itertools import groupby
from operator import itemgetter

from cudainfo.analysis.arrays.bit_ranges import BitRanges, marked_runs
from cudainfo.analysis.arrays.selections import Selection
from cudainfo.analysis.memory.value_types import Type
from cudainfo.model import Unavailable
from cudainfo.pages.memory import VALUE, MarkedRows, place_spans
from cudainfo.query.evaluation import Query, fields_of
from filter_lang import Field, Kind
from filter_lang.spans import Span, Spans, compile_verdict

_MOST_VERDICTS, _MOST_RANGES = 4096, 16
_ROWS_PER_VERDICT = 32
"""Deciding a range of places costs as much as testing several rows, and may decide nothing."""
Parts = dict[bool | None, list[range]]
"""The ranges in which a filter holds, in which it does not, and in which that is open."""


def value_ranges(verdict: Callable[[Spans], bool | None], kind: Type) -> tuple[BitRanges, BitRanges]:
    """The values that match wherever they are, and those that may."""

    def decide(bits: range) -> bool | None:
        if bits.start < sign < bits.stop:
            return verdict({})
        first, last = kind.values(b"".join(end.to_bytes(kind.size, "little") for end in (bits[0], bits.stop - 1)))
        # Of each sign, the NaNs come last, and a filter cannot tell them apart.
        if bits.stop - bits.start == 1 or math.isnan(first):
            return verdict({VALUE: Span(first, first)})
        return verdict({VALUE: Span(*sorted((first, last)))}) if math.isfinite(last) else None

    sign = 1 << 8 * kind.size - 1
    parts = _bisected(range(2 * sign), decide, _MOST_VERDICTS)
    # Each range costs a pass over the data.
    if len(parts[True]) + len(parts[None]) > _MOST_RANGES:
        parts = {True: [], None: _joined(sorted(parts[True] + parts[None], key=lambda each: each.start))}
    return BitRanges(parts[True], kind.size), BitRanges(parts[None], kind.size)


def ranges_equal_to(number: float, kind: Type) -> BitRanges:
    """The values that the filter `Value == number` accepts."""
    field = Field(VALUE, Kind.NUMBER, lambda value: value)
    return value_ranges(compile_verdict(f"{VALUE} == {number!r}", [field], Unavailable), kind)[0]


def _bisected(whole: range, decide: Callable[[range], bool | None], budget: int) -> Parts:
    """Halves the widest open range, until none can be halved or `decide` has been asked `budget` times."""
    pending, done = deque([whole]), []
    while pending:
        part = pending.popleft()
        answer, budget = decide(part) if budget > 0 else None, budget - 1
        middle = (part.start + part.stop) // 2
        if answer is None and budget > 0 and middle > part.start:
            pending += range(part.start, middle), range(middle, part.stop)
        else:
            done.append((part.start, part.stop, answer))
    parts: Parts = {True: [], False: [], None: []}
    for answer, group in groupby(sorted(done), itemgetter(2)):
        neighbours = list(group)
        parts[answer].append(range(neighbours[0][0], neighbours[-1][1]))
    return parts


def _joined(ranges: list[range]) -> list[range]:
    """Fewer ranges that cover them. The widest gaps are kept."""
    by_gap = sorted(range(1, len(ranges)), key=lambda at: ranges[at - 1].stop - ranges[at].start)
    starts = [0, *sorted(by_gap[: _MOST_RANGES - 1])]
    return [range(ranges[a].start, ranges[b - 1].stop) for a, b in zip(starts, [*starts[1:], 0], strict=True)]


class Scan:
    """For a query with a filter, on the page of those values."""

    def __init__(self, query: Query, values: Selection, uses_numpy: bool = False, with_bytes: bool = False) -> None:
        self._query, self._values, self._uses_numpy, self._with_bytes = query, values, uses_numpy, with_bytes
        self._verdict = compile_verdict(query.view.filter, fields_of(query.page, query.reader), Unavailable)
        self._places = [column for column in query.page.columns if column.name in query.filtered_by - {VALUE}]
        self.undecided = Counter[str]()

    @cached_property
    def _ranges(self) -> tuple[BitRanges, BitRanges]:
        return value_ranges(self._verdict, self._values.type)

    def marks(self, data: bytes, first: int) -> bytes | bytearray:
        """A byte for each value, which is 1 if it matches. `first` is the position of the first value."""
        count = len(data) // self._values.type.size

        def decide(part: range) -> bool | None:
            spans = place_spans(self._values, self._places, first + part[0], first + part[-1])
            return self._verdict({name: Span(*ends) for name, ends in spans.items()})

        if self._places and count and (answer := decide(range(count))) is not None:
            return bytes([answer]) * count
        sure, possible = (ranges.marks(data, self._uses_numpy) for ranges in self._ranges)
        if 1 not in possible:
            return sure
        matching, untested = bytearray(sure), bytearray(possible)
        if self._places:
            parts = _bisected(range(count), decide, possible.count(1) // _ROWS_PER_VERDICT)
            for part in parts[True] + parts[False]:
                untested[part.start : part.stop] = bytes(len(part))
            for part in parts[True]:
                matching[part.start : part.stop] = b"\1" * len(part)
        rows = MarkedRows(self._values.type, self._with_bytes)
        rows.add(data, first, marked_runs(untested))
        found, undecided = self._query.matching(self._values.buffer.gpu, rows[:])
        self.undecided += undecided
        for row in found:
            matching[row[0] - first] = 1
        return matching
