"""`run` and `triage` on jobs with the real recorder and py-spy. The driver and NCCL are stand-ins, and the dumps are
real ones of other programs. tests/gpu/test_live_host.py has the real NCCL."""

import json
import os
import shutil
import signal
import struct
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest
from rewriting import BLOCKS, GRIDS, METADATA, Dump
from running import CLEAN, CUDAINFO, run, wait_for
from support import HELPERS, ROOT, TEST_PROGRAMS, cudainfo, kernel_symbol

JOB = TEST_PROGRAMS / "stand_in_job.py"
TIME_MARK = 0x7E57_7E57


def line_of(text, nth=0):
    return [number for number, line in enumerate(JOB.read_text().splitlines(), 1) if text in line][nth]


@pytest.fixture(scope="module")
def states(tmp_path_factory, dump):
    folder, facts = tmp_path_factory.mktemp("states"), {}
    for state, name in {"collective": "rank0", "own": "rank2", "idle": "idle", "fault": "illegal_opt"}.items():
        rewritten = Dump(dump(name))
        rewritten.of(METADATA)[0].put("I", 28, TIME_MARK)
        # A grid's id counts the launches before it.
        for table in (*rewritten.of(GRIDS), *rewritten.of(BLOCKS)):
            for at in table.offsets():
                table.put("q", at, 20)
        data = rewritten.save(folder / state).read_bytes()
        (folder / state).write_bytes(data.replace(b"all_reduce", b"ncclKernel") if state == "collective" else data)
        grids = cudainfo("grids", folder / state, "--format", "json").rows
        facts[state] = {
            "time_at": data.index(struct.pack("<I", TIME_MARK)),
            "context": cudainfo("contexts", folder / state, "--format", "json").rows[0]["CUcontext"],
            "launch": [
                word for g in grids for word in (kernel_symbol(folder / state), g["gridDim"][0], g["blockDim"][0])
            ],
        }
    (folder / "facts.json").write_text(json.dumps(facts))
    return folder


@pytest.fixture(scope="module")
def job(built, states, built_recorder, tmp_path_factory):
    """Gives a job's output and its folder."""
    done = {}

    def start(mode):
        if mode not in done:
            folder = tmp_path_factory.mktemp(mode)
            variables = {
                "STAND_INS": str(built),
                "PYTHONPATH": f"{ROOT}:{HELPERS}",
                "XDG_CACHE_HOME": str(shutil.copytree(built_recorder, f"{folder}.cache")),
            }
            stall = "30s" if mode in ("fault", "fail") else "1.5s"
            done[mode] = (
                run("--stall", stall, "--output", folder, sys.executable, JOB, states, mode, **variables),
                folder,
            )
        return done[mode]

    return start


def triage(*paths):
    return cudainfo("triage", *paths, "--format", "json").json


def needs_ptrace(output):
    if "cannot be held open" in output.err or "may not read" in output.out:
        pytest.skip("this machine does not let one process look into another")


@pytest.mark.parametrize(
    ("mode", "reason", "phrase"),
    [
        ("absent", "not_called", "Rank 2 has not called it."),
        ("spawned", "not_called", "Rank 2 has not called it."),
        ("no_kernels", "not_called", "Ranks 0, 1 and 3 may be waiting with no kernel, having called all-reduce 4"),
        ("other_op", "other_operation", "Rank 2 called all-gather 4 (65,536 floats), from stand_in_cuda.py"),
        ("other_size", "other_size", "Rank 2 called all-reduce 4 (32,768 floats)"),
        ("other_config", "other_size", "Rank 2 called all-reduce 4 (32,768 floats)"),
        ("exit", "exited", "Rank 2 exited first without calling it."),
        ("fail", "exited", "Rank 2 exited first without calling it."),
        ("fault", "faulted", "Rank 2 faulted without calling it."),
        ("spin", "own_kernel", "Rank 2 has not called it: its GPU is still running all_reduce, launched from"),
        ("spin_first", "own_kernel", "Rank 2 has called it, but its GPU is still running all_reduce"),
    ],
)
def test_the_odd_rank_and_its_reason_are_named_and_no_other(job, mode, reason, phrase):
    output, folder = job(mode)
    if mode not in ("exit", "fail", "fault"):
        needs_ptrace(output)
    assert phrase in output.out
    assert output.status == (1 if mode in ("fail", "fault") else 124)
    found = triage(folder)
    (stall,) = found["collectives"]
    assert (stall["reason"], stall["ranks"], stall["other_ranks"], stall["sequence"]) == (reason, [2], [0, 1, 3], 4)
    assert stall["doubt"] is None
    assert {rank for group in found["groups"] if group["is_outlier"] for rank in group["ranks"]} <= {2}
    assert "launcher:" not in output.out.partition("Collectives:")[2]


def test_an_absent_rank_is_shown_where_it_sleeps(job):
    output, folder = job("absent")
    needs_ptrace(output)
    assert "Ranks 0, 1 and 3 wait in all-reduce 4 (65,536 floats), from stand_in_cuda.py:" in output.out
    place = f"stand_in_job.py:{line_of('time.sleep(60)')} in go_wrong:  time.sleep(60)\n"
    assert f"Rank 2 has not called it. It is at {place}" in output.out
    (idle,) = triage(folder)["outliers"]
    assert f"MainThread is at {place}" in cudainfo("summary", idle).out


def test_workers_that_inherit_one_rank_get_nccls(job):
    output, folder = job("spawned")
    needs_ptrace(output)
    found = triage(folder)
    assert [group["names"] for group in found["groups"]] == [["rank2"], ["rank0", "rank1", "rank3"]]
    assert (found["repeated_ranks"], found["missing_ranks"], "rank 0, pid" in output.err) == ([], [], False)


def test_collectives_with_no_kernel_tell_the_waiting_ranks_from_the_idle_one(job):
    output, folder = job("no_kernels")
    needs_ptrace(output)
    idle, waiting = triage(folder)["groups"]
    assert [(each["ranks"], each["is_outlier"], each["has_stream_wait"]) for each in (idle, waiting)] == [
        ([2], True, False),
        ([0, 1, 3], False, True),
    ]
    assert "NCCL may be in all-reduce 4 (65,536 floats), as rank 0 of 4" in cudainfo("summary", waiting["dumps"][0]).out
    summary = cudainfo("summary", waiting["dumps"][0], "--format", "json").json
    assert [wait["is_by_nccl"] for wait in summary["stream_waits"]] == [True]


def test_a_rank_that_waits_is_not_blamed_for_those_that_wait_for_it(job):
    output, folder = job("subgroups")
    needs_ptrace(output)
    (stall,) = triage(folder)["collectives"]
    assert (stall["reason"], stall["ranks"], stall["size"], stall["sequence"]) == ("not_called", [2], 2, 1)
    assert stall["is_blamed"]


def test_ranks_that_order_their_calls_differently_wait_for_each_other(job):
    output, folder = job("orders")
    needs_ptrace(output)
    found = triage(folder)
    assert [(s["reason"], s["other_ranks"], s["ranks"]) for s in found["collectives"]] == [
        ("cycle", [0, 1, 3], [2]),
        ("cycle", [2], [3]),
    ]
    assert found["outliers"] == []


def test_when_all_have_called_it_the_network_is_suspected_and_no_rank(job):
    output, folder = job("network")
    needs_ptrace(output)
    assert "Ranks 0, 1, 2 and 3 wait in all-reduce 4" in output.out
    assert "likely in the network" in output.out
    assert triage(folder)["outliers"] == []
    (stall,) = triage(*sorted(folder.glob("*.nvcudmp"))[:3])["collectives"]
    assert (stall["reason"], "some ranks are missing" in stall["text"][1]) == ("unknown", True)


def test_a_call_that_is_not_recorded_keeps_the_network_from_blame(job):
    output, folder = job("unwrapped")
    needs_ptrace(output)
    assert [(stall["reason"], stall["doubt"]) for stall in triage(folder)["collectives"]] == [
        ("unknown", "unrecorded_calls")
    ]
    summaries = [json.loads(path.read_text())["collectives"] for path in folder.glob("*.summary.json")]
    assert {(each["has_gaps"], each["running_match"]) for each in summaries} == {(False, "exact"), (True, "open")}


def test_a_healthy_job_is_left_alone(job):
    output, folder = job("healthy")
    assert (output, list(folder.glob("*.nvcudmp"))) == (("", "", 0), [])


@pytest.fixture
def begun(built, built_recorder, tmp_path):
    """Starts `run` on a script, and gives it with the processes that have printed their pids."""

    @contextmanager
    def start(script, count, *options, launcher=CUDAINFO):
        variables = {"STAND_INS": str(built), "PYTHONPATH": f"{ROOT}:{HELPERS}", "XDG_CACHE_HOME": str(built_recorder)}
        script = f"import os, time, stand_in_cuda as cuda\n{script}"
        command = [*launcher, "run", *options, "--output", tmp_path, sys.executable, "-u", "-c", script]
        with subprocess.Popen(command, env=CLEAN | variables, stdout=subprocess.PIPE, text=True) as root:
            processes = [psutil.Process(int(root.stdout.readline())) for _ in range(count)]
            try:
                yield root, processes
            finally:
                for process in (*processes, root):
                    with suppress(psutil.Error):
                        process.kill()

    return start


def test_a_job_that_was_suspended_has_not_stalled(begun):
    script = (
        "cuda.begin(); cuda.launch('k'); print(os.getpid())\nfor _ in range(20): cuda.launch('k'); time.sleep(0.05)"
    )
    with begun(script, 1, "--stall", "3s") as (root, (program,)):
        program.suspend()
        time.sleep(0.3)
        root.send_signal(signal.SIGSTOP)
        time.sleep(3.5)
        root.send_signal(signal.SIGCONT)
        time.sleep(0.2)
        program.resume()
        assert root.wait(20) == 0


STOPPING_BEFORE = """import os, signal, sys
from cudainfo.__main__ import main
from cudainfo.capture.records import Records
from cudainfo.capture.signals import Signals
step = {step}
def stopping(*arguments):
    if os.path.exists("{flag}"): os.remove("{flag}"), os.kill(os.getpid(), signal.SIGSTOP)
    return step(*arguments)
{step} = stopping
sys.exit(main())"""


@pytest.mark.parametrize("step", ["Signals.wait", "Records.poll"])
def test_ranks_that_the_chosen_signal_ends_are_not_blamed_for_exiting(begun, tmp_path, step):
    script = """if not (rank := int(os.fork() == 0)): time.sleep(0.5)
cuda.begin(); world = cuda.join(2, rank)
for _ in range(2 - rank): cuda.all_reduce(world)
print(os.getpid()); time.sleep(60)"""
    launcher = sys.executable, "-c", STOPPING_BEFORE.format(step=step, flag=tmp_path / "stop")
    with begun(script, 2, "--dump-on", "TERM", launcher=launcher) as (root, (behind, _)):
        (tmp_path / "stop").touch()
        wait_for(lambda: psutil.Process(root.pid).status() == psutil.STATUS_STOPPED)
        root.terminate()
        behind.terminate()
        time.sleep(0.2)
        root.send_signal(signal.SIGCONT)
        assert root.wait(30) == 124
    assert [(stall["reason"], stall["is_blamed"]) for stall in triage(tmp_path)["collectives"]] == [
        ("not_called", False)
    ]


def test_the_collectives_page(job):
    _, folder = job("other_op")
    (odd,) = triage(folder)["outliers"]
    rows = cudainfo("collectives", odd, "--format", "json").rows
    assert [(r["Sequence"], r["Operation"], r["Reduction"], r["Running"]) for r in rows] == [
        *((number, "all-reduce", "sum", False) for number in (1, 2, 3)),
        (4, "all-gather", None, True),
    ]
    assert {(r["# Ranks"], r["Rank"], r["Elements"], r["Type"]) for r in rows} == {(4, 2, 65536, "float")}
    alone = cudainfo("collectives", "--record", odd.replace(".nvcudmp", ".record"), "--filter", "Sequence > 2")
    assert alone.out.endswith("2 of 4 rows\n")


def test_triage_reads_the_summaries_beside_the_dumps_or_alone(job, tmp_path):
    folder = shutil.copytree(job("other_size")[1], tmp_path / "job")
    expected = triage(folder)
    assert (expected["superseded"], len(list(folder.glob("*.summary.json")))) == ([], 4)
    for path in folder.glob("*.nvcudmp"):
        path.write_bytes(b"never read")
        os.utime(path, (0, 0))
    assert triage(folder) == expected
    os.utime(path, (time.time() + 9,) * 2)
    assert [each["path"] for each in triage(folder)["unreadable"]] == [str(path)]
    for path in (*folder.glob("*.nvcudmp"), *folder.glob("*.record")):
        path.unlink()
    assert triage(folder)["collectives"] == expected["collectives"]


def test_a_folder_whose_files_are_all_compressed(job, tmp_path):
    folder = shutil.copytree(job("other_size")[1], tmp_path / "job")
    expected = triage(folder)
    subprocess.run(["gzip", "-1", *folder.iterdir()], check=True)
    found = triage(folder)
    assert (found["collectives"], sum(len(group["dumps"]) for group in found["groups"])) == (expected["collectives"], 4)
