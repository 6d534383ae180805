"""Reads the inlined calls of a debug build, which are in .debug_info and not in the line table."""

from typing import Any, NamedTuple

from cudainfo.cubin.dwarf.cursor import Cursor
from cudainfo.cubin.elf import Strings

_TAG_COMPILE_UNIT, _TAG_INLINED_SUBROUTINE, _TAG_SUBPROGRAM = 0x11, 0x1D, 0x2E
_AT_NAME, _AT_STMT_LIST, _AT_LOW_PC, _AT_HIGH_PC = 0x03, 0x10, 0x11, 0x12
_AT_ORIGIN, _AT_SPECIFICATION, _AT_CALL_FILE, _AT_CALL_LINE = 0x31, 0x47, 0x58, 0x59
_AT_LINKAGE_NAME, _AT_MIPS_LINKAGE_NAME = 0x6E, 0x2007
_NUMERIC = (_AT_STMT_LIST, _AT_LOW_PC, _AT_HIGH_PC, _AT_ORIGIN, _AT_SPECIFICATION, _AT_CALL_FILE, _AT_CALL_LINE)
_FORM_ADDR, _FORM_STRING, _FORM_SDATA, _FORM_STRP, _FORM_UDATA, _FORM_REF_ADDR = 0x01, 0x08, 0x0D, 0x0E, 0x0F, 0x10
_FIXED_SIZES = {0x01: 8, 0x05: 2, 0x06: 4, 0x07: 8, 0x0B: 1, 0x0C: 1, 0x17: 4, 0x19: 0, 0x20: 8}
_REFERENCE_SIZES = {0x11: 1, 0x12: 2, 0x13: 4, 0x14: 8}
_BLOCK_LENGTH_SIZES = {0x0A: 1, 0x03: 2, 0x04: 4, 0x09: 0, 0x18: 0}
_NO_NUMBERS = (_FORM_STRING, _FORM_STRP, *_BLOCK_LENGTH_SIZES)

_Abbreviation = tuple[int, list[tuple[int, int]]]


class InlinedCall(NamedTuple):
    start: int
    end: int
    function: str
    line_unit: int
    call_file: int
    call_line: int


def read_inlined_calls(info: bytes, abbreviations: bytes, strings: bytes) -> list[InlinedCall]:
    """The inlined calls in loaded code, each before the ones inside it."""
    subprograms: dict[int, dict[int, Any]] = {}
    calls = []
    start, names = 0, Strings(strings)
    while start < len(info):
        unit = _UnitReader(info, start, abbreviations, names)
        line_unit = 0
        while unit.has_inlining and unit.cursor.position < unit.end:
            offset = unit.cursor.position
            tag, values = unit.entry()
            if tag == _TAG_COMPILE_UNIT:
                line_unit = values.get(_AT_STMT_LIST, 0)
            elif tag == _TAG_SUBPROGRAM:
                subprograms[offset] = values
            elif tag == _TAG_INLINED_SUBROUTINE and _AT_LOW_PC in values:
                calls.append((line_unit, values))
        start = unit.end
    return [
        InlinedCall(
            values[_AT_LOW_PC],
            values[_AT_HIGH_PC],
            _symbol(subprograms.get(values[_AT_ORIGIN], {}), subprograms),
            line_unit,
            values[_AT_CALL_FILE],
            values[_AT_CALL_LINE],
        )
        for line_unit, values in calls
    ]


def _symbol(subprogram: dict[int, Any], subprograms: dict[int, dict[int, Any]]) -> str:
    values = subprograms.get(subprogram.get(_AT_SPECIFICATION, -1), {}) | subprogram
    return str(values.get(_AT_MIPS_LINKAGE_NAME) or values.get(_AT_LINKAGE_NAME) or values[_AT_NAME])


class _UnitReader:
    def __init__(self, info: bytes, start: int, abbreviations: bytes, strings: Strings) -> None:
        self.cursor = Cursor(info, start)
        self._start = start
        self._strings = strings
        self.end = start + 4 + self.cursor.fixed(4)
        self._version = self.cursor.fixed(2)
        if not 2 <= self._version <= 4:
            raise ValueError(f"DWARF version {self._version} is not supported")
        self._abbreviations = _read_abbreviations(Cursor(abbreviations, self.cursor.fixed(4)))
        self.cursor.byte()
        self.has_inlining = any(tag == _TAG_INLINED_SUBROUTINE for tag, _ in self._abbreviations.values())

    def entry(self) -> tuple[int, dict[int, Any]]:
        code = self.cursor.unsigned()
        if code == 0:
            return 0, {}
        tag, attributes = self._abbreviations[code]
        values = {attribute: self._value(form) for attribute, form in attributes}
        if _AT_HIGH_PC in values and (_AT_HIGH_PC, _FORM_ADDR) not in attributes:
            values[_AT_HIGH_PC] += values[_AT_LOW_PC]
        return tag, values

    def _value(self, form: int) -> Any:
        cursor = self.cursor
        if form in _FIXED_SIZES:
            return cursor.fixed(_FIXED_SIZES[form])
        if form in _REFERENCE_SIZES:
            return self._start + cursor.fixed(_REFERENCE_SIZES[form])
        if form == _FORM_STRING:
            return cursor.string()
        if form == _FORM_STRP:
            return self._strings[cursor.fixed(4)]
        if form in (_FORM_SDATA, _FORM_UDATA):
            return cursor.signed() if form == _FORM_SDATA else cursor.unsigned()
        if form == _FORM_REF_ADDR:
            return cursor.fixed(8 if self._version == 2 else 4)
        length_size = _BLOCK_LENGTH_SIZES[form]
        return cursor.take(cursor.fixed(length_size) if length_size else cursor.unsigned())


def _read_abbreviations(cursor: Cursor) -> dict[int, _Abbreviation]:
    table = {}
    while cursor.position < len(cursor.data) and (code := cursor.unsigned()):
        tag, _has_children = cursor.unsigned(), cursor.byte()
        table[code] = tag, list(iter(lambda: (cursor.unsigned(), cursor.unsigned()), (0, 0)))
        if any(attribute in _NUMERIC and form in _NO_NUMBERS for attribute, form in table[code][1]):
            raise ValueError("an address, line or reference is no number")
    return table
