"""Reads the mbarrier that a warp polls."""

from __future__ import annotations

from typing import NamedTuple

from cudainfo.analysis.faults.addresses import SHARED_OFFSET_MASK, read_address
from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.lane_locations import LaneLocator
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.waits.detection import Wait
from cudainfo.model import Unavailable
from cudainfo.sass.accesses import mbarrier_address
from cudainfo.sass.defuse import address_registers, may_write

_COUNT_RANGE = 1 << 20
_NO_ADDRESS = Unavailable("the polling loop keeps its address in no one register, as in a -G build")


class MbarrierState(NamedTuple):
    offset: int
    expected: int
    pending: int
    phase: int


def mbarrier_state(gpu: Snapshot, locator: LaneLocator, warp: ResidentWarp, wait: Wait) -> MbarrierState | Unavailable:
    if gpu.source.shared_memory(warp.raw, 0, 1) is None:
        return Unavailable("shared memory was not dumped")
    around = locator.innermost(warp.raw.device, [wait.pc])
    found = mbarrier_address(around.loop.cfg.at(wait.pc)) if around else None
    if not (around and found) or any(may_write(other) & address_registers(found) for other in around.loop.instructions):
        return _NO_ADDRESS
    address = read_address(gpu.source, warp.raw, wait.lane, found)
    if address is None:
        return Unavailable("the warp's registers cannot be read")
    offset = address & SHARED_OFFSET_MASK
    data = gpu.source.shared_memory(warp.raw, offset, found.size)
    # Both counts are kept negated.
    word = int.from_bytes(data or b"", "little")
    expected, pending = (-(word >> first) % _COUNT_RANGE for first in (1, 43))
    if not expected or pending > expected:
        return Unavailable(f"shared memory at {offset:#x} does not hold an initialised mbarrier")
    return MbarrierState(offset, expected, pending, word >> 63)
