"""`cudainfo doctor`."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from importlib.util import find_spec

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.api.sources import with_record
from cudainfo.cli.environment import Environment
from cudainfo.cli.options import CORE, RECORD, REPORT_FORMAT, Command
from cudainfo.cli.output import write_report
from cudainfo.diagnosis.doctor import debugger, machine, recording, state
from cudainfo.diagnosis.doctor.checks import Checks, Found, Lost, as_data
from cudainfo.diagnosis.doctor.dumps import ExaminedDump
from cudainfo.errors import SourceError, UsageError
from cudainfo.model import Unavailable, known
from cudainfo.recorder.finding import read_beside
from cudainfo.report.doctor import as_sections

_SHELL_PACKAGES = {
    "prompt_toolkit": "`tui`",
    "pygments": "`tui` and reports as HTML",
    "tabulate": "aligned tables of `help`",
    "tomlkit": "saved bookmarks",
    "psutil": "`run` and `snapshot`",
    "distributed": "`triage --scheduler`",
}


def run_doctor(arguments: Namespace, environment: Environment) -> None:
    paths = [*arguments.operands, *filter(None, [arguments.core])]
    if len(paths) > 1:
        raise UsageError("`cudainfo doctor` examines one dump", "name only one")
    if arguments.record is not None and not paths and environment.debugger is None:
        raise UsageError("`cudainfo doctor` examines a record together with its dump", "add --core FILE")
    checks = list(_setup_checks(environment))
    try:
        # One by one, so that a dump that cannot be used still leaves all that was found before.
        for check in _of_dump(paths[0], arguments.record) if paths else _of_stop(environment, arguments.record):
            checks.append(check)
    finally:
        data = as_data(checks)
        write_report(data, as_sections(data), arguments.format, environment)


def _setup_checks(environment: Environment) -> Checks:
    yield from machine.own_code()
    if environment.debugger:
        yield from environment.debugger.checks()
    else:
        yield Found("Python", f"{machine.python_version()}, {sys.executable}")
        yield from machine.packages(_SHELL_PACKAGES, "`pip install {}`")
        yield from machine.packages({"xdist": "`pytest --cudainfo`"}, "`pip install pytest-xdist`")
        yield from _stack_readers() if find_spec("psutil") else ()
        yield from debugger.debugger()
    yield from machine.driver()
    yield from machine.disassembler()
    yield from machine.demangler()
    yield from recording.recorder()
    yield from machine.folders()
    yield from machine.stored_files()


def _stack_readers() -> Checks:
    from cudainfo.capture.native_stacks import find_libdw
    from cudainfo.capture.python_stacks import find_py_spy

    for name, kind, found in (("py-spy", "Python", find_py_spy()), ("libdw", "native", find_libdw())):
        yield Found(name, known(found))
        if isinstance(found, Unavailable):
            yield Lost.because(f"{kind} stacks in `status` and in a hang's summary", found)


def _of_dump(path: str, record: str | None) -> Checks:
    yield Found("dump", path)
    source = ExaminedDump(os.path.expanduser(path))
    yield from source.checks()
    yield from _of_state(with_record(Snapshot(source, record=lambda: read_beside(path)), record))
    if damage := source.damage():
        yield Lost.because("parts of the dump", damage)


def _of_stop(environment: Environment, record: str | None) -> Checks:
    if environment.debugger is None:
        return
    try:
        gpu = environment.debugger.snapshot()
    except SourceError as error:
        yield Found("debugged program", f"not examined: {error}")
        return
    yield from _of_state(with_record(gpu, record))


def _of_state(gpu: Snapshot) -> Checks:
    yield from state.contents(gpu)
    yield from recording.record(gpu)
    yield from state.columns(gpu)


_ON_DOCTOR = """\
With a dump, or at a stop in cuda-gdb, it also lists the columns that are unavailable there.
The exit status is 0 whatever is missing, and 1 if the dump cannot be used."""
COMMANDS = {
    "doctor": Command(
        "List what was found, and for whatever is unavailable, why and what fixes it.",
        (CORE, RECORD, REPORT_FORMAT),
        run_doctor,
        "[DUMP]",
        _ON_DOCTOR,
    )
}
