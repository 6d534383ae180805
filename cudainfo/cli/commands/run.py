"""`cudainfo run`."""

from __future__ import annotations

import gc
import os
import signal
import sys
import time
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from cudainfo.cli.capturing import FULL, PATIENCE, made_folder, report, require_shell
from cudainfo.cli.environment import Environment
from cudainfo.cli.options import REPORT_FORMAT, Command, Option, seconds
from cudainfo.diagnosis.notes import NOTE_SUFFIX
from cudainfo.diagnosis.summary.findings import is_without_fault
from cudainfo.errors import CudainfoError, UsageError
from cudainfo.recorder.finding import SUFFIX as RECORD_SUFFIX
from cudainfo.support.extension import find_cuda_gdb

if TYPE_CHECKING:
    from cudainfo.capture.supervisor import RunResult

_DUMP_SIGNALS = (
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM, signal.SIGHUP, signal.SIGINT),
    *(signal.SIGQUIT, signal.SIGURG, signal.SIGXCPU),
)


def run_program(arguments: Namespace, environment: Environment) -> int:
    require_shell("run", "type `run` for the debugged program", environment)
    if not arguments.operands:
        raise UsageError("No command is named", "put it after two dashes, as in `cudainfo run -- python train.py`")
    if arguments.stall and arguments.no_record:
        raise UsageError("--stall counts the launches in the record", "leave out --no-record")
    # These need psutil, which cuda-gdb's Python cannot load.
    from cudainfo.capture.dumping import STALL_SECONDS
    from cudainfo.capture.records import Recording
    from cudainfo.capture.supervisor import Supervisor, Triggers

    def notify(line: str) -> None:
        environment.notify(f"cudainfo: {line}")

    gc.enable()
    shown = arguments.output or time.strftime(f"cudainfo-%Y%m%d-%H%M%S-{os.getpid()}")
    folder = made_folder(shown)
    recording = (
        Recording.OFF if arguments.no_record else Recording.WITHOUT_STACKS if arguments.no_stacks else Recording.WHOLE
    )
    triggers, is_reported = Triggers(arguments.timeout, arguments.stall, arguments.dump_on), False
    try:
        supervisor = Supervisor(folder, arguments.patience or STALL_SECONDS, notify, find_cuda_gdb)
        ending = supervisor.run(arguments.operands, arguments.full, recording, triggers)
        is_reported = _report(ending, shown, arguments.format, environment, notify)
    finally:
        if not arguments.output and not is_reported:
            _remove_if_without_dumps(folder)
    if ending.was_interrupted:
        # A shell ends its loop only if the command died of the signal.
        sys.stdout.flush()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return ending.status


def _report(
    ending: RunResult, folder: str, form: str | None, environment: Environment, notify: Callable[[str], None]
) -> bool:
    """Returns whether the folder's files were reported on."""
    dumps, records = (
        [os.path.join(os.path.expanduser(folder), os.path.basename(path)) for path in paths]
        for paths in (ending.dumps, ending.records)
    )
    notes = ending.notes if ending.was_triggered else []
    try:
        if dumps:
            notify(f"The dumps are in {folder}.")
            # What `cudainfo snapshot` took of a program that went on to end well has been summarised already.
            if ending.status or not all(map(is_without_fault, dumps)):
                # The program's last line may be unfinished.
                environment.write("\n")
                report(dumps, notes, form, environment, records)
            return True
        if ending.was_triggered:
            notify("No process left a dump. One that has not begun to use CUDA cannot, and hangs on the host.")
        elif ending.status:
            notify(f"The command ended with status {ending.status} and left no GPU dump.")
        if ending.status and records:
            # Under srun, the other ranks' records lie elsewhere.
            notify(f"The ranks' calls to NCCL are in {folder}.")
            if form != "json":
                report([], notes, form, environment, records)
            return True
    except CudainfoError as error:
        notify(str(error))
    except BrokenPipeError:
        # The exit status is still the command's.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    return False


def _remove_if_without_dumps(folder: str) -> None:
    with suppress(OSError):
        names = os.listdir(folder)
        if all(name.endswith((NOTE_SUFFIX, RECORD_SUFFIX)) for name in names):
            for name in names:
                os.remove(os.path.join(folder, name))
            os.rmdir(folder)


def _signal(text: str) -> signal.Signals:
    by_name = {name: each for each in _DUMP_SIGNALS for name in (each.name, each.name[3:], str(each.value))}
    if text.upper() not in by_name:
        raise ArgumentTypeError(f"{text!r} is not one of {', '.join(each.name[3:] for each in _DUMP_SIGNALS)}")
    return by_name[text.upper()]


_ON_RUN = """\
  cudainfo run --stall 5m -- torchrun --nproc-per-node 8 train.py

Options go before the command. The exit status is the command's, or 124 if cudainfo ended it.
On a cluster, put it inside srun or mpirun."""
COMMANDS = {
    "run": Command(
        "Run a program with GPU dumps set up, and explain a crash or a hang (from a shell).",
        (
            Option(
                "--timeout",
                "TIME",
                "after this long, such as 600 or 10m, dump the program's GPU state and end it",
                seconds,
            ),
            Option("--stall", "TIME", "do so when no process has launched anything for this long", seconds),
            Option(
                "--dump-on",
                "SIGNAL",
                "do so on this signal, such as USR1",
                _signal,
                choices=tuple(each.name[3:] for each in _DUMP_SIGNALS),
            ),
            FULL,
            Option("--no-record", None, "do not record the program's allocations and launches"),
            Option("--no-stacks", None, "record them without the host's stacks"),
            Option("--output", "DIR", "put the dumps here, instead of in a new folder cudainfo-DATE-TIME-PID"),
            PATIENCE,
            REPORT_FORMAT,
        ),
        run_program,
        "[--] COMMAND...",
        _ON_RUN,
        takes_command_line=True,
    )
}
