"""Finds the intervals that hold a point, among many."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import accumulate
from typing import Generic, TypeVar

_T = TypeVar("_T")


class Intervals(Generic[_T]):
    def __init__(self, intervals: Iterable[tuple[int, int, _T]]) -> None:
        """Each is a start, an end that it does not include, and its item. They may overlap."""
        self._sorted = sorted((start, order, end, item) for order, (start, end, item) in enumerate(intervals))
        self._starts = [each[0] for each in self._sorted]
        self._furthest_ends = list(accumulate((each[2] for each in self._sorted), max))

    def at(self, point: int) -> list[_T]:
        """In the order in which they were given."""
        near = self._sorted[bisect_right(self._furthest_ends, point) : bisect_right(self._starts, point)]
        return [item for _, item in sorted((order, item) for _, order, end, item in near if point < end)]

    def first_at(self, point: int) -> _T | None:
        return next(iter(self.at(point)), None)

    def around(self, point: int) -> tuple[_T | None, _T | None]:
        """Of those that start at the point or before it, the one that ends last; and the next to start."""
        ends, started = self._furthest_ends, bisect_right(self._starts, point)
        before = self._sorted[bisect_left(ends, ends[started - 1])][-1] if started else None
        return before, self._sorted[started][-1] if started < len(ends) else None
