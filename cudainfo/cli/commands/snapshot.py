"""`cudainfo snapshot`."""

from __future__ import annotations

import gc
import os
import time
from argparse import Namespace
from typing import TYPE_CHECKING

from cudainfo.api.summaries import of_dumps, of_record
from cudainfo.cli.capturing import FULL, MOST_RECORDS, PATIENCE, made_folder, report, require_shell
from cudainfo.cli.environment import Environment
from cudainfo.cli.options import NO_SOURCE, REPORT_FORMAT, Command, Option, seconds
from cudainfo.cli.output import write_launches, write_summary
from cudainfo.errors import CudainfoError, SourceError, UsageError
from cudainfo.recorder.finding import record_of_process
from cudainfo.support.extension import find_cuda_gdb
from cudainfo.support.phrases import numbered

if TYPE_CHECKING:
    import psutil

    from cudainfo.capture.snapshots import Taken

_PROGRESS = "it is making progress (attaching freezes a process for seconds, and can kill it)"
_UNKNOWN_PROGRESS = "whose progress neither a record nor py-spy shows; that freezes it for seconds"
_LOST_FAULTS = "it dumps on a fault (after attaching it would leave no dump, and could learn of a fault late)"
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
        by_pipe = snapshots.listeners(pids)
        _refuse_if_harmful([target.process for target in by_pipe.values()], arguments, environment)
        taken = snapshots.by_driver(pids, by_pipe, stall_seconds)
        dumps = _finish(taken, "", environment)
    else:
        processes = snapshots.gpu_users(pids)
        if arguments.sample is not None and len(processes) > 1:
            raise UsageError("--sample follows one process", f"name one of {', '.join(str(p.pid) for p in processes)}")
        _refuse_if_harmful(processes, arguments, environment)
        debugger, folder = _debugger(), arguments.output and made_folder(arguments.output)[0]
        taken = [snapshots.by_debugger(debugger, each, folder, arguments.full, stall_seconds) for each in processes]
        dumps = _finish(taken, f"; {_OR_FINAL}", environment)
    is_whole = len(dumps) == len(taken)
    if arguments.sample is None or taken[0].has_ended:
        report(dumps, [each.about for each in taken], arguments.format, environment)
    else:
        time.sleep(arguments.sample)
        earlier = dumping.name_aside(dumps[0])
        taken = [snapshots.by_debugger(debugger, processes[0], folder, arguments.full, stall_seconds)]
        summary = of_dumps([earlier, *_finish(taken, f"; {_OR_FINAL}", environment)])
        write_summary(summary, False, arguments.format, environment)
    deaths = [each for each in taken if each.has_ended]
    for each in deaths:
        environment.notify(_death(each))
    return int(not is_whole or bool(deaths))


def _refuse_if_harmful(processes: list[psutil.Process], arguments: Namespace, environment: Environment) -> None:
    """Shows the records instead. With --force it only says what is lost, before anything is."""
    from cudainfo.capture import hazards
    from cudainfo.capture.hazards import Hazard
    from cudainfo.capture.processes import UNDER_MPS, is_mps_client
    from cudainfo.capture.snapshots import hosts_of
    from cudainfo.report.summary.launches import MOST_SHOWN

    if arguments.final:
        found = {process: [Hazard.MPS] for process in processes if is_mps_client(process)}
    else:
        every = hazards.hazards_of(processes)
        found = {process: some for process, some in every.items() if set(some) - {Hazard.UNKNOWN_PROGRESS}}
        if not found and (unknown := [process.pid for process, some in every.items() if some]):
            environment.notify(f"Attaching to {numbered('pid', unknown)}, {_UNKNOWN_PROGRESS}.")
    if not found:
        return
    texts = {Hazard.PROGRESS: _PROGRESS, Hazard.LOST_FAULTS: _LOST_FAULTS, Hazard.MPS: UNDER_MPS}
    reasons = " and ".join(text for hazard, text in texts.items() if any(hazard in some for some in found.values()))
    who = numbered("pid", [process.pid for process in found])
    if arguments.force:
        environment.notify(f"WARNING: {who} will be dumped, though {reasons}.")
        return
    recorded = [process for process in list(found)[:MOST_RECORDS] if record_of_process(process.pid)]
    for process, host in hosts_of(recorded).items():
        form = None if arguments.format == "html" else arguments.format
        write_launches(of_record(str(process.pid))._replace(host=host), MOST_SHOWN, form, environment)
    raise SourceError(f"Nothing is dumped, for the sake of {who}: {reasons}", "--force dumps it all the same")


def _death(taken: Taken) -> str:
    return f"The process has ended during the snapshot or just after it, likely because of it ({taken.about.label})."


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
            failures.append(f"No whole dump of {each.about.label}: {each.problem}{'' if each.has_ended else remedy}.")
        else:
            dumps.append(each.dump)
            environment.notify(f"Wrote {each.dump}.")
            add_note_and_record(each, each.dump, environment.notify)
    if not dumps:
        raise SourceError("\n".join([*failures, *(_death(each) for each in taken if each.has_ended)]))
    for failure in failures:
        environment.notify(failure)
    return dumps


_ON_SNAPSHOT = """\
It attaches cuda-gdb for a moment, since the driver's own dumps end a process's GPU work.
That harms a process that is making progress or dumps on a fault, so its record is shown instead.
The pid of a launcher stands for all the processes under it."""
COMMANDS = {
    "snapshot": Command(
        "Dump a running process, leave it running, and summarise the dump (from a shell).",
        (
            Option("--sample", "SECONDS", "dump it again that much later; say which warps made no progress", seconds),
            FULL,
            Option("--output", "DIR", "put the dump here, instead of in `cudainfo run`'s folder or the current one"),
            Option("--final", None, "have the driver write it, which needs no debugger and ends the process"),
            Option("--force", None, "dump it even where that can harm it"),
            PATIENCE,
            REPORT_FORMAT,
            NO_SOURCE,
        ),
        take_snapshot,
        "PID...",
        _ON_SNAPSHOT,
    )
}
