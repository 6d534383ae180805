"""`cudainfo summary`."""

from __future__ import annotations

import json
import os
from argparse import Namespace
from collections.abc import Sequence

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cli.arguments import open_dump, with_record
from cudainfo.cli.environment import Environment
from cudainfo.diagnosis.summary import saved
from cudainfo.diagnosis.summary.findings import add_instructions, summarise
from cudainfo.diagnosis.summary.schema import Summary
from cudainfo.errors import UsageError
from cudainfo.report.sections import ReportSection, as_markdown, as_text
from cudainfo.report.summary.text import tell


def show_summary(arguments: Namespace, environment: Environment) -> None:
    paths = [os.path.expanduser(path) for path in (*arguments.operands, *(arguments.core or ()))]
    if len(paths) > 2 or any(map(os.path.isdir, paths)):
        raise UsageError("A summary is of one dump, or two of one process", "`cudainfo triage PATH...` takes many")
    if paths and arguments.sample is not None:
        raise UsageError("--sample runs a live program", "for dumps, name two: `cudainfo summary EARLIER LATER`")
    if len(paths) == 1 and saved.is_json(paths[0]):
        summaries = saved.load(paths[0], environment.notify)
    else:
        summaries = [of_dumps(paths, arguments.record) if paths else _of_stop(environment, arguments)]
    for summary in summaries:
        write_report(summary, tell(summary, arguments.all), arguments.format, environment)


def write_report(data: object, sections: Sequence[ReportSection], form: str | None, environment: Environment) -> None:
    if form == "json":
        # On one line, so that the output of several processes can be joined.
        environment.write(json.dumps(data) + "\n")
    else:
        environment.write(as_markdown(sections) if form == "markdown" else as_text(sections, environment.colour))


def of_dumps(paths: Sequence[str], record: str | None = None) -> Summary:
    """Two are taken in the order of their own times."""
    dumps = sorted(((open_dump(path), path) for path in paths), key=lambda dump: dump[0].source.taken_at() or 0)
    earlier = None
    if len(dumps) > 1:
        from cudainfo.diagnosis.summary.progress import Sample

        earlier = Sample(dumps[0][0])
    gpu = with_record(dumps[-1][0], record)
    return _with_instructions(gpu, summarise(gpu, dumps[-1][1], earlier))


def _of_stop(environment: Environment, arguments: Namespace) -> Summary:
    gpu, seconds = with_record(environment.current_stop()[0], arguments.record), arguments.sample
    earlier = None
    if seconds is not None:
        from cudainfo.debugger.control import sampling
        from cudainfo.diagnosis.summary.progress import Sample

        sampling.require_runnable()
        if environment.freezer and not environment.freezer().holds().leave_to_debugger(is_step=False):
            raise UsageError("--sample lets every warp run", "`cudainfo thaw --all` and `cudainfo freeze-mode native`")
        if gpu.source.sm_faults():
            raise UsageError("The program has faulted, and running on would end it", "leave out --sample")
        earlier = Sample(gpu)
        seconds = sampling.let_run(gpu.source, seconds)
        gpu, _ = environment.current_stop()
    return _with_instructions(gpu, summarise(gpu, None, earlier, seconds))


def _with_instructions(gpu: Snapshot, summary: Summary) -> Summary:
    if summary["faults"]:
        add_instructions(gpu, summary["faults"])
    return summary
