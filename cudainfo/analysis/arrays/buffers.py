"""The memory that an address or a name leads to: its type, where it ends, and its bytes."""

from __future__ import annotations

import re
from functools import cached_property

from cudainfo.analysis.coordinates import Coordinates, find_lane
from cudainfo.analysis.memory.expressions import Pointer
from cudainfo.analysis.memory.ranges import MemoryRange
from cudainfo.analysis.memory.shapes import Subscript
from cudainfo.analysis.memory.value_types import Type, tensor_type
from cudainfo.analysis.reading import read_global, read_shared
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.shared_variables import shared_variable_at
from cudainfo.errors import Unavailable, UsageError
from cudainfo.model import SHARED_OFFSET_MASK, known
from cudainfo.model.host_stacks import PythonSite
from cudainfo.model.recorded import Tensor

_MORE_THAN_ANY_SHARED = 1 << 20
_SEGMENT_UNIT = 2 << 20
"""PyTorch's segments are multiples of it."""


class Buffer:
    def __init__(self, gpu: Snapshot, address: int, is_shared: bool, place: Coordinates) -> None:
        """`address` may be a Pointer."""
        self.gpu, self.is_shared, self._place = gpu, is_shared, place
        self.address = int(address) & SHARED_OFFSET_MASK if is_shared else int(address)
        self.is_named = isinstance(address, Pointer)
        self._pointer = address if isinstance(address, Pointer) else Pointer(address)
        self.dimensions, self.step = self._pointer.dimensions, self._pointer.step
        self._is_global = not is_shared and self._pointer.contents is None
        self.subscripts: list[Subscript] = []
        """Those that followed its name. They have a meaning only once the type and the shape are settled."""

    @cached_property
    def _holder(self) -> MemoryRange | None:
        return (self._pointer.holder or self.gpu.addresses.holder(self.address)) if self._is_global else None

    @property
    def tensor(self) -> Tensor | None:
        return self._holder and self._holder.tensor

    @property
    def type(self) -> Type | None:
        """A declared type goes first, since a kernel may read a tensor's bytes as another type."""
        return self._pointer.type or tensor_type(self.tensor)

    @cached_property
    def declared_size(self) -> int | None:
        """The bytes to the end of the variable that a name leads into."""
        if self._pointer.size is None and self.is_named and self.is_shared and self.gpu.warps:
            kernel = self.gpu.kernel(find_lane(self.gpu, self._place)[0].block.grid)
            if not isinstance(kernel, Unavailable):
                variable = shared_variable_at(kernel.cubin, kernel.function, self.address)
                return variable and variable.address + variable.size - self.address
        return self._pointer.size

    @cached_property
    def size(self) -> int | None:
        """The bytes to the end of the variable, the tensor, the allocation or the block's shared memory."""
        if self.declared_size is not None:
            return self.declared_size
        if self.is_shared:
            return len(self._contents)
        return self._holder.size - (self._holder.offset_of(self.address) or 0) if self._holder else None

    @property
    def extent(self) -> str:
        """What `size` reaches the end of."""
        other = "block's shared memory" if self.is_shared else "tensor" if self.tensor else "allocation"
        return "variable" if self.declared_size else other

    @property
    def end_note(self) -> str:
        return f"The {self.extent} ends at {self.address + (self.size or 0):#x}; what follows is not part of it."

    def without_end(self, remedy: str) -> UsageError:
        """The error for a request that needs `size`. An address that cannot be read raises its own."""
        self.read(1)
        remedy += ", or make the dump with `cudainfo run`, which records the allocations"
        return UsageError(f"No allocation is known at {self.address:#x} to give an end", remedy)

    @property
    def may_be_segment(self) -> bool:
        """Whether its end is that of an allocation which a caching allocator may have split among several arrays."""
        holder, recorded = self._holder, known(self.gpu.recorded)
        if not (holder and recorded) or holder.name or self.extent != "allocation":
            return False
        stacks = recorded.record.stacks
        if not (sites := stacks.sites_of(holder.allocated_from or 0) if stacks else []):
            return holder.size % _SEGMENT_UNIT == 0
        return any(isinstance(site, PythonSite) or re.search(r"lib(c10|torch|rmm)|xla", site.path) for site in sites)

    def read(self, size: int, least: int | None = None, address: int | None = None) -> tuple[bytes, list[str]]:
        """Returns what is there, with notes. Only the first `least` bytes may lie past the allocation's end."""
        if (contents := self._pointer.contents) is not None:
            return contents[:size], [f"Only its {len(contents):,} bytes can be read."] if size > len(contents) else []
        address = self.address if address is None else address
        if self.is_shared:
            data, notes = read_shared(self.gpu, self._place, address, size)
            return data, [*notes, self.end_note] if len(data) > (self.declared_size or size) else notes
        return read_global(self.gpu, address, size, size if least is None else least, self._holder)

    @cached_property
    def _contents(self) -> bytes:
        return self.read(_MORE_THAN_ANY_SHARED)[0]

    def bytes_at(self, address: int, size: int) -> bytes:
        """Shorter where memory cannot be read."""
        if self._is_global:
            return self.gpu.source.global_memory(address, size)
        return self._contents[address - self.address :][:size]

    def gaps(self) -> list[range]:
        """The addresses of its tensor or allocation that a dump lacks, if it has any of them."""
        if (holder := self._holder) is None:
            return []
        start = at = self.address - (holder.offset_of(self.address) or 0)
        end, found = start + holder.size, []
        for address, size, _ in self.gpu.source.regions():
            if address < end and address + size > at:
                found.append(range(at, address))
                at = address + size
        return [gap for gap in (*found, range(at, end)) if gap] if found else []
