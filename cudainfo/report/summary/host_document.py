"""Turns what the host did into JSON: where kernels were launched, its calls to NCCL, and where its threads stood."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from cudainfo.analysis.collectives import Running, running
from cudainfo.analysis.host.frames import HostFrame, HostStack, leading_frame, source_text
from cudainfo.analysis.origins import Origin, Place, Several
from cudainfo.analysis.recorded import Recorded
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.stream_waits import StreamWait, open_waits
from cudainfo.cubin.names import short_name
from cudainfo.diagnosis.host_threads import HostThread, read_threads
from cudainfo.diagnosis.summary.host_schema import (
    CallJson,
    ChannelJson,
    CollectivesJson,
    HostFrameJson,
    HostJson,
    HostThreadJson,
    OriginJson,
    StreamWaitJson,
)
from cudainfo.model import Unavailable
from cudainfo.model.collectives import RECEIVE, SEND, Collective, Communicator, NcclCalls
from cudainfo.model.recorded import SECOND
from cudainfo.report.summary.assumptions import assumed
from cudainfo.support.phrases import listed


def frame_json(frame: HostFrame, leads: bool = True) -> HostFrameJson:
    return {
        "function": frame.function,
        "path": frame.path,
        "line": frame.line,
        "location": frame.location,
        "library": not frame.is_own,
        "leads": leads,
        "source": source_text(frame) if leads else None,
    }


def stack_json(place: Place | None) -> list[HostFrameJson] | None:
    if not place or isinstance(place, Several | Unavailable):
        return None
    leading = place.index(leading_frame(place))
    return [frame_json(frame, at == leading) for at, frame in enumerate(place)]


def _problem(place: Place | None) -> str | None:
    if isinstance(place, Several):
        return f"launches from {listed([frame.location for frame in place.places])} all match the grid"
    return place.reason if isinstance(place, Unavailable) else None


def origin_json(origin: Origin) -> OriginJson:
    launched, captured, assumption = origin
    return {
        "launched_from": stack_json(launched),
        "captured_from": stack_json(captured),
        "launch_problem": _problem(launched),
        "capture_problem": _problem(captured),
        "launch_assumption": assumed([assumption]),
    }


def threads_json(threads: list[HostThread] | Unavailable | None) -> list[HostThreadJson] | None:
    if threads is None or isinstance(threads, Unavailable):
        return None
    return [{"name": name, "stack": stack_json(stack) or []} for name, stack in threads]


def leave_out_source(document: object) -> None:
    """Takes the text of source lines out of any part of a summary, a triage's digest or a report on launches."""
    if isinstance(document, dict) and "leads" in document:
        document["source"] = None
    elif isinstance(document, dict | list | tuple):
        for part in document.values() if isinstance(document, dict) else document:
            leave_out_source(part)


def host_json(gpu: Snapshot, path: str | None) -> HostJson:
    threads = read_threads(path, gpu.source.taken_at()) if path else None
    found: HostJson = {
        "collectives": None,
        "host_threads": threads_json(threads),
        "host_threads_problem": threads.reason if isinstance(threads, Unavailable) else None,
        "has_stacks": False,
    }
    if not isinstance(recorded := gpu.recorded, Unavailable):
        found["has_stacks"] = recorded.has_stacks
        found["stream_waits"] = [_stream_wait(wait, recorded) for wait in open_waits(gpu, recorded)]
        if (nccl := recorded.record.nccl) and nccl.communicators:
            on_gpu = running(gpu, recorded)
            found["collectives"] = collectives_json(nccl, recorded.collectives, on_gpu, recorded.host.stack)
    return found


def _stream_wait(found: StreamWait, recorded: Recorded) -> StreamWaitJson:
    stack = recorded.host.stack(found.call.stack)
    return {
        "stream": found.call.stream_handle,
        "address": found.wait.address,
        "size": found.wait.size,
        "comparison": found.wait.comparison.name.lower(),
        "awaited": found.wait.value,
        "value": found.value,
        "called_from": None if isinstance(stack, Unavailable) else frame_json(leading_frame(stack)),
        "kernels": [launch.kernel and short_name(launch.kernel) for launch in found.launches],
        "streams_behind": [call.stream_handle for call in found.through_events],
    }


def collectives_json(
    nccl: NcclCalls,
    made: Sequence[Collective],
    on_gpu: Running,
    stack_of: Callable[[int], HostStack | Unavailable],
) -> CollectivesJson:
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

    def channel(communicator: Communicator, peer: int | None, is_sending: bool, calls: list[Collective]) -> ChannelJson:
        return {
            "communicator": (communicator.id and f"{communicator.id:#x}") or None,
            "size": communicator.size,
            "rank": communicator.rank,
            "peer": peer,
            "is_sending": is_sending,
            "called": calls[-1].sequence if calls else max(0, communicator.called - later.get(communicator, 0)),
            "latest": list(map(kind_of, calls)),
            "running": [call.sequence for call in calls if call in on_gpu.calls],
            "is_in_graphs": any(call.is_captured for call in calls),
        }

    channels = [channel(*key, calls) for key, calls in by_channel.items()]
    return {
        "calls": [_call(call, stack_of(call.stack)) for _, call in kinds.values()],
        "channels": channels,
        "running_match": on_gpu.match.value,
        "overwritten": nccl.overwritten,
        "is_inside": nccl.is_inside,
        "has_gaps": nccl.has_gaps,
        "last_time": made[-1].time / SECOND if made else None,
    }


def _root(call: Collective) -> int | None:
    return None if call.operation in (SEND, RECEIVE) else call.peer


def _call(call: Collective, stack: HostStack | Unavailable) -> CallJson:
    return {
        "operation": call.operation,
        "elements": call.elements,
        "type": call.type,
        "reduction": call.reduction,
        "root": _root(call),
        "called_from": None if isinstance(stack, Unavailable) else frame_json(leading_frame(stack)),
    }
