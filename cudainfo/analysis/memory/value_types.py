"""Decodes memory as values of a C type."""

from __future__ import annotations

import struct
from typing import NamedTuple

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

    def values(self, data: bytes) -> list[int] | list[float]:
        data = data[: len(data) - len(data) % self.size]
        if self.name == "bfloat16":
            data, code = b"".join(b"\0\0" + data[at : at + 2] for at in range(0, len(data), 2)), "f"
        else:
            code = self.code
        values = [value for (value,) in struct.iter_unpack("<" + code, data)]
        return [shortest(value, code) for value in values] if code in "ef" else values


_CODES = {HEX: "B", "float": "f", "int32": "i", "uint32": "I", "double": "d", "half": "e", "bfloat16": "H"}
_CODES |= {"int64": "q", "uint64": "Q", "pointer": "Q", "int16": "h", "uint16": "H", "int8": "b", "uint8": "B"}
TYPES = {name: Type(name, code) for name, code in _CODES.items()}
_ALIASES = {
    "float": "float32 f32 fp32",
    "double": "float64 f64 fp64",
    "half": "float16 f16 fp16",
    "bfloat16": "bf16 nv_bfloat16",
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


def shortest(number: float, code: str) -> float:
    """Returns the shortest decimal with the same bits, so that 0.1f shows as 0.1 and equals 0.1 in a filter."""
    for digits in range(1, 10):
        short = float(f"{number:.{digits}g}")
        try:
            if struct.pack("<" + code, short) == struct.pack("<" + code, number):
                return short
        except OverflowError:
            continue
    return number


def as_text(data: bytes) -> str:
    return "".join(chr(byte) if 32 <= byte < 127 else "." for byte in data)
