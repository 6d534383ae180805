"""Which warp is in each slot of each SM. Maps of the GPU are drawn from it."""

from collections.abc import Sequence
from typing import NamedTuple

from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.snapshot import Snapshot

_MOST_SLOTS = 256


class SmSlots(NamedTuple):
    device: int
    sm: int
    slots: list[ResidentWarp | None]


def sm_slots(gpu: Snapshot) -> list[SmSlots]:
    """Of the devices that have warps, or of all if none has."""
    busy = {warp.raw.device for warp in gpu.warps}
    by_slot = {warp.raw.slot_id: warp for warp in gpu.warps}
    return [
        SmSlots(
            device.id, sm, [by_slot.get((device.id, sm, at)) for at in range(min(device.warps_per_sm, _MOST_SLOTS))]
        )
        for device in gpu.source.devices()
        if device.id in busy or not busy
        for sm in range(device.sm_count)
    ]


def slots_in_use(sms: Sequence[SmSlots]) -> int:
    """How many of each SM's slots a map needs to show every warp, rounded up to a power of two."""
    last = max((warp.raw.slot for sm in sms for warp in sm.slots if warp), default=0)
    return min(max((len(sm.slots) for sm in sms), default=0), 1 << last.bit_length())
