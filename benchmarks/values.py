"""Times the searches for values. `--only NAME` runs one part.

stats     `memory --stats` over 1 GB of a dump, against NumPy alone on the same bytes in a plain file
filter    `memory --filter` against `--stats` in a shell, and against the release 05a6396 in cuda-gdb
threads   `focus --eval` and `registers --find` in cuda-gdb on a full GPU, against that release's `focus --eval`
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy
from common import CUDAINFO, ROOT, compile_bytecode, find_debugger, measure, unpack
from large_dumps import REGION_SIZE, rewriting, variables

SIZE, ADDRESS, RUNS = 1 << 30, 0x100000000000, 5
LEAST_RATIO, MOST_MEGABYTES = 0.5, 100
CASES = (("float", False), ("float", True), ("half", False), ("bfloat16", False))
"""The type, and whether one value in a thousand is a NaN."""
FILTERS = (
    ("float", False, "isnan(Value)"),
    ("float", True, "isnan(Value)"),
    ("bfloat16", True, "!isfinite(Value)"),
    ("float", False, "abs(Value - 1) > 4.5 || Value == 0.5"),
    ("float", False, "Row == 1000 && Value < 0"),
)
MOST_TIMES_STATS, LEAST_TIMES_RELEASE, RELEASE, SIZE_IN_GDB = 3, 20, "05a6396", 8 << 20
SEARCHES = ("focus --eval inside --filter !inside", "focus --eval sum --filter isnan(sum)", "registers --find nan")
LAST_BLOCK, MOST_SECONDS = 263, 3
TIMED = "python import time; began = time.process_time(); gdb.execute({!r}); print(time.process_time() - began)"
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


def write(folder: Path, data: bytearray) -> Path:
    dump = rewriting.Dump(Path(unpack("hang", folder / "dump", ROOT / "samples/dumps")))
    model = dump.of(rewriting.GLOBAL_MEMORY)[0]
    dump.sections += (replace(model, address=ADDRESS + at, data=data) for at in range(0, SIZE, REGION_SIZE))
    return dump.save(folder / "dump")


def compare(kind: str, has_nans: bool) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        dump, plain = write(Path(folder), data := region(kind, has_nans)), Path(folder) / "plain"
        with plain.open("wb") as file:
            file.writelines([data] * (SIZE // REGION_SIZE))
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


def check_out_release(folder: Path) -> None:
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE], capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", folder, "--exclude", "samples"], input=archive, check=True)


def in_debugger(checkout: Path, dump: Path, command: str, *before: str) -> tuple[float, str]:
    """The CPU time of one command, and what it printed."""
    start = [find_debugger([]), "-nx", "-batch", "-x", str(checkout / "gdb_scripts/cudainfo.py")]
    commands = (f"target cudacore {dump}", *before, "echo @@@", TIMED.format(command))
    printed = subprocess.run([*start, *(w for each in commands for w in ("-ex", each))], capture_output=True, text=True)
    output, _, seconds = printed.stdout.partition("@@@")[2].rstrip().rpartition("\n")
    return float(seconds), output


def compare_filter(kind: str, has_nans: bool, text: str) -> bool:
    with tempfile.TemporaryDirectory() as name:
        folder, size = Path(name), 4 if kind == "float" else 2
        dump = write(folder, region(kind, has_nans))
        check_out_release(folder)

        def words(total: int) -> str:
            return f"memory {ADDRESS} --type {kind} --shape {total // size // 1024},1024 --format json"

        start = [*CUDAINFO, *words(SIZE).split(), "--core", str(dump)]
        commands = [*start, "--filter", text, "--limit", "100"], [*start, "--stats"]
        runs = zip(*([measure(each, "matched") for each in commands] for _ in range(3)), strict=True)
        ours, stats = (median(run.cpu_seconds for run in each) for each in runs)
        command = f"cudainfo {words(SIZE_IN_GDB)} --columns Index --limit 100 --filter '{text}'"
        # Imports and the first reading of the stop are the same for any command.
        timed = [in_debugger(checkout, dump, command, "cudainfo devices") for checkout in (ROOT, ROOT, ROOT, folder)]
        inside, (release, expected) = median(seconds for seconds, _ in timed[:3]), timed[3]
    if any(json.loads(timed[0][1])[key] != json.loads(expected)[key] for key in ("matched", "rows")):
        sys.exit(f"For {text}, the rows differ from those of {RELEASE}.")
    is_met = ours / stats <= MOST_TIMES_STATS and release / inside >= LEAST_TIMES_RELEASE
    print(
        f"{kind}{', with NaNs' if has_nans else ''}, {text}: "
        f"in a shell {ours:.2f} s, {ours / stats:.1f} times --stats; "
        f"in cuda-gdb {inside:.3f} s, {release / inside:.0f} times faster than {RELEASE}"
        f"{'' if is_met else '; TARGET MISSED'}",
        flush=True,
    )
    return is_met


def compare_threads() -> list[bool]:
    """The thread that is looked for is the last of 270,336. Reading the warps is part of each time."""
    results = []
    with tempfile.TemporaryDirectory() as name:
        check_out_release(folder := Path(name))
        variables(LAST_BLOCK, dump := folder / "dump")
        # The release needs minutes for them all.
        part = f"cudainfo {SEARCHES[0]}||FlatBlockIdx==32"
        ours, release = (in_debugger(checkout, dump, part)[0] for checkout in (ROOT, folder))
        print(f"Through 32 blocks: {ours:.2f} s, {release / ours:.1f} times faster than {RELEASE}", flush=True)
        for search in SEARCHES:
            seconds, output = sorted(in_debugger(ROOT, dump, f"cudainfo {search}") for _ in range(3))[1]
            if f"({LAST_BLOCK},0,0)" not in output or "(1023,0,0)" not in output:
                sys.exit(f"{search} did not find the last thread:\n{output}")
            results.append(seconds <= MOST_SECONDS)
            missed = "" if results[-1] else "; TARGET MISSED"
            print(f"{search}: {seconds:.2f} s{missed}", flush=True)
    return results


PARTS = {
    "stats": lambda: [compare(*case) for case in CASES],
    "filter": lambda: [compare_filter(*case) for case in FILTERS],
    "threads": compare_threads,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=PARTS)
    only = parser.parse_args().only
    compile_bytecode()
    results = [result for name, part in PARTS.items() if only in (None, name) for result in part()]
    sys.exit(not all(results))
