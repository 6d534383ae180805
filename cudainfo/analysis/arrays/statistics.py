"""The least, greatest and mean of many values, and their NaNs and infinities, a piece at a time.

NumPy and plain Python scan a piece alike, down to the order of the additions, so that they agree in every bit.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

from cudainfo.analysis.memory.value_types import Type

SPECIALS = ("nan", "inf", "-inf")
_PARTIAL_SUMS = 1024
"""Value i is added to partial sum i % 1024, in double precision."""
_HUGE, _SCALE = 1e290, 2.0**-64
"""Doubles so large are scaled, since their sum could overflow."""


class Found(NamedTuple):
    value: float
    """The value, or how many there are."""
    first: int
    """The index of the first one."""


class Statistics(NamedTuple):
    """`least`, `greatest` and `total` cover the finite values."""

    values: int = 0
    least: Found | None = None
    greatest: Found | None = None
    total: Fraction = Fraction(0)
    specials: tuple[Found | None, ...] = (None, None, None)
    """The count of each of SPECIALS."""

    @property
    def finite(self) -> int:
        return self.values - sum(int(found.value) for found in self.specials if found)

    @property
    def mean(self) -> float | None:
        return float(self.total / self.finite) if self.finite else None

    def followed_by(self, later: Statistics) -> Statistics:
        def both(ours: Found | None, theirs: Found | None) -> list[Found]:
            return list(filter(None, (ours, theirs and theirs._replace(first=theirs.first + self.values))))

        value = operator.attrgetter("value")
        counts = map(both, self.specials, later.specials)
        return Statistics(
            self.values + later.values,
            min(both(self.least, later.least), key=value, default=None),
            max(both(self.greatest, later.greatest), key=value, default=None),
            self.total + later.total,
            tuple(Found(sum(map(value, each)), each[0].first) if each else None for each in counts),
        )


def statistics_of(pieces: Iterable[bytes], kind: Type, uses_numpy: bool) -> Statistics:
    scan = _scan_with_numpy if uses_numpy else _scan
    scanned = (scan(piece, kind) for piece in pieces if len(piece) >= kind.size)
    return reduce(Statistics.followed_by, scanned, Statistics())


def _scale(least: Found, greatest: Found) -> float:
    return _SCALE if max(-least.value, greatest.value) > _HUGE else 1.0


def _total(partial_sums: Iterable[float], scale: float) -> Fraction:
    return Fraction(math.fsum(partial_sums)) / Fraction(scale)


def _scan(data: bytes, kind: Type) -> Statistics:
    values = finite = kind.exact_values(data)
    specials: tuple[Found | None, ...] = (None, None, None)
    if kind.is_float and not all(map(math.isfinite, values)):
        tests: tuple[Callable[[float], bool], ...] = (math.isnan, math.inf.__eq__, (-math.inf).__eq__)
        marks = (bytes(map(test, values)) for test in tests)
        specials = tuple(Found(each.count(1), each.index(1)) if 1 in each else None for each in marks)
        finite = list(filter(math.isfinite, values))
    if not finite:
        return Statistics(len(values), specials=specials)
    least, greatest = (Found(value, values.index(value)) for value in (min(finite), max(finite)))
    if not kind.is_float:
        return Statistics(len(values), least, greatest, Fraction(sum(values)))
    scale = _scale(least, greatest)
    finite = finite if scale == 1 else [value * scale for value in finite]
    # sum() would round differently from Python 3.12 on.
    sums = (reduce(operator.add, finite[at::_PARTIAL_SUMS], 0.0) for at in range(_PARTIAL_SUMS))
    return Statistics(len(values), least, greatest, _total(sums, scale), specials)


def _scan_with_numpy(data: bytes, kind: Type) -> Statistics:
    import numpy

    values = finite = _as_array(data, kind)
    low, high = int(values.argmin()), int(values.argmax())
    specials: tuple[Found | None, ...] = (None, None, None)
    # These are the first NaN, if there is one.
    if not (math.isfinite(values[low]) and math.isfinite(values[high])):
        marks = numpy.isnan(values), values == math.inf, values == -math.inf
        counts = map(numpy.count_nonzero, marks)
        specials = tuple(
            Found(int(n), int(each.argmax())) if n else None for n, each in zip(counts, marks, strict=True)
        )
        finite = values[numpy.isfinite(values)]
        if not finite.size:
            return Statistics(values.size, specials=specials)
        low, high = (int((values == value).argmax()) for value in (finite.min(), finite.max()))
    least, greatest = Found(values[low].item(), low), Found(values[high].item(), high)
    if not kind.is_float:
        halves = (values >> 32, values & 0xFFFFFFFF) if kind.size == 8 else (values[:0], values)
        upper, lower = (int(half.sum(dtype=numpy.int64)) for half in halves)
        return Statistics(values.size, least, greatest, Fraction((upper << 32) + lower))
    scale = _scale(least, greatest)
    finite = finite if scale == 1 else finite * scale
    whole = finite.size - finite.size % _PARTIAL_SUMS
    sums = finite[:whole].reshape(-1, _PARTIAL_SUMS).sum(axis=0, dtype=numpy.float64)
    sums[: finite.size - whole] += finite[whole:]
    return Statistics(values.size, least, greatest, _total(sums.tolist(), scale), specials)


def _as_array(data: bytes, kind: Type) -> Any:
    import numpy

    values = numpy.frombuffer(data, f"<{kind.code}", len(data) // kind.size)
    if kind.name == "bfloat16":
        return numpy.left_shift(values, 16, dtype=numpy.uint32).view(numpy.float32)
    if kind.needs_widening:
        return numpy.frombuffer(kind.widened(bytes(range(256))), "<f").take(values)
    # NumPy compares halves one at a time.
    return values.astype(numpy.float32) if kind.name == "half" else values
