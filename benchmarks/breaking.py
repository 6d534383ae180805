"""Times `cudainfo break` beside cuda-gdb's own condition, from `run` to the stop. Needs a GPU, nvcc and PyTorch.

Each side runs three times in a fresh debugger, and the median counts. A run that does not stop where it should is a
failure. cuda-gdb's condition is set at a stop in the kernel, since it cannot be before. It gets two minutes.
"""

import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RUNS, LONGEST = 3, 120
LOOP = """import torch
x = torch.zeros(1 << 16, device="cuda")
for _ in range(1000):
    x = (x + 1).sin()
x.cpu()
"""


def seconds(program: list[str], *commands: str, expected: str) -> float:
    """Those that all the commands take. LONGEST stands for a run that took more."""
    steps = ("set breakpoint pending on", "python import time; began = time.monotonic()", *commands)
    steps += ("python print('TOOK', time.monotonic() - began)", "cudainfo focus")
    line = ["timeout", "-s", "KILL", str(LONGEST), "cuda-gdb", "-nx", "-q", "-batch"]
    line += ["-x", str(ROOT / "gdb_scripts/cudainfo.py"), *(word for step in steps for word in ("-ex", step))]
    times = []
    while len(times) < RUNS and LONGEST not in times:
        done = subprocess.run([*line, "--args", *program], capture_output=True, text=True, stdin=subprocess.DEVNULL)
        took = re.search(r"^TOOK (\S+)", done.stdout, re.MULTILINE)
        if done.returncode not in (137, -9) and not (took and expected in done.stdout + done.stderr):
            sys.exit(f"{commands} did not give {expected!r}:\n{done.stdout[-1500:]}{done.stderr[-1500:]}")
        times.append(float(took[1]) if took else LONGEST)
    return statistics.median(times)


def built(source: Path, flags: str, folder: Path) -> str:
    subprocess.run(["nvcc", "-arch=native", *flags.split(), "-o", folder / source.stem, source], check=True)
    return str(folder / source.stem)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        for flags in ("-g -G", "-O3 -lineinfo"):
            gemm, block = [built(ROOT / "samples/programs/gemm_tiles.cu", flags, Path(name))], "block (125,62,0)"
            # Starting the program costs both the same, and is taken off.
            start = seconds(gemm, "tbreak sgemm", "run", expected="in sgemm")
            ours = seconds(gemm, "cudainfo break gemm_tiles.cu:13 --block 125,62", "run", expected=block) - start
            condition = "break gemm_tiles.cu:13 if blockIdx.x == 125 && blockIdx.y == 62"
            theirs = seconds(gemm, "tbreak sgemm", "run", condition, "continue", expected=block) - start
            more = " or more" if theirs + start >= LONGEST else ""
            print(f"{flags}: {ours:.2f} s against {theirs:.1f} s{more}; {theirs / ours:.0f} times (target 20)")
        million = [built(ROOT / "tests/programs/blocks.cu", "-O3 -lineinfo", Path(name)), "1000000"]
        start = seconds(million, "tbreak mark", "run", expected="in mark")
        for index in (1, 500_000, 999_999):
            ours = seconds(million, f"cudainfo break mark --block {index}", "run", expected=f"block ({index},0,0)")
            print(f"Block {index:,} of a million: {ours - start:.2f} s after the launch (target 3)")
        loop = [sys.executable, "-c", LOOP]
        plain = seconds(loop, "run", expected="exited normally")
        ours = seconds(
            loop, "cudainfo break vectorized_elementwise_kernel --launch 2000", "run", expected="launch 2000"
        )
        print(f"Launch 2,000 in PyTorch: {ours:.1f} s, {ours / plain:.2f} times the run with no breakpoint (target 2)")


if __name__ == "__main__":
    main()
