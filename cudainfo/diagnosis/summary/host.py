"""Finds what the host did: its calls to NCCL, the streams that wait, and where its threads stood."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import count
from operator import attrgetter
from typing import Any

from cudainfo.analysis.collectives import Running, running, with_stream_waits
from cudainfo.analysis.host.frames import HostStack
from cudainfo.analysis.recorded import Recorded
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.stream_waits import StreamWait, open_waits
from cudainfo.cubin.names import short_name
from cudainfo.diagnosis.host_stacks import quoted_frame
from cudainfo.diagnosis.host_threads import read_state
from cudainfo.model import Unavailable
from cudainfo.model.collectives import RECEIVE, SEND, Collective, Communicator, NcclCalls
from cudainfo.model.recorded import SECOND
from cudainfo.model.summary.host import BlockedStream, CallTable, ChannelCalls, Collectives, Host, HostState, NcclCall

_SIDES = SEND, RECEIVE
_KIND = "operation", "type", "reduction", "stack"


def host_of(gpu: Snapshot, path: str | None) -> Host:
    threads, workers = read_state(path, gpu.source.taken_at()) if path else HostState()
    if isinstance(recorded := gpu.recorded, Unavailable):
        return Host(threads, workers=workers)
    waits = [_blocked(wait, recorded) for wait in open_waits(gpu, recorded)]
    found = Host(threads, recorded.has_stacks, waits, workers=workers)
    if not (nccl := recorded.record.nccl) or not nccl.communicators:
        return found
    on_gpu = with_stream_waits(running(gpu, recorded), any(grid.blocks for grid in gpu.grids))
    return found._replace(collectives=collectives_of(nccl, recorded.collectives, on_gpu, recorded.host.stack))


def _blocked(found: StreamWait, recorded: Recorded) -> BlockedStream:
    return BlockedStream(
        stream=found.call.stream_handle,
        address=found.wait.address,
        size=found.wait.size,
        comparison=found.wait.comparison,
        awaited=found.wait.value,
        value=found.value,
        called_from=quoted_frame(recorded.host.stack(found.call.stack)),
        kernels=[launch.kernel and short_name(launch.kernel) for launch in found.launches],
        streams_behind=[call.stream_handle for call in found.through_events],
        is_by_nccl=found.call in found.by_nccl,
    )


def collectives_of(
    nccl: NcclCalls,
    made: Sequence[Collective],
    on_gpu: Running,
    stack_of: Callable[[int], HostStack | Unavailable],
) -> Collectives:
    """`made` leaves out the calls that came after the dump."""
    by_channel: dict[tuple[Communicator, int | None, bool], list[Collective]] = defaultdict(list)
    by_channel.update({(communicator, None, False): [] for communicator in nccl.communicators})
    later: dict[Communicator, int] = {}
    for call in made:
        operation = call.operation
        by_channel[call.communicator, call.peer if operation in _SIDES else None, operation == SEND].append(call)
    for call in set(nccl.collectives) - set(made) if len(made) < len(nccl.collectives) else ():
        if call.operation not in _SIDES:
            later[call.communicator] = later.get(call.communicator, 0) + 1
    # The calls are numbered by all that a summary keeps of them, and then their kinds by all but the elements.
    indices = defaultdict[tuple[tuple[Any, ...], int], int](count().__next__)
    kinds = defaultdict[tuple[Any, ...], int](count().__next__)

    def channel(
        communicator: Communicator, peer: int | None, is_sending: bool, calls: list[Collective]
    ) -> ChannelCalls:
        # A collective's peer is its root.
        kind = attrgetter(*_KIND, "peer") if peer is None else attrgetter(*_KIND)
        keys = zip(map(kind, calls), map(attrgetter("elements"), calls), strict=True)
        return ChannelCalls(
            communicator=(communicator.id and f"{communicator.id:#x}") or None,
            size=communicator.size,
            rank=communicator.rank,
            peer=peer,
            is_sending=is_sending,
            called=calls[-1].sequence if calls else max(0, communicator.called - later.get(communicator, 0)),
            latest=[*map(indices.__getitem__, keys)],
            running=[call.sequence for call in calls if call in on_gpu.calls] if on_gpu.calls else [],
            is_in_graphs=any(map(attrgetter("is_captured"), calls)),
        )

    channels = [channel(*key, calls) for key, calls in by_channel.items()]
    kind_of = [kinds[kind] for kind, _ in indices]
    described = [
        NcclCall(operation, 0, type_, reduction, root[0] if root else None, quoted_frame(stack_of(stack)))
        for operation, type_, reduction, stack, *root in kinds
    ]
    return Collectives(
        calls=CallTable(described, kind_of, [elements for _, elements in indices]),
        channels=channels,
        running_match=on_gpu.match,
        overwritten=nccl.overwritten,
        is_inside=nccl.is_inside,
        has_gaps=nccl.has_gaps,
        last_time=made[-1].time / SECOND if made else None,
    )
