"""Times `summary` and `triage` beside cuda-gdb, from process start."""

import argparse
import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import CUDAINFO, ROOT, compile_bytecode, find_debugger, measure, unpack

from cudainfo.cubin.disassembly import nvdisasm

ROUNDS = 5
SIZES = (100, 300, 1000)
CORES = len(os.sched_getaffinity(0))
NOP = bytes.fromhex("18790000000000000000000000c00f00")


def summary(debugger: str, folder: Path) -> None:
    dump = unpack("hang_full", folder / "hang_full")
    ours, theirs = [*CUDAINFO, "summary", dump], [debugger, "-nx", "-batch", "-ex", f"target cudacore {dump}"]
    runs = [(measure(ours, "each of 264 blocks")[0], measure(theirs, "wait_for_flag")[0]) for _ in range(ROUNDS)]
    our_time, their_time = map(statistics.median, zip(*runs, strict=True))
    print(f"summary of hang_full {our_time:.2f} s, cuda-gdb opening it {their_time:.2f} s")
    print(f"  {our_time / their_time:.0%} of the time (target under 20%)")


def crashes(debugger: str, folder: Path) -> None:
    """With an empty cache, and with the instructions that the first run kept. nvdisasm alone is the floor."""
    (folder / "nop").write_bytes(NOP)
    floor = [nvdisasm.find()[0], "--binary", "SM90a", str(folder / "nop")]
    more = Path(os.environ.get("CUDAINFO_MORE_DUMPS", ROOT.parent / "shared/dumps")).with_name("cases")
    cases = [(name, ROOT / "samples/crashes") for name in ("gemm_edge", "paged_kv_full", "small_shared")]
    for name, home in [*cases, ("torch_freed", more)]:
        if not (home / f"{name}.record").exists():
            print(f"{name} is not in {home}, so it is not timed")
            continue
        dump = unpack(name, folder / name, home)
        shutil.copy(home / f"{name}.record", folder)
        theirs, runs = [debugger, "-nx", "-batch", "-ex", f"target cudacore {dump}", "-ex", "bt"], []
        for at in range(ROUNDS):
            os.environ["XDG_CACHE_HOME"] = str(folder / f"cache-{name}-{at}")
            ours = [measure([*CUDAINFO, "summary", dump], "Cause")[0] for _ in range(2)]
            runs.append((*ours, measure(theirs, "#0")[0], measure(floor, "NOP")[0]))
        first, again, their_time, least = map(statistics.median, zip(*runs, strict=True))
        print(f"summary of {name} {first:.2f} s, again {again:.2f} s, cuda-gdb with `bt` {their_time:.2f} s")
        if name == "torch_freed":
            print(f"  {their_time / first:.1f} and {their_time / again:.1f} times faster (target 6)")
        else:
            print(f"  {first / their_time:.1f} and {again / their_time:.1f} times as long (target 2)")
        print(f"  nvdisasm on one instruction {least:.2f} s, {least / their_time:.1f} times as long as cuda-gdb")


def triage(debugger: str, folder: Path) -> None:
    """Times triage of separate copies of the rank dumps, exactly one of which is the outlier."""
    originals = [unpack(f"rank{rank}", folder / f"original{rank}") for rank in (0, 1, 3)]
    ranks = folder / "ranks"
    ranks.mkdir()
    unpack("rank2", ranks / "rank0")
    for size in SIZES:
        for rank in range(len(os.listdir(ranks)), size):
            shutil.copyfile(originals[rank % 3], ranks / f"rank{rank}")
        runs = [measure([*CUDAINFO, "triage", str(ranks), "--format", "json"], "wait_for_data") for _ in range(ROUNDS)]
        if [len(group["dumps"]) for group in json.loads(runs[0].output)["groups"]] != [1, size - 1]:
            sys.exit("The triage is wrong, so there is nothing to compare.")
        seconds, memory = (statistics.median(run[column] for run in runs) for column in (0, 1))
        print(f"triage of {size:5,} {seconds:6.2f} s  {1000 * seconds / size:4.1f} ms each  {memory:3.0f} MB")

    def threads_of(path: Path) -> None:
        measure([debugger, "-nx", "-batch", "-ex", f"target cudacore {path}", "-ex", "info cuda threads"], "ranks.cu")

    start = time.perf_counter()
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(threads_of, ranks.iterdir()))
    their_time = time.perf_counter() - start
    print(f"cuda-gdb's `info cuda threads` of {SIZES[-1]:,}, {CORES} at a time {their_time:.0f} s")
    print(f"  {their_time / seconds:.0f} times faster (target 20)")


def main() -> None:
    parts = {part.__name__: part for part in (summary, crashes, triage)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("debugger", nargs="*", metavar="CUDA_GDB")
    parser.add_argument("--only", choices=parts, action="append")
    arguments = parser.parse_args()
    debugger = find_debugger(arguments.debugger)
    compile_bytecode()
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.only or parts:
            parts[name](debugger, Path(folder))


if __name__ == "__main__":
    main()
