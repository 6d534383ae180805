"""Proves that a wait still holds. A lane that was just let through stands where a waiting one does."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from math import prod

from cudainfo.analysis.code import CodeLocation
from cudainfo.analysis.hierarchy import ResidentGrid, ResidentWarp
from cudainfo.analysis.lane_locations import LaneGroup, LaneLocator
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.waits.graph import Edge
from cudainfo.analysis.waits.lane_reader import LaneReader
from cudainfo.analysis.waits.mbarrier_states import mbarrier_test
from cudainfo.analysis.waits.warp_syncs import next_whole_warp_syncs
from cudainfo.cubin.calls import Calls
from cudainfo.diagnosis.summary.waits import WaitFinding, lanes_in
from cudainfo.model import ALL_LANES, BarrierScope, known, lanes_of, lowest_lane
from cudainfo.model.waits import LaneMasks, Wait, WaitKind
from cudainfo.sass.cfg import Cfg, reachable
from cudainfo.sass.counting import MANY, counts_before
from cudainfo.sass.defuse import Bank, may_write
from cudainfo.sass.instruction import TRUE_PREDICATE, Instruction, Op
from cudainfo.sass.spins import while_tests_fail
from cudainfo.support.caching import cached_on_self


class WaitProofs:
    def __init__(self, gpu: Snapshot, locator: LaneLocator) -> None:
        self._gpu, self._locator = gpu, locator
        self._while_tests_fail = cache(while_tests_fail)
        self.warps_read = 0

    def narrowed(self, wait: WaitFinding) -> WaitFinding | None:
        """None unless it holds. At a cluster barrier, only warps that surely have not arrived are left as absent."""
        members, kind = list(lanes_in(self._locator, wait)), wait.waiting_on.barrier.kind
        if wait.edge and kind is WaitKind.CLUSTER:
            late = [warp for warp in wait.edge.absent if self._is_late_for_cluster(warp, members)]
            return wait._replace(edge=Edge(wait.edge.arrived, late))
        if wait.sync:
            masks = [self._masks_that_hold(*member) for member in members]
            return wait._replace(sync=wait.sync._replace(masks=list(filter(None, masks)))) if all(masks) else None
        if wait.edge:
            holds = self._block_barrier_is_shut(wait, wait.edge.absent, members)
        elif wait.mbarrier:
            self.warps_read += len(wait.warps)
            holds = all(self._spins_on(wait, *member) for member in members)
        else:
            holds = kind is WaitKind.REGISTERS
        return wait if holds else None

    def may_end_by_itself(self, wait: WaitFinding) -> bool:
        """Whether a copy or an arrival that is already under way could complete the mbarrier's phase."""
        if wait.mbarrier is None:
            return False
        state = known(wait.mbarrier.state)
        return not (state and state.pending) or self._arrives_asynchronously(wait.blocks[0].grid)

    @cached_on_self
    def _arrives_asynchronously(self, grid: ResidentGrid) -> bool:
        is_cluster, code = prod(known(grid.raw.cluster_dim) or (1,)) > 1, self._code(grid)
        instructions = (cfg.at(pc) for cfg in code for pc in cfg.pcs_of(Op.OTHER))
        return not code or any(each.arrives_later or (is_cluster and each.may_arrive_remotely) for each in instructions)

    @cached_on_self
    def _code(self, grid: ResidentGrid) -> list[Cfg]:
        kernel = known(self._gpu.kernel(grid))
        return [cfg for _, cfg in Calls(kernel.cubin).reached_from(kernel.function)] if kernel else []

    def _outside_kernel(self, grid: ResidentGrid, kernel: CodeLocation, *ops: Op) -> Iterator[Instruction]:
        pcs = ((cfg, pc) for cfg in self._code(grid) for op in ops for pc in cfg.pcs_of(op))
        return (cfg.at(pc) for cfg, pc in pcs if kernel.cubin.function_at(pc) != kernel.function)

    def _masks_that_hold(self, warp: ResidentWarp, lanes: LaneGroup) -> LaneMasks | None:
        """The lanes without which these cannot go on. None if that is not proved."""
        cfg = known(self._gpu.code.cfg(warp.raw.device, lanes.pc))
        if not (cfg and isinstance(lanes.wait, Wait)):
            return None
        if cfg.at(lanes.pc).op is Op.RECONVERGE:
            return self._beyond_reconvergence(warp, cfg, lanes.pc)
        if not cfg.at(lanes.pc).is_collective:
            return lanes.wait.masks
        # Lanes leave a collective in turns, and those that wait are ready now and then to try it again.
        released = self._gpu.source.released_lanes(warp.raw)
        return None if released is None or released & lanes.mask else lanes.wait.masks

    def _beyond_reconvergence(self, warp: ResidentWarp, cfg: Cfg, pc: int) -> LaneMasks | None:
        """A BSYNC gives way to lanes that wait at a WARPSYNC, whatever its mask, so only the next wait can hold."""
        gates = next_whole_warp_syncs(cfg, pc)
        elsewhere = (lanes for lanes in self._locator.groups(warp) if lanes.pc not in gates)
        needed = sum(lanes.mask for lanes in elsewhere if isinstance(lanes.wait, Wait) and lanes.wait.masks)
        return LaneMasks(ALL_LANES, needed) if gates and needed else None

    def _spins_on(self, wait: WaitFinding, warp: ResidentWarp, lanes: LaneGroup) -> bool:
        """Whether each lane can only go on testing that mbarrier, for a phase that has not ended."""
        source, test = self._gpu.source, wait.mbarrier and wait.mbarrier.test
        if not (wait.mbarrier and test and isinstance(lanes.wait, Wait)) or test.parity is None:
            return False
        values = self._locator.spin_values(warp.raw.device, lanes.wait.pc, lanes.pc)
        if values is None or ((state := known(wait.mbarrier.state)) and state.has_completed):
            return False
        cfg, body = values.loop.cfg, values.loop.body
        tests = body.intersection(cfg.pcs_of(Op.MBARRIER_TEST))
        results = [n for n in range(TRUE_PREDICATE) if any(may_write(cfg.at(pc)) & Bank.P.of(n) for pc in tests)]
        for lane in lanes_of(lanes.mask):
            false = Bank.P.of(*(number for number in results if source.predicate(warp.raw, lane, number) is False))
            reached = self._while_tests_fail(cfg, lanes.pc, false)
            reader = LaneReader(source, self._gpu.code, warp, lane)
            if reached is None or not reached <= body or any(mbarrier_test(values, pc, reader) != test for pc in tests):
                return False
        return True

    def _block_barrier_is_shut(
        self, wait: WaitFinding, absent: list[ResidentWarp], members: list[tuple[ResidentWarp, LaneGroup]]
    ) -> bool:
        """A wait counts as proved where other warps have yet to pass its instruction, or a `__syncthreads()`.

        But they may have opened the barrier from an instruction for a number of threads, or in a called function.
        """
        if all(warp.raw.barrier_scope is BarrierScope.BLOCK for warp, _ in members):
            return True
        sites = {lanes.wait.pc for _, lanes in members if isinstance(lanes.wait, Wait)}
        grid, number = wait.blocks[0].grid, wait.waiting_on.barrier.id
        stacks = {
            self._locator.stack_pcs(warp, lowest_lane(lanes.mask), lanes.pc)
            for warp in absent
            for lanes in self._locator.groups(warp)
        }
        return not any(self._may_have_opened(grid, stack, site, number) for stack in stacks for site in sites)

    @cached_on_self
    def _may_have_opened(self, grid: ResidentGrid, stack: tuple[int, ...], site: int, number: int | None) -> bool:
        def counts(instruction: Instruction) -> bool:
            return instruction.op in (Op.BARRIER, Op.BARRIER_ARRIVE) and instruction.barrier.number in (number, None)

        kernel, cfg = known(self._gpu.kernel(grid)), known(self._gpu.code.cfg(grid.raw.device, stack[-1]))
        if not (kernel and cfg) or kernel.cubin.function_at(stack[-1]) != kernel.function:
            return True
        earlier = [cfg.at(pc) for pc in reachable(stack[-1], cfg.predecessors) - {site}]
        has_called = len(stack) > 1 or any(each.op is Op.CALL for each in earlier)
        if has_called and any(map(counts, self._outside_kernel(grid, kernel, Op.BARRIER, Op.BARRIER_ARRIVE))):
            return True
        return any(counts(each) and (each.guard or each.barrier[:2] != (number, 0)) for each in earlier)

    def _is_late_for_cluster(self, warp: ResidentWarp, waiters: list[tuple[ResidentWarp, LaneGroup]]) -> bool:
        """Whether it has arrived no more often than the waiters have been through a wait before this one."""
        if (found := self._cluster_counts(warp.block.grid)) is None:
            return False
        arrivals, waits = found

        def in_kernel(warp: ResidentWarp, lanes: LaneGroup) -> int:
            return self._locator.stack_pcs(warp, lowest_lane(lanes.mask), lanes.pc)[-1]

        most = max(arrivals.get(in_kernel(warp, lanes), (0, MANY))[1] for lanes in self._locator.groups(warp))
        return most < MANY and all(most <= waits.get(in_kernel(*waiter), (0, 0))[0] for waiter in waiters)

    @cached_on_self
    def _cluster_counts(self, grid: ResidentGrid) -> tuple[dict[int, tuple[int, int]], ...] | None:
        kernel = known(self._gpu.kernel(grid))
        cfg = kernel and known(kernel.cubin.cfg(kernel.function))
        if not (kernel and cfg) or any(map(_arrives_at_cluster, self._outside_kernel(grid, kernel, Op.OTHER))):
            return None
        return tuple(counts_before(cfg, kernel.function.address, is_it) for is_it in (_arrives_at_cluster, _waits))


def _arrives_at_cluster(instruction: Instruction) -> bool:
    return instruction.opcode.name == "UCGABAR_ARV"


def _waits(instruction: Instruction) -> bool:
    return instruction.op is Op.CLUSTER_WAIT
