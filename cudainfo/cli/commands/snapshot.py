"""`cudainfo snapshot`."""

from __future__ import annotations

import gc
import os
import time
from argparse import Namespace
from contextlib import suppress
from typing import NamedTuple

import psutil

from cudainfo.capture import processes as running
from cudainfo.capture.attaching import dump_attached
from cudainfo.capture.dumping import PATIENCE, launchers_of, name_aside, paused, request_in_turn, wait_until_whole
from cudainfo.capture.records import keep_record
from cudainfo.cli.commands.run import made_folder, report
from cudainfo.cli.commands.summary import of_dumps, write_report
from cudainfo.cli.environment import Environment
from cudainfo.diagnosis.notes import NOTE_SUFFIX, read_note, stem, write_note
from cudainfo.diagnosis.summary.schema import Process
from cudainfo.errors import CudainfoError, SourceError, UsageError
from cudainfo.recorder.finding import record_of_process
from cudainfo.report.summary import text as story
from cudainfo.support.extension import find_cuda_gdb

_AFTERWARDS = (
    "WARNING: if the process was set to dump on a fault, as under `cudainfo run`, it no longer does, "
    "and may learn of a fault one synchronisation late; restart it before you rely on its results."
)
_OR_FINAL = "--final has the driver dump it instead, which ends it"


class _Taken(NamedTuple):
    about: Process
    record: str | None
    dump: str | None
    problem: str | None


def take_snapshot(arguments: Namespace, environment: Environment) -> int:
    if not arguments.operands or not all(word.isascii() and word.isdecimal() for word in arguments.operands):
        raise UsageError("Name the process by its pid, as in `cudainfo snapshot 4321`", "`nvidia-smi` lists them")
    if arguments.final and (arguments.sample is not None or arguments.full or arguments.output):
        raise UsageError("--final takes one dump, as the process's own variables say", "leave out the other options")
    gc.enable()
    pids, patience = list(map(int, arguments.operands)), arguments.patience or PATIENCE
    if arguments.final:
        taken = _by_driver(pids, patience)
    else:
        processes = list(dict.fromkeys(process for pid in pids for process in running.users_under(pid)))
        if arguments.sample is not None and len(processes) > 1:
            raise UsageError("--sample follows one process", f"name one of {', '.join(str(p.pid) for p in processes)}")
        taken = [_by_debugger(process, arguments, patience, environment) for process in processes]
    dumps = _finish(taken, environment)
    if not arguments.final:
        environment.notify(_AFTERWARDS)
    if arguments.sample is None:
        report(dumps, [each.about for each in taken], arguments.format, environment)
    else:
        time.sleep(arguments.sample)
        earlier = name_aside(dumps[0])
        later = _finish([_by_debugger(processes[0], arguments, patience, environment)], environment)
        summary = of_dumps([earlier, *later])
        write_report(summary, story.tell(summary), arguments.format, environment)
    return int(len(dumps) < len(taken))


def _by_debugger(process: psutil.Process, arguments: Namespace, patience: float, environment: Environment) -> _Taken:
    try:
        debugger = find_cuda_gdb()
    except CudainfoError as error:
        raise SourceError(f"{str(error).rstrip('.')} ({_OR_FINAL}).") from None
    path = running.dump_path(process, arguments.output and made_folder(arguments.output))
    about, aside = running.about(process), name_aside(path)
    problem = dump_attached(debugger, process.pid, path, arguments.full, patience)
    if os.path.exists(aside):
        environment.notify(f"The earlier {path} is now {os.path.basename(aside)}.")
    return _Taken(about, record_of_process(process.pid), path, problem and f"{problem}; {_OR_FINAL}")


def _by_driver(pids: list[int], patience: float) -> list[_Taken]:
    listeners = {found.pipe: found for pid in pids for found in running.listeners_under(pid)}.values()
    processes, targets = [each.process for each in listeners], [each.target() for each in listeners]
    abouts = list(map(running.about, processes))
    # Neither `cudainfo run`, which keeps the records, nor a shell's own job may be stopped.
    below = [member for pid in pids for member in running.tree_of(pid)[1:]]
    with paused(launchers_of(processes, below)):
        request_in_turn({target: listener.pipe for listener, target in zip(listeners, targets, strict=True)})
        wait_until_whole(targets, patience)
    return [_Taken(about, None, target.dump, target.problem) for about, target in zip(abouts, targets, strict=True)]


def _finish(taken: list[_Taken], environment: Environment) -> list[str]:
    """Gives each dump its note and its record, and returns the dumps."""
    dumps, failures = [], []
    for about, record, dump, problem in taken:
        if problem or not dump:
            failures.append(f"No whole dump of {story.whose(about)}: {problem}.")
            continue
        dumps.append(dump)
        environment.notify(f"Wrote {dump}.")
        if record:
            keep_record(record, dump, environment.notify)
        note = read_note(dump)
        if note is None or (note["pid"], note["started"]) != (about["pid"], about["started"]):
            with suppress(OSError):
                write_note(stem(dump) + NOTE_SUFFIX, about)
    if not dumps:
        raise SourceError("\n".join(failures))
    for failure in failures:
        environment.notify(failure)
    return dumps
