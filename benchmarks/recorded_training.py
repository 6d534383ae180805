"""Times the loop of `model_faults.py speed` with the recorder and without. Needs a GPU and PyTorch.

A shared machine's speed drifts by 10% within seconds, so the two processes of a pair take turns of a few steps.
"""

import argparse
import os
import runpy
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median, quantiles

from common import as_under_run

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))
from cudainfo.recorder import layout  # noqa: E402

TURNS, STEPS = 60, 5


def train():
    """Prints the seconds of a turn for each line that it reads."""
    sys.argv[1:] = ["no fault"]
    program = runpy.run_path(str(ROOT / "tests/programs/model_faults.py"))
    model = program["Model"]().cuda()

    def timed(steps):
        began = time.perf_counter()
        for _ in range(steps):
            program["step"](model)
        program["torch"].cuda.synchronize()
        return time.perf_counter() - began

    print(timed(STEPS), flush=True)
    for _ in sys.stdin:
        timed(1)  # The other processes have left the caches cold.
        print(timed(STEPS), flush=True)


def compare(name, processes):
    seconds = dict.fromkeys(processes, 0.0)
    for turn in range(TURNS):
        for process in processes[:: -1 if turn % 2 else 1]:
            print(file=process.stdin, flush=True)
            seconds[process] += float(process.stdout.readline())
    plain, recorded = ([seconds[process] for process in processes[at::2]] for at in range(2))
    added = sorted(slower / usual - 1 for usual, slower in zip(plain, recorded, strict=True))
    low, middle, high = quantiles(added)
    print(f"{name}: {median(plain):.2f} s plain, {middle:+.1%} with stacks (quartiles {low:+.1%}, {high:+.1%})")
    print("  each pair:", *(f"{each:+.1%}" for each in added))


def main(pairs):
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:
        variables = as_under_run(folder)
        command, pipe = [sys.executable, __file__, "--train"], subprocess.PIPE
        processes = [
            running.enter_context(subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True))
            for environment in (os.environ, os.environ | variables) * pairs
        ]
        if not all(process.stdout.readline() for process in processes):
            sys.exit("The model did not start; see its error above.")
        compare("on any core", processes)
        core = max(os.sched_getaffinity(0))
        for process in processes:
            for thread in os.listdir(f"/proc/{process.pid}/task"):
                os.sched_setaffinity(int(thread), {core})
        compare("on one core", processes)
        for process in processes[1::2]:
            assert layout.load_header(f"{folder}/{process.pid}.record").launched > 10_000


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--pairs", type=int, default=11, help="all of them are on the GPU at once")
parser.add_argument("--train", action="store_true", help=argparse.SUPPRESS)
arguments = parser.parse_args()
if arguments.train:
    train()
else:
    main(arguments.pairs)
