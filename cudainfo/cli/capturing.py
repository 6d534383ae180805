"""What `run` and `snapshot` share: their options, their folder, and the report on the dumps they took."""

from __future__ import annotations

import os
from collections.abc import Sequence

from cudainfo.api.many import triage_of_run
from cudainfo.api.summaries import of_dumps, summarised_and_saved
from cudainfo.cli.environment import Environment
from cudainfo.cli.options import Option, seconds
from cudainfo.cli.output import write_summary, write_triage
from cudainfo.diagnosis.summary import saved
from cudainfo.errors import CudainfoError, UsageError
from cudainfo.model.process import Process
from cudainfo.model.summary import State
from cudainfo.support.files import path_to_write

MOST_RECORDS = 2
"""How many processes without a dump have their launches shown."""
FULL = Option("--full", None, "dump all of the GPU's memory too")
PATIENCE = Option("--patience", "SECS", "give up on a dump that has not grown for this long (default 60)", seconds)


def require_shell(command: str, remedy: str, environment: Environment) -> None:
    if environment.debugger is not None:
        raise UsageError(f"`cudainfo {command}` is for a shell", f"here, {remedy}")


def made_folder(name: str) -> tuple[str, bool]:
    """Also returns whether it is new, and so private."""
    folder, remedy = os.path.abspath(path_to_write(name)), "name another folder in --output"
    if "%" in folder:
        raise UsageError(f"The driver would take the % in {folder} for a placeholder", remedy)
    try:
        os.makedirs(folder, 0o700)
        return folder, True
    except OSError as error:
        if not os.path.isdir(folder):
            raise CudainfoError(f"{name} cannot be made ({error.strerror})", remedy) from None
    if not os.access(folder, os.W_OK | os.X_OK):
        raise CudainfoError(f"{name} cannot be written to", remedy)
    return folder, False


def report(
    dumps: Sequence[str],
    notes: Sequence[Process],
    form: str | None,
    environment: Environment,
    records: Sequence[str] = (),
) -> None:
    """One dump gets its summary. Several get their triage, and then the summary of the first fault.

    An HTML page is saved beside the dumps, since a program's own output would spoil it on standard output.
    `records` are those of ranks that used NCCL and left no dump.
    """
    if len(dumps) == 1 and len({note.rank for note in notes} - {None}) < 2 and (not records or form == "json"):
        write_summary(summarised_and_saved(dumps[0]), False, form, environment)
        return
    triage = triage_of_run([*dumps, *records], notes, environment.notify, environment.quotes_source)
    if not dumps and not triage.collectives:
        return
    printed = None if form == "html" else form
    write_triage(triage, False, printed, environment)
    if form != "json" and triage.groups and triage.groups[0].state is State.FAULT:
        from cudainfo.diagnosis.triage.ranks import with_rank

        first, rank = triage.groups[0].dumps[0], triage.groups[0].ranks[0]
        environment.write("\n")
        write_summary(with_rank(saved.read_beside(first) or of_dumps([first]), rank), False, printed, environment)
    if form == "html":
        from cudainfo.cli import html_pages

        html_pages.save_triage(triage, (*dumps, *records)[0], environment)
