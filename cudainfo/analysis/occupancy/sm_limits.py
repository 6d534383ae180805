"""How many blocks of a launch fit on an SM. tests/compiler/test_occupancy.py compares this with cuda_occupancy.h."""

from typing import NamedTuple

from cudainfo.model import WARP_SIZE

LIMITERS = ("warps", "blocks", "registers", "shared memory", "barriers", "tensor memory")
"""On a tie the first is reported, since no change to the other resources can raise the warp or block limit."""
_PARTITIONS = 4
_REGISTERS_IN_PARTITION = 16384
_REGISTER_UNIT = 8
_VIRTUAL_RESOURCES = 128
_KB = 1024


class Architecture(NamedTuple):
    blocks: int
    shared_memory: int
    """Bytes per SM with the largest carve-out."""
    barriers: int | None = None
    """None if barriers do not limit occupancy on this architecture."""
    virtual_resources: int | None = None
    reserved_shared_memory: int = _KB
    """Bytes that the driver adds to each block's shared memory."""
    shared_memory_unit: int = 128
    oversized_shared_memory: int | None = None
    """A still larger carve-out, which only a launch that asks for it gets."""


ARCHITECTURES = {
    "sm_75": Architecture(16, 64 * _KB, reserved_shared_memory=0, shared_memory_unit=256),
    "sm_80": Architecture(32, 164 * _KB),
    "sm_86": Architecture(16, 100 * _KB),
    "sm_87": Architecture(16, 164 * _KB),
    "sm_88": Architecture(16, 100 * _KB),
    "sm_89": Architecture(24, 100 * _KB),
    "sm_90": Architecture(32, 228 * _KB, 64),
    "sm_100": Architecture(32, 228 * _KB, 64, _VIRTUAL_RESOURCES),
    "sm_101": Architecture(24, 228 * _KB, 24, _VIRTUAL_RESOURCES),
    "sm_103": Architecture(32, 228 * _KB, 32, _VIRTUAL_RESOURCES),
    "sm_107": Architecture(16, 228 * _KB, 16, _VIRTUAL_RESOURCES, oversized_shared_memory=328 * _KB),
    "sm_110": Architecture(24, 228 * _KB, 24, _VIRTUAL_RESOURCES),
    "sm_120": Architecture(24, 100 * _KB, 24, _VIRTUAL_RESOURCES),
    "sm_121": Architecture(24, 100 * _KB, 24, _VIRTUAL_RESOURCES),
}


class Needs(NamedTuple):
    """The resources that one block needs. A zero sets no limit."""

    warps: int
    registers: int
    """Per thread."""
    shared_memory: int
    """Includes the driver's reserved part."""
    barriers: int
    virtual_resources: int


def allocated_registers(count: int) -> int:
    return _round_up(count, _REGISTER_UNIT)


def block_limits(sm: Architecture, warp_slots: int, needs: Needs, resident: int = 1) -> dict[str, int]:
    """Returns the block limit that each resource in use sets on its own, in the order of LIMITERS.

    `resident` is how many blocks an SM is seen to hold, which is the only sign of an oversized carve-out.
    """
    shared_memory, carve_out = _round_up(needs.shared_memory, sm.shared_memory_unit), sm.shared_memory
    if sm.oversized_shared_memory and shared_memory * resident > carve_out:
        carve_out = sm.oversized_shared_memory
    # A warp's registers all come from one partition of the SM.
    warps_in_partition = _how_many_fit(_REGISTERS_IN_PARTITION, allocated_registers(needs.registers) * WARP_SIZE)
    limits = (
        _how_many_fit(warp_slots, needs.warps),
        sm.blocks,
        None if warps_in_partition is None else _how_many_fit(warps_in_partition * _PARTITIONS, needs.warps),
        _how_many_fit(carve_out, shared_memory),
        _how_many_fit(sm.barriers, needs.barriers),
        _how_many_fit(sm.virtual_resources, needs.virtual_resources),
    )
    return {name: limit for name, limit in zip(LIMITERS, limits, strict=True) if limit is not None}


def _how_many_fit(supply: int | None, need: int) -> int | None:
    return supply // need if need and supply is not None else None


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit
