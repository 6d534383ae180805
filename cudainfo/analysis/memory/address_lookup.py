"""Classifies an address: in or near an allocation, in code, unmapped, and so on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from cudainfo.analysis.code import CodeLocation
from cudainfo.analysis.hierarchy import ResidentGrid
from cudainfo.analysis.memory import ranges
from cudainfo.analysis.memory.ranges import MemoryRange
from cudainfo.analysis.memory.tensors import Tensors
from cudainfo.analysis.recorded import FREED, LIVE, Recorded
from cudainfo.analysis.state import GpuState
from cudainfo.cubin.names import short_name
from cudainfo.model import Unavailable, known
from cudainfo.model.recorded import Tensor
from cudainfo.support.caching import cached_on_self
from cudainfo.support.intervals import Intervals
from cudainfo.support.phrases import counted

_LARGE_PAGE = _NEAR_END = 2 << 20
_NEAR_START = 64 << 10
_NULL_PAGE = 4096
_UNRECORDED = "in no live allocation that is recorded"


class Placement(Enum):
    INSIDE = "inside"
    PAST_THE_END = "past the end"
    BEFORE_THE_START = "before the start"
    FREED = "freed"
    CODE = "code"
    HOST = "host"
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


class HostPlace(NamedTuple):
    name: str
    is_proved: bool


_USUAL_HOST_LAYOUT = {range(0x5500 << 32, 0x5700 << 32): "heap or program", range(0x7FFC << 32, 1 << 47): "stack"}
"""Where x86-64 Linux puts these. Its other mappings lie among the GPU's."""


class AddressLookup:
    def __init__(self, gpu: GpuState, recorded: Recorded | Unavailable) -> None:
        self._recorded = recorded
        self._gpu = gpu
        self.tensors = None if isinstance(recorded, Unavailable) else Tensors(gpu, recorded)

    @cached_property
    def _allocated(self) -> list[MemoryRange]:
        return ranges.joined(self._recorded)

    @cached_property
    def _live(self) -> list[MemoryRange]:
        return [*self._allocated, *ranges.globals_of(self._gpu)]

    @cached_property
    def _allocated_by_address(self) -> Intervals[MemoryRange]:
        return ranges.by_address(self._allocated)

    @cached_property
    def _variables_by_address(self) -> Intervals[MemoryRange]:
        return ranges.by_address(self._live[len(self._allocated) :])

    @cached_property
    def _live_in_order(self) -> Intervals[MemoryRange]:
        return Intervals((each.address, each.address + each.size, each) for each in self._live)

    @cached_property
    def _live_pages(self) -> Intervals[bool]:
        spans = {
            (start // _LARGE_PAGE, (start + each.size - 1) // _LARGE_PAGE + 1, True)
            for each in self._live
            for start in each.starts
        }
        return Intervals(spans)

    def shares_page_with_live(self, address: int) -> bool:
        """The driver maps whole pages, so an address outside an allocation need not fault."""
        return self._is_live_page(address // _LARGE_PAGE)

    @cached_on_self
    def _is_live_page(self, page: int) -> bool:
        return bool(self._live_pages.at(page))

    def on_host(self, address: int) -> HostPlace | None:
        """For an address outside the allocations, which include the host memory that the GPU can use."""
        mappings = None if isinstance(self._recorded, Unavailable) else self._recorded.record.host_mappings
        # The heap may have grown since the mappings were read.
        if found := next(
            (HostPlace(kind, True) for start, end, kind in mappings or () if start <= address < end), None
        ):
            return found
        return next((HostPlace(name, False) for usual, name in _USUAL_HOST_LAYOUT.items() if address in usual), None)

    @cached_property
    def _freed(self) -> Intervals[MemoryRange]:
        return ranges.by_address(ranges.joined(self._recorded, are_freed=True))

    @cached_on_self
    def holder(self, address: int, grid: ResidentGrid | None = None) -> MemoryRange | None:
        """The innermost range: the tensor, or else the allocation. Give the grid that has the address, if one does."""
        block = self._block(int(address), grid)
        return block if block and block.offset_of(address) is not None else self.segment(address)

    def _block(self, address: int, grid: ResidentGrid | None) -> MemoryRange | None:
        """The tensor whose block has the address, provided that its memory is still there."""
        if not self.tensors or not (tensor := self.tensors.at(address, grid)):
            return None
        segment = self.segment(address) or self._freed.first_at(address)
        # With backend:cudaMallocAsync a tensor is a whole allocation, which is freed in its stream, after its kernels.
        if segment and "Async" in (segment.api or "") and self.tensors.is_freed_behind_launches(tensor):
            return ranges.of_tensor(tensor, segment._replace(freed_by=None))
        return ranges.of_tensor(tensor, segment, segment.status) if segment and segment.status != FREED else None

    def tensor_ranges(self, are_freed: bool) -> list[MemoryRange]:
        """The freed tensors, latest first. Or those that resident grids were given, then the live, largest first."""
        if isinstance(recorded := self._recorded, Unavailable) or not self.tensors:
            return []
        statuses = {each: status for each in recorded.record.tensors if (status := recorded.status(each.life))}
        if are_freed:
            found = sorted((each for each in statuses if statuses[each] == FREED), key=lambda t: -(t.life.ended or 0))
        else:
            live = sorted((each for each in statuses if statuses[each] != FREED), key=lambda each: -each.size)
            found = list(dict.fromkeys((*self.tensors.in_use, *live)))
        return [ranges.of_tensor(each, None, statuses.get(each, LIVE)) for each in found]

    def made_at(self, tensor: MemoryRange) -> str | None:
        """As in "train.py:10"."""
        from cudainfo.analysis.host.frames import leading_frame

        recorded = known(self._recorded)
        stack = known(recorded.host.stack(tensor.allocated_from)) if recorded and tensor.allocated_from else None
        return leading_frame(stack).location if stack else None

    def _made(self, tensor: MemoryRange) -> str:
        return f", made at {place}" if (place := self.made_at(tensor)) else ""

    def _describe(self, allocation: MemoryRange) -> str:
        remarks = [] if allocation.name or allocation.tensor or not allocation.api else [allocation.api]
        if isinstance(allocation.status, Unavailable):
            remarks.append(f"perhaps not live, since {allocation.status.reason}")
        remark = f" ({'; '.join(remarks)})" if remarks else ""
        if allocation.tensor:
            return f"the {allocation.tensor.label} at {allocation.address:#x}{self._made(allocation)}{remark}"
        what = f"variable {allocation.name}" if allocation.name else "allocation"
        return f"the {allocation.size:,}-byte {what} at {allocation.address:#x}{remark}"

    def _describe_offset(self, allocation: MemoryRange, offset: int) -> str:
        where = f"{counted(offset, 'byte')} into" if offset else "at the start of"
        return f"{where} {self._describe(allocation)}"

    @cached_on_self
    def segment(self, address: int) -> MemoryRange | None:
        """The allocation or the variable there. This, and not a tensor, says whether the address is mapped."""
        # Reading every module's variables is slow in a framework's dump.
        return self._allocated_by_address.first_at(address) or self._variables_by_address.first_at(address)

    def first_placed(self, address: int, grid: ResidentGrid | None = None) -> Answer | None:
        """The first of `placed`. It spares the search for neighbours where the address is in an allocation."""
        freed = None if self.holder(address, grid) else next(self._in_freed_allocation(address, grid), None)
        return freed or next(iter(self.placed(address, grid)), None)

    def was_allocated(self, address: int) -> bool:
        return bool(self._allocated_by_address.at(address) or self._freed.at(address))

    def placed(self, address: int, grid: ResidentGrid | None = None) -> list[Answer]:
        """Relates the address to known allocations, most relevant first. It can be past one and inside a freed one."""
        if holder := self.holder(address, grid):
            offset = holder.offset_of(address) or 0
            inside = Answer(Placement.INSIDE, self._describe_offset(holder, offset), holder, offset)
            return [inside] if holder.tensor else [inside, *self._between_tensors(int(address), holder, grid)]
        return [*self._in_freed_allocation(address, grid), *self._near_allocations(address)]

    def _between_tensors(self, address: int, segment: MemoryRange, grid: ResidentGrid | None) -> Iterator[Answer]:
        """These follow the segment's answer, since its memory is mapped and no access to it faults."""
        if block := self._block(address, grid):
            yield self._past(block, address)
        elif tensor := self.tensors and self.tensors.freed_before(address, grid):
            yield from self._in_freed(ranges.of_tensor(tensor, segment, FREED), address)

    def of(self, address: int, grid: ResidentGrid | None = None) -> list[Answer]:
        """Returns every classification that applies to the address."""
        is_readable, placed = bool(self._gpu.source.global_memory(address, 1)), self.placed(address, grid)
        if placed and placed[0].placement is Placement.INSIDE:
            return placed if is_readable or self._gpu.is_live else [*placed, Answer(Placement.NOT_DUMPED, "not dumped")]
        if special := self._code_or_window(address):
            return [special]
        is_freed = bool(placed) and placed[0].placement is Placement.FREED
        if not is_freed and not is_readable and (host := self.on_host(address)):
            likely = "" if host.is_proved else "likely "
            return [Answer(Placement.HOST, f"{likely}in the host's {host.name}, and in no allocation of CUDA's")]
        mapping = self._mapping(address, is_readable)
        # Whether a freed address is still mapped makes no difference.
        return placed if is_freed and mapping.placement is Placement.NOT_DUMPED else [*placed, mapping]

    @cached_property
    def _is_full_dump(self) -> bool:
        source = self._gpu.source
        devices = {context.device for context in source.contexts()}
        return bool(devices) and all(source.address_map(device).regions is not None for device in devices)

    def why_unread(self) -> str:
        """Explains why memory that is known to exist cannot be read."""
        if self._gpu.is_live:
            return "cuda-gdb cannot read it"
        if self._is_full_dump:
            return "even a full dump can lack the memory of pools, of the host and of other GPUs"
        return "`cudainfo run --full` dumps global memory"

    def pointee(self, pointer: int, grid: ResidentGrid | None = None) -> str:
        """What a pointer leads to, in a few words."""
        # A range searches for a subclass of int one number at a time.
        answers = self.of(int(pointer), grid) if pointer else []
        if answers[1:] and answers[0].placement is Placement.INSIDE and answers[1].placement is Placement.FREED:
            del answers[0]
        if answers and (allocation := answers[0].allocation) and (offset := answers[0].offset) is not None:
            what = f"variable {allocation.name}" if allocation.name else f"{allocation.size:,}-byte allocation"
            if answers[0].placement in (Placement.INSIDE, Placement.FREED):
                state = "freed " if answers[0].placement is Placement.FREED else ""
                what, made = (allocation.tensor.label, self._made(allocation)) if allocation.tensor else (what, "")
                return f"{state}{what}" + (f" + {offset:,}" if offset else "") + made
        if answers and answers[0].placement is Placement.NOT_DUMPED:
            return "unknown without a record" if isinstance(self._recorded, Unavailable) else "no recorded allocation"
        return answers[0].text.partition(", and ")[0] if answers else "null"

    def in_words(self, address: int, briefly: bool = False) -> str:
        """With `briefly`, which is for an address that faulted, it does not say that the address may be mapped."""
        answers = (briefly and self.placed(address)) or self.of(address)
        if briefly and answers[-1].placement is Placement.NOT_DUMPED:
            return _UNRECORDED
        return ", and ".join(answer.text for answer in answers)

    def _code_or_window(self, address: int) -> Answer | None:
        source = self._gpu.source
        for device in sorted({context.device for context in source.contexts()}):
            if isinstance(place := self._gpu.code.place(device, address), CodeLocation):
                name, offset = short_name(place.function.name), address - place.function.address
                return Answer(Placement.CODE, f"in the code of {name}, at offset {offset:#x}")
            if any(address in window for window in source.address_map(device).windows):
                return Answer(Placement.WINDOW, "in the window of a block's shared or a thread's local memory")
        return None

    def _near_allocations(self, address: int) -> Iterator[Answer]:
        before, after = self._live_in_order.around(address)
        past = None
        if before and (distance := address - before.address - before.size) <= max(_NEAR_END, before.size):
            past = distance
            yield self._past(self._in_use_in(before, max), address)
        if after and (gap := after.address - address) <= _NEAR_START and (past is None or gap < past):
            after = self._in_use_in(after, min)
            gap = after.address - address
            text = f"{counted(gap, 'byte')} before the start of {self._describe(after)}"
            yield Answer(Placement.BEFORE_THE_START, text, after, -gap)

    def _in_use_in(self, segment: MemoryRange, pick: Callable[..., Tensor]) -> MemoryRange:
        """The first or the last of its tensors that a resident grid was given, or else the whole segment."""
        in_use = self.tensors.in_use if self.tensors else {}
        within = [each for each in in_use if segment.offset_of(each.address) is not None]
        return ranges.of_tensor(pick(within, key=lambda each: each.address), segment) if within else segment

    def _past(self, before: MemoryRange, address: int) -> Answer:
        past = address - before.address - before.size
        text = f"{counted(past, 'byte') if past else 'just'} past the end of {self._describe(before)}"
        return Answer(Placement.PAST_THE_END, text, before, address - before.address)

    def _in_freed_allocation(self, address: int, grid: ResidentGrid | None) -> Iterator[Answer]:
        if (freed := self._freed.first_at(address)) is None:
            return
        tensor = self.tensors and (self.tensors.at(int(address), grid) or self.tensors.freed_before(int(address)))
        if tensor and tensor.life.ended and address < tensor.address + tensor.size:
            freed = ranges.of_tensor(tensor, freed, FREED)
        yield from self._in_freed(freed, address)

    def _in_freed(self, freed: MemoryRange, address: int) -> Iterator[Answer]:
        if (offset := freed.offset_of(address)) is not None:
            by = f" by {freed.freed_by}" if freed.freed_by else ""
            what = f"an allocation that was freed{by}"
            if freed.tensor:
                what = f"a freed tensor whose memory was released{by}" if by else "a tensor that was freed"
            yield Answer(Placement.FREED, f"in {what}, {self._describe_offset(freed, offset)}", freed, offset)

    @cached_on_self
    def _are_neighbours_dumped(self, page: int) -> bool:
        same_page = (s for s in self._live if s.address // _LARGE_PAGE <= page <= (s.address + s.size) // _LARGE_PAGE)
        return all(self._gpu.source.global_memory(allocation.address, 1) for allocation in same_page)

    def _mapping(self, address: int, is_readable: bool) -> Answer:
        is_recorded = not isinstance(self._recorded, Unavailable)
        if address < _NULL_PAGE:
            return Answer(Placement.UNMAPPED, "unmapped (a null pointer, or near one)")
        if is_readable:
            return Answer(
                Placement.MAPPED, f"in mapped memory, but {_UNRECORDED}" if is_recorded else "in mapped memory"
            )
        if self._gpu.is_live:
            return Answer(Placement.UNMAPPED, "unmapped on the GPU")
        prefix = f"{_UNRECORDED}, and " if is_recorded else ""
        if not self._is_full_dump:
            return Answer(
                Placement.NOT_DUMPED, f"{prefix}not dumped (this dump lacks global memory, so it may be mapped or not)"
            )
        if not self._are_neighbours_dumped(address // _LARGE_PAGE):
            return Answer(Placement.NOT_DUMPED, f"{prefix}not dumped (nor is the allocation beside it)")
        if is_recorded:
            return Answer(Placement.UNMAPPED, "unmapped (it is in no recorded allocation, nor in this full dump)")
        return Answer(
            Placement.UNMAPPED, "unmapped, unless it is in a pool or on the host or another GPU, which a dump can lack"
        )
