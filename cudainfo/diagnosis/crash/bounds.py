"""Finds which values of one element would not have faulted, by trying them in the lane's slice."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from cudainfo.emulator.slices import Variation

_MOST_WORK = 400_000
"""Steps of a slice that counting may take."""
_MOST_RERUNS = 8
_BEYOND = (0, 1, 2, 3, 5, 7, 15, 31, 63, 127)
"""Values this far beyond a bound must fail too, but for one. A test of equality or of single bits has no bound."""


class Bounds:
    """`is_bad` judges the slice's result. `possible` is the range of the element's type."""

    def __init__(self, variation: Variation, is_bad: Callable[[int], bool], value: int, possible: range) -> None:
        self.variation, self._is_bad, self._value, self._possible = variation, is_bad, value, possible
        self._compute = cache(variation.compute)
        self.lowest: int | None = None
        self.highest: int | None = None
        """The ends of the values that are known to be valid, where `search` has found any."""

    def _passes(self, number: int) -> bool:
        return (result := self._compute(number)[0]) is not None and not self._is_bad(result)

    def first_valid(self, numbers: Iterable[int]) -> int | None:
        return next((number for number in numbers if number in self._possible and self._passes(number)), None)

    def search(self, valid: int) -> None:
        """Finds the ends of the valid values around that one, provided that the bad value lies beyond one."""
        if (near := self._end(valid, self._value, self._passes)) is None:
            return
        # The other end may be tested by an earlier branch, which is not in the slice.
        is_large = self._value > valid
        far = self._end(near, self._possible[0 if is_large else -1], lambda n: self._passes(n) and self._compute(n)[1])
        self.lowest, self.highest = (far, near) if is_large else (near, far)

    def _end(self, valid: int, far: int, passes: Callable[[int], bool]) -> int | None:
        """Steps double, so that the nearest end is found even where the arithmetic wraps further out."""
        sign, most = 1 if far > valid else -1, abs(far - valid)
        good, bad = 0, 1
        while bad < most and passes(valid + sign * bad):
            good, bad = bad, 2 * bad
        if passes(valid + sign * (bad := min(bad, most))):
            return None
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (middle, bad) if passes(valid + sign * middle) else (good, middle)
        beyond = (valid + sign * (bad + step) for step in _BEYOND)
        return valid + sign * good if sum(passes(each) for each in beyond if each in self._possible) <= 1 else None

    @property
    def broken(self) -> int | None:
        """The first value that is too large, or the last that is not too small."""
        return self.highest + 1 if self.highest is not None and self._value > self.highest else self.lowest

    def breaks_same_bound(self, number: int) -> bool:
        return self.broken is not None and (number >= self.broken) == (self._value >= self.broken)

    def as_bad(self, elements: Sequence[int], faults: Callable[[int], bool | None]) -> tuple[int, int] | None:
        """How many of the elements would have faulted in this one's place, and the first. None if that takes too long.

        A value that takes other branches may be exempt, as padding is. `faults` runs the warp again with the commonest.
        """
        low = self._possible[0] if self.lowest is None else self.lowest
        high = self._possible[-1] if self.highest is None else self.highest
        counts = Counter(elements if self.broken is None else (each for each in elements if not low <= each <= high))
        tried = counts.most_common(_MOST_WORK // self.variation.cost)
        if len(tried) < len(counts) and self.broken is None:
            return None
        verdicts: dict[int, bool | None] = {each: not self._passes(each) for each, _ in tried if self._compute(each)[1]}
        verdicts |= {each: faults(each) for each in [each for each, _ in tried if each not in verdicts][:_MOST_RERUNS]}
        bad = {
            each for each in counts if (self.breaks_same_bound(each) if verdicts.get(each) is None else verdicts[each])
        }
        first = next((at for at, each in enumerate(elements) if each in bad), None)
        return None if first is None else (sum(map(counts.__getitem__, bad)), first)
