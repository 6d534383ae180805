"""Finds cuda-gdb from a shell, and has the extension report from inside it."""

from __future__ import annotations

import json
import subprocess

from cudainfo.cli.commands.gdb import find_cuda_gdb, with_extension
from cudainfo.diagnosis.doctor.checks import Checks, Found, Lost
from cudainfo.diagnosis.doctor.machine import version_of
from cudainfo.doctor.remedies import lost
from cudainfo.errors import CudainfoError
from cudainfo.model import Unavailable
from cudainfo.support import trust

_EXTENSION = "everything inside cuda-gdb: live programs, `watch` and freezing"
_INSTALL = "`conda install -c conda-forge cuda-gdb=13.1` gives one that works"
_SECONDS_AT_MOST = 60
_ASK = "python from cudainfo.debugger.checkup import print_checks; print_checks()"


def debugger() -> Checks:
    try:
        program = find_cuda_gdb()
        command, environment = with_extension(program, ["-nx", "-batch", "-ex", _ASK])
    except CudainfoError as error:
        yield Found("cuda-gdb", None)
        yield _no_extension(str(error))
        return
    version = version_of(program, r"(?:(?<=cuda-gdb )|(?<=release ))[.\d]+")
    if isinstance(version, Unavailable):
        yield Found("cuda-gdb", program)
        yield Lost(_EXTENSION, version.reason, _INSTALL)
        return
    yield Found("cuda-gdb", f"{version}, {program}")
    lines = _lines_of(command, environment)
    answer = next((line for line in lines if line.startswith('{"kind": "doctor"')), None)
    if answer is None:
        said = next((line for line in lines if line.startswith("cudainfo ")), lines[-1])
        yield Found("cuda-gdb's Python", None)
        yield _no_extension(said)
        return
    inside = json.loads(answer)
    yield from (Found(name, value) for name, value in inside["found"].items() if name != "cuda-gdb")
    yield from (Lost(**each) for each in inside["unavailable"])


def _no_extension(sentence: str) -> Lost:
    loss = lost(_EXTENSION, sentence.rstrip("."))
    return loss if trust.VARIABLE in sentence else loss._replace(fix="; ".join(filter(None, (loss.fix, _INSTALL))))


def _lines_of(command: list[str], environment: dict[str, str]) -> list[str]:
    try:
        result = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS_AT_MOST
        )
    except subprocess.TimeoutExpired:
        return [f"{command[0]} does not answer in {_SECONDS_AT_MOST} s"]
    text = (result.stderr + result.stdout).decode(errors="replace")
    return text.strip().splitlines() or [f"{command[0]} says nothing, and ends with status {result.returncode}"]
