"""Puts gates into a cubin's kernels, and finds them again in a loaded one."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence

from cudainfo.cubin.elf import SECTION, SYMBOL, Elf, FunctionSymbol, Section
from cudainfo.cubin.image import Cubin
from cudainfo.sass.gates import Gate, assembled, can_be_gated, gates_in, with_gates
from cudainfo.sass.instruction import INSTRUCTION_SIZE

_TABLES = struct.Struct("<QQ")
"""The offsets of the segments' and the sections' headers."""
_TABLES_AT, _SEGMENT_COUNT_AT = 0x20, 0x38
_SEGMENT = struct.Struct("<IIQQQQQQ")


def takes_gates(cubin: Cubin, kernel: FunctionSymbol) -> bool:
    is_relocated = any(at.offset < INSTRUCTION_SIZE for at in cubin.elf.relocations(kernel.section))
    return cubin.owner(kernel) is kernel and not is_relocated and can_be_gated(cubin.code(kernel), cubin.elf.sm_version)


def gated(cubin: Cubin, gates: Mapping[FunctionSymbol, Sequence[Gate]]) -> bytes:
    """The image with gates in those kernels, each of which `takes_gates`. It must not have been loaded."""
    elf = cubin.elf
    image = bytearray(elf.image)
    step = max(section.alignment for section in elf.sections)
    codes = {
        kernel.section: with_gates(bytes(cubin.section_code(kernel)), its, elf.sm_version, step)
        for kernel, its in gates.items()
    }
    _resize_functions(image, cubin, codes)
    _move_headers(image, elf, codes)
    for number in sorted(codes, key=lambda number: -elf.sections[number].offset):
        section = elf.sections[number]
        image[section.offset : section.offset + section.size] = codes[number]
    return bytes(image)


def _resize_functions(image: bytearray, cubin: Cubin, codes: Mapping[int, bytes]) -> None:
    table = cubin.elf.by_name[".symtab"].offset
    for function in cubin.functions:
        if function.section in codes and function.address + function.size == cubin.elf.sections[function.section].size:
            size = len(codes[function.section]) - function.address
            struct.pack_into("<Q", image, table + (function.number + 1) * SYMBOL.size - 8, size)


def _move_headers(image: bytearray, elf: Elf, codes: Mapping[int, bytes]) -> None:
    """Gives every offset and size the value that it has once the sections have grown."""
    old: list[tuple[Section, int]] = [(elf.sections[number], len(code)) for number, code in codes.items()]
    growths = [(section.offset + section.size, size - section.size) for section, size in old if size > section.size]

    def moved(offset: int) -> int:
        return offset + sum(growth for end, growth in growths if end <= offset)

    segments, sections = _TABLES.unpack_from(image, _TABLES_AT)
    _TABLES.pack_into(image, _TABLES_AT, moved(segments), moved(sections))
    for number, section in enumerate(elf.sections):
        size = len(codes[number]) if number in codes else section.size
        section = section._replace(offset=moved(section.offset), size=size)
        SECTION.pack_into(image, sections + number * SECTION.size, *section)
    for number in range(struct.unpack_from("<H", image, _SEGMENT_COUNT_AT)[0]):
        at = segments + number * _SEGMENT.size
        kind, flags, offset, virtual, physical, stored, size, alignment = _SEGMENT.unpack_from(image, at)
        growth = moved(offset + stored) - moved(offset) - stored
        changed = kind, flags, moved(offset), virtual, physical, stored + growth, size + growth, alignment
        _SEGMENT.pack_into(image, at, *changed)


def gate_addresses(cubin: Cubin, kernel: FunctionSymbol) -> range:
    """Those of all the instructions that were added to the kernel."""
    added = gates_in(cubin.elf.contents(cubin.elf.sections[kernel.section]), cubin.elf.sm_version)
    return range(kernel.address + added.start, kernel.address + added.stop, INSTRUCTION_SIZE)


def gate_stop(cubin: Cubin, kernel: FunctionSymbol, gate: Gate) -> int | None:
    """The address that only the gate's blocks come to; None if the kernel lacks that gate."""
    added, wanted = gate_addresses(cubin, kernel), assembled(gate, cubin.elf.sm_version)
    code = cubin.elf.contents(cubin.elf.sections[kernel.section])
    found = bytes(code[added.start - kernel.address : added.stop - kernel.address]).find(wanted)
    return None if found < 0 else added.start + found + len(wanted) - INSTRUCTION_SIZE
