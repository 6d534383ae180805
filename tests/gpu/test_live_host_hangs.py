"""Hangs on the host, with the real driver. With -s, each prints what cudainfo said."""

import json

import pytest
from live import build, python_with
from running import run
from support import TEST_PROGRAMS

pytestmark = pytest.mark.gpu

FLAGS = "-g -lineinfo"


@pytest.fixture
def stalled(tmp_path):
    def summary(seconds, *command):
        output = run("--stall", seconds, "--output", tmp_path, "--", *command)
        print(output.err, output.out)
        (path,) = tmp_path.glob("*.summary.json")
        return json.loads(path.read_text())

    return summary


def source_of(stack):
    return next(frame["source"] for frame in stack if frame["leads"])


@pytest.mark.parametrize(("mode", "function"), [("function", "collect"), ("callback", "collect_if_fine")])
def test_a_stream_waits_for_a_callback_that_waits_for_the_main_thread(stalled, mode, function):
    main, other, *_ = stalled(2, build("stuck_callback", FLAGS), mode)["host_threads"]
    assert (main["is_main"], main["cuda_call"]["name"]) == (True, "cuStreamSynchronize")
    assert (source_of(main["stack"]).endswith("// wait"), main["cuda_call"]["seconds"] > 1) == (True, True)
    assert (other["callback"]["function"], other["mutex_owner"]) == (function, main["id"])
    assert source_of(other["stack"]).endswith("// callback")
    assert function in other["callback"]["queued_from"]["source"]


def test_callbacks_run_as_often_as_without_the_recorder_and_a_captured_one_reads_back(tmp_path):
    output = run("--output", tmp_path, "--", build("stuck_callback", FLAGS), "healthy")
    assert output == ("53000 1 10000\n", "", 0)


def test_a_data_loaders_stuck_worker_has_its_line(stalled):
    stuck, idle = stalled(4, python_with("torch"), TEST_PROGRAMS / "stuck_loader.py")["workers"]
    assert (len(stuck["pids"]), source_of(stuck["stack"]), len(idle["pids"])) == (1, "time.sleep(1000)", 2)
