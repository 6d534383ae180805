"""The GPUs at one stop: grids, blocks, warps and their code. Each part is read on first use."""

from __future__ import annotations

from collections.abc import Mapping, Set
from functools import cached_property
from operator import attrgetter

from cudainfo.analysis.code import CodeLocation, CodeMap, CubinCache
from cudainfo.analysis.faults.exceptions import Faults
from cudainfo.analysis.hierarchy import QueuedGrid, ResidentBlock, ResidentGrid, ResidentWarp, arrange
from cudainfo.analysis.statuses import Statuses
from cudainfo.analysis.waits.detection import Waits
from cudainfo.cubin.image import Cubin
from cudainfo.model import Focus, SmFault, Source, Unavailable, Warp, WarpKey, known
from cudainfo.support.caching import cached_on_self

_AMBIGUOUS = Unavailable("several modules have a kernel of its name")
_NOT_LOADED = Unavailable("no loaded module has the kernel under its recorded name")


class GpuState:
    def __init__(self, source: Source, cubins: CubinCache | None = None, is_live: bool = False) -> None:
        self.source = source
        self.is_live = is_live
        self.code = CodeMap(source, {} if cubins is None else cubins)
        self.faults = Faults(source, self.code)
        self.waits = Waits(source, self.code)
        self.statuses = Statuses(self.faults, self.waits)
        self.frozen: Set[WarpKey] = frozenset()
        self._last_lane_pcs: tuple[ResidentWarp, Mapping[int, int]] | None = None

    @cached_property
    def focus(self) -> Focus | None:
        """The first fault, breakpoint or warp in hardware order, as cuda-gdb picks. A debugger sets its own."""
        order = attrgetter("raw.device", "raw.sm", "raw.slot")
        stopped = sorted((warp for warp in self.warps if warp.raw.broken or warp.raw.exceptions), key=order)
        for warp in stopped:
            if isinstance(fault := self.faults.first(warp.raw), tuple):
                return warp.focus_on(fault[0])
        first = min(stopped or self.warps, key=order, default=None)
        return first.focus_on(first.raw.lead_lane) if first else None

    @cached_property
    def focus_warp(self) -> ResidentWarp | None:
        focus = self.focus
        return next((warp for warp in self.warps if warp.raw.slot_id == focus.slot_id), None) if focus else None

    @property
    def triton_in_focus(self) -> Cubin | None:
        """The focus warp's cubin, if Triton made it. Unlike finding its kernel, this visits no other lane."""
        place = self.focus_warp and known(self.code.place(self.focus_warp.raw.device, self.focus_warp.raw.pc))
        return place.cubin if place and place.cubin.is_tritons else None

    def set_focus(self, focus: Focus | None) -> None:
        self.focus = focus
        vars(self).pop("focus_warp", None)

    @cached_property
    def _arranged(self) -> tuple[list[ResidentGrid], list[Warp]]:
        return arrange(self.source.grids(), self.source.warps())

    @property
    def grids(self) -> list[ResidentGrid]:
        return self._arranged[0]

    @property
    def stray_warps(self) -> list[Warp]:
        """Warps of grids that the source does not describe, which therefore have no place in a block."""
        return self._arranged[1]

    @cached_property
    def blocks(self) -> list[ResidentBlock]:
        return [block for grid in self.grids for block in grid.blocks]

    @cached_property
    def warps(self) -> list[ResidentWarp]:
        return [warp for block in self.blocks for warp in block.warps]

    @cached_property
    def orphaned_faults(self) -> list[SmFault]:
        """Exceptions that an SM still holds though none of its warps does."""
        carried = {warp.sm_id for warp in self.source.warps() if warp.exceptions}
        return [fault for fault in self.source.sm_faults() if fault.sm_id not in carried]

    @cached_on_self
    def kernel(self, grid: ResidentGrid) -> CodeLocation | Unavailable:
        if isinstance(grid, QueuedGrid):
            return self._kernels_by_symbol.get((grid.raw.context, grid.launch.kernel), _NOT_LOADED)
        return self.code.kernel(grid)

    @cached_property
    def _kernels_by_symbol(self) -> dict[tuple[int | None, str | None], CodeLocation | Unavailable]:
        found: dict[tuple[int | None, str | None], CodeLocation | Unavailable] = {}
        for entry in self.code.loaded_kernels():
            key = entry.module.context, entry.function.name
            found[key] = _AMBIGUOUS if key in found else entry
        return found

    def module_handle(self, grid: ResidentGrid) -> int | Unavailable:
        if grid.raw.module is not None:
            return grid.raw.module
        kernel = self.kernel(grid)
        return kernel if isinstance(kernel, Unavailable) else kernel.module.handle

    def context_handle(self, grid: ResidentGrid) -> int | Unavailable:
        if grid.raw.context is not None:
            return grid.raw.context
        contexts = [context for context in self.source.contexts() if context.device == grid.raw.device]
        if len(contexts) == 1:
            return contexts[0].handle
        kernel = self.kernel(grid)
        return kernel if isinstance(kernel, Unavailable) else kernel.module.context

    def lane_pc(self, warp: ResidentWarp, lane: int) -> int | None:
        raw = warp.raw
        if raw.active_mask >> lane & 1:
            return raw.pc
        if not raw.valid_mask >> lane & 1:
            return None
        if self._last_lane_pcs is None or self._last_lane_pcs[0] is not warp:
            self._last_lane_pcs = warp, self.source.lane_pcs(raw)
        return self._last_lane_pcs[1].get(lane)
