"""The contents of a record of a program's driver calls. Times are nanoseconds since 1970."""

from __future__ import annotations

from collections.abc import Sequence, Set
from enum import IntEnum
from typing import NamedTuple

from cudainfo.model.collectives import NcclCalls
from cudainfo.model.failed_calls import FailedCall
from cudainfo.model.host_stacks import HostStacks
from cudainfo.model.records import Dim3
from cudainfo.model.running_tests import Stretch
from cudainfo.model.waits import Comparison
from cudainfo.support.phrases import tensor_label

SECOND = 10**9
LEGACY_STREAM = 1


class Lifetime(NamedTuple):
    made: int
    made_by: str | None
    """The name of the driver API function."""
    ended: int | None
    ended_by: str | None
    made_from: int = 0
    """A host stack's number, as are all fields that are called `stack`."""
    ended_from: int = 0


class Allocation(NamedTuple):
    context: int | None
    life: Lifetime
    type: str
    """Device, Host or Managed."""
    device_pointer: int
    host_pointer: int
    size: int
    pitch: int | None
    belongs_to_graph: bool
    native_stack: int = 0
    """Tells which library made it, where its other stack is Python's."""


class Reservation(NamedTuple):
    """Addresses that were reserved for `cuMemMap`."""

    life: Lifetime
    address: int
    size: int


class SlackWrite(NamedTuple):
    """Changed bytes that the guard found between an allocation's end and its alignment."""

    address: int
    size: int
    first: int
    end: int
    """Both count from the allocation's end."""
    made: int
    slack: int
    freed_from: int


class Tensor(NamedTuple):
    """A block that PyTorch's allocator handed out, with the type and shape that it was made with."""

    life: Lifetime
    address: int
    size: int
    """The bytes of its storage. Where it was not seen being made, those of the block."""
    type: str | None = None
    """PyTorch's name for the type of its elements, as in float32."""
    shape: tuple[int, ...] | None = None
    strides: tuple[int, ...] | None = None
    """In elements. None if it is contiguous, or its shape is unknown."""
    element_size: int | None = None
    device: int = 0
    """CUDA's number for it."""
    block_size: int = 0
    """The bytes that the allocator counts for it, after rounding up."""

    @property
    def label(self) -> str:
        return tensor_label(self.type, self.shape, self.size)


class PyTorch(IntEnum):
    """How much the recorder could see of the program's."""

    ABSENT = 0
    UNKNOWN = 1
    WITHOUT_SHAPES = 2
    KNOWN = 3


class DeviceAbilities(NamedTuple):
    ordinal: int
    """CUDA's number for the device, which a debugger or a dump need not share."""
    primary_context: int | None
    may_use_pageable_memory: bool
    """Whether its kernels can use the host's `malloc` memory, as on Grace or with HMM."""


class Array(NamedTuple):
    context: int | None
    life: Lifetime
    handle: int
    dimensions: Dim3
    format: int
    channels: int
    flags: int
    levels: int
    level_of: int | None


class Texture(NamedTuple):
    context: int | None
    life: Lifetime
    handle: int
    resource: int
    """An array's handle, or an address."""
    resource_type: int
    address_modes: Dim3
    filter_mode: int
    flags: int


class Surface(NamedTuple):
    context: int | None
    life: Lifetime
    handle: int
    array: int


class Action(IntEnum):
    KERNEL = 1
    GRAPH = 2
    STREAM_SYNC = 3
    CONTEXT_SYNC = 4
    VALUE_WAIT = 6
    EVENT_RECORD = 7
    EVENT_WAIT = 8


class Passed(NamedTuple):
    """What a kernel was launched with. Records have it from format 3 on."""

    arguments: bytes
    """The first 4,096 bytes of them, laid out as in constant memory."""
    shared_memory: int
    """The dynamic part."""
    places: Sequence[tuple[int, int]] = ()
    """The offset and size of each parameter. A captured launch has none."""
    captured: int | None = None
    """When a launch was last captured with them. None for other launches, and before format 4."""


class Call(NamedTuple):
    """A launch, or a completed synchronization."""

    number: int
    action: Action
    returned: int | None
    """The latest call number when the launch call returned, or when the synchronization began."""
    time: int
    context: int | None
    stream: int
    """A serial number which, unlike the handle, is never reused."""
    stream_handle: int
    is_blocking: bool
    """Whether the stream synchronizes implicitly with the legacy stream."""
    may_overlap: bool
    """Whether it may start before the launch ahead of it has ended."""
    min_grid_id: int
    """A lower bound on the grid id. The id is higher if the driver has launched internal kernels."""
    kernel: str | None
    """The mangled name."""
    grid_dim: Dim3
    block_dim: Dim3
    cluster_dim: Dim3 | None
    stack: int = 0
    passed: Passed | None = None
    is_cooperative: bool | None = None
    """None for all but a kernel, and in older records."""
    is_after_driver_work: bool | None = None
    """Whether a memset or a copy within the GPU came before the launch. The driver may run a kernel for those."""
    graph: Graph | None = None
    """What a graph's launch ran, where that is known."""
    configuration: str | None = None
    """For a Triton kernel, the key under which Triton compiled it: its arguments' types and constants, and options."""


class Capture(NamedTuple):
    """A kernel launch that was captured into a graph, or a call that made or changed a kernel's node."""

    kernel: str | None
    grid_dim: Dim3
    block_dim: Dim3
    stack: int
    passed: Sequence[Passed] = ()
    """Each different set that it was captured with."""
    is_cooperative: bool | None = None
    """None in older records, and once the program has set that attribute of any graph's node."""
    configuration: str | None = None


class GraphKernel(NamedTuple):
    """A kernel of a graph, as it was when the graph was launched."""

    kernel: str | None
    grid_dim: Dim3
    block_dim: Dim3
    passed: Passed | None


class Graph:
    """An executable graph's enabled kernels, with those of its children. Its replays share one until it changes."""

    def __init__(self, kernels: Sequence[GraphKernel]) -> None:
        self.kernels = kernels
        self.names = {each.kernel for each in kernels}

    def may_run(self, name: str | None) -> bool:
        return name is None or not self.names.isdisjoint((name, None))


class ValueWait(NamedTuple):
    address: int
    size: int
    comparison: Comparison
    value: int


class EventRecord(NamedTuple):
    event: int


class EventWait(NamedTuple):
    event: int


class StreamOrder(NamedTuple):
    """A call that can hold a stream up with no kernel on the GPU. It shares its numbers with the launches."""

    call: Call
    what: ValueWait | EventRecord | EventWait
    is_inside_nccl: bool | None = None
    """Whether its thread was in a recorded call to NCCL. None in older records."""


class Overwritten(NamedTuple):
    """A kernel with launches that the ring buffer has overwritten."""

    kernel: str | None
    stream: int | None
    """None if the kernel was launched in several streams."""


class HostMapping(NamedTuple):
    start: int
    end: int
    kind: str
    """heap, stack, code, data for another part of a file, or memory."""


class Record(NamedTuple):
    path: str
    pid: int
    started: int
    moment: int | None
    """The exact time of the dump; set only in a copy that was saved for one."""
    dump_time: int
    """The timestamp in that dump, in seconds."""
    allocations: Sequence[Allocation]
    arrays: Sequence[Array]
    textures: Sequence[Texture]
    surfaces: Sequence[Surface]
    calls: Sequence[Call]
    kernels: Set[str]
    """Every kernel that was launched or captured into a graph."""
    overwritten: Sequence[Overwritten]
    lost: int
    """The number of resources that did not fit in the record."""
    forgotten: int
    """Resources that were freed up to this time may be missing."""
    unseen: Sequence[str]
    """Functions of the driver or of NCCL that the program may have called unrecorded."""
    host_mappings: Sequence[HostMapping] | None = None
    """None where they were not kept."""
    stacks: HostStacks | None = None
    """None in a record of format 1, which also lacks all that follows."""
    captures: Sequence[Capture] = ()
    has_lost_captures: bool = False
    stream_orders: Sequence[StreamOrder] = ()
    nccl: NcclCalls | None = None
    ended: int | None = None
    """When the process was found gone, if it left no dump."""
    cancelled: int | None = None
    """In place of that: when a signal came that may have ended it."""
    dump_began: int | None = None
    """When its driver began a dump, which may never have been written."""
    has_lost_arguments: bool = False
    """Whether some of those of captured launches are missing."""
    reservations: Sequence[Reservation] = ()
    devices: Sequence[DeviceAbilities] = ()
    """Older records have neither."""
    failures: Sequence[FailedCall] = ()
    tensors: Sequence[Tensor] = ()
    """PyTorch's live tensors and those that it freed last, oldest first. Records have them from format 4 on."""
    lost_tensors: int = 0
    pytorch: PyTorch | None = None
    slack_writes: Sequence[SlackWrite] = ()
    last_synced: int = 0
    """No synchronization among the calls covers a call with a higher number."""
    kernel_table: Sequence[tuple[str | None, str | None]] = ()
    """Each kernel's mangled name and its configuration, by the index with which a scan for NaNs names it."""
    latest_launch: Sequence[Call] = ()
    """The last kernel or graph among `calls`, if any. It is found without decoding the others."""
    tests: Sequence[Stretch] = ()
    """The latest in which anything was launched, and the one that was under way."""

    def kernel_at(self, index: int) -> str | None:
        return self.kernel_table[index][0] if index < len(self.kernel_table) else None
