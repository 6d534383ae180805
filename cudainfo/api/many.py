"""Compares the dumps of many processes."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, starmap
from typing import TYPE_CHECKING, Any

from cudainfo.api.arguments import whole_number
from cudainfo.api.gpu import PathLike
from cudainfo.errors import SourceError, UsageError
from cudainfo.support import hosting, tools
from cudainfo.support.progress import ProgressLine

if TYPE_CHECKING:
    from cudainfo.diagnosis.triage.digests import Outcome
    from cudainfo.model.process import Process
    from cudainfo.model.triage import Triage

_Log = Callable[[str], None]


def triage(
    paths: PathLike | Iterable[PathLike],
    *,
    ranks: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[str], None] | None = None,
    source: bool = True,
) -> dict[str, Any]:
    """`cudainfo triage`, as a dict. A path is a dump, a saved summary, a folder or a tar archive of one.

    `progress` gets a line every 5 s. Without `source`, no line of a source file is quoted.
    """
    from cudainfo.report.triage.json_form import triage_json

    names = [os.fspath(path) for path in ([paths] if isinstance(paths, (str, os.PathLike)) else paths)]
    return triage_json(triage_of(names, ranks, jobs, scheduler, progress, source))


def triage_of(
    names: Sequence[str],
    ranks: int | None,
    jobs: int | None,
    scheduler: str | None,
    progress: _Log | None,
    source: bool,
) -> Triage:
    from cudainfo.diagnosis.triage.archives import STANDARD_INPUT, unpacked
    from cudainfo.diagnosis.triage.digests import unreadable
    from cudainfo.diagnosis.triage.inputs import find_inputs

    ranks, jobs = whole_number("ranks", ranks, least=1), whole_number("jobs", jobs, least=1)
    if not names:
        raise UsageError("Nothing is named to compare", "give dumps, folders or saved summaries: `cudainfo triage DIR`")
    if scheduler is not None and jobs:
        raise UsageError("--jobs counts this machine's workers and --scheduler uses a cluster's", "give only one")
    if scheduler is not None and hosting.session:
        raise UsageError("Dask does not run inside cuda-gdb", "use --scheduler from a shell")
    if STANDARD_INPUT in names and hosting.session:
        raise UsageError("- stands for standard input, which is cuda-gdb's own here", "name a file")
    with unpacked(names) as found:
        if found.shown and scheduler is not None:
            raise UsageError("A cluster cannot read an archive or a pipe", "unpack it where the workers see it")
        files, notes, unlisted = find_inputs(found.paths, found.named)
        outcomes = chain(starmap(unreadable, found.unreadable + unlisted), _read(files, jobs, scheduler, progress))
        if first := list(islice(outcomes, 1)):
            return _compare(chain(first, outcomes), notes, ranks, True, source)
    remedy = f"`cudainfo summary {files[0]}` reads a record" if files and not found.shown else "name another path"
    raise SourceError(f"There is no dump or saved summary in {', '.join(names)}", remedy)


def triage_of_run(files: Sequence[str], processes: Sequence[Process], progress: _Log, source: bool) -> Triage:
    """For dumps and records that were just taken, which may be of only a part of the job."""
    return _compare(_read(files, None, None, progress, is_new=True), processes, None, False, source)


def _compare(
    outcomes: Iterable[Outcome], notes: Sequence[Process], ranks: int | None, is_whole_job: bool, source: bool
) -> Triage:
    from cudainfo.diagnosis.triage.comparison import compare
    from cudainfo.model.summary.host import without_source

    found = compare(outcomes, notes, ranks, is_whole_job)
    return found if source else without_source(found)


def _read(
    files: Sequence[str], jobs: int | None, scheduler: str | None, log: _Log | None, is_new: bool = False
) -> Iterator[Outcome]:
    from cudainfo.api.summaries import digests_of
    from cudainfo.diagnosis.triage import workers

    if scheduler is not None:
        results = workers.read_on_cluster(digests_of, files, scheduler)
    else:
        # A debugger must not be forked.
        results = workers.read_here(
            partial(digests_of, is_new=is_new), files, 1 if hosting.session else jobs or tools.cores()
        )
    with ProgressLine(log, quiet_seconds=0) as progress:
        progress.update(f"Read 0 of {len(files):,} files")
        for done, outcomes in enumerate(results, 1):
            yield from outcomes
            progress.update(f"Read {done:,} of {len(files):,} files")
