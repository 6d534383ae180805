"""`pytest --cudainfo`, and pytest under `run`, with the real driver, PyTorch and Triton."""

import json
import os
import shutil
import subprocess

import pytest
from junit import outcomes_in
from live import OPTIMISED, build, python_with
from running import CLEAN, run
from support import ROOT, TEST_PROGRAMS

pytestmark = pytest.mark.gpu
VARIABLES = {"PYTHONPATH": f"{ROOT}:{os.environ.get('PYTHONPATH', '')}".rstrip(":")}


@pytest.fixture
def command(tmp_path, monkeypatch):
    shutil.copy(TEST_PROGRAMS / "gpu_suite.py", tmp_path / "test_it.py")
    monkeypatch.chdir(tmp_path)
    return python_with("triton"), "-m", "pytest", "test_it.py"


def outcomes_of(command, *options, **variables):
    words = *command, "-p", "cudainfo.pytest_plugin", "--junitxml=junit.xml", *options
    result = subprocess.run(words, env=CLEAN | VARIABLES | variables, capture_output=True, text=True, timeout=120)
    print(result.stdout, result.stderr)
    assert result.returncode == 1
    outcomes = outcomes_in("junit.xml")
    assert {name: each.kind for name, each in outcomes.items()} == {
        name: "passed" if "innocent" in name else "failure" for name in outcomes
    }
    assert all(each.report.exists() for each in outcomes.values() if each.kind == "failure")
    return outcomes


def fault_of(outcome):
    return json.loads(outcome.report.with_suffix(".json").read_text())["faults"][0]


def test_a_fault_fails_the_test_that_launched_it(command):
    program = str(build("last_store", OPTIMISED))
    outcomes = outcomes_of(command, "--cudainfo", "-k", "not checked", FAULTING_PROGRAM=program)
    assert len(outcomes) == 7
    for name, phase in (("without_waiting[far]", "call"), ("in_fixture", "setup"), ("in_subprocess", "call")):
        fault = fault_of(outcomes[f"test_fault_{name}"])
        assert (fault["kernel"], fault["test"]["phase"]) == ("scatter", phase)
        assert fault["test"]["name"] == f"test_it.py::test_fault_{name}"


def test_a_check_fails_the_test_that_it_stops(command):
    checks = "--cudainfo-guard", "--cudainfo-nan", "--cudainfo-kernel-timeout=2"
    outcomes = outcomes_of(command, *checks, "-k", "checked or first or last")
    assert len(outcomes) == 5
    hang = json.loads(outcomes["test_checked_hang"].report.with_suffix(".json").read_text())
    assert [each["test"]["name"] for each in hang["kernels"]] == ["test_it.py::test_checked_hang"]
    assert outcomes["test_checked_slack"].message.startswith("Write past the end of float32[1000]")
    fault = fault_of(outcomes["test_checked_nan"])
    assert (bool(fault["nan"]), fault["test"]["name"]) == (True, "test_it.py::test_checked_nan")


def test_run_names_the_test_that_launched_and_not_the_one_that_waited(command):
    output = run("--output=out", "--format=json", "--", *command, "-k", "far or last", **VARIABLES)
    assert output.status == 134, output.out + output.err
    fault = json.loads(output.out.splitlines()[-1])["faults"][0]
    assert fault["test"]["name"] == "test_it.py::test_fault_without_waiting[far]"
