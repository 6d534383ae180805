"""Searches the lanes' live registers for a floating-point value."""

from __future__ import annotations

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from cudainfo.analysis.arrays.bit_ranges import BitRanges
from cudainfo.analysis.code import is_own
from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.memory.value_types import TYPES, Type
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.elf import FunctionSymbol
from cudainfo.cubin.image import Cubin, Frame
from cudainfo.cubin.live_floats import FloatFlow, LiveFloat, Stack, Writer
from cudainfo.cubin.program import program_of
from cudainfo.model import Unavailable, lanes_of
from cudainfo.sass.defuse import Bank
from cudainfo.support.caching import cached_on_self
from cudainfo.support.grouping import grouped

_UNREACHED = Unavailable("no path that cudainfo can follow leads to the PC")
_NO_REGISTERS = Unavailable("the registers cannot be read")


class Site(NamedTuple):
    """A call stack, with the floats that its lanes hold."""

    flow: FloatFlow
    stack: Stack
    floats: dict[tuple[str, bool], list[LiveFloat]]
    """By their type, and whether they are in uniform registers."""
    registers: range
    """The general registers that must be read."""


class Found(NamedTuple):
    """A register that has the value in some lanes of a warp."""

    warp: ResidentWarp
    lanes: int
    site: Site
    held: LiveFloat
    bits: bytes
    """In the first of the lanes."""

    def writers(self) -> list[Writer]:
        """Those that would have written another constant are left out."""
        start = 2 * (self.held.half or 0)

        def may_be_it(writer: Writer) -> bool:
            return writer.constant is None or writer.constant.to_bytes(4, "little")[start:].startswith(self.bits[-4:])

        writers = self.site.flow.writers(self.site.stack, self.held.register, self.held.guard is not None)
        return list(filter(may_be_it, writers))

    def frame_of(self, gpu: Snapshot, writer: Writer) -> Frame | Unavailable:
        """The user's line, also for an instruction of the toolkit's headers or the compiler's helpers."""
        frames = [gpu.code.own_inlined_frame(self.warp.raw.device, pc) for pc in writer.stack]
        return next((frame for frame in frames if isinstance(frame, Frame) and is_own(frame)), frames[0])


@cached_on_self
def _flow(cubin: Cubin, function: FunctionSymbol) -> FloatFlow | Unavailable:
    program = program_of(cubin, function)
    return program if isinstance(program, Unavailable) else FloatFlow(program)


class FloatSearch:
    def __init__(self, gpu: Snapshot, wanted: Callable[[Type], Sequence[BitRanges]], is_finite: bool) -> None:
        """`wanted` gives the bits of each value that is looked for. The high word of a double tells if it is finite."""
        self._gpu, self._wanted, self._is_finite = gpu, wanted, is_finite
        self.searched = 0
        """The number of floats."""
        self.passed_over = Counter[Unavailable]()
        """The number of threads, by reason."""
        self.lacks_uniform = False

    def in_warp(self, warp: ResidentWarp) -> list[Found]:
        found: list[Found] = []
        for stack, lanes in self._by_stack(warp).items():
            site = self._site(warp.raw.device, stack)
            if isinstance(site, Unavailable):
                self.passed_over[site] += lanes.bit_count()
                continue
            first, count = site.registers.start, len(site.registers)
            data = self._gpu.source.register_range(warp.raw, lanes, first, count) if count else b""
            if data is None:
                self.passed_over[_NO_REGISTERS] += lanes.bit_count()
                continue
            for (name, is_uniform), floats in site.floats.items():
                if not is_uniform:
                    found += self._among(warp, lanes, site, floats, _gathered(data, site.registers, floats, name))
                elif active := lanes & warp.raw.active_mask:
                    found += (each._replace(lanes=active) for each in self._uniform(warp, site, floats))
        return sorted(found, key=lambda each: (each.held.register, each.held.half or 0))

    def _uniform(self, warp: ResidentWarp, site: Site, floats: list[LiveFloat]) -> Iterator[Found]:
        """They are the warp's, so they are searched as one lane's."""
        numbers = {register for each in floats for register in (each.register, each.low) if register}
        registers = range(min(numbers), max(numbers) + 1)
        data = self._gpu.source.uniform_range(warp.raw, registers.start - Bank.UR, len(registers))
        if data is None:
            self.lacks_uniform = True
        else:
            yield from self._among(warp, 1, site, floats, _gathered(data, registers, floats, floats[0].type))

    def _among(
        self, warp: ResidentWarp, lanes: int, site: Site, floats: list[LiveFloat], values: bytes
    ) -> Iterator[Found]:
        kind, width = TYPES[floats[0].type], lanes.bit_count()
        self.searched += width * len(floats)
        for ranges in self._wanted(kind):
            marks, at = ranges.marks(values), 0
            while (at := marks.find(1, at)) >= 0:
                held, start = floats[at // width], at - at % width
                own, mask = marks[start : start + width], lanes
                if 0 in own:
                    mask = sum(mark << lane for lane, mark in zip(lanes_of(lanes), own, strict=True))
                if mask := self._passing(warp, mask, held.guard) if held.guard else mask:
                    first = (start + (lanes & (mask & -mask) - 1).bit_count()) * kind.size
                    yield Found(warp, mask, site, held, values[first : first + kind.size])
                at = start + width

    def _passing(self, warp: ResidentWarp, lanes: int, guard: tuple[int, bool]) -> int:
        predicate = self._gpu.source.predicate
        return sum(1 << lane for lane in lanes_of(lanes) if predicate(warp.raw, lane, guard[0]) == guard[1])

    def _by_stack(self, warp: ResidentWarp) -> dict[Stack, int]:
        """The active lanes are taken to share their calls."""
        raw, found = warp.raw, defaultdict[Stack, int](int)
        groups = [(raw.lead_lane, raw.pc, raw.active_mask)] if raw.active_mask else []
        if others := raw.valid_mask & ~raw.active_mask:
            pcs = self._gpu.source.lane_pcs(raw)
            groups += ((lane, pcs[lane], 1 << lane) for lane in lanes_of(others))
        for lane, pc, lanes in groups:
            calls = self._gpu.code.call_sites(raw, lane, pc)
            found[(pc,) if isinstance(calls, Unavailable) else (pc, *calls)] |= lanes
        return found

    @cached_on_self
    def _site(self, device: int, stack: Stack) -> Site | Unavailable:
        """Callers that are in another module, or beyond what is disassembled at once, are left out."""
        flow = self._flow_at(device, stack[-1])
        floats = flow.at(stack) if isinstance(flow, FloatFlow) and flow.program.text.keys() >= set(stack) else None
        if floats is None or isinstance(flow, Unavailable):
            why = flow if isinstance(flow, Unavailable) else _UNREACHED
            return self._site(device, stack[:-1]) if stack[1:] else why
        if self._is_finite:
            floats = [each for each in floats if each.type != "double" or each.low is not None]
        general = [at for each in floats for at in (each.register, each.low) if at is not None and at < Bank.UR]
        registers = range(min(general), max(general) + 1) if general else range(0)
        return Site(flow, stack, grouped(((each.type, each.register >= Bank.UR), each) for each in floats), registers)

    def _flow_at(self, device: int, pc: int) -> FloatFlow | Unavailable:
        place, cfg = self._gpu.code.place(device, pc), self._gpu.code.cfg(device, pc)
        if isinstance(place, Unavailable):
            return place
        return cfg if isinstance(cfg, Unavailable) else _flow(place.cubin, place.function)


def _gathered(data: bytes, registers: range, floats: list[LiveFloat], name: str) -> bytes:
    """The bits of each of the floats in all lanes, from the lanes' registers. An unknown low word counts as 0."""
    first, count = registers.start, len(registers)
    if TYPES[name].size == 2:
        halves = array("H", data)
        return b"".join(halves[2 * (each.register - first) + (each.half or 0) :: 2 * count] for each in floats)
    words = array("I", data)
    highs = b"".join(words[each.register - first :: count] for each in floats)
    if name == "float":
        return highs
    lows = (bytes(len(data) // count) if each.low is None else words[each.low - first :: count] for each in floats)
    doubles = array("I", highs * 2)
    doubles[::2], doubles[1::2] = array("I", b"".join(lows)), array("I", highs)
    return doubles.tobytes()
