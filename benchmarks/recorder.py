"""Times launches.cu with the recorder and without, in turn. Needs a GPU and nvcc."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from cudainfo.recorder.preloading import with_recorder
from cudainfo.recorder.reading import read_record

PAIRS = 25


def timed(command, environment):
    """The seconds of the program's loop, and of the whole process."""
    began = time.monotonic()
    return float(subprocess.check_output(command, env=environment)), time.monotonic() - began


with tempfile.TemporaryDirectory() as folder:
    program = Path(folder, "launches")
    subprocess.run(["nvcc", "-O3", "-arch=native", "-o", program, Path(__file__).with_name("launches.cu")], check=True)
    variables = with_recorder(os.environ, lambda: folder)
    if not isinstance(variables, dict):
        sys.exit(variables.reason if variables else "Recording is off; `cudainfo record on`.")
    for name, arguments in (("legacy stream", ()), ("own stream", ("own",))):
        # Machine speed drifts by more than the recorder costs, so each run is compared with the adjacent one.
        pairs = []
        for turn in range(PAIRS):
            order = 1 if turn % 2 else -1
            runs = [timed([program, *arguments], each) for each in (os.environ, os.environ | variables)[::order]]
            pairs.append(runs[::order])
            (record,) = Path(folder).glob("*.record")
            assert read_record(str(record)).calls[-1].number > 100_000
            record.unlink()
        for at, part in enumerate(("its loop", "the process")):
            low, middle, high = quantiles(recorded[at] / plain[at] - 1 for plain, recorded in pairs)
            seconds = median(plain[at] for plain, _ in pairs)
            print(f"{name}, {part}: {seconds:.3f} s plain, {middle:+.1%} recorded (quartiles {low:+.1%}, {high:+.1%})")
