"""A dump that cuda-gdb has open. What cuda-gdb does not expose is read from the file directly."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from cudainfo.debugger.state import dump_file
from cudainfo.debugger.state.source import LiveSource
from cudainfo.dump import DumpSource
from cudainfo.errors import SourceError
from cudainfo.model import AddressMap, Grid, Region, SmFault, Unavailable, Warp
from cudainfo.recorder.finding import read_beside

if TYPE_CHECKING:
    from cudainfo.model.recorded import Record


class OpenedDump(LiveSource):
    @cached_property
    def _path(self) -> str | None:
        return dump_file.open_dump_path()

    @cached_property
    def _file(self) -> DumpSource | None:
        with suppress(SourceError):
            return DumpSource(self._path) if self._path else None
        return None

    def read_record(self) -> Record | Unavailable:
        return read_beside(self._path)

    def grids(self) -> Sequence[Grid]:
        """cuda-gdb names no parents from 13.4 on, though an older driver's dump has them."""
        grids = super().grids()
        if all(grid.id >= 0 or isinstance(grid.parent_id, int) for grid in grids) or not self._file:
            return grids
        parents = {grid.key: grid.parent_id for grid in self._file.grids()}
        return [grid._replace(parent_id=parents.get(grid.key, grid.parent_id)) for grid in grids]

    def warps(self) -> Sequence[Warp]:
        return self._scoped_warps

    @cached_property
    def _scoped_warps(self) -> Sequence[Warp]:
        warps = super().warps()
        if not (self._file and self._file.has_barrier_scopes()):
            return warps
        scopes = {warp.slot_id: warp.barrier_scope for warp in self._file.warps()}
        return [warp._replace(barrier_scope=scopes.get(warp.slot_id)) for warp in warps]

    def sm_faults(self) -> Sequence[SmFault]:
        faults = super().sm_faults()
        return self._file.sm_faults() if faults and self._file else faults

    def global_memory(self, address: int, size: int) -> bytes:
        return self._file.global_memory(address, size) if self._file else super().global_memory(address, size)

    def regions(self) -> Sequence[Region]:
        return self._file.regions() if self._file else ()

    def address_map(self, device: int) -> AddressMap:
        return self._file.address_map(device) if self._file else super().address_map(device)

    def taken_at(self) -> int | None:
        return self._file.taken_at() if self._file else None
