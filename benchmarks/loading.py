"""Measures the time that the extension adds to cuda-gdb's start and to a step in host code."""

import statistics
import subprocess
from pathlib import Path

from common import ROOT, measure

STEPS = 1000
PROGRAM = """\
int main(void) {
  for (volatile int i = 0;;) {
    i++;
    i--;
  }
}
"""
STEPPING = f"""\
import time
start = time.perf_counter()
for _ in range({STEPS}):
    gdb.execute("next", to_string=True)
print("per step", (time.perf_counter() - start) / {STEPS})
"""


def time_loading(comparison, folder: Path) -> None:
    plain = [comparison.debugger, "-nx", "-batch"]
    loaded = [*plain, "-x", str(ROOT / "gdb_scripts/cudainfo.py")]
    starts = ([*plain, "-ex", "help next"], "Step program"), ([*loaded, "-ex", "help cudainfo"], "GPU's state")
    # The first start writes the bytecode for cuda-gdb's own Python, as it does for a user.
    measure(*starts[1])
    without, with_it = zip(*(comparison.medians(*starts) for _ in range(4)), strict=True)
    before, after = (1000 * statistics.median(seconds for seconds, _ in runs) for runs in (without, with_it))
    print(f"cuda-gdb starts in {before:.0f} ms, and the extension adds {after - before:.0f} ms (required: under 50)")

    program, script = folder / "loop", folder / "stepping.py"
    subprocess.run(["cc", "-g", "-x", "c", "-o", program, "-"], input=PROGRAM, text=True, check=True)
    script.write_text(STEPPING)
    run = ["-ex", "break main", "-ex", "run"]
    ways = {
        "without the extension": [*plain, *run],
        "with it loaded": [*loaded, *run],
        "after a page": [*loaded, *run, "-ex", "cudainfo warps"],
        "with a freeze mode's hooks": [*loaded, *run, "-ex", "cudainfo freeze-mode step-warp"],
    }

    def step_time(command: list[str]) -> float:
        return float(measure([*command, "-x", str(script), str(program)], "per step").output.split()[-1])

    rounds = [list(map(step_time, ways.values())) for _ in range(comparison.rounds)]
    for way, times in zip(ways, zip(*rounds, strict=True), strict=True):
        print(f"`next` in a host program {way}: {1000 * statistics.median(times):.2f} ms")
