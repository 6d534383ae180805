"""Where a summary's threads are, and who waits for whom."""

from collections.abc import Sequence
from enum import Enum
from typing import Annotated, NamedTuple

from cudainfo.model import Dim3, Unavailable
from cudainfo.model.assumptions import Assumption
from cudainfo.model.summary.parts import CodeFrame, RowQuery, SavedText
from cudainfo.model.waits import Activity, LaneMasks, WaitingOn
from cudainfo.support.codec import Json


class Condition(NamedTuple):
    comparison: str
    value: int


class Read(NamedTuple):
    """What a polling loop reads."""

    space: str
    address: int
    size: int
    value: int | None
    is_current: bool
    """Whether the value is that of the memory. Else it is what a thread read last."""
    is_certain: bool
    """False for a register that has the value only if the thread has been round the loop already."""
    until: Condition | None
    """What ends the loop."""
    variable: str | None = None
    offset: int | None = None
    """Within the variable, or else within the recorded allocation."""
    allocation_size: int | None = None
    argument: int | None = None
    """The kernel's argument that points at the start of that allocation."""
    argument_name: str | None = None

    @property
    def is_consistent(self) -> bool:
        return 0 < self.size <= 32


class NumberType(Enum):
    """How instructions read a register, or a pair of them."""

    INT32 = "int32"
    INT64 = "int64"
    FLOAT = "float"
    DOUBLE = "double"
    POINTER = "pointer"
    BITS = "bits"
    """Such as half of a value that is being moved."""


class LoopValue(NamedTuple):
    """A value on which the end of a loop depends."""

    registers: Sequence[str]
    """Low half first."""
    type: NumberType
    value: int | float
    changes: bool
    """Whether the loop writes it."""

    @property
    def is_consistent(self) -> bool:
        return isinstance(self.value, int) or self.type in (NumberType.FLOAT, NumberType.DOUBLE)


class LoopThread(NamedTuple):
    """One of few threads in a loop."""

    block: Dim3
    thread: Dim3
    values: Sequence[LoopValue] | Unavailable = ()
    values_more: bool = False
    """Whether the loop depends on further values, which are too many or are set aside by a called function."""


class Relock(NamedTuple):
    """A thread that polls a lock word which it took itself, and has not written since."""

    block: Dim3
    thread: Dim3
    word: Read
    taken_at: Sequence[CodeFrame]
    """The user's frames, like those of `waits_at`."""
    waits_at: Sequence[CodeFrame]
    assumptions: Sequence[Assumption]
    rows: RowQuery


class ThreadsAtPc(NamedTuple):
    pc: int
    threads: int


class ThreadGroup(NamedTuple):
    """The threads of one kernel at one location."""

    kernel: str | None
    full_name: str | None
    stack: Sequence[CodeFrame]
    """The user's frames."""
    line: int | Unavailable | None
    outer_loop: CodeFrame | None
    """The outermost one around lanes at work."""
    activity: Activity
    waiting_on: WaitingOn | Unavailable | None
    lanes: int
    warps: int
    blocks: int
    place: str | None
    """The hash by which processes are compared; None for lanes whose wait comes and goes."""
    rows: RowQuery
    reads: Sequence[Read] | Unavailable = ()
    reads_more: bool = False
    device: int = 0
    pcs: Sequence[ThreadsAtPc] = ()
    """The commonest on `device`."""
    threads: Sequence[LoopThread] = ()
    """The first ones, where few threads are in a loop."""
    relocks: Sequence[Relock] | Unavailable = ()


class MbarrierName(NamedTuple):
    offset: int
    parity: int | None
    """Of the phase whose end is awaited."""
    variable: str | None


class Position(NamedTuple):
    """Where lanes stand, and what they do there."""

    activity: Activity
    waiting_on: WaitingOn | None
    location: str | None
    function: str | None
    """None where the location has no line, and so names the function itself."""
    helper: str | None = None
    """The function that tests an mbarrier, where `location` is its call."""
    mbarrier: MbarrierName | None = None
    operation: str | None = None
    """Of a wait within the warp, such as a vote."""


class ThreadSet(NamedTuple):
    """Warps of one block, or some lanes of each."""

    warps: Sequence[int]
    positions: Sequence[Position]
    lanes: int | None = None
    """A mask; None for the whole warps."""
    rank: int | None = None
    """This and `block` are set within a cluster."""
    block: Dim3 | None = None

    @property
    def is_consistent(self) -> bool:
        return bool(self.warps and self.positions) and (self.lanes is None or 0 < self.lanes < 1 << 32)


class Unit(Enum):
    WARP = "warp"
    BLOCK = "block"
    CLUSTER = "cluster"


class Scope(NamedTuple):
    """The warps, blocks or clusters in each of which a finding holds. Its threads are those of the first."""

    unit: Unit
    units: Annotated[int, Json("count")]
    block: Dim3
    cluster: Dim3 | None


class Waiters(NamedTuple):
    scope: Annotated[Scope, Json(is_inline=True)]
    waiting: Sequence[ThreadSet]
    awaited: Sequence[ThreadSet] = ()
    exited: Sequence[int] = ()
    """The block's warps that have."""
    allows_for_exits: bool = False
    needs: int | None = None
    """The threads that a barrier counts, if they are fewer than the block's."""
    arrived: int | None = None
    others_are_at_work: bool = False
    """Whether warps that such a barrier may be waiting for are computing."""
    needs_transfer: bool = False
    """Whether only a copy or an arrival that is in flight can end the wait."""

    @property
    def is_consistent(self) -> bool:
        return bool(self.waiting)


class Mbarrier(NamedTuple):
    offset: int
    expected: int
    pending: int
    phase: int
    pending_bytes: int = 0
    """Negative if copies have delivered more than was announced."""
    awaited_parity: int | None = None
    variable: str | None = None

    @property
    def has_completed(self) -> bool:
        """Whether the next test will succeed."""
        return self.awaited_parity not in (None, self.phase)


class WarpSync(NamedTuple):
    operation: str | None
    masks: Sequence[LaneMasks]
    """Several where the warp's tiles have their own; none for a reconvergence."""


class RegisterRequest(NamedTuple):
    """Of a warp in `setmaxnreg.inc`, in registers per thread."""

    wanted: int
    held: int
    launched_with: int
    free: int
    """For each thread of one warp group. Those of warps that have exited count as free."""

    @property
    def is_short(self) -> bool:
        return self.held + self.free < self.wanted


class Wait(NamedTuple):
    kernel: str | None
    waiting_on: WaitingOn
    who: Waiters | SavedText
    is_passing: bool
    """Whether it is only probable, and among warps that are at work."""
    rows: RowQuery
    mbarrier: Mbarrier | Unavailable | None = None
    warp_sync: WarpSync | None = None
    registers: RegisterRequest | None = None


class DeadlockMembers(NamedTuple):
    scope: Annotated[Scope, Json(is_inline=True)]
    held: Sequence[ThreadSet]
    is_complete: bool
    """Whether every block was looked at."""

    @property
    def is_consistent(self) -> bool:
        return bool(self.held)


class Deadlock(NamedTuple):
    kernel: str | None
    blocks: int
    who: DeadlockMembers | SavedText
    rows: RowQuery


class StalledWarps(NamedTuple):
    warps: int
    position: Position | SavedText
    rows: RowQuery


class Progress(NamedTuple):
    """Counts warps, between two states of one process."""

    seconds: float | None
    still: int
    undecided: int
    moved: int
    finished: int
    started: int
    groups: Sequence[StalledWarps]


class Unstarted(NamedTuple):
    """The blocks after a grid's last resident one. That they have not started assumes that blocks start in order."""

    blocks: Annotated[int, Json("count")]
    sms: int
    per_sm: int | None
    """How many blocks fit, if every SM has as many. Else other grids or the clusters' shape may be the obstacle."""
    limited_by: Sequence[str]
    shared_memory: int | None
    registers: int | None


class Queued(NamedTuple):
    """The launches on an idle GPU that no synchronization has followed. Each has either finished or not started."""

    most: Annotated[int | Unavailable, Json(reason_key="unavailable")]
    kernels: Sequence[str | None] = ()
    """The latest first. None stands for a graph, or a kernel without a recorded name."""
