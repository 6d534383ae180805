"""Reads a dump's global and managed memory."""

from __future__ import annotations

from cudainfo.dump.layout import Type
from cudainfo.dump.sections import Sections
from cudainfo.model import Region


class GlobalMemory:
    def __init__(self, file: Sections) -> None:
        self._file = file
        sections = file.all_of(Type.GLOBAL_MEMORY) + file.all_of(Type.MANAGED_MEMORY)
        self._sections = {Region(file.address(s), s.size, s.type == Type.MANAGED_MEMORY): s for s in sections}
        self.regions = sorted(self._sections)

    def read(self, address: int, size: int) -> bytes:
        found = bytearray()
        for region in self.regions:
            offset = address + len(found) - region.address
            if 0 <= offset < region.size and len(found) < size:
                found += self._file.view(self._sections[region])[offset : offset + size - len(found)]
        return bytes(found)
