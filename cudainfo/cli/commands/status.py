"""`cudainfo status`."""

from __future__ import annotations

import gc
import json
import os
import re
import time
from argparse import Namespace
from itertools import count
from typing import Any, cast

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.api.rows import Rows
from cudainfo.cli.arguments import view_of
from cudainfo.cli.capturing import require_shell
from cudainfo.cli.environment import Environment
from cudainfo.cli.options import ALL, CORE, FORMAT, NO_SOURCE, RECORD, VIEW, Command, Option, seconds
from cudainfo.cli.output import is_table, row_limit, write_rows
from cudainfo.errors import SourceError, UsageError
from cudainfo.model.status import JobStatus
from cudainfo.model.summary.host import without_source
from cudainfo.pages.status import STATUS
from cudainfo.query import Query, View
from cudainfo.report.sections import Paragraph, ReportSection, as_markdown, as_text

_NO_GPU = cast(Snapshot, None)
_CLEAR = "\x1b[H\x1b[J"


def show_status(arguments: Namespace, environment: Environment) -> int:
    require_shell("status", "use `cudainfo summary`", environment)
    # This needs psutil, which cuda-gdb's Python cannot load.
    from cudainfo.capture.statuses import is_running, status_of

    pids, paths = _targets(arguments.operands)
    form, view = arguments.format, view_of(arguments)
    view = view._replace(limit=row_limit(arguments.limit, form, environment) or 0)
    Query(STATUS, view)
    if arguments.watch and form == "html":
        raise UsageError("--watch cannot refresh an HTML page", "leave out one of the two")
    for turn in count():
        began = time.monotonic()
        try:
            status = status_of(pids, paths, not arguments.no_stacks)
            _require_processes(status, arguments.operands)
            if arguments.watch and is_table(form):
                environment.write(_CLEAR if environment.is_terminal else "\n" if turn else "")
            write_status(status, view, arguments.all, form, environment)
        except SourceError as error:
            # A job that is watched may be starting, or be between two programs.
            if arguments.watch and is_running(pids, paths):
                environment.notify(str(error))
            elif not turn:
                raise
        if not arguments.watch:
            break
        if not is_running(pids, paths):
            environment.notify("The job has ended.")
            break
        gc.collect()
        time.sleep(max(began + arguments.watch - time.monotonic(), 0))
    return 0


def _targets(words: list[str]) -> tuple[list[int], list[str]]:
    """A folder may be named by a job's number, so a path comes before a pid."""
    if not words:
        raise UsageError("No job is named", "give a pid, or the --output folder of `cudainfo run`")
    paths = [path for path in map(os.path.expanduser, words) if os.path.exists(path)]
    others = [word for word in words if os.path.expanduser(word) not in paths]
    if wrong := [word for word in others if not re.fullmatch("[0-9]{1,9}", word)]:
        raise UsageError(f"{wrong[0]} is no pid, and does not exist", "give the --output folder of `cudainfo run`")
    return list(map(int, others)), paths


def _require_processes(status: JobStatus, words: list[str]) -> None:
    from cudainfo.capture.statuses import is_running

    if status.processes:
        return
    if status.unreadable:
        raise SourceError(status.unreadable[0].reason)
    if all(os.path.isdir(path) and not is_running((), [path]) for path in map(os.path.expanduser, words)):
        cause = f"No job is running with {' or '.join(words)} as its --output, and none has left a record there"
        raise SourceError(cause, "a job that succeeds leaves none, so ask while it runs")
    cause = f"No process of {' '.join(words)} has a record"
    raise SourceError(cause, "start the job with `cudainfo run -- COMMAND`, and wait until it uses CUDA")


def write_status(
    status: JobStatus,
    view: View,
    show_all: bool,
    form: str | None,
    environment: Environment,
    trigger: str | None = None,
) -> None:
    """The view chooses the rows and the details. The findings are those of the whole job."""
    from cudainfo.report import status as wording

    status = status if environment.quotes_source else without_source(status)
    query = Query(STATUS, view, every_column=not is_table(form))
    rows = Rows(query.run(_NO_GPU, status.processes), ())
    shown, _ = query.matching(_NO_GPU, status.processes)
    opening = [ReportSection(None, [Paragraph(trigger)])] if trigger else []
    findings = wording.findings(status, show_all)
    sections = [*opening, *findings, *wording.details(status, shown, show_all)]
    if form == "json":
        table: dict[str, Any] = {"total": rows.total, "matched": rows.matched, "undecided": rows.undecided}
        document = wording.as_json(status, shown, trigger) | table
        environment.write(json.dumps(document | {"unavailable": rows.unavailable, "rows": list(rows)}) + "\n")
    elif form == "html":
        from cudainfo.report.html.rows import report_page

        environment.write(report_page(rows.result, sections))
    elif form == "csv":
        write_rows(rows, form, environment)
        for line in as_text(findings, False).splitlines() if findings else ():
            environment.notify(line)
    else:
        write_rows(rows, form, environment)
        width = environment.width if environment.is_terminal else None
        text = as_markdown(sections) if form == "markdown" else as_text(sections, environment.colour, width)
        environment.write(f"\n{text}" if sections else "")


_ON_STATUS = """\
The pid of a launcher, or of `cudainfo run`, stands for all the processes under it.
A FOLDER is the --output of `cudainfo run`, whose copies on every machine then answer.
It reads only the records and the host's stacks, and never touches the GPU."""
COMMANDS = {
    "status": Command(
        STATUS.help,
        (
            Option("--watch", "TIME", "show it again every 2 s, or at this interval", seconds, implied=2.0),
            Option("--no-stacks", None, "do not read the host's stacks, which pauses a C++ program for a moment"),
            *(option for option in VIEW if option not in (FORMAT, CORE, RECORD)),
            ALL,
            FORMAT,
            NO_SOURCE,
        ),
        show_status,
        "PID|FOLDER...",
        _ON_STATUS,
        page=STATUS,
    )
}
