"""`run --guard` and `catch overrun`, with the real driver."""

import json
import subprocess

import pytest
from live import OPTIMISED, build, line_of, python_with
from running import run
from support import TEST_PROGRAMS, debug, leading_line

pytestmark = pytest.mark.gpu
SOURCE, SCRIPT = TEST_PROGRAMS / "guarded.cu", TEST_PROGRAMS / "guarded.py"
FLAGS = f"{OPTIMISED} -g"


def guarded(folder, *command, option="--guard", status=134, **variables):
    """The program's results, and the report."""
    output = run(option, "--output", folder, "--format", "json", "--", *command, **variables)
    assert output.status == status, output.out + output.err
    *printed, report = output.out.splitlines()
    return [line for line in printed if line.startswith("result")], json.loads(report)


def plainly(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()


@pytest.mark.parametrize(
    ("way", "kind", "mark"),
    [
        ("far", "out_of_bounds", "The store"),
        ("before", "out_of_bounds", "The store"),
        ("stale", "freed", "The store"),
        ("table", "freed", "The indirect store"),
    ],
)
def test_a_silent_error_of_a_kernel_faults(tmp_path, way, kind, mark):
    program, option = build("guarded", FLAGS), "--guard=start" if way == "before" else "--guard"
    assert plainly(program, way)[0].startswith("result 0")
    (fault, *_) = guarded(tmp_path / "bad", program, way, option=option)[1]["faults"]
    assert (fault["line"], fault["cause_details"]["kind"]) == (line_of(SOURCE, mark), kind)
    assert guarded(tmp_path / "twin", program, way, "fixed", option=option, status=0)[0] == plainly(program, way, "ok")


def test_a_write_to_the_slack_is_found_at_the_end(tmp_path):
    (found,) = guarded(tmp_path, build("guarded", FLAGS), "near")[1]["overruns"]
    assert (found["first"], found["end"], found["made_at"]["line"]) == (4000, 4004, line_of(SOURCE, "The allocation"))
    assert [each["launched_from"]["line"] for each in found["launches"]] == [line_of(SOURCE, "The launch")]


def test_at_the_prompt():
    *_, summary = debug("cudainfo catch overrun", "run near", "cudainfo summary", start=[build("guarded", FLAGS)])
    assert "bytes 4,000 to 4,003 of 4,000" in summary.out


@pytest.mark.parametrize(("way", "mark"), [("far", "The store"), ("stale", "The stale store"), ("graph", "The store")])
def test_a_silent_error_in_pytorchs_pool_faults(tmp_path, way, mark):
    (fault, *_) = guarded(tmp_path, python_with("triton"), SCRIPT, way)[1]["faults"]
    cause = fault["cause_details"]
    assert (fault["line"], cause["kind"]) == (line_of(SCRIPT, mark), "out_of_bounds" if way == "far" else "freed")
    assert cause["allocation"]["tensor"]["made_at"] == f"guarded.py:{line_of(SCRIPT, 'The allocation')}"
    assert way == "far" or leading_line(fault["freed_from"]) == line_of(SCRIPT, "The free")


def test_a_write_to_a_tensors_slack_is_found(tmp_path):
    (found,) = guarded(tmp_path, python_with("triton"), SCRIPT, "near")[1]["overruns"]
    assert (found["tensor"]["shape"], found["first"], found["end"]) == ([100_000], 400_000, 400_008)
    assert [each["launched_from"]["line"] for each in found["launches"]] == [line_of(SCRIPT, "The launch")]


@pytest.mark.parametrize("allocator", ["backend:native", "expandable_segments:True", "backend:cudaMallocAsync"])
def test_streams_graphs_and_sharing_give_the_same_results(tmp_path, monkeypatch, allocator):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", allocator)
    command = python_with("triton"), SCRIPT, "correct"
    results, report = guarded(tmp_path, *command, status=0, PYTORCH_CUDA_ALLOC_CONF=allocator)
    # That backend takes its statistics from the driver's pool.
    kept = slice(0, 2 if "Async" in allocator else None)
    assert [line.split()[kept] for line in results] == [line.split()[kept] for line in plainly(*command)]
    assert (report["guard"]["guarded"] > 4500, report["guard"]["on_host"]) == (True, 0)


def test_graphs_that_branch_after_a_replay_give_the_same_results(tmp_path):
    command = python_with("triton"), SCRIPT, "branching"
    assert guarded(tmp_path, *command, status=0)[0] == plainly(*command)


@pytest.mark.parametrize("family", ["products", "convolutions", "attention", "solvers", "others"])
def test_no_library_is_stopped_for_reading_past_a_tensor(tmp_path, family):
    (result,), report = guarded(tmp_path, python_with("torch"), TEST_PROGRAMS / "libraries.py", family, status=0)
    assert report["guard"]["guarded"] > int(result.split()[1]) > 10
    print("MEASURED", family, result, report["guard"])
