"""Computes the theoretical and the resident occupancy of grids."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from cudainfo.analysis.code import CodeLocation
from cudainfo.analysis.hierarchy import ResidentBlock, ResidentGrid
from cudainfo.analysis.occupancy.sm_limits import ARCHITECTURES, Architecture, Needs, allocated_registers, block_limits
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin import properties
from cudainfo.cubin.elf import DAMAGE
from cudainfo.model import WARP_SIZE, Device, LaunchResources, Unavailable
from cudainfo.support.caching import cached_on_self

_NO_WARP = Unavailable("only a resident warp tells a grid's registers and shared memory")
_NO_SIZE = Unavailable("the size of the grid's shared memory is not recorded, as with drivers before 570")
_NO_DEVICE = Unavailable("nothing describes the warp slots of the grid's device")
_DAMAGED = Unavailable("the kernel's attributes in its module's image are damaged")


class Ceiling(NamedTuple):
    blocks: int
    """Maximum blocks per SM."""
    percent: float
    limiters: tuple[str, ...]


class Launch(NamedTuple):
    registers: int | Unavailable
    """Registers per thread, rounded up to the hardware's allocation unit."""
    shared_memory: int | Unavailable
    ceiling: Ceiling | Unavailable


class _KernelAttributes(NamedTuple):
    static_shared_memory: int = 0
    barriers: int = 0
    virtual_resources: int = 0


def percent(part: int, total: int) -> float:
    return round(100 * part / total, 2)


def resident_occupancy(blocks: Iterable[ResidentBlock], slots: int) -> float | Unavailable:
    return percent(sum(len(block.warps) for block in blocks), slots) if slots else _NO_DEVICE


def lanes_in_use(blocks: Iterable[ResidentBlock]) -> float | None:
    threads = [warp.raw.valid_mask.bit_count() for block in blocks for warp in block.warps]
    return percent(sum(threads), WARP_SIZE * len(threads)) if threads else None


def device_of(gpu: Snapshot, number: int) -> Device | Unavailable:
    devices = (device for device in gpu.source.devices() if device.id == number and device.warps_per_sm)
    return next(devices, _NO_DEVICE)


@cached_on_self
def launch(gpu: Snapshot, grid: ResidentGrid) -> Launch:
    if not grid.blocks:
        return Launch(_NO_WARP, _NO_WARP, _NO_WARP)
    resources = gpu.source.launch_resources(grid.blocks[0].warps[0].raw)
    kernel = gpu.kernel(grid)
    registers, shared, attributes = _registers(resources, kernel), resources.shared_memory, _kernel_attributes(kernel)
    device = device_of(gpu, grid.raw.device)
    if isinstance(device, Unavailable):
        return Launch(registers, shared, device)
    sm = ARCHITECTURES.get(device.architecture.rstrip("af"))
    if sm is None:
        return Launch(registers, shared, Unavailable(f"the limits of {device.architecture} are unknown to cudainfo"))

    known = _KernelAttributes() if isinstance(attributes, Unavailable) else attributes
    # cuda-gdb reports 0 if the dump does not record the size.
    if isinstance(shared, int) and shared < sm.reserved_shared_memory + known.static_shared_memory:
        shared = _NO_SIZE
    needs = Needs(grid.warps_per_block, _or_zero(registers), _or_zero(shared), known.barriers, known.virtual_resources)
    inputs = (registers, shared, attributes if sm.barriers else None)
    unknown = next((value for value in inputs if isinstance(value, Unavailable)), None)
    return Launch(registers, shared, _ceiling(grid, device, sm, needs, unknown))


def _ceiling(
    grid: ResidentGrid, device: Device, sm: Architecture, needs: Needs, unknown: Unavailable | None
) -> Ceiling | Unavailable:
    # Only complete blocks count, since exited warps may have made room for another block.
    complete = Counter(block.sm for block in grid.blocks if len(block.warps) == grid.warps_per_block)
    seen = max(complete.values(), default=1)
    limits = block_limits(sm, device.warps_per_sm, needs, seen)
    blocks = min(limits.values())
    if seen > blocks:
        return Unavailable(f"an SM holds more of the grid's blocks than the limits of {device.architecture} allow")
    # An unknown resource could only lower the limit, which is ruled out if an SM already holds that many blocks.
    if unknown and seen < blocks:
        return unknown
    limiters = tuple(name for name, limit in limits.items() if limit == blocks)
    return Ceiling(blocks, percent(blocks * grid.warps_per_block, device.warps_per_sm), limiters)


def _or_zero(value: int | Unavailable) -> int:
    return 0 if isinstance(value, Unavailable) else value


def _registers(launch_resources: LaunchResources, kernel: CodeLocation | Unavailable) -> int | Unavailable:
    """The driver can raise the compiler's count for a kernel that calls driver code, such as `assert`."""
    count: int | Unavailable
    if launch_resources.launch_registers is not None:
        count = launch_resources.launch_registers
    elif isinstance(kernel, Unavailable):
        count = kernel
    elif properties.uses_setmaxnreg(kernel.cubin, kernel.function):
        try:
            count = properties.registers(kernel.cubin, kernel.function)
        except DAMAGE:
            count = _DAMAGED
    else:
        count = launch_resources.warp_registers
    return count if isinstance(count, Unavailable) else allocated_registers(count)


def _kernel_attributes(kernel: CodeLocation | Unavailable) -> _KernelAttributes | Unavailable:
    if isinstance(kernel, Unavailable):
        return kernel
    reads = (properties.static_shared_memory, properties.barriers, properties.virtual_resources)
    try:
        return _KernelAttributes(*(read(kernel.cubin, kernel.function) or 0 for read in reads))
    except DAMAGE:
        return _DAMAGED
