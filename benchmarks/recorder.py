"""Times programs as under `cudainfo run` and plainly, in turn. Needs a GPU and nvcc.

With no command it times launches.cu. A command prints the seconds of its own loop last, as this one does:

    python3 benchmarks/recorder.py --turns 7 python3 tests/programs/model_faults.py speed
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

from common import as_under_run

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))
from cudainfo.recorder import layout  # noqa: E402
from cudainfo.recorder.preloading import STACKS  # noqa: E402


def timed(command, environment):
    """The seconds of the program's loop, and of the whole process."""
    began = time.monotonic()
    return float(subprocess.check_output(command, env=environment).split()[-1]), time.monotonic() - began


def compare(name, command, settings):
    # Machine speed drifts by more than the recorder costs, so each run is compared with the plain one of its turn.
    environments = [os.environ, *(os.environ | variables for variables in settings.values())]
    runs = [[] for _ in environments]
    for turn in range(arguments.turns):
        for at in ((turn + step) % len(runs) for step in range(len(runs))):
            runs[at].append(timed(command, environments[at]))
            if at:
                (record,) = Path(folder).glob("*.record")
                assert layout.load_header(str(record)).launched > 10_000
                record.unlink()
        print(f"{name}, turn {turn + 1}:", *(f"{each[-1][0]:.3f} s" for each in runs), file=sys.stderr)
    for setting, recorded in zip(settings, runs[1:], strict=True):
        for at, part in enumerate(("its loop", "the process")):
            low, middle, high = quantiles(r[at] / plain[at] - 1 for plain, r in zip(runs[0], recorded, strict=True))
            seconds = median(plain[at] for plain in runs[0])
            print(f"{name}, {part}: {seconds:.3f} s plain, {middle:+.1%} {setting} (quartiles {low:+.1%}, {high:+.1%})")


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--turns", type=int, default=11)
parser.add_argument("command", nargs=argparse.REMAINDER)
arguments = parser.parse_args()
with tempfile.TemporaryDirectory() as folder:
    variables = as_under_run(folder)
    with_stacks = {"with stacks": variables}
    if arguments.command:
        compare("the command", arguments.command, with_stacks)
        sys.exit()
    program = Path(folder, "launches")
    subprocess.run(["nvcc", "-O3", "-arch=native", "-o", program, Path(__file__).with_name("launches.cu")], check=True)
    for name, words in (("legacy stream", ()), ("own stream", ("own",)), ("synchronised", ("sync",))):
        compare(name, [program, *words], with_stacks | {"without stacks": variables | {STACKS: "0"}})
