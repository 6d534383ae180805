"""Reads a CUtensorMap. NVIDIA does not publish the layout, so tests/gpu/test_live_causes.py checks it."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

SIZE = 64
"""The bytes that describe the tensor. The type has 128, but cuBLAS packs its maps this closely."""
_ELEMENT_SIZES = (1, 2, 4, 4, 8, 8, 2, 4, 4, 8, 2)
_STRIDE_UNIT = 16


class TensorMap(NamedTuple):
    base: int
    element_size: int | None
    dimensions: tuple[int, ...]
    strides: tuple[int, ...] | None
    """In bytes, of each dimension after the first. None if one is 64 GiB or more."""
    box: tuple[int, ...]
    """The elements that one copy moves, in each dimension."""

    def offset_of(self, coordinates: Sequence[int]) -> int | None:
        """Returns the offset in bytes of the nearest element that is inside the tensor."""
        if self.element_size is None or self.strides is None:
            return None
        axes = zip(coordinates, self.dimensions, (self.element_size, *self.strides), strict=False)
        return sum(max(0, min(at, size - 1)) * stride for at, size, stride in axes)

    @property
    def extent(self) -> int | None:
        last = self.offset_of(self.dimensions)
        return None if last is None else last + (self.element_size or 0)


def tensor_map(data: bytes) -> TensorMap:
    base, form, *strides, upper_bits = struct.unpack_from("<QI4II", data)
    rank, kind = min(5, 1 + (form >> 4 & 7)), form >> 7 & 15
    return TensorMap(
        base,
        _ELEMENT_SIZES[kind] if kind < len(_ELEMENT_SIZES) else None,
        tuple(size + 1 for size in struct.unpack_from(f"<{rank}I", data, 32)),
        None if upper_bits & 0xFFFF else tuple(stride * _STRIDE_UNIT for stride in strides[: rank - 1]),
        tuple(size + 1 for size in data[55 : 55 + rank]),
    )
