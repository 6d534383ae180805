"""Times whole searches of `cudainfo race`, four at a time, against release 05a6396. Needs a GPU, nvcc and git.

python benchmarks/searches.py FOLDER [PREFIX...]

FOLDER gets each search's result. It also keeps the release and the programs, which are made only if it lacks them.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import NamedTuple

from common import RELEASE, ROOT, command_in, compile_bytecode, released
from forecast import KERNELS

SOURCES = ROOT / "benchmarks/searches"
AT_A_TIME = 4
BUDGETS = {"tiled": 35, "graphs": 25}
"""A search that fails counts with its whole budget."""
TILED_TARGET, GRAPH_TARGET = 4, 2
NOW = "now"


class Search(NamedTuple):
    name: str
    program: str
    arguments: list[str]


def searches() -> list[Search]:
    """Each tiled program has three kernels, and each kernel is in three programs."""
    kernels, graphs = list(KERNELS), re.findall(r"^TWINS\((\w+)", (SOURCES / "graphs.cu").read_text(), re.MULTILINE)
    threes = ([kernels[(first + step) % len(kernels)] for step in (0, 1, 3)] for first in range(len(kernels)))
    twins = (f"{name}_{kind}" for kind in ("racy", "fixed") for name in graphs)
    tiled = [Search(f"tiled_{'+'.join(three)}", "tiled", three) for three in threes]
    return [*tiled, *(Search(name, "graphs", [name]) for name in twins)]


def build(folder: Path, program: str, architecture: str) -> None:
    if not (folder / program).exists():
        flags = ["-O3", "-lineinfo", f"-arch={architecture}"]
        subprocess.run(["nvcc", *flags, "-o", folder / program, SOURCES / f"{program}.cu"], check=True)


def is_marked(access: dict) -> bool:
    lines = (SOURCES / "graphs.cu").read_text().splitlines()
    return access["file"].endswith("graphs.cu") and lines[access["line"] - 1].endswith("// races")


def run(cudainfo: list[str], search: Search, folder: Path, cache: Path) -> dict:
    """Each search has the recorder built, but no other search's disassembly."""
    with tempfile.TemporaryDirectory() as own, tempfile.TemporaryFile("w+") as report:
        environment = {**os.environ, "XDG_CACHE_HOME": str(shutil.copytree(cache, Path(own, "cache")))}
        options = ["--budget", str(BUDGETS[search.program]), "--output", own, "--format", "json"]
        command = [*cudainfo, "race", *options, "--", folder / search.program, *search.arguments]
        streams = {"stdin": subprocess.DEVNULL, "stdout": report, "stderr": subprocess.PIPE}
        began = time.monotonic()
        with subprocess.Popen(command, **streams, text=True, env=environment) as process:
            said = [(round(time.monotonic() - began, 2), line.rstrip()) for line in process.stderr]
        seconds = time.monotonic() - began
        report.seek(0)
        findings = json.load(report) if process.returncode in (0, 3) else None
    seconds = seconds if findings else max(seconds, BUDGETS[search.program])
    return {"name": search.name, "seconds": seconds, "said": said, "findings": findings}


def races(result: dict) -> list[dict]:
    return result["findings"]["races"] if result["findings"] else []


def first_printed(result: dict) -> float:
    return next((seconds for seconds, line in result["said"] if line.startswith("Found a")), result["seconds"])


def describe(result: dict) -> str:
    if not (findings := result["findings"]):
        return f"{result['seconds']:5.1f} s, failed"
    is_cut = any("budget" in (kernel["reason"] or "") for kernel in findings["kernels"])
    compared = sum(not race["orders"].get("unknown_because") for race in races(result))
    found = f"{len(races(result))} races, {compared} compared, first at {first_printed(result):.1f} s"
    text = f"{result['seconds']:5.1f} s, {findings['runs']:2} runs, {found if races(result) else 'no race'}"
    return f"{text}, out of budget" if is_cut else text


def summarise(title: str, results: dict[str, list[dict]], target: int | None) -> None:
    print(f"\n{title}")
    for tree, own in results.items():
        racy = [each for each in own if races(each) and each["name"].endswith("_racy")]
        false = sum(not (each in racy and all(map(is_marked, r["accesses"]))) for each in own for r in races(each))
        figures = [f"median {median(each['seconds'] for each in own):.1f} s"]
        if racy:
            figures += [f"{sum(len(races(each)) for each in racy)} races in {len(racy)} of {len(own)} kernels"]
            figures += [f"the first printed after a median {median(map(first_printed, racy)):.1f} s"]
        failed = sum(not each["findings"] for each in own)
        print(f"  {tree:<8} {', '.join(figures)}, {false} false reports, {failed} failed")
    if len(results) == 2:
        before, now = (median(each["seconds"] for each in results[tree]) for tree in (RELEASE, NOW))
        print(f"  {before / now:.1f} times faster" + (f" (target {target})" if target else ""))


def measure(tree: str, cudainfo: list[str], wanted: list[Search], folder: Path) -> list[dict]:
    def result(search: Search) -> dict:
        found = run(cudainfo, search, folder, Path(cache))
        (folder / f"{search.name}.{tree}.json").write_text(json.dumps(found))
        print(f"{tree:<8} {search.name:<42} {describe(found)}", flush=True)
        return found

    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(AT_A_TIME) as pool:
        # It finds no kernel, but builds the recorder.
        subprocess.run([*cudainfo, "race", "true"], capture_output=True, env={**os.environ, "XDG_CACHE_HOME": cache})
        return list(pool.map(result, wanted))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=lambda path: Path(path).resolve())
    parser.add_argument("prefixes", nargs="*")
    parser.add_argument("--tree", action="append", choices=(RELEASE, NOW))
    parser.add_argument("--arch", default="native")
    arguments = parser.parse_intermixed_args()
    (folder := arguments.folder).mkdir(parents=True, exist_ok=True)
    wanted = [each for each in searches() if each.name.startswith(tuple(arguments.prefixes) or "")]
    if not (folder / RELEASE).exists():
        released(folder, more=("gdb_scripts",))
    compile_bytecode()
    for program in BUDGETS:
        build(folder, program, arguments.arch)
    trees = {RELEASE: command_in(folder / RELEASE), NOW: command_in(ROOT)}
    results = {tree: measure(tree, trees[tree], wanted, folder) for tree in arguments.tree or trees}
    groups = (
        ("Correct tiled and sorting programs", "^tiled_", TILED_TARGET),
        ("Graph kernels with a race", "_racy$", GRAPH_TARGET),
        ("Their correct twins", "_fixed$", None),
        ("All graph kernels", "_(racy|fixed)$", GRAPH_TARGET),
    )
    for title, pattern, target in groups:
        group = {tree: [each for each in own if re.search(pattern, each["name"])] for tree, own in results.items()}
        if all(group.values()):
            summarise(title, group, target)


if __name__ == "__main__":
    main()
