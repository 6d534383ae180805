"""Reads a dump's global and managed memory, and what was kept beside it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping
from itertools import islice
from operator import attrgetter

from cudainfo.dump.layout import Type
from cudainfo.dump.sections import Sections
from cudainfo.model import Region

_MOST_RESIDENT = 16 << 20


class GlobalMemory:
    def __init__(self, file: Sections, kept: Mapping[Region, memoryview]) -> None:
        self._file, self._kept = file, kept
        sections = file.all_of(Type.GLOBAL_MEMORY) + file.all_of(Type.MANAGED_MEMORY)
        self._sections = {Region(file.address(s), s.size, s.type == Type.MANAGED_MEMORY): s for s in sections}
        self.regions = sorted([*self._sections, *kept])
        self._unreleased = 0

    def read(self, address: int, size: int) -> bytes:
        parts, at, end = [], address, address + size
        first = max(0, bisect_right(self.regions, address, key=attrgetter("address")) - 1)
        for region in islice(self.regions, first, None):
            if at >= end or region.address > at:
                break
            if (offset := at - region.address) < region.size:
                view = self._kept[region] if region in self._kept else self._file.view(self._sections[region])
                parts.append(view[offset : offset + end - at])
                at += len(parts[-1])
        found = b"".join(parts)
        # A scan would otherwise leave gigabytes of the file resident.
        self._unreleased += len(found)
        if self._unreleased >= _MOST_RESIDENT:
            self._file.release()
            self._unreleased = 0
        return found
