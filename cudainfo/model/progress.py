"""What the recorder last saw of a process's streams. Enums' values are those of the JSON."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple


class WorkKind(Enum):
    KERNEL = "kernel"
    GRAPH = "graph"
    COPY = "copy"
    VALUE_WAIT = "value_wait"
    HOST_FUNCTION = "host_function"


class Stage(Enum):
    RUNNING = "running"
    """Nothing that was queued before it can be holding it up."""
    AFTER_OTHER_WORK = "after_other_work"
    """It runs beside another stream's earlier work, or waits for that."""
    HELD_BY_HOST = "held_by_host"
    """It is a wait for a value, or a host function."""
    AFTER_HELD_WORK = "after_held_work"
    """It may be waiting for such work in another stream."""
    BEING_LAUNCHED = "being_launched"


class Work(NamedTuple):
    """The oldest in its stream that has not finished."""

    order: int
    """Tells it from all other work of its process."""
    kind: WorkKind
    stage: Stage
    seconds: float
    """For how long it has been seen in that stage."""
    stream_handle: int
    unfinished: int
    launch: int
    """Its number among the record's calls, or 0."""
    collective: int
    """How many calls to NCCL came before it."""
    kernel: int
    stack: int

    @property
    def is_running_launch(self) -> bool:
        return self.stage is Stage.RUNNING and self.kind in (WorkKind.KERNEL, WorkKind.GRAPH)


class Progress(NamedTuple):
    time: int
    """Of the last look, or 0 before the first launch."""
    streams: Sequence[Work]
    """The earliest comes first."""
    more_streams: int
    allocated: int
    in_tensors: int
