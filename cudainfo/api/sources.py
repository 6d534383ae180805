"""Opens what a Gpu reads: a dump, a record by itself, or a debugger's stop."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from typing import Any, NoReturn, Protocol, cast

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.dump import DumpSource
from cudainfo.errors import SourceError, Unavailable
from cudainfo.model import Control, Source
from cudainfo.recorder import finding


class Debugger(Protocol):
    control: Control

    def snapshot(self) -> Snapshot:
        """Of the current stop."""

    def reading(self) -> AbstractContextManager[None]:
        """Turns the debugger's errors into SourceError, and puts the focus back afterwards."""

    def address_of(self, expression: str) -> tuple[int, bool]:
        """Where it points in the selected frame, and whether that is in shared memory."""

    def let_run(self, seconds: float) -> float:
        """Returns how long the program ran, which is less if something else stopped it."""

    def require_runnable(self) -> None: ...


def open_dump(path: str) -> Snapshot:
    return Snapshot(DumpSource(path), record=lambda: finding.read_beside(path))


def with_record(gpu: Snapshot, name: str | None) -> Snapshot:
    """Unlike a record that lies beside a dump, one that is named raises SourceError if it cannot be used."""
    if name is None:
        return gpu
    from cudainfo.recorder.reading import read_record

    path = finding.record_of_process(int(name)) if name.isdecimal() and not os.path.exists(name) else name
    if path is None:
        remedy = "start it with `cudainfo run`, and let it use CUDA"
        raise SourceError(f"No process {name} of yours has a record", remedy)
    record = read_record(path)
    gpu = gpu.with_record(lambda: record)
    if isinstance(gpu.recorded, Unavailable):
        raise SourceError.because("", gpu.recorded)
    return gpu


class _NoDump:
    """A source that knows nothing of the GPU's state."""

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


def open_record(name: str) -> Snapshot:
    nothing = Snapshot(cast(Source, _NoDump()))
    nothing.set_focus(None)
    return with_record(nothing, name)
