"""`cudainfo race` and its replay on the real driver. benchmarks/races.py runs all the labelled kernels."""

import json
import subprocess
import sys

import psutil
import pytest
from live import DEBUG, OPTIMISED, WARPS, Terminal, build, python_with
from support import ROOT, TEST_PROGRAMS, cuda_gdb, debug

pytestmark = pytest.mark.gpu


@pytest.fixture
def race(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=":")
    monkeypatch.setenv("CUDAINFO_GDB", cuda_gdb())
    monkeypatch.setenv("CUDAINFO_LOG", "debug")

    def search(*command, options=("--budget", "60")):
        words = [sys.executable, "-m", "cudainfo", "race", "--output", tmp_path, "--format", "json", *options]
        result = subprocess.run([*words, "--", *command], capture_output=True, text=True, stdin=subprocess.DEVNULL)
        print(result.stdout, result.stderr[-6000:])
        found = json.loads(result.stdout)
        assert result.returncode == (3 if found["races"] else 0)
        assert not [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == [*map(str, command)]]
        return found

    return search


def accesses(race):
    return sorted((each["kind"], each["line"]) for each in race["accesses"])


@pytest.mark.parametrize("flags", [OPTIMISED, DEBUG])
def test_a_block_that_does_not_wait_for_the_others(race, flags):
    (found,) = race(build("orders", flags), "1")["races"]
    assert (found["kernel"], found["argument"], accesses(found)) == ("total", 1, [("read", 21), ("write", 18)])
    (difference,) = found["orders"]["differences"]
    assert (difference["found"], difference["usual"]) == ("WRONG 1", "WRONG 0")
    assert found["accesses"][difference["first"]]["kind"] == "read"


def test_a_missing_barrier_in_2048_blocks(race):
    (found,) = race(build("orders", OPTIMISED), "0")["races"]
    assert (found["variable"], accesses(found)) == ("part", [("read", 12), ("write", 9)])
    assert [each["found"] for each in found["orders"]["differences"]] == ["WRONG 1"]


def test_the_softmax(race):
    (found,) = race(build("../values/softmax", OPTIMISED))["races"]
    assert (found["variable"], found["offset"], accesses(found)) == ("red", 0, [("read", 19), ("write", 21)])


@pytest.mark.parametrize("mode", ["plain", "atomic"])
def test_a_triton_kernel(race, mode):
    script = TEST_PROGRAMS / "triton_sums.py"
    line = next(n for n, text in enumerate(script.read_text().splitlines(), 1) if text.endswith("# races"))
    found = race(python_with("triton"), script, mode, options=("--budget", "90"))
    assert [kernel["name"] for kernel in found["kernels"] if kernel["searched"]] == ["add_rows"]
    assert list(map(accesses, found["races"])) == [[("read", line), ("write", line)]] * (mode == "plain")


@pytest.mark.parametrize("twin", ["queue_lock", "buffer_handoff", "reduce_warp_tail"])
def test_locks_flags_and_lanes(race, twin):
    program = build("races/main", OPTIMISED)
    assert race(program, f"{twin}_racy")["races"]
    correct = race(program, f"{twin}_fixed")
    assert (correct["races"], correct["mishaps"], correct["kernels"][0]["limits"]) == ([], [], [])


def test_a_program_that_returns_without_synchronising(race):
    (found,) = race(build("unawaited", OPTIMISED))["races"]
    assert (found["kernel"], accesses(found)) == ("add", [("read", 3), ("write", 3)])
    (replayed,) = debug(f"cudainfo race --replay {found['replay']}", timeout=40)
    assert replayed.out.count("Froze warp") == 2


def test_a_kernel_that_spins_does_not_outlast_the_search(race):
    (kernel,) = race(build("hang", OPTIMISED), "2", "128", options=("--budget", "15"))["kernels"]
    assert kernel["searched"]


def test_a_replay_holds_both_warps_ten_times_of_ten(race):
    (found,) = race(build("orders", OPTIMISED), "1")["races"]
    blocks = {each["kind"]: each["block"][0] for each in found["accesses"]}
    for _ in range(10):
        steps = (f"cudainfo thaw --block {blocks['read']}", "continue", "cudainfo thaw --all", "continue")
        outputs = debug(f"cudainfo race --replay {found['replay']}", f"{WARPS} --filter Frozen", *steps, timeout=40)
        assert {row["FlatBlockIdx"]: row["Line"] for row in outputs[1].rows} == {
            blocks["read"]: 21,
            blocks["write"]: 18,
        }
        assert "WRONG 1" in outputs[-1].out


def test_a_replay_is_ready_for_the_full_screen_view(race):
    program = build("orders", DEBUG)
    (found,) = race(program, "1")["races"]
    with Terminal(program) as terminal:
        assert terminal.type(f"cudainfo race --replay {found['replay']}").count("Froze warp") == 2
        assert "?" not in terminal.type("cudainfo watch blockIdx.x --limit 1")
        assert "orders.cu" in terminal.look("cudainfo tui\n", "total")
