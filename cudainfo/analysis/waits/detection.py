"""Finds what a warp or a lane waits for."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

from cudainfo.analysis.code import CodeMap
from cudainfo.analysis.hierarchy import ResidentGrid, ResidentWarp
from cudainfo.analysis.waits.barrier_sites import BarrierValues, fixed_operands
from cudainfo.analysis.waits.block_barriers import BarrierState, BlockBarriers
from cudainfo.analysis.waits.mbarriers import Mbarriers
from cudainfo.analysis.waits.warp_syncs import held_lanes
from cudainfo.model import BarrierScope, Certainty, Source, Unavailable, Warp
from cudainfo.model.waits import Barrier, Wait, WaitingOn, WaitKind
from cudainfo.sass.cfg import Cfg
from cudainfo.sass.instruction import INSTRUCTION_SIZE, Op
from cudainfo.sass.spins import attempt_in_idle_loop
from cudainfo.support.caching import cached_on_self

UNDECIDED = Unavailable("the warp is just past a barrier in a loop, and may be waiting there or have been let through")
_KINDS_BY_SCOPE = {
    BarrierScope.WARP: WaitKind.WARP,
    BarrierScope.WARP_GROUP: WaitKind.WARP_GROUP,
    BarrierScope.BLOCK: WaitKind.BLOCK,
    BarrierScope.CLUSTER: WaitKind.CLUSTER,
    BarrierScope.KERNEL: WaitKind.GRID,
}


class Waits:
    def __init__(self, source: Source, code: CodeMap) -> None:
        self._source = source
        self._code = code
        self.block_barriers = BlockBarriers(source, code)
        self._mbarriers = Mbarriers(code)
        self._of_active: dict[ResidentWarp, Wait | Unavailable | None] = {}
        self._within: dict[ResidentWarp, dict[int, Wait]] = {}
        self._with_fixed_operands: dict[tuple[int, int, WaitKind, Certainty], WaitingOn] = {}

    def of_active_lanes(self, warp: ResidentWarp) -> Wait | Unavailable | None:
        found = self._of_active
        if warp not in found:
            wait = found[warp] = None if warp.raw.exceptions else self._find(warp)
            if isinstance(wait, Wait) and wait.kind is WaitKind.BLOCK and not self._scope(warp):
                self._share_with_alike(warp, wait)
        return found[warp]

    def _share_with_alike(self, warp: ResidentWarp, wait: Wait) -> None:
        """Most of a full GPU's warps share a PC, and judging each by itself would take most of a page's time."""
        lane, scope, is_through = warp.raw.lead_lane, warp.raw.barrier_scope, self.block_barriers.is_through
        for other in self.block_barriers.judged_with(warp):
            raw = other.raw
            if raw.lead_lane == lane and raw.barrier_scope is scope and not (raw.exceptions or is_through(other)):
                self._of_active[other] = wait

    def of_warp(self, warp: ResidentWarp) -> Wait | Unavailable | None:
        """The wait of the active lanes, or else that of the first inactive lane that has one."""
        return (
            self._of_active.get(warp)
            or self.of_active_lanes(warp)
            or next(iter(self._within_warp(warp).values()), None)
        )

    def of_lane(self, warp: ResidentWarp, lane: int) -> Wait | Unavailable | None:
        wait = self.of_active_lanes(warp) if warp.raw.active_mask >> lane & 1 else None
        if isinstance(wait, Wait) and wait.kind is WaitKind.WARP:
            # The driver's barrier scope does not give the mask.
            return self._within_warp(warp).get(lane, wait)
        return wait or self._within_warp(warp).get(lane)

    def is_let_through(self, warp: ResidentWarp) -> bool:
        """For a warp just past a block barrier: whether the rest of its block proves that the barrier has opened."""
        return self.block_barriers.state(warp) is BarrierState.RELEASED

    def waiting_on(self, warp: ResidentWarp, wait: Wait) -> WaitingOn:
        key = (warp.raw.device, warp.raw.pc, wait.kind, wait.certainty)
        if found := self._with_fixed_operands.get(key):
            return found
        found = WaitingOn(Barrier(wait.kind, self.barrier_operands(warp, wait).number), wait.certainty)
        site = self.block_barriers.site(warp)
        if site is None or fixed_operands(site):
            self._with_fixed_operands[key] = found
        return found

    def barrier_operands(self, warp: ResidentWarp, wait: Wait) -> BarrierValues:
        site = self.block_barriers.site(warp) if wait.kind is WaitKind.BLOCK else None
        return self.block_barriers.operands(warp, site) if site else BarrierValues(None, None)

    def _scope(self, warp: ResidentWarp) -> BarrierScope | None:
        """A debugger answers for one warp at a time, so it is asked only where the code leaves the wait open."""
        if not self.block_barriers.site(warp):
            return warp.raw.barrier_scope
        if warp.raw.barrier_scope is not None:
            # The driver goes on believing that a paused warp is at its barrier.
            is_stale = warp.raw.barrier_scope is BarrierScope.BLOCK and self.block_barriers.is_through(warp)
            return BarrierScope.NONE if is_stale else warp.raw.barrier_scope
        is_open = self.block_barriers.state(warp) in (BarrierState.PROBABLY_WAITING, BarrierState.UNDECIDED)
        return self._source.barrier_scope(warp.raw) if is_open else None

    def _find(self, warp: ResidentWarp) -> Wait | Unavailable | None:
        raw = warp.raw
        site = self.block_barriers.site(warp)
        if scope := self._scope(warp):
            kind = _KINDS_BY_SCOPE[scope]
            return Wait(kind, site.barrier_pc if site and kind is WaitKind.BLOCK else raw.pc, raw.lead_lane)
        driver_says_no = scope is BarrierScope.NONE
        state = self.block_barriers.state(warp) if site else BarrierState.RELEASED
        if site and state is BarrierState.WAITING:
            return Wait(WaitKind.BLOCK, site.barrier_pc, raw.lead_lane)
        if site and state is BarrierState.PROBABLY_WAITING and not driver_says_no:
            return Wait(WaitKind.BLOCK, site.barrier_pc, raw.lead_lane, Certainty.LIKELY)
        if state is BarrierState.UNDECIDED and not driver_says_no:
            return UNDECIDED
        cfg = self._code.cfg(raw.device, raw.pc)
        if isinstance(cfg, Unavailable):
            return cfg
        # If every thread that is left in the cluster stands at one PC, all have arrived.
        if cfg.at(raw.pc).op is Op.CLUSTER_WAIT and len(self._cluster_pcs(warp.block.grid)[warp.block.cluster_key]) > 1:
            return Wait(WaitKind.CLUSTER, raw.pc, raw.lead_lane)
        return self._spin(raw) or self._for_earlier_grid(raw, cfg)

    def _spin(self, raw: Warp) -> Wait | None:
        """The wait of a lead lane that is in a loop which only tests an mbarrier or tries an allocation."""
        if (polled_at := self._mbarriers.polled_at(raw)) is not None:
            return Wait(WaitKind.MBARRIER, polled_at, raw.lead_lane)
        if (found := self._allocation(raw.device, raw.pc)) is None:
            return None
        pc, wanted = found
        if wanted is None:
            return Wait(WaitKind.TENSOR_MEMORY, pc, raw.lead_lane)
        held = self._source.launch_resources(raw).warp_registers
        return None if isinstance(held, int) and held >= wanted else Wait(WaitKind.REGISTERS, pc, raw.lead_lane)

    @cached_on_self
    def _allocation(self, device: int, pc: int) -> tuple[int, int | None] | None:
        """The allocation that the loop around `pc` repeats, and the registers that it asks for, if any."""
        cfg = self._code.cfg(device, pc)
        if isinstance(cfg, Unavailable) or (attempt := attempt_in_idle_loop(cfg, pc, Op.ALLOCATION)) is None:
            return None
        return attempt, cfg.at(attempt).requested_registers

    def _for_earlier_grid(self, raw: Warp, cfg: Cfg) -> Wait | None:
        """Nothing says which grid a launch depends on, or whether a held warp's PC is on the wait or just past it."""
        for pc in (raw.pc, raw.pc - INSTRUCTION_SIZE):
            if cfg.at(pc).waits_for_grid and 0 < self._first_grids.get(raw.device, 0) < raw.grid_id:
                return Wait(WaitKind.EARLIER_GRID, pc, raw.lead_lane, Certainty.LIKELY)
        return None

    @cached_property
    def _first_grids(self) -> dict[int, int]:
        """For each device, the earliest of the host's launches that has a warp."""
        grids = {warp.grid_key for warp in self._source.warps() if warp.grid_id > 0}
        return dict(sorted(grids, reverse=True))

    @cached_on_self
    def _cluster_pcs(self, grid: ResidentGrid) -> dict[object, set[int]]:
        pcs: dict[object, set[int]] = defaultdict(set)
        for block in grid.blocks:
            pcs[block.cluster_key].update(*map(self._pcs, block.warps))
        return pcs

    def _pcs(self, warp: ResidentWarp) -> list[int]:
        raw = warp.raw
        return [raw.pc] if raw.active_mask == raw.valid_mask else list(self._source.lane_pcs(raw).values())

    def _within_warp(self, warp: ResidentWarp) -> dict[int, Wait]:
        """For a diverged warp: the lanes that wait for others of it, and the inactive lanes that spin."""
        raw = warp.raw
        if raw.active_mask == raw.valid_mask:
            return {}
        if warp not in self._within:
            pcs = self._source.lane_pcs(raw)
            waits = self._within[warp] = held_lanes(self._source, self._code, warp, pcs)
            spins: dict[int, Wait | None] = {}
            for lane, pc in pcs.items():
                if not raw.active_mask >> lane & 1 and lane not in waits:
                    if pc not in spins:
                        spins[pc] = self._spin(raw._replace(pc=pc, lead_lane=lane))
                    if spin := spins[pc]:
                        waits[lane] = spin._replace(lane=lane)
        return self._within[warp]
