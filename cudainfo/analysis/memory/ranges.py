"""The known ranges of memory: recorded allocations, modules' variables, and the regions of a dump."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from cudainfo.analysis.recorded import FREED, LIVE, Recorded
from cudainfo.analysis.state import GpuState
from cudainfo.cubin.names import short_name
from cudainfo.cubin.variables import variables
from cudainfo.model import Unavailable
from cudainfo.model.recorded import Allocation, Tensor
from cudainfo.support.intervals import Intervals

REGION = "Region"
_MAP = "cuMemMap"
_MIXED = Unavailable("its mappings are of both device and host memory")
_OF_GRAPH = Unavailable("a graph allocates and frees it as it runs")
_NO_TYPE = Unavailable(
    "a dump does not tell device memory from the host memory that it holds",
    remedy="make the dump with `cudainfo run -- COMMAND`, which keeps a record",
)
_NO_CONTEXT = Unavailable("a dump does not say which context a region belongs to")


class MemoryRange(NamedTuple):
    status: str | Unavailable
    context: int | Unavailable | None
    type: str | Unavailable
    device_pointer: int
    host_pointer: int | Unavailable
    size: int
    api: str | None
    pitch: int | None = None
    freed_by: str | None = None
    name: str | None = None
    """Set only for a module's variable."""
    module: int | None = None
    allocated_from: int | None = None
    """A host stack's number."""
    freed_from: int | None = None
    tensor: Tensor | None = None
    """Set if the range is that of a tensor, which lies within an allocation."""

    @property
    def address(self) -> int:
        return self.device_pointer or (self.host_pointer if isinstance(self.host_pointer, int) else 0)

    @property
    def starts(self) -> list[int]:
        """Its device and its host pointer, as far as it has them."""
        return [start for start in (self.device_pointer, self.host_pointer) if isinstance(start, int) and start]

    def offset_of(self, address: int) -> int | None:
        """Returns the address's offset from the device or the host pointer, or None if it is in neither range."""
        return next((address - start for start in self.starts if 0 <= address - start < self.size), None)


_NO_SEGMENT = MemoryRange(LIVE, None, "Device", 0, 0, 0, None)


def by_address(found: Iterable[MemoryRange]) -> Intervals[MemoryRange]:
    return Intervals((start, start + each.size, each) for each in found for start in each.starts)


def _of_allocation(recorded: Recorded, each: Allocation) -> MemoryRange:
    status = recorded.status(each.life) or LIVE
    return MemoryRange(
        _OF_GRAPH if each.belongs_to_graph and status == LIVE else status,
        each.context,
        each.type,
        each.device_pointer,
        each.host_pointer,
        each.size,
        each.life.made_by,
        each.pitch,
        each.life.ended_by if status == FREED else None,
        allocated_from=each.life.made_from,
        freed_from=each.life.ended_from if status == FREED and each.life.ended_by else None,
    )


def of_tensor(tensor: Tensor, segment: MemoryRange | None, status: str | Unavailable = LIVE) -> MemoryRange:
    return (segment or _NO_SEGMENT)._replace(
        status=status,
        device_pointer=tensor.address,
        host_pointer=tensor.address if segment and segment.host_pointer == segment.device_pointer else 0,
        size=tensor.size,
        allocated_from=tensor.life.made_from,
        freed_from=tensor.life.ended_from if status == FREED else None,
        tensor=tensor,
    )


def allocated(recorded: Recorded | Unavailable) -> list[MemoryRange]:
    if isinstance(recorded, Unavailable):
        return []
    return [_of_allocation(recorded, each) for each in recorded.live(recorded.record.allocations)]


def freed(recorded: Recorded | Unavailable) -> list[MemoryRange]:
    """Returns the freed allocations, most recently freed first."""
    return [] if isinstance(recorded, Unavailable) else [_of_allocation(recorded, each) for each in recorded.freed()]


def joined(recorded: Recorded | Unavailable, are_freed: bool = False) -> list[MemoryRange]:
    """Returns the live or the freed allocations, with adjacent mappings of one reservation as one range.

    An older record has no reservations, so there all of a context's adjacent mappings are joined.
    """
    if isinstance(recorded, Unavailable):
        return []
    allocations = recorded.freed() if are_freed else recorded.live(recorded.record.allocations)
    edges = defaultdict(list)
    for life, address, size in recorded.record.reservations:
        edges[address].append(life)
        edges[address + size].append(life)

    def continues(last: Allocation, piece: Allocation) -> bool:
        times = last.life.made, piece.life.made
        lives = edges.get(piece.device_pointer, ())
        if any(life.made <= time < (life.ended or math.inf) for life in lives for time in times):
            return False
        is_freed_alike = not are_freed or last.life.ended_from == piece.life.ended_from
        return is_freed_alike and (bool(edges) or last.context == piece.context)

    runs: list[list[int]] = []
    by_end: dict[int, list[list[int]]] = defaultdict(list)
    for at, piece in sorted(enumerate(allocations), key=lambda item: item[1].device_pointer):
        if piece.life.made_by != _MAP:
            runs.append([at])
            continue
        before = by_end[piece.device_pointer]
        if run := next((run for run in before if continues(allocations[run[-1]], piece)), []):
            before.remove(run)
        else:
            runs.append(run)
        run.append(at)
        by_end[piece.device_pointer + piece.size].append(run)
    return [_as_one([_of_allocation(recorded, allocations[at]) for at in run]) for run in sorted(runs, key=min)]


def _as_one(pieces: list[MemoryRange]) -> MemoryRange:
    first = pieces[0]
    if len(pieces) == 1:
        return first
    is_of_one_type = all(piece.type == first.type for piece in pieces)
    return first._replace(
        status=next((piece.status for piece in pieces if isinstance(piece.status, Unavailable)), first.status),
        type=first.type if is_of_one_type else _MIXED,
        host_pointer=first.host_pointer if is_of_one_type else 0,
        size=sum(piece.size for piece in pieces),
        allocated_from=first.allocated_from if all(p.allocated_from == first.allocated_from for p in pieces) else None,
    )


def globals_of(gpu: GpuState) -> list[MemoryRange]:
    found = []
    for module, cubin in gpu.code.cubins():
        for name, address, size, is_managed in variables(cubin.elf):
            kind, host = ("Managed", address) if is_managed else ("Device", 0)
            variable = MemoryRange(LIVE, module.context, kind, address, host, size, "module")
            found.append(variable._replace(name=short_name(name), module=module.handle))
    return sorted(found, key=lambda variable: variable.address)


def regions(gpu: GpuState) -> list[MemoryRange]:
    contexts = gpu.source.contexts()
    context = contexts[0].handle if len(contexts) == 1 else _NO_CONTEXT
    return [
        MemoryRange(
            REGION, context, "Managed" if is_managed else _NO_TYPE, at, at if is_managed else _NO_TYPE, size, "region"
        )
        for at, size, is_managed in gpu.source.regions()
    ]
