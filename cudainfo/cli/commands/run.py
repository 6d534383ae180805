"""`cudainfo run`, and the way into `cudainfo snapshot`."""

from __future__ import annotations

import gc
import os
import time
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress

from cudainfo.cli.commands.summary import of_dumps, write_report
from cudainfo.cli.commands.triage import with_progress
from cudainfo.cli.environment import Environment
from cudainfo.diagnosis.notes import NOTE_SUFFIX
from cudainfo.diagnosis.summary.schema import Process
from cudainfo.diagnosis.triage import workers
from cudainfo.diagnosis.triage.comparison import compare
from cudainfo.diagnosis.triage.digests import is_without_fault
from cudainfo.errors import CudainfoError, UsageError
from cudainfo.report import triage as triage_story
from cudainfo.report.summary import text as story
from cudainfo.support.extension import find_cuda_gdb


def run_program(arguments: Namespace, environment: Environment) -> int:
    _require_shell("run", "type `run` for the debugged program", environment)
    if not arguments.operands:
        raise UsageError("No command is named", "put it after two dashes, as in `cudainfo run -- python train.py`")
    from cudainfo.capture.dumping import PATIENCE
    from cudainfo.capture.supervisor import Supervisor

    def notify(line: str) -> None:
        environment.notify(f"cudainfo: {line}")

    gc.enable()
    shown = arguments.output or time.strftime(f"cudainfo-%Y%m%d-%H%M%S-{os.getpid()}")
    folder = made_folder(shown)
    try:
        ending = Supervisor(folder, arguments.patience or PATIENCE, notify, find_cuda_gdb).run(
            arguments.operands, arguments.full, not arguments.no_record, arguments.timeout
        )
    finally:
        if not arguments.output:
            _remove_if_without_dumps(folder)
    if ending.dumps:
        notify(f"The dumps are in {shown}.")
        dumps = [os.path.join(os.path.expanduser(shown), os.path.basename(dump)) for dump in ending.dumps]
        try:
            # What `cudainfo snapshot` took of a program that went on to end well has been summarised already.
            if ending.status or not all(map(is_without_fault, dumps)):
                # The program's last line may be unfinished.
                environment.write("\n")
                report(dumps, ending.notes if ending.has_timed_out else [], arguments.format, environment)
        except CudainfoError as error:
            notify(str(error))
        except BrokenPipeError:
            # The exit status is still the command's.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    elif ending.has_timed_out:
        notify("No process left a dump. One that has not begun to use CUDA cannot, and hangs on the host.")
    elif ending.status:
        notify(f"The command ended with status {ending.status} and left no GPU dump.")
    return ending.status


def _require_shell(command: str, remedy: str, environment: Environment) -> None:
    if environment.debugged is not None:
        raise UsageError(f"`cudainfo {command}` is for a shell", f"here, {remedy}")


def made_folder(name: str) -> str:
    folder = os.path.abspath(os.path.expanduser(name))
    if "%" in folder:
        raise UsageError(
            f"The driver would take the % in {folder} for a placeholder", "name another folder in --output"
        )
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise CudainfoError(f"{name} cannot be made ({error.strerror})", "name another folder in --output") from None
    if not os.access(folder, os.W_OK | os.X_OK):
        raise CudainfoError(f"{name} cannot be written to", "name another folder in --output")
    return folder


def _remove_if_without_dumps(folder: str) -> None:
    with suppress(OSError):
        names = os.listdir(folder)
        if all(name.endswith(NOTE_SUFFIX) for name in names):
            for name in names:
                os.remove(os.path.join(folder, name))
            os.rmdir(folder)


def report(dumps: Sequence[str], notes: Sequence[Process], form: str | None, environment: Environment) -> None:
    """One dump gets its summary. Several get their triage, and then the summary of the first fault."""
    first = dumps[0]
    if len(dumps) > 1 or len({note["rank"] for note in notes} - {None}) > 1:
        outcomes = with_progress(workers.read_here(dumps, workers.cores()), len(dumps), environment)
        triage = compare(outcomes, notes, None, is_whole_job=False)
        write_report(triage, triage_story.tell(triage), form, environment)
        if form == "json" or not triage["groups"] or triage["groups"][0]["state"] != "fault":
            return
        first = triage["groups"][0]["dumps"][0]
        environment.write("\n")
    summary = of_dumps([first])
    write_report(summary, story.tell(summary), form, environment)


def take_snapshot(arguments: Namespace, environment: Environment) -> int:
    _require_shell("snapshot", "use `gcore --no-cpu --cuda-core-file FILE`", environment)
    # It needs psutil, which cuda-gdb's Python cannot load.
    from cudainfo.cli.commands import snapshot

    return snapshot.take_snapshot(arguments, environment)
