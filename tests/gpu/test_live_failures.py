"""`run` on programs whose allocations and launches the real driver refuses. With -s, each prints what cudainfo said."""

import json
import subprocess
import sys

import pytest
from live import OPTIMISED, build, python_with
from support import ROOT, TEST_PROGRAMS, cudainfo

from cudainfo.model.summary.failures import Limit

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def run(*words):
    """The exit status, and the report if there is one."""
    command = [sys.executable, "-m", "cudainfo", "run", "--format", "json", "--", *map(str, words)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    report = next((json.loads(line) for line in result.stdout.splitlines() if line.startswith('{"kind"')), None)
    print(result.stderr[-1000:], cudainfo("summary", report.get("dump") or report["record"]).out if report else "")
    return result.returncode, report


def in_mode(mode):
    return run(build("failed_calls", f"{OPTIMISED} -g"), mode)


def line_of(mode, program="failed_calls.cu"):
    lines = enumerate((TEST_PROGRAMS / program).read_text().splitlines(), 1)
    return next(at for at, text in lines if mode in text.replace("#", "//").partition("  // ")[2].split())


def called_from(failure):
    return next(frame["line"] for frame in failure["called_from"] if frame["leads"])


@pytest.mark.parametrize("limit", [each.value for each in Limit])
def test_a_refused_launch_is_explained_though_the_program_ends_well(limit):
    status, report = in_mode(limit)
    (failure,) = report["failures"]
    assert (status, called_from(failure)) == (0, line_of(limit))
    assert [each["limit"] for each in failure["launch"]["broken"]] == [limit]


def test_a_kernel_that_was_built_for_another_gpu_is_named():
    subprocess.run(["nvcc", "-g", "-gencode=arch=compute_75,code=sm_75", TEST_PROGRAMS / "rounds.cu"], check=True)
    failure = run("./a.out")[1]["failures"][-1]
    assert (failure["status"], bool(failure["launch"]["kernel"]), called_from(failure) > 0) == (209, True, True)


def test_an_unchecked_allocation_is_reported_though_another_follows():
    status, report = in_mode("unchecked")
    (failure,) = report["failures"]
    assert (status, failure["size"], called_from(failure)) == (0, 1 << 42, line_of("unchecked"))
    assert {each["use"]: each["size"] for each in failure["memory"]["shares"]}["program"] == 1 << 20


def test_the_allocation_behind_a_null_pointer_is_named():
    cause = in_mode("null")[1]["faults"][0]["cause_details"]
    assert (cause["kind"], called_from(cause["failed_allocation"])) == ("null_pointer", line_of("null"))


def test_what_the_program_tries_again_is_not_reported():
    assert in_mode("retries") == (0, None)


def test_pytorch_runs_out_of_memory_on_the_line_that_keeps_growing():
    status, report = run(python_with("torch"), ROOT / "samples/failures/torch_oom.py")
    first = report["failures"][0]["memory"]["holders"][0]
    assert (status, first["made_from"]["line"], first["used_from"]["line"]) == (1, 10, 11)
    assert round(first["growth"] / 2**20) == 272
