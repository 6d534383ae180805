"""`cudainfo race`."""

from __future__ import annotations

import gc
import os
import signal
import time
from argparse import Namespace
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from cudainfo.cli.environment import Environment
from cudainfo.cli.options import REPORT_FORMAT, Command, Option, count, positive, seconds
from cudainfo.cli.output import write_report
from cudainfo.errors import CudainfoError, SourceError, Unavailable, UsageError
from cudainfo.support.ending import ENDING_SIGNALS, not_ignored
from cudainfo.support.extension import find_cuda_gdb
from cudainfo.support.files import path_to_write
from cudainfo.support.phrases import counted, spell
from cudainfo.support.progress import ProgressLine

if TYPE_CHECKING:
    from cudainfo.race.findings import Findings, Reproducer
    from cudainfo.race.invocation import Invocation
    from cudainfo.race.replay_files import SavedRace

FOUND_RACE = 3
_BUDGET = 120
_NOT_FOR_REPLAY = ("kernel", "launch", "budget", "seed", "output", "format")


def race(arguments: Namespace, environment: Environment) -> int:
    gc.enable()
    if arguments.replay is not None:
        if arguments.operands or any(getattr(arguments, name) is not None for name in _NOT_FOR_REPLAY):
            raise UsageError("--replay takes the command and the kernel from its file", "give nothing else")
        _replay(arguments.replay, environment)
        return 0
    if environment.debugger is not None:
        raise UsageError("The search of `cudainfo race` starts its own debuggers", "run it from a shell")
    if not arguments.operands:
        raise UsageError("No command is named", "put it after two dashes, as in `cudainfo race -- ./program`")
    return _search(arguments, environment)


def _require_gpu() -> None:
    from cudainfo.diagnosis.doctor.machine import loaded_driver

    if loaded_driver() is None:
        raise CudainfoError(
            "`cudainfo race` runs the program, and no NVIDIA driver is loaded here", "use a machine with a GPU"
        )


def _search(arguments: Namespace, environment: Environment) -> int:
    from cudainfo.race.campaign import Campaign
    from cudainfo.race.findings import Findings
    from cudainfo.race.invocation import Invocation
    from cudainfo.race.runner import ProgramRunner
    from cudainfo.report import races

    invocation = Invocation.of(arguments.operands)
    _require_gpu()
    debugger, folder = find_cuda_gdb(), _folder(arguments.output)
    findings, budget, began = Findings([], arguments.seed or 0), arguments.budget or _BUDGET, time.monotonic()
    status, announced = 0, set()

    def interrupt(number: int, _frame: object) -> None:
        nonlocal status
        status = 128 + number
        raise KeyboardInterrupt

    def show_progress() -> None:
        for kernel, race in findings.races:
            if (key := (kernel.name, race.lines)) not in announced:
                announced.add(key)
                progress.erase()
                environment.notify(races.notice(kernel, race))
        found = f"{counted(findings.trials, 'trial')}, {counted(len(findings.races), 'race')}"
        progress.update(f"Run {runner.runs} of the program, {time.monotonic() - began:.0f} of {budget:g} s: {found}")

    runner = ProgramRunner(invocation, debugger, show_progress)
    handlers = {each: signal.signal(each, interrupt) for each in not_ignored(ENDING_SIGNALS)}
    try:
        with suppress(KeyboardInterrupt), closing(runner), ProgressLine(environment.notify, 0) as progress:
            Campaign(runner, findings, budget).run(arguments.kernel or (), arguments.launch or 1)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if invocation.input is None and _has_unread_input():
            environment.notify("The program got no input, since a pipe cannot be read in each run; use `< FILE`.")
    if not any(kernel.plan for kernel in findings.kernels):
        if status:
            return status
        raise _nothing_searched(findings)
    files, spent = _save(findings, invocation, folder, environment), (runner.runs, time.monotonic() - began)
    document = races.document(findings, arguments.operands, files, *spent)
    write_report(document, races.sections(findings, files, *spent), arguments.format, environment)
    return status or (FOUND_RACE if findings.races else 0)


def _folder(typed: str | None) -> Path:
    """The folder for race files. One that is named is checked now, before the budget is spent."""
    import tempfile

    folder = path_to_write(typed or "")
    if typed:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            cause = f"The races cannot be saved in {folder} ({error.strerror})"
            raise CudainfoError(cause, "name another folder in --output") from None
    return folder


def _has_unread_input() -> bool:
    import fcntl
    import termios

    with suppress(OSError):
        return not os.isatty(0) and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    return False


def _nothing_searched(findings: Findings) -> CudainfoError:
    """Names the first kernel whose search failed, or else the first that was left out."""
    from cudainfo.cubin.names import short_name

    kernel, others = min(findings.kernels, key=lambda kernel: kernel.why_ended is None), len(findings.kernels) - 1
    why = kernel.why_ended or kernel.left_out
    assert why
    cause = f"{short_name(kernel.name)} {'could not be searched' if kernel.why_ended else 'is left out'}"
    opening = f"None of the {others + 1:,} kernels was searched:" if others else "The kernel"
    return SourceError(f"{opening} {cause}, because {why.cause}", why.remedy or "CUDAINFO_LOG=debug shows the runs")


def _save(findings: Findings, invocation: Invocation, folder: Path, environment: Environment) -> dict[Reproducer, str]:
    from cudainfo.race.replay_files import SavedRace, save

    files = {}
    try:
        digest = invocation.digest() if findings.races else ""
        for reproducer in (kernel.reproducer(found) for kernel, found in findings.races):
            files[reproducer] = str(save(SavedRace(invocation, digest, reproducer), folder))
    except OSError as error:
        environment.notify(f"The races are not saved ({error.strerror}); name another folder in --output.")
    return files


def _replay(path: str, environment: Environment) -> None:
    from cudainfo.race.replay_files import load

    saved = load(path)
    try:
        is_rebuilt = saved.invocation.digest() != saved.program_digest
        for needed in filter(None, (saved.invocation.directory, saved.invocation.input)):
            os.stat(needed)
    except OSError as error:
        remedy = f"put it back, or correct the paths in {path}"
        raise CudainfoError(f"The race needs {error.filename} ({error.strerror})", remedy) from None
    if environment.debugger is None:
        from cudainfo.cli.commands.gdb import run_gdb

        _require_gpu()
        # As the prompt reads it, which is not as a shell does.
        quoted = path.replace('"', '\\"')
        return run_gdb(["-q", "-ex", f'cudainfo race --replay "{quoted}"'])
    if is_rebuilt:
        environment.notify(f"{saved.invocation.command[0]} has been rebuilt since the race was found.")
    return _hold_again(saved, environment)


def _hold_again(saved: SavedRace, environment: Environment) -> None:
    from cudainfo.race.agent import NOT_LAUNCHED, repeat
    from cudainfo.report.races import place

    debugger = environment.debugger
    assert debugger
    with debugger.reading():
        debuggee = debugger.debuggee(saved.invocation, None)
        try:
            if (found := repeat(debuggee, saved.reproducer)) is NOT_LAUNCHED:
                environment.notify(
                    "The program ended before that launch ran, so it starts again with blocking launches."
                )
                with debuggee.blocking_launches():
                    found = repeat(debuggee, saved.reproducer)
        except SourceError as error:
            found = Unavailable.because_of(error)
        finally:
            debuggee.watch(())
    if isinstance(found, Unavailable):
        raise SourceError(f"The race is not replayed, because {found.cause}", found.remedy or "search again")
    (_, launch, held), freezer = found, debugger.freezer()
    freezer.holds().set_frozen([launch.key(each.hold.warp) for each in held], True)
    freezer.holds_changed()
    warps = launch.warps()
    for hold, pc in held:
        warp, instruction = warps[hold.warp], launch.program.text[pc]
        environment.write(f"Froze {warp.key.label} at {place(launch.line((pc,)))}, before {instruction}\n")
        environment.write(f"  cudainfo thaw --block {spell(hold.warp.block)[1:-1]} --warp {warp.index}\n")
    environment.write("Thaw one and `continue` to let it go first; `cudainfo thaw --all` lets both go.\n")
    first = warps[held[0].hold.warp]
    debugger.control.set_focus(first.raw.focus_on(held[0].hold.lane))


_ON_RACE = """\
  cudainfo race -- ./program 1024
  cudainfo race --replay race-1.json

Options go before the command, which is run several times. The exit status is 3 for a race and 0 for none found.
Each run reads the file that is redirected with <, or else nothing. nvcc needs -lineinfo or -G to give source lines."""
COMMANDS = {
    "race": Command(
        "Find data races by holding warps, or replay one in cuda-gdb.",
        (
            Option("--kernel", "NAME", "search this kernel, even a library's; may be repeated", is_repeatable=True),
            Option("--launch", "N", "search each kernel's Nth launch, instead of its first", positive),
            Option("--budget", "TIME", "end after this long, such as 90 or 10m (default 2m)", seconds),
            Option("--seed", "N", "choose other blocks and warps", count),
            Option("--output", "DIR", "save the races here, instead of in the current folder"),
            Option("--replay", "FILE", "start cuda-gdb with the two threads of a saved race frozen"),
            REPORT_FORMAT,
        ),
        race,
        "[--] COMMAND...",
        _ON_RACE,
        takes_command_line=True,
    )
}
