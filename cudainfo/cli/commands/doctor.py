"""`cudainfo doctor`."""

from __future__ import annotations

import os
import sys
from argparse import Namespace

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cli.arguments import with_record, with_record_beside
from cudainfo.cli.commands.summary import write_report
from cudainfo.cli.environment import Environment
from cudainfo.diagnosis.doctor import debugger, machine, recording, state
from cudainfo.diagnosis.doctor.checks import Checks, Found, Lost, as_data
from cudainfo.diagnosis.doctor.dumps import ExaminedDump
from cudainfo.errors import SourceError, UsageError
from cudainfo.report.doctor import as_sections

_SHELL_PACKAGES = {
    **dict.fromkeys(("prompt_toolkit", "pygments"), "`tui`"),
    "tomlkit": "saved bookmarks",
    "psutil": "`run` and `snapshot`",
    "distributed": "`triage --scheduler`",
}


def run_doctor(arguments: Namespace, environment: Environment) -> None:
    paths = [*arguments.operands, *filter(None, [arguments.core])]
    if len(paths) > 1:
        raise UsageError("`cudainfo doctor` examines one dump", "name only one")
    if arguments.record is not None and not paths and environment.debugged is None:
        raise UsageError("`cudainfo doctor` examines a record together with its dump", "add --core FILE")
    checks = list(_surroundings(environment))
    try:
        # One by one, so that a dump that cannot be used still leaves all that was found before.
        for check in _of_dump(paths[0], arguments.record) if paths else _of_stop(environment, arguments.record):
            checks.append(check)
    finally:
        data = as_data(checks)
        write_report(data, as_sections(data), arguments.format, environment)


def _surroundings(environment: Environment) -> Checks:
    yield from machine.own_code()
    if environment.debugged:
        from cudainfo.debugger import checkup

        yield from checkup.checks()
    else:
        yield Found("Python", f"{machine.python_version()}, {sys.executable}")
        yield from machine.packages(_SHELL_PACKAGES, "`pip install {}`")
        yield from debugger.debugger()
    yield from machine.driver()
    yield from machine.disassembler()
    yield from machine.demangler()
    yield from recording.recorder()
    yield from machine.folders()
    yield from machine.stored_files()


def _of_dump(path: str, record: str | None) -> Checks:
    yield Found("dump", path)
    source = ExaminedDump(os.path.expanduser(path))
    yield from source.checks()
    yield from _of_state(with_record(with_record_beside(source, path), record))
    if damage := source.damage():
        yield Lost.because("parts of the dump", damage)


def _of_stop(environment: Environment, record: str | None) -> Checks:
    if environment.debugged is None:
        return
    try:
        gpu, _ = environment.current_stop()
    except SourceError as error:
        yield Found("debugged program", f"not examined: {error}")
        return
    yield from _of_state(with_record(gpu, record))


def _of_state(gpu: Snapshot) -> Checks:
    yield from state.contents(gpu)
    yield from recording.record(gpu)
    yield from state.columns(gpu)
