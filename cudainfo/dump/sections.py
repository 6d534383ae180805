"""Indexes a dump's section headers. There are several for every GPU thread."""

import mmap
import struct
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from cudainfo.dump import header
from cudainfo.dump.layout import Layout, Type
from cudainfo.errors import SourceError
from cudainfo.support.caching import cached_on_self

_HEADER = struct.Struct("<4xI16xQQII8xQ")
_SHT_STRTAB = 3
_SHN_XINDEX = 0xFFFF
_SCAN_CHUNK = 1 << 14
_MAX_LANE_SECTIONS = 32 * 8
_MAX_ROWS = 1 << 20
_PER_LANE = (Type.REGISTERS, Type.PREDICATES, Type.BACKTRACE)
_SELDOM_NEEDED = (Type.MANAGED_MEMORY, Type.GLOBAL_MEMORY, Type.UNIFORM_REGISTERS, Type.UNIFORM_PREDICATES)
_TABLE_LOW_BYTES = {kind & 0xFF for kind in Type if kind not in _PER_LANE + _SELDOM_NEEDED}
_MARK_TABLES = bytes(byte in _TABLE_LOW_BYTES for byte in range(256))


class DumpSection(NamedTuple):
    number: int
    type: int
    offset: int
    size: int
    link: int
    """The section number of the parent table."""
    info: int
    """The row in the parent table."""
    entry_size: int


class Sections:
    def __init__(self, data: mmap.mmap, path: str) -> None:
        self.data = data
        self.damage: dict[str, None] = {}
        """Descriptions of the damage found so far, as an ordered set."""
        self._path = path
        self._table, self._count, self._names = self._locate_headers()
        self._tables: dict[tuple[int, int, int], DumpSection] = {}
        self._low_bytes = bytearray()
        """The low byte of each section's type."""
        self._by_parent: dict[Type, dict[tuple[int, int], DumpSection]] = {}
        self._per_lane = 2
        self._scan()

    def _locate_headers(self) -> tuple[int, int, int]:
        head = header.read_header(self.data[:512], self._path)
        self._require(head.min_file_size)
        # With more than 65,279 sections, the first section header holds the count and the name table's index.
        _, _, true_count, true_names, _, _ = _HEADER.unpack_from(self.data, head.table)
        count = head.sections or true_count
        self._require(head.table + count * _HEADER.size)
        return head.table, count, true_names if head.names_section == _SHN_XINDEX else head.names_section

    def _require(self, size: int) -> None:
        if len(self.data) < size:
            raise header.cut_off(self._path, len(self.data), size)

    def damaged(self, symptom: str) -> SourceError:
        return header.damaged(self._path, symptom)

    def note_damage(self, symptom: str) -> None:
        self.damage[symptom] = None

    def _scan(self) -> None:
        """Filters on the low byte of each section type, at C speed, and unpacks only headers that may be tables."""
        data, tables, unpack, new = self.data, self._tables, _HEADER.unpack_from, tuple.__new__
        for first in range(0, self._count, _SCAN_CHUNK):
            start = self._table + first * _HEADER.size
            end = self._table + min(first + _SCAN_CHUNK, self._count) * _HEADER.size
            low_bytes = data[start + 4 : end : _HEADER.size]
            self._low_bytes += low_bytes
            for at in _positions(low_bytes.translate(_MARK_TABLES), 1):
                kind, offset, size, link, info, entry_size = unpack(data, start + at * _HEADER.size)
                tables[kind, link, info] = new(DumpSection, (first + at, kind, offset, size, link, info, entry_size))
            if first % (4 * _SCAN_CHUNK) == 0:
                self.release()
        self.release()

    def release(self) -> None:
        """Returns the pages read so far to the system, so that resident memory does not grow with the file."""
        self.data.madvise(mmap.MADV_DONTNEED)

    def _header(self, number: int) -> DumpSection:
        return DumpSection(number, *_HEADER.unpack_from(self.data, self._table + number * _HEADER.size))

    def table(self, kind: Type, parent: DumpSection | None = None, row: int = 0) -> DumpSection | None:
        return self._tables.get((kind, parent.number if parent else 0, row))

    def tables_of(self, kind: Type, parent: DumpSection, rows: int) -> list[DumpSection | None]:
        get, plain, link = self._tables.get, int(kind), parent.number
        return [get((plain, link, row)) for row in range(rows)]

    def count(self, kind: Type) -> int:
        return self._low_bytes.count(kind & 0xFF)

    @cached_on_self
    def all_of(self, kind: Type) -> list[DumpSection]:
        """Returns all sections of a type that `_scan` skips."""
        found = []
        for seen, number in enumerate(_positions(self._low_bytes, kind & 0xFF), 1):
            if (section := self._header(number)).type == kind:
                found.append(section)
            if seen % 512 == 0:
                self.release()
        return found

    def of_row(self, kind: Type, table: int, row: int) -> DumpSection | None:
        if kind not in self._by_parent:
            self._by_parent[kind] = {(section.link, section.info): section for section in self.all_of(kind)}
        return self._by_parent[kind].get((table, row))

    def address(self, section: DumpSection) -> int:
        return int(struct.unpack_from("<Q", self.data, self._table + section.number * _HEADER.size + 16)[0])

    def parent(self, section: DumpSection) -> DumpSection:
        """Only for a section that was found through its parent, so that its link is known to be valid."""
        return self._header(section.link)

    def of_lane(self, kind: Type, lanes: DumpSection, row: int) -> DumpSection | None:
        """Finds a lane's section. Drivers write it soon after the lane table, but the format does not require it."""
        first, end = lanes.number + 1, min(lanes.number + 1 + _MAX_LANE_SECTIONS, self._count)
        # Each earlier lane has at least its registers and its predicates, and usually as many as in the last search.
        for start in (first + self._per_lane * row, first + 2 * row):
            number = start - 1
            while (number := self._low_bytes.find(kind & 0xFF, number + 1, end)) >= 0:
                section = self._header(number)
                if (section.type, section.link, section.info) == (kind, lanes.number, row):
                    self._per_lane = (number - first) // row if row > 4 else self._per_lane
                    return section
        sections = map(self._header, self._numbers_by_link.get(lanes.number, ()))
        return next((section for section in sections if (section.type, section.info) == (kind, row)), None)

    def of_lanes(self, kind: Type, lanes: DumpSection, offset: int, size: int) -> list[bytes]:
        """That part of each lane's section, which is shorter where the dump lacks it."""
        data, find, unpack, table = self.data, self._low_bytes.find, _HEADER.unpack_from, self._table
        parts, number, plain = [], lanes.number, int(kind)
        for row in range(lanes.size // lanes.entry_size):
            number = find(plain & 0xFF, number + 1, lanes.number + 1 + _MAX_LANE_SECTIONS)
            found, start, length, link, info, _ = unpack(data, table + max(number, 0) * _HEADER.size)
            if found != plain or link != lanes.number or info != row:
                section = self.of_lane(kind, lanes, row)
                start, length = (section.offset, section.size) if section else (0, 0)
            parts.append(data[start + offset : start + offset + size] if offset + size <= length else b"")
        return parts

    @cached_property
    def _numbers_by_link(self) -> dict[int, list[int]]:
        headers = memoryview(self.data)[self._table : self._table + self._count * _HEADER.size]
        numbers = defaultdict(list)
        for number, link in enumerate(headers.cast("I")[10::16]):
            numbers[link].append(number)
        return numbers

    def view(self, section: DumpSection) -> memoryview:
        end = section.offset + section.size
        if end > len(self.data):
            raise self.damaged(f"section {section.number} reaches past the end of the file")
        return memoryview(self.data)[section.offset : end]

    def contents(self, section: DumpSection | None) -> memoryview | None:
        """Like `view`, but a damaged section is noted and counts as absent."""
        if section and section.offset + section.size > len(self.data):
            self.note_damage(f"section {section.number} reaches past the end of the file")
            return None
        return section and self.view(section)

    def rows(self, section: DumpSection | None, layout: Layout) -> list[tuple[int, ...]]:
        """A damaged table is noted and returns no rows."""
        if section is None or not (table := self.contents(section)):
            return []
        size = section.entry_size
        if size < layout.oldest_size or section.size % size or section.size > size * _MAX_ROWS:
            self.note_damage(f"section {section.number} has {section.size:,} bytes in entries of {size:,}")
            return []
        return layout.read(table, size)

    def string(self, offset: int) -> str | None:
        """An unreadable string is noted as damage and returns None."""
        strings = self.contents(self._strings)
        if strings is None or offset >= len(strings):
            self.note_damage("a string offset is outside the string table")
            return None
        return bytes(strings[offset : offset + 4096]).partition(b"\0")[0].decode(errors="replace")

    @cached_property
    def _strings(self) -> DumpSection | None:
        """Searches backwards: the string table is near the end, and local memory's type has the same low byte."""
        number = len(self._low_bytes)
        while (number := self._low_bytes.rfind(_SHT_STRTAB, 0, number)) >= 0:
            if number != self._names and self._header(number).type == _SHT_STRTAB:
                return self._header(number)
        return self._header(self._names) if self._names < self._count else None


def _positions(data: bytes | bytearray, byte: int) -> Iterator[int]:
    at = -1
    while (at := data.find(byte, at + 1)) >= 0:
        yield at
