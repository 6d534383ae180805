"""Runs a script with the stand-in driver under `cudainfo run`, while a test looks at it from outside."""

import json
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
from running import CLEAN, CUDAINFO
from support import HELPERS, ROOT, Output

START = """\
import os, time, stand_in_cuda as cuda; from stand_in_cuda import FOR_LONG, finish, pause, taking; cuda.begin()
"""


def status(*words):
    result = subprocess.run([*CUDAINFO, "status", *map(str, words)], capture_output=True, text=True, env=CLEAN)
    assert "Traceback" not in result.stderr, result.stderr
    return Output(result.stdout, result.stderr, result.returncode)


def status_when(condition, *words):
    deadline = time.monotonic() + 30
    while True:
        output = status(*words, "--format", "json")
        if not output.status and condition(found := json.loads(output.out)):
            return found
        assert time.monotonic() < deadline, output


class Job:
    def __init__(self, process, ranks):
        self.process, self.pid, self._ranks, self._steps = process, process.pid, ranks, 0

    def paused(self):
        for _ in range(self._ranks):
            assert self.process.stdout.readline().startswith("paused"), Path("errors").read_text()
        return self

    def go_on(self):
        Path(f"go-{self._steps}").touch()
        self._steps += 1
        return self

    def end(self):
        self.go_on()
        out = self.process.stdout.read()
        return Output(out, Path("errors").read_text(), self.process.wait())


@contextmanager
def watched(built, text, *options, ranks=1):
    """The script's first line is line 2 of job.py. It runs in the working folder, and `run` writes to out/."""
    Path("job.py").write_text(START + textwrap.dedent(text).lstrip("\n"))
    command = [sys.executable, "job.py"]
    if ranks > 1:
        each = f'RANK=$rank WORLD_SIZE={ranks} "$@" &'
        command = ["sh", "-c", f"for rank in $(seq 0 {ranks - 1}); do {each} done; wait", "sh", *command]
    variables = CLEAN | {"STAND_INS": str(built), "PYTHONPATH": f"{ROOT}:{HELPERS}"}
    words = [*CUDAINFO, "run", "--output", "out", *map(str, options), "--", *command]
    with (
        open("errors", "w") as errors,
        subprocess.Popen(words, stdout=subprocess.PIPE, stderr=errors, text=True, env=variables) as process,
    ):
        try:
            yield Job(process, ranks)
        finally:
            if process.poll() is None:
                for each in [*psutil.Process(process.pid).children(recursive=True), process]:
                    each.kill()
