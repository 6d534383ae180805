"""`cudainfo record`, and the option --record."""

from __future__ import annotations

import os
from argparse import Namespace
from typing import Any, NoReturn, cast

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cli.environment import Environment
from cudainfo.dump import DumpSource
from cudainfo.errors import SourceError, UsageError
from cudainfo.model import Source, Unavailable
from cudainfo.recorder import finding, switch
from cudainfo.recorder.reading import read_record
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
        if not action and environment.debugged:
            said += _whereabouts(environment)
    environment.write(printable(said) + "\n")


def _whereabouts(environment: Environment) -> str:
    try:
        recorded = environment.current_stop()[0].recorded
    except SourceError:
        return ""
    if isinstance(recorded, Unavailable):
        return f" This one has no record, because {recorded.reason}."
    return f" This one's record is {recorded.record.path}"


def _save(dump: str, environment: Environment) -> str:
    if environment.debugged is None:
        raise UsageError("`cudainfo record save` is for cuda-gdb", "`cudainfo run` keeps the records by itself")
    recorded = environment.current_stop()[0].recorded
    if isinstance(recorded, Unavailable):
        raise SourceError(f"There is nothing to save, because {recorded.reason}.")
    if not os.path.isfile(os.path.expanduser(dump)):
        raise SourceError(f"There is no dump {dump}", f"write it first, with `gcore --no-cpu --cuda-core-file {dump}`")
    source = DumpSource(dump)
    with_named_record(Snapshot(source), recorded.record.path)
    return f"Wrote {finding.keep_beside(recorded.record.path, dump, source.taken_at())}."


def with_named_record(gpu: Snapshot, name: str) -> Snapshot:
    """One that was asked for by name must be of use."""
    path: str | None = name
    if name.isdecimal() and not os.path.exists(name):
        path = finding.record_of_process(int(name))
    if path is None:
        raise SourceError(
            f"No process {name} of yours has a record", "start it with `cudainfo run`, and let it use CUDA"
        )
    record = read_record(path)
    gpu = gpu.with_record(lambda: record)
    if isinstance(gpu.recorded, Unavailable):
        raise SourceError(f"{gpu.recorded.reason}.")
    return gpu


class _NoDump:
    """Stands for the state of the GPU, of which nothing is known."""

    def caveats(self) -> list[str]:
        return ["With no dump, this is the record's latest state, and lacks the modules' variables."]

    def modules(self) -> tuple[()]:
        return ()

    def taken_at(self) -> None:
        return None

    def __getattr__(self, _name: str) -> Any:
        def refuse(*_arguments: object) -> NoReturn:
            raise SourceError("A record alone does not tell that", "add --core FILE")

        return refuse


def of_record_alone(name: str) -> Snapshot:
    nothing = Snapshot(cast(Source, _NoDump()))
    nothing.set_focus(None)
    return with_named_record(nothing, name)
