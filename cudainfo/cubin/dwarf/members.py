"""The names and types of a kernel's parameters and of their members, in a build with -G."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

from cudainfo.cubin.dwarf.entries import dimensions, entries_for, size_of, spelled, text_of, type_of, unaliased
from cudainfo.cubin.elf import Elf

_MOST_MEMBERS = 2048


class Member(NamedTuple):
    offset: int
    """Within the parameter."""
    size: int
    name: str
    type: str
    plain_type: str
    """Without typedefs."""


def members(elf: Elf, symbol: str) -> list[list[Member]] | None:
    """For each parameter, its scalars. None if the DWARF does not describe the kernel, or cannot be read."""
    try:
        for entry in entries_for(elf, "DW_TAG_subprogram", symbol):
            if "DW_AT_low_pc" in entry.attributes:
                formals = (child for child in entry.iter_children() if child.tag == "DW_TAG_formal_parameter")
                return [list(_scalars(type_of(formal), 0, text_of(formal))) for formal in formals]
    except Exception:  # The mangled name remains.
        return None
    return None


def _offset(member: Any) -> int:
    from elftools.dwarf.dwarf_expr import DWARFExprParser

    place = member.attributes["DW_AT_data_member_location"].value
    return int(DWARFExprParser(member.cu.structs).parse_expr(place)[0].args[0] if isinstance(place, list) else place)


def _scalars(kind: Any, offset: int, name: str) -> Iterator[Member]:
    plain = unaliased(kind)
    if plain.tag == "DW_TAG_array_type":
        element = type_of(plain)
        for at in range(min(prod(dimensions(plain)), _MOST_MEMBERS)):
            yield from _scalars(element, offset + at * size_of(element), f"{name}[{at}]")
    elif plain.tag in ("DW_TAG_structure_type", "DW_TAG_class_type", "DW_TAG_union_type"):
        end = 0
        for member in plain.iter_children():
            # Of a union's members, and of the bit fields in one unit, the first stands for all.
            if "DW_AT_data_member_location" in member.attributes and _offset(member) >= end:
                inner = ".".join(
                    filter(None, (name, "(bit fields)" if "DW_AT_bit_size" in member.attributes else text_of(member)))
                )
                found = list(_scalars(type_of(member), offset + _offset(member), inner))
                end = max((each.offset + each.size - offset for each in found), default=end)
                yield from found
    else:
        yield Member(offset, size_of(plain), name, spelled(kind), spelled(plain))
