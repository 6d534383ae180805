"""Compares the dumps of many processes."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING

from cudainfo.api.arguments import whole_number
from cudainfo.api.gpu import PathLike
from cudainfo.errors import SourceError, UsageError
from cudainfo.support import hosting
from cudainfo.support.progress import ProgressLine

if TYPE_CHECKING:
    from cudainfo.diagnosis.notes import Process
    from cudainfo.diagnosis.triage.digests import Outcome
    from cudainfo.report.triage.document import Triage


def triage(
    paths: PathLike | Iterable[PathLike],
    *,
    ranks: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[str], None] | None = None,
) -> Triage:
    """`cudainfo triage`, as a dict. A path is a dump, a saved summary or a folder. `progress` gets a line every 5 s."""
    from cudainfo.diagnosis.triage.digests import Unreadable
    from cudainfo.diagnosis.triage.inputs import find_inputs

    names = [os.fspath(path) for path in ([paths] if isinstance(paths, (str, os.PathLike)) else paths)]
    ranks, jobs = whole_number("ranks", ranks, least=1), whole_number("jobs", jobs, least=1)
    if not names:
        raise UsageError("Nothing is named to compare", "give dumps, folders or saved summaries: `cudainfo triage DIR`")
    if scheduler is not None and jobs:
        raise UsageError("--jobs counts this machine's workers and --scheduler uses a cluster's", "give only one")
    if scheduler is not None and hosting.session:
        raise UsageError("Dask does not run inside cuda-gdb", "use --scheduler from a shell")
    files, notes, unlisted = find_inputs(names)
    if not files and not unlisted:
        raise SourceError(f"There is no dump or saved summary in {', '.join(names)}", "name another path")
    outcomes = chain(map(Unreadable._make, unlisted), _read(files, jobs, scheduler, progress))
    return _compare(outcomes, notes, ranks, is_whole_job=True)


def triage_of_run(dumps: Sequence[str], processes: Sequence[Process], progress: Callable[[str], None]) -> Triage:
    """For dumps that were just taken, which may be of only a part of the job."""
    return _compare(_read(dumps, None, None, progress), processes, None, is_whole_job=False)


def _compare(outcomes: Iterable[Outcome], notes: Sequence[Process], ranks: int | None, is_whole_job: bool) -> Triage:
    from cudainfo.diagnosis.triage.comparison import compare
    from cudainfo.report.triage.document import triage_json

    return triage_json(compare(outcomes, notes, ranks, is_whole_job))


def _read(
    files: Sequence[str], jobs: int | None, scheduler: str | None, log: Callable[[str], None] | None
) -> Iterator[Outcome]:
    from cudainfo.api.summaries import digests_of
    from cudainfo.diagnosis.triage import workers

    if scheduler is not None:
        results = workers.read_on_cluster(digests_of, files, scheduler)
    else:
        # A debugger must not be forked.
        results = workers.read_here(digests_of, files, 1 if hosting.session else jobs or workers.cores())
    with ProgressLine(log, quiet_seconds=0) as progress:
        progress.update(f"Read 0 of {len(files):,} files")
        for done, outcomes in enumerate(results, 1):
            yield from outcomes
            progress.update(f"Read {done:,} of {len(files):,} files")
