"""`cudainfo triage`."""

from __future__ import annotations

import gc
from argparse import Namespace

from cudainfo.api.many import triage
from cudainfo.cli.arguments import given
from cudainfo.cli.environment import Environment
from cudainfo.cli.options import ALL, REPORT_FORMAT, Command, Option, positive
from cudainfo.cli.output import write_report
from cudainfo.report.triage.text import as_sections


def show_triage(arguments: Namespace, environment: Environment) -> int:
    # Grids, blocks and warps refer to each other, and would pile up from dump to dump.
    gc.enable()
    found = triage(arguments.operands, **given(arguments, "ranks", "jobs", "scheduler"), progress=environment.notify)
    write_report(found, as_sections(found, arguments.all), arguments.format, environment)
    return 0 if found["groups"] or found["collectives"] else 1


_ON_TRIAGE = """\
A PATH is a dump, a saved JSON summary, or a folder with any of those in it or below it.
It may also be a tar archive of such a folder, or - for standard input."""
COMMANDS = {
    "triage": Command(
        "Group the dumps of many processes by their state, and name the odd ones out.",
        (
            Option("--ranks", "N", "the job has this many ranks; name those that left no dump", positive),
            Option("--jobs", "N", "read this many dumps at a time, instead of one for each core", positive),
            Option("--scheduler", "ADDRESS", "read them on the workers of this Dask scheduler"),
            ALL,
            REPORT_FORMAT,
        ),
        show_triage,
        "PATH...",
        _ON_TRIAGE,
    )
}
