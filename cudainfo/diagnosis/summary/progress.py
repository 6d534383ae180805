"""Compares two states of one process, to tell which warps made no progress between them."""

from __future__ import annotations

from collections import defaultdict
from functools import reduce
from operator import or_
from typing import NamedTuple

from cudainfo.analysis.hierarchy import ResidentGrid, ResidentWarp
from cudainfo.analysis.lane_locations import LaneGroup, LaneLocation, LaneLocator
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.stacks import StackFrame
from cudainfo.diagnosis.summary.row_queries import exactly
from cudainfo.diagnosis.summary.waits import position_of
from cudainfo.errors import UsageError
from cudainfo.model import WarpKey, lowest_lane
from cudainfo.model.summary.hangs import Progress, StalledWarps
from cudainfo.model.waits import SPINS, Activity, Wait
from cudainfo.sass.accesses import access, is_atomic
from cudainfo.sass.dataflow import solve
from cudainfo.sass.defuse import EVERYTHING, GENERAL, Bank, address_registers, may_write, must_write, reads
from cudainfo.sass.instruction import Instruction
from cudainfo.support.caching import cached_on_self
from cudainfo.support.grouping import grouped

_UNIFORM_REGISTERS = 63
_Stalled = dict[tuple[ResidentGrid, LaneLocation], list[ResidentWarp]]


class _WarpState(NamedTuple):
    pcs: frozenset[tuple[int, int]]
    """Lane masks with their PCs. A warp that has not moved can be given another location when its siblings do."""
    locations: frozenset[tuple[int, tuple[StackFrame, ...]]]
    """Lane masks, each with its location."""
    registers: tuple[tuple[int, ...] | None, ...]


class Sample:
    """A copy of the state to compare, because a live GPU cannot be read once the program has resumed."""

    def __init__(self, gpu: Snapshot, locator: LaneLocator | None = None) -> None:
        self._gpu = gpu
        self._locator = locator or LaneLocator(gpu)
        self.time = gpu.source.taken_at()
        self.contexts = set(gpu.source.contexts())
        self.launches = {grid.raw.key: (grid.raw.entry_pc, grid.raw.grid_dim, grid.raw.block_dim) for grid in gpu.grids}
        self.warps: dict[WarpKey, _WarpState] = {warp.key: self._state(warp) for warp in gpu.warps}

    def progress_until(self, gpu: Snapshot, locator: LaneLocator, seconds: float | None) -> Progress:
        later = Sample(gpu, locator)
        common = self.launches.keys() & later.launches.keys()
        if not self.contexts & later.contexts or any(self.launches[key] != later.launches[key] for key in common):
            raise UsageError(
                "The two dumps are not of one process", "compare different processes with `cudainfo triage`"
            )
        stalled: _Stalled = defaultdict(list)
        moved = undecided = 0
        for warp in gpu.warps:
            before, now = self.warps.get(warp.key), later.warps[warp.key]
            if before is None:
                continue
            if before.locations != now.locations and before.pcs != now.pcs:
                moved += 1
            elif before.registers != now.registers or None in now.registers:
                undecided += 1
            else:
                locations = (group.location for group in locator.groups(warp))
                location = min(locations, key=lambda location: location.activity is Activity.WAITING)
                stalled[warp.block.grid, location].append(warp)
        if seconds is None and self.time and later.time:
            seconds = later.time - self.time
        finished, started = self.warps.keys() - later.warps.keys(), later.warps.keys() - self.warps.keys()
        groups = [StalledWarps(len(warps), position_of(at), exactly(gpu, warps)) for (_, at), warps in stalled.items()]
        still = sum(group.warps for group in groups)
        return Progress(seconds, still, undecided, moved, len(finished), len(started), groups)

    def _state(self, warp: ResidentWarp) -> _WarpState:
        by_location = grouped((g.location.outermost or g.location.frames, g) for g in self._locator.groups(warp))
        locations = frozenset((sum(group.mask for group in groups), frames) for frames, groups in by_location.items())
        leads = (min(groups, key=_first_lane) for groups in by_location.values())
        pcs = frozenset((group.mask, group.pc) for group in self._locator.groups(warp))
        return _WarpState(pcs, locations, tuple(self._registers(warp, lead) for lead in sorted(leads, key=_first_lane)))

    def _registers(self, warp: ResidentWarp, group: LaneGroup) -> tuple[int, ...] | None:
        """The first lane's registers and the uniform ones, except a polling loop's counters and timers."""
        source, lane, location = self._gpu.source, _first_lane(group), group.location
        waits_in_loop = isinstance(group.wait, Wait) and (group.wait.kind in SPINS or location.outermost)
        is_polling = location.activity is Activity.POLLING or waits_in_loop
        scratch = self._scratch(warp.raw.device, self._locator.stack_pcs(warp, lane, group.pc)) if is_polling else 0
        general = source.registers(warp.raw, lane)
        uniform = [source.uniform_register(warp.raw, number) for number in range(_UNIFORM_REGISTERS)]
        if general is None or uniform[0] is None:
            return None
        values = (*enumerate(general, Bank.R), *enumerate(uniform, Bank.UR))
        return tuple(0 if scratch >> position & 1 else value or 0 for position, value in values)

    @cached_on_self
    def _scratch(self, device: int, pcs: tuple[int, ...]) -> int:
        """The registers that a polling loop writes, except those that its addresses depend on, which show progress.

        Empty if a call could write anything, or if an atomic may be handing out work.
        """
        around = self._locator.innermost(device, pcs)
        body = around.loop.instructions if around else []
        written = reduce(or_, map(may_write, body), 0)
        if not body or written == EVERYTHING or any(map(is_atomic, body)):
            return 0
        return written & ~_loop_carried_address_inputs(body)


def _loop_carried_address_inputs(body: list[Instruction]) -> int:
    """A backward slice from the loop's addresses, with the body taken as straight-line code that repeats.

    Returns the general registers of the slice that are live between iterations, and the addresses' uniform registers.
    """

    def transfer(index: int, needed: int) -> int:
        instruction = body[index]
        if may_write(instruction) & needed & GENERAL:
            needed = needed & ~(must_write(instruction) & GENERAL) | reads(instruction) & GENERAL
        return needed | address_registers(access(instruction))

    last = len(body) - 1
    return dict(solve([last], lambda index: [(index - 1) % len(body)], transfer))[last]


def _first_lane(group: LaneGroup) -> int:
    return lowest_lane(group.mask)
