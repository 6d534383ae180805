"""Compares two states of one process, to tell which warps got nowhere between them."""

from __future__ import annotations

from collections import defaultdict
from functools import reduce
from operator import or_
from typing import NamedTuple

from cudainfo.analysis.faults.addresses import address_registers
from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.lane_locations import Activity, LaneGroup, LaneLocation, LaneLocator
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.stacks import StackFrame
from cudainfo.analysis.waits.detection import Wait, WaitKind
from cudainfo.cubin import operands
from cudainfo.cubin.writes import EVERYTHING, Registers, may_write
from cudainfo.diagnosis.summary.schema import Progress, Standstill
from cudainfo.diagnosis.summary.signatures import agreeing
from cudainfo.errors import UsageError
from cudainfo.model import WarpKey, lowest_lane
from cudainfo.report.summary.commands import Commands, among
from cudainfo.sass.accesses import access, is_atomic
from cudainfo.sass.instruction import Instruction
from cudainfo.support.phrases import counted

_UNIFORM_REGISTERS = 63


class _Stand(NamedTuple):
    pcs: frozenset[tuple[int, int]]
    """Lane masks with their PCs. A warp that has not moved can be given another place when its siblings do."""
    places: frozenset[tuple[int, tuple[StackFrame, ...]]]
    """Lane masks, each with its place."""
    registers: tuple[tuple[int, ...] | None, ...]


class Sample:
    """What is kept of a state, since a live one cannot be read once the program has run on."""

    def __init__(self, gpu: Snapshot, spots: LaneLocator | None = None) -> None:
        self._gpu = gpu
        self._spots = spots or LaneLocator(gpu)
        self._scratch: dict[tuple[int, ...], Registers] = {}
        self.time = gpu.source.taken_at()
        self.contexts = set(gpu.source.contexts())
        self.launches = {grid.raw.key: (grid.raw.entry_pc, grid.raw.grid_dim, grid.raw.block_dim) for grid in gpu.grids}
        self.stands: dict[WarpKey, _Stand] = {warp.key: self._stand(warp) for warp in gpu.warps}

    def _stand(self, warp: ResidentWarp) -> _Stand:
        by_place: dict[tuple[StackFrame, ...], list[LaneGroup]] = defaultdict(list)
        for part in self._spots.parts(warp):
            by_place[part.spot.outermost or part.spot.steps].append(part)
        places = frozenset((sum(part.mask for part in parts), steps) for steps, parts in by_place.items())
        leads = (min(parts, key=lambda part: lowest_lane(part.mask)) for parts in by_place.values())
        pcs = frozenset((part.mask, part.pc) for part in self._spots.parts(warp))
        return _Stand(pcs, places, tuple(self._registers(warp, part) for part in sorted(leads, key=_first_lane)))

    def _registers(self, warp: ResidentWarp, part: LaneGroup) -> tuple[int, ...] | None:
        """Of the first lane and the whole warp, less those in which a polling loop counts rounds or keeps time."""
        lane = _first_lane(part)
        source, scratch = self._gpu.source, Registers()
        if part.spot.activity is Activity.POLLING or (
            isinstance(part.wait, Wait) and (part.wait.kind is WaitKind.MBARRIER or part.spot.outermost)
        ):
            key = (warp.raw.device, *self._spots.stack_pcs(warp, lane, part.pc))
            if key not in self._scratch:
                self._scratch[key] = self._written_in_loop(key[0], list(key[1:]))
            scratch = self._scratch[key]
        general = source.registers(warp.raw, lane)
        uniform = [source.uniform_register(warp.raw, number) for number in range(_UNIFORM_REGISTERS)]
        if general is None or uniform[0] is None:
            return None
        banks = zip((general, uniform), scratch, strict=False)
        return tuple(
            0 if mask >> number & 1 else value or 0 for bank, mask in banks for number, value in enumerate(bank)
        )

    def _written_in_loop(self, device: int, pcs: list[int]) -> Registers:
        """But not what its addresses are made from, which shows a loop that probes its way on.

        Nothing if a call could write anything, or if an atomic may be handing out work.
        """
        loop = self._spots.innermost(device, pcs)
        instructions = [*map(loop.cfg.at, sorted(loop.cycle.body))] if loop else []
        if any(may_write(instruction) is EVERYTHING or is_atomic(instruction) for instruction in instructions):
            return Registers()
        written = reduce(or_, map(may_write, instructions), Registers())
        addresses = reduce(or_, map(address_registers, filter(None, map(access, instructions))), Registers())
        return Registers(written.general & ~_behind_addresses(instructions), written.uniform & ~addresses.uniform)


def _behind_addresses(loop: list[Instruction]) -> int:
    """The registers that one round hands to the next for its addresses. One that is set anew each time is not."""
    needed, handed_on = 0, -1
    while needed != handed_on:
        handed_on = needed
        for instruction in reversed(loop):
            if may_write(instruction).general & needed:
                needed = needed & ~operands.replaces(instruction) | operands.reads(instruction)
            if found := access(instruction):
                needed |= address_registers(found).general
        needed |= handed_on
    return needed


def _first_lane(part: LaneGroup) -> int:
    return lowest_lane(part.mask)


def progress_since(
    earlier: Sample, gpu: Snapshot, spots: LaneLocator, commands: Commands, seconds: float | None
) -> Progress:
    later = Sample(gpu, spots)
    common = earlier.launches.keys() & later.launches.keys()
    if not earlier.contexts & later.contexts or any(earlier.launches[key] != later.launches[key] for key in common):
        raise UsageError("The two dumps are not of one process", "compare different processes with `cudainfo triage`")
    still: dict[tuple[object, LaneLocation], list[ResidentWarp]] = defaultdict(list)
    moved = undecided = 0
    for warp in gpu.warps:
        before, now = earlier.stands.get(warp.key), later.stands[warp.key]
        if before is None:
            continue
        if before.places != now.places and before.pcs != now.pcs:
            moved += 1
        elif before.registers != now.registers or None in now.registers:
            undecided += 1
        else:
            spot = min((part.spot for part in spots.parts(warp)), key=lambda spot: spot.activity is Activity.WAITING)
            still[warp.block.grid, spot].append(warp)
    if seconds is None and earlier.time and later.time:
        seconds = later.time - earlier.time
    return {
        "seconds": seconds,
        "still": sum(map(len, still.values())),
        "undecided": undecided,
        "moved": moved,
        "finished": len(earlier.stands.keys() - later.stands.keys()),
        "started": len(later.stands.keys() - earlier.stands.keys()),
        "groups": [_standstill(spot, warps, commands) for (_, spot), warps in still.items()],
    }


def _standstill(spot: LaneLocation, warps: list[ResidentWarp], commands: Commands) -> Standstill:
    grid = warps[0].block.grid
    where = f"in {spot.steps[0]}" if spot.steps else "at an unknown place"
    text = f"{counted(len(warps), 'warp')} {agreeing(len(warps), 'is', 'are')} still {where}"
    # The shortest condition that is exact.
    size, chosen = grid.warps_per_block, {(warp.block, warp.index) for warp in warps}
    blocks, indices = {block for block, _ in chosen}, {index for _, index in chosen}
    everyone, pcs = [warp for block in grid.blocks for warp in block.warps], {warp.raw.pc for warp in warps}
    if sum(warp.block in blocks and warp.index in indices for warp in everyone) == len(warps):
        conditions = commands.in_blocks(blocks), among("WarpIndex", indices, range(size))
    elif sum(warp.raw.pc in pcs for warp in everyone) == len(warps):
        conditions = commands.in_grids([grid]), among("PC", pcs, (warp.raw.pc for warp in everyone), "#x")
    else:
        numbers = {block.flat_idx * size + index for block, index in chosen}
        present = (warp.block.flat_idx * size + warp.index for warp in everyone)
        conditions = commands.in_grids([grid]), among(f"FlatBlockIdx * {size} + WarpIndex", numbers, present)
    waiting = f", waiting on {spot.waiting_on}" if spot.waiting_on else ""
    return {"text": text + waiting, "warps": len(warps), "command": commands.page("warps", *conditions)}
