"""Reads the mbarrier that a warp polls."""

from typing import NamedTuple

from cudainfo.analysis.faults.addresses import read_address
from cudainfo.analysis.waits.kinds import Wait
from cudainfo.model import SHARED_OFFSET_MASK, Source, Unavailable, Warp
from cudainfo.sass.accesses import mbarrier_address
from cudainfo.sass.defuse import address_registers, may_write
from cudainfo.sass.loops import Loop

_COUNT_RANGE = 1 << 20
_NO_ADDRESS = Unavailable("the polling loop keeps its address in no one register, as in a -G build")


class MbarrierState(NamedTuple):
    offset: int
    expected: int
    pending: int
    phase: int


def mbarrier_state(source: Source, warp: Warp, wait: Wait, loop: Loop | None) -> MbarrierState | Unavailable:
    if source.shared_memory(warp, 0, 1) is None:
        return Unavailable("shared memory was not dumped")
    found = mbarrier_address(loop.cfg.at(wait.pc)) if loop else None
    if not (loop and found) or any(may_write(other) & address_registers(found) for other in loop.instructions):
        return _NO_ADDRESS
    address = read_address(source, warp, wait.lane, found)
    if address is None:
        return Unavailable("the warp's registers cannot be read")
    offset = address & SHARED_OFFSET_MASK
    data = source.shared_memory(warp, offset, found.size)
    # Both counts are kept negated.
    word = int.from_bytes(data or b"", "little")
    expected, pending = (-(word >> first) % _COUNT_RANGE for first in (1, 43))
    if not expected or pending > expected:
        return Unavailable(f"shared memory at {offset:#x} does not hold an initialised mbarrier")
    return MbarrierState(offset, expected, pending, word >> 63)


def has_count(word: bytes) -> bool:
    """Whether `mbarrier.init` can have written it."""
    return bool(int.from_bytes(word, "little") >> 1 & 0xFFFFF)
