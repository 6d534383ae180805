"""A summary's faults, with their causes."""

from collections.abc import Sequence
from enum import Enum
from typing import Annotated, NamedTuple

from cudainfo.model import Dim3, Unavailable, known
from cudainfo.model.running_tests import RunningTest
from cudainfo.model.summary.failures import Failure
from cudainfo.model.summary.host import Origin, QuotedFrame, QuotedStack
from cudainfo.model.summary.nans import FirstNan
from cudainfo.model.summary.parts import Assumptions, CodeFrame, RowQuery, SavedText
from cudainfo.support.codec import Json


class CauseKind(Enum):
    OUT_OF_BOUNDS = "out_of_bounds"
    FREED = "freed"
    HOST_POINTER = "host_pointer"
    NULL_POINTER = "null_pointer"
    WILD_POINTER = "wild_pointer"
    OFFSET_OVERFLOW = "offset_overflow"
    MISALIGNED = "misaligned"
    SHARED_OVERFLOW = "shared_overflow"
    LOCAL_OVERFLOW = "local_overflow"
    STACK_OVERFLOW = "stack_overflow"
    WRONG_ADDRESS_SPACE = "wrong_address_space"
    UNINITIALISED_BARRIER = "uninitialised_barrier"
    BAD_CALL = "bad_call"
    FAILED_ASSERTION = "failed_assertion"
    NOT_COOPERATIVE = "not_cooperative"
    MADE_NAN = "made_nan"
    MADE_INFINITY = "made_infinity"
    NAN_FROM_INFINITY = "nan_from_infinity"
    NAN_FROM_UNWRITTEN = "nan_from_unwritten"


class ArgumentValue(NamedTuple):
    """A kernel's argument, or a member or a word of one."""

    parameter: Annotated[int, Json("index")]
    offset: int
    """Among all the kernel's arguments."""
    type: str | None
    number: int | float
    is_pointer: bool
    member_offset: int | None
    """Within the argument; None for the whole of it."""
    name: str | None = None
    """As in `state.data`. Triton kernels have it. In a build with -G, only a null member is looked up."""


class TensorFacts(NamedTuple):
    type: str | None
    shape: Sequence[int] | None
    strides: Sequence[int] | None
    made_at: str | None


class Allocation(NamedTuple):
    address: int
    size: int
    freed_by: str | None
    argument_offset: int | None
    """Where in it the cause's argument points."""
    tensor: TensorFacts | None = None
    """Set where the address and the size are those of a tensor."""


class SharedMemory(NamedTuple):
    """A block's, in bytes."""

    size: int
    static: int
    dynamic: int
    reserved: int
    needed: int | None
    """The dynamic memory that the instruction's loop goes on to need."""


class Index(NamedTuple):
    """An address as an element of the array that it has left."""

    element: int
    elements: int
    element_size: int


class Cause(NamedTuple):
    kind: CauseKind
    address: int | None = None
    """For shared and local memory, the offset there."""
    argument: ArgumentValue | None = None
    allocation: Allocation | None = None
    distance: int | None = None
    """Bytes past the allocation's end, negative before its start. With no allocation, from the argument."""
    size: int | None = None
    """The size of the access, or for an offset that overflowed, of an element."""
    element: int | None = None
    """The index that overflowed."""
    place: str | None = None
    """The kind of memory that the address is really in."""
    shared: SharedMemory | None = None
    operand: str | None = None
    """A or B, for a matrix that a `wgmma` reads from shared memory."""
    is_call: bool = False
    """Whether the address is the target of a call."""
    assumptions: Assumptions = ()
    allocated_from: QuotedStack | None = None
    freed_from: QuotedStack | None = None
    saved: SavedText | None = None
    failed_allocation: Failure | None = None
    """What likely left the pointer null."""
    as_index: Index | None = None


class FlawKind(Enum):
    """What shows that an address is a bad one."""

    MISALIGNED = "misaligned"
    IN_SHARED = "in_shared"
    IN_LOCAL = "in_local"
    OUTSIDE_SHARED = "outside_shared"
    OUTSIDE_LOCAL = "outside_local"
    UNSET_MBARRIER = "unset_mbarrier"
    IMPOSSIBLE = "impossible"
    NEAR_NULL = "near_null"
    INVALID_PAGE = "invalid_page"
    ONLY_ADDRESS = "only_address"
    UNALLOCATED = "unallocated"
    OUTSIDE_DUMP = "outside_dump"
    ALONE_OUTSIDE_DUMP = "alone_outside_dump"
    OUTLIER = "outlier"


class Flaw(NamedTuple):
    kind: FlawKind
    size: int | None = None
    """Of the access, or of the block's shared memory."""


class ThreadAddress(NamedTuple):
    thread: Dim3
    address: int


class Likely(NamedTuple):
    """The bad addresses, where they rest on assumptions."""

    block: Dim3
    threads: Sequence[Dim3]
    addresses: Sequence[int]
    flaw: Flaw | SavedText
    assumptions: Assumptions

    @property
    def is_consistent(self) -> bool:
        return len(self.threads) == len(self.addresses) > 0 and bool(self.assumptions)


class Assertion(NamedTuple):
    text: str
    file: str | None
    line: int | None
    function: str | None


class NamedValue(NamedTuple):
    name: str
    value: int
    assumptions: Assumptions = ()
    """Besides those of the bad value."""


class EarlierLaunches(NamedTuple):
    """Those of one kernel from one place, in one test."""

    kernel: str | None
    launches: int
    stream: int
    is_on_other_stream: bool
    launched_from: QuotedFrame | None
    test: Annotated[RunningTest | Unavailable | None, Json(reason_key="test_problem")] = None


class BadValue(NamedTuple):
    """A loaded value that decided the fault of the first of its threads."""

    value: int | float
    argument: int | None
    element: int | None
    """The flat index in its tensor or allocation. Where neither is known, it counts from the argument."""
    type: str
    address: int
    is_shared: bool
    """Whether the address is an offset in shared memory, and it is not known where the value came from."""
    pointer: ArgumentValue | None
    element_of_argument: int | None
    elements: int | None
    variable: str | None
    """The name of a module's variable that holds it."""
    shape: Sequence[int] | None
    coordinates: Sequence[int] | None
    bound: int | None
    """The value had to be below this or, if it is the smaller, at least this."""
    as_bad: int | None
    """How many elements would have faulted in its place, itself included."""
    first_as_bad: int | None
    assumptions: Assumptions
    made_at: QuotedFrame | None
    earlier_launches: Sequence[EarlierLaunches]
    """The latest that were given its tensor or allocation."""
    variables: Sequence[NamedValue] = ()
    """Those in the text of the assert that it failed."""


class TensorCopy(NamedTuple):
    coordinates: Sequence[int | None]
    base: int | None = None
    dimensions: Sequence[int] | None = None
    element_size: int | None = None
    strides: Sequence[int] | None = None
    """In bytes, of each dimension after the first."""
    extent: int | None = None
    """The bytes from the tensor's first element to the end of its last."""
    assumptions: Assumptions = ()


class FailedThreads(NamedTuple):
    """Those of all blocks that failed one assert."""

    threads: int
    blocks: int
    marked: int
    """How many of them carry the driver's exception. The others are inside the assert's call, or back from it."""
    undecided: int
    """How many more may have: those in the driver's code, or just behind the call where other paths lead too."""


class PlacedAddress(NamedTuple):
    address: int
    text: str
    """The answer of `whereis`."""


class Fault(NamedTuple):
    """One kind of fault at one place in one block. It has no warps if only the SM shows it."""

    exception: str
    signature: str
    rows: RowQuery
    device: int
    sm: int
    kernel: str | None
    full_name: str | None
    stack: Sequence[CodeFrame]
    line: int | Unavailable | None
    pc: int | None
    access: str | None
    detail: str | Unavailable | None
    """The driver's description."""
    code: int | None = None
    call_pc: int | None = None
    """Where the driver gives no PC: the instruction in the user's frame that led to the exception."""
    instruction: str | Unavailable | None = None
    grid: int | None = None
    block: Dim3 | Unavailable | None = None
    warps: Sequence[int] | None = None
    threads: Sequence[Dim3] | Unavailable | None = None
    addresses: Sequence[int] | Unavailable | None = None
    """The proved ones, one for each of `threads`."""
    flaw: Flaw | SavedText | None = None
    unjudged: int = 0
    """How many more threads may have used a bad address."""
    likely: Likely | None = None
    candidates: Sequence[ThreadAddress] = ()
    """Where no address is proved bad: those that the instruction is known to have used."""
    placed: Annotated[Sequence[PlacedAddress], Json("whereabouts")] = ()
    """One address for each allocation or gap that the addresses fall in."""
    cause: Annotated[Cause | None, Json("cause_details")] = None
    arguments: Sequence[ArgumentValue] = ()
    """Those that the bad value was computed from."""
    bad_values: Sequence[BadValue] | Unavailable = ()
    assertion: Assertion | Unavailable | None = None
    failed: FailedThreads | None = None
    tensor_copy: TensorCopy | None = None
    missing_blocks: Sequence[Dim3] | None = None
    suspects: Sequence[str] = ()
    """The locations of accesses that may have caused a cluster's fault."""
    origin: Annotated[Origin, Json(is_inline=True)] = Origin()
    nan: FirstNan | None = None
    """Set where the trap is that of the scan for NaNs. The kernel and the origin are then the judged launch's."""
    test: Annotated[RunningTest | Unavailable | None, Json(reason_key="test_problem")] = None

    @property
    def own_frames(self) -> list[CodeFrame]:
        """Those in the user's own code, or all if there are none."""
        return [frame for frame in self.stack if not frame.library] or list(self.stack)

    @property
    def gaps(self) -> list[bool]:
        return [not each for each in (known(self.addresses), self.likely, self.cause, known(self.block))]
