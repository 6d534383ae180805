"""The PTX instruction behind a machine instruction. Builds with -lineinfo or -G keep it in the cubin."""

from __future__ import annotations

import re
from contextlib import suppress

from cudainfo.cubin.dwarf.line_table import LineTable
from cudainfo.cubin.elf import DAMAGE, FunctionSymbol
from cudainfo.cubin.image import Cubin
from cudainfo.support.caching import cached_on_self

_TEXT, _LINES = ".nv_debug_ptx_txt", ".nv_debug_line_sass"


def ptx_at(cubin: Cubin, pc: int) -> str | None:
    function = cubin.function_at(pc)
    with suppress(*DAMAGE):
        for start in (function, cubin.owner(function)) if function and _LINES in cubin.elf.by_name else ():
            for found in _table(cubin).locate(start.address, pc)[:1]:
                # A linked cubin has a text for each translation unit, which the line table names.
                return _text(cubin, found.path or _TEXT)[found.line - 1].decode(errors="replace")
    return None


@cached_on_self
def ptx_text(cubin: Cubin) -> bytes:
    """Of a cubin with one translation unit. Its lines end in zeros."""
    return cubin.elf.read(_TEXT)


def parameter_types(cubin: Cubin, kernel: FunctionSymbol) -> dict[int, str]:
    """The scalar parameters' types, such as `f32`, by their numbers."""
    pattern = rb"\.param \.(\w+) %s_param_(\d{1,4})\b" % re.escape(kernel.name.encode())
    return {int(number): kind.decode() for kind, number in re.findall(pattern, ptx_text(cubin))}


@cached_on_self
def _table(cubin: Cubin) -> LineTable:
    return LineTable(cubin.elf.read(_LINES), b"")


@cached_on_self
def _text(cubin: Cubin, section: str) -> list[bytes]:
    return cubin.elf.read(section).split(b"\0")
