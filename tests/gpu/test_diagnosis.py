"""`run`, `snapshot` and a live `summary` with the real driver. With -s, each prints what cudainfo said."""

import json
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from live import DEBUG, OPTIMISED, build, python_with, session
from support import ROOT, TEST_PROGRAMS, cudainfo, missing

from cudainfo.capture.dumping import is_alive

pytestmark = pytest.mark.gpu

FRAMEWORKS = TEST_PROGRAMS / "out_of_bounds.py"
ABORTED = 134
CUDAINFO = (sys.executable, "-m", "cudainfo")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def run(*words):
    """The exit status, and the summary or the triage."""
    command = [*CUDAINFO, "run", "--output", "dumps", "--patience", "30", "--format", "json", *map(str, words)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=240)
    print(result.stderr[-3000:])
    report = next((line for line in result.stdout.splitlines() if line.startswith('{"kind"')), None)
    assert report, result.stdout[-3000:]
    report = json.loads(report)
    print(cudainfo(*(("summary", report["dump"]) if "dump" in report else ("triage", "dumps"))).out)
    return result.returncode, report


def test_a_triton_load_out_of_bounds_names_the_python_line():
    line = next(at for at, text in enumerate(FRAMEWORKS.read_text().splitlines(), 1) if text.endswith("# The fault"))
    status, summary = run("--", python_with("triton"), FRAMEWORKS, "triton")
    assert status == ABORTED
    assert {(f["kernel"], f["file"], f["line"], *f["block"]) for f in summary["faults"]} == {
        ("pick_rows", FRAMEWORKS.name, line, 6, 0, 0)
    }


def test_a_pytorch_index_assert_names_the_kernel_and_the_block():
    status, summary = run("--", python_with("torch"), FRAMEWORKS, "embedding")
    fault = summary["faults"][0]
    assert (status, fault["exception"]) == (ABORTED, "Warp Assert")
    assert fault["kernel"].startswith("at::native::")
    # Which block gets which index is up to the kernel, and PyTorch's versions use several.
    assert fault["block"] == [41, 0, 0] if "vectorized_gather" in fault["kernel"] else fault["block"]


@pytest.mark.parametrize("full", [(), ("--full",)])
def test_a_misaligned_store_names_the_thread(full):
    _, summary = run(*full, "--", build("faults", DEBUG), "misaligned")
    (fault,) = summary["faults"]
    assert (fault["line"], fault["block"]) == (14, [5, 0, 0])
    assert (fault["threads"], fault["cause"]) == ([[37, 0, 0]], "misaligned"), fault


def test_a_shared_overrun_blames_no_other_thread():
    _, summary = run("--", build("faults", OPTIMISED), "shared")
    (fault,) = summary["faults"]
    assert (fault["line"], fault["block"]) == (20, [5, 0, 0])
    assert fault["threads"] in (None, [[37, 0, 0]])


def test_a_timeout_names_the_odd_one_of_four_ranks():
    program = shlex.quote(str(build("ranks", OPTIMISED)))
    # Like torchrun, it ends all of them once one has ended.
    script = f"for r in 0 1 2 3; do RANK=$r WORLD_SIZE=4 {program} $r 2 & done; wait -n; kill -9 $(jobs -p)"
    status, triage = run("--timeout", 6, "--", "bash", "-c", script)
    assert (status, triage["unreadable"], triage["missing_ranks"]) == (124, [], [])
    assert [group["ranks"] for group in triage["groups"]] == [[2], [0, 1, 3]]
    assert triage["groups"][0]["differences"] == ["1 thread in wait_for_data, ranks.cu:6"]


def test_a_light_dump_keeps_the_mbarrier():
    status, summary = run("--timeout", 3, "--", build("cluster", OPTIMISED), "hang")
    assert status == 124
    assert [(state["expected"], state["pending"]) for wait in summary["waits"] if (state := wait["mbarrier"])] == [
        (97, 1)
    ]


def test_snapshots_leave_a_hung_program_running_until_its_time_is_up():
    command = [*CUDAINFO, "run", "--timeout", "9", "--output", "my dumps", "--", build("hang", OPTIMISED), "4", "128"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "launched\n"
            time.sleep(0.5)
            output = cudainfo("snapshot", "--force", process.pid, "--sample", 1, "--patience", 20, "--format", "json")
            print(output.err)
            assert (output.json["progress"]["still"], output.json["progress"]["moved"]) == (16, 0)
            assert "4096" in cudainfo("allocations", "--core", output.json["dump"]).out
            assert "3 warps wait at the barrier" in process.communicate(timeout=30)[0]
            assert (process.returncode, len(list(Path("my dumps").glob("*.nvcudmp")))) == (124, 3)
        finally:
            process.terminate()


@pytest.mark.parametrize("final", [("--force",), ("--final",)])
def test_a_snapshot_of_several_ranks(final):
    program = shlex.quote(str(build("ranks", OPTIMISED)))
    script = f"for r in 0 1 2; do RANK=$r {program} $r 2 & done; wait"
    command = [*CUDAINFO, "run", "--timeout", "40", "--", "sh", "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert [process.stdout.readline() for _ in range(3)] == ["launched\n"] * 3
        family = psutil.Process(process.pid).children(recursive=True)
        try:
            time.sleep(0.5)
            output = cudainfo("snapshot", *final, process.pid, "--patience", 15)
            print(output.out, output.err)
            assert "rank2: 1 thread in wait_for_data, ranks.cu:6" in output.out
            time.sleep(1)
            assert sum(map(is_alive, family)) == (0 if "--final" in final else 4)
        finally:
            for member in filter(is_alive, family):
                member.kill()


@pytest.mark.parametrize(
    "start", [(), ("env", "CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1"), (*CUDAINFO, "run")], ids=["plain", "dumps", "run"]
)
def test_a_fault_after_a_snapshot(start):
    program = build("late_fault", OPTIMISED)
    with subprocess.Popen([*start, program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "launched\n"
            output = cudainfo("snapshot", process.pid, "--patience", 20)
            assert (output.status, "could learn of a fault late" in output.err) == (bool(start), bool(start))
            if start:
                assert cudainfo("snapshot", "--force", process.pid, "--patience", 20).status == 0
            before = set(Path().rglob("*.nvcudmp"))
            first, second = process.communicate("\n", timeout=20)[0].split()[-2:]
        finally:
            process.kill()
    print("MEASURED a fault after a snapshot:", first, second)
    assert second == "cudaErrorIllegalAddress"
    # Without the recorder, dumps that were on leave the first synchronisation to succeed.
    assert first == second or "env" in start
    assert set(Path().rglob("*.nvcudmp")) == before


def test_sampling_tells_a_hang_from_work():
    def sampled(name, location, arguments):
        sample = "cudainfo summary --sample 1 --format json"
        steps = (f"break {location}", f"run {arguments}", "delete", sample, ("second", sample))
        return json.loads(session(build(name, DEBUG), "auto", *steps, timeout=90)["second"].out.splitlines()[-1])

    hung = sampled("hang", "wait_for_flag", "4 128")
    assert hung["progress"]["still"] == 16
    assert "3 warps wait at the barrier of hang.cu:9 for warp 2" in hung["waits"][0]["text"]
    busy = sampled("counters", "counters.cu:7", "2 128 2000000000")
    assert (busy["progress"]["still"], busy["progress"]["undecided"]) == (0, 8)


def test_a_stall_under_mpirun_dumps_every_rank():
    launcher = (shutil.which("mpirun") or missing("Open MPI"), "--allow-run-as-root", "--oversubscribe", "-n", "4")
    task = ("sh", "-c", f"exec {shlex.quote(str(build('ranks', OPTIMISED)))} $OMPI_COMM_WORLD_RANK 2")
    subprocess.run([*launcher, *CUDAINFO, "run", "--stall", "3", "--output", "dumps", *task], timeout=100)
    groups = cudainfo("triage", "dumps", "--format", "json").json["groups"]
    assert [group["ranks"] for group in groups] == [[2], [0, 1, 3]]
