"""`run` and `snapshot` with the real recorder and the real Open MPI. The driver and NCCL are stand-ins."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from running import CLEAN, CUDAINFO, STAND_IN, run, started
from support import HELPERS, ROOT, TEST_PROGRAMS, Output, cudainfo, missing

SOURCE = TEST_PROGRAMS / "stand_in_task.py"
TASK = (sys.executable, SOURCE)
LINE = next(number for number, text in enumerate(SOURCE.read_text().splitlines(), 1) if text.endswith("# The launch"))
IN_FLIGHT = """In flight, latest first:
  fill, launched from stand_in_cuda.py:"""
ARGUMENTS = "Arguments  0 (float *) = 0x1000; 1 (int) = 7; 2 (long) = -68719476736\n"


@pytest.fixture(autouse=True)
def stand_ins(built, dump, tmp_path, monkeypatch):
    debugger = tmp_path / "cuda-gdb"
    debugger.write_text(f'#!/bin/sh\ntouch {tmp_path}/attached\nexec {STAND_IN[0]} {STAND_IN[1]} "$@"\n')
    debugger.chmod(0o755)
    variables = {"STAND_INS": built, "PYTHONPATH": f"{ROOT}:{HELPERS}", "DUMP": dump("idle"), "CUDAINFO_GDB": debugger}
    for name, value in {**variables, "XDG_CACHE_HOME": os.environ["XDG_CACHE_HOME"]}.items():
        monkeypatch.setitem(CLEAN, name, str(value))
    monkeypatch.setenv("CUDAINFO_GDB", str(debugger))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


def mpirun(*words, tasks=4):
    launcher = (shutil.which("mpirun") or missing("Open MPI"), "--allow-run-as-root", "--oversubscribe", "-n", tasks)
    # Shared memory and loopback are all that it needs.
    options = ("--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo", "--mca", "mpi_yield_when_idle", "1")
    command = list(map(str, (*launcher, *options, *words)))
    result = subprocess.run(command, capture_output=True, text=True, env=CLEAN, stdin=subprocess.DEVNULL, timeout=120)
    assert "Traceback" not in result.stderr, result.stderr
    return Output(result.stdout, result.stderr, result.returncode)


@pytest.mark.parametrize("output", [("--output", "out"), ()], ids=["shared", "own"])
def test_ranks_that_wait_for_one_that_works_have_not_stalled(output):
    result = mpirun(*CUDAINFO, "run", "--stall", 3, *output, *TASK, "barrier", "lead:8", "barrier", "finish")
    assert (result.status, result.err) == (0, "")
    assert {path.suffixes[-1] for path in Path().glob("*/*")} == ({".json"} if output else set())
    assert os.listdir() == list(output[1:])


@pytest.mark.parametrize("trigger", ["--stall=3", "--timeout=6"])
def test_every_rank_is_dumped_before_any_ends(dump, trigger):
    result = mpirun(*CUDAINFO, "run", trigger, "--output", "out", *TASK, "barrier", "sleep:60")
    assert result.status == 124, result.err
    assert [path.stat().st_size for path in Path("out").glob("*.nvcudmp")] == [dump("idle").stat().st_size] * 4
    assert cudainfo("triage", "out", "--format", "json").json["groups"][0]["ranks"] == [0, 1, 2, 3]


def test_a_rank_whose_peers_cannot_be_seen_is_left_alone():
    script = f'exec "$@" --output out$OMPI_COMM_WORLD_RANK {sys.executable} {SOURCE} lead:4 barrier finish'
    result = mpirun("sh", "-c", script, "sh", *CUDAINFO, "run", "--stall", 1, tasks=2)
    assert result.status == 0
    assert "--stall will not fire while 1 of the job's 2 tasks cannot be watched from here; give each" in result.err


def test_the_launchers_sigterm_leaves_every_ranks_record():
    result = mpirun(*CUDAINFO, "run", "--output", "out", *TASK, "reduce:2", "barrier", "quit:2", "sleep:60")
    assert (result.status, len(list(Path("out").glob("*.record")))) == (3, 4)
    (stall,) = cudainfo("triage", "out", "--format", "json").json["collectives"]
    assert (stall["reason"], stall["ranks"], stall["is_blamed"]) == ("exited", [2], True)


@pytest.mark.parametrize("change", ["env -i STAND_INS=$STAND_INS PYTHONPATH=$PYTHONPATH", "CUDAINFO_RECORD_FOLDER=/no"])
def test_a_stall_never_fires_while_a_worker_is_unwatched(change):
    script = f'"$@" sleep:5 & {change} "$@" work:5; wait'
    output = run("--stall", 1, "sh", "-c", script, "sh", *TASK)
    assert (output.status, os.listdir()) == (0, [])
    assert output.err.count("uses the GPU and has no record") == 1


def test_a_stall_fires_once_the_unwatched_worker_has_gone():
    script = '"$@" sleep:60 & CUDAINFO_RECORD_FOLDER= "$@" work:2; echo gone; wait'
    output = run("--stall", 1, "sh", "-c", script, "sh", *TASK)
    assert (output.status, "gone\n" in output.out) == (124, True)


def test_beside_a_dump_a_launcher_that_only_loaded_the_driver_is_passed_over():
    launcher = "import stand_in_cuda, subprocess, sys; stand_in_cuda.begin(); subprocess.run(sys.argv[1:])"
    output = run("--stall", 1, "--output", "out", sys.executable, "-c", launcher, *TASK, "sleep:60")
    assert (output.status, len(list(Path("out").glob("*.record")))) == (124, 2)
    assert output.out.splitlines()[-1].startswith("Signature idle")


def test_with_no_dump_the_record_is_reported():
    output = run(*TASK, "segfault")
    assert output.status == 139
    for phrase in ("has 1 launch in flight", IN_FLIGHT, ARGUMENTS, "(256,1,1) threads, with 512 bytes of dynamic"):
        assert phrase in output.out
    assert "early" not in output.out
    (record,) = Path().glob("cudainfo-*/*.record")
    assert cudainfo("summary", record).out == output.out.partition("\n\n")[2]
    (launch,) = cudainfo("summary", record, "--format", "json").json["launches"]
    assert [argument["value"] for argument in launch["arguments"]] == [0x1000, 7, -(1 << 36)]
    assert launch["launched_from"][-1]["line"] == LINE
    assert json.loads(run("--format", "json", *TASK, "segfault").out.splitlines()[-1])["launches"] == [launch]


def test_a_lost_dump_is_reported_though_a_pipeline_succeeds():
    output = run("--format", "html", "sh", "-c", '"$@" | cat', "sh", *TASK, "lose-dump")
    assert (output.status, "Its driver began a dump" in output.out, ARGUMENTS in output.out) == (0, True, True)
    assert "-68719476736" in next(Path().glob("cudainfo-*/*.summary.html")).read_text()
    assert "though its driver began one" in cudainfo("triage", ".").out


def test_a_record_that_cannot_be_kept_is_still_reported():
    output = run("--output", "out", "sh", "-c", 'rm -r out; touch out; exec "$@"', "sh", *TASK, "segfault")
    assert (output.status, ARGUMENTS in output.out, "cannot be written" in output.err) == (139, True, True)
    assert "The launches are in" not in output.err


def test_an_earlier_step_of_the_same_task_is_no_peer():
    task = {"SLURM_JOB_ID": "77", "SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"}
    assert [run("--stall", 1, "--output", "out", *TASK, "sleep:2.5", **task).status for _ in range(2)] == [0, 0]


def test_a_run_that_another_holds_back_says_so():
    with started(*CUDAINFO, "run", "--stall", 1, "--output", "out", *TASK, "work:4"):
        output = run("--stall", 1, "--output", "out", *TASK, "sleep:60")
    assert (output.status, output.err.count("while another run with this --output launches")) == (124, 1)


def test_a_success_keeps_no_record():
    assert (run(*TASK).status, run("--output", "out", *TASK).status) == (0, 0)
    assert [path.suffix for path in Path().glob("*/*")] == [".json"]


@pytest.mark.parametrize("form", ["text", "markdown", "json", "html"])
def test_no_source_leaves_the_hosts_lines_out(form):
    run("--output", "out", *TASK, "segfault")
    words = ("summary", *Path("out").glob("*.record"), "--format", form)
    assert ["cuLaunchKernel" in cudainfo(*words, *more).out for more in ((), ("--no-source",))] == [True, False]


def test_under_mps_no_dump_is_asked_for(tmp_path):
    (tmp_path / "control").touch()
    output = run("--stall", 1, *TASK, "sleep:60", CUDA_MPS_PIPE_DIRECTORY=str(tmp_path))
    assert (output.status, ARGUMENTS in output.out, "is a client of MPS" in output.err) == (124, True, True)
    assert (list(Path().glob("*/*.nvcudmp")), (tmp_path / "attached").exists()) == ([], False)
    with started(*CUDAINFO, "run", *TASK, "sleep:60", CUDA_MPS_PIPE_DIRECTORY=str(tmp_path)) as (root, (pid,)):
        output = cudainfo("snapshot", "--final", pid)
        assert (output.status, ARGUMENTS in output.out, "MPS" in output.err, root.poll()) == (1, True, True, None)


@pytest.mark.parametrize(("start", "sent", "status"), [(("nohup",), signal.SIGHUP, 139), ((), signal.SIGTERM, 143)])
def test_a_signal_does_not_cost_the_records(start, sent, status):
    with started(*start, *CUDAINFO, "run", *TASK, "sleep:2", "segfault") as (root, _):
        root.send_signal(sent)
        assert (IN_FLIGHT.encode() in root.stdout.read(), root.wait(20)) == (status == 139, status)
    assert ARGUMENTS in cudainfo("summary", *Path().glob("cudainfo-*/*.record")).out


@pytest.mark.parametrize(("step", "is_moving"), [("work:60", True), ("sleep:60", False)])
def test_a_snapshot_shows_the_record_where_attaching_would_do_harm(tmp_path, step, is_moving):
    with started(*CUDAINFO, "run", *TASK, step) as (root, _):
        output = cudainfo("snapshot", root.pid)
        assert (output.status, root.poll(), (tmp_path / "attached").exists()) == (1, None, False)
    assert ("is making progress" in output.err, "dumps on a fault" in output.err) == (is_moving, True)
    assert (ARGUMENTS in output.out, output.err.endswith("--force dumps it all the same.\n")) == (True, True)


def test_a_python_program_without_a_record_shows_its_progress_by_its_stack(tmp_path):
    script = "import os, time, stand_in\nkept = stand_in.map_the_gpu(); print('launched', os.getpid(), flush=True)\n"
    in_a_thread = "import threading\nthreading.Thread(target=exec, args=['time.sleep(0.1)\\n' * 600, vars()]).start()"
    with started(sys.executable, "-c", script + in_a_thread) as (_, (pid,)):
        if subprocess.run([Path(sys.executable).with_name("py-spy"), "dump", "-p", str(pid)]).returncode:
            pytest.skip("this machine does not let one process look into another")
        assert "is making progress" in cudainfo("snapshot", pid).err
    assert not (tmp_path / "attached").exists()
