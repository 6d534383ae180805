"""A process's calls to NCCL."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

SEND, RECEIVE = "send", "receive"
OPERATIONS = (
    *("all-reduce", "all-gather", "reduce-scatter", "broadcast", "reduce", "all-to-all", "gather", "scatter"),
    *(SEND, RECEIVE),
)
"""In the record's order, from 1."""
TYPE_SIZES = {
    **{"int8": 1, "uint8": 1, "int32": 4, "uint32": 4, "int64": 8, "uint64": 8},
    **{"half": 2, "float": 4, "double": 8, "bfloat16": 2, "float8_e4m3": 1, "float8_e5m2": 1},
}
"""In NCCL's order, like the reductions."""
REDUCTIONS = ("sum", "product", "max", "min", "average")


class Match(Enum):
    """How well the resident kernels of NCCL's are matched with calls. The values are those of a summary's JSON."""

    EXACT = "exact"
    """Each has one launch, which is that of one call or of one group of calls."""
    AMONG = "among"
    """Each carries out some of the calls."""
    OPEN = "open"
    """One may come from a graph, or from a call that the record does not hold."""


class Communicator(NamedTuple):
    id: int | None
    """The same in all its ranks. None if its creation was not seen."""
    handle: int | None
    """None while it is being set up."""
    size: int
    """0, like the rank, for the result of a split that has not been used."""
    rank: int
    called: int
    """The number of its collectives, which leaves out sends and receives."""


class Collective(NamedTuple):
    communicator: Communicator
    sequence: int
    """From 1: among the communicator's collectives, or among its sends to or its receives from that peer."""
    operation: str
    elements: int
    type: str
    reduction: str | None
    peer: int | None
    """Or the root."""
    time: int
    stream_handle: int
    last_launch: int
    """The latest launch number when it was called."""
    is_captured: bool
    stack: int


class NcclCalls(NamedTuple):
    communicators: Sequence[Communicator]
    collectives: Sequence[Collective]
    overwritten: int
    """The number of earlier calls that the record no longer holds."""
    is_inside: bool
    """Whether a thread was in a call that had not returned."""
    has_gaps: bool
    """Whether some calls may have gone unrecorded."""
    times_on_gpu: Sequence[Sequence[int]] = ()
    """By column, for all calls that are held: number, time, sequence, communicator, operation, microseconds there."""
