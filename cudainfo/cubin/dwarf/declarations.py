"""The declared type of a `__shared__` or `__device__` variable, in a build with -G."""

from __future__ import annotations

from typing import NamedTuple

from cudainfo.cubin.dwarf.entries import dimensions, entries_for, spelled, type_of, unaliased
from cudainfo.cubin.elf import Elf


class Declaration(NamedTuple):
    element: str
    """The type's name, without typedefs and array bounds."""
    dimensions: tuple[int, ...]


def declaration(elf: Elf, symbol: str) -> Declaration | None:
    """None if the DWARF does not describe the variable, or cannot be read."""
    if ".debug_info" not in elf.by_name:
        return None
    try:
        for entry in entries_for(elf, "DW_TAG_variable", symbol):
            # A function's local can have the name of a global whose symbol is not mangled.
            if symbol.startswith("_Z") or entry.get_parent().tag == "DW_TAG_compile_unit":
                kind, bounds = unaliased(type_of(entry)), list[int]()
                while kind.tag == "DW_TAG_array_type":
                    bounds += dimensions(kind)
                    kind = unaliased(type_of(kind))
                return Declaration(spelled(kind), tuple(map(int, bounds)))
    except Exception:  # The variable's size is still known from its symbol.
        return None
    return None
