"""Times cudainfo beside cuda-gdb, from process start: on every dump, on very large ones, and as an extension."""

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

from common import CUDAINFO, ROOT, Run, compile_bytecode, find_debugger, measure, unpack
from large_dumps import KINDS
from loading import time_loading

FOLDERS = (Path(os.environ.get("CUDAINFO_MORE_DUMPS", ROOT.parent / "shared/dumps")), ROOT / "samples/dumps")
POLLERS = ("--filter", 'Status == "Active"'), "python only_warp = 2"
"""The arguments with which cudainfo and cuda-gdb select the one polling warp in each block of hang.cu."""
EVERY_WARP = (), "python only_warp = None"
LANES = 270_336
PARTS = ("full", "lanes", "dumps", "large", "loading")


class Comparison:
    def __init__(self, debugger: str, rounds: int, is_cpu: bool) -> None:
        self.debugger = debugger
        self.rounds = rounds
        self._is_cpu = is_cpu

    def seconds(self, run: Run) -> float:
        return run.cpu_seconds if self._is_cpu else run.seconds

    def medians(self, *commands: tuple[list[str], str]) -> list[tuple[float, float]]:
        """Returns each command's median seconds and megabytes. Runs alternate, so that load affects all equally."""
        runs = [[measure(*command)._replace(output="") for command in commands] for _ in range(self.rounds)]
        return [
            (statistics.median(map(self.seconds, same)), statistics.median(run.megabytes for run in same))
            for same in zip(*runs, strict=True)
        ]

    def beside_debugger(self, label: str, dump: str, choice: tuple = EVERY_WARP) -> tuple[float, float]:
        """Prints a row, and returns how many times faster cudainfo is, and its share of the memory."""
        options, setup = choice
        ours = [*CUDAINFO, "warps", "--core", dump, *options]
        script = str(ROOT / "benchmarks/list_warps.py")
        theirs = [self.debugger, "-nx", "-batch", "-ex", f"target cudacore {dump}", "-ex", setup, "-x", script]
        count = same_rows(label, ours, theirs)
        (our_time, our_memory), (their_time, their_memory) = self.medians((ours, " row"), (theirs, "listed"))
        speedup, memory_share = their_time / our_time, our_memory / their_memory
        print(
            f"{label:28}{count:7,}{our_time:9.3f} s{our_memory:6.0f} MB{their_time:9.3f} s{their_memory:6.0f} MB"
            f"{speedup:9.1f}{memory_share:8.0%}",
            flush=True,
        )
        return speedup, memory_share


def same_rows(label: str, ours: list[str], theirs: list[str]) -> int:
    listing = measure([*ours, "--format", "csv", "--columns", "Device,SM,Slot,PC"], "Slot").output.splitlines()[1:]
    found = sorted(tuple(int(cell, 0) for cell in line.split(",")) for line in listing)
    lines = (line.split() for line in measure(theirs, "listed").output.splitlines() if line.startswith("warp "))
    if found != sorted(tuple(int(word, 0) for word in words[1:5]) for words in lines):
        sys.exit(f"cudainfo and cuda-gdb list different warps of {label}, so there is nothing to compare.")
    return len(found)


def heading() -> None:
    print(f"{'':28}{'Rows':>7}{'cudainfo':>20}{'cuda-gdb':>20}{'Faster':>9}{'Memory':>8}")


def full_gpu(comparison: Comparison, folder: Path) -> None:
    heading()
    dump = unpack("hang_full", folder / "dump")
    comparison.beside_debugger("hang_full, filtered", dump, POLLERS)
    comparison.beside_debugger("hang_full, every warp", dump)
    print("Targets: 35 and 20 times faster, in 25% of the memory.\n")


def every_lane(comparison: Comparison, folder: Path) -> None:
    """Times a full GPU's lanes in each form, against the table."""
    dump = unpack("hang_full", folder / "dump")
    shell = [*CUDAINFO, "lanes", "--all", "--core", dump, "--format"]

    def script(use: str) -> tuple[list[str], str]:
        code = f"import cudainfo; rows = cudainfo.open({dump!r}).page('lanes', all=True); print({use})"
        return [sys.executable, "-c", code], str(LANES)

    forms = {
        "table": ([*shell, "table"], f"{LANES} of {LANES} rows"),
        "API, each row (target 1.5)": script("sum(1 for row in rows)"),
        "API, a list (target 1.5)": script("len(list(rows))"),
        "HTML (target 3)": ([*shell, "html"], f"{LANES} of {LANES} rows"),
        "Markdown (target 3)": ([*shell, "markdown"], f"{LANES} of {LANES} rows"),
        "CSV": ([*shell, "csv"], "(1023,0,0)"),
        "JSON": ([*shell, "json"], f'"matched": {LANES}'),
    }
    medians = comparison.medians(*forms.values())
    for label, (seconds, megabytes) in zip(forms, medians, strict=True):
        print(
            f"Every lane: {label:28}{seconds:6.2f} s{megabytes:5.0f} MB{seconds / medians[0][0]:6.2f} times the table"
        )
    print()


def every_dump(comparison: Comparison, folder: Path) -> None:
    heading()
    places = {path.name.split(".")[0]: place for place in FOLDERS for path in place.glob("*.nvcudmp.xz")}
    del places["truncated"]  # cuda-gdb aborts on it.
    speeds = {}
    for name, place in sorted(places.items()):
        speeds[name] = comparison.beside_debugger(name, unpack(name, folder / "dump", place))[0]
    closest = min(speeds, key=speeds.__getitem__)
    print(f"The least lead of {len(speeds)} dumps is on {closest}: {speeds[closest]:.1f} times (required 1)\n")


def make(kind: str, size: int, folder: Path) -> str:
    path = folder / f"{kind}{size}"
    KINDS[kind](size, path)
    return str(path)


def growth(comparison: Comparison, label: str, words: list[str], small: str, large: str) -> None:
    commands = [([*CUDAINFO, *words, "--core", dump], " row") for dump in (small, large)]
    totals = [json.loads(measure([*c, "--format", "json", "--limit", "1"], "{").output)["total"] for c, _ in commands]
    (small_time, small_memory), (large_time, large_memory) = comparison.medians(*commands)
    print(
        f"{label:36}{totals[0]:7,} to {totals[1]:6,} rows  {small_time:.3f} to {large_time:.3f} s "
        f"({large_time / small_time:4.1f} times)  {small_memory:3.0f} to {large_memory:3.0f} MB",
        flush=True,
    )


def large_dumps(comparison: Comparison, folder: Path) -> None:
    devices, memory, modules = (
        [make(kind, size, folder) for size in sizes]
        for kind, sizes in (("devices", (1, 10)), ("memory", (1, 10)), ("modules", (50, 500)))
    )
    os.sync()
    print("With ten times the job:")
    growth(comparison, "1 to 10 devices, filtered warps", ["warps", *POLLERS[0]], *devices)
    growth(comparison, "1 to 10 devices, every warp", ["warps"], *devices)
    growth(comparison, "1 to 10 GB of global memory, warps", ["warps"], *memory)
    for page in ("warps", "modules", "functions"):
        growth(comparison, f"50 to 500 modules, {page}", [page], *modules)
    heading()
    comparison.beside_debugger("10 GB of global memory", memory[1])
    comparison.beside_debugger("500 modules", modules[1])
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("debugger", nargs="*", metavar="CUDA_GDB")
    parser.add_argument("--only", choices=PARTS, action="append", help="large needs nvcc and 1.6 GB of disk")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cpu", action="store_true", help="count CPU time, which other work disturbs less")
    arguments = parser.parse_args()
    comparison = Comparison(find_debugger(arguments.debugger), arguments.rounds, arguments.cpu)
    compile_bytecode()
    for part, run in zip(PARTS, (full_gpu, every_lane, every_dump, large_dumps, time_loading), strict=True):
        if part in (arguments.only or PARTS):
            with tempfile.TemporaryDirectory() as folder:
                run(comparison, Path(folder))


if __name__ == "__main__":
    main()
