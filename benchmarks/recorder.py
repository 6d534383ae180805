"""Times launches.cu with the recorder and without, in turn. Needs a GPU and nvcc."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from cudainfo.recorder.preloading import with_recorder
from cudainfo.recorder.reading import read_record

RUNS = 7

with tempfile.TemporaryDirectory() as folder:
    program = Path(folder, "launches")
    subprocess.run(["nvcc", "-O3", "-arch=native", "-o", program, Path(__file__).with_name("launches.cu")], check=True)
    variables = with_recorder(os.environ, lambda: folder)
    if not isinstance(variables, dict):
        sys.exit(variables.reason if variables else "Recording is off; `cudainfo record on`.")
    for name, arguments in (("legacy stream", ()), ("own stream", ("own",))):
        plain, recorded = [], []
        for _ in range(RUNS):
            plain.append(float(subprocess.check_output([program, *arguments])))
            recorded.append(float(subprocess.check_output([program, *arguments], env=os.environ | variables)))
            (record,) = Path(folder).glob("*.record")
            assert read_record(str(record)).calls[-1].number > 100_000
            record.unlink()
        print(
            f"{name}: {median(plain):.3f} s ({min(plain):.3f} to {max(plain):.3f}) plain, {median(recorded):.3f} s "
            f"({min(recorded):.3f} to {max(recorded):.3f}) recorded, {median(recorded) / median(plain) - 1:+.1%}"
        )
