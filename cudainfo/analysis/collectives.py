"""Relates a process's calls to NCCL with the kernels on its GPU, and with the streams that wait without one."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cudainfo.analysis.recorded import Recorded
from cudainfo.analysis.state import GpuState
from cudainfo.analysis.stream_waits import StreamWait, open_waits
from cudainfo.cubin.names import is_collective_kernel
from cudainfo.model import Unavailable
from cudainfo.model.collectives import RECEIVE, SEND, Collective, Match
from cudainfo.model.progress import Work
from cudainfo.model.recorded import Action, Call, Record
from cudainfo.support.grouping import grouped


class WaitingCalls(NamedTuple):
    """An open stream wait of NCCL's, as a collective on the copy engines makes in place of a kernel."""

    wait: StreamWait
    calls: list[Collective]
    """The call or the group that it belongs to. Empty if the record does not hold that."""
    later: list[Collective]
    """Those whose waits lie behind it."""

    @property
    def is_proved(self) -> bool:
        """Without the word's value, the stream may be in any of `calls` and `later`, or past them all."""
        return self.wait.value is not None and len(self.calls) == 1


class Running(NamedTuple):
    calls: dict[Collective, bool]
    """Those that a resident kernel may be carrying out, each with whether that is proved."""
    match: Match
    in_streams: Sequence[WaitingCalls] = ()


def _call_finder(collectives: Sequence[Collective]) -> Callable[[int, int], list[Collective]]:
    """NCCL launches, or makes its stream wait, at the end of a call or of a group of calls.

    Returns a function that gives those calls, from the number and the stream of that launch or wait.
    """
    groups = grouped((call.last_launch, call) for call in filter(_launches_a_kernel, collectives))
    marks = sorted(groups)

    def calls_before(number: int, stream_handle: int) -> list[Collective]:
        group = groups[marks[before - 1]] if (before := bisect_left(marks, number)) else []
        return [call for call in group if call.stream_handle in (0, stream_handle)] or group

    return calls_before


def in_unfinished_work(record: Record, streams: Sequence[Work]) -> Running:
    """For a process that is running. Only a stream's oldest work can be on the GPU."""
    kernels = [work for work in streams if is_collective_kernel(record.kernel_at(work.kernel) or "")]
    if not kernels or not record.nccl or record.nccl.has_gaps:
        return Running({}, Match.OPEN)
    calls_before = _call_finder(record.nccl.collectives)
    choices = [calls_before(work.launch, work.stream_handle) for work in kernels]
    match = Match.OPEN if not all(choices) else Match.EXACT if len(choices) == 1 else Match.AMONG
    return Running({call: match is Match.EXACT and len(calls) == 1 for calls in choices for call in calls}, match)


def running(gpu: GpuState, recorded: Recorded) -> Running:
    calls_before = _call_finder(recorded.collectives)

    def calls_of(launch: Call) -> list[Collective]:
        return [] if launch.action is Action.GRAPH else calls_before(launch.number, launch.stream_handle)

    found: dict[Collective, bool] = {}
    # A kernel may be that of an unrecorded call, which followed the one that it seems to belong to.
    has_gaps = bool(recorded.record.nccl and recorded.record.nccl.has_gaps)
    is_open, is_among = has_gaps, False
    for grid in gpu.grids:
        kernel = gpu.kernel(grid)
        if not grid.blocks or isinstance(kernel, Unavailable) or not is_collective_kernel(kernel.function.name):
            continue
        _, launches, may_be_older = recorded.queues.launches_of(grid)
        choices = list(map(calls_of, launches))
        is_open |= may_be_older or not choices or not all(choices)
        is_among |= len(choices) > 1
        for calls in choices:
            for call in calls:
                found[call] = found.get(call) or (len(choices) == 1 == len(calls) and not (may_be_older or has_gaps))
    in_streams = []
    for wait in open_waits(gpu, recorded):
        # A wait of the program's own that cannot be read may be over, and NCCL's behind it open.
        if wait.by_nccl[:1] == [wait.call] or (wait.by_nccl and wait.value is None):
            own = calls_of(wait.by_nccl[0])
            every = dict.fromkeys(call for each in wait.by_nccl for call in calls_of(each))
            in_streams.append(WaitingCalls(wait, own, [call for call in every if call not in own]))
    return Running(found, Match.OPEN if is_open else Match.AMONG if is_among else Match.EXACT, in_streams)


def with_stream_waits(on_gpu: Running, has_kernels: bool) -> Running:
    """Adds the calls that a stream may be waiting in. Behind a resident kernel, it may not have reached them."""
    calls, match = dict(on_gpu.calls), on_gpu.match
    for each in on_gpu.in_streams:
        is_unread = each.wait.value is None
        calls |= dict.fromkeys([*each.calls, *(each.later if is_unread else ())], each.is_proved)
        if not each.calls:
            match = Match.OPEN
        elif match is Match.EXACT and (is_unread or has_kernels):
            match = Match.AMONG
    return Running(calls, match)


def _launches_a_kernel(call: Collective) -> bool:
    """NCCL discards an empty collective, and copies for a single rank. An empty send still has to be received."""
    is_work = call.operation in (SEND, RECEIVE) or (call.elements > 0 and call.communicator.size > 1)
    return is_work and not call.is_captured


def have_finished(collectives: Sequence[Collective], record: Record) -> bool:
    """Whether synchronizations prove that a process's GPU had carried out all of its calls to NCCL."""
    # This settles it for a rank that hangs, whose calls then need no decoding.
    if any(call.last_launch >= record.last_synced for call in filter(_launches_a_kernel, reversed(collectives))):
        return False
    synced: dict[int | None, int] = defaultdict(int)
    """By stream handle, or None for the context."""
    graphs, contexts = [], set()
    for call in record.calls:
        contexts.add(call.context)
        if call.action is Action.GRAPH:
            graphs.append((call.stream_handle, call.number))
        elif call.action in (Action.STREAM_SYNC, Action.CONTEXT_SYNC):
            key = call.stream_handle if call.action is Action.STREAM_SYNC else None
            synced[key] = max(synced[key], call.returned or 0)
    launched = [(call.stream_handle, call.last_launch + 1) for call in collectives if _launches_a_kernel(call)]
    return len(contexts) <= 1 and all(number <= max(synced[None], synced[at]) for at, number in launched + graphs)
