"""Writes NumPy's .npy format. numpy.save needs the whole array at once, and gdb's Python has no NumPy."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from cudainfo.analysis.memory.value_types import Type
from cudainfo.support.files import write_users_file

_MAGIC = b"\x93NUMPY\x01\x00"
_ALIGNMENT = 64


def _dtype_of(kind: Type) -> str:
    """NumPy has no bfloat16 or fp8. A float holds each of their values exactly."""
    if kind.needs_widening:
        return "<f4"
    return f"<{'f' if kind.is_float else 'i' if kind.code.islower() else 'u'}{kind.size}"


def write_npy(path: Path, pieces: Iterable[bytes], kind: Type, shape: tuple[int, ...]) -> None:
    """If anything raises, the file at `path` stays as it was."""
    header = repr({"descr": _dtype_of(kind), "fortran_order": False, "shape": shape}).encode()
    header += b" " * (-(len(_MAGIC) + 2 + len(header) + 1) % _ALIGNMENT) + b"\n"
    start = _MAGIC + struct.pack("<H", len(header)) + header
    write_users_file(path, chain([start], map(kind.widened, pieces) if kind.needs_widening else pieces))
