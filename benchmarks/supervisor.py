"""Measures what `cudainfo run` itself takes, beside a release. Needs nvcc for the stand-in driver, and no GPU."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from select import select
from statistics import median
from typing import Any

import psutil
from common import CUDAINFO, RELEASE, ROOT, compile_bytecode, released, unpack

PROGRAMS = ROOT / "tests/programs"
CROWD = [sys.executable, str(PROGRAMS / "stand_in_crowd.py")]
SETTLING, WINDOW = 3, 6
JOBS = {
    "8 small processes": "serve:8:100:0.1",
    "8 processes with 3,000 mappings": "serve:8:3000:0.1",
    "8 idle processes": "serve:8:3000:600",
}
FAULTS = 15
FAULTING = """
import glob, os, sys, time, stand_in, stand_in_cuda as cuda
cuda.begin(); cuda.launch("step"); time.sleep(0.5 + 0.05 * float(sys.argv[2]))
with open(sys.argv[1], "rb") as dump, open(stand_in.expanded("CUDA_COREDUMP_FILE", ""), "wb") as copy:
    copy.write(dump.read())
began = time.perf_counter()
while not glob.glob("cudainfo-*/*.record"):
    time.sleep(0.001)
print(time.perf_counter() - began, flush=True)
"""


def build_stand_ins(folder: Path) -> None:
    for name, source, flags in (("libcuda.so.1", "driver.c", []), ("libnccl.so.2", "nccl.c", ["-l:libcuda.so.1"])):
        linking = ["-Xlinker", f"-soname={name},-Bsymbolic,-rpath={folder}", f"-L{folder}", *flags]
        compiling = ["nvcc", "-cudart=none", "-shared", "-Xcompiler", "-fPIC", "-o", str(folder / name)]
        subprocess.run([*compiling, str(PROGRAMS / source), *linking], check=True)
    os.environ |= {"STAND_INS": str(folder), "PYTHONPATH": str(ROOT / "tests/helpers")}


@contextmanager
def running(cudainfo: list[str], *words: str) -> Iterator[tuple[Any, Path]]:
    """Gives the supervisor, and the folder that has its TMPDIR and its output."""
    with tempfile.TemporaryDirectory() as name:
        (temporary := Path(name, "tmp")).mkdir()
        variables = os.environ | {"TMPDIR": str(temporary)}
        pipes = subprocess.PIPE, subprocess.PIPE, subprocess.DEVNULL
        with subprocess.Popen([*cudainfo, "run", *words], 0, None, *pipes, cwd=name, env=variables) as supervisor:
            yield supervisor, Path(name)
            supervisor.communicate()


def share_of_a_core(pid: int) -> float:
    def used() -> float:
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9

    time.sleep(SETTLING)
    before = used()
    time.sleep(WINDOW)
    return (used() - before) / WINDOW


def megabytes_in(paths: Iterator[Path]) -> float:
    total = 0
    for path in paths:
        with suppress(OSError):
            total += 512 * path.stat().st_blocks
    return total / 1e6


def steady(versions: dict[str, list[str]]) -> None:
    for job, step in JOBS.items():
        for options in ([], ["--stall", "5m", "--kernel-timeout", "1"]):
            shares = {}
            for name, cudainfo in versions.items():
                if name == "now" or not options:
                    with running(cudainfo, *options, "--", *CROWD, step, "wait") as (supervisor, _):
                        assert supervisor.stdout.readline()
                        shares[name] = share_of_a_core(supervisor.pid)
            figures = ", ".join(f"{name} {share:.1%}" for name, share in shares.items())
            print(f"{' '.join([job, *options])}: {figures} of a core (target under 2%)")


def churn(cudainfo: list[str], name: str, counts: list[int]) -> None:
    """Eight processes run throughout. The figures are taken after each count of short ones."""
    steps = [
        word for done, count in zip([0, *counts], counts, strict=False) for word in (f"short:{count - done}", "wait")
    ]
    with running(cudainfo, "--", *CROWD, JOBS["8 small processes"], *steps) as (supervisor, folder):
        for count in counts:
            most = 0.0
            while not select([supervisor.stdout], [], [], 0.07)[0]:
                most = max(most, megabytes_in(folder.glob("tmp/*/*")))
            assert supervisor.stdout.readline()
            share, memory = share_of_a_core(supervisor.pid), psutil.Process(supervisor.pid).memory_info().rss / 1e6
            left, kept = list(folder.glob("tmp/*/*")), list(folder.glob("cudainfo-*/*"))
            print(f"{name}, after {count:,} short processes: {share:.1%} of a core, {memory:.1f} MB of memory")
            print(
                f"  TMPDIR held {most:.0f} MB at most, and {megabytes_in(iter(left)):.0f} MB in {len(left):,} files now"
            )
            print(f"  the output has {megabytes_in(iter(kept)):.1f} MB in {len(kept):,} files")
            supervisor.stdin.write(b"\n")


def reaction(versions: dict[str, list[str]], dump: str) -> None:
    """The dumps come at even steps through 50 ms, so that no rhythm of looking is favoured."""
    for name, cudainfo in versions.items():
        delays = []
        for at in range(FAULTS):
            with running(cudainfo, "--", sys.executable, "-c", FAULTING, dump, str(at / FAULTS)) as (supervisor, _):
                delays.append(1000 * float(supervisor.stdout.readline()))
        print(f"{name}: a record is beside its dump after {median(delays):.0f} ms, and {max(delays):.0f} ms at most")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["steady", "churn", "reaction"])
    parser.add_argument("--against", default=RELEASE, metavar="COMMIT")
    arguments = parser.parse_args()
    compile_bytecode()
    with tempfile.TemporaryDirectory() as name:
        build_stand_ins(folder := Path(name))
        versions = {"now": CUDAINFO, arguments.against: released(folder, arguments.against)}
        if arguments.only in (None, "steady"):
            steady(versions)
        if arguments.only in (None, "churn"):
            churn(CUDAINFO, "now", [1000, 10_000])
            churn(versions[arguments.against], arguments.against, [1000])
        if arguments.only in (None, "reaction"):
            reaction(versions, unpack("trap", folder / "trap"))


if __name__ == "__main__":
    main()
