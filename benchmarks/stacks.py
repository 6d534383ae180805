"""Times what a Python stack adds to a recorded launch, beside `traceback.walk_stack`. Needs nvcc, and no GPU."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from cudainfo.recorder.preloading import STACKS, with_recorder

DRIVER = Path(__file__).resolve().parents[1] / "tests/programs/driver.c"
DEPTH, TURNS = 30, 9
PROGRAM = f"""
import ctypes, sys, time, traceback
launch = ctypes.CDLL(sys.argv[1]).cuLaunchKernel

def timed(call):
    began = time.process_time()
    for _ in range(100_000):
        call()
    return (time.process_time() - began) * 10

def down(depth):
    if depth > 3:
        return down(depth - 1)
    print(timed(lambda: launch(b"k", 1, 1, 1, 1, 1, 1, 0, None, None, None)))
    print(timed(lambda: list(traceback.walk_stack(sys._getframe()))))

down({DEPTH})
"""

with tempfile.TemporaryDirectory() as folder:
    library = Path(folder, "libcuda.so.1")
    flags = ["-cudart=none", "-shared", "-Xcompiler", "-fPIC", "-Xlinker", "-soname=libcuda.so.1"]
    subprocess.run(["nvcc", *flags, "-o", library, DRIVER], check=True)
    variables = os.environ | with_recorder(os.environ, lambda: folder)
    command = [sys.executable, "-c", PROGRAM, library]
    runs = [
        [list(map(float, subprocess.check_output(command, env=variables | {STACKS: on}).split())) for on in "10"]
        for _ in range(TURNS)
    ]
    added, peer = median(on[0] - off[0] for on, off in runs), median(on[1] for on, _ in runs)
    print(f"{DEPTH} frames: {added:.2f} us a launch, {added / peer:.2f} of walk_stack's {peer:.2f} us")
