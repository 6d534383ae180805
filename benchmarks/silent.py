"""How often `run --guard` and `run --nan` name the line of a silent error, what they cost, and compute-sanitizer too.

python3 benchmarks/silent.py programs FOLDER     # model-labelled faults, each with a correct twin
python3 benchmarks/silent.py workloads FOLDER    # real models, which must give no finding and the same results
python3 benchmarks/silent.py speed FOLDER        # the steps of recorded_training.py; leave the GPU to it
python3 benchmarks/silent.py judge FOLDER        # judges the stored runs again, and needs no GPU

The others need nvcc, compute-sanitizer, PyTorch, Triton, CuPy, JAX, torchvision, timm and transformers.
The status is 1 if a target is missed.

In silent/, a program's name starts with its option: guard, start (--guard=start) or nan. The comment `named: NAME`
marks the lines that a right report names: the user's operation, or a kernel's own line and its launch. A report that
names any other line of these programs in their place is not right. `origin: NAME` marks the free or the first
infinity, and is counted apart.

`programs FOLDER --set held_out` runs silent/held_out/ instead, which was written without sight of the checks' code.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import median, quantiles

import psutil
from common import ROOT
from recorded_training import STEPS

SOURCES = ROOT / "benchmarks/silent"
FLAGS = {"guard": "--guard", "start": "--guard=start", "nan": "--nan"}
SANITIZERS = {"sanitizer": [], "sanitizer-uncached": ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1"]}
# The processes share the cores and the GPU's memory, of which JAX would take three quarters.
SHARING = {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "4", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
IMPORTS = {"PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(SOURCES)]))}
MOST_DUMPING = 3
LEAST_RIGHT = 0.95
MOST_SLOWDOWN = {"large": {"guard": 1.15, "nan": 1.5}, "small": {"guard": 2, "nan": 2}}
LEAST_LEAD = 50
"""How many times faster the large step must be with --guard than under compute-sanitizer with caching off."""


def named_lines(report):
    """The (path, line) pairs that a report blames. All that depends on the keys of a finding is here."""

    def leading(stack):
        return next(((frame["path"], frame["line"]) for frame in stack or () if frame.get("leads")), None)

    for fault in report.get("faults") or ():
        yield fault.get("file"), fault.get("line")
        launch = leading(fault.get("captured_from")) or leading(fault.get("launched_from"))
        # Every operation's gradient is launched from the same `backward()`, which tells nothing.
        if launch == leading(fault.get("backward_from")):
            launch = leading(fault.get("forward_from")) or launch
        if launch:
            yield launch


def mentioned_lines(part):
    """The leading frames anywhere in a report."""
    if isinstance(part, dict) and part.get("leads"):
        yield part.get("path"), part.get("line")
    elif isinstance(part, dict | list):
        for each in part.values() if isinstance(part, dict) else part:
            yield from mentioned_lines(each)


def own(lines):
    """Those in the programs' files, as FILE:LINE in the same order."""
    return [f"{Path(path).name}:{line}" for path, line in lines if path and (SOURCES / Path(path).name).is_file()]


def report_of(run):
    with suppress(ValueError, IndexError):
        if run["status"] and isinstance(report := json.loads(run["stdout"].splitlines()[-1]), dict):
            return report
    return None


def result_of(run):
    """The digest and the count of NaNs, if the run ended well."""
    found = re.search(r"^RESULT (\w+) (\d+) NaNs$", run["stdout"], re.MULTILINE)
    return (found[1], int(found[2])) if found and run["status"] == 0 else None


def judge_sanitizer(run):
    errors = re.split(r"=+ Invalid __\w+__ ", run["stdout"])
    if len(errors) == 1:
        return "missed" if result_of(run) else "no result"
    lines = own(re.findall(r"([\w.]+):(\d+)", errors[1]))
    return "right" if lines and lines[0] in run["named"] else "found, not at the line"


def judge_fault(run):
    if (report := report_of(run)) is None:
        return "missed" if result_of(run) else "no result"
    lines, marked = set(own(named_lines(report))), set(run["named"])
    # A write to the slack is reported with the launches that were given the memory, and one must be the culprit.
    given = [each["launched_from"] for found in report.get("overruns") or () for each in found["launches"]]
    if listed := set(own((frame["path"], frame["line"]) for frame in given if frame)):
        return "right" if listed <= marked else "among the launches" if listed & marked else "wrong line"
    if not lines:
        return "no line"
    return "right" if lines <= marked else "among other lines" if lines & marked else "wrong line"


def judge(run):
    if run["tool"] == "plain":
        result, has_nan = result_of(run), run["variant"] == "fault" and run["option"] == "nan"
        is_undefined = run["variant"] == "fault" and not has_nan
        return "as labelled" if result and (is_undefined or bool(result[1]) == has_nan) else "not as labelled"
    if not run["plain_result"]:
        return "not as labelled"
    if run["tool"] == "plain-again":
        return "repeats" if result_of(run) == tuple(run["plain_result"]) else "does not repeat"
    if run["tool"] in SANITIZERS:
        return judge_sanitizer(run)
    if run["variant"] == "fault":
        return judge_fault(run)
    if not result_of(run):
        report = report_of(run)
        is_finding = report and (report.get("kind") != "cudainfo launches" or report.get("overruns"))
        return "false report" if is_finding else "no result"
    return "clean" if result_of(run) == tuple(run["plain_result"]) else "other results"


def show(run):
    verdict, detail = judge(run), ""
    if run["status"] is None:
        detail = "timed out"
    elif verdict in ("no result", "not as labelled"):
        detail = f"status {run['status']}: {(run['stderr'].strip() or run['stdout'].strip())[-200:]!r}"
    elif verdict != "right" and (report := report_of(run)):
        detail = f"names {sorted(set(own(named_lines(report))))}, marked {run['named']}"
    line = f"{run['name']:26}{run['variant']:9}{run['tool']:19}{run['seconds']:5.1f} s  {verdict}  {detail}"
    print(line.rstrip() + "\n", end="", flush=True)


def summarise(runs):
    """Prints the rates, and returns whether all meet their targets."""
    groups, is_met = {}, bool(runs)
    for run in runs:
        groups.setdefault((run["tool"].replace("start", "guard"), run["variant"]), []).append(run)
    for (tool, variant), group in sorted(groups.items()):
        counts = Counter(map(judge, group))
        good = sum(counts[verdict] for verdict in ("right", "among the launches", "clean", "as labelled", "repeats"))
        line = f"{tool}, {variant}s: {good} of {len(group)} ({good / len(group):.0%}) {dict(counts)}"
        if tool in FLAGS:
            meets = good / len(group) >= (LEAST_RIGHT if variant == "fault" else 1)
            is_met &= meets
            line += "" if meets else "; MISSES its target"
        if tool in FLAGS and variant == "fault" and (traced := [run for run in group if run["origin"]]):
            found = sum(bool({*own(mentioned_lines(report_of(run)))} & {*run["origin"]}) for run in traced)
            line += f"; {found} of {len(traced)} mention the origin"
        print(line, flush=True)
    return is_met


def under(tool, output):
    """The start of a command that runs a program with that tool."""
    if tool in SANITIZERS:
        return [*SANITIZERS[tool], "compute-sanitizer", "--report-api-errors", "no", "--print-limit", "1"]
    if tool in FLAGS:
        return [sys.executable, "-m", "cudainfo", "run", FLAGS[tool], "--format", "json", "--output", output, "--"]
    return []


@contextmanager
def started(command, seconds, **streams):
    """A process that is killed with its descendants after that time, or when the block is left."""
    process = subprocess.Popen(command, cwd=ROOT, text=True, **streams)
    parent = psutil.Process(process.pid)

    def kill():
        with suppress(psutil.NoSuchProcess):
            for each in [*parent.children(recursive=True), parent]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()

    (timer := threading.Timer(seconds, kill)).start()
    try:
        yield process
    finally:
        timer.cancel()
        kill()
        process.wait()


def execute(case, tool, options):
    """Runs, stores and shows one case with one tool."""
    name, began = f"{case['name']}.{case['variant']}.{tool}", time.monotonic()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        stdout, stderr = Path(scratch, "stdout"), Path(scratch, "stderr")
        command = under(tool, (options.dumps or Path(scratch)).absolute() / name) + case["command"]
        with stdout.open("w") as out, stderr.open("w") as errors:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": errors}
            with started(command, options.timeout, env=os.environ | SHARING | IMPORTS, **streams) as process:
                status = process.wait()
        texts = {"stdout": stdout.read_text(errors="replace"), "stderr": stderr.read_text(errors="replace")[-20_000:]}
    seconds = time.monotonic() - began
    run = case | texts | {"tool": tool, "status": status if seconds < options.timeout else None, "seconds": seconds}
    (options.folder / f"{name}.json").write_text(json.dumps(run))
    show(run)
    return run


def run_cases(cases, options):
    """Each case runs plainly first, which proves its label and fills the compilers' caches."""

    def checked(case, tool):
        runs = [execute(case, tool, options)]
        return [*runs, execute(case, "plain-again", options)] if judge(runs[0]) == "other results" else runs

    runs, later = [], []
    with ThreadPoolExecutor(options.jobs) as quiet, ThreadPoolExecutor(min(options.jobs, MOST_DUMPING)) as dumping:
        try:
            first = {quiet.submit(execute, case, "plain", options): case for case in cases}
            for done in as_completed(first):
                runs.append(plain := done.result())
                case = first[done] | {"plain_result": result_of(plain) if judge(plain) == "as labelled" else None}
                for tool in case["tools"]:
                    pool = dumping if case["variant"] == "fault" and tool in FLAGS else quiet
                    later.append(pool.submit(checked, case, tool))
            runs += [run for each in later for run in each.result()]
        finally:
            for pool in (quiet, dumping):
                pool.shutdown(wait=False, cancel_futures=True)
    return summarise(runs)


def is_chosen(name, option, options):
    return option.replace("start", "guard") in options.check and re.search(options.only, name)


def programs(options):
    marks, sources = {}, SOURCES / options.set
    for path in sorted(sources.glob("*_programs.*")):
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if mark := re.search(r"(?:#|//) (named|origin): (\w+)$", line):
                marks.setdefault((mark[2], path), {"named": [], "origin": []})[mark[1]].append(f"{path.name}:{number}")
    with tempfile.TemporaryDirectory() as folder:
        cases, binary = [], f"{folder}/cuda_programs"
        for variant in ("fault", "twin"):
            for (name, path), lines in marks.items():
                if is_chosen(name, option := name.partition("_")[0], options):
                    has_peer = variant == "fault" and option != "nan" and not options.no_sanitizer
                    command = [binary] if path.suffix == ".cu" else [sys.executable, str(path)]
                    case = {"name": name, "variant": variant, "option": option, "command": [*command, name, variant]}
                    cases.append(case | lines | {"tools": [option, *(SANITIZERS if has_peer else ())]})
        if any(binary in case["command"] for case in cases):
            build = ["nvcc", "-arch=native", "-O2", "-g", "-lineinfo", "-o", binary, sources / "cuda_programs.cu"]
            subprocess.run(build, check=True)
        return run_cases(cases, options)


def workloads(options):
    path = SOURCES / "workloads.py"
    names = re.findall(r"^def workload_(\w+)", path.read_text(), re.MULTILINE)
    shared = {"variant": "workload", "tools": options.check, "named": []}
    # The slowest come last in the file.
    cases = [shared | {"name": name, "command": [sys.executable, str(path), name]} for name in reversed(names)]
    return run_cases([case for case in cases if re.search(options.only, case["name"])], options)


def time_steps(model, tools, turns, options):
    """The seconds of a step in each turn, for each tool. All are alive at once and take turns, as speeds drift."""

    def read_step(process):
        return next((float(line) / STEPS for line in process.stdout if re.fullmatch(r"[\d.]+\n", line)), None)

    def take_turn(process):
        with suppress(BrokenPipeError):
            os.write(process.stdin.fileno(), b"\n")
        return read_step(process)

    command = [sys.executable, ROOT / "benchmarks/recorded_training.py", "--train", "--model", model]
    seconds, pipes = {tool: [] for tool in tools}, {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, ExitStack() as running:
        processes = {
            tool: running.enter_context(started(under(tool, f"{folder}/{tool}") + command, options.timeout, **pipes))
            for tool in tools
        }
        for process in processes.values():
            read_step(process)
        for turn in range(turns):
            for tool in tools[:: -1 if turn % 2 else 1]:
                seconds[tool].append(take_turn(processes[tool]))
        for process in processes.values():
            process.stdin.close()
        # A finding at the exit makes the figures worthless too.
        return {tool: seconds[tool] for tool in tools if processes[tool].wait() == 0 and all(seconds[tool])}


def show_speed(model, tools, seconds):
    """Prints the ratios, and returns whether all meet their targets."""
    is_met = True
    for tool in tools:
        if tool not in seconds or "plain" not in seconds:
            print(f"{model} step, {tool}: no result", flush=True)
            is_met = False
            continue
        line, meets = f"{model} step, {tool}: {(step := median(seconds[tool])) * 1000:.1f} ms", True
        if tool in FLAGS:
            low, ratio, high = quantiles(a / b for a, b in zip(seconds[tool], seconds["plain"], strict=True))
            meets = ratio <= (most := MOST_SLOWDOWN[model][tool])
            line += f", {ratio:.2f} times plain (quartiles {low:.2f}, {high:.2f}); target at most {most}"
        elif tool in SANITIZERS:
            line += f", {step / median(seconds['plain']):.1f} times plain"
            if "guard" in seconds:
                line += f", {(lead := step / median(seconds['guard'])):.1f} times --guard"
                if (model, tool) == ("large", "sanitizer-uncached"):
                    meets = lead >= LEAST_LEAD
                    line += f"; target at least {LEAST_LEAD}"
        print(line + ("" if meets else "; MISSES it"), flush=True)
        is_met &= meets
    return is_met


def speed(options):
    results = []
    for model in (model for model in MOST_SLOWDOWN if re.search(options.only, model)):
        tools = ["plain", *options.check]
        seconds = time_steps(model, tools, options.turns, options)
        if "guard" in tools and not options.no_sanitizer:
            tools += SANITIZERS
            seconds |= time_steps(model, list(SANITIZERS), 1, options)
        (options.folder / f"{model}.speed").write_text(json.dumps([model, tools, seconds]))
        results.append(show_speed(model, tools, seconds))
    return bool(results) and all(results)


def judge_stored(options):
    runs = [json.loads(path.read_text()) for path in sorted(options.folder.glob("*.json"))]
    runs = [run for run in runs if re.search(options.only, run["name"])]
    runs = [run for run in runs if run["tool"] not in FLAGS or is_chosen(run["name"], run["tool"], options)]
    for run in runs:
        show(run)
    results = [summarise(runs)] if runs else []
    results += [show_speed(*json.loads(path.read_text())) for path in sorted(options.folder.glob("*.speed"))]
    return bool(results) and all(results)


if __name__ == "__main__":
    steps = {"programs": programs, "workloads": workloads, "speed": speed, "judge": judge_stored}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=steps)
    parser.add_argument("folder", type=Path, help="where each run's output and report are stored")
    parser.add_argument("--check", choices=("guard", "nan"), help="both by default")
    parser.add_argument("--set", choices=("held_out",), default="", help="the programs of that folder of silent/")
    parser.add_argument("--only", default="", metavar="PATTERN", help="a regular expression for the names")
    parser.add_argument("--jobs", type=int, default=12, help=f"runs at once, beside {MOST_DUMPING} that are to dump")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for each run")
    parser.add_argument("--turns", type=int, default=20, help=f"of {STEPS} steps each, for the speed")
    parser.add_argument("--no-sanitizer", action="store_true", help="leave compute-sanitizer out")
    parser.add_argument("--dumps", type=Path, metavar="DIR", help="keep the dumps there")
    arguments = parser.parse_args()
    arguments.check = [arguments.check] if arguments.check else ["guard", "nan"]
    arguments.folder.mkdir(parents=True, exist_ok=True)
    start = time.monotonic()
    has_met_targets = steps[arguments.step](arguments)
    print(f"{'Passed' if has_met_targets else 'Failed'} in {time.monotonic() - start:.0f} s.")
    sys.exit(not has_met_targets)
