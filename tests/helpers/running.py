"""Runs `cudainfo run` as a process of its own, away from the variables of a real job."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
from support import HELPERS, ROOT, Output

CUDAINFO = (sys.executable, "-m", "cudainfo")
STAND_IN = (sys.executable, HELPERS / "stand_in.py")
CLEAN = {
    **{name: value for name, value in os.environ.items() if not name.startswith(("CUDA_", "SLURM_", "OMPI_", "RANK"))},
    "PYTHONPATH": str(ROOT),
}


def run(*words, **variables):
    command = [*CUDAINFO, "run", *map(str, words)]
    result = subprocess.run(command, capture_output=True, text=True, env={**CLEAN, **variables}, timeout=50)
    assert "Traceback" not in result.stderr, result.stderr
    return Output(result.stdout, result.stderr, result.returncode)


def launched(output):
    return [int(line.split()[1]) for line in output.out.splitlines() if line.startswith("launched")]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def started(*command, processes=1, **variables):
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, env={**CLEAN, **variables}) as root:
        pids = [int(root.stdout.readline().split()[1]) for _ in range(processes)]
        family = [psutil.Process(root.pid), *psutil.Process(root.pid).children(recursive=True)]
        try:
            yield root, pids
        finally:
            for process in family:
                if process.is_running():
                    process.kill()


def wait_for(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
