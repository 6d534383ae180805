"""Times a filtered warps page of hang_full beside cuda-gdb, from process start. Usage: dump.py [CUDA_GDB]"""

import compileall
import lzma
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ROUNDS = 7
POLLING_WARPS = 264


def measure(command: list[str], row_mark: str) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        lines = process.stdout.readlines()
        usage = os.wait4(process.pid, 0)[2]
    seconds = time.perf_counter() - start
    if (count := sum(row_mark in line for line in lines)) != POLLING_WARPS:
        sys.exit(f"{command[0]} listed {count} warps instead of {POLLING_WARPS}, so there is nothing to compare.")
    return seconds, usage.ru_maxrss / 1024


def main() -> None:
    debugger = shutil.which(sys.argv[1] if sys.argv[1:] else ROOT / ".tools/cuda-gdb-13.1/bin/cuda-gdb")
    if debugger is None:
        sys.exit("There is no cuda-gdb to compare with; name one, or run scripts/test once to install it.")
    for package in ("cudainfo", "filter_lang"):
        compileall.compile_dir(ROOT / package, quiet=1)
    with tempfile.NamedTemporaryFile() as dump, lzma.open(ROOT / "samples/dumps/hang_full.nvcudmp.xz") as packed:
        shutil.copyfileobj(packed, dump)
        dump.flush()
        ours = [sys.executable, "-m", "cudainfo", "warps", "--core", dump.name, "--filter", 'Status == "Active"']
        script = str(ROOT / "benchmarks/list_warps.py")
        theirs = [debugger, "-nx", "-batch", "-ex", f"target cudacore {dump.name}", "-x", script]
        runs = [(*measure(ours, "wait_for_flag"), *measure(theirs, "warp 1 (")) for _ in range(ROUNDS)]
    our_time, our_memory, their_time, their_memory = map(statistics.median, zip(*runs, strict=True))
    print(f"cudainfo  {our_time:6.3f} s  {our_memory:5.0f} MB")
    print(f"cuda-gdb  {their_time:6.3f} s  {their_memory:5.0f} MB")
    print(
        f"{their_time / our_time:.1f} times faster (target 10), in {our_memory / their_memory:.0%} of the memory (25%)"
    )


if __name__ == "__main__":
    main()
