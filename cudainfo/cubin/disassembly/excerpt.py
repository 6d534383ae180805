"""Makes a small cubin of some functions of a loaded one, for nvdisasm's dataflow analysis.

That analysis refuses many loaded cubins as they are: those of another major version of CUDA, as Triton's and
cuBLAS's may be, and those whose symbols the driver has moved without their sections. An excerpt has no addresses,
and imports whatever it calls.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence

from cudainfo.cubin import properties
from cudainfo.cubin.elf import SECTION, SYMBOL, FunctionSymbol
from cudainfo.cubin.image import Cubin, attributes

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_IDENTITY, _OLD_IDENTITY = b"\x7fELF\x02\x01\x01\x41\x08", b"\x7fELF\x02\x01\x01\x33\x07"
_OLD_VERSION, _OLD_FLAGS = 120, 0x500
_ET_EXEC, _EM_CUDA = 2, 190
_PROGBITS, _SYMTAB, _STRTAB, _RELA, _CUDA_INFO = 1, 2, 3, 4, 0x70000000
_CODE_FLAGS, _INFO_LINK = 0x6, 0x40
_GLOBAL_FUNCTION, _ENTRY = 0x12, 0x10
_STRINGS, _SYMBOLS = 1, 2
_ALIGNMENT = 128
_FLOW_ATTRIBUTES = (0x1C, 0x34, 0x46, 0x55)
"""EIATTR_EXIT_INSTR_OFFSETS, _INDIRECT_BRANCH_TARGETS, _SYSCALL_OFFSETS and _ANNOTATIONS. None names a symbol."""


def excerpt(cubin: Cubin, owners: Sequence[FunctionSymbol], is_old_format: bool = False) -> bytes:
    """Section `.text.fN` is that of owners[N], with the functions that were compiled into it.

    Before sm_100, the nvdisasm of CUDA 12 analyses the old format only.
    """
    file = _Writer()
    register_counts = b""
    for position, owner in enumerate(owners):
        name = f"f{position}"
        code = bytes(cubin.section_code(owner))
        count = properties.registers(cubin, owner)
        info = file.next_symbol | ((count & 0xFF) << 24 if is_old_format and isinstance(count, int) else 0)
        text = file.section(f".text.{name}", _PROGBITS, code, _CODE_FLAGS, _SYMBOLS, info)
        numbers: dict[int, int] = {}
        for function in cubin.in_section_of(owner):
            label = name if function is owner else f"${name}$s{len(numbers)}"
            start = function.address - owner.address
            numbers[function.number] = file.symbol(label, text, start, function.size, function.is_kernel)
        if isinstance(count, int):
            register_counts += struct.pack("<BBHII", 4, properties.EIATTR_REGCOUNT, 8, numbers[owner.number], count)
        entries = attributes(cubin, f".nv.info.{owner.name}")
        kept = b"".join(entry for number, entry in entries if number in _FLOW_ATTRIBUTES)
        file.section(f".nv.info.{name}", _CUDA_INFO, kept, _INFO_LINK, _SYMBOLS, text)
        relocations = b""
        for at in cubin.elf.relocations(owner.section):
            if at.symbol and at.symbol not in numbers:
                numbers[at.symbol] = file.symbol(f"{name}_import{len(numbers)}")
            relocations += struct.pack("<QIIq", at.offset, at.type, numbers.get(at.symbol, 0), at.addend or 0)
        if relocations:
            file.section(f".rela.text.{name}", _RELA, relocations, _INFO_LINK, _SYMBOLS, text, entry_size=24)
    file.section(".nv.info", _CUDA_INFO, register_counts, link=_SYMBOLS)
    return file.finish(cubin.elf.sm_version, is_old_format)


class _Writer:
    def __init__(self) -> None:
        self._body = bytearray(_HEADER.size)
        self._strings = bytearray(1)
        self._symbols = bytearray(SYMBOL.size)
        # The tables of strings and symbols come first, and are written last.
        self._headers = [bytes(SECTION.size)] * 3

    def _string(self, text: str) -> int:
        self._strings += text.encode() + b"\0"
        return len(self._strings) - len(text) - 1

    @property
    def next_symbol(self) -> int:
        return len(self._symbols) // SYMBOL.size

    def symbol(self, name: str, section: int = 0, start: int = 0, size: int = 0, is_kernel: bool = False) -> int:
        self._symbols += SYMBOL.pack(self._string(name), _GLOBAL_FUNCTION, _ENTRY * is_kernel, section, start, size)
        return self.next_symbol - 1

    def section(
        self,
        name: str,
        kind: int,
        contents: bytes | bytearray,
        flags: int = 0,
        link: int = 0,
        info: int = 0,
        entry_size: int = 0,
    ) -> int:
        label = self._string(name)
        self._body += bytes(-len(self._body) % _ALIGNMENT)
        place = len(self._body), len(contents)
        alignment = _ALIGNMENT if kind == _PROGBITS else 4
        self._headers.append(SECTION.pack(label, kind, flags, 0, *place, link, info, alignment, entry_size))
        self._body += contents
        return len(self._headers) - 1

    def finish(self, sm_version: int, is_old_format: bool) -> bytes:
        self.section(".symtab", _SYMTAB, self._symbols, link=_STRINGS, info=1, entry_size=SYMBOL.size)
        self._headers[_SYMBOLS] = self._headers.pop()
        self.section(".strtab", _STRTAB, self._strings)
        self._headers[_STRINGS] = self._headers.pop()
        self._body += bytes(-len(self._body) % _ALIGNMENT)
        identity, version, flags = _IDENTITY, 1, sm_version << 8 | 4
        if is_old_format:
            identity, version, flags = _OLD_IDENTITY, _OLD_VERSION, sm_version << 16 | _OLD_FLAGS | sm_version
        kind = (identity, _ET_EXEC, _EM_CUDA, version)
        table = (len(self._body), flags, _HEADER.size, 0, 0, SECTION.size, len(self._headers))
        _HEADER.pack_into(self._body, 0, *kind, 0, 0, *table, _STRINGS)
        return bytes(self._body) + b"".join(self._headers)
