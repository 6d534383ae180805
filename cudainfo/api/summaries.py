"""Summarises one stop, by itself or against an earlier one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.api.sources import Debugger, open_dump, with_record
from cudainfo.diagnosis.summary.findings import add_instructions, summarise
from cudainfo.diagnosis.summary.schema import Summary
from cudainfo.errors import UsageError

if TYPE_CHECKING:
    from cudainfo.diagnosis.summary.progress import Sample


def of(gpu: Snapshot, path: str | None, earlier: Snapshot | None) -> Summary:
    if earlier and (earlier.source.taken_at() or 0) > (gpu.source.taken_at() or math.inf):
        raise UsageError("The dump given as the earlier one was taken later", "swap the two")
    return _summary(gpu, path, _sample(earlier) if earlier else None)


def of_dumps(paths: Sequence[str], record: str | None = None) -> Summary:
    """Of one dump, or of two in either order. The record is the later one's."""
    dumps = sorted(((open_dump(path), path) for path in paths), key=lambda dump: dump[0].source.taken_at() or 0)
    *earlier, (gpu, path) = dumps
    return of(with_record(gpu, record), path, earlier[0][0] if earlier else None)


def by_sampling(read: Callable[[], Snapshot], debugger: Debugger | None, seconds: float) -> Summary:
    if debugger is None:
        raise UsageError("--sample runs a live program", "for dumps, name two: `cudainfo summary EARLIER LATER`")
    gpu = read()
    debugger.require_runnable()
    if gpu.source.sm_faults():
        raise UsageError("The program has faulted, and running on would end it", "leave out --sample")
    earlier = _sample(gpu)
    seconds = debugger.let_run(seconds)
    return _summary(debugger.snapshot(), None, earlier, seconds)


def _sample(gpu: Snapshot) -> Sample:
    from cudainfo.diagnosis.summary.progress import Sample

    return Sample(gpu)


def _summary(gpu: Snapshot, path: str | None, earlier: Sample | None, seconds: float | None = None) -> Summary:
    summary = summarise(gpu, path, earlier, seconds)
    if summary["faults"]:
        add_instructions(gpu, summary["faults"])
    return summary
