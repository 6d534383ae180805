"""Faults that the real driver misses while dumps are on, and what a flush must not disturb."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from live import OPTIMISED, build, python_with
from support import ROOT, TEST_PROGRAMS, leading_line

from cudainfo.recorder.reading import read_record

pytestmark = pytest.mark.gpu

ABORTED = 134
TRITON = TEST_PROGRAMS / "last_store.py"
WAYS = (
    *("device", "stream", "stream-query", "per-thread", "other-stream", "thread", "beside", "between", "graph"),
    *("legacy", "event", "event-query", "elapsed", "callback", "copy", "copy-in", "copy-2d", "pageable", "free"),
    *("capture", "full", "blocked", "graph-copy", "interleaved", "memset", "copy-up", "reset", "exit"),
)
UNCHECKED = ("reset", "exit")
"""A plain run is told of no error in these."""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def line_of(path, mark):
    return next(at for at, text in enumerate(path.read_text().splitlines(), 1) if mark in text)


def finished(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=90)


def under_run(*words):
    return finished(sys.executable, "-m", "cudainfo", "run", "--timeout", 60, "--format", "json", *words)


def fault_of(result):
    assert (result.returncode, "told" in result.stdout) == (ABORTED, False), result.stdout + result.stderr
    (fault,) = json.loads(result.stdout.splitlines()[-1])["faults"]
    return fault


def culprit(fault):
    found = fault["likely"] or fault
    return found["block"][0], [thread[0] for thread in found["threads"]]


@pytest.mark.parametrize("way", WAYS)
def test_every_way_of_learning_of_a_last_store(way, monkeypatch):
    if way == "blocked":
        monkeypatch.setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1")
    program, source = build("last_store", f"{OPTIMISED} -g"), ROOT / "samples/crashes/last_store.cu"
    assert way in UNCHECKED or finished(program, way).stdout == "told 700\n"
    healthy = under_run(program, way, "healthy")
    assert (healthy.returncode, healthy.stdout, healthy.stderr) == (0, "" if way == "exit" else "told 0\n", "")
    fault = fault_of(under_run(program, way))
    assert (fault["line"], culprit(fault)) == (line_of(source, "// The store"), (3, [9]))
    assert leading_line(fault["captured_from"] or fault["launched_from"]) == line_of(source, "// The launch")
    assert read_record(str(*Path().glob("*/*.record"))).unseen == []


def test_the_driver_alone_misses_it():
    """Or the other tests prove nothing."""
    dumps_on = ("env", "CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1", build("last_store", f"{OPTIMISED} -g"))
    told = {way: finished(*dumps_on, way).stdout for way in ("device", "stream-query", "event", "copy", "graph")}
    assert set(told.values()) == {"told 0\n"}, told


def test_with_no_record_and_under_a_script_with_a_preload_of_its_own():
    program = build("last_store", f"{OPTIMISED} -g")
    assert fault_of(under_run("--no-record", program, "device"))["kernel"] == "scatter"
    assert culprit(fault_of(under_run("sh", "-c", f"LD_PRELOAD=libm.so.6 exec {program} device"))) == (3, [9])


@pytest.mark.parametrize(("way", "key"), [("launch", "launched_from"), ("graph", "captured_from")])
def test_a_triton_kernel(way, key):
    fault = fault_of(under_run(python_with("triton"), TRITON, way))
    assert (fault["line"], culprit(fault)) == (line_of(TRITON, "# The store"), (2, [44]))
    assert leading_line(fault[key]) == line_of(TRITON, "# The capture" if way == "graph" else "# The launch")


def test_launching_into_a_dump_always_leaves_a_report():
    for _ in range(int(os.environ.get("STORMS", 10))):
        result = under_run(build("launch_storm", OPTIMISED), 200)
        report = json.loads(result.stdout.splitlines()[-1])
        print("MEASURED", result.returncode, report["kind"])
        if report["kind"] == "cudainfo summary":
            assert "Assertion `is_well` failed." in report["faults"][0]["message"]
        else:
            assert (result.returncode, bool(report["dump_began"])) == (1, True)
            assert "check" in [launch["kernel"] for launch in report["launches"]]


def test_compute_sanitizer_finds_no_error_of_the_recorders():
    result = under_run(
        "compute-sanitizer", "--error-exitcode", 9, build("last_store", f"{OPTIMISED} -g"), "event", "ok"
    )
    assert (result.returncode, "ERROR SUMMARY: 0 errors" in result.stdout) == (0, True), result.stdout
