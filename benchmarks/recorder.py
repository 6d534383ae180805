"""Times programs with the recorder and without, in turn. Needs a GPU and nvcc.

With no argument it times launches.cu. With `torch` it times 300 training steps, and this Python needs PyTorch.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))
from cudainfo.recorder import layout  # noqa: E402
from cudainfo.recorder.preloading import STACKS, with_recorder  # noqa: E402


def timed(command, environment):
    """The seconds of the program's loop, and of the whole process."""
    began = time.monotonic()
    return float(subprocess.check_output(command, env=environment)), time.monotonic() - began


def compare(name, command, variables, turns):
    # Machine speed drifts by more than the recorder costs, so each run is compared with the adjacent one.
    pairs = []
    for turn in range(turns):
        order = 1 if turn % 2 else -1
        runs = [timed(command, each) for each in (os.environ, os.environ | variables)[::order]]
        pairs.append(runs[::order])
        (record,) = Path(folder).glob("*.record")
        assert layout.load_header(str(record)).launched > 10_000
        record.unlink()
    for at, part in enumerate(("its loop", "the process")):
        low, middle, high = quantiles(recorded[at] / plain[at] - 1 for plain, recorded in pairs)
        seconds = median(plain[at] for plain, _ in pairs)
        print(f"{name}, {part}: {seconds:.3f} s plain, {middle:+.1%} recorded (quartiles {low:+.1%}, {high:+.1%})")


with tempfile.TemporaryDirectory() as folder:
    variables = with_recorder(os.environ, lambda: folder)
    if not isinstance(variables, dict):
        sys.exit(variables.reason if variables else "Recording is off; `cudainfo record on`.")
    if sys.argv[1:] == ["torch"]:
        compare("training", [sys.executable, ROOT / "tests/programs/late_faults.py", "speed"], variables, 9)
        sys.exit()
    program = Path(folder, "launches")
    subprocess.run(["nvcc", "-O3", "-arch=native", "-o", program, Path(__file__).with_name("launches.cu")], check=True)
    for name, arguments in (("legacy stream", ()), ("own stream", ("own",))):
        compare(name, [program, *arguments], variables, 25)
        compare(f"{name}, no stacks", [program, *arguments], variables | {STACKS: "0"}, 25)
