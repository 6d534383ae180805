"""What a summary says of the host: where kernels were launched, its calls to NCCL, and where its threads stood."""

from collections.abc import Collection, Sequence
from typing import Annotated, NamedTuple, TypeVar

from cudainfo.errors import Unavailable
from cudainfo.model.collectives import Match
from cudainfo.model.summary.parts import Assumptions
from cudainfo.model.waits import Comparison
from cudainfo.support.codec import Json, decode_list, encode, replaced

_T = TypeVar("_T")


class QuotedFrame(NamedTuple):
    """A frame of a stack on the host."""

    function: str | None
    path: str
    line: int | None
    location: str
    library: bool
    leads: bool
    """Whether it is the frame of its stack that reports name."""
    source: str | None
    compiled: bool = False
    """Whether torch.compile rewrote the function, so that the call may be on a later line."""
    has_changed: bool = False
    """Whether its file was saved again after the program was built or started, so that it is not quoted."""


QuotedStack = Sequence[QuotedFrame]


def leading(stack: QuotedStack | Unavailable | None) -> QuotedFrame | None:
    return None if isinstance(stack, Unavailable) else next((frame for frame in stack or () if frame.leads), None)


def without_source(report: _T) -> _T:
    """Takes the text of source lines out of a summary, a triage or any part of one."""
    return replaced(report, QuotedFrame, lambda frame: frame._replace(source=None))


class Setting(NamedTuple):
    """A constant argument of a Triton kernel, or an option such as num_warps."""

    name: str
    value: int | str


class Origin(NamedTuple):
    launched_from: Annotated[QuotedStack | Unavailable | None, Json(reason_key="launch_problem")] = None
    """For a kernel in a graph, the replay."""
    captured_from: Annotated[QuotedStack | Unavailable | None, Json(reason_key="capture_problem")] = None
    launch_assumptions: Assumptions = ()
    backward_from: Annotated[QuotedStack | Unavailable | None, Json(reason_key="backward_problem")] = None
    """For a kernel of PyTorch's backward pass: the call that began the pass."""
    forward_from: Annotated[QuotedStack | Unavailable | None, Json(reason_key="forward_problem")] = None
    """And the operation whose gradient it computes."""
    made_from: Annotated[Sequence[QuotedFrame] | Unavailable | None, Json(reason_key="made_from_problem")] = None
    """For a kernel of torch.compile: the lines that were fused into it."""
    made_from_assumptions: Assumptions = ()
    source_nodes: Sequence[str] = ()
    configuration: Annotated[Sequence[Setting] | Unavailable | None, Json(reason_key="configuration_problem")] = None


class CudaCall(NamedTuple):
    """A call to the driver or to NCCL that has not returned."""

    name: str
    seconds: float


class Callback(NamedTuple):
    """A host function or a stream's callback that is running. Its stream waits for it."""

    function: str | None
    stream: int
    seconds: float
    queued_from: QuotedFrame | None


class QuotedThread(NamedTuple):
    name: str | None
    stack: QuotedStack
    is_polling: bool = False
    """For the main thread: whether it is in a loop that sleeps or spins until a test ends it."""
    id: int | None = None
    is_main: bool = False
    is_python: bool = True
    """Whether py-spy read it."""
    stack_problem: str | None = None
    """Why the stack is empty or cut short."""
    blocked_in: str | None = None
    """The function of the C library in which a native thread sleeps."""
    mutex_owner: int | None = None
    """The id of the thread that holds the mutex which it waits for."""
    cuda_call: CudaCall | None = None
    callback: Callback | None = None

    @property
    def is_in_own_code(self) -> bool:
        return any(not frame.library for frame in self.stack)


class Workers(NamedTuple):
    """Descendants that do not use CUDA, and whose main threads have the same stack."""

    pids: Sequence[int]
    stack: Annotated[QuotedStack | Unavailable, Json(reason_key="stack_problem")]


Threads = Annotated[Sequence[QuotedThread] | Unavailable | None, Json("host_threads", "host_threads_problem")]


class HostState(NamedTuple):
    """What a process's threads and workers are doing at one moment."""

    threads: Threads = None
    """The main one comes first."""
    workers: Sequence[Workers] = ()


class NcclCall(NamedTuple):
    operation: str
    elements: int
    type: str
    reduction: str | None
    root: int | None
    called_from: QuotedFrame | None


class CallTable(NamedTuple):
    """A list of calls. Where sizes vary, there are thousands from a few lines."""

    kinds: Sequence[NcclCall]
    """What the calls have apart from their elements."""
    kind_of: Sequence[int]
    elements: Sequence[int]

    def at(self, index: int) -> NcclCall:
        return self.kinds[self.kind_of[index]]._replace(elements=self.elements[index])

    def to_json(self) -> list[object]:
        kinds = encode(self.kinds)
        return [kinds[kind] | {"elements": count} for kind, count in zip(self.kind_of, self.elements, strict=True)]

    @classmethod
    def from_json(cls, value: object) -> "CallTable":
        """Takes the list, or an object with its fields."""
        if not isinstance(value, dict):
            calls, numbers = decode_list(NcclCall, value), dict[NcclCall, int]()
            kind_of = tuple(numbers.setdefault(call._replace(elements=0), len(numbers)) for call in calls)
            return cls(tuple(numbers), kind_of, tuple(call.elements for call in calls))
        kinds = decode_list(NcclCall, value["kinds"])
        return cls(kinds, decode_list(int, value["kind_of"]), decode_list(int, value["elements"]))

    @property
    def is_consistent(self) -> bool:
        is_in_range = _are_below(self.kind_of, len(self.kinds)) and _are_below(self.elements, 1 << 64)
        return is_in_range and len(self.kind_of) == len(self.elements)


def _are_below(numbers: Collection[int], limit: int) -> bool:
    return not numbers or (min(numbers) >= 0 and max(numbers) < limit)


class ChannelCalls(NamedTuple):
    """A communicator's collectives, or its sends to or receives from one peer."""

    communicator: str | None
    size: int
    rank: int
    peer: int | None
    is_sending: bool
    called: int
    latest: Sequence[int]
    """The last of those calls, as indices into `calls`."""
    running: Sequence[int]
    """The sequence numbers of the calls that a resident kernel may be carrying out, or a stream waiting in."""
    is_in_graphs: bool

    @property
    def is_consistent(self) -> bool:
        lost = self.called - len(self.latest)
        return lost >= 0 and (not self.running or lost < min(self.running) <= max(self.running) <= self.called)


class Collectives(NamedTuple):
    calls: CallTable
    """Each different call, once."""
    channels: Sequence[ChannelCalls]
    overwritten: int
    is_inside: bool
    has_gaps: bool
    last_time: float | None
    running_match: Match = Match.OPEN

    @property
    def is_consistent(self) -> bool:
        listed = {tuple(channel.latest) for channel in self.channels}
        has_its_calls = all(_are_below(latest, len(self.calls.elements)) for latest in listed)
        return has_its_calls and self.calls.is_consistent and 0 <= (self.last_time or 0) < 1 << 64


class BlockedStream(NamedTuple):
    """A stream that waits for a word in memory."""

    stream: int
    address: int
    size: int
    comparison: Comparison
    awaited: int
    value: int | None
    called_from: QuotedFrame | None
    kernels: Sequence[str | None]
    """Of the launches behind it, in order. None stands for a graph, or a kernel without a recorded name."""
    streams_behind: Sequence[int]
    """Those that wait for an event behind it."""
    is_by_nccl: bool = False
    """Whether NCCL made the wait, for a collective that has no kernel."""


class Host(NamedTuple):
    threads: Threads = None
    """The main one comes first."""
    has_stacks: bool = False
    """Whether the record keeps the host's stacks."""
    stream_waits: Sequence[BlockedStream] = ()
    collectives: Collectives | None = None
    workers: Sequence[Workers] = ()

    @property
    def state(self) -> HostState:
        return HostState(self.threads, self.workers)

    @property
    def python_threads(self) -> list[QuotedThread]:
        return [] if isinstance(self.threads, Unavailable) else [each for each in self.threads or () if each.is_python]

    @property
    def leading_frame(self) -> QuotedFrame | None:
        """Where the first Python thread that is in the user's code stands, or else the first of all."""
        frames = [frame for thread in self.python_threads if (frame := leading(thread.stack))]
        return next((frame for frame in frames if not frame.library), frames[0] if frames else None)
