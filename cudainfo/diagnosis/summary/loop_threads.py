"""Looks closer at the threads in loops: names them where they are few, and has the lock loops among them replayed."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from math import prod
from typing import TYPE_CHECKING

from cudainfo.analysis.hierarchy import ResidentWarp, unflatten
from cudainfo.analysis.lane_locations import EnclosingLoop, LaneGroup, LaneLocator
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.waits.lane_reader import LaneReader
from cudainfo.cubin.calls import Calls
from cudainfo.diagnosis.summary.polls import PollFinder
from cudainfo.model import WARP_SIZE, Unavailable, known, lanes_of, lowest_lane
from cudainfo.model.summary.hangs import LoopThread, LoopValue, NumberType, ThreadGroup
from cudainfo.model.waits import Activity
from cudainfo.sass.instruction import Op, Register
from cudainfo.support.caching import cached_on_self

if TYPE_CHECKING:
    from cudainfo.cubin.loop_inputs import LoopInput, LoopSlice

Members = list[tuple[ResidentWarp, LaneGroup]]
_MOST_GROUPS, _MOST_THREADS, _MOST_VALUES = 2, 3, 6
_FEW = WARP_SIZE
_RARE = 100
"""More threads still count as few if they are scattered over warps, and at most one in so many of those launched."""
_LONGEST_LOOP = 4000
_TOO_LONG = Unavailable(f"the loop has more than {_LONGEST_LOOP:,} instructions")
_NO_REGISTERS = Unavailable("its registers cannot be read")
_FORMATS = {NumberType.INT32: "<i", NumberType.INT64: "<q", NumberType.FLOAT: "<f", NumberType.DOUBLE: "<d"}


class LoopExaminer:
    def __init__(self, gpu: Snapshot, locator: LaneLocator, polls: PollFinder, with_instructions: bool) -> None:
        self._gpu, self._locator, self._polls, self._with_instructions = gpu, locator, polls, with_instructions

    def examined(self, groups: Sequence[tuple[ThreadGroup, Members]]) -> list[ThreadGroup]:
        found, in_loop = [group for group, _ in groups], Counter[object]()
        # Threads in different inner loops of one outer loop do not stand apart from each other.
        for group, _ in groups:
            in_loop[_outermost(group)] += group.lanes if group.activity is not Activity.RUNNING else 0
        loops = [at for at, group in enumerate(found) if group.activity in (Activity.POLLING, Activity.LOOPING)]
        few = [at for at in loops if _are_few(in_loop[_outermost(found[at])], *groups[at])]
        for at in few[:_MOST_GROUPS]:
            found[at] = found[at]._replace(threads=self._threads(*groups[at]))
        locks = [at for at in loops if found[at].activity is Activity.POLLING and self._swaps(groups[at][1])]
        if locks and self._with_instructions:
            # Few hangs have a lock, and the others do without the emulator's modules.
            from cudainfo.diagnosis.summary.relocks import RelockFinder

            finder = RelockFinder(self._gpu, self._locator, self._polls)
            for at, group in zip(locks, finder.examined([(found[at], groups[at][1]) for at in locks]), strict=True):
                found[at] = group
        return found

    def _threads(self, group: ThreadGroup, members: Members) -> list[LoopThread]:
        # What a polling loop reads says more than its registers do, unless it retries an update.
        is_update = not any(read.until for read in known(group.reads) or ()) and self._swaps(members, in_calls=False)
        with_values = self._with_instructions and (group.activity is Activity.LOOPING or is_update)
        threads = []
        each_lane = ((warp, lane, lanes.pc) for warp, lanes in members for lane in lanes_of(lanes.mask))
        for warp, lane, pc in islice(each_lane, _MOST_THREADS):
            index = unflatten(warp.index * WARP_SIZE + lane, warp.block.grid.raw.block_dim)
            values, has_more = self._values(warp, lane, pc) if with_values else ([], False)
            if group.activity is Activity.POLLING and not any(value.changes for value in known(values) or ()):
                values, has_more = [], False
            threads.append(LoopThread(warp.block.idx, index, values, has_more))
        return threads

    def _swaps(self, members: Members, in_calls: bool = True) -> bool:
        """Whether the group's loop has a compare-and-swap or an exchange."""
        warp, lanes = members[0]
        stack = self._locator.stack_pcs(warp, lowest_lane(lanes.mask), lanes.pc)
        if (around := self._locator.innermost(warp.raw.device, stack)) is None:
            return False
        cfg, code = around.loop.cfg, list(around.loop.instructions)
        for pc in around.loop.body.intersection(cfg.pcs_of(Op.CALL)) if in_calls else ():
            calls = Calls(around.code.cubin)
            for callee in calls.targets(around.code.function, cfg, pc):
                code += (each.at(at) for _, each in calls.reached_from(callee) for at in each.pcs_of(Op.OTHER))
        return any(instruction.may_take_lock for instruction in code)

    def _values(self, warp: ResidentWarp, lane: int, pc: int) -> tuple[list[LoopValue] | Unavailable, bool]:
        stack = self._locator.stack_pcs(warp, lane, pc)
        loops = self._locator.enclosing_loops(warp.raw.device, stack)
        if not loops:
            return [], False
        depth = loops[0].depth
        found = self._slice(*(around for around in reversed(loops) if around.depth == depth))
        if isinstance(found, Unavailable):
            return found, False
        inputs, is_all = found.at(stack[depth], is_in_call=depth > 0)
        reader = LaneReader(self._gpu.source, self._gpu.code, warp, lane)
        values = [value for each in inputs[:_MOST_VALUES] if (value := _read(each, reader))]
        return _NO_REGISTERS if inputs and not values else values, not is_all or len(values) < len(inputs)

    @cached_on_self
    def _slice(self, *loops: EnclosingLoop) -> LoopSlice | Unavailable:
        from cudainfo.cubin.loop_inputs import LoopSlice
        from cudainfo.cubin.program import program_of

        if not (short := [around.loop for around in loops if len(around.loop.body) <= _LONGEST_LOOP]):
            return _TOO_LONG
        program = program_of(loops[0].code.cubin, loops[0].code.function)
        if not isinstance(program, Unavailable) and not short[0].body <= program.text.keys():
            return Unavailable("nvdisasm printed only part of the loop")
        return program if isinstance(program, Unavailable) else LoopSlice(program, short)


def _outermost(group: ThreadGroup) -> object:
    return group.full_name, group.outer_loop or tuple(group.stack)


def _are_few(count: int, group: ThreadGroup, members: Members) -> bool:
    grid = members[0][0].block.grid.raw
    is_scattered = group.activity is Activity.LOOPING and count <= 2 * group.warps and count <= 2 * group.lanes
    if is_scattered and count * _RARE <= prod((*grid.grid_dim, *grid.block_dim)):
        return True
    return count <= (_FEW if group.activity is Activity.LOOPING else _MOST_THREADS)


def _read(wanted: LoopInput, reader: LaneReader) -> LoopValue | None:
    words = [reader.read(Register(name.rstrip("0123456789"), int(name.lstrip("UR")))) for name in wanted.registers]
    if None in words:
        return None
    data = struct.pack(f"<{len(words)}I", *words)
    value = struct.unpack(form, data)[0] if (form := _FORMATS.get(wanted.type)) else int.from_bytes(data, "little")
    if wanted.type is NumberType.FLOAT:
        from cudainfo.analysis.memory.floats import Float32

        value = Float32(value).shown
    return LoopValue(wanted.registers, wanted.type, value, wanted.changes)
