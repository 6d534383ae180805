"""`cudainfo summary`."""

from __future__ import annotations

import os
from argparse import Namespace
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import TYPE_CHECKING

from cudainfo.api.summaries import of_dumps, of_record
from cudainfo.cli.environment import Environment
from cudainfo.cli.options import ALL, CORE, NO_SOURCE, RECORD, REPORT_FORMAT, SOURCE_MAP, Command, Option, seconds
from cudainfo.cli.output import write_launches, write_summary
from cudainfo.cli.source_maps import source_finder, with_source_map
from cudainfo.dump.files import is_archive, looks_like_dump
from cudainfo.errors import UsageError
from cudainfo.recorder.finding import SUFFIX as RECORD_SUFFIX
from cudainfo.report.formats import importing_for

if TYPE_CHECKING:
    from cudainfo.api.gpu import Gpu
    from cudainfo.model.summary import Summary


def show_summary(arguments: Namespace, environment: Environment) -> None:
    paths = [os.path.expanduser(path) for path in (*arguments.operands, *(arguments.core or ()))]
    if len(paths) > 2:
        raise UsageError("A summary is of one dump, or two of one process", "`cudainfo triage PATH...` takes many")
    if paths and arguments.sample is not None:
        raise UsageError("--sample runs a live program", "for dumps, name two: `cudainfo summary EARLIER LATER`")
    with ExitStack() as unpacked:
        _show([unpacked.enter_context(_file_in(path, environment)) for path in paths], arguments, environment)


def _file_in(path: str, environment: Environment) -> AbstractContextManager[str]:
    """Looks into a folder, an archive or a pipe. A plain file costs no import."""
    if os.path.exists(path):
        is_plain = os.path.isfile(path) and not is_archive(path)
    else:
        is_plain = not (is_archive(path.partition("//")[0]) or (path == "-" and not environment.debugger))
    if is_plain:
        return nullcontext(path)
    from cudainfo.api.members import only_file

    return only_file(path, environment.notify)


def _show(paths: list[str], arguments: Namespace, environment: Environment) -> None:
    if record := _lone_record(paths, arguments, environment):
        from cudainfo.report.summary.launches import MOST_SHOWN

        write_launches(of_record(record), None if arguments.all else MOST_SHOWN, arguments.format, environment)
        return
    saved = _saved(paths[0], environment) if len(paths) == 1 and not looks_like_dump(paths[0]) else None
    if arguments.format == "html":
        environment.write(_page(paths, saved, arguments, environment))
        return
    if saved is not None:
        summaries = saved
    elif paths:
        summaries = [
            of_dumps(paths, arguments.record, source_finder(arguments, environment) if arguments.source_map else None)
        ]
    else:
        summaries = [_debugged(arguments, environment).summary_record(None, arguments.sample)]
    for summary in summaries:
        write_summary(summary, arguments.all, arguments.format, environment)


def _saved(path: str, environment: Environment) -> list[Summary] | None:
    from cudainfo.diagnosis.summary import saved

    return list(saved.load(path, environment.notify)) if saved.is_json(path) else None


def _lone_record(paths: list[str], arguments: Namespace, environment: Environment) -> str | None:
    if paths:
        return paths[0] if len(paths) == 1 and paths[0].endswith(RECORD_SUFFIX) else None
    return None if environment.debugger else arguments.record


def _debugged(arguments: Namespace, environment: Environment) -> Gpu:
    from cudainfo.api.gpu import Gpu

    gpu = Gpu(None, arguments.record if environment.debugger else None, environment.debugger)
    return with_source_map(gpu, arguments, environment)


def _page(paths: list[str], saved: list[Summary] | None, arguments: Namespace, environment: Environment) -> str:
    with importing_for("html format"):
        from cudainfo.cli import html_pages
        from cudainfo.report.html.reports import Subject

    sources = source_finder(arguments, environment)
    if saved is not None:
        subjects = [Subject(summary, None) for summary in saved]
    elif paths:
        subjects = [html_pages.of_dumps(paths, arguments.record, sources)]
    else:
        gpu = _debugged(arguments, environment)
        subjects = [Subject(gpu.summary_record(None, arguments.sample), gpu.snapshot())]
    return html_pages.summary_page(subjects, arguments.all, sources, environment)


_ON_SUMMARY = """\
With two dumps of one process, it also says which warps made no progress between them.
A summary that --format json saved can be named instead of a dump.
So can a pipe, - for standard input, a folder or tar archive that holds one dump, or ARCHIVE//MEMBER.
A record alone gives the launches that were in flight.
--format html prints one file to pass on, with the source, the instructions, the arguments and a map of the GPU."""
COMMANDS = {
    "summary": Command(
        "Say why the GPU crashed, or who waits for whom.",
        (
            CORE._replace(is_repeatable=True),
            RECORD,
            Option("--sample", "SECONDS", "in cuda-gdb: run that long, and say which warps made no progress", seconds),
            ALL,
            REPORT_FORMAT,
            SOURCE_MAP,
            NO_SOURCE,
        ),
        show_summary,
        "[DUMP [LATER_DUMP]]",
        _ON_SUMMARY,
    )
}
