"""The summary of a record that has no dump."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

from cudainfo.model import Dim3, Unavailable
from cudainfo.model.process import Process
from cudainfo.model.running_tests import RunningTest
from cudainfo.model.summary.failures import Failure
from cudainfo.model.summary.faults import ArgumentValue
from cudainfo.model.summary.host import HostState, QuotedStack
from cudainfo.model.summary.overruns import Overrun
from cudainfo.support.codec import Json


class Launches(NamedTuple):
    """Those in flight of one kernel from one place, as the latest of them was made."""

    kernel: str | None
    is_graph: bool
    in_flight: Annotated[int, Json("count")]
    grid: Dim3 | None
    block: Dim3 | None
    shared_memory: int | None
    stream: int
    arguments: Sequence[ArgumentValue] | Unavailable | None
    launched_from: QuotedStack | Unavailable
    test: Annotated[RunningTest | Unavailable | None, Json(reason_key="test_problem")] = None


class RecordSummary(NamedTuple):
    record: str
    process: Process | None
    pid: int
    last_launch: float | None
    dump_began: float | None
    has_older: bool
    """Whether launches that the record no longer holds may be in flight too."""
    launches: Sequence[Launches]
    """The latest first."""
    host: Annotated[HostState, Json(is_inline=True)]
    failures: Sequence[Failure] = ()
    """The latest first."""
    overruns: Sequence[Overrun] = ()
