"""Finds cuda-gdb from a shell, and runs the extension's checks inside it."""

from __future__ import annotations

import json

from cudainfo.diagnosis.doctor.checks import Checks, Found, Lost
from cudainfo.diagnosis.doctor.machine import version_of
from cudainfo.errors import CudainfoError
from cudainfo.model import Unavailable
from cudainfo.support import tools
from cudainfo.support.extension import INSTALL_CUDA_GDB, find_cuda_gdb, with_extension

_EXTENSION = "everything inside cuda-gdb: live programs, `watch` and freezing"
_INSTALL = f"{INSTALL_CUDA_GDB} gives one that works"
_TIMEOUT = 60
_RUN_CHECKS = "python from cudainfo.debugger.checkup import print_checks; print_checks()"


def debugger() -> Checks:
    try:
        program = find_cuda_gdb()
        command, environment = with_extension(program, ["-nx", "-batch", "-ex", _RUN_CHECKS])
    except CudainfoError as error:
        yield Found("cuda-gdb", None)
        yield Lost.because(_EXTENSION, error)
        return
    version = version_of(program, r"(?:(?<=cuda-gdb )|(?<=release ))[.\d]+")
    if isinstance(version, Unavailable):
        yield Found("cuda-gdb", program)
        yield Lost(_EXTENSION, version.reason, _INSTALL)
        return
    yield Found("cuda-gdb", f"{version}, {program}")
    lines = _output_lines(command, environment)
    answer = next((line for line in lines if line.startswith('{"kind": "doctor"')), None)
    if answer is None:
        message = next((line for line in lines if line.startswith("cudainfo ")), lines[-1])
        yield Found("cuda-gdb's Python", None)
        # The loader reports a failure as one line of the form "cause; remedy."
        yield Lost(_EXTENSION, message.partition("; ")[0].rstrip("."), _INSTALL)
        return
    inside = json.loads(answer)
    yield from (Found(name, value) for name, value in inside["found"].items() if name != "cuda-gdb")
    yield from (Lost(**each) for each in inside["unavailable"])


def _output_lines(command: list[str], environment: dict[str, str]) -> list[str]:
    result = tools.run(command, _TIMEOUT, environment, doing="Trying cuda-gdb")
    if isinstance(result, Unavailable):
        return [result.reason]
    text = result.stderr + result.stdout
    return text.strip().splitlines() or [f"{command[0]} printed nothing and exited with status {result.returncode}"]
