"""Times the warps page on a full GPU, beside cuda-gdb's own listing. Needs a GPU, nvcc and cuda-gdb.

Run it with Python; it then has cuda-gdb run this same file.
"""

import compileall
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

STOPS = 5
# A terminal shows 100 rows, and captured output would otherwise have them all.
FIRST = """cudainfo warps --filter 'Status=="Barrier"' --limit 100"""
ANOTHER = """cudainfo warps --filter 'Status=="Active" && FlatBlockIdx > 30' --limit 100"""


def launch() -> None:
    root = Path(__file__).resolve().parents[1]
    for package in ("cudainfo", "filter_lang"):
        compileall.compile_dir(root / package, quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/hang"
        source = root / "samples/programs/hang.cu"
        subprocess.run(["nvcc", "-arch=native", "-O3", "-lineinfo", "-o", program, source], check=True)
        scripts = ["-x", root / "gdb_scripts/cudainfo.py", "-x", __file__]
        command = ["cuda-gdb", "-nx", "-batch", *scripts, "--args", program, "1000", "1024"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    print(result.stdout.partition("RESULTS\n")[2] or result.stderr, end="")


def timed(command: str) -> tuple[float, str]:
    start = time.perf_counter()
    text = gdb.execute(command, to_string=True)
    return time.perf_counter() - start, text.splitlines()[-1]


def list_natively() -> float:
    """`info cuda warps` covers one SM at a time."""
    return sum(timed(f"info cuda warps sm {sm.sm_id}")[0] for sm in gdb.cuda.device(0).active_sms())


def stop_again() -> None:
    subprocess.Popen(f"sleep 3; kill -INT {gdb.selected_inferior().pid}", shell=True)
    gdb.execute("continue")


def measure() -> None:
    gdb.execute("tbreak main")
    gdb.execute("run")
    ours, native = [], []
    for _ in range(STOPS):
        stop_again()
        ours.append((timed(FIRST), timed(ANOTHER)))
        # Use a fresh stop, so that neither side benefits from the other's cached reads.
        stop_again()
        native.append(list_natively())
    first, another = (statistics.median(run[i][0] for run in ours) for i in (0, 1))
    print("RESULTS")
    print(f"very first page, with imports  {ours[0][0][0]:.3f} s  {ours[0][0][1]}")
    print(f"first page of a stop           {first:.3f} s  (target 0.3)")
    print(f"another filter                 {another:.3f} s  (target 0.05)")
    theirs = statistics.median(native)
    print(f"info cuda warps on every SM    {theirs:.3f} s  (our first page takes {first / theirs:.1f} times that)")


try:
    import gdb
except ImportError:
    launch()
else:
    measure()
