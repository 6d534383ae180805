"""`cudainfo triage`."""

from __future__ import annotations

import gc
from argparse import Namespace
from collections.abc import Iterable, Iterator
from itertools import chain

from cudainfo.cli.commands.summary import write_report
from cudainfo.cli.environment import Environment
from cudainfo.diagnosis.triage import workers
from cudainfo.diagnosis.triage.comparison import compare
from cudainfo.diagnosis.triage.digests import Outcome, Unreadable
from cudainfo.diagnosis.triage.inputs import find_inputs
from cudainfo.errors import SourceError, UsageError
from cudainfo.report.triage import tell
from cudainfo.support.progress import ProgressLine


def show_triage(arguments: Namespace, environment: Environment) -> int:
    if not arguments.operands:
        raise UsageError("Nothing is named to compare", "give dumps, folders or saved summaries: `cudainfo triage DIR`")
    if arguments.scheduler is not None and arguments.jobs:
        raise UsageError("--jobs counts this machine's workers and --scheduler uses a cluster's", "give only one")
    if arguments.scheduler is not None and environment.debugged:
        raise UsageError("Dask does not run inside cuda-gdb", "use --scheduler from a shell")
    files, notes, unlisted = find_inputs(arguments.operands)
    if not files and not unlisted:
        raise SourceError(f"There is no dump or saved summary in {', '.join(arguments.operands)}", "name another path")
    # A snapshot's records refer to each other, and would pile up from dump to dump.
    gc.enable()
    if arguments.scheduler is not None:
        results = workers.read_on_cluster(files, arguments.scheduler)
    else:
        # A debugger must not be forked.
        results = workers.read_here(files, 1 if environment.debugged else arguments.jobs or workers.cores())
    outcomes = chain(map(Unreadable._make, unlisted), with_progress(results, len(files), environment))
    triage = compare(outcomes, notes, arguments.ranks, is_whole_job=True)
    write_report(triage, tell(triage, arguments.all), arguments.format, environment)
    return 0 if triage["groups"] else 1


def with_progress(results: Iterable[list[Outcome]], total: int, environment: Environment) -> Iterator[Outcome]:
    with ProgressLine(environment.notify, quiet_seconds=0) as progress:
        progress.update(f"Read 0 of {total:,} files")
        for done, outcomes in enumerate(results, 1):
            yield from outcomes
            progress.update(f"Read {done:,} of {total:,} files")
