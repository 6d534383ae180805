"""Finds what the host did: its calls to NCCL, the streams that wait, and where its threads stood."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from cudainfo.analysis.collectives import Running, running, with_stream_waits
from cudainfo.analysis.host.frames import HostStack
from cudainfo.analysis.recorded import Recorded
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.stream_waits import StreamWait, open_waits
from cudainfo.cubin.names import short_name
from cudainfo.diagnosis.host_stacks import quoted_frame
from cudainfo.diagnosis.host_threads import read_threads
from cudainfo.model import Unavailable
from cudainfo.model.collectives import RECEIVE, SEND, Collective, Communicator, NcclCalls
from cudainfo.model.recorded import SECOND
from cudainfo.model.summary.host import BlockedStream, ChannelCalls, Collectives, Host, NcclCall


def host_of(gpu: Snapshot, path: str | None) -> Host:
    threads = read_threads(path, gpu.source.taken_at()) if path else None
    if isinstance(recorded := gpu.recorded, Unavailable):
        return Host(threads)
    found = Host(threads, recorded.has_stacks, [_blocked(wait, recorded) for wait in open_waits(gpu, recorded)])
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
        is_between_two = call.operation in (SEND, RECEIVE)
        by_channel[call.communicator, call.peer if is_between_two else None, call.operation == SEND].append(call)
    for call in set(nccl.collectives) - set(made):
        if call.operation not in (SEND, RECEIVE):
            later[call.communicator] = later.get(call.communicator, 0) + 1
    kinds: dict[tuple[object, ...], tuple[int, Collective]] = {}

    def kind_of(call: Collective) -> int:
        key = call.operation, call.elements, call.type, call.reduction, _root(call), call.stack
        return kinds.setdefault(key, (len(kinds), call))[0]

    def channel(
        communicator: Communicator, peer: int | None, is_sending: bool, calls: list[Collective]
    ) -> ChannelCalls:
        return ChannelCalls(
            communicator=(communicator.id and f"{communicator.id:#x}") or None,
            size=communicator.size,
            rank=communicator.rank,
            peer=peer,
            is_sending=is_sending,
            called=calls[-1].sequence if calls else max(0, communicator.called - later.get(communicator, 0)),
            latest=list(map(kind_of, calls)),
            running=[call.sequence for call in calls if call in on_gpu.calls],
            is_in_graphs=any(call.is_captured for call in calls),
        )

    channels = [channel(*key, calls) for key, calls in by_channel.items()]
    return Collectives(
        calls=[_call(call, stack_of(call.stack)) for _, call in kinds.values()],
        channels=channels,
        running_match=on_gpu.match,
        overwritten=nccl.overwritten,
        is_inside=nccl.is_inside,
        has_gaps=nccl.has_gaps,
        last_time=made[-1].time / SECOND if made else None,
    )


def _root(call: Collective) -> int | None:
    return None if call.operation in (SEND, RECEIVE) else call.peer


def _call(call: Collective, stack: HostStack | Unavailable) -> NcclCall:
    return NcclCall(
        operation=call.operation,
        elements=call.elements,
        type=call.type,
        reduction=call.reduction,
        root=_root(call),
        called_from=quoted_frame(stack),
    )
