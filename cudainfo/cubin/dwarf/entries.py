"""Reads the entries of .debug_info, and the types that they describe, through pyelftools."""

from __future__ import annotations

import io
from collections.abc import Iterator
from math import prod
from typing import Any

from cudainfo.cubin.elf import Elf

_LINKAGE_NAMES = ("DW_AT_MIPS_linkage_name", "DW_AT_linkage_name", "DW_AT_name")
_QUALIFIERS = {"DW_TAG_const_type": "const", "DW_TAG_volatile_type": "volatile"}
_ALIASES = ("DW_TAG_typedef", "DW_TAG_restrict_type", *_QUALIFIERS)
_POINTERS = ("DW_TAG_pointer_type", "DW_TAG_reference_type")


def entries_for(elf: Elf, tag: str, symbol: str) -> Iterator[Any]:
    """pyelftools raises many kinds of exception on damage, and may be missing in gdb."""
    from elftools.elf.elffile import ELFFile

    dwarf = ELFFile(io.BytesIO(elf.image)).get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
    for entry in (entry for unit in dwarf.iter_CUs() for entry in unit.iter_DIEs() if entry.tag == tag):
        if symbol == next(filter(None, (text_of(entry, name) for name in _LINKAGE_NAMES)), None):
            yield entry


def text_of(entry: Any, attribute: str = "DW_AT_name") -> str:
    found = entry.attributes.get(attribute)
    return found.value.decode(errors="replace") if found else ""


def type_of(entry: Any) -> Any:
    return entry.get_DIE_from_attribute("DW_AT_type") if "DW_AT_type" in entry.attributes else None


def unaliased(kind: Any) -> Any:
    return unaliased(type_of(kind)) if kind is not None and kind.tag in _ALIASES else kind


def spelled(kind: Any) -> str:
    if kind is None:
        return "void"
    if kind.tag in _POINTERS:
        target = spelled(type_of(kind))
        return target + ("*" if target.endswith("*") else " *")
    if kind.tag in _ALIASES and kind.tag != "DW_TAG_typedef":
        inner = spelled(type_of(kind))
        return f"{_QUALIFIERS[kind.tag]} {inner}" if kind.tag in _QUALIFIERS and not inner.endswith("*") else inner
    return text_of(kind) or "(unnamed)"


def dimensions(array: Any) -> list[int]:
    bounds = ({name: each.value for name, each in child.attributes.items()} for child in array.iter_children())
    return [values.get("DW_AT_count", values.get("DW_AT_upper_bound", -1) + 1) for values in bounds]


def size_of(kind: Any) -> int:
    if (kind := unaliased(kind)).tag == "DW_TAG_array_type":
        return prod(dimensions(kind)) * size_of(type_of(kind))
    return 8 if kind.tag in _POINTERS else int(kind.attributes["DW_AT_byte_size"].value)
