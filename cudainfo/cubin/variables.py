"""A module's variables in global memory."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from cudainfo.cubin.elf import DAMAGE, SYMBOL, Elf

_OBJECT_TYPES = (1, 13)
"""STT_OBJECT, and STT_CUDA_OBJECT of relocatable code."""
_STO_CUDA_MANAGED = 4


class Variable(NamedTuple):
    name: str
    address: int
    size: int
    is_managed: bool


def variables(elf: Elf) -> list[Variable]:
    """The variables that the driver has loaded; none if their symbols are damaged."""
    with suppress(*DAMAGE):
        sections = {elf.sections.index(each) for name, each in elf.by_name.items() if name.startswith(".nv.global")}
        return objects_in(elf, sections, loaded_only=True)
    return []


def objects_in(elf: Elf, sections: set[int], loaded_only: bool = False) -> list[Variable]:
    table = elf.by_name.get(".symtab")
    if not (sections and table):
        return []
    names = elf.strings_in(table.link)
    return [
        Variable(names[name], address, size, bool(other & _STO_CUDA_MANAGED))
        for name, info, other, section, address, size in SYMBOL.iter_unpack(elf.contents(table))
        if section in sections and info & 0xF in _OBJECT_TYPES and size
        if not loaded_only or address >= elf.sections[section].size
    ]
