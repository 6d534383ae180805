"""Finds the tensor at an address.

The host runs ahead of the GPU, so a tensor that a kernel was given may since have been freed, and its memory reused.
A grid's pointers are therefore resolved as of its launch or, in a graph, of its capture.
"""

from __future__ import annotations

import math
import struct
from contextlib import suppress
from functools import cached_property

from cudainfo.analysis.graphs import replayed
from cudainfo.analysis.hierarchy import RecordedGrid, ResidentGrid
from cudainfo.analysis.recorded import FREED, Recorded
from cudainfo.analysis.state import GpuState
from cudainfo.errors import SourceError
from cudainfo.model.recorded import Action, Passed, Tensor
from cudainfo.support.caching import cached_on_self
from cudainfo.support.grouping import grouped
from cudainfo.support.intervals import Intervals

_Launch = tuple[int, Passed | None]
"""When a kernel was launched or captured, and with what."""


class Tensors:
    def __init__(self, gpu: GpuState, recorded: Recorded) -> None:
        self._gpu, self._recorded = gpu, recorded

    @cached_property
    def _by_extent(self) -> Intervals[list[Tensor]]:
        """An allocator hands out the same blocks again and again, so there are few extents."""
        tensors = self._recorded.record.tensors
        alike = grouped(((each.address, each.address + max(each.size, each.block_size)), each) for each in tensors)
        return Intervals((start, end, same) for (start, end), same in alike.items())

    @cached_on_self
    def _ever_at(self, address: int) -> list[Tensor]:
        return [each for same in self._by_extent.at(address) for each in same]

    def at(self, address: int, grid: ResidentGrid | None = None) -> Tensor | None:
        """The tensor whose block has the address, as of the grid's launch.

        With no grid, it is the one that a resident grid was given, or else the one that is live.
        """
        if not (there := self._ever_at(address)):
            return None
        if grid is None:
            given = (each for each in self.in_use if each in there)
            live = (each for each in there if self._recorded.status(each.life) not in (None, FREED))
            return next(given, None) or next(live, None)
        if not (times := [time for time, _ in self._launches(grid)]):
            return None
        found = [each for each in there if any(each.life.made <= t < (each.life.ended or math.inf) for t in times)]
        # The same launch of several steps may match the grid. Their tensors then have to be alike.
        kinds = {each._replace(life=each.life._replace(made=0, ended=0, ended_by="", ended_from=0)) for each in found}
        return max(found, key=lambda each: each.life.made) if len(kinds) == 1 else None

    def freed_before(self, address: int, grid: ResidentGrid | None = None) -> Tensor | None:
        """The last tensor there, if none was live at the grid's launch, or with no grid if none is live now."""
        times = [time for time, _ in self._launches(grid)] if grid and self._ever_at(address) else []
        if grid and not times:
            return None
        first, last = min(times, default=math.inf), max(times, default=math.inf)
        earlier = [
            each for each in self._ever_at(address) if self._recorded.status(each.life) and each.life.made <= last
        ]
        tensor = max(earlier, key=lambda each: each.life.made, default=None)
        if tensor is None or self._recorded.status(tensor.life) != FREED or (tensor.life.ended or 0) > first:
            return None
        # The driver may since have given the address to something else.
        later = (each for each in self._recorded.record.allocations if tensor.life.made < each.life.made <= last)
        return None if any(0 <= address - each.device_pointer < each.size for each in later) else tensor

    def is_freed_behind_launches(self, tensor: Tensor) -> bool:
        """Whether no graph, which may have captured its address, was launched after it was freed."""
        graphs = (call for call in self._recorded.queues.unfinished if call.action is Action.GRAPH)
        return not any(call.time >= (tensor.life.ended or math.inf) for call in graphs)

    @cached_property
    def in_use(self) -> dict[Tensor, list[ResidentGrid]]:
        """Those that resident grids were given, with the grids."""
        found: dict[Tensor, list[ResidentGrid]] = {}
        with suppress(SourceError):  # A record alone has no grids.
            for grid in self._gpu.grids if self._recorded.record.tensors else ():
                for tensor in self.given_to(grid):
                    found.setdefault(tensor, []).append(grid)
        return found

    @cached_on_self
    def given_to(self, grid: ResidentGrid) -> list[Tensor]:
        """The tensors that the words of the grid's arguments point into."""
        data = self._arguments(grid) if self._recorded.record.tensors else b""
        words = dict.fromkeys(word for word in struct.unpack_from(f"<{len(data) // 8}Q", data) if word >> 32)
        return list(dict.fromkeys(tensor for word in words if (tensor := self.at(word, grid))))

    @cached_on_self
    def _arguments(self, grid: ResidentGrid) -> bytes:
        if isinstance(grid, RecordedGrid):
            return grid.launch.passed.arguments if grid.launch.passed else b""
        return self._recorded.arguments_of(grid)

    @cached_on_self
    def _launches(self, grid: ResidentGrid) -> list[_Launch]:
        """Those that may be the grid's."""
        if isinstance(grid, RecordedGrid):
            passed = grid.launch.passed
            if grid.launch.action is Action.KERNEL and not (passed and passed.captured):
                return [(grid.launch.time, passed)]
            return [(passed.captured, passed)] if passed and passed.captured else []
        if scan := self._recorded.scan_of(grid):
            return [(scan.time, None)]
        queues, shape = self._recorded.queues, (grid.raw.grid_dim, grid.raw.block_dim)
        name, calls, _ = queues.launches_of(grid)
        calls = [numbered] if (numbered := queues.numbered_as(grid, calls)) else calls
        found: list[_Launch] = [(call.time, call.passed) for call in calls if call.action is Action.KERNEL]
        names = self._recorded.record.kernels if name is None else {name}
        found += [
            (passed.captured, passed)
            for _, capture, passed in replayed(self._recorded.record, calls, names)
            if passed and passed.captured and (capture.grid_dim, capture.block_dim) == shape
        ]
        actual = self._arguments(grid)
        return [(time, passed) for time, passed in found if passed and actual.startswith(passed.arguments)] or found
