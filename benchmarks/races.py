"""Runs `cudainfo race`, racecheck and plain runs on the labelled kernels. Needs a GPU, nvcc and compute-sanitizer.

python benchmarks/races.py run RESULTS [PREFIX...]    # adds a line for each kernel that RESULTS lacks
python benchmarks/races.py table RESULTS
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parents[1]
PLAIN_RUNS = 5


def timed(command):
    began = time.monotonic()
    result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, cwd=ROOT, timeout=90)
    return result, time.monotonic() - began


def search(program, name):
    options = ["--budget", "60", "--output", program.parent, "--format", "json"]
    result, seconds = timed([sys.executable, "-m", "cudainfo", "race", *options, "--", program, name])
    if result.returncode not in (0, 3):
        sys.exit(f"The search of {name} failed: {result.stderr}")
    return {"reports": result.returncode == 3, "seconds": seconds, "findings": json.loads(result.stdout)}


def racecheck(program, name):
    result, seconds = timed(["compute-sanitizer", "--tool", "racecheck", program, name])
    if "RACECHECK SUMMARY" not in result.stdout:
        sys.exit(f"racecheck failed on {name}: {result.stdout}{result.stderr}")
    return {"reports": "Race reported" in result.stdout, "seconds": seconds}


def plain_runs(program, name):
    """A race shows if any checksum differs from the correct twin's."""
    right = timed([program, name.replace("_racy", "_fixed")])[0].stdout
    runs = [timed([program, name]) for _ in range(PLAIN_RUNS)]
    return {"reports": any(result.stdout != right for result, _ in runs), "seconds": sum(each for _, each in runs)}


TOOLS = {"cudainfo race": search, "racecheck": racecheck, f"{PLAIN_RUNS} plain runs": plain_runs}


def saved(path):
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def run(path, prefixes, flags, tools):
    done = {(each["name"], each["tool"]) for each in saved(path)}
    with tempfile.TemporaryDirectory() as folder, path.open("a", buffering=1) as file:
        program, source = Path(folder) / "races", ROOT / "tests/programs/races/main.cu"
        subprocess.run(["nvcc", "-arch=native", *flags.split(), "-o", program, source], check=True)
        for label in json.loads(timed([program, "--list"])[0].stdout):
            for tool in tools if label["name"].startswith(tuple(prefixes) or "") else ():
                if (label["name"], tool) not in done:
                    found = TOOLS[tool](program, label["name"])
                    print(
                        f"{label['name']}, {tool}: {'race' if found['reports'] else 'none'}, {found['seconds']:.1f} s"
                    )
                    file.write(json.dumps({**label, "tool": tool, **found}) + "\n")


def table(path):
    def share(rows):
        return f"{sum(row['reports'] for row in rows)} of {len(rows)}"

    print("| | Races in shared memory | In global memory | Reported in correct kernels | Median time |")
    print("|---" * 5 + "|")
    for tool in TOOLS:
        if rows := [row for row in saved(path) if row["tool"] == tool]:
            groups = ([row for row in rows if row["memory"] == memory] for memory in ("shared", "global", None))
            print(f"| {tool} | {' | '.join(map(share, groups))} | {median(row['seconds'] for row in rows):.1f} s |")
    wrong = [row["name"] for row in saved(path) if row["tool"] == "cudainfo race" and row["reports"] != row["racy"]]
    print("\ncudainfo race is wrong on:", ", ".join(wrong) or "none")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=("run", "table"))
    parser.add_argument("results", type=Path)
    parser.add_argument("prefixes", nargs="*")
    parser.add_argument("--flags", default="-O3 -lineinfo")
    parser.add_argument("--tool", action="append", choices=TOOLS)
    arguments = parser.parse_intermixed_args()
    if arguments.action == "run":
        run(arguments.results, arguments.prefixes, arguments.flags, arguments.tool or TOOLS)
    table(arguments.results)


if __name__ == "__main__":
    main()
