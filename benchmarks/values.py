"""Times `cudainfo memory --stats` over 1 GB of a dump, against NumPy alone on the same bytes in a plain file."""

import json
import math
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy
from common import CUDAINFO, ROOT, compile_bytecode, measure, unpack
from large_dumps import REGION_SIZE, rewriting

SIZE, ADDRESS, RUNS = 1 << 30, 0x100000000000, 5
LEAST_RATIO, MOST_MEGABYTES = 0.5, 100
CASES = (("float", False), ("float", True), ("half", False), ("bfloat16", False))
"""The type, and whether one value in a thousand is a NaN."""
NUMPY_ALONE = """\
import json, sys, numpy
path, kind = sys.argv[1:]
values = numpy.asarray(numpy.memmap(path, {"float": "f4", "half": "f2", "bfloat16": "u2"}[kind], "r"))
if kind == "bfloat16":
    values = numpy.left_shift(values, 16, dtype="u4").view("f4")
least, greatest, nans = values.min(), values.max(), 0
if not numpy.isfinite([least, greatest]).all():
    found = [(int(numpy.count_nonzero(m)), m.argmax()) for m in (numpy.isnan(values), numpy.isinf(values))]
    values, nans = values[numpy.isfinite(values)], found[0][0]
    least, greatest = values.min(), values.max()
print(json.dumps({"least": float(least), "greatest": float(greatest), "mean": values.mean(dtype="f8"), "nan": nans}))
"""


def region(kind: str, has_nans: bool) -> bytearray:
    values = numpy.random.default_rng(0).normal(1, 1, REGION_SIZE // (4 if kind == "float" else 2)).astype("f4")
    if has_nans:
        values[::1000] = math.nan
    return bytearray(
        values if kind == "float" else values.astype("f2") if kind == "half" else values.view("u2")[1::2].copy()
    )


def write(folder: Path, data: bytearray) -> tuple[Path, Path]:
    dump = rewriting.Dump(Path(unpack("hang", folder / "dump", ROOT / "samples/dumps")))
    model = dump.of(rewriting.GLOBAL_MEMORY)[0]
    with (folder / "plain").open("wb") as plain:
        for at in range(0, SIZE, REGION_SIZE):
            dump.sections.append(replace(model, address=ADDRESS + at, data=data))
            plain.write(data)
    return dump.save(folder / "dump"), folder / "plain"


def compare(kind: str, has_nans: bool) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        dump, plain = write(Path(folder), region(kind, has_nans))
        count = SIZE // (4 if kind == "float" else 2)
        words = f"memory {ADDRESS} --core {dump} --type {kind} --count {count} --stats --format json".split()
        commands = [*CUDAINFO, *words], [sys.executable, "-c", NUMPY_ALONE, str(plain), kind]
        ours, theirs = zip(*([measure(each, "greatest") for each in commands] for _ in range(RUNS)), strict=True)
    rows = {row["Statistic"]: row for row in json.loads(ours[0].output)["rows"]}
    for name, expected in json.loads(theirs[0].output).items():
        found = rows[name]["Count" if name == "nan" else "Value"]
        if not math.isclose(found, expected, rel_tol=1e-3 if kind == "half" else 1e-7):
            sys.exit(f"For {kind}, cudainfo's {name} is {found} and NumPy's is {expected}.")
    (seconds, megabytes), (other_seconds, other_megabytes) = (
        (median(run.seconds for run in runs), max(run.megabytes for run in runs)) for runs in (ours, theirs)
    )
    is_met = other_seconds / seconds >= LEAST_RATIO and megabytes <= MOST_MEGABYTES
    print(
        f"{kind}{', with NaNs' if has_nans else ''}: cudainfo {seconds:.2f} s, {megabytes:.0f} MB; "
        f"NumPy {other_seconds:.2f} s, {other_megabytes:.0f} MB; {other_seconds / seconds:.2f} times as fast"
        f"{'' if is_met else '; TARGET MISSED'}",
        flush=True,
    )
    return is_met


if __name__ == "__main__":
    compile_bytecode()
    results = [compare(*case) for case in CASES]
    sys.exit(not all(results))
