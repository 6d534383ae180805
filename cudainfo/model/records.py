"""What a source reports, before any interpretation."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, IntEnum
from typing import NamedTuple, TypeVar

from cudainfo.errors import Unavailable
from cudainfo.support.phrases import spell

WARP_SIZE = 32
ALL_LANES = (1 << WARP_SIZE) - 1
SHARED_OFFSET_MASK = 0xFFFFFF
"""In a cluster, the top byte of a shared address selects the block."""

Dim3 = tuple[int, int, int]
SmId = tuple[int, int]
"""Device and SM."""
SlotId = tuple[int, int, int]
"""Device, SM and warp slot."""
GridId = tuple[int, int]
"""Device and grid id."""
BlockId = tuple[int, int, Dim3]
"""Device, grid id and blockIdx."""
ClusterId = tuple[Dim3, Dim3 | None]
"""clusterIdx and clusterDim. A grid's regular and preferred clusters are numbered apart, so an index can repeat."""
_T = TypeVar("_T")


def known(value: _T | Unavailable | None) -> _T | None:
    return None if isinstance(value, Unavailable) else value


def needs_driver(version: int, lack: str) -> Unavailable:
    return Unavailable(f"drivers before {version} {lack}", remedy=f"run the program on driver {version} or later")


class Certainty(Enum):
    """How far a finding can be trusted. What is unknown is an Unavailable, with its reason."""

    __hash__ = object.__hash__  # Enum's own is slow.

    PROVED = "proved"
    LIKELY = "likely"


class Device(NamedTuple):
    id: int
    name: str
    chip: str
    architecture: str
    pci_bus: str
    sm_count: int
    warps_per_sm: int


class SmFault(NamedTuple):
    """An exception recorded by an SM. It remains after the faulting warp has exited."""

    device: int
    sm: int
    code: int
    error_pc: int | None
    detail: str | Unavailable | None

    @property
    def sm_id(self) -> SmId:
        return self.device, self.sm


class AddressMap(NamedTuple):
    """What is known of a context's addresses."""

    regions: Sequence[range] | None
    """All of the context's device memory; None unless the source holds all of it."""
    windows: Sequence[range]
    """The generic address ranges that map to shared or local memory, if the source reports them."""


class Region(NamedTuple):
    """A range of memory that the driver mapped, which can hold many of the program's allocations."""

    address: int
    size: int
    is_managed: bool


class Context(NamedTuple):
    handle: int
    device: int


class Module(NamedTuple):
    handle: int
    context: int
    device: int


class GridStatus(IntEnum):
    """CUDBGGridStatus."""

    Invalid = 0
    Pending = 1
    Active = 2
    Sleeping = 3
    Terminated = 4
    Undetermined = 5


class Grid(NamedTuple):
    device: int
    id: int
    """Negative for a grid that another grid launched."""
    parent_id: int | Unavailable | None
    status: GridStatus
    grid_dim: Dim3
    block_dim: Dim3
    cluster_dim: Dim3 | Unavailable | None
    """The regular size. With a preferred size too, some clusters are larger: see `Warp.cluster_dim`."""
    context: int | None = None
    """`context`, `module` and `entry_pc` are None if the source omits them; they are then derived from the code."""
    module: int | None = None
    entry_pc: int | None = None
    kernel_label: str | None = None
    """The debugger's name for the kernel, used for grids that have no resident warp."""

    @property
    def key(self) -> GridId:
        return self.device, self.id


FIRST_DRIVER_WITH_BARRIER_SCOPE = 590


class BarrierScope(IntEnum):
    """CUDBGBarrierScope."""

    NONE = 0
    WARP = 1
    WARP_GROUP = 2
    BLOCK = 3
    CLUSTER = 4
    KERNEL = 5


class Focus(NamedTuple):
    device: int
    sm: int
    slot: int
    lane: int

    @property
    def slot_id(self) -> SlotId:
        return self.device, self.sm, self.slot


class Warp(NamedTuple):
    device: int
    sm: int
    slot: int
    grid_id: int
    block_idx: Dim3
    cluster_idx: Dim3 | None
    valid_mask: int
    active_mask: int
    lead_lane: int
    """The first active lane, or the first valid one if none is active."""
    thread_idx: Dim3
    """The lead lane's threadIdx. `pc` is also the lead lane's."""
    pc: int
    broken: bool
    """Set by a breakpoint, a finished step and a trap alike."""
    error_pc: int | None
    exceptions: Mapping[int, int]
    """Exception codes by lane, for the lanes that have one."""
    barrier_scope: BarrierScope | None = None
    cluster_dim: Dim3 | None = None
    """The size of this warp's own cluster."""

    @property
    def sm_id(self) -> SmId:
        return self.device, self.sm

    @property
    def slot_id(self) -> SlotId:
        return self.device, self.sm, self.slot

    @property
    def grid_key(self) -> GridId:
        return self.device, self.grid_id

    @property
    def block_key(self) -> BlockId:
        return self.device, self.grid_id, self.block_idx

    @property
    def cluster_key(self) -> ClusterId | None:
        return None if self.cluster_idx is None else (self.cluster_idx, self.cluster_dim)

    @property
    def placement(self) -> tuple[SlotId, BlockId]:
        """Distinguishes this warp from one of a later block that reuses the slot."""
        return self.slot_id, self.block_key

    def focus_on(self, lane: int | None = None) -> Focus:
        return Focus(self.device, self.sm, self.slot, self.lead_lane if lane is None else lane)


class LaunchResources(NamedTuple):
    """The resources that the driver allocated for a launch, which can exceed the compiler's request."""

    launch_registers: int | None
    """Registers per thread at launch; None if the source does not report it."""
    warp_registers: int | Unavailable
    """Registers per thread of this warp. With `setmaxnreg`, the warps of a block can differ."""
    shared_memory: int | Unavailable
    """Bytes per block: static, dynamic and driver-reserved, rounded up to the allocation unit."""


class WarpKey(NamedTuple):
    """Identifies a warp for its whole life, whichever SM and slot it occupies."""

    device: int
    grid_id: int
    block_idx: Dim3
    warp_index: int

    @property
    def grid_key(self) -> GridId:
        return self.device, self.grid_id

    @property
    def block_key(self) -> BlockId:
        return self.device, self.grid_id, self.block_idx

    @property
    def label(self) -> str:
        return f"warp {self.warp_index} of block {spell(self.block_idx)}"


class Address(int):
    """The value of a pointer."""

    def __str__(self) -> str:
        return hex(self)


Value = bool | int | float | str | Dim3
"""The value of a C expression. Enums, arrays and structures are text."""


class Place(NamedTuple):
    """Where a variable is at one PC."""

    registers: tuple[int, ...]
    """The low word first. With none, all of the grid's lanes at that PC have the same value."""
    value_of: Callable[[bytes], Value | Unavailable]
    """Takes the bytes of those registers."""


def lowest_lane(mask: int) -> int:
    return (mask & -mask).bit_length() - 1


def lanes_of(mask: int) -> list[int]:
    return [lane for lane in range(WARP_SIZE) if mask >> lane & 1]
