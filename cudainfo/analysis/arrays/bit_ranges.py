"""Finds the values whose bits lie in given ranges, with a few operations on all of them at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache, reduce
from operator import xor


class BitRanges:
    def __init__(self, ranges: Sequence[range], size: int) -> None:
        """The values have `size` bytes, and are read as unsigned. The ranges must not overlap."""
        self._size = size
        # A value is in a range if it has reached an odd number of these.
        self._edges = [edge for each in ranges for edge in (each.start, each.stop) if edge < 1 << 8 * size]

    def marks(self, data: bytes, uses_numpy: bool = False) -> bytes:
        """A byte for each value: 1 if it is in a range, and else 0."""
        size, edges = self._size, self._edges
        count, top = len(data) // size, 1 << 8 * size - 1
        if not any(edges):
            return bytes([len(edges)]) * count
        if uses_numpy:
            import numpy

            array = numpy.frombuffer(data, f"<u{size}", count)
            return bytes(reduce(xor, (array >= array.dtype.type(edge) for edge in edges)).data)
        # One long integer serves as an array. Adding to a value's low bits carries into its top bit, and no further.
        values, ones = int.from_bytes(data[: count * size], "little"), _ones(size, count)
        low_bits = values & ones * (top - 1)
        sums = ((edge, low_bits + ones * (top - edge % top)) for edge in edges)
        reached = (carried | values if edge < top else carried & values for edge, carried in sums)
        found = reduce(xor, reached) >> 8 * size - 1 & ones
        return found.to_bytes(count * size, "little")[::size] if found else bytes(count)


@lru_cache(maxsize=16)
def _ones(size: int, count: int) -> int:
    return int.from_bytes((1).to_bytes(size, "little") * count, "little")


def marked_runs(marks: bytes | bytearray) -> Iterator[tuple[int, int]]:
    """The start and the end of each run of 1."""
    end = 0
    while (start := marks.find(1, end)) >= 0:
        end = marks.find(0, start) % (len(marks) + 1)
        yield start, end
