"""Runs `cudainfo run` as a process of its own, away from the variables of a real job."""

import os
import subprocess
import sys

from support import ROOT, Output

CUDAINFO = (sys.executable, "-m", "cudainfo")
CLEAN = {
    **{name: value for name, value in os.environ.items() if not name.startswith(("CUDA_", "SLURM_", "OMPI_", "RANK"))},
    "PYTHONPATH": str(ROOT),
}


def run(*words, **variables):
    command = [*CUDAINFO, "run", *map(str, words)]
    result = subprocess.run(command, capture_output=True, text=True, env={**CLEAN, **variables}, timeout=50)
    assert "Traceback" not in result.stderr, result.stderr
    return Output(result.stdout, result.stderr, result.returncode)
