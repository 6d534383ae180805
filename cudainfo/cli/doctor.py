"""`cudainfo doctor`."""

from __future__ import annotations

import os
import sys
from argparse import Namespace

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cli.environment import Environment
from cudainfo.cli.summary import write_report
from cudainfo.doctor import machine, outside, state
from cudainfo.doctor.dumps import ExaminedDump
from cudainfo.doctor.report import Checks, Found, as_data, as_sections
from cudainfo.errors import SourceError, UsageError

_SHELL_PACKAGES = {
    **dict.fromkeys(("prompt_toolkit", "pygments"), "`tui`"),
    "tomlkit": "saved bookmarks",
    "psutil": "`run` and `snapshot`",
    "distributed": "`triage --scheduler`",
}


def run_doctor(arguments: Namespace, environment: Environment) -> None:
    paths = [*arguments.operands, *filter(None, [arguments.core])]
    if len(paths) > 1:
        raise UsageError("`cudainfo doctor` examines one dump; name only one.")
    checks = list(_surroundings(environment))
    try:
        # One by one, so that a dump that cannot be used still leaves all that was found before.
        for check in _of_dump(os.path.expanduser(paths[0])) if paths else _of_stop(environment):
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
        yield from outside.debugger()
    for check in (machine.driver, machine.disassembler, machine.demangler, machine.folders, machine.stored_files):
        yield from check()


def _of_dump(path: str) -> Checks:
    yield Found("dump", path)
    source = ExaminedDump(path)
    yield from source.checks()
    gpu = Snapshot(source)
    yield from state.contents(gpu)
    yield from state.columns(gpu)


def _of_stop(environment: Environment) -> Checks:
    if environment.debugged is None:
        return
    try:
        gpu, _ = environment.current_stop()
    except SourceError as error:
        yield Found("debugged program", f"not examined: {error}")
        return
    yield from state.contents(gpu)
    yield from state.columns(gpu)
