"""Finds who waits for whom in each block, cluster and warp."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cudainfo.analysis.hierarchy import ResidentBlock, ResidentGrid, ResidentWarp
from cudainfo.analysis.lane_locations import LaneGroup, LaneLocation, LaneLocator
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.waits.graph import Edge, WaitGraph, clusters_of
from cudainfo.analysis.waits.lane_reader import LaneReader
from cudainfo.analysis.waits.mbarrier_states import (
    SIZE,
    MbarrierTest,
    holds_only_mbarriers,
    mbarrier_state,
    mbarrier_test,
)
from cudainfo.analysis.waits.warp_syncs import operation_at
from cudainfo.cubin.shared_variables import shared_variable_at
from cudainfo.diagnosis.summary.register_pools import register_request
from cudainfo.model import ALL_LANES, Unavailable, known
from cudainfo.model.summary.hangs import Mbarrier, Position, RegisterRequest, WarpSync
from cudainfo.model.waits import SPINS, Barrier, Wait, WaitingOn, WaitKind
from cudainfo.support.caching import cached_on_self
from cudainfo.support.grouping import grouped


class AwaitedMbarrier(NamedTuple):
    test: MbarrierTest | None
    state: Mbarrier | Unavailable
    variable: str | None = None
    """As in `full[1]`."""
    is_in_helper: bool = False
    """Whether the user's innermost frame is only the function with the test, so that its caller says more."""


class WaitFinding(NamedTuple):
    """Lanes at one location that wait for one thing. Which optional fields are set depends on the barrier's kind."""

    waiting_on: WaitingOn
    location: LaneLocation
    warps: list[ResidentWarp]
    blocks: Sequence[ResidentBlock]
    edge: Edge | None = None
    threads: int | None = None
    """How many a block barrier waits for; 0 for the whole block."""
    mbarrier: AwaitedMbarrier | None = None
    sync: WarpSync | None = None
    lanes: int = ALL_LANES
    """Tells apart the waits of one warp that share a line."""
    registers: RegisterRequest | None = None


def waits_for_own_warp(lanes: LaneGroup) -> bool:
    return isinstance(lanes.wait, Wait) and lanes.wait.kind is WaitKind.WARP


def position_of(location: LaneLocation, is_in_helper: bool = False) -> Position:
    """With `is_in_helper`, the position is that of the innermost frame's caller."""
    on = location.waiting_on
    # Which instruction a wait is at differs between copies of one line.
    on = on._replace(barrier=on.barrier._replace(id=None)) if on and on.barrier.kind is not WaitKind.BLOCK else on
    if not location.frames:
        return Position(location.activity, on, None, None)
    frame, helper = (location.frames[1], location.frames[0].function) if is_in_helper else (location.frames[0], None)
    return Position(location.activity, on, frame.location, frame.function if frame.offset is None else None, helper)


def lanes_in(locator: LaneLocator, wait: WaitFinding) -> Iterator[tuple[ResidentWarp, LaneGroup]]:
    members = ((warp, lanes) for warp in wait.warps for lanes in locator.groups(warp))
    return ((warp, lanes) for warp, lanes in members if lanes.location is wait.location and lanes.mask & wait.lanes)


class WaitFinder:
    def __init__(self, gpu: Snapshot, locator: LaneLocator) -> None:
        self._gpu, self._locator = gpu, locator
        arrivals: dict[ResidentWarp, Barrier] = {}
        for warp in gpu.warps:
            for _, _, location, _ in locator.groups(warp):
                if (on := location.waiting_on) and on.barrier.kind in (WaitKind.BLOCK, WaitKind.CLUSTER):
                    arrivals[warp] = on.barrier
        self._graph = WaitGraph(arrivals)

    def in_grid(self, grid: ResidentGrid) -> Iterator[WaitFinding]:
        for block in grid.blocks:
            for found in self._by_location([block]):
                first, kind = found.warps[0], found.waiting_on.barrier.kind
                if kind is WaitKind.BLOCK:
                    threads = self._gpu.waits.barrier_operands(first, self._lanes(first, found)[1]).threads
                    yield found._replace(edge=self._graph.edge(first), threads=threads)
                elif kind is WaitKind.MBARRIER:
                    yield from self._by_mbarrier(found)
                elif kind is WaitKind.REGISTERS:
                    yield found._replace(registers=register_request(self._gpu, first, self._lanes(first, found)[1]))
                elif kind in SPINS or kind is WaitKind.EARLIER_GRID:
                    yield found
            yield from self._within_warps(block)
        for blocks in clusters_of(grid).values():
            for found in self._by_location(blocks):
                if found.waiting_on.barrier.kind is WaitKind.CLUSTER:
                    yield found._replace(edge=self._graph.edge(found.warps[0]))

    def _by_location(self, blocks: Sequence[ResidentBlock]) -> list[WaitFinding]:
        waiters: dict[LaneLocation, dict[ResidentWarp, None]] = defaultdict(dict)
        for block in blocks:
            for warp in block.warps:
                for lanes in self._locator.groups(warp):
                    waiters[lanes.location][warp] = None
        return [WaitFinding(at.waiting_on, at, list(warps), blocks) for at, warps in waiters.items() if at.waiting_on]

    def _lanes(self, warp: ResidentWarp, found: WaitFinding) -> tuple[LaneGroup, Wait]:
        groups = (lanes for lanes in self._locator.groups(warp) if lanes.location is found.location)
        return next((lanes, lanes.wait) for lanes in groups if isinstance(lanes.wait, Wait))

    def _by_mbarrier(self, found: WaitFinding) -> Iterable[WaitFinding]:
        gpu, waiters = self._gpu, defaultdict(list)
        for warp in found.warps:
            lanes, wait = self._lanes(warp, found)
            values = self._locator.spin_values(warp.raw.device, wait.pc, lanes.pc)
            reader = LaneReader(gpu.source, gpu.code, warp, wait.lane)
            waiters[mbarrier_test(values, wait.pc, reader) if values else None].append(warp)
        for test, warps in waiters.items():
            variable = self._variable(warps[0], test.offset) if test else None
            state = mbarrier_state(gpu.source, warps[0].raw, test)
            if isinstance(state, Mbarrier):
                state = state._replace(awaited_parity=test and test.parity, variable=variable)
            is_in_helper = self._is_in_helper(warps[0].raw.device, self._lanes(warps[0], found)[1].pc, found.location)
            yield found._replace(warps=warps, mbarrier=AwaitedMbarrier(test, state, variable, is_in_helper))

    @cached_on_self
    def _is_in_helper(self, device: int, pc: int, location: LaneLocation) -> bool:
        return len(location.frames) > 1 and location.frames[0].frame == self._gpu.code.innermost_frame(device, pc)

    def _variable(self, warp: ResidentWarp, offset: int) -> str | None:
        kernel = known(self._gpu.kernel(warp.block.grid))
        if (variable := kernel and shared_variable_at(kernel.cubin, kernel.function, offset)) is None:
            return None
        if variable.size == SIZE:
            return variable.name
        is_array = holds_only_mbarriers(self._gpu.source, warp, variable.address, variable.size)
        within = offset - variable.address
        return f"{variable.name}[{within // SIZE}]" if is_array else f"{variable.name} + {within}"

    def _within_warps(self, block: ResidentBlock) -> Iterator[WaitFinding]:
        for warp in block.warps:
            if len(groups := self._locator.groups(warp)) > 1:
                waiting = filter(waits_for_own_warp, groups)
                alike = grouped(((each.location, self._operation(warp.raw.device, each.pc)), each) for each in waiting)
                for (at, operation), some in alike.items():
                    masks = (lanes.wait.masks for lanes in some if isinstance(lanes.wait, Wait))
                    sync = WarpSync(operation, tuple(dict.fromkeys(filter(None, masks))))
                    mask = sum(each.mask for each in some)
                    if at.waiting_on:
                        yield WaitFinding(at.waiting_on, at, [warp], [block], sync=sync, lanes=mask)

    @cached_on_self
    def _operation(self, device: int, pc: int) -> str | None:
        return operation_at(self._gpu.code, device, pc)
