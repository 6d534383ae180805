"""`cudainfo summary`."""

from __future__ import annotations

import os
from argparse import Namespace

from cudainfo.api.gpu import Gpu
from cudainfo.api.summaries import of_dumps
from cudainfo.cli.environment import Environment
from cudainfo.cli.options import ALL, CORE, RECORD, REPORT_FORMAT, Command, Option, seconds
from cudainfo.cli.output import write_summary
from cudainfo.diagnosis.summary import saved
from cudainfo.errors import UsageError


def show_summary(arguments: Namespace, environment: Environment) -> None:
    paths = [os.path.expanduser(path) for path in (*arguments.operands, *(arguments.core or ()))]
    if len(paths) > 2 or any(map(os.path.isdir, paths)):
        raise UsageError("A summary is of one dump, or two of one process", "`cudainfo triage PATH...` takes many")
    if paths and arguments.sample is not None:
        raise UsageError("--sample runs a live program", "for dumps, name two: `cudainfo summary EARLIER LATER`")
    if len(paths) == 1 and saved.is_json(paths[0]):
        summaries = saved.load(paths[0], environment.notify)
    elif paths:
        summaries = [of_dumps(paths, arguments.record)]
    else:
        gpu = Gpu(None, arguments.record if environment.debugger else None, environment.debugger)
        summaries = [gpu.summary(sample=arguments.sample)]
    for summary in summaries:
        write_summary(summary, arguments.all, arguments.format, environment)


_ON_SUMMARY = """\
With two dumps of one process, it also says which warps made no progress between them.
A summary that --format json saved can be named instead of a dump."""
COMMANDS = {
    "summary": Command(
        "Say why the GPU crashed, or who waits for whom.",
        (
            CORE._replace(is_repeatable=True),
            RECORD,
            Option("--sample", "SECONDS", "in cuda-gdb: run that long, and say which warps made no progress", seconds),
            ALL,
            REPORT_FORMAT,
        ),
        show_summary,
        "[DUMP [LATER_DUMP]]",
        _ON_SUMMARY,
    )
}
