"""The names and types of a kernel's parameters and of their members, in a build with -G."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import Any, NamedTuple

from cudainfo.cubin.elf import Elf

_MOST_MEMBERS = 2048
_LINKAGE_NAMES = ("DW_AT_MIPS_linkage_name", "DW_AT_linkage_name", "DW_AT_name")
_QUALIFIERS = {"DW_TAG_const_type": "const", "DW_TAG_volatile_type": "volatile"}
_ALIASES = ("DW_TAG_typedef", "DW_TAG_restrict_type", *_QUALIFIERS)
_POINTERS = ("DW_TAG_pointer_type", "DW_TAG_reference_type")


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
        from elftools.elf.elffile import ELFFile

        dwarf = ELFFile(io.BytesIO(elf.image)).get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
        entries = (entry for unit in dwarf.iter_CUs() for entry in unit.iter_DIEs() if entry.tag == "DW_TAG_subprogram")
        for entry in entries:
            if "DW_AT_low_pc" in entry.attributes and symbol in (_text(entry, name) for name in _LINKAGE_NAMES):
                formals = (child for child in entry.iter_children() if child.tag == "DW_TAG_formal_parameter")
                return [list(_scalars(_type_of(formal), 0, _text(formal))) for formal in formals]
    except Exception:  # pyelftools raises many kinds on damage, and may be missing in gdb. The mangled name remains.
        return None
    return None


def _text(entry: Any, attribute: str = "DW_AT_name") -> str:
    found = entry.attributes.get(attribute)
    return found.value.decode(errors="replace") if found else ""


def _type_of(entry: Any) -> Any:
    return entry.get_DIE_from_attribute("DW_AT_type") if "DW_AT_type" in entry.attributes else None


def _plain(kind: Any) -> Any:
    return _plain(_type_of(kind)) if kind is not None and kind.tag in _ALIASES else kind


def _spelled(kind: Any) -> str:
    if kind is None:
        return "void"
    if kind.tag in _POINTERS:
        target = _spelled(_type_of(kind))
        return target + ("*" if target.endswith("*") else " *")
    if kind.tag in _ALIASES and kind.tag != "DW_TAG_typedef":
        inner = _spelled(_type_of(kind))
        return f"{_QUALIFIERS[kind.tag]} {inner}" if kind.tag in _QUALIFIERS and not inner.endswith("*") else inner
    return _text(kind) or "(unnamed)"


def _count(array: Any) -> int:
    count = 1
    for values in ({name: each.value for name, each in bounds.attributes.items()} for bounds in array.iter_children()):
        count *= values.get("DW_AT_count", values.get("DW_AT_upper_bound", -1) + 1)
    return count


def _size(kind: Any) -> int:
    if (kind := _plain(kind)).tag == "DW_TAG_array_type":
        return _count(kind) * _size(_type_of(kind))
    return 8 if kind.tag in _POINTERS else int(kind.attributes["DW_AT_byte_size"].value)


def _offset(member: Any) -> int:
    from elftools.dwarf.dwarf_expr import DWARFExprParser

    place = member.attributes["DW_AT_data_member_location"].value
    return int(DWARFExprParser(member.cu.structs).parse_expr(place)[0].args[0] if isinstance(place, list) else place)


def _scalars(kind: Any, offset: int, name: str) -> Iterator[Member]:
    plain = _plain(kind)
    if plain.tag == "DW_TAG_array_type":
        element = _type_of(plain)
        for at in range(min(_count(plain), _MOST_MEMBERS)):
            yield from _scalars(element, offset + at * _size(element), f"{name}[{at}]")
    elif plain.tag in ("DW_TAG_structure_type", "DW_TAG_class_type", "DW_TAG_union_type"):
        end = 0
        for member in plain.iter_children():
            # Of a union's members, and of the bit fields in one unit, the first stands for all.
            if "DW_AT_data_member_location" in member.attributes and _offset(member) >= end:
                inner = ".".join(
                    filter(None, (name, "(bit fields)" if "DW_AT_bit_size" in member.attributes else _text(member)))
                )
                found = list(_scalars(_type_of(member), offset + _offset(member), inner))
                end = max((each.offset + each.size - offset for each in found), default=end)
                yield from found
    else:
        yield Member(offset, _size(plain), name, _spelled(kind), _spelled(plain))
