"""What a summary says of the calls that failed, and of the GPU's memory when it ran out. Sizes are in bytes."""

from collections.abc import Sequence
from enum import Enum
from typing import Annotated, NamedTuple

from cudainfo.model import Dim3, Unavailable
from cudainfo.model.summary.host import QuotedFrame, QuotedStack
from cudainfo.model.summary.parts import Assumptions
from cudainfo.support.codec import Json


class Limit(Enum):
    EMPTY = "empty"
    GRID_DIMENSION = "grid_dimension"
    BLOCK_DIMENSION = "block_dimension"
    THREADS = "threads"
    REGISTERS = "registers"
    LAUNCH_BOUNDS = "launch_bounds"
    SHARED_MEMORY = "shared_memory"
    SHARED_MEMORY_OPT_IN = "shared_memory_opt_in"
    CLUSTER_SIZE = "cluster_size"
    CLUSTER_DIVIDES_GRID = "cluster_divides_grid"
    REQUIRED_CLUSTER = "required_cluster"
    COOPERATIVE_BLOCKS = "cooperative_blocks"


class BrokenLimit(NamedTuple):
    limit: Limit
    asked: int
    allowed: int
    axis: str | None = None


class FailedLaunch(NamedTuple):
    kernel: str | None
    grid: Dim3
    block: Dim3
    shared_memory: int
    """The dynamic part."""
    broken: Sequence[BrokenLimit]
    registers: int | None = None
    most_threads: int | None = None
    """In a block of this kernel."""
    local_memory: int | None = None


class Use(Enum):
    TENSORS = "tensors"
    CACHED = "cached"
    LIBRARY = "library"
    PROGRAM = "program"
    UNRECORDED = "unrecorded"
    """The context, loaded code, managed memory and other processes."""
    FREE = "free"


class Share(NamedTuple):
    use: Use
    size: int
    library: str | None = None


class Holder(NamedTuple):
    """The live tensors, or else allocations, that one line made when it was reached from the same lines."""

    size: int
    blocks: Annotated[int, Json("count")]
    are_tensors: bool
    largest: str | None
    """The type and shape of the largest tensor."""
    growth: int | None
    """What each round of a loop adds, if it keeps growing."""
    made_from: QuotedFrame | None
    callers: Sequence[QuotedFrame]
    """The user's own, innermost first."""
    library: str | None = None
    """The one that made the allocations."""
    used_from: QuotedFrame | None = None
    """For a line that grows: the latest other line, outside a model, whose kernel was given one of its tensors."""


class MemoryUse(NamedTuple):
    total: int
    shares: Sequence[Share]
    largest_cached: int | None
    """The largest piece of PyTorch's cache."""
    holders: Sequence[Holder]
    """The largest first."""
    is_complete: bool
    """Whether the record still has all that was live then."""


class Failure(NamedTuple):
    """A failed allocation, which has a size, or a refused launch."""

    function: str | None
    """The driver's, or None for PyTorch's allocator."""
    status: int
    times: Annotated[int, Json("count")]
    time: float
    library: str | None
    """The one that made the call, if it is known to look at the status."""
    was_survived: bool
    called_from: QuotedStack | Unavailable
    size: int | None = None
    memory_type: str | None = None
    free: int | None = None
    launch: FailedLaunch | None = None
    memory: MemoryUse | None = None
    assumptions: Assumptions = ()
    """Of taking it for the source of a null pointer."""
