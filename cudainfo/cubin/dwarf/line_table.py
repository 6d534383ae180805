"""Reads .debug_line one function at a time, with the inlining that ptxas records there for optimised code."""

import posixpath
import re
from bisect import bisect_right
from typing import NamedTuple

from cudainfo.cubin.dwarf.cursor import Cursor
from cudainfo.cubin.elf import Strings
from cudainfo.model.host_stacks import FileVersion

_SET_ADDRESS = re.compile(rb"(?=\x00\x09\x02(.{8}))", re.DOTALL)
_END_SEQUENCE = 1
_LNE_SET_ADDRESS = 2
# NVIDIA's own: the rows that follow were inlined at the given row of this sequence, from the named function.
_LNE_INLINED_CALL = 0x90


class Location(NamedTuple):
    path: str
    line: int
    inlined_function: str | None = None
    """The symbol of the function that this line is in, if that function was inlined."""


class _Unit(NamedTuple):
    offset: int
    end: int
    instruction_length: int
    line_base: int
    line_range: int
    operand_counts: bytes
    paths: list[str]
    names_base: int
    versions: dict[str, FileVersion]


class _Row(NamedTuple):
    address: int
    file: int
    line: int
    caller: int
    """Counts rows from 1; 0 if the row is not inlined."""
    name_offset: int


class _Sequence(NamedTuple):
    unit: _Unit
    rows: list[_Row]
    addresses: list[int]
    end: int


class LineTable:
    def __init__(self, lines: bytes, strings: bytes) -> None:
        self._data = lines
        self._strings = Strings(strings)
        self._units: list[_Unit] = []
        offset = 0
        while offset < len(lines):
            self._units.append(_read_unit(lines, offset))
            offset = self._units[-1].end
        # Each function's rows begin with its address, so searching for those saves running the whole program.
        self._starts = {int.from_bytes(match[1], "little"): match.start() for match in _SET_ADDRESS.finditer(lines)}
        self._sequences: dict[int, _Sequence] = {}

    def paths(self, unit_offset: int) -> list[str]:
        """The files of one unit, indexed by their DWARF numbers."""
        return next((unit.paths for unit in self._units if unit.offset == unit_offset), [])

    def versions_of(self, path: str) -> set[FileVersion]:
        """Of a source file when it was compiled."""
        return {unit.versions[path] for unit in self._units if path in unit.versions}

    def lines_of(self, function_address: int) -> set[tuple[str, int]]:
        sequence = self._sequence(function_address)
        return {(sequence.unit.paths[row.file], row.line) for row in sequence.rows} if sequence else set()

    def _sequence(self, function_address: int) -> _Sequence | None:
        if function_address in self._starts and function_address not in self._sequences:
            start = self._starts[function_address]
            unit = next(unit for unit in self._units if start < unit.end)
            self._sequences[function_address] = _run_sequence(Cursor(self._data, start), unit)
        return self._sequences.get(function_address)

    def locate(self, function_address: int, pc: int) -> list[Location]:
        """The line of `pc`, then the lines at which it was inlined; empty if the function has no lines there."""
        if not (sequence := self._sequence(function_address)):
            return []
        unit, rows, addresses, end = sequence
        number = bisect_right(addresses, pc) if pc < end else 0
        chain = []
        while number:
            row = rows[number - 1]
            if row.caller >= number:
                raise ValueError("a line is inlined into itself")
            name = self._strings[unit.names_base + row.name_offset] if row.caller else None
            chain.append(Location(unit.paths[row.file], row.line, name))
            number = row.caller
        return chain


def _read_unit(data: bytes, offset: int) -> _Unit:
    cursor = Cursor(data, offset)
    end = offset + 4 + cursor.fixed(4)
    version = cursor.fixed(2)
    if not 2 <= version <= 4:
        raise ValueError(f"line table version {version} is not supported")
    program = cursor.fixed(4) + cursor.position
    instruction_length = cursor.byte()
    cursor.take(2 if version == 4 else 1)
    line_base = int.from_bytes(cursor.take(1), "little", signed=True)
    line_range = cursor.byte()
    operand_counts = b"\0" + cursor.take(max(0, cursor.byte() - 1))
    directories = ["", *iter(cursor.string, "")]
    paths, versions = [""], {}
    for name in iter(cursor.string, ""):
        directory, modified, size = cursor.unsigned(), cursor.unsigned(), cursor.unsigned()
        paths.append(posixpath.join(directories[directory], name))
        if size:
            versions[paths[-1]] = FileVersion(size, modified)
    names_base = cursor.fixed(4) if program - cursor.position >= 4 else 0
    return _Unit(offset, end, instruction_length, line_base, line_range, operand_counts, paths, names_base, versions)


def _run_sequence(cursor: Cursor, unit: _Unit) -> _Sequence:
    rows: list[_Row] = []
    address = caller = name_offset = 0
    file = line = 1
    first_special = len(unit.operand_counts)
    while cursor.position < unit.end:
        opcode = cursor.byte()
        if opcode >= first_special:
            steps, lines = divmod(opcode - first_special, unit.line_range)
            address += steps * unit.instruction_length
            line += unit.line_base + lines
            rows.append(_Row(address, file, line, caller, name_offset))
        elif opcode == 0:
            operands = Cursor(cursor.take(cursor.unsigned()))
            extended = operands.byte()
            if extended == _END_SEQUENCE:
                break
            if extended == _LNE_SET_ADDRESS:
                address = operands.fixed(8)
            elif extended == _LNE_INLINED_CALL:
                caller, name_offset = operands.unsigned(), operands.unsigned()
        elif opcode == 1:  # DW_LNS_copy
            rows.append(_Row(address, file, line, caller, name_offset))
        elif opcode == 2:  # DW_LNS_advance_pc
            address += cursor.unsigned() * unit.instruction_length
        elif opcode == 3:  # DW_LNS_advance_line
            line += cursor.signed()
        elif opcode == 4:  # DW_LNS_set_file
            file = cursor.unsigned()
        elif opcode == 8:  # DW_LNS_const_add_pc
            address += (255 - first_special) // unit.line_range * unit.instruction_length
        elif opcode == 9:  # DW_LNS_fixed_advance_pc
            address += cursor.fixed(2)
        else:
            for _ in range(unit.operand_counts[opcode]):
                cursor.unsigned()
    return _Sequence(unit, rows, [row.address for row in rows], address)
