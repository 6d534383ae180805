"""The map of a GPU: a column for each SM, and a cell for each warp slot."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import groupby

from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.statuses import WARP_STATUSES
from cudainfo.analysis.warp_slots import SmSlots, slots_in_use, sm_slots
from cudainfo.model import Unavailable
from cudainfo.model.summary import Summary
from cudainfo.report.html.document import escaped, note, status_class
from cudainfo.report.html.mosaic import legend, mosaic
from cudainfo.report.notes import unavailable_notes
from cudainfo.support.phrases import agreeing, counted, listed, spell

_UNKNOWN, _EMPTY = "Unknown", "empty"
_CALM = ("Barrier", "Active")
_FEWEST_SLOTS, _SLOTS_PER_LABEL, _SMS_PER_LABEL = 8, 8, 10


def gpu_map(summary: Summary, gpu: Snapshot) -> str:
    if not gpu.warps and not summary.faults:
        return ""
    parts = []
    for device, sms in groupby(sm_slots(gpu), lambda sm: sm.device):
        faulted = {fault.sm for fault in summary.faults if fault.device == device}
        parts.append(_device(gpu, device, list(sms), faulted))
    doubt = next((status for status in map(gpu.statuses.of_warp, gpu.warps) if isinstance(status, Unavailable)), None)
    return "".join([*parts, *map(note, unavailable_notes({"Status": doubt.reason} if doubt else {}))])


def _status(gpu: Snapshot, warp: ResidentWarp) -> str:
    return _UNKNOWN if isinstance(status := gpu.statuses.of_warp(warp), Unavailable) else status


def _device(gpu: Snapshot, device: int, sms: Sequence[SmSlots], faulted: Collection[int]) -> str:
    slots = len(sms[0].slots)
    height = min(slots, max(_FEWEST_SLOTS, slots_in_use(sms)))
    counts = Counter(_status(gpu, warp) for sm in sms for warp in sm.slots if warp)
    # What is usual is paler, so that the rest differs from it in more than hue.
    usual = _CALM if faulted else (max(_CALM, key=counts.__getitem__),)
    looks = {status: status_class(status) + (" usual" if status in usual else "") for status in counts}
    columns = ([looks[_status(gpu, warp)] if warp else _EMPTY for warp in sm.slots[:height]] for sm in sms)
    entries = [(looks[s], f"{counts[s]:,} {s}") for s in (*WARP_STATUSES, _UNKNOWN) if counts[s]]
    if faulted:
        entries.append(("pointer", f"{counted(len(faulted), 'SM')} with a fault"))
    over = [f'<path class="pointer" d="M{sm}.5 -.3l-.7-1.3h1.4z"/>' for sm in sorted(faulted)]
    over += (
        f'<rect x="{sm.sm}" width="1" height="{height}"><title>{escaped(_about(gpu, sm))}</title></rect>'
        for sm in sms
        if any(sm.slots)
    )
    text = f"Device {device} has {counted(counts.total(), 'warp')}. Across: its {counted(len(sms), 'SM')}. Down: "
    text += f"their {slots} warp slots." if height == slots else f"the first {height} of their {slots} warp slots."
    left = {slot: str(slot) for slot in range(0, height, _SLOTS_PER_LABEL)}
    below = {sm: str(sm) for sm in range(0, len(sms), _SMS_PER_LABEL)}
    return legend(entries) + mosaic(list(zip(*columns, strict=True)), left, below, "\n".join(over), text) + note(text)


def _about(gpu: Snapshot, sm: SmSlots) -> str:
    warps = list(filter(None, sm.slots))
    counts = Counter(_status(gpu, warp) for warp in warps)
    blocks = [spell(block.idx) for block in dict.fromkeys(warp.block for warp in warps)]
    statuses = ", ".join(f"{count} {status}" for status, count in counts.most_common())
    return f"SM {sm.sm}: {statuses}; {agreeing(len(blocks), 'block', 'blocks')} {listed(blocks)}"
