"""Shapes, strides and NumPy's subscripts: where each element of an array lies."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from math import prod
from types import EllipsisType
from typing import NamedTuple

from cudainfo.errors import UsageError
from cudainfo.support.phrases import counted

ANY = -1
"""For one dimension of a shape: as many as the values fill."""
Shape = tuple[int, ...]
Subscript = tuple[int | slice | EllipsisType | None, ...]
"""What stands between one pair of brackets."""
_MOST_DIMENSIONS, _MOST_VALUES = 64, 1 << 62
_INDEX = r"(?:[-+]?(?:0x[0-9a-f]{1,16}|[0-9]{1,18}))"
_ITEM = rf"\.\.\.|none|{_INDEX}|{_INDEX}?:{_INDEX}?(?::{_INDEX}?)?"


def as_shape(value: str | Sequence[int]) -> Shape:
    """Parses (2, 64, 128) or text such as "64,128", "64x128" and "-1,128"."""
    parts = re.split(r"\s*[,x×]\s*|\s+", value.strip("()[], ")) if isinstance(value, str) else value
    words = list(map(str, parts)) if isinstance(parts, Sequence) else []
    are_sizes = all(re.fullmatch(r"-1|[1-9][0-9]{0,17}", word) for word in words)
    if not (are_sizes and 0 < len(words) <= _MOST_DIMENSIONS and words.count("-1") <= 1):
        raise UsageError(f"{value!r} is not a shape", "write the sizes, as in 64,128 for ROWS,COLS; one may be -1")
    if abs(prod(shape := tuple(map(int, words)))) >= _MOST_VALUES:
        raise UsageError(f"The shape {value!r} is larger than any memory", "check its sizes")
    return shape


def filled(shape: Shape, count: int) -> Shape:
    """Replaces ANY. The last row may be partly empty."""
    other = -(-count // abs(prod(shape)))
    return tuple(other if size == ANY else size for size in shape)


def split_subscript(text: str) -> tuple[str, Subscript] | None:
    """Takes the last subscript off an expression such as `x[0, ..., ::2]`, if it has only numbers."""
    if (match := re.fullmatch(r"(?s)(.*\S)\s*\[([^][]*)\]", text)) is None:
        return None
    inner = re.sub(r"\s*([-+,:()])\s*", r"\1", match[2].strip().lower().replace("…", "..."))
    items = re.sub(r"^\((.*)\)$", r"\1", inner).removesuffix(",").split(",")
    return (match[1], tuple(map(_item, items))) if all(re.fullmatch(_ITEM, item) for item in items) else None


def _item(text: str) -> int | slice | EllipsisType | None:
    if text in ("...", "none"):
        return ... if text == "..." else None
    numbers = [int(part, 16 if "x" in part else 10) if part else None for part in text.split(":")]
    if numbers[2:] == [0]:
        raise UsageError(f"The slice {text} has a step of 0", "give another step, or leave it out")
    return slice(*numbers) if ":" in text else numbers[0]


def bracketed(numbers: Sequence[int]) -> str:
    return f"[{','.join(map(str, numbers))}]"


class Layout(NamedTuple):
    """An element lies at `origin` plus each coordinate times its stride. Offsets and strides count elements.

    An element's position counts those before it, in C's order.
    """

    axes: tuple[range, ...]
    """The coordinates along each dimension. A slice keeps those of its array."""
    strides: tuple[int, ...]
    origin: int = 0

    @classmethod
    def of(cls, shape: Shape, strides: Sequence[int] | None = None, origin: int = 0) -> Layout:
        strides = strides or [prod(shape[at + 1 :]) for at in range(len(shape))]
        return cls(tuple(map(range, shape)), tuple(strides), origin)

    @property
    def shape(self) -> Shape:
        return tuple(map(len, self.axes))

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def span(self) -> range:
        """From the least offset to the greatest."""
        ends = [sorted((axis[0] * step, axis[-1] * step)) for axis, step in zip(self.axes, self.strides, strict=True)]
        return range(self.origin + sum(low for low, _ in ends), self.origin + sum(high for _, high in ends) + 1)

    @property
    def run(self) -> tuple[int, int]:
        """How many elements in succession are evenly spaced, and that space."""
        length, step = 1, 1
        for axis, stride in zip(reversed(self.axes), reversed(self.strides), strict=True):
            if length == 1 and len(axis) > 1:
                step = axis.step * stride
            elif len(axis) > 1 and axis.step * stride != length * step:
                break
            length *= len(axis)
        return length, step

    @property
    def is_contiguous(self) -> bool:
        return self.run == (self.size, 1)

    def offset_at(self, position: int) -> int:
        offset = self.origin
        for axis, stride in zip(reversed(self.axes), reversed(self.strides), strict=True):
            position, at = divmod(position, len(axis))
            offset += axis[at] * stride
        return offset

    def runs(self, first: int, count: int, longest: int) -> Iterator[tuple[int, int]]:
        """Covers those positions with runs: each one's first offset and its length."""
        (length, _), end = self.run, min(first + count, self.size)
        while first < end:
            yield self.offset_at(first), (taken := min(length - first % length, end - first, longest))
            first += taken

    def coordinates_of(self, offset: int) -> Shape | None:
        """For a whole array. None if no element lies there, as in the padding after a row."""
        left, found = offset - self.origin, [0] * len(self.axes)
        for stride, at in sorted(zip(self.strides, range(len(found)), strict=True), reverse=True):
            if stride:
                found[at] = max(0, min(left // stride, len(self.axes[at]) - 1))
                left -= found[at] * stride
        return None if left else tuple(found)

    def position_of(self, offset: int) -> int | None:
        """The inverse of `offset_at`."""
        steps = [axis.step * stride for axis, stride in zip(self.axes, self.strides, strict=True)]
        found = Layout.of(self.shape, list(map(abs, steps)), self.span.start).coordinates_of(offset)
        if found is None:
            return None
        position = 0
        for at, size, step in zip(found, self.shape, steps, strict=True):
            position = position * size + (at if step >= 0 else size - 1 - at)
        return position

    def sliced(self, subscript: Subscript) -> Layout:
        """As NumPy does it."""
        shape, given = bracketed(self.shape), sum(item not in (..., None) for item in subscript)
        if subscript.count(...) > 1:
            raise UsageError("A subscript can have only one ...", "write : for each other dimension")
        if (missing := len(self.axes) - given) < 0:
            have = counted(len(self.axes), "dimension")
            raise UsageError(f"{given} indices are too many for {have}, {shape}", "give fewer, or another --shape")
        items = [*subscript] if ... in subscript else [*subscript, ...]
        items[items.index(...) : items.index(...) + 1] = [slice(None)] * missing
        kept, origin, dimensions = [], self.origin, enumerate(zip(self.axes, self.strides, strict=True))
        for item in items:
            number, (axis, stride) = (0, (range(1), 0)) if item is None else next(dimensions)
            if isinstance(item, int):
                if not -len(axis) <= item < len(axis):
                    remedy = f"give one from 0 to {len(axis) - 1}, or from -{len(axis)} to -1"
                    raise UsageError(f"Index {item} is outside dimension {number} of {shape}", remedy)
                origin += axis[item] * stride
            elif picked := axis[item] if isinstance(item, slice) else axis:
                kept.append((picked, stride))
            else:
                raise UsageError(f"The slice picks nothing along dimension {number} of {shape}", "check its ends")
        return Layout(tuple(axis for axis, _ in kept), tuple(stride for _, stride in kept), origin)
