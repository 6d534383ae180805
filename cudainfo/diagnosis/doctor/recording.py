"""Checks that the recorder can be used, and that the current program has a record."""

from __future__ import annotations

import os

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.diagnosis.doctor.checks import Checks, Found, Lost
from cudainfo.diagnosis.doctor.machine import version_of
from cudainfo.model import Unavailable
from cudainfo.recorder import building, preloading

_RECORDING = "recording the allocations, arrays, textures, surfaces and queued grids of later programs"
_RECORDED = "this program's own allocations, its freed memory and its queued grids"


def recorder() -> Checks:
    """Builds the recorder if necessary, as starting a program would."""
    compiler = building.find_compiler()
    if isinstance(compiler, Unavailable):
        yield Found("compiler", None)
    else:
        version = version_of(compiler)
        yield Found("compiler", f"{version}, {compiler}" if isinstance(version, str) else compiler)
    variables = preloading.with_recorder(os.environ, lambda: "")
    if variables is None:
        yield Found("recorder", "off")
        yield Lost(_RECORDING, "recording is turned off", "`cudainfo record on`")
    elif isinstance(variables, Unavailable):
        yield Found("recorder", None)
        yield Lost.because(_RECORDING, variables)
    else:
        yield Found("recorder", f"on, {building.library()}")


def record(gpu: Snapshot) -> Checks:
    if isinstance(gpu.recorded, Unavailable):
        yield Found("record", None)
        yield Lost.because(_RECORDED, gpu.recorded)
        return
    yield Found("record", gpu.recorded.record.path)
    yield from (Lost("some allocations or launches", gap, None) for gap in gpu.recorded.gaps())
