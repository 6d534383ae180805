"""`cudainfo snapshot`."""

from __future__ import annotations

import gc
import os
import time
from argparse import Namespace
from typing import TYPE_CHECKING

from cudainfo.api.summaries import of_dumps
from cudainfo.cli.capturing import FULL, PATIENCE, made_folder, report, require_shell
from cudainfo.cli.environment import Environment
from cudainfo.cli.options import REPORT_FORMAT, Command, Option, seconds
from cudainfo.cli.output import write_summary
from cudainfo.diagnosis.notes import whose
from cudainfo.errors import CudainfoError, SourceError, UsageError
from cudainfo.support.extension import find_cuda_gdb

if TYPE_CHECKING:
    from cudainfo.capture.snapshots import Taken

_AFTERWARDS = (
    "WARNING: if the process was set to dump on a fault, as under `cudainfo run`, it no longer does, "
    "and may learn of a fault one synchronisation late; restart it before you rely on its results."
)
_OR_FINAL = "--final has the driver dump it instead, which ends it"


def take_snapshot(arguments: Namespace, environment: Environment) -> int:
    require_shell("snapshot", "use `gcore --no-cpu --cuda-core-file FILE`", environment)
    # These need psutil, which cuda-gdb's Python cannot load.
    from cudainfo.capture import dumping, snapshots

    if not arguments.operands or not all(word.isascii() and word.isdecimal() for word in arguments.operands):
        raise UsageError("Name the process by its pid, as in `cudainfo snapshot 4321`", "`nvidia-smi` lists them")
    if arguments.final and (arguments.sample is not None or arguments.full or arguments.output):
        raise UsageError("--final takes one dump, as the process's own variables say", "leave out the other options")
    gc.enable()
    pids, stall_seconds = list(map(int, arguments.operands)), arguments.patience or dumping.STALL_SECONDS
    if arguments.final:
        taken = snapshots.by_driver(pids, stall_seconds)
        dumps = _finish(taken, "", environment)
    else:
        processes = snapshots.gpu_users(pids)
        if arguments.sample is not None and len(processes) > 1:
            raise UsageError("--sample follows one process", f"name one of {', '.join(str(p.pid) for p in processes)}")
        debugger, folder = _debugger(), arguments.output and made_folder(arguments.output)
        taken = [snapshots.by_debugger(debugger, each, folder, arguments.full, stall_seconds) for each in processes]
        dumps = _finish(taken, f"; {_OR_FINAL}", environment)
        environment.notify(_AFTERWARDS)
    if arguments.sample is None:
        report(dumps, [each.about for each in taken], arguments.format, environment)
    else:
        time.sleep(arguments.sample)
        earlier = dumping.name_aside(dumps[0])
        later = snapshots.by_debugger(debugger, processes[0], folder, arguments.full, stall_seconds)
        summary = of_dumps([earlier, *_finish([later], f"; {_OR_FINAL}", environment)])
        write_summary(summary, False, arguments.format, environment)
    return int(len(dumps) < len(taken))


def _debugger() -> str:
    try:
        return find_cuda_gdb()
    except CudainfoError as error:
        raise SourceError(f"{str(error).rstrip('.')} ({_OR_FINAL}).") from None


def _finish(taken: list[Taken], remedy: str, environment: Environment) -> list[str]:
    """Returns the whole dumps, and says what became of the others."""
    from cudainfo.capture.snapshots import add_note_and_record

    dumps, failures = [], []
    for each in taken:
        if each.earlier:
            environment.notify(f"The earlier {each.dump} is now {os.path.basename(each.earlier)}.")
        if each.problem or not each.dump:
            failures.append(f"No whole dump of {whose(each.about)}: {each.problem}{remedy}.")
        else:
            dumps.append(each.dump)
            environment.notify(f"Wrote {each.dump}.")
            add_note_and_record(each, each.dump, environment.notify)
    if not dumps:
        raise SourceError("\n".join(failures))
    for failure in failures:
        environment.notify(failure)
    return dumps


_ON_SNAPSHOT = """\
It attaches cuda-gdb for a moment, since the driver's own dumps end a process's GPU work.
A process that was set to dump on a fault then no longer does, and may learn of a fault late.
The pid of a launcher stands for all the processes under it."""
COMMANDS = {
    "snapshot": Command(
        "Dump a running process, leave it running, and summarise the dump (from a shell).",
        (
            Option("--sample", "SECONDS", "dump it again that much later; say which warps made no progress", seconds),
            FULL,
            Option("--output", "DIR", "put the dump here, instead of in `cudainfo run`'s folder or the current one"),
            Option("--final", None, "have the driver write it, which needs no debugger and ends the process"),
            PATIENCE,
            REPORT_FORMAT,
        ),
        take_snapshot,
        "PID...",
        _ON_SNAPSHOT,
    )
}
