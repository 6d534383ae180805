"""A triage, as plain records. Fields' names and enums' values are those of the JSON."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from cudainfo.model import Unavailable
from cudainfo.model.process import Process
from cudainfo.model.summary import State
from cudainfo.model.summary.faults import Fault
from cudainfo.model.summary.host import HostState, NcclCall, Origin, QuotedFrame
from cudainfo.model.summary.parts import CodeFrame
from cudainfo.model.waits import Activity, WaitingOn


class Reason(Enum):
    FAULTED = "faulted"
    OTHER_OPERATION = "other_operation"
    OTHER_SIZE = "other_size"
    OTHER_ARGUMENT = "other_argument"
    EXITED = "exited"
    OWN_KERNEL = "own_kernel"
    NOT_CALLED = "not_called"
    CYCLE = "cycle"
    ALL_CALLED = "all_called"
    UNKNOWN = "unknown"


class Doubt(Enum):
    """Why nobody is blamed."""

    TIE = "tie"
    EMPTY_CALLS = "empty_calls"
    MAJORITY = "majority"
    NOT_AT_REST = "not_at_rest"
    NO_DUMP = "no_dump"
    WAITS_ELSEWHERE = "waits_elsewhere"
    HOST_UNKNOWN = "host_unknown"
    KERNEL_MAY_WAIT = "kernel_may_wait"
    AFTER_AN_EXIT = "after_an_exit"
    EXITED_TOGETHER = "exited_together"
    CLOCKS = "clocks"
    MAY_BE_DONE = "may_be_done"
    WATCHDOG = "watchdog"
    MISSING_RECORDS = "missing_records"
    UNRECORDED_CALLS = "unrecorded_calls"
    GRAPHS = "graphs"
    SEVERAL_RANKS = "several_ranks"
    SEVERAL_CALLS = "several_calls"
    NO_LAGGARD = "no_laggard"


class RankState(Enum):
    """Where a rank stands, relative to a stall's call."""

    IN_CALL = "in_call"
    IN_GROUP = "in_group"
    """In a group of sends and receives that has the call."""
    IN_NCCL = "in_nccl"
    STREAM_MAY_WAIT = "stream_may_wait"
    """In a call that has no kernel."""
    OWN_KERNEL = "own_kernel"
    IDLE = "idle"
    FAULTED = "faulted"
    NO_DUMP = "no_dump"


class Participant(NamedTuple):
    """Names a rank by its number in the job, or else by its process, its number in the communicator, or both."""

    rank: int | None = None
    process: str | None = None
    nccl_rank: int | None = None


class OwnKernel(NamedTuple):
    """A resident kernel that is not NCCL's."""

    name: str | None
    origin: Origin


class RankGroup(NamedTuple):
    """The ranks of a stall of which the same is true."""

    state: RankState
    has_called: bool | None
    """Whether they have made the stall's call. None if that is unknown."""
    call: NcclCall | None
    """Theirs with the stall's sequence number."""
    is_sending: bool
    partner: Participant | None
    """The other side of a send or a receive."""
    kernel: OwnKernel | None
    host: QuotedFrame | Unavailable | None
    rank_ranges: Sequence[tuple[int, int]] = ()
    """The first and the last rank of each."""
    unranked: Sequence[Participant] = ()


class Stall(NamedTuple):
    """A finding on the ranks' calls to NCCL."""

    reason: Reason
    ranks: Sequence[int | None]
    """Those that the reason is about. `named` has their details."""
    is_blamed: bool
    doubt: Doubt | None
    other_ranks: Sequence[int | None]
    """Those that wait or, in a mismatch, that agree. `others` has their details."""
    communicator: str
    size: int
    sequence: int | None
    call: NcclCall | None
    named: Sequence[RankGroup]
    others: Sequence[RankGroup]
    is_subgroup: bool
    has_lost_calls: bool
    """Whether the records no longer hold the channel's first calls."""


class Distinction(Enum):
    """What tells a place from one at the same line in another cohort."""

    KERNEL = "kernel"
    CALLER = "caller"
    ACTIVITY = "activity"


class Place(NamedTuple):
    """Where some threads of each process of a cohort are."""

    signature: str
    kernel: str | None
    full_name: str | None
    is_collective: bool
    is_whole_kernel: bool
    frame: CodeFrame | None
    """For threads at work, their outermost loop."""
    caller: CodeFrame | None
    activity: Activity
    waiting_on: WaitingOn | Unavailable | None
    fewest_threads: int
    most_threads: int
    differs_by: Distinction | None = None


class HostGroup(NamedTuple):
    """The processes of a cohort whose hosts are doing the same."""

    names: Sequence[str]
    first: HostState
    """The first one's, in brief."""


class Cohort(NamedTuple):
    """Processes with one signature. For a fault, the earliest comes first."""

    state: State
    signature: str
    is_outlier: bool
    is_usual: bool
    """Whether it is the one that the others are compared with."""
    has_stream_wait: bool
    """Whether a stream may be waiting in a call to NCCL that has no kernel."""
    time: int | None
    dumps: Sequence[str]
    names: Sequence[str]
    ranks: Sequence[int | None]
    faults: Sequence[Fault]
    """One of each kind in the first process, without its addresses and its cause."""
    places: Sequence[Place]
    extra_places: Sequence[Place] | None
    """Those that the usual cohort lacks. None, like `lacking_places`, if either cohort has no places."""
    lacking_places: Sequence[Place] | None
    hosts: Sequence[HostGroup] = ()
    """For an idle cohort. The smallest group comes first."""


class Unreadable(NamedTuple):
    path: str
    reason: str
    """The error's message."""
    rank: int | None = None
    process: Process | None = None


class Triage(NamedTuple):
    groups: Sequence[Cohort]
    """Faults come first, and then the smallest."""
    outliers: Sequence[str]
    unreadable: Sequence[Unreadable]
    missing_ranks: Sequence[int]
    repeated_ranks: Sequence[int]
    superseded: Sequence[str]
    """Earlier dumps of a process, and summaries whose dump was read itself."""
    collectives: Sequence[Stall]

    @property
    def blamed_ranks(self) -> set[int]:
        return {rank for stall in self.collectives if stall.is_blamed for rank in stall.ranks if rank is not None}
