"""Finds the launches before a grid's own that were given the same tensor or allocation."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache
from itertools import islice

from cudainfo.analysis.arguments import passed
from cudainfo.analysis.graphs import as_launches
from cudainfo.analysis.hierarchy import RecordedGrid, ResidentGrid
from cudainfo.analysis.memory.ranges import MemoryRange
from cudainfo.analysis.recorded import Recorded
from cudainfo.analysis.running_tests import launching_test
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.names import short_name
from cudainfo.diagnosis.host_stacks import quoted_frame
from cudainfo.model import known
from cudainfo.model.recorded import Call
from cudainfo.model.summary.faults import EarlierLaunches
from cudainfo.support.caching import cached_on_self

_MOST_LISTED, _MOST_SEARCHED = 3, 10_000


@cached_on_self
def earlier_launches(gpu: Snapshot, grid: ResidentGrid, holder: MemoryRange) -> list[EarlierLaunches]:
    """The latest first. The latest on another stream is always among them."""
    recorded = known(gpu.recorded)
    if recorded is None or not (own := _own_launches(gpu, recorded, grid)):
        return []
    lives = (each.life for each in recorded.record.allocations if each.device_pointer == holder.device_pointer)
    made = max(
        (life.made for life in ([holder.tensor.life] if holder.tensor else lives) if life.made <= own[-1].time),
        default=0,
    )
    earlier = (call for call in reversed(recorded.queues.launches) if call.number < own[0].number and call.time >= made)
    inside = range(holder.address, holder.address + holder.size)
    groups = launches_given(recorded, earlier, inside, {call.stream for call in own})
    elsewhere = next((each for each in groups if each.is_on_other_stream), None)
    return [each for at, each in enumerate(groups) if at < _MOST_LISTED or each is elsewhere]


def launches_given(
    recorded: Recorded, calls: Iterable[Call], inside: range, own_streams: Collection[int] | None
) -> list[EarlierLaunches]:
    """Those of the calls, which come latest first, that have a pointer to that range among their arguments."""
    alike, line_of = defaultdict(list), cache(lambda stack: quoted_frame(recorded.host.stack(stack)))
    for call in islice((each for one in calls for each in reversed(as_launches(one))), _MOST_SEARCHED):
        data = call.passed.arguments if call.passed else b""
        if any(map(inside.__contains__, struct.unpack_from(f"<{len(data) // 8}Q", data))):
            alike[call.kernel, line_of(call.stack), call.stream, launching_test(recorded.record, [call])].append(call)
    return [
        EarlierLaunches(
            kernel and short_name(kernel),
            len(same),
            same[0].stream_handle,
            own_streams is not None and stream not in own_streams,
            line,
            test,
        )
        for (kernel, line, stream, test), same in alike.items()
    ]


def _own_launches(gpu: Snapshot, recorded: Recorded, grid: ResidentGrid) -> list[Call]:
    """Those that may be the grid's, in order."""
    if isinstance(grid, RecordedGrid):
        return [grid.launch]
    calls, (_, actual) = recorded.queues.launches_of(grid)[1], known(passed(gpu, grid)) or (None, b"")
    calls = [call for call in calls if call.passed and actual.startswith(call.passed.arguments)] or calls
    return [numbered] if (numbered := recorded.queues.numbered_as(grid, calls)) else calls
