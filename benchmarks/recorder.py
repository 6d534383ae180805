"""Times launches.cu with the recorder and without, in turn. Needs a GPU and nvcc."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from cudainfo.recorder.preloading import with_recorder
from cudainfo.recorder.reading import read_record

RUNS = 7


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
        plain, recorded = [], []
        for _ in range(RUNS):
            plain.append(timed([program, *arguments], os.environ))
            recorded.append(timed([program, *arguments], os.environ | variables))
            (record,) = Path(folder).glob("*.record")
            assert read_record(str(record)).calls[-1].number > 100_000
            record.unlink()
        for at, part in enumerate(("its loop", "the process")):
            before, after = (sorted(run[at] for run in runs) for runs in (plain, recorded))
            print(
                f"{name}, {part}: {median(before):.3f} s ({before[0]:.3f} to {before[-1]:.3f}) plain, "
                f"{median(after):.3f} s ({after[0]:.3f} to {after[-1]:.3f}) recorded, "
                f"{median(after) / median(before) - 1:+.1%}"
            )
