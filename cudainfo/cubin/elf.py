"""The sections and symbols of a cubin.

General ELF libraries take longer to import than a small dump takes to show, and this needs little of them.
"""

import struct
from functools import cached_property
from typing import NamedTuple

from cudainfo.model import Unavailable
from cudainfo.support.caching import cached_on_self
from cudainfo.support.grouping import grouped

SECTION = struct.Struct("<IIQQQQIIQQ")
SYMBOL = struct.Struct("<IBBHQQ")
_SHT_SYMTAB = 2
_RELOCATIONS = {4: struct.Struct("<QIIq"), 9: struct.Struct("<QII")}
"""By section type: SHT_RELA and SHT_REL."""
_SHT_SYMTAB_SHNDX = 18
_SHN_XINDEX = 0xFFFF
_STT_FUNC = 2
_STO_CUDA_ENTRY = 0x10
_ELFOSABI_CUDA_OLD = 0x33
_MOST_SHARING = 16
"""How often a string table's bytes may be reused: a function's name is a suffix of its sections' names."""

DAMAGE = (struct.error, IndexError, KeyError, ValueError, OverflowError, ZeroDivisionError)
"""What parsing raises when the bytes are not what they should be."""
DAMAGED = Unavailable("that part of the module's image is damaged")


class Section(NamedTuple):
    name_offset: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class FunctionSymbol(NamedTuple):
    number: int
    name: str
    address: int
    """0 until the driver loads the function. Its section's address may stay 0 even then."""
    size: int
    section: int
    """0 for a function that the module only imports."""
    is_kernel: bool


class Relocation(NamedTuple):
    offset: int
    type: int
    symbol: int
    name: str
    addend: int | None = None
    """None where the relocated bytes hold it."""


class Strings(dict[int, str]):
    """A string table, by offset."""

    def __init__(self, table: bytes | memoryview) -> None:
        self._table = bytes(table)
        # Where damage has wiped the terminators, each of thousands of names would be most of the table.
        self._allowance = _MOST_SHARING * len(table)

    def __missing__(self, offset: int) -> str:
        end = self._table.index(0, offset)
        self._allowance -= end - offset
        if self._allowance < 0:
            raise ValueError("its names run into each other")
        text = self[offset] = self._table[offset:end].decode(errors="replace")
        return text


class Elf:
    def __init__(self, image: bytes | memoryview) -> None:
        self.image = memoryview(image)
        if bytes(image[:5]) != b"\x7fELF\x02":
            raise ValueError("not a 64-bit ELF image")
        table, flags, count, names = struct.unpack_from("<QI8xHH", image, 0x28)
        first = Section._make(SECTION.unpack_from(image, table))
        end = table + (count or first.size) * SECTION.size
        self.sections = list(map(Section._make, SECTION.iter_unpack(self.image[table:end])))
        self._names = self.strings_in(first.link if names == _SHN_XINDEX else names)
        self.sm_version: int = (flags if image[7] == _ELFOSABI_CUDA_OLD else flags >> 8) & 0xFF

    def contents(self, section: Section) -> memoryview:
        return self.image[section.offset : section.offset + section.size]

    @cached_on_self
    def strings_in(self, section: int) -> Strings:
        return Strings(self.contents(self.sections[section]))

    @cached_property
    def by_name(self) -> dict[str, Section]:
        return {self._names[section.name_offset]: section for section in self.sections}

    def read(self, name: str) -> bytes:
        """The named section; empty if there is none."""
        section = self.by_name.get(name)
        return bytes(self.contents(section)) if section else b""

    def relocations(self, section: int) -> list[Relocation]:
        """The relocations of the section with that number."""
        found = []
        for table in self._relocation_tables.get(section, ()):
            symbols = self.sections[table.link]
            names = self.strings_in(symbols.link)
            for offset, kind, symbol, *addend in _RELOCATIONS[table.type].iter_unpack(self.contents(table)):
                name = SYMBOL.unpack_from(self.contents(symbols), symbol * SYMBOL.size)[0]
                found.append(Relocation(offset, kind, symbol, names[name], *addend))
        return found

    @cached_property
    def _relocation_tables(self) -> dict[int, list[Section]]:
        return grouped((section.info, section) for section in self.sections if section.type in _RELOCATIONS)

    def function_symbols(self) -> list[FunctionSymbol]:
        by_type = {section.type: section for section in self.sections}
        table = by_type.get(_SHT_SYMTAB)
        if table is None:
            return []
        names = self.strings_in(table.link)
        symbols = []
        for number, (name, info, other, section, value, size) in enumerate(SYMBOL.iter_unpack(self.contents(table))):
            if info & 0xF != _STT_FUNC:
                continue
            if section == _SHN_XINDEX:
                (section,) = struct.unpack_from("<I", self.contents(by_type[_SHT_SYMTAB_SHNDX]), 4 * number)
            if section >= len(self.sections):
                raise ValueError("a symbol lies in no section")
            is_kernel = bool(other & _STO_CUDA_ENTRY)
            symbols.append(FunctionSymbol(number, names[name], value, size, section, is_kernel))
        return symbols
