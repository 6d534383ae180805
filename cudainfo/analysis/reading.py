"""Reads global and shared memory, and explains short or failed reads."""

from __future__ import annotations

from bisect import bisect_left

from cudainfo.analysis.coordinates import Coordinates, find_lane
from cudainfo.analysis.memory.address_lookup import Placement
from cudainfo.analysis.memory.ranges import MemoryRange
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.errors import SourceError, Unavailable, UsageError
from cudainfo.model import SHARED_OFFSET_MASK
from cudainfo.support.phrases import spell


def read_global(
    gpu: Snapshot, address: int, size: int, least: int, holder: MemoryRange | None
) -> tuple[bytes, list[str]]:
    """Stops at the end of the tensor or allocation, but reads at least `least` bytes."""
    notes = []
    if holder:
        left = holder.size - (holder.offset_of(address) or 0)
        size = min(size, max(left, least))
        if left < size:
            what = "tensor" if holder.tensor else "allocation"
            notes.append(f"The {what} ends at {address + left:#x}; what follows is not part of it.")
    elif not isinstance(gpu.recorded, Unavailable):
        notes.append(_describe_address(gpu, address))
    data = gpu.source.global_memory(address, size)
    if not data:
        remedy = "add --shared if it is in shared memory" if address <= SHARED_OFFSET_MASK else _remedy(gpu, address)
        raise SourceError(_describe_address(gpu, address).rstrip("."), remedy)
    if len(data) < size:
        notes.append(f"Only {len(data):,} of {size:,} bytes can be read: {_describe_address(gpu, address + len(data))}")
    return data, notes


def _remedy(gpu: Snapshot, address: int) -> str:
    placement = gpu.addresses.of(address)[-1].placement
    if placement is Placement.WINDOW:
        return "add --shared for shared memory, and use cuda-gdb's `x` for local"
    if placement is Placement.NOT_DUMPED:
        return gpu.addresses.why_unread()
    return "`cudainfo allocations` lists the valid addresses"


def read_shared(gpu: Snapshot, place: Coordinates, offset: int, size: int) -> tuple[bytes, list[str]]:
    if gpu.focus_warp is None and not place.are_given:
        raise UsageError("No block has the focus", "choose a block's shared memory with --block")
    warp = find_lane(gpu, place)[0]
    block = f"block {spell(warp.block.idx)}"
    # A read past the end fails entirely, and not every source reports the size, so bisect for it.
    readable = bisect_left(
        range(1, size + 1), True, key=lambda n: gpu.source.shared_memory(warp.raw, offset, n) is None
    )
    if data := readable and gpu.source.shared_memory(warp.raw, offset, readable):
        end = f", which ends at {offset + readable:#x}" if readable < size else ""
        return data, [f"Shared memory of {block}{end}."]
    if gpu.source.shared_memory(warp.raw, 0, 1) is not None:
        raise SourceError(f"{offset:#x} is past the end of the shared memory of {block}", "check the address")
    why = "cuda-gdb cannot read any" if gpu.is_live else "it was not dumped (`cudainfo run` keeps it)"
    raise SourceError(f"There is no shared memory of {block} to show: it has none, or {why}.")


def _describe_address(gpu: Snapshot, address: int) -> str:
    return f"{address:#x} is {gpu.addresses.in_words(address)}."
