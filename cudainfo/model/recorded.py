"""What the record of a program's driver calls holds. Times are nanoseconds since 1970."""

from __future__ import annotations

from collections.abc import Sequence, Set
from enum import IntEnum
from typing import NamedTuple

from cudainfo.model.records import Dim3

SECOND = 10**9
LEGACY_STREAM = 1


class Life(NamedTuple):
    made: int
    made_by: str | None
    """The driver's function."""
    ended: int | None
    ended_by: str | None


class Allocation(NamedTuple):
    context: int | None
    life: Life
    type: str
    """Device, Host or Managed."""
    device_pointer: int
    host_pointer: int
    size: int
    pitch: int | None
    belongs_to_graph: bool


class Array(NamedTuple):
    context: int | None
    life: Life
    handle: int
    dimensions: Dim3
    format: int
    channels: int
    flags: int
    levels: int
    level_of: int | None


class Texture(NamedTuple):
    context: int | None
    life: Life
    handle: int
    resource: int
    """An array's handle, or an address."""
    resource_type: int
    address_modes: Dim3
    filter_mode: int
    flags: int


class Surface(NamedTuple):
    context: int | None
    life: Life
    handle: int
    array: int


class Action(IntEnum):
    KERNEL = 1
    GRAPH = 2
    STREAM_SYNC = 3
    CONTEXT_SYNC = 4


class Call(NamedTuple):
    """A launch, or a wait for launches that has ended."""

    number: int
    action: Action
    returned: int | None
    """The last number given out when a launch's call returned, or when a wait began."""
    time: int
    context: int | None
    stream: int
    """Unlike a handle, it is never reused."""
    stream_handle: int
    is_blocking: bool
    """Whether its stream takes turns with the legacy one."""
    may_overlap: bool
    """Whether it may start before the launch ahead of it has ended."""
    least_id: int
    """Of its grid. It is higher if the driver has launched kernels of its own."""
    kernel: str | None
    """Mangled."""
    grid_dim: Dim3
    block_dim: Dim3
    cluster_dim: Dim3 | None


class Overwritten(NamedTuple):
    """A kernel some of whose launches no longer fit in the record."""

    kernel: str | None
    stream: int | None
    """None if it was launched in several."""


class Record(NamedTuple):
    path: str
    pid: int
    started: int
    moment: int | None
    """In a copy that was made for a dump: when that was taken."""
    dump_time: int
    """The second that this dump states."""
    allocations: Sequence[Allocation]
    arrays: Sequence[Array]
    textures: Sequence[Texture]
    surfaces: Sequence[Surface]
    calls: Sequence[Call]
    kernels: Set[str]
    """All that were ever launched, or captured into a graph."""
    overwritten: Sequence[Overwritten]
    lost: int
    """Resources that found no room."""
    forgotten: int
    """What ended up to this time may be missing."""
    unseen: Sequence[str]
    """Driver functions that the program may have called unrecorded."""
