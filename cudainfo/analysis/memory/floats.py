"""Floats that are narrower than a double. Each holds its exact value, and knows how its type rounds."""

from __future__ import annotations

import math
import struct
from typing import ClassVar

_BEYOND_ALL = 2.0**129


class Float32(float):
    """Also the base of the narrower types, since it holds each of their values."""

    __slots__ = ()
    precision: ClassVar[int] = 24
    """Bits of the significand, with the implicit one."""
    least_exponent: ClassVar[int] = -126
    """Of a normal number."""
    shown_as: ClassVar[str] = "<f"

    @classmethod
    def nearest(cls, number: float) -> float:
        """Rounds to this type, for a filter's `==`. A number beyond its range becomes neither 0 nor infinite."""
        if not abs(number) < _BEYOND_ALL:
            return number
        step = 2.0 ** (max(math.frexp(number)[1], cls.least_exponent + 1) - cls.precision)
        return round(number / step) * step or number

    @property
    def shown(self) -> float:
        """A whole number as it is, and any other as the shortest decimal with the same bits: 0.1 for 0.1f."""
        exact = float(self)
        if exact.is_integer() or not math.isfinite(exact):
            return exact
        bits = struct.pack(self.shown_as, exact)
        decimals = (float(f"{exact:.{digits}g}") for digits in range(1, 10))
        return next(short for short in decimals if struct.pack(self.shown_as, short) == bits)

    def __repr__(self) -> str:
        return repr(self.shown)

    def __neg__(self) -> Float32:
        return type(self)(-float(self))

    def __abs__(self) -> Float32:
        return type(self)(abs(float(self)))


class Half(Float32):
    __slots__ = ()
    precision, least_exponent, shown_as = 11, -14, "<e"


class BFloat16(Float32):
    __slots__ = ()
    precision = 8


class Fp8E4M3(Float32):
    __slots__ = ()
    precision, least_exponent = 4, -6


class Fp8E5M2(Float32):
    __slots__ = ()
    precision, least_exponent = 3, -14


NARROW_FLOATS = {"float": Float32, "half": Half, "bfloat16": BFloat16, "fp8_e4m3": Fp8E4M3, "fp8_e5m2": Fp8E5M2}
