"""`cudainfo run`."""

from __future__ import annotations

import gc
import os
import re
import select
import shutil
import signal
import sys
import time
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import TYPE_CHECKING

from cudainfo.cli.capturing import FULL, MOST_RECORDS, PATIENCE, made_folder, report, require_shell
from cudainfo.cli.checks import GUARD, IGNORE, NAN, require_usable
from cudainfo.cli.environment import Environment
from cudainfo.cli.options import NO_SOURCE, REPORT_FORMAT, Command, Option, seconds
from cudainfo.cli.output import write_launches, write_report
from cudainfo.diagnosis.summary.findings import is_without_fault
from cudainfo.errors import CudainfoError, UsageError
from cudainfo.model.checks import Coverage, RunChecks
from cudainfo.support.extension import find_cuda_gdb

if TYPE_CHECKING:
    from cudainfo.capture.alerts import AlertSettings
    from cudainfo.capture.supervisor import RunResult
    from cudainfo.model.status import JobStatus

_STANDARD_ERROR, _NOTICE_SECONDS = 2, 0.5
_FOUND = 1
_DUMP_SIGNALS = (
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM, signal.SIGHUP, signal.SIGINT),
    *(signal.SIGQUIT, signal.SIGURG, signal.SIGXCPU),
)


def run_program(arguments: Namespace, environment: Environment) -> int:
    require_shell("run", "type `run` for the debugged program", environment)
    if not arguments.operands:
        raise UsageError("No command is named", "put it after two dashes, as in `cudainfo run -- python train.py`")
    _require_usable_triggers(arguments)
    checks = _checks(arguments)
    # These need psutil, which cuda-gdb's Python cannot load.
    from cudainfo.capture.dumping import STALL_SECONDS
    from cudainfo.capture.folder import RunFolder
    from cudainfo.capture.records import Recording
    from cudainfo.capture.supervisor import KEPT, Settings, Supervisor
    from cudainfo.capture.triggers import Limits

    gc.enable()
    shown, (path, is_new) = _folder(arguments.output)
    recording = (
        Recording.OFF if arguments.no_record else Recording.WITHOUT_STACKS if arguments.no_stacks else Recording.WHOLE
    )
    settings = Settings(
        arguments.full,
        recording,
        arguments.patience or STALL_SECONDS,
        bool(arguments.output),
        Limits(arguments.timeout, arguments.stall, arguments.kernel_timeout, arguments.dump_on),
        KEPT if arguments.keep is None else arguments.keep,
        checks,
        _alerts(arguments, environment),
    )
    notices = _Notices(environment)
    supervisor = Supervisor(RunFolder(path, is_new), settings, notices.give, find_cuda_gdb)
    with supervisor.running(arguments.operands) as ending:
        notices.flush()
        has_finding = checks.are_on and _has_finding(ending)
        # A launcher or a test runner may succeed although one of its processes was stopped.
        if has_finding and not ending.status:
            ending = ending._replace(status=_FOUND)
        _report(ending, has_finding, shown, arguments.format, environment)
    if ending.was_interrupted:
        # A shell ends its loop only if the command died of the signal.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return ending.status


def _require_usable_triggers(arguments: Namespace) -> None:
    has_trigger = arguments.timeout or arguments.stall or arguments.kernel_timeout or arguments.dump_on
    for flag in ("--stall", "--kernel-timeout", "--keep-running", "--on-hang"):
        if getattr(arguments, flag[2:].replace("-", "_")):
            if arguments.no_record:
                raise UsageError(f"{flag} needs the launches in the record", "leave out --no-record")
            if not has_trigger:
                raise UsageError(f"{flag} needs a trigger", "add --kernel-timeout, --stall, --timeout or --dump-on")
    if arguments.on_hang is not None and not arguments.on_hang.strip():
        raise UsageError("--on-hang is given no command", "name one, as in --on-hang ./alert.sh")


def _alerts(arguments: Namespace, environment: Environment) -> AlertSettings | None:
    from cudainfo.capture.alerts import AlertSettings

    form = None if arguments.format == "text" else arguments.format

    def render(status: JobStatus, trigger: str) -> str:
        from cudainfo.cli.commands.status import write_status
        from cudainfo.query import View

        parts: list[str] = []
        to_file = Environment(parts.append, lambda line: parts.append(f"{line}\n"), False, None, False)
        write_status(status, View(), False, form, to_file._replace(quotes_source=environment.quotes_source), trigger)
        return "".join(parts)

    suffix = {None: "txt", "markdown": "md"}.get(form, form or "")
    is_wanted = arguments.keep_running or arguments.on_hang
    return AlertSettings(arguments.keep_running, arguments.on_hang, suffix, render) if is_wanted else None


def _checks(arguments: Namespace) -> RunChecks:
    checks = RunChecks(arguments.guard, arguments.nan, tuple(arguments.ignore or ()))
    for option, mode in ((GUARD, checks.guard), (NAN, checks.nan)):
        if mode and arguments.no_record:
            raise UsageError(f"{option.flag} needs the record", "leave out --no-record")
        if mode and (word := arguments.operands[0]) in option.choices and not shutil.which(word):
            raise UsageError(f"{word!r} is no program", f"write {option.flag}={word}")
    if checks.nan and arguments.no_stacks:
        raise UsageError("--nan tells operations apart by their stacks", "leave out --no-stacks")
    require_usable(checks)
    return checks


def _has_finding(ending: RunResult) -> bool:
    return not all(map(is_without_fault, ending.dumps)) or any(each.was_stopped for each in ending.records.values())


def _folder(named: str | None) -> tuple[str, tuple[str, bool]]:
    """A default one is this run's alone, though a run in another container may have the same pid."""
    if named:
        return named, made_folder(named)
    start = time.strftime(f"cudainfo-%Y%m%d-%H%M%S-{os.getpid()}")
    names = (f"{start}-{number}" if number > 1 else start for number in count(1))
    return next((name, made) for name in names if (made := made_folder(name))[1])


class _Notices:
    """A full pipe or a stopped terminal must not keep the supervisor from its work, so notices can wait."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._waiting: list[str] = []

    def give(self, line: str) -> None:
        self._waiting.append(line)
        if select.select([], [_STANDARD_ERROR], [], _NOTICE_SECONDS)[1]:
            self.flush()

    def flush(self) -> None:
        while self._waiting:
            _notify(self._waiting.pop(0), self._environment)


def _notify(line: str, environment: Environment) -> None:
    environment.notify(f"cudainfo: {line}")


def _report(ending: RunResult, has_finding: bool, folder: str, form: str | None, environment: Environment) -> None:
    """Whatever becomes of the report, the exit status is the command's."""

    def shown(path: str) -> str:
        """A record that could not be written to the folder lies elsewhere."""
        return inside if os.path.exists(inside := _inside(folder, path)) else path

    dumps = list(map(shown, ending.dumps))
    records = {shown(path): each for path, each in ending.records.items()}
    ranks = [path for path, each in records.items() if each.uses_nccl]
    lost = [path for path, each in records.items() if each.was_stopped]
    failed = [
        path for path, each in records.items() if each.has_unchecked_call or (ending.status and each.has_failed_call)
    ]
    notes = ending.notes if ending.was_triggered else []
    for line in _outcome(ending, folder):
        _notify(line, environment)
    parts: list[Callable[[], None]] = []
    # What `cudainfo snapshot` took of a program that went on to end well has been summarised already.
    if dumps and (ending.status or not all(map(is_without_fault, dumps))):
        # The program's last line may be unfinished.
        parts += partial(environment.write, "\n"), partial(report, dumps, notes, form, environment, ranks)
    elif ranks and ending.status and not ending.was_cancelled and form != "json":
        # Under srun, the other ranks' records lie elsewhere.
        parts.append(partial(report, [], notes, form, environment, ranks))
    # A program that ended well keeps its standard output to itself.
    aside = environment._replace(write=partial(print, end="", file=sys.stderr), colour=False)
    if lost or (records and (ending.status or failed) and not ending.was_cancelled):
        output = environment if ending.status or lost or dumps or form else aside
        notable = list(dict.fromkeys([*failed, *lost]))
        parts.append(partial(_report_launches, ending, list(records), notable, form, output))
    if ending.coverage.checks.are_on and not has_finding:
        is_document = form not in (None, "html")
        parts.append(
            partial(
                _report_coverage, ending.coverage, form if is_document else None, environment if is_document else aside
            )
        )
    for part in parts:
        try:
            part()
        except CudainfoError as error:
            _notify(str(error), environment)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def _outcome(ending: RunResult, folder: str) -> Iterator[str]:
    if ending.dumps:
        yield f"The dumps are in {folder}."
    elif ending.was_triggered and not ending.records:
        yield "No process left a dump. One that has not begun to use CUDA cannot, and hangs on the host."
    elif ending.status and not ending.was_triggered:
        yield f"The command ended with status {ending.status} and left no GPU dump."
    kept = [each for path, each in ending.records.items() if os.path.exists(_inside(folder, path))]
    has_failed = ending.status or ending.was_cancelled or any(each.is_finding for each in kept)
    if kept and has_failed and not ending.dumps:
        what = "ranks' calls to NCCL" if any(each.uses_nccl for each in kept) else "launches"
        what = "records" if any(each.has_failed_call or each.has_overrun for each in kept) else what
        yield f"The {what} are in {folder}."


def _inside(folder: str, path: str) -> str:
    return os.path.join(os.path.expanduser(folder), os.path.basename(path))


def _report_launches(
    ending: RunResult, records: list[str], notable: list[str], form: str | None, environment: Environment
) -> None:
    """Beside other processes' dumps, only a failed call or a lost dump matters. An ordinary end gets one launch."""
    from cudainfo.api.summaries import of_record
    from cudainfo.report.summary.launches import MOST_SHOWN

    is_sudden = bool(notable) or ending.was_triggered or ending.status > 128
    # Of many short processes, the last is the likeliest to have failed.
    others = [] if ending.dumps and not ending.was_triggered else records[::-1]
    for path in (notable or others)[:MOST_RECORDS]:
        found = of_record(path)
        # A launcher such as torchrun has a record too, with nothing in it.
        adds_nothing = ending.dumps and not notable and not found.last_launch
        if found.launches or (is_sudden and not adds_nothing):
            environment.write("\n")
            write_launches(found, MOST_SHOWN if is_sudden else 1, None if form == "html" else form, environment)
            if form == "html":
                from cudainfo.cli.html_pages import save_launches

                save_launches(found, environment)


def _report_coverage(coverage: Coverage, form: str | None, environment: Environment) -> None:
    from cudainfo.model.summary.host import without_source
    from cudainfo.report.coverage import as_json, as_sections

    coverage = coverage if environment.quotes_source else without_source(coverage)
    write_report(as_json(coverage), as_sections(coverage), form, environment)


def _size(text: str) -> int:
    if not (parts := re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([kmgt])i?)?b?", text.strip().lower())):
        raise ArgumentTypeError(f"{text!r} is not a size such as 500K, 64M or 1.5G")
    return int(float(parts[1]) * (1 << 10 * " kmgt".index(parts[2] or " ")))


def _signal(text: str) -> signal.Signals:
    by_name = {name: each for each in _DUMP_SIGNALS for name in (each.name, each.name[3:], str(each.value))}
    if text.upper() not in by_name:
        raise ArgumentTypeError(f"{text!r} is not one of {', '.join(each.name[3:] for each in _DUMP_SIGNALS)}")
    return by_name[text.upper()]


_ON_RUN = """\
  cudainfo run --stall 5m -- torchrun --nproc-per-node 8 train.py

Options go before the command. The exit status is the command's, or 124 if cudainfo ended it.
On a cluster, put it inside srun or mpirun, with the same --output for every task."""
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
            Option("--kernel-timeout", "TIME", "do so when one launch has been running for this long", seconds),
            Option(
                "--dump-on",
                "SIGNAL",
                "do so on this signal, such as USR1",
                _signal,
                choices=tuple(each.name[3:] for each in _DUMP_SIGNALS),
            ),
            Option("--keep-running", None, "on any of those, write the job's status instead, and leave it alone"),
            Option("--on-hang", "COMMAND", "on any of those, run this in a shell with the path of the job's status"),
            GUARD,
            NAN,
            IGNORE,
            FULL,
            Option(
                "--keep",
                "SIZE",
                "keep this much of the memory that the kernel uses, such as 1G or 0 (default 64M)",
                _size,
            ),
            Option("--no-record", None, "do not record the program's allocations and launches"),
            Option("--no-stacks", None, "record them without the host's stacks"),
            Option("--output", "DIR", "put the dumps here, instead of in a new folder cudainfo-DATE-TIME-PID"),
            PATIENCE,
            REPORT_FORMAT,
            NO_SOURCE,
        ),
        run_program,
        "[--] COMMAND...",
        _ON_RUN,
        takes_command_line=True,
    )
}
