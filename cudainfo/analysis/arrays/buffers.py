"""The memory that an address or a name leads to: its type, where it ends, and its bytes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from cudainfo.analysis.coordinates import Coordinates, find_lane
from cudainfo.analysis.memory.expressions import Pointer
from cudainfo.analysis.memory.value_types import Type
from cudainfo.analysis.reading import read_global, read_shared
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.shared_variables import shared_variable_at
from cudainfo.errors import Unavailable
from cudainfo.model import SHARED_OFFSET_MASK

_MORE_THAN_ANY_SHARED = 1 << 20


class Buffer:
    def __init__(self, gpu: Snapshot, address: int, is_shared: bool, place: Coordinates) -> None:
        """`address` may be a Pointer."""
        self.gpu, self.is_shared, self._place = gpu, is_shared, place
        self.address = int(address) & SHARED_OFFSET_MASK if is_shared else int(address)
        self.is_named = isinstance(address, Pointer)
        self._pointer = address if isinstance(address, Pointer) else Pointer(address)
        self.type: Type | None = self._pointer.type
        self.dimensions = self._pointer.dimensions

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
        """The bytes to the end of the variable, of the allocation or of the block's shared memory."""
        if self.declared_size is not None:
            return self.declared_size
        if self.is_shared:
            return len(self.read(_MORE_THAN_ANY_SHARED)[0])
        holder = self.gpu.addresses.holder(self.address)
        return holder.size - (holder.offset_of(self.address) or 0) if holder else None

    @property
    def extent(self) -> str:
        """What `size` reaches the end of."""
        return "variable" if self.declared_size else "block's shared memory" if self.is_shared else "allocation"

    def read(self, size: int, least: int | None = None) -> tuple[bytes, list[str]]:
        """Returns what is there, with notes. Only the first `least` bytes may lie past the allocation's end."""
        if (contents := self._pointer.contents) is not None:
            return contents[:size], [f"Only its {len(contents):,} bytes can be read."] if size > len(contents) else []
        if self.is_shared:
            data, notes = read_shared(self.gpu, self._place, self.address, size)
        else:
            data, notes = read_global(self.gpu, self.address, size, size if least is None else least)
        if self.declared_size and len(data) > self.declared_size and self.is_shared:
            notes.append(
                f"The variable ends at {self.address + self.declared_size:#x}; what follows is not part of it."
            )
        return data, notes

    def pieces(self, size: int, piece_size: int, notes: list[str]) -> Iterator[bytes]:
        """An allocation can have gigabytes. The pieces stop where memory cannot be read, and `notes` is added to."""
        if self.is_shared or self._pointer.contents is not None or size <= piece_size:
            data, more = self.read(size)
            notes += more
            yield from (data[at : at + piece_size] for at in range(0, len(data), piece_size))
            return
        notes += self.read(1)[1]
        if self.size is not None and size > self.size:
            notes.append(f"The {self.extent} ends at {self.address + self.size:#x}; what follows is not part of it.")
        for done in range(0, size, piece_size):
            wanted = min(piece_size, size - done)
            yield (data := self.gpu.source.global_memory(self.address + done, wanted))
            if len(data) < wanted:
                return
