"""Says where an address falls."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from cudainfo.analysis.code import CodeLocation
from cudainfo.analysis.memory import ranges
from cudainfo.analysis.memory.ranges import MemoryRange
from cudainfo.analysis.recorded import Recorded
from cudainfo.analysis.state import GpuState
from cudainfo.cubin.names import short_name
from cudainfo.model import Unavailable
from cudainfo.support.phrases import counted

_LARGE_PAGE = _NEAR_END = 2 << 20
_NEAR_START = 64 << 10
_NULL_PAGE = 4096


class Placement(Enum):
    INSIDE = "inside"
    PAST_THE_END = "past the end"
    BEFORE_THE_START = "before the start"
    FREED = "freed"
    CODE = "code"
    WINDOW = "window"
    MAPPED = "mapped"
    NOT_DUMPED = "not dumped"
    UNMAPPED = "unmapped"
    UNKNOWN = "unknown"


class Answer(NamedTuple):
    placement: Placement
    text: str
    allocation: MemoryRange | None = None
    offset: int | None = None
    """From the allocation's start."""


def _named(allocation: MemoryRange) -> str:
    what = f"variable {allocation.name}" if allocation.name else "allocation"
    remarks = [] if allocation.name or not allocation.api else [allocation.api]
    if isinstance(allocation.status, Unavailable):
        remarks.append(f"perhaps not live, since {allocation.status.reason}")
    remark = f" ({'; '.join(remarks)})" * bool(remarks)
    return f"the {allocation.size:,}-byte {what} at {allocation.address:#x}{remark}"


def _within(allocation: MemoryRange, offset: int) -> str:
    return f"{counted(offset, 'byte')} into {_named(allocation)}" if offset else f"at the start of {_named(allocation)}"


class AddressLookup:
    def __init__(self, gpu: GpuState, recorded: Recorded | Unavailable) -> None:
        self._recorded = recorded
        self._gpu = gpu

    @cached_property
    def _live(self) -> list[MemoryRange]:
        return [*ranges.allocated(self._recorded), *ranges.globals_of(self._gpu)]

    @cached_property
    def _freed(self) -> list[MemoryRange]:
        return ranges.freed(self._recorded)

    def holder(self, address: int) -> MemoryRange | None:
        return next((allocation for allocation in self._live if allocation.offset_of(address) is not None), None)

    def placed(self, address: int) -> list[Answer]:
        """Among the allocations, the most telling first: past the end of one can be in another that was freed."""
        if holder := self.holder(address):
            offset = holder.offset_of(address) or 0
            return [Answer(Placement.INSIDE, _within(holder, offset), holder, offset)]
        return [*self._neighbour(address), *self._former(address)]

    def of(self, address: int) -> list[Answer]:
        """Every answer that holds for the address."""
        is_readable, placed = bool(self._gpu.source.global_memory(address, 1)), self.placed(address)
        if placed and placed[0].placement is Placement.INSIDE:
            return placed if is_readable or self._gpu.is_live else [*placed, Answer(Placement.NOT_DUMPED, "not dumped")]
        special = self._special(address)
        return [special] if special else [*placed, self._mapping(address, is_readable)]

    @cached_property
    def is_full_dump(self) -> bool:
        source = self._gpu.source
        devices = {context.device for context in source.contexts()}
        return bool(devices) and all(source.address_map(device).regions is not None for device in devices)

    def why_unread(self) -> str:
        """Why memory that is known to exist cannot be read."""
        if self._gpu.is_live:
            return "cuda-gdb cannot read it"
        if self.is_full_dump:
            return "even a full dump can lack the memory of pools, of the host and of other GPUs"
        return "`cudainfo run --full` dumps global memory"

    def in_words(self, address: int, briefly: bool = False) -> str:
        """Briefly, it leaves out whether the memory can be read, where there is more to say."""
        return ", and ".join(answer.text for answer in (briefly and self.placed(address)) or self.of(address))

    def _special(self, address: int) -> Answer | None:
        source = self._gpu.source
        for device in sorted({context.device for context in source.contexts()}):
            if isinstance(place := self._gpu.code.place(device, address), CodeLocation):
                offset = address - place.function.address
                return Answer(
                    Placement.CODE, f"in the code of {short_name(place.function.name)}, at offset {offset:#x}"
                )
            if any(address in window for window in source.address_map(device).windows):
                return Answer(Placement.WINDOW, "in the window of a block's shared or a thread's local memory")
        return None

    def _neighbour(self, address: int) -> Iterator[Answer]:
        before = max((s for s in self._live if s.address <= address), key=lambda s: s.address + s.size, default=None)
        after = min((s for s in self._live if s.address > address), key=lambda s: s.address, default=None)
        past = None
        if before and (distance := address - before.address - before.size) <= max(_NEAR_END, before.size):
            past = distance
            how_far = f"{counted(past, 'byte')} past" if past else "just past"
            yield Answer(
                Placement.PAST_THE_END, f"{how_far} the end of {_named(before)}", before, address - before.address
            )
        if after and (short := after.address - address) <= _NEAR_START and (past is None or short < past):
            yield Answer(
                Placement.BEFORE_THE_START,
                f"{counted(short, 'byte')} before the start of {_named(after)}",
                after,
                -short,
            )

    def _former(self, address: int) -> Iterator[Answer]:
        for allocation in self._freed:
            if (offset := allocation.offset_of(address)) is not None:
                by = f" by {allocation.freed_by}" if allocation.freed_by else ""
                text = f"in an allocation that was freed{by}, {_within(allocation, offset)}"
                yield Answer(Placement.FREED, text, allocation, offset)
                return

    def _mapping(self, address: int, is_readable: bool) -> Answer:
        is_recorded = not isinstance(self._recorded, Unavailable)
        if address < _NULL_PAGE:
            return Answer(Placement.UNMAPPED, "unmapped (a null pointer, or near one)")
        if is_readable:
            return Answer(
                Placement.MAPPED, "in mapped memory" + ", but in no live allocation that is recorded" * is_recorded
            )
        if self._gpu.is_live:
            return Answer(Placement.UNMAPPED, "unmapped on the GPU")
        unheld = "in no live allocation that is recorded, and " * is_recorded
        if not self.is_full_dump:
            return Answer(
                Placement.NOT_DUMPED, f"{unheld}not dumped (this dump lacks global memory, so it may be mapped or not)"
            )
        page = address // _LARGE_PAGE
        beside = (s for s in self._live if s.address // _LARGE_PAGE <= page <= (s.address + s.size) // _LARGE_PAGE)
        if not all(self._gpu.source.global_memory(allocation.address, 1) for allocation in beside):
            return Answer(Placement.NOT_DUMPED, f"{unheld}not dumped (nor is the allocation beside it)")
        if is_recorded:
            return Answer(Placement.UNMAPPED, "unmapped (it is in no recorded allocation, nor in this full dump)")
        return Answer(
            Placement.UNMAPPED, "unmapped, unless it is in a pool or on the host or another GPU, which a dump can lack"
        )
