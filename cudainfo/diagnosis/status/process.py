"""Reads one process's status from its record, with what is needed to compare it with other ranks."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

from cudainfo.analysis.collectives import in_unfinished_work
from cudainfo.analysis.host.frames import HostCode
from cudainfo.cubin.names import short_name
from cudainfo.diagnosis.host_stacks import quoted_frame
from cudainfo.diagnosis.status.late_ranks import Waits, waits_of
from cudainfo.diagnosis.summary.host import collectives_of
from cudainfo.model import Unavailable, known
from cudainfo.model.collectives import RECEIVE, SEND, Collective
from cudainfo.model.process import Process
from cudainfo.model.progress import Progress, Stage, Work, WorkKind
from cudainfo.model.recorded import SECOND, Action, PyTorch, Record
from cudainfo.model.status import LastCollective, LastLaunch, ProcessState, ProcessStatus, Stream
from cudainfo.model.summary.host import Collectives, HostState, NcclCall
from cudainfo.model.triage import Unreadable
from cudainfo.recorder import layout
from cudainfo.recorder.progress import read_progress
from cudainfo.recorder.reading import read_record

_EARLIER_CALLS = 256
"""How many calls to NCCL are read before the first that may not have finished."""
_LONGEST_GAP = 2 * SECOND
_NOT_FOLLOWED = Unavailable("the record does not follow the GPU's progress", "`cudainfo run` of this version does")
_STOPPED = Unavailable("the process is stopped, or is ending a context")
_OVERWRITTEN = Unavailable("the record no longer holds a launch")


class Reading(NamedTuple):
    """It travels between machines, so the codec must be able to store it."""

    status: ProcessStatus
    calls: Collectives | None = None
    waits: Sequence[Waits] = ()
    is_before_a_call: bool = False
    """Whether work that was queued before its latest call to NCCL is running."""
    has_finished: bool = False
    ended: float | None = None
    cancelled: float | None = None


class Answer(NamedTuple):
    """What one machine knows."""

    readings: Sequence[Reading]
    unreadable: Sequence[Unreadable]


def read_status(path: str, process: Process, host: HostState, is_live: bool) -> Reading:
    """Raises SourceError."""
    # This comes first, so that the record has every name and stack that it refers to.
    progress, made = read_progress(path), layout.load_header(path).collectives[-1]
    first = min((work.collective for work in progress.streams), default=made) if progress else 0
    record = read_record(path, with_tensors=False, skipped_calls=first - _EARLIER_CALLS if progress else 0)
    now, code = time.time_ns(), HostCode(record)
    work = _unfinished(progress, record, now) if is_live and not record.dump_began else []
    status = ProcessStatus(
        process=process,
        state=_state(work, record, is_live),
        time=now / SECOND,
        streams=work if isinstance(work, Unavailable) else [stream_of(each, record, code) for each in work],
        more_streams=progress.more_streams if progress and work else 0,
        last_launch=_last_launch(record, code, now),
        last_collective=None,
        allocated=progress.allocated if progress else _NOT_FOLLOWED,
        in_tensors=_in_tensors(progress, record),
        host=host,
    )
    if not (nccl := record.nccl) or not nccl.communicators:
        return Reading(status)
    last = nccl.collectives[-1] if nccl.collectives else None
    on_gpu = in_unfinished_work(record, known(work) or ())
    return Reading(
        status._replace(last_collective=last and _last_collective(last, code, now)),
        collectives_of(nccl, nccl.collectives, on_gpu, code.stack),
        waits_of(nccl, progress) if progress else (),
        any(each.stage is Stage.RUNNING and each.collective < made for each in known(work) or ()),
        bool(progress and not progress.streams and last and last.time < progress.time and not nccl.has_gaps),
        record.ended and record.ended / SECOND,
        record.cancelled and record.cancelled / SECOND,
    )


def _unfinished(progress: Progress | None, record: Record, now: int) -> Sequence[Work] | Unavailable:
    if progress is None:
        return _NOT_FOLLOWED
    seen = progress.time or next((launch.time for launch in record.latest_launch), now)
    return _STOPPED if now - seen > _LONGEST_GAP else progress.streams


def _state(work: Sequence[Work] | Unavailable, record: Record, is_live: bool) -> ProcessState:
    if record.dump_began or (record.dump_time and not is_live):
        return ProcessState.DUMPED
    if not is_live:
        return ProcessState.ENDED
    if isinstance(work, Unavailable):
        return ProcessState.UNKNOWN
    if any(each.stage is Stage.RUNNING for each in work):
        return ProcessState.RUNNING
    return ProcessState.WAITING if work else ProcessState.IDLE


def stream_of(work: Work, record: Record, code: HostCode) -> Stream:
    symbol = record.kernel_at(work.kernel) if work.kind is WorkKind.KERNEL else None
    facts = work.stream_handle, work.unfinished, work.kind, work.stage, round(work.seconds, 3)
    return Stream(*facts, symbol and short_name(symbol), quoted_frame(code.stack(work.stack)))


def _ago(then: int, now: int) -> float:
    return round(max(now - then, 0) / SECOND, 3)


def _last_launch(record: Record, code: HostCode, now: int) -> LastLaunch | Unavailable | None:
    for launch in record.latest_launch:
        kernel, frame = launch.kernel and short_name(launch.kernel), quoted_frame(code.stack(launch.stack))
        return LastLaunch(_ago(launch.time, now), launch.action is Action.GRAPH, kernel, frame)
    return _OVERWRITTEN if record.overwritten else None


def _last_collective(call: Collective, code: HostCode, now: int) -> LastCollective:
    root, frame = None if call.operation in (SEND, RECEIVE) else call.peer, quoted_frame(code.stack(call.stack))
    described = NcclCall(call.operation, call.elements, call.type, call.reduction, root, frame)
    return LastCollective(_ago(call.time, now), call.sequence, described)


def _in_tensors(progress: Progress | None, record: Record) -> int | Unavailable | None:
    if record.pytorch is PyTorch.ABSENT:
        return None
    if record.pytorch is PyTorch.UNKNOWN:
        return Unavailable("the recorder does not know this version of PyTorch")
    if record.lost_tensors:
        return Unavailable("the record had no room for some tensors")
    return progress.in_tensors if progress else _NOT_FOLLOWED
