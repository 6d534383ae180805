"""Reads a CUtensorMap. NVIDIA does not publish the layout, so tests/gpu/test_live_causes.py checks it."""

from __future__ import annotations

import struct
from typing import NamedTuple

SIZE, ALIGNMENT = 128, 64
_ELEMENT_SIZES = (1, 2, 4, 4, 8, 8, 2, 4, 4, 8, 2)


class TensorMap(NamedTuple):
    base: int
    element_size: int | None
    dimensions: tuple[int, ...]


def tensor_map(data: bytes) -> TensorMap:
    base, form = struct.unpack_from("<QI", data)
    rank, kind = min(5, 1 + (form >> 4 & 7)), form >> 7 & 15
    dimensions = tuple(size + 1 for size in struct.unpack_from(f"<{rank}I", data, 32))
    return TensorMap(base, _ELEMENT_SIZES[kind] if kind < len(_ELEMENT_SIZES) else None, dimensions)
