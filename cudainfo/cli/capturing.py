"""What `run` and `snapshot` share: their options, their folder, and the report on the dumps they took."""

from __future__ import annotations

import os
from collections.abc import Sequence

from cudainfo.api.many import triage_of_run
from cudainfo.api.summaries import of_dumps
from cudainfo.cli.environment import Environment
from cudainfo.cli.options import Option, seconds
from cudainfo.cli.output import write_report, write_summary
from cudainfo.diagnosis.notes import Process
from cudainfo.errors import CudainfoError, UsageError
from cudainfo.report.triage import text as triage_text

FULL = Option("--full", None, "dump all of the GPU's memory too")
PATIENCE = Option("--patience", "SECS", "give up on a dump that has not grown for this long (default 60)", seconds)


def require_shell(command: str, remedy: str, environment: Environment) -> None:
    if environment.debugger is not None:
        raise UsageError(f"`cudainfo {command}` is for a shell", f"here, {remedy}")


def made_folder(name: str) -> str:
    folder, remedy = os.path.abspath(os.path.expanduser(name)), "name another folder in --output"
    if "%" in folder:
        raise UsageError(f"The driver would take the % in {folder} for a placeholder", remedy)
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise CudainfoError(f"{name} cannot be made ({error.strerror})", remedy) from None
    if not os.access(folder, os.W_OK | os.X_OK):
        raise CudainfoError(f"{name} cannot be written to", remedy)
    return folder


def report(dumps: Sequence[str], notes: Sequence[Process], form: str | None, environment: Environment) -> None:
    """One dump gets its summary. Several get their triage, and then the summary of the first fault."""
    first = dumps[0]
    if len(dumps) > 1 or len({note["rank"] for note in notes} - {None}) > 1:
        triage = triage_of_run(dumps, notes, environment.notify)
        write_report(triage, triage_text.as_sections(triage), form, environment)
        if form == "json" or not triage["groups"] or triage["groups"][0]["state"] != "fault":
            return
        first = triage["groups"][0]["dumps"][0]
        environment.write("\n")
    summary = of_dumps([first])
    write_summary(summary, False, form, environment)
