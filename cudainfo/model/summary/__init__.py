"""A summary, as plain records. diagnosis/ makes them, report/ words them, and the codec stores them.

Fields' names and enums' values are those of the JSON, which users store. A new field needs a default.
"""

from collections.abc import Sequence
from enum import Enum
from typing import Annotated, NamedTuple

from cudainfo.model import Unavailable, known
from cudainfo.model.process import Process
from cudainfo.model.running_tests import RunningTest
from cudainfo.model.summary.failures import Failure
from cudainfo.model.summary.faults import Fault
from cudainfo.model.summary.hangs import Deadlock, Progress, Queued, ThreadGroup, Unstarted, Wait
from cudainfo.model.summary.host import Host, Origin
from cudainfo.model.summary.overruns import Overrun
from cudainfo.support.codec import Json
from cudainfo.support.grouping import grouped

FORMAT = 1
SUMMARY_KIND = "cudainfo summary"


class State(Enum):
    FAULT = "fault"
    RUNNING = "running"
    IDLE = "idle"


class Kernel(NamedTuple):
    """A resident grid."""

    name: str | None
    full_name: str | None
    device: int
    grid: int
    blocks: int
    launched_blocks: int
    warps: int
    exited_warps: int
    unstarted: Unstarted | None = None
    origin: Annotated[Origin, Json(is_inline=True)] = Origin()
    test: Annotated[RunningTest | Unavailable | None, Json(reason_key="test_problem")] = None


class Summary(NamedTuple):
    dump: str | None
    """None for a debugger's stop."""
    time: int | None
    process: Process | None
    devices: Sequence[str]
    state: State
    signature: str
    faults: Sequence[Fault]
    kernels: Sequence[Kernel]
    groups: Sequence[ThreadGroup]
    waits: Sequence[Wait]
    progress: Progress | None
    notes: Sequence[str]
    """The caveats of the source and of the record."""
    deadlocks: Sequence[Deadlock] = ()
    queued: Queued | None = None
    damage: str | None = None
    """Why parts of the dump are left out."""
    host: Annotated[Host, Json(is_inline=True)] = Host()
    failures: Sequence[Failure] = ()
    """The allocations and launches that failed before, and were not survived. The latest comes first."""
    overruns: Sequence[Overrun] = ()

    @property
    def kinds_of_fault(self) -> list[list[Fault]]:
        """The same fault in several blocks is one finding. The block of which most is known comes first."""
        kinds = grouped((fault.signature, fault) for fault in self.faults)
        return [sorted(same, key=lambda fault: fault.gaps) for same in kinds.values()]

    def waits_for_all_blocks(self, kernel: Kernel) -> bool:
        """Whether a polling loop has counted the kernel's resident blocks, and ends once all have been counted."""
        # Whether the loop ends at `>= n` or at `> n - 1` is the compiler's choice.
        goals = ("==", kernel.launched_blocks), (">=", kernel.launched_blocks), (">", kernel.launched_blocks - 1)
        reads = (
            read for group in self.groups if group.full_name == kernel.full_name for read in known(group.reads) or ()
        )
        return any(read.value == kernel.blocks and read.until in goals for read in reads)
