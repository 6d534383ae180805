"""`cudainfo triage`."""

from __future__ import annotations

import gc
from argparse import Namespace

from cudainfo.api.many import triage_of
from cudainfo.cli.environment import Environment
from cudainfo.cli.options import ALL, NO_SOURCE, REPORT_FORMAT, SOURCE_MAP, Command, Option, positive
from cudainfo.cli.output import write_triage
from cudainfo.cli.source_maps import source_finder
from cudainfo.report.formats import importing_for


def show_triage(arguments: Namespace, environment: Environment) -> int:
    # Grids, blocks and warps refer to each other, and would pile up from dump to dump.
    gc.enable()
    # A mistake in --source-map shows before the dumps are read.
    sources = source_finder(arguments, environment) if arguments.format == "html" else None
    options = arguments.ranks, arguments.jobs, arguments.scheduler
    found = triage_of(arguments.operands, *options, environment.notify, environment.quotes_source)
    if sources is not None:
        with importing_for("html format"):
            from cudainfo.cli.html_pages import triage_page
        environment.write(triage_page(found, arguments.all, sources))
    else:
        write_triage(found, arguments.all, arguments.format, environment)
    return 0 if found.groups or found.collectives else 1


_ON_TRIAGE = """\
A PATH is a dump, a saved JSON summary, or a folder with any of those in it or below it.
Tar archives are read as folders, in a folder too. A PATH may be a pipe, or - for standard input.
--format html prints one file to pass on, with a grid of the ranks and the summary of one process in each state."""
COMMANDS = {
    "triage": Command(
        "Group the dumps of many processes by their state, and name the odd ones out.",
        (
            Option("--ranks", "N", "the job has this many ranks; name those that left no dump", positive),
            Option("--jobs", "N", "read this many dumps at a time, instead of one for each core", positive),
            Option("--scheduler", "ADDRESS", "read them on the workers of this Dask scheduler"),
            ALL,
            REPORT_FORMAT,
            SOURCE_MAP,
            NO_SOURCE,
        ),
        show_triage,
        "PATH...",
        _ON_TRIAGE,
    )
}
