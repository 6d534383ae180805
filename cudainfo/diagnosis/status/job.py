"""Joins the readings of a job's processes, and has triage say whom they wait for."""

from __future__ import annotations

from collections.abc import Iterable

from cudainfo.cubin.names import is_collective_kernel
from cudainfo.diagnosis.status.late_ranks import late_ranks
from cudainfo.diagnosis.status.process import Reading
from cudainfo.diagnosis.triage.channels import Peer, jobs_of
from cudainfo.diagnosis.triage.digests import Digest, on_host
from cudainfo.diagnosis.triage.findings import stall_of
from cudainfo.diagnosis.triage.inputs import natural_order
from cudainfo.diagnosis.triage.ranks import Ranks
from cudainfo.diagnosis.triage.stalls import find_stalls
from cudainfo.model import known
from cudainfo.model.process import Process
from cudainfo.model.progress import Stage, WorkKind
from cudainfo.model.status import JobStatus, ProcessState, ProcessStatus, Stream
from cudainfo.model.summary import State
from cudainfo.model.summary.host import Collectives, Host, Origin
from cudainfo.model.triage import OwnKernel, Unreadable

_LONG = 1
"""Seconds. In a job that moves, some rank always waits for another for a moment."""
_STATES = {ProcessState.RUNNING: State.RUNNING, ProcessState.WAITING: State.IDLE, ProcessState.IDLE: State.IDLE}


def job_status(outcomes: Iterable[Reading | Unreadable]) -> JobStatus:
    """Beside live processes, those that have ended count only if they shared a communicator with one."""
    readings: dict[str, Reading] = {}
    unreadable = []
    for each in outcomes:
        if isinstance(each, Unreadable):
            unreadable.append(each)
        elif (key := _key(each.status.process)) not in readings or each.status.is_live:
            readings[key] = each
    peers = [_peer(key, each, each.calls) for key, each in sorted(readings.items()) if each.calls]
    live = {key for key, each in readings.items() if each.status.is_live}
    jobs = [job for job in jobs_of(peers) if not live or any(peer.path in live for peer in job)]
    Ranks(jobs)
    ranks = {peer.path: peer.rank for job in jobs for peer in job}
    statuses = {
        key: each.status._replace(process=each.status.process._replace(rank=ranks[key]))
        if key in ranks
        else each.status
        for key, each in readings.items()
        if key in live or key in ranks or not live
    }
    held_up = [job for job in jobs if _is_held_up([readings[peer.path] for peer in job])]
    return JobStatus(
        sorted(statuses.values(), key=_by_rank),
        list(map(stall_of, find_stalls(held_up))),
        late_ranks({each.process: readings[key].waits for key, each in statuses.items()}),
        sorted(unreadable, key=lambda each: each[:2]),
    )


def _key(process: Process) -> str:
    """A note may lack the rank that a worker has only inherited."""
    return f"{process.host}.{process.pid}.{process.started}"


def _by_rank(status: ProcessStatus) -> tuple[bool, int, list[str], int]:
    process = status.process
    return process.rank is None, process.rank or 0, natural_order(process.host), process.pid


def _is_nccls(stream: Stream) -> bool:
    return is_collective_kernel(stream.kernel or "")


def _is_held_up(job: list[Reading]) -> bool:
    """Only a dump tells why a process was dumped, so such a job is left to triage."""
    statuses = [each.status for each in job]
    if any(each.state is ProcessState.DUMPED for each in statuses):
        return False
    return not any(each.is_live for each in statuses) or any(map(_waits_in_nccl, job))


def _waits_in_nccl(reading: Reading) -> bool:
    status, calls = reading.status, reading.calls
    if any(each.seconds >= _LONG and _may_be_in_a_call(each) for each in known(status.streams) or ()):
        return True
    return bool(status.is_live and calls and calls.is_inside and status.time - (calls.last_time or 0) >= _LONG)


def _may_be_in_a_call(stream: Stream) -> bool:
    return _is_nccls(stream) or stream.kind is WorkKind.VALUE_WAIT


def _peer(key: str, reading: Reading, calls: Collectives) -> Peer:
    status, process = reading.status, reading.status.process
    streams = known(status.streams) or ()
    running = next((each for each in streams if each.stage is Stage.RUNNING), None)
    is_on_gpu = bool(running and _is_nccls(running))
    own = running if running and not is_on_gpu and (running.seconds >= _LONG or reading.is_before_a_call) else None
    use = on_host(Host(status.host.threads), calls)
    use = use._replace(
        waits_elsewhere=use.waits_elsewhere or any(each.kind is WorkKind.HOST_FUNCTION for each in streams),
        is_on_gpu=is_on_gpu,
        has_stream_wait=not is_on_gpu and any(each.kind is WorkKind.VALUE_WAIT for each in streams),
        own_kernel=own and OwnKernel(own.kernel, Origin((own.launched_from,) if own.launched_from else None)),
        ended=reading.ended,
        cancelled=reading.cancelled,
        has_finished=reading.has_finished,
    )
    state = _STATES.get(status.state)
    digest = Digest(key, f"{process.host}.{process.pid}", process.rank, process, use, state, state and int(status.time))
    return Peer(digest, use)
