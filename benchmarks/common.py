"""Helpers shared by the benchmarks on dumps."""

import compileall
import lzma
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
CUDAINFO = [sys.executable, str(Path(sys.executable).with_name("cudainfo"))]
RELEASE = "05a6396"
# A process inherits its parent's peak memory figure, so the parent is a bare interpreter of about 8 MB.
_MEASURING = """\
import os, sys, time
start = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)]
usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)[2]
print(time.perf_counter() - start, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime, file=sys.stderr)
"""


class Run(NamedTuple):
    seconds: float
    megabytes: float
    """The peak resident memory of the largest process."""
    output: str
    cpu_seconds: float


def compile_bytecode() -> None:
    for package in ("cudainfo", "filter_lang"):
        compileall.compile_dir(ROOT / package, quiet=1)


def released(folder: Path, commit: str = RELEASE, more: tuple[str, ...] = ()) -> list[str]:
    """Unpacks that commit into the folder, and returns the command that runs its cudainfo."""
    (tree := folder / commit).mkdir()
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit, "cudainfo", "filter_lang", *more])
    subprocess.run(["tar", "x", "-C", tree], input=archive, check=True)
    compileall.compile_dir(tree, quiet=1)
    return command_in(tree)


def command_in(tree: Path) -> list[str]:
    """The command that runs that tree's cudainfo."""
    start = f"import runpy, sys; sys.path[0] = {str(tree)!r}; runpy.run_module('cudainfo', run_name='__main__')"
    return [sys.executable, "-c", start]


def find_debugger(names: list[str] = sys.argv[1:]) -> str:
    debugger = shutil.which(names[0] if names else ROOT / ".tools/cuda-gdb-13.1/bin/cuda-gdb")
    return debugger or sys.exit("There is no cuda-gdb to compare with; name one, or run `scripts/tool cuda-gdb-13.1`.")


def unpack(name: str, path: Path, folder: Path = ROOT / "samples/dumps") -> str:
    with lzma.open(folder / f"{name}.nvcudmp.xz") as packed, path.open("wb") as plain:
        shutil.copyfileobj(packed, plain)
    return str(path)


def measure(command: list[str], expected: str) -> Run:
    result = subprocess.run([sys.executable, "-S", "-c", _MEASURING, *command], capture_output=True, text=True)
    if expected not in result.stdout:
        sys.exit(f"{' '.join(command)} did not print {expected!r}, so there is nothing to compare.")
    seconds, megabytes, cpu_seconds = map(float, result.stderr.split())
    return Run(seconds, megabytes, result.stdout, cpu_seconds)


def as_under_run(folder: str) -> dict[str, str]:
    """The variables that turn on the recorder and the driver's dumps, and with those the flushes and the arguments."""
    sys.path.insert(0, str(ROOT))
    from cudainfo.capture.variables import with_dumps
    from cudainfo.recorder.preloading import with_recorder

    variables = with_recorder(os.environ, lambda: folder)
    if not isinstance(variables, dict):
        sys.exit(variables.reason if variables else "Recording is off; `cudainfo record on`.")
    return with_dumps(variables, folder, folder, is_full=False)
