"""Times the race search's plan for correct kernels, against release 05a6396. Needs nvcc and git, but no GPU.

python benchmarks/forecast.py [KERNEL...]
"""

import gc
import json
import random
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import RELEASE, ROOT, released

TARGET = 4
BUILDS = ("-O3 -lineinfo", "-O3", "-G")
# The grid, the block and the size. The forecast was tuned on the first four only.
KERNELS = {
    "gemm": ((8, 8), (16, 16), 128),
    "bitonic_sort": (128, 256, 0),
    "scan": (128, 256, 0),
    "stencil": ((16, 16), (16, 16), 256),
    "transpose": ((16, 16), (32, 8), 512),
    "radix_sort": (128, 256, 0),
    "merge_sort": (128, 256, 0),
    "blocked_gemm": ((4, 4), (16, 16), 256),
}
WORDS = 1 << 18


def plan_once(tree: str, cubin: str, name: str) -> None:
    """Prints the CPU time of a plan and the blocks that it followed, with that tree's code and model GPU."""
    sys.path[:0] = [tree, f"{tree}/tests/helpers"]
    from model_races import runner_of, stopped_launch
    from sass_gpu import load

    from cudainfo.race.planning import plan

    grid, block, size = KERNELS[name]
    keys = struct.pack(f"{WORDS}I", *random.Random(0).choices(range(1024), k=WORDS))
    launch = stopped_launch(runner_of(load(cubin), name, grid, block, (keys, bytes(len(keys)), size)), name)
    gc.collect()
    # So that the last collection costs only what the plan left.
    gc.freeze()
    began = time.process_time()
    followed = plan(launch, 0).blocks_followed
    gc.collect()
    print(json.dumps([time.process_time() - began, followed]))


def measure(tree: Path, cubin: Path, name: str) -> tuple[float, int]:
    return json.loads(subprocess.check_output([sys.executable, __file__, "--once", tree, cubin, name]))


def main(names: list[str]) -> None:
    if unknown := set(names) - KERNELS.keys():
        sys.exit(f"There is no kernel {unknown.pop()}; choose from {', '.join(KERNELS)}.")
    with tempfile.TemporaryDirectory() as folder:
        release, cubin = Path(folder, RELEASE), Path(folder, "kernels.cubin")
        released(Path(folder), more=("tests/helpers", "samples/dumps/recorded.printed"))
        for flags in BUILDS:
            source = ROOT / "tests/programs/tiled.cu"
            subprocess.run(["nvcc", "-cubin", "-arch=sm_90", *flags.split(), "-o", cubin, source], check=True)
            total_before = total_now = 0.0
            print(f"{flags:<16}{RELEASE:>9}{'now':>9}{'ratio':>7}  blocks followed")
            for name in names or KERNELS:
                (before, blocks_before), (now, blocks) = (measure(tree, cubin, name) for tree in (release, ROOT))
                total_before, total_now = total_before + before, total_now + now
                print(f"  {name:<14}{before:7.2f} s{now:7.2f} s{before / now:7.1f}  {blocks_before}, now {blocks}")
            ratio = total_before / total_now
            print(f"  {'all':<14}{total_before:7.2f} s{total_now:7.2f} s{ratio:7.1f}  (target {TARGET})", flush=True)


if __name__ == "__main__":
    plan_once(*sys.argv[2:]) if sys.argv[1:2] == ["--once"] else main(sys.argv[1:])
