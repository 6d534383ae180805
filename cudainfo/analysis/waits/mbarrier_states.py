"""Reads the mbarrier that a lane polls."""

from typing import NamedTuple

from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.waits.lane_reader import LaneReader
from cudainfo.model import SHARED_OFFSET_MASK, Source, Unavailable, Warp
from cudainfo.model.summary.hangs import Mbarrier
from cudainfo.sass.accesses import mbarrier_address, mbarrier_token
from cudainfo.sass.loop_values import LoopValues

SIZE = 8
_COUNT_RANGE = 1 << 20
_NO_ADDRESS = Unavailable("the polling loop keeps its address in no one register, as in a -G build")


class MbarrierTest(NamedTuple):
    offset: int
    parity: int | None
    """Of the phase whose end the lane waits for."""


def mbarrier_test(values: LoopValues, pc: int, lane: LaneReader) -> MbarrierTest | None:
    test = values.loop.cfg.at(pc)
    found = mbarrier_address(test)
    if found is None or (address := values.address(pc, found, lane)) is None:
        return None
    token = values.value(pc, mbarrier_token(test), lane)
    return MbarrierTest(address & SHARED_OFFSET_MASK, None if token is None else token >> 31)


def mbarrier_state(source: Source, warp: Warp, test: MbarrierTest | None) -> Mbarrier | Unavailable:
    if source.shared_memory(warp, 0, 1) is None:
        return Unavailable("shared memory was not dumped")
    if test is None:
        is_readable = source.register(warp, warp.lead_lane, 0) is not None
        return _NO_ADDRESS if is_readable else Unavailable("the warp's registers cannot be read")
    state = _decode(test.offset, source.shared_memory(warp, test.offset, SIZE) or b"")
    return state or Unavailable(f"shared memory at {test.offset:#x} does not hold an initialised mbarrier")


def _decode(offset: int, data: bytes) -> Mbarrier | None:
    # All three counts are kept negated, and that of the bytes has a sign.
    word = int.from_bytes(data, "little")
    expected, pending = (-(word >> first) % _COUNT_RANGE for first in (1, 43))
    pending_bytes = (_COUNT_RANGE - (word >> 21)) % (2 * _COUNT_RANGE) - _COUNT_RANGE
    return Mbarrier(offset, expected, pending, word >> 63, pending_bytes) if 0 < expected >= pending else None


def holds_only_mbarriers(source: Source, warp: ResidentWarp, start: int, size: int) -> bool:
    """PTX declares arrays and structures alike as bytes, so only their contents tell an array of mbarriers."""
    data = source.shared_memory(warp.raw, start, size) if size % SIZE == 0 else None
    return data is not None and all(_decode(at, data[at : at + SIZE]) for at in range(0, size, SIZE))


def has_count(word: bytes) -> bool:
    """Whether `mbarrier.init` can have written it."""
    return bool(int.from_bytes(word, "little") >> 1 & 0xFFFFF)
