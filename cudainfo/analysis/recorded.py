"""A record as of the moment of one state of the GPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TypeVar

from cudainfo.analysis.queues import Queues
from cudainfo.analysis.state import GpuState
from cudainfo.errors import SourceError
from cudainfo.model import Source, Unavailable
from cudainfo.model.recorded import SECOND, Allocation, Array, Life, Record, Surface, Texture

LIVE, FREED = "Live", "Freed"
_SAME_SECOND = Unavailable("it was made or freed in the second in which the dump was taken, before or after it")
_FREE_PENDING = Unavailable("it was freed in stream order, perhaps behind a grid that is still running")
_Resource = TypeVar("_Resource", Allocation, Array, Texture, Surface)


def mismatch(record: Record, source: Source) -> Unavailable | None:
    taken = source.taken_at() or math.inf
    if record.started >= (taken + 1) * SECOND or _has_other_contexts(record, source):
        return Unavailable(f"{record.path} is of another process than the dump", "name the dump's own in --record")
    if 0 < record.dump_time < taken < math.inf:
        return Unavailable(f"{record.path} was kept for an earlier dump", "name this one's own in --record")
    return None


def _has_other_contexts(record: Record, source: Source) -> bool:
    ours = {*(call.context for call in record.calls), *(each.context for each in record.allocations)} - {None}
    try:
        theirs = {context.handle for context in source.contexts()}
        if theirs and not ours:
            # A dump's grids cannot have come from a process that launched nothing.
            return bool(source.taken_at() and source.grids())
    except SourceError:
        return False
    return bool(theirs) and not ours & theirs


class Recorded:
    def __init__(self, record: Record, gpu: GpuState) -> None:
        self.record = record
        self._gpu = gpu
        taken = gpu.source.taken_at()
        self._earliest: float
        self._latest: float
        if record.moment and record.dump_time == (taken or 0):
            self._earliest = self._latest = record.moment
        elif taken is None:
            self._earliest = self._latest = math.inf
        else:
            self._earliest, self._latest = taken * SECOND, (taken + 1) * SECOND

    @cached_property
    def queues(self) -> Queues:
        return Queues(self.record, self._gpu, self._earliest, self._latest)

    def status(self, life: Life) -> str | Unavailable | None:
        """None for what was made later."""
        if life.made > self._latest:
            return None
        times = (time for time in (life.made, life.ended) if time is not None)
        if any(self._earliest < time <= self._latest and time > self.queues.surely_past for time in times):
            return _SAME_SECOND
        if life.ended is None or life.ended > self._latest:
            return LIVE
        return _FREE_PENDING if life.ended_by == "cuMemFreeAsync" and life.ended > self.queues.running_since else FREED

    def live(self, resources: Sequence[_Resource]) -> list[_Resource]:
        """Or possibly so."""
        return [each for each in resources if self.status(each.life) not in (None, FREED)]

    def freed(self) -> list[Allocation]:
        """The latest first."""
        found = (each for each in self.record.allocations if self.status(each.life) == FREED)
        return sorted(found, key=lambda each: -(each.life.ended or 0))

    def gaps(self) -> list[str]:
        """Why something may be missing or wrong."""
        record, gaps = self.record, []
        if (taken := self._gpu.source.taken_at()) and record.dump_time != taken:
            age = taken - record.started // SECOND
            gaps.append(
                f"the record was not kept for this dump, and nothing proves that its process {record.pid}, "
                f"which began {age:,} s before, is the dump's"
            )
        if record.lost:
            gaps.append(f"{record.lost:,} allocations or objects found no room in the record")
        if record.forgotten > self._earliest:
            gaps.append("the program freed so much after the dump that the record has forgotten some of it")
        if record.unseen:
            gaps.append(f"the program asked for unknown versions of {', '.join(record.unseen)}, which are not recorded")
        return gaps
