"""`cudainfo run`."""

from __future__ import annotations

import gc
import os
import time
from argparse import Namespace
from contextlib import suppress

from cudainfo.cli.capturing import FULL, PATIENCE, made_folder, report, require_shell
from cudainfo.cli.environment import Environment
from cudainfo.cli.options import REPORT_FORMAT, Command, Option, seconds
from cudainfo.diagnosis.notes import NOTE_SUFFIX
from cudainfo.diagnosis.summary.findings import is_without_fault
from cudainfo.errors import CudainfoError, UsageError
from cudainfo.support.extension import find_cuda_gdb


def run_program(arguments: Namespace, environment: Environment) -> int:
    require_shell("run", "type `run` for the debugged program", environment)
    if not arguments.operands:
        raise UsageError("No command is named", "put it after two dashes, as in `cudainfo run -- python train.py`")
    # These need psutil, which cuda-gdb's Python cannot load.
    from cudainfo.capture.dumping import STALL_SECONDS
    from cudainfo.capture.supervisor import Supervisor

    def notify(line: str) -> None:
        environment.notify(f"cudainfo: {line}")

    gc.enable()
    shown = arguments.output or time.strftime(f"cudainfo-%Y%m%d-%H%M%S-{os.getpid()}")
    folder = made_folder(shown)
    try:
        ending = Supervisor(folder, arguments.patience or STALL_SECONDS, notify, find_cuda_gdb).run(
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


def _remove_if_without_dumps(folder: str) -> None:
    with suppress(OSError):
        names = os.listdir(folder)
        if all(name.endswith(NOTE_SUFFIX) for name in names):
            for name in names:
                os.remove(os.path.join(folder, name))
            os.rmdir(folder)


_ON_RUN = """\
  cudainfo run --timeout 600 -- torchrun --nproc-per-node 8 train.py

Options go before the command. The exit status is the command's, or 124 after a timeout.
On a cluster, put it inside srun or mpirun."""
COMMANDS = {
    "run": Command(
        "Run a program with GPU dumps set up, and explain a crash or a hang (from a shell).",
        (
            Option("--timeout", "SECONDS", "after this long, dump the program's GPU state and end it", seconds),
            FULL,
            Option("--no-record", None, "do not record the program's allocations and launches"),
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
