"""`status` and the watchdog, with the real driver and real NCCL. With -s, each prints what cudainfo said."""

import json
import os
import subprocess
import time
from contextlib import contextmanager

import pytest
from live import OPTIMISED, build, line_of, python_with
from running import CLEAN, CUDAINFO, run
from support import TEST_PROGRAMS
from watched_job import status, status_when

from cudainfo.capture.variables import LIGHT_DUMP_FLAGS

pytestmark = pytest.mark.gpu
SOURCE, STEPS = TEST_PROGRAMS / "queues.cu", TEST_PROGRAMS / "nccl_steps.py"
FLAGS = f"{OPTIMISED} -g -lcuda"


@pytest.mark.parametrize("queues", ["1", "8"])
def test_marks_change_no_order(tmp_path, queues):
    command, variables = [build("queues", FLAGS), "orders"], {"CUDA_DEVICE_MAX_CONNECTIONS": queues}
    plain = subprocess.run(command, capture_output=True, text=True, env=CLEAN | variables).stdout
    print(plain)
    assert run("--output", tmp_path, *command, **variables).out == plain
    assert "kernel overlaps" in plain


@pytest.mark.parametrize("mode", ["queue", "capture", "resets"])
def test_a_program_with_no_long_launch_is_left_alone(tmp_path, mode):
    output = run("--output", tmp_path, "--kernel-timeout=1", build("queues", FLAGS), mode)
    assert (output.status, output.out, output.err) == (0, "status 0 0\n", "")


@pytest.mark.parametrize(
    ("mode", "kernel", "mark", "blocks"),
    [
        ("hang", "await", "The long launch", "0"),
        ("hang", "await", "The long launch", "1"),
        ("graph", None, "The long replay", "0"),
    ],
)
def test_the_long_launch_is_named_and_the_program_goes_on(tmp_path, mode, kernel, mark, blocks):
    options = "--output", tmp_path, "--kernel-timeout=1", "--keep-running", "--format=json"
    output = run(*options, build("queues", FLAGS), mode, CUDA_LAUNCH_BLOCKING=blocks)
    assert (output.status, output.out) == (0, "status 0 0\n")
    (report,) = tmp_path.glob("*.status-*.json")
    (stream,) = json.loads(report.read_text())["processes"][0]["streams"]
    assert (stream["kernel"], stream["launched_from"]["line"]) == (kernel, line_of(SOURCE, mark))


def test_without_keep_running_it_is_dumped(tmp_path):
    output = run("--output", tmp_path, "--kernel-timeout=0.5", "--format=json", build("queues", FLAGS), "hang")
    assert (output.status, [each["name"] for each in json.loads(output.out)["kernels"]]) == (124, ["await"])


@contextmanager
def nccl_job(folder, order):
    def tell(word):
        (folder / "next").write_text(word)
        os.replace(folder / "next", folder / "order")

    tell(order)
    launcher = python_with("torch"), "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"
    job = *launcher, "--nproc-per-node", "4", STEPS, folder / "order", "6"
    with subprocess.Popen([*CUDAINFO, "run", "--output", folder / "out", "--", *job], env=CLEAN) as process:
        try:
            status_when(lambda found: sum((row["Sequence"] or 0) > 40 for row in found["rows"]) == 4, process.pid)
            yield process.pid, tell
        finally:
            tell("end")
        assert process.wait(30) == 0


def test_an_absent_rank_is_named_and_the_job_then_finishes(tmp_path):
    with nccl_job(tmp_path, "even") as (pid, tell):
        for _ in range(8):
            even = json.loads(status(pid, "--format", "json").out)
            assert (even["collectives"], even["late_ranks"]) == ([], [])
        print(status(pid).out)
        tell("absent")
        began = time.monotonic()
        status_when(lambda found: found["collectives"], pid)
        print(f"MEASURED named {time.monotonic() - began:.2f} s after it left")
        for target in (pid, tmp_path / "out"):
            began = time.monotonic()
            (stall,) = json.loads(status(target, "--format", "json").out)["collectives"]
            print(f"MEASURED status {target}: {time.monotonic() - began:.2f} s")
            assert (stall["reason"], stall["ranks"], stall["is_blamed"]) == ("not_called", [2], True)
            assert stall["named"][0]["host"]["line"] == line_of(STEPS, "Absent")
        print(status(pid).out)


@pytest.mark.parametrize("order", ["late", "slow"])
def test_a_rank_that_is_late_on_its_host_or_its_gpu_is_named(tmp_path, order):
    with nccl_job(tmp_path, order) as (pid, _):
        found = json.loads(status(pid, "--format", "json").out)
        print(status(pid).out)
        assert ([each["process"]["rank"] for each in found["late_ranks"]], found["collectives"]) == ([2], [])


def test_the_driver_still_runs_on_after_a_dump_without_its_abort(tmp_path):
    """This is why `run` has no --no-abort. If it fails, a driver may have made that possible."""
    dumping = {"CUDA_COREDUMP_FILE": f"{tmp_path}/dump", "CUDA_ENABLE_COREDUMP_ON_EXCEPTION": "1"}
    dumping["CUDA_COREDUMP_GENERATION_FLAGS"] = ",".join(("skip_abort", *LIGHT_DUMP_FLAGS))
    command = build("after_fault", OPTIMISED), "load"
    plain, dumped = (subprocess.check_output(command, text=True, env=CLEAN | more) for more in ({}, dumping))
    assert (plain, dumped.splitlines()[-1]) == ("status 700, no result\n", "status 0, a result")
