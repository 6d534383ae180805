"""Summarises one stop, by itself or against an earlier one."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.api.sources import Debugger, open_dump, open_record, with_record
from cudainfo.diagnosis.crash.head_start import start_disassembly
from cudainfo.errors import CudainfoError, Unavailable, UsageError

if TYPE_CHECKING:
    from cudainfo.diagnosis.summary.progress import Sample
    from cudainfo.diagnosis.triage.digests import Outcome
    from cudainfo.model.summary import Summary
    from cudainfo.model.summary.launches import RecordSummary
    from cudainfo.support.source_files import SourceFinder


def of(gpu: Snapshot, path: str | None, earlier: Snapshot | None) -> Summary:
    if earlier and (earlier.source.taken_at() or 0) > (gpu.source.taken_at() or math.inf):
        raise UsageError("The dump given as the earlier one was taken later", "swap the two")
    start_disassembly(gpu)
    # Only now, so that nvdisasm starts during the import.
    from cudainfo.diagnosis.summary.findings import diagnose

    return diagnose(gpu, path, _sample(earlier) if earlier else None)


def of_dumps(paths: Sequence[str], record: str | None = None, sources: SourceFinder | None = None) -> Summary:
    return with_snapshot(paths, record, sources)[0]


def with_snapshot(
    paths: Sequence[str], record: str | None = None, sources: SourceFinder | None = None
) -> tuple[Summary, Snapshot]:
    """Of one dump, or of two in either order. The record and the snapshot are the later one's."""
    dumps = sorted(((open_dump(path), path) for path in paths), key=lambda dump: dump[0].source.taken_at() or 0)
    *earlier, (gpu, path) = dumps
    gpu = with_record(gpu, record)
    gpu.sources = sources
    return of(gpu, path, earlier[0][0] if earlier else None), gpu


def of_record(name: str) -> RecordSummary:
    """`name` is a file or a pid."""
    from cudainfo.diagnosis.in_flight import summarise_record

    gpu = open_record(name)
    assert not isinstance(gpu.recorded, Unavailable)
    summary = summarise_record(gpu, gpu.recorded)
    return summary._replace(record=str(summary.record))


def summarised_and_saved(path: str) -> Summary:
    from cudainfo.diagnosis.summary import saved
    from cudainfo.report.summary.json_form import summary_json

    saved.save_beside(path, summary_json(summary := of_dumps([path])))
    return summary


def by_sampling(read: Callable[[], Snapshot], debugger: Debugger | None, seconds: float) -> Summary:
    from cudainfo.diagnosis.summary.findings import diagnose

    if debugger is None:
        raise UsageError("--sample runs a live program", "for dumps, name two: `cudainfo summary EARLIER LATER`")
    gpu = read()
    debugger.require_runnable()
    if gpu.source.sm_faults():
        raise UsageError("The program has faulted, and running on would end it", "leave out --sample")
    earlier = _sample(gpu)
    seconds = debugger.let_run(seconds)
    return diagnose(debugger.snapshot(), None, earlier, seconds)


def digests_of(path: str, folder: str = "", is_new: bool = False) -> list[Outcome]:
    """What a triage worker does with one file. `folder` is where a relative path starts on a remote worker.

    A dump that `is_new` gets its summary saved beside it, and later triages read that instead.
    """
    from cudainfo.diagnosis.summary import saved
    from cudainfo.diagnosis.summary.findings import diagnose
    from cudainfo.diagnosis.triage.digests import digest_of, digest_of_record, unreadable
    from cudainfo.recorder import finding, reading
    from cudainfo.support.shown_paths import shown_as

    path = shown_as(os.path.join(folder, path), path) if folder else path
    try:
        if path.endswith(finding.SUFFIX):
            return list(digest_of_record(path, reading.read_record(path, with_tensors=False)))
        if not saved.is_json(path):
            summary = summarised_and_saved(path) if is_new else saved.read_beside(path)
            summary = summary or diagnose(open_dump(path), path, with_instructions=False)
            # Drivers before 565 do not record the time.
            summary = summary._replace(dump=path, time=summary.time or int(os.path.getmtime(path)))
            return [digest_of(path, path, summary, is_saved=False)]
        problems: list[str] = []
        summaries = saved.load(path, problems.append, with_waits=False)
        if len(first := list(islice(summaries, 2))) == 1 and not problems:
            return [digest_of(path, path, first[0], is_saved=True)]
        found = (
            digest_of(shown_as(path, f"{path}#{at}"), summary.dump or path, summary, is_saved=True)
            for at, summary in enumerate(chain(first, summaries), 1)
        )
        return [*found, *(unreadable(path, problem) for problem in problems)]
    except CudainfoError as error:
        return [unreadable(path, str(error))]
    except Exception as error:  # A failure on one dump must not cost the answer for a thousand.
        return [unreadable(path, f"cudainfo failed on {path} ({error!r}); `cudainfo summary` on it says where.")]


def _sample(gpu: Snapshot) -> Sample:
    from cudainfo.diagnosis.summary.progress import Sample

    return Sample(gpu)
