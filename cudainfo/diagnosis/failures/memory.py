"""Works out what held the GPU's memory when a call failed, by winding the record back to that moment."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from functools import cache, partial

from cudainfo.analysis.host.libraries import PYTORCH_ALLOCATOR, calling_library
from cudainfo.analysis.recorded import Recorded
from cudainfo.diagnosis.failures.holders import Block, holders
from cudainfo.model.failed_calls import FailedCall, RefusedAllocation
from cudainfo.model.recorded import Allocation, Lifetime, Tensor
from cudainfo.model.summary.failures import MemoryUse, Share, Use

_IMPORTS = ("cuIpcOpenMemHandle", "cuMemPoolImportPointer")


def memory_use(recorded: Recorded, call: FailedCall) -> MemoryUse:
    record = recorded.record

    def is_live(life: Lifetime) -> bool:
        return life.made < call.time <= (life.ended or math.inf)

    library_of = cache(partial(calling_library, record))
    made = [
        each
        for each in record.allocations
        if each.type == "Device" and each.context in (call.context, None) and each.life.made_by not in _IMPORTS
    ]
    devices = {each.ordinal for each in record.devices if each.primary_context == call.context}
    tensors = [each for each in record.tensors if each.device in devices or not devices]
    live = sorted((each for each in tensors if is_live(each.life)), key=lambda each: each.address)
    starts = [each.address for each in live]

    def tensors_in(start: int, size: int) -> list[Tensor]:
        return live[bisect_left(starts, start) : bisect_left(starts, start + size)]

    segments, others, libraries = [], [], Counter[str | None]()
    for each in made:
        is_held, library = is_live(each.life), library_of(each.life.made_from, each.native_stack)
        if tensors and (library == PYTORCH_ALLOCATOR or (is_held and tensors_in(each.device_pointer, each.size))):
            segments += [each] if is_held else []
        else:
            others.append(Block(each.life, each.size, is_held, None, library))
            libraries[library] += each.size if is_held else 0
    blocks = [Block(each.life, each.block_size or each.size, is_live(each.life), each) for each in tensors]
    in_blocks = sum(each.size for each in blocks if each.is_live)
    counted = call.what.in_tensors if isinstance(call.what, RefusedAllocation) and tensors else None
    in_tensors, in_segments = counted or in_blocks, sum(each.size for each in segments)
    shares = [
        Share(Use.TENSORS, in_tensors),
        Share(Use.CACHED, max(in_segments - in_tensors, 0)),
        *(Share(Use.LIBRARY if name else Use.PROGRAM, size, name) for name, size in libraries.most_common()),
    ]
    shares.append(Share(Use.UNRECORDED, call.total - call.free - sum(share.size for share in shares)))
    pieces = (_largest_gap(start, size, tensors_in(start, size)) for start, size in _joined(segments))
    earlier = [each for each in (*blocks, *others) if each.life.made < call.time]
    is_complete = not record.lost and record.forgotten < call.time and in_blocks >= in_tensors * 0.99
    return MemoryUse(
        total=call.total,
        shares=[share for share in (*shares, Share(Use.FREE, call.free)) if share.size > 0],
        largest_cached=max(pieces, default=None) if is_complete else None,
        holders=holders(recorded.host, earlier, record.calls, call.stack),
        is_complete=is_complete,
    )


def _joined(segments: Sequence[Allocation]) -> list[tuple[int, int]]:
    """Returns their starts and sizes. An expandable segment is many adjacent mappings."""
    found: list[tuple[int, int]] = []
    for each in sorted(segments, key=lambda each: each.device_pointer):
        if found and each.life.made_by == "cuMemMap" and sum(found[-1]) == each.device_pointer:
            found[-1] = found[-1][0], found[-1][1] + each.size
        else:
            found.append((each.device_pointer, each.size))
    return found


def _largest_gap(start: int, size: int, tensors: Sequence[Tensor]) -> int:
    ends = [start, *(each.address + (each.block_size or each.size) for each in tensors)]
    return max(b - a for a, b in zip(ends, [*(each.address for each in tensors), start + size], strict=True))
