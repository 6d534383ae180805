"""The parts of a summary's JSON that say what the host did."""

from typing import TypedDict


class HostFrameJson(TypedDict):
    function: str | None
    path: str
    line: int | None
    location: str
    library: bool
    leads: bool
    """Whether it is the frame of its stack that reports name."""
    source: str | None


class OriginJson(TypedDict, total=False):
    launched_from: list[HostFrameJson] | None
    captured_from: list[HostFrameJson] | None
    launch_problem: str | None
    """Why `launched_from` is unknown. Likewise the next."""
    capture_problem: str | None
    launch_assumption: str | None


class HostThreadJson(TypedDict):
    name: str | None
    stack: list[HostFrameJson]


class CallJson(TypedDict):
    operation: str
    elements: int
    type: str
    reduction: str | None
    root: int | None
    called_from: HostFrameJson | None


class ChannelJson(TypedDict):
    """A communicator's collectives, or its sends to or receives from one peer."""

    communicator: str | None
    size: int
    rank: int
    peer: int | None
    is_sending: bool
    called: int
    latest: list[int]
    """The last of those calls, as indices into `calls`."""
    running: list[int]
    """The sequence numbers of the calls that a resident kernel may be carrying out."""
    is_in_graphs: bool


class _RunningJson(TypedDict, total=False):
    running_match: str
    """How far the channels' `running` can be trusted: exact, among or open."""


class CollectivesJson(_RunningJson):
    calls: list[CallJson]
    """Each different call, once."""
    channels: list[ChannelJson]
    overwritten: int
    is_inside: bool
    has_gaps: bool
    last_time: float | None


class StreamWaitJson(TypedDict):
    stream: int
    address: int
    size: int
    comparison: str
    awaited: int
    value: int | None
    called_from: HostFrameJson | None
    kernels: list[str | None]
    """Of the launches behind it, in order. None stands for a graph, or a kernel without a recorded name."""
    streams_behind: list[int]
    """Those that wait for an event behind it."""


class HostJson(TypedDict, total=False):
    stream_waits: list[StreamWaitJson]
    collectives: CollectivesJson | None
    host_threads: list[HostThreadJson] | None
    host_threads_problem: str | None
    has_stacks: bool
    """Whether the record keeps the host's stacks."""
