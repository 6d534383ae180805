"""A digest is the part of a summary that triage compares. It is small, since a job can have thousands."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from cudainfo.analysis.collectives import Running, have_finished
from cudainfo.analysis.host.frames import HostCode
from cudainfo.cubin.names import is_collective_kernel
from cudainfo.diagnosis.host_threads import read_threads
from cudainfo.diagnosis.notes import read_note, stem
from cudainfo.diagnosis.summary.host import collectives_of
from cudainfo.diagnosis.triage.host_waits import may_wait_for_a_peer
from cudainfo.diagnosis.triage.hosts import brief_state
from cudainfo.diagnosis.triage.places import places_of
from cudainfo.diagnosis.triage.tables import ChannelTable, packed
from cudainfo.model import Unavailable
from cudainfo.model.collectives import Match
from cudainfo.model.process import Process
from cudainfo.model.recorded import SECOND, Record
from cudainfo.model.summary import State, Summary
from cudainfo.model.summary.faults import Fault
from cudainfo.model.summary.host import Collectives, Host, HostState, Origin, QuotedFrame, QuotedStack, leading
from cudainfo.model.triage import OwnKernel, Place, Unreadable
from cudainfo.recorder.finding import SUFFIX as RECORD_SUFFIX

_CLOCK_SLACK = 10
_RANK_IN_NAME = re.compile(r"(?<![a-z])rank[-_=.]?(\d{1,7})(?!\d)", re.IGNORECASE)


class NcclUse(NamedTuple):
    """What triage knows of a process that uses NCCL."""

    calls: Collectives
    """Without its channels."""
    channels: ChannelTable
    host: QuotedFrame | Unavailable | None = None
    waits_elsewhere: bool = False
    """Whether its host, or a stream of its own, may be waiting for another process."""
    is_on_gpu: bool = False
    """Whether its GPU is in a call to NCCL."""
    has_stream_wait: bool = False
    """Whether, with no kernel of NCCL's, a stream may be in such a call. Only a full dump shows that it is."""
    own_kernel: OwnKernel | None = None
    ended: float | None = None
    has_finished: bool = False
    """For a process without a dump: whether its GPU is proved to have carried out every call."""
    cancelled: float | None = None
    """Likewise: when the job was told to end."""

    @property
    def is_in_nccl(self) -> bool:
        """A kernel that never ends also blocks the host in NCCL, once the queue of launches is full."""
        return self.is_on_gpu or (self.calls.is_inside and not self.own_kernel)


class Digest(NamedTuple):
    path: str
    name: str
    rank: int | None
    process: Process | None
    nccl: NcclUse | None
    state: State | None = None
    """None for a process that left only a record."""
    time: int | None = None
    signature: str = ""
    is_saved: bool = False
    origins: tuple[str, ...] = ()
    """The real paths that the dump itself may have."""
    faults: tuple[Fault, ...] = ()
    """They are shown, and never compared."""
    places: tuple[Place, ...] = ()
    host: HostState | None = None

    @property
    def moment(self) -> float:
        """A dump's time has whole seconds. A scan for NaNs reads the GPU's clock, unless that is far off."""
        clocks = [fault.nan.clock / SECOND for fault in self.faults if fault.nan]
        return next((each for each in clocks if self.time and abs(each - self.time) < _CLOCK_SLACK), self.time or inf)


Outcome = Digest | Unreadable


def _rank_of(path: str, process: Process | None) -> int | None:
    """From its note, or else from a name such as rank3.nvcudmp or rank_3/core."""
    if process and process.rank is not None:
        return process.rank
    found = _RANK_IN_NAME.findall("/".join(str(path).split("/")[-2:]))
    return int(found[-1]) if found else None


def file_name(path: str) -> str:
    return stem(os.path.basename(str(path)).removesuffix(".json").removesuffix(".summary"))


def unreadable(path: str, reason: str) -> Unreadable:
    process = read_note(path)
    return Unreadable(str(path), reason, _rank_of(path, process), process)


def digest_of(path: str, known_as: str, summary: Summary, is_saved: bool) -> Outcome:
    # The missing warps would make it an outlier. A fault stands whatever else is lost.
    if summary.damage and not summary.faults:
        return unreadable(path, summary.damage)
    process, dump = summary.process, summary.dump or path
    rank = _rank_of(known_as, process)
    beside = [os.path.join(os.path.dirname(path), os.path.basename(dump))] if is_saved else []
    return Digest(
        path=str(path),
        name=f"rank{process.rank}" if process and process.rank is not None else file_name(known_as),
        rank=_rank_of(dump, None) if rank is None else rank,
        process=process,
        nccl=summary.host.collectives and _nccl_use(summary, summary.host.collectives),
        state=summary.state,
        time=summary.time,
        signature=summary.signature,
        is_saved=is_saved,
        origins=tuple(dict.fromkeys(map(os.path.realpath, (dump, *beside)))),
        faults=tuple(_brief(same[0]) for same in summary.kinds_of_fault),
        places=() if summary.faults else places_of(summary.groups),
        host=brief_state(summary.host.state) if summary.state is State.IDLE else None,
    )


def _brief(fault: Fault) -> Fault:
    fault = fault._replace(addresses=None, candidates=(), placed=(), cause=None, arguments=(), test=None)
    fault = fault._replace(nan=fault.nan and fault.nan._replace(tensors=tuple(fault.nan.tensors[:1])))
    likely = fault.likely and fault.likely._replace(threads=(), addresses=())
    return fault._replace(stack=fault.own_frames[:1], likely=likely, origin=_leading_frames(fault.origin))


def _leading_frames(origin: Origin) -> Origin:
    def cut(stack: QuotedStack | Unavailable | None) -> QuotedStack | Unavailable | None:
        return stack if isinstance(stack, Unavailable) else (frame,) if (frame := leading(stack)) else None

    assumptions = origin.launch_assumptions
    hashable = tuple(assumptions) if isinstance(assumptions, list) else assumptions
    return Origin(cut(origin.launched_from), cut(origin.captured_from), hashable)


def _nccl_use(summary: Summary, collectives: Collectives) -> NcclUse:
    own = [kernel for kernel in summary.kernels if not is_collective_kernel(kernel.name or "")]
    is_in_kernel = len(own) < len(summary.kernels)
    words = [wait.value for wait in summary.host.stream_waits if wait.is_by_nccl]
    return on_host(summary.host, collectives)._replace(
        is_on_gpu=is_in_kernel or (not own and any(word is not None for word in words)),
        has_stream_wait=not is_in_kernel and (bool(words) or any(each.running for each in collectives.channels)),
        own_kernel=OwnKernel(own[0].name, _leading_frames(own[0].origin)) if own else None,
    )


def on_host(host: Host, calls: Collectives) -> NcclUse:
    stands_at = host.threads if isinstance(host.threads, Unavailable) else host.leading_frame
    return NcclUse(
        *packed(calls), stands_at, may_wait_for_a_peer(host) or not all(each.is_by_nccl for each in host.stream_waits)
    )


def digest_of_record(path: str, record: Record) -> Iterable[Outcome]:
    """For a process that left no dump."""
    if record.dump_began and not record.dump_time:
        remedy = "`cudainfo summary` on it lists the launches in flight"
        yield unreadable(path, f"{path} has no dump, though its driver began one; {remedy}.")
    if record.slack_writes:
        remedy = "`cudainfo summary` on it names the launches"
        yield unreadable(path, f"{path} has no dump, since --guard stopped it for a write past an end; {remedy}.")
    if not (nccl := record.nccl) or not nccl.communicators:
        return
    # The dump may have been a snapshot, after which the process made more calls.
    if record.dump_time:
        yield unreadable(path, f"{path} was kept with a dump that is missing; copy the dump's summary beside it.")
        return
    process = read_note(start := path.removesuffix(RECORD_SUFFIX))
    calls = collectives_of(nccl, nccl.collectives, Running({}, Match.OPEN), HostCode(record).stack)
    use = on_host(Host(read_threads(start, None)), calls)._replace(
        ended=record.ended and record.ended / SECOND,
        cancelled=record.cancelled and record.cancelled / SECOND,
        has_finished=not nccl.has_gaps and have_finished(nccl.collectives, record),
    )
    yield Digest(str(path), os.path.basename(start), _rank_of(path, process), process, use)
