"""Reads a record's table of PyTorch's tensors."""

from __future__ import annotations

from typing import Any

from cudainfo.model.recorded import Lifetime, Tensor
from cudainfo.recorder.layout import STRUCTURES, C, Table

_SCALAR_TYPES = (
    "uint8:1 int8:1 int16:2 int32:4 int64:8 float16:2 float32:4 float64:8 complex32:4 complex64:8 complex128:16 bool:1 "
    "qint8:1 quint8:1 qint32:4 bfloat16:2 quint4x2:1 quint2x4:1 bits1x8:1 bits2x4:1 bits4x2:1 bits8:1 bits16:2 "
    "float8_e5m2:1 float8_e4m3fn:1 float8_e5m2fnuz:1 float8_e4m3fnuz:1 uint16:2 uint32:4 uint64:8 "
    "uint1:1 uint2:1 uint3:1 uint4:1 uint5:1 uint6:1 uint7:1 int1:1 int2:1 int3:1 int4:1 int5:1 int6:1 int7:1 "
    "float8_e8m0fnu:1 float4_e2m1fn_x2:1"
)
"""Names and sizes in the order of c10::ScalarType, which only ever grows."""
_TYPES = dict(enumerate((name, int(size)) for name, size in (each.split(":") for each in _SCALAR_TYPES.split())))
_members_of = STRUCTURES["Tensor"].getter(
    "address size block made ended made_from ended_from device flags type dimensions extents"
)


def read_tensors(table: Table) -> list[Tensor]:
    return [_tensor(*_members_of(entry)) for entry in table.complete_entries()]


def _tensor(*members: Any) -> Tensor:
    address, size, block, made, ended, made_from, ended_from, device, flags, number, rank, extents = members
    name, element_size = _TYPES.get(number if flags & C.HAS_TYPE else -1, (None, None))
    has_strides = flags & C.HAS_STRIDES != 0
    has_shape = flags & C.HAS_SHAPE and (2 * rank if has_strides else rank) <= len(extents)
    return Tensor(
        Lifetime(made, None, ended or None, None, made_from, ended_from),
        address,
        size if flags & C.HAS_TYPE else block,
        name,
        extents[:rank] if has_shape else None,
        extents[rank : 2 * rank] if has_shape and has_strides else None,
        element_size,
        device,
        block,
    )
