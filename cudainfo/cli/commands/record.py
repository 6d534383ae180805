"""`cudainfo record`."""

from __future__ import annotations

import os
from argparse import Namespace

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.api.sources import with_record
from cudainfo.cli.environment import Debugger, Environment
from cudainfo.cli.options import Command
from cudainfo.dump import DumpSource
from cudainfo.dump.files import is_complete, looks_like_dump
from cudainfo.errors import SourceError, UsageError
from cudainfo.model import Unavailable
from cudainfo.recorder import finding, switch
from cudainfo.report.cells import printable


def run_record(arguments: Namespace, environment: Environment) -> None:
    action, *rest = arguments.operands or [None]
    if action == "save" and rest:
        said = _save(" ".join(rest).strip("'\""), environment)
    elif rest or action not in (None, "on", "off"):
        raise UsageError("`cudainfo record` takes on, off, or save and a dump's name", "see `cudainfo help record`")
    else:
        if action:
            switch.turn(action == "on")
        said = f"Programs started from now on are {'' if switch.is_on() else 'not '}recorded."
        if not action and environment.debugger:
            said += _record_in_use(environment.debugger)
    environment.write(printable(said) + "\n")


def _record_in_use(debugger: Debugger) -> str:
    try:
        recorded = debugger.snapshot().recorded
    except SourceError:
        return ""
    if isinstance(recorded, Unavailable):
        return f" This one has no record, because {recorded.reason}."
    return f" This one's record is {recorded.record.path}"


def _save(dump: str, environment: Environment) -> str:
    if environment.debugger is None:
        raise UsageError("`cudainfo record save` is for cuda-gdb", "`cudainfo run` keeps the records by itself")
    recorded = environment.debugger.snapshot().recorded
    if isinstance(recorded, Unavailable):
        raise SourceError(f"There is nothing to save, because {recorded.reason}.")
    if not os.path.isfile(os.path.expanduser(dump)):
        raise SourceError(f"There is no dump {dump}", f"write it first, with `gcore --no-cpu --cuda-core-file {dump}`")
    if looks_like_dump(os.path.expanduser(dump)) and not is_complete(os.path.expanduser(dump)):
        remedy = "see the error that it printed, and write the dump again"
        raise SourceError(f"gcore did not finish {dump}, so there is no dump to keep the record with", remedy)
    source = DumpSource(dump)
    with_record(Snapshot(source), recorded.record.path)
    return f"Wrote {finding.keep_beside(recorded.record.path, dump, source.taken_at())}."


_ON_RECORD = """\
  cudainfo record              say whether programs are recorded, and where the debugged one's record is
  cudainfo record on|off       for every later program, in cuda-gdb and under `cudainfo run`
  cudainfo record save DUMP    in cuda-gdb: keep the record beside a dump that gcore has just written"""
COMMANDS = {
    "record": Command(
        "Turn the recording of allocations and launches on or off, or keep a record with a dump.",
        (),
        run_record,
        "[on|off|save DUMP]",
        _ON_RECORD,
        ("on", "off", "save"),
    )
}
