"""What the benchmarks on dumps share."""

import compileall
import lzma
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
CUDAINFO = [sys.executable, str(Path(sys.executable).with_name("cudainfo"))]


class Run(NamedTuple):
    seconds: float
    megabytes: float
    """The peak of the largest process. It is never under the benchmark's own, which therefore has to stay small."""
    output: str
    cpu_seconds: float


def compile_bytecode() -> None:
    for package in ("cudainfo", "filter_lang"):
        compileall.compile_dir(ROOT / package, quiet=1)


def find_debugger(names: list[str] = sys.argv[1:]) -> str:
    debugger = shutil.which(names[0] if names else ROOT / ".tools/cuda-gdb-13.1/bin/cuda-gdb")
    return debugger or sys.exit(
        "There is no cuda-gdb to compare with; name one, or run scripts/test once to install it."
    )


def unpack(name: str, path: Path, folder: Path = ROOT / "samples/dumps") -> str:
    with lzma.open(folder / f"{name}.nvcudmp.xz") as packed, path.open("wb") as plain:
        shutil.copyfileobj(packed, plain)
    return str(path)


def measure(command: list[str], expected: str) -> Run:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    if expected not in output:
        sys.exit(f"{command[0]} did not print {expected!r}, so there is nothing to compare.")
    return Run(time.perf_counter() - start, usage.ru_maxrss / 1024, output, usage.ru_utime + usage.ru_stime)
