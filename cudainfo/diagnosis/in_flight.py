"""What a record alone shows of a process that left no dump: the launches that were not known to have finished."""

from __future__ import annotations

from typing import NamedTuple

from cudainfo.analysis.arguments import Argument, arguments
from cudainfo.analysis.hierarchy import RecordedGrid
from cudainfo.analysis.host.frames import HostStack
from cudainfo.analysis.recorded import Recorded
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.model import Unavailable
from cudainfo.model.recorded import Call

_NO_ID = Unavailable("only a dump tells a grid's id")


class Launches(NamedTuple):
    """Those of one kernel from one place."""

    count_in_flight: int
    latest: Call
    stack: HostStack | Unavailable
    arguments: list[Argument] | Unavailable
    """The latest one's."""


def launches_in_flight(gpu: Snapshot, recorded: Recorded) -> list[Launches]:
    """The latest come first."""
    alike: dict[tuple[str | None, int], list[Call]] = {}
    for call in reversed(recorded.queues.unfinished):
        alike.setdefault((call.kernel, call.stack), []).append(call)
    return [
        Launches(len(calls), calls[0], recorded.host.stack(stack), arguments(gpu, _grid(calls[0]), False))
        for (_, stack), calls in alike.items()
    ]


def _grid(call: Call) -> RecordedGrid:
    return RecordedGrid(call, 0, _NO_ID)
