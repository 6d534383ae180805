"""What a polling loop reads, the value there, and the value that would end the loop."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.lane_locations import LaneGroup, LaneLocator
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.waits.lane_reader import LaneReader
from cudainfo.cubin.image import Cubin
from cudainfo.cubin.names import short_name
from cudainfo.cubin.shared_variables import shared_variable_at
from cudainfo.cubin.variables import Variable, variables
from cudainfo.cubin.waiting_loops import reads_others_writes
from cudainfo.errors import SourceError
from cudainfo.model import SHARED_OFFSET_MASK, Unavailable, known, lowest_lane
from cudainfo.model.summary.hangs import Condition, Read
from cudainfo.sass.accesses import Access, access
from cudainfo.sass.cfg import reachable
from cudainfo.sass.defuse import Bank
from cudainfo.sass.instruction import ZERO_REGISTER, Op
from cudainfo.sass.loop_values import BEFORE_LOOP, LoopValues
from cudainfo.sass.loops import Loop
from cudainfo.sass.opcodes import Space
from cudainfo.support.caching import cached_on_self

_MOST_WARPS, _MOST_READS = 32, 4
_SHARED = Space.SHARED.value
_IN_CALL = Unavailable("the loop calls a function, which may read it or overwrite its address")
_NO_READ = Unavailable("no volatile or atomic read is sure to run in each iteration")
_NO_ADDRESS = Unavailable("the loop computes the address anew in each iteration")


class PollFinder:
    def __init__(self, gpu: Snapshot, locator: LaneLocator) -> None:
        self._gpu, self._locator = gpu, locator

    def of(self, members: Sequence[tuple[ResidentWarp, LaneGroup]]) -> tuple[list[Read] | Unavailable, bool]:
        """Looks at the first and the last lane of warps spread over a group. Also says whether there are more reads."""
        found: dict[object, tuple[ResidentWarp, Read]] = {}
        problem = _NO_ADDRESS
        for warp, lanes in members[:: -(-len(members) // _MOST_WARPS)]:
            for lane in dict.fromkeys((lowest_lane(lanes.mask), lanes.mask.bit_length() - 1)):
                reads = self._of_lane(warp, lanes, lane)
                problem = reads if isinstance(reads, Unavailable) else problem
                for read in known(reads) or ():
                    # Blocks have their own shared memory, which is listed once for each value.
                    key = read.address, read.until, read.value if read.space == _SHARED and read.is_current else None
                    if key not in found or (read.is_certain and not found[key][1].is_certain):
                        found[key] = warp, read
        named = [self.named(warp, read) for warp, read in list(found.values())[:_MOST_READS]]
        return named or problem, len(found) > len(named)

    def _of_lane(self, warp: ResidentWarp, lanes: LaneGroup, lane: int) -> list[Read] | Unavailable:
        around = self._locator.innermost(warp.raw.device, self._locator.stack_pcs(warp, lane, lanes.pc))
        if around is None or around.depth:
            return _IN_CALL
        values, reads = self._locator.values(around.loop), []
        reader = LaneReader(self._gpu.source, self._gpu.code, warp, lane)
        loads = [(pc, load) for pc, load in self._loads(around.loop) if values.runs(pc, reader)]
        for pc, load in loads:
            if (address := values.address(pc, load, reader)) is not None:
                is_shared = load.space is Space.SHARED
                address &= SHARED_OFFSET_MASK if is_shared else -1
                current = self._in_memory(warp if is_shared else None, address, load.size)
                value, is_certain = current, True
                if current is None:
                    value, is_certain = self._last_read(warp, lane, lanes.pc, values, pc, load.size)
                until = values.exit_condition(pc, reader) if load.size == 4 else None
                space, condition = _SHARED if is_shared else Space.GLOBAL.value, until and Condition(*until)
                reads.append(Read(space, address, load.size, value, current is not None, is_certain, condition))
        if reads:
            return reads
        has_call = any(each.op is Op.CALL for each in around.loop.instructions)
        return _IN_CALL if has_call else _NO_ADDRESS if loads else _NO_READ

    @cached_on_self
    def _loads(self, loop: Loop) -> list[tuple[int, Access]]:
        """Those of every iteration. The registers of one that a lane skips need not hold an address."""
        cfg, found = loop.cfg, []
        for pc in sorted(loop.body):
            load = cfg.at(pc)
            if (reads_others_writes(load) or load.opcode.name == "LDS") and load.destination != ZERO_REGISTER:
                others = loop.body - {pc}
                is_avoidable = pc != loop.head and loop.head in reachable(
                    loop.head, cfg.successors, others.__contains__
                )
                if not is_avoidable and (decoded := access(load)):
                    found.append((pc, decoded))
        return found

    @cached_on_self
    def _in_memory(self, sharer: ResidentWarp | None, address: int, size: int) -> int | None:
        data, source = None, self._gpu.source
        with suppress(SourceError):
            data = source.shared_memory(sharer.raw, address, size) if sharer else source.global_memory(address, size)
        return int.from_bytes(data, "little") if data and len(data) == size else None

    def _last_read(
        self, warp: ResidentWarp, lane: int, now: int, values: LoopValues, pc: int, size: int
    ) -> tuple[int | None, bool]:
        """None for a lane that has overwritten the result. One that sleeps usually stands just before the load."""
        first = values.loop.cfg.at(pc).destination
        numbers = range(first, first + max(1, size // 4))
        definitions = values.definitions(now, Bank.R.of(*numbers))
        reader = LaneReader(self._gpu.source, self._gpu.code, warp, lane)
        if {other for other in definitions - {BEFORE_LOOP} if values.runs(other, reader) is not False} != {pc}:
            return None, False
        words = [self._gpu.source.register(warp.raw, lane, number) for number in numbers]
        whole = sum((word or 0) << 32 * at for at, word in enumerate(words))
        return (None, False) if None in words else (whole % (1 << 8 * size), BEFORE_LOOP not in definitions)

    def named(self, warp: ResidentWarp, read: Read) -> Read:
        """Adds the variable or the recorded allocation that has the address."""
        gpu, address = self._gpu, read.address
        kernel = known(gpu.kernel(warp.block.grid))
        if read.space == _SHARED:
            variable = kernel and shared_variable_at(kernel.cubin, kernel.function, address)
        else:
            variable = kernel and _global_variable_at(kernel.cubin, address)
        if variable:
            return read._replace(variable=variable.name, offset=address - variable.address)
        is_recorded = not (read.space == _SHARED or isinstance(gpu.recorded, Unavailable))
        if is_recorded and gpu.addresses.was_allocated(address) and (holder := gpu.addresses.segment(address)):
            return read._replace(offset=holder.offset_of(address), allocation_size=holder.size)
        return read


def _global_variable_at(cubin: Cubin, address: int) -> Variable | None:
    for variable in variables(cubin.elf):
        if 0 <= address - variable.address < variable.size:
            return variable._replace(name=short_name(variable.name))
    return None
