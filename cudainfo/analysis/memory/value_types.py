"""Decodes memory as values of a C type."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from cudainfo.analysis.memory.floats import NARROW_FLOATS

if TYPE_CHECKING:
    from cudainfo.model.recorded import Tensor

HEX = "hex"
LINE = 16
"""Bytes in a row of hex."""


class Type(NamedTuple):
    name: str
    code: str
    """The format character for the struct module."""

    @property
    def size(self) -> int:
        return struct.calcsize("<" + self.code)

    @property
    def is_float(self) -> bool:
        return self.code in "efd" or self.needs_widening

    @property
    def needs_widening(self) -> bool:
        """Whether it is a float that neither the struct module nor NumPy knows."""
        return self.name == "bfloat16" or self.name in _FP8_MANTISSA_BITS

    def widened(self, data: bytes) -> bytes:
        """For a type that needs it: the same values as floats."""
        floats = bytearray(len(data) // self.size * 4)
        if self.name == "bfloat16":
            floats[2::4], floats[3::4] = data[::2], data[1::2]
        else:
            floats[2::4], floats[3::4] = map(data.translate, _fp8_tables(self.name))
        return bytes(floats)

    def exact_values(self, data: bytes) -> Sequence[float]:
        count = len(data) // self.size
        if self.needs_widening:
            return struct.unpack(f"<{count}f", self.widened(data[: count * self.size]))
        return struct.unpack_from(f"<{count}{self.code}", data)

    def typed(self, value: float) -> float:
        """An exact value as one that is shown and compared as this type is."""
        return NARROW_FLOATS[self.name](value) if self.name in NARROW_FLOATS else value

    def values(self, data: bytes) -> Sequence[float]:
        exact = self.exact_values(data)
        return list(map(NARROW_FLOATS[self.name], exact)) if self.name in NARROW_FLOATS else exact


_CODES = {HEX: "B", "float": "f", "int32": "i", "uint32": "I", "double": "d", "half": "e", "bfloat16": "H"}
_CODES |= {"int64": "q", "uint64": "Q", "pointer": "Q", "int16": "h", "uint16": "H", "int8": "b", "uint8": "B"}
_FP8_MANTISSA_BITS = {"fp8_e4m3": 3, "fp8_e5m2": 2}
_CODES |= dict.fromkeys(_FP8_MANTISSA_BITS, "B")
TYPES = {name: Type(name, code) for name, code in _CODES.items()}
_ALIASES = {
    "float": "float32 f32 fp32",
    "double": "float64 f64 fp64",
    "half": "float16 f16 fp16",
    "bfloat16": "bf16 nv_bfloat16",
    "fp8_e4m3": "fp8 e4m3 fp8e4m3 nv_fp8_e4m3 float8_e4m3 float8_e4m3fn",
    "fp8_e5m2": "e5m2 fp8e5m2 nv_fp8_e5m2 float8_e5m2",
    "int8": "char signedchar i8",
    "uint8": "unsignedchar uchar byte bool u8",
    "int16": "short i16",
    "uint16": "unsignedshort ushort u16",
    "int32": "int i32",
    "uint32": "unsigned unsignedint uint u32",
    "int64": "long longlong i64",
    "uint64": "unsignedlong unsignedlonglong ulong size u64",
    "pointer": "ptr address",
}


def type_named(text: str) -> Type | None:
    """Looks a type up by its C, CUDA, NumPy or PyTorch name."""
    word = "".join(text.lower().split()).rpartition(".")[2].lstrip("_").removesuffix("_t")
    word = "pointer" if word.endswith("*") else word
    return TYPES.get(next((name for name, others in _ALIASES.items() if word in others.split()), word))


def tensor_type(tensor: Tensor | None) -> Type | None:
    """Complex numbers are read as their parts."""
    name = (tensor and tensor.type) or ""
    return type_named({"complex32": "half", "complex64": "float", "complex128": "double"}.get(name, name))


_DECLARED = {
    "float": r"float[1-4]?",
    "double": r"double[1-4]?",
    "half": r"__half2?|__half2?_raw|half2?|_Float16|c10::Half|cutlass::half_t",
    "bfloat16": r"_?_?nv_bfloat162?|__nv_bfloat162?_raw|c10::BFloat16|cutlass::bfloat16_t",
    "fp8_e4m3": r"__nv_fp8(x[24])?_e4m3|c10::Float8_e4m3fn|cutlass::float_e4m3_t",
    "fp8_e5m2": r"__nv_fp8(x[24])?_e5m2|c10::Float8_e5m2|cutlass::float_e5m2_t",
    "int8": r"signed char|int8_t|char[1-4]",
    "uint8": r"unsigned char|bool|uint8_t|uchar[1-4]",
    "int16": r"short( int)?|int16_t|short[1-4]",
    "uint16": r"unsigned short( int)?|uint16_t|ushort[1-4]",
    "int32": r"int[1-4]?|int32_t",
    "uint32": r"unsigned( int)?|uint32_t|uint[1-4]",
    "int64": r"long( long)?( int)?|int64_t|long(long)?[1-4]",
    "uint64": r"unsigned long( long)?( int)?|uint64_t|size_t|ulong(long)?[1-4]",
    "pointer": r".*\*",
}


def declared_type(name: str) -> Type | None:
    """The type of the numbers in a C type, which may be a vector such as float4. None for structures and `char`.

    Unlike `type_named` it takes no loose spellings, since a program's own `Size` or `byte` can be anything.
    """
    plain = " ".join(re.sub(r"@\w+|\b(const|volatile|restrict|__restrict__)\b", " ", name).split())
    return next((TYPES[kind] for kind, pattern in _DECLARED.items() if re.fullmatch(pattern, plain)), None)


def vector_length(name: str) -> int:
    """For a name that `declared_type` knows: 4 for float4, 2 for __half2, and 1 for a scalar."""
    match = re.search(
        r"(?:char|short|int|long|float|double|half|bfloat16|fp8x)([234])(?:_raw|_e\dm\d)?\b(?!.*\*)", name
    )
    return int(match[1]) if match else 1


def split_form(expression: str) -> tuple[Type | None, str]:
    """Takes apart `hex(x)`, `as_float(x)` and their like, which show the bits of x in another form."""
    match = re.fullmatch(r"(?s)(?:hex|as_(\w+))\s*\((.*)\)", expression)
    depths = accumulate((character == "(") - (character == ")") for character in match[2]) if match else ()
    # In `hex(a) + f(b)`, the last parenthesis does not close the first.
    kind = type_named(match[1] or HEX) if match and min(depths, default=-1) >= 0 else None
    return (kind, match[2]) if match and kind else (None, expression)


@cache
def _fp8_tables(name: str) -> tuple[bytes, bytes]:
    """For each of the 256 values, the two high bytes of the equal float. Its low bytes are 0."""
    bits = _FP8_MANTISSA_BITS[name]
    bias = (1 << 6 - bits) - 1
    fields = (divmod(code, 1 << bits) for code in range(128))
    sizes = [math.ldexp(mantissa + (bool(power) << bits), max(power, 1) - bias - bits) for power, mantissa in fields]
    # E4M3 has no infinity and one NaN; E5M2 has them where IEEE 754 does.
    special = [math.nan] if bits == 3 else [math.inf, math.nan, math.nan, math.nan]
    sizes[-len(special) :] = special
    floats = struct.pack("<256f", *sizes, *(-size for size in sizes))
    return floats[2::4], floats[3::4]


def as_text(data: bytes) -> str:
    return "".join(chr(byte) if 32 <= byte < 127 else "." for byte in data)
