"""Supervises one worker, as `cudainfo run` would. xdist starts this in the place of the worker's Python.

Standard input and output are xdist's channel. So xdist learns of a worker's end only once its files are complete.
"""

from __future__ import annotations

import json
import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from cudainfo.capture.dumping import STALL_SECONDS
from cudainfo.capture.folder import RunFolder
from cudainfo.capture.records import Recording
from cudainfo.capture.supervisor import Settings, Supervisor
from cudainfo.capture.triggers import Limits
from cudainfo.errors import CudainfoError
from cudainfo.model.checks import Coverage, RunChecks
from cudainfo.support import codec
from cudainfo.support.extension import find_cuda_gdb
from cudainfo.support.files import write_atomically


class Task(NamedTuple):
    folder: str
    """New, and this worker's alone."""
    scratch: str
    """The start of the paths by which the controller is told things."""
    checks: RunChecks
    is_full: bool
    kernel_timeout: float | None

    @property
    def log(self) -> str:
        return f"{self.scratch}.log"

    @property
    def collected(self) -> str:
        """A file that the worker makes once it has collected the tests."""
        return f"{self.scratch}.collected"

    def command(self, python: str | None) -> str:
        paths = list(map(os.path.abspath, sys.path))
        code = f"import sys; sys.path[:] = {paths!a}; from {__name__} import main; sys.exit(main(*sys.argv[1:]))"
        start = shlex.join([sys.executable, "-I", "-c", code, json.dumps(codec.encode(self))])
        return f"{start} {python or shlex.quote(sys.executable)}"

    def ending(self) -> Ending | None:
        """None if the supervisor was killed."""
        with suppress(OSError), open(f"{self.scratch}.json") as file:
            return codec.decode(Ending, json.load(file))
        return None


class Ending(NamedTuple):
    status: int
    has_timed_out: bool
    coverage: Coverage
    with_failed_calls: Sequence[str]
    """The records with a call that failed unchecked."""


def main(encoded: str, *command: str) -> int:
    task = codec.decode(Task, json.loads(encoded))
    limits = Limits(kernel_timeout=task.kernel_timeout)
    settings = Settings(task.is_full, Recording.WHOLE, STALL_SECONDS, False, limits, checks=task.checks)

    def notify(line: str) -> None:
        with suppress(OSError), open(task.log, "a") as log:
            print(f"cudainfo: {line}", file=log)

    try:
        with Supervisor(RunFolder(task.folder, True), settings, notify, find_cuda_gdb).running(command) as result:
            failed = [path for path, each in result.records.items() if each.has_unchecked_call]
            ending = Ending(result.status, result.was_triggered, result.coverage, failed)
            with suppress(OSError):
                write_atomically(f"{task.scratch}.json", json.dumps(codec.encode(ending)).encode())
    except CudainfoError as error:
        print(error, file=sys.stderr)
        return error.exit_status
    return result.status
