"""The status of a job, as plain records. Fields' names and enums' values are those of the JSON."""

from collections.abc import Sequence
from enum import Enum
from typing import Annotated, NamedTuple

from cudainfo.model import Unavailable
from cudainfo.model.process import Process
from cudainfo.model.progress import Stage, WorkKind
from cudainfo.model.summary.host import HostState, NcclCall, QuotedFrame
from cudainfo.model.triage import Stall, Unreadable
from cudainfo.support.codec import Json


class ProcessState(Enum):
    RUNNING = "running"
    WAITING = "waiting"
    """It has unfinished work, of which none is known to be on the GPU."""
    IDLE = "idle"
    DUMPED = "dumped"
    ENDED = "ended"
    UNKNOWN = "unknown"


class Stream(NamedTuple):
    """One that has unfinished work, with the oldest of that."""

    stream: int
    unfinished: int
    kind: WorkKind
    stage: Stage
    seconds: float
    kernel: str | None
    launched_from: QuotedFrame | None


class LastLaunch(NamedTuple):
    seconds_ago: float
    is_graph: bool
    kernel: str | None
    launched_from: QuotedFrame | None


class LastCollective(NamedTuple):
    seconds_ago: float
    sequence: int
    call: NcclCall


class ProcessStatus(NamedTuple):
    process: Process
    state: ProcessState
    time: float
    """When it was read, by its own machine's clock."""
    streams: Sequence[Stream] | Unavailable
    """The earliest work comes first."""
    more_streams: int
    last_launch: LastLaunch | Unavailable | None
    last_collective: LastCollective | None
    allocated: int | Unavailable
    in_tensors: int | Unavailable | None
    host: Annotated[HostState, Json(is_inline=True)]

    @property
    def is_live(self) -> bool:
        return self.state not in (ProcessState.DUMPED, ProcessState.ENDED)

    @property
    def leading_stream(self) -> Stream | Unavailable | None:
        """The one whose work runs, or else the earliest."""
        if isinstance(self.streams, Unavailable):
            return self.streams
        return min(self.streams, key=lambda each: each.stage is not Stage.RUNNING, default=None)


class LateRank(NamedTuple):
    """A rank that keeps coming to a communicator's collectives after most others."""

    process: Process
    communicator: str
    late: int
    uneven: int
    """In how many of the latest collectives some rank was late."""
    seconds: float
    """The median of the others' waits for it."""


class JobStatus(NamedTuple):
    processes: Sequence[ProcessStatus]
    collectives: Sequence[Stall]
    late_ranks: Sequence[LateRank]
    unreadable: Sequence[Unreadable]
