"""Finds a thread that polls a lock word which it took itself, among the threads in lock loops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache, partial

from cudainfo.analysis.arguments import arguments
from cudainfo.analysis.hierarchy import ResidentGrid, ResidentWarp, unflatten
from cudainfo.analysis.lane_locations import LaneGroup, LaneLocator
from cudainfo.analysis.launch_constants import LaunchConstants
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.stacks import stack_at, user_frames
from cudainfo.cubin.program import Program, program_of
from cudainfo.diagnosis.summary.frames import code_frames
from cudainfo.diagnosis.summary.polls import PollFinder
from cudainfo.diagnosis.summary.row_queries import in_blocks, rows_where
from cudainfo.emulator.inputs import constants_of
from cudainfo.emulator.locks import LockReplay, Retaken
from cudainfo.emulator.warp import WarpEmulator
from cudainfo.model import SHARED_OFFSET_MASK, WARP_SIZE, Unavailable, known, lanes_of
from cudainfo.model.assumptions import Assumption
from cudainfo.model.summary.hangs import Read, Relock, ThreadGroup
from cudainfo.sass.opcodes import Space
from cudainfo.support.caching import cached_on_self
from cudainfo.support.grouping import grouped

_MOST_STEPS, _MOST_STEPS_OF_WARP = 40_000, 4_000
"""The emulator takes about a second for the first."""
_STEPS_FOR_READING, _STEPS_FOR_LIVE_READING = 1, 40
"""What it costs to read a lane's registers or its call stack."""
_MOST_RELOCKS = 4
_TOO_MANY = Unavailable("they are too many to replay")
_TOO_LONG = Unavailable("the way to the loop is too long to replay")
_NO_ADDRESS = Unavailable("their registers no longer tell which locks they took earlier")


class RelockFinder:
    def __init__(self, gpu: Snapshot, locator: LaneLocator, polls: PollFinder) -> None:
        self._gpu, self._locator, self._polls = gpu, locator, polls
        self._steps, self._reading = _MOST_STEPS, _STEPS_FOR_LIVE_READING if gpu.is_live else _STEPS_FOR_READING

    def examined(
        self, groups: Sequence[tuple[ThreadGroup, Sequence[tuple[ResidentWarp, LaneGroup]]]]
    ) -> list[ThreadGroup]:
        """Stops at the first warp that has such a thread."""
        found = [group for group, _ in groups]
        members = grouped(((at, warp), lanes) for at, (_, some) in enumerate(groups) for warp, lanes in some)
        open_groups = set(range(len(groups)))
        # The neighbours of a thread that is stuck by itself have mostly gone on.
        for at, warp in sorted(members, key=lambda key: sum(lanes.mask.bit_count() for lanes in members[key])):
            relocks = self._of_warp(warp, members[at, warp]) if at in open_groups else []
            if relocks is None:
                open_groups.remove(at)
            elif relocks:
                found[at] = found[at]._replace(relocks=relocks)
                if not isinstance(relocks, Unavailable):
                    return [_without_other_words(group, relocks) for group in found]
        return found

    @cached_on_self
    def _launch(self, grid: ResidentGrid) -> tuple[Program, LaunchConstants, int] | Unavailable:
        if isinstance(kernel := self._gpu.kernel(grid), Unavailable):
            return kernel
        if isinstance(program := program_of(kernel.cubin, kernel.function), Unavailable):
            return program
        return program, constants_of(self._gpu, grid, kernel.cubin, None), kernel.pc

    def _of_warp(self, warp: ResidentWarp, groups: list[LaneGroup]) -> list[Relock] | Unavailable | None:
        """None if the loop waits for no lock."""
        if self._steps <= 0:
            return _TOO_MANY
        if isinstance(launch := self._launch(warp.block.grid), Unavailable):
            return launch
        (program, constants, start), registers = launch, cache(partial(self._registers, warp))
        # Lanes at one PC can have come through different calls.
        stacks = {lane: self._locator.stack_pcs(warp, lane, each.pc) for each in groups for lane in lanes_of(each.mask)}
        self._steps -= self._reading * sum(len(stack) > 1 for stack in stacks.values())
        loops = {stack: len(self._locator.enclosing_loops(warp.raw.device, stack)) for stack in set(stacks.values())}
        in_outer_loop = sum(1 << lane for lane, stack in stacks.items() if loops[stack] > 1)

        def replayed(some: Mapping[int, tuple[int, ...]], has_odd_owner: bool = False) -> LockReplay:
            emulator = WarpEmulator(program, constants, warp.block.idx, warp.index)
            replay = LockReplay(emulator, some, registers, in_outer_loop, has_odd_owner)
            replay.go(start, _MOST_STEPS_OF_WARP)
            self._steps -= replay.steps
            return replay

        first = replayed(stacks)
        if first.without_lock.bit_count() == len(stacks):
            return None
        if not (found := first.found[:_MOST_RELOCKS]):
            return _TOO_LONG if first.at or first.lost else _NO_ADDRESS if first.has_unknown_address else []
        again = replayed({each.lane: stacks[each.lane] for each in found}, has_odd_owner=True).found
        return [self._relock(warp, each, each in again) for each in found]

    def _registers(self, warp: ResidentWarp, lane: int) -> dict[str, int]:
        self._steps -= self._reading
        return {f"R{number}": value for number, value in enumerate(self._gpu.source.registers(warp.raw, lane) or ())}

    def _relock(self, warp: ResidentWarp, found: Retaken, is_confirmed: bool) -> Relock:
        gpu, grid, flat = self._gpu, warp.block.grid, warp.index * WARP_SIZE + found.lane
        address = found.address & SHARED_OFFSET_MASK if found.space is Space.SHARED else found.address
        word = self._polls.named(warp, Read(found.space.value, address, found.size, None, False, False, None))
        if word.allocation_size and word.offset is not None:
            whole = (each for each in known(arguments(gpu, grid, False)) or () if each.is_whole)
            if start := next((each for each in whole if each.value == address - word.offset), None):
                word = word._replace(argument=start.parameter.number, argument_name=start.name)
        assumptions = found.assumptions if is_confirmed else {*found.assumptions, Assumption.LOCK_TAKEN}
        return Relock(
            block=warp.block.idx,
            thread=unflatten(flat, grid.raw.block_dim),
            word=word,
            taken_at=code_frames(user_frames(stack_at(gpu.code, warp.raw.device, found.taken_at))),
            waits_at=code_frames(user_frames(stack_at(gpu.code, warp.raw.device, found.waits_at))),
            assumptions=[each for each in Assumption if each in assumptions],
            rows=rows_where("lanes", in_blocks(gpu, [warp.block]), f"FlatThreadIdx == {flat}"),
        )


def _without_other_words(group: ThreadGroup, relocks: Sequence[Relock]) -> ThreadGroup:
    """A few of the many words that other threads poll say nothing once the cause is known."""
    group = group._replace(relocks=known(group.relocks) or ())
    if not group.reads_more or isinstance(group.reads, Unavailable):
        return group
    words = {each.word.address for each in relocks}
    return group._replace(reads=[read for read in group.reads if read.address in words])
