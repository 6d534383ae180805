"""`run` and `snapshot` with real processes, in which stand_in.py plays the driver's part."""

import json
import os
import pty
import shlex
import shutil
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest
from running import CLEAN, CUDAINFO, STAND_IN, is_gone, launched, run, started, wait_for
from support import assert_one_sentence, cudainfo

from cudainfo.cli.options import seconds

ENABLED = {"CUDA_ENABLE_USER_TRIGGERED_COREDUMP": "1", "CUDA_ENABLE_COREDUMP_ON_EXCEPTION": "1"}


def test_a_healthy_program_keeps_its_words_its_output_and_its_status_and_leaves_nothing():
    output = run("--", "sh", "-c", 'echo "$@"', "sh", "--help", "--", "--timeout")
    assert output == ("--help -- --timeout\n", "", 0)
    assert run("--", "sh", "-c", "exit 7") == (
        "",
        "cudainfo: The command ended with status 7 and left no GPU dump.\n",
        7,
    )
    assert run("--", "sh", "-c", "kill -9 $$").status == 137
    assert os.listdir() == []


@pytest.mark.parametrize("full", [(), ("--full",)])
def test_the_variables(full):
    stale = {"CUDA_COREDUMP_GENERATION_FLAGS": "skip_global_memory", "CUDA_ENABLE_LIGHTWEIGHT_COREDUMP": "1"}
    lines = run(*full, "--output", "a b", "--", "env", **stale).out.splitlines()
    seen = dict(line.split("=", 1) for line in lines if line.startswith("CUDA_"))
    light = {"skip_global_memory", "skip_constbank_memory", "skip_local_memory", "skip_nonrelocated_elf_images"}
    assert set(seen.pop("CUDA_COREDUMP_GENERATION_FLAGS", "").split(",")) == ({""} if full else light)
    assert not Path(seen.pop("CUDA_COREDUMP_PIPE")).parent.exists()
    assert seen == {
        "CUDA_ENABLE_COREDUMP_ON_EXCEPTION": "1",
        "CUDA_ENABLE_USER_TRIGGERED_COREDUMP": "1",
        "CUDA_COREDUMP_FILE": os.path.abspath("a b/%h.%p.nvcudmp"),
    }


@pytest.mark.parametrize(
    ("variables", "rank"),
    [
        ({}, (None, None)),
        ({"SLURM_PROCID": "5", "SLURM_NTASKS": "8"}, (5, 8)),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "2", "OMPI_COMM_WORLD_RANK": "3"}, (3, None)),
        ({"SLURM_PROCID": "0", "RANK": "11", "WORLD_SIZE": "16"}, (11, 16)),
        ({"PMIX_RANK": "6"}, (6, None)),
        ({"PMIX_RANK": "6", "FLUX_TASK_RANK": "6", "FLUX_JOB_SIZE": "7", "SLURM_PROCID": "0"}, (6, 7)),
        ({"PALS_RANKID": "9"}, (9, None)),
    ],
)
def test_a_crash_is_summarised_and_noted(dump, variables, rank):
    output = run("--output", "out", "--", *STAND_IN, "crash", dump("trap"), **variables)
    assert output.status == 134
    assert "Trap in trapping at odd_ends.cu:4" in output.out
    (pid,) = launched(output)
    note = json.loads(Path(f"out/{os.uname().nodename}.{pid}.note.json").read_text())
    assert (note["format"], note["pid"], note["rank"], note["world_size"]) == (1, pid, *rank)
    again = run("--output", "out", "--", "true")
    assert again == ("", "", 0)


def test_a_dump_that_outlasts_the_command_is_waited_for(dump):
    script = '"$@" & until [ -n "$(ls out/*.nvcudmp 2>/dev/null)" ]; do sleep 0.01; done; exit 1'
    output = run("--output", "out", "--", "sh", "-c", script, "sh", *STAND_IN, "crash", dump("trap"))
    assert (output.status, "Trap in trapping" in output.out) == (1, True)


def test_a_timeout_dumps_every_rank_and_names_the_odd_and_the_silent_one(dump):
    ranks = [*(f"{mode}:{dump(f'rank{n}')}" for n, mode in enumerate(("hang", "busy", "slow", "hang"))), "no-cuda"]
    output = run("--timeout", 2, "--patience", 2, "--", *STAND_IN, "launch", *ranks)
    assert output.status == 124
    assert "rank2: 1 thread in wait_for_data, ranks.cu:6" in output.out
    assert "Left no dump:\n  rank 4\n" in output.out
    assert [is_gone(pid) for pid in launched(output)] == [True] * 5
    (folder,) = os.listdir()
    assert sorted(path.stat().st_size for path in Path(folder).glob("*.nvcudmp")) == [dump("rank0").stat().st_size] * 4
    assert cudainfo("triage", folder, "--format", "json").json["missing_ranks"] == [4]


def test_workers_that_inherit_their_tasks_rank_are_not_taken_for_several_runs(dump):
    script = 'sleep 60 & "$@" & "$@" & wait'
    words = "--timeout", 2, "--output", "out", "--", "sh", "-c", script, "sh", *STAND_IN, "hang", dump("rank0")
    assert "Several processes" not in run(*words, SLURM_PROCID="0", SLURM_NTASKS="1").out
    found = cudainfo("triage", "out", "--format", "json").json
    assert (found["groups"][0]["ranks"], found["repeated_ranks"], found["missing_ranks"]) == ([None, None], [], [])


def test_a_timeout_names_a_rank_that_ended_before_it_used_cuda(dump):
    script = 'for rank in 0 1; do RANK=$rank "$@" & done; RANK=2 sleep 2; wait'
    output = run("--timeout", 4, "--", "sh", "-c", script, "sh", *STAND_IN, "hang", dump("rank0"), WORLD_SIZE="8")
    assert "Left no dump:\n  rank 2\n" in output.out


def test_a_snapshot_of_a_program_that_has_set_its_title(dump):
    wipe = """if True:
        import ctypes, os, runpy, sys
        start, end = map(int, open("/proc/self/stat").read().rpartition(")")[2].split()[47:49])
        os.environ.update(os.environ.copy())
        ctypes.memset(start, 0, end - start)
        del sys.argv[0]
        runpy.run_path(sys.argv[0], run_name="__main__")
    """
    with started(*CUDAINFO, "run", "--", sys.executable, "-c", wipe, STAND_IN[1], "hang", dump("rank0")) as (_, pids):
        assert not any(psutil.Process(pids[0]).environ().values())
        assert "wait_for_peers" in cudainfo("snapshot", "--force", *pids).out
        assert len(list(Path().glob("cudainfo-*/*.nvcudmp"))) == 1


def test_a_timeout_keeps_the_dump_of_a_fault(dump):
    script = f'RANK=1 "$@" crash {dump("trap")} & RANK=0 "$@" hang {dump("rank0")}'
    output = run("--timeout", 2, "--", "sh", "-c", script, "sh", *STAND_IN)
    assert "Faults, earliest first:\n  rank1: Trap in trapping" in output.out
    assert "Culprit" in output.out
    assert "rank 1, pid" in output.err.splitlines()[0]


@pytest.mark.parametrize(
    ("mode", "phrase"),
    [
        ("deaf", "wrote nothing for 0.5 s"),
        ("stall", "did not grow"),
        ("die", "ended before"),
        ("no-cuda", "No process"),
    ],
)
def test_a_timeout_without_a_whole_dump_still_ends_the_program(dump, mode, phrase):
    output = run("--timeout", 0.7, "--patience", 0.5, "--", *STAND_IN, mode, dump("rank0"))
    assert output.status == 124
    assert phrase in output.err
    assert is_gone(*launched(output))


def test_a_program_that_ignores_sigterm_is_killed(dump):
    output = run("--timeout", 0.7, "--", *STAND_IN, "hang", dump("rank2"), STUBBORN="1")
    assert (output.status, is_gone(*launched(output)), "wait_for_data" in output.out) == (124, True, True)


def test_a_signal_is_passed_on(dump):
    with started(*CUDAINFO, "run", "--", *STAND_IN, "hang", dump("rank0")) as (root, _):
        root.terminate()
        assert root.wait(10) == 128 + signal.SIGTERM


def test_ctrl_c_reaches_the_program_once():
    script = "import signal as s, time; n = []; s.signal(2, lambda *_: n.append(1)); time.sleep(.3); print('ready')\n"
    script += "while not n: time.sleep(.01)\ntime.sleep(.3); exit(40 + len(n))"
    pid, terminal = pty.fork()
    if pid == 0:
        os.execve(sys.executable, [*CUDAINFO, "run", "--", sys.executable, "-c", script], CLEAN)
    assert b"ready" in os.read(terminal, 100)
    os.write(terminal, b"\x03")
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 41
    os.close(terminal)


def test_what_run_cannot_do():
    Path("file").write_text("")
    assert_one_sentence(run("--", "./absent"), 127, "./absent does not start")
    assert_one_sentence(run("--", "./file"), 126, "Permission denied")
    assert_one_sentence(run(), 2, "No command")
    assert_one_sentence(run("--timeout", "nan", "--", "true"), 2, "positive number")
    assert_one_sentence(run("--output", "file/x", "--", "true"), 1, "cannot be made")
    assert_one_sentence(run("--output", "50%p", "--", "true"), 2, "placeholder")
    assert os.listdir() == ["file"]


def test_snapshots_leave_the_process_running_and_keep_each_other(dump):
    with started(*STAND_IN, "hang", dump("rank2"), RANK="2") as (root, (pid,)):
        first = cudainfo("snapshot", pid, "--format", "json").json
        assert (first["process"]["rank"], first["groups"][0]["function"]) == (2, "wait_for_data")
        second = cudainfo("snapshot", pid, "--sample", 0.1, "--format", "json").json
        assert second["progress"]["still"] == 32
        assert cudainfo("snapshot", pid, "--output", "elsewhere").err.count("\n") == 1
        shutil.rmtree("elsewhere")
        assert root.poll() is None
    assert sum(path.stat().st_size == dump("rank2").stat().st_size for path in Path().iterdir()) == 3
    triage = cudainfo("triage", ".", "--format", "json").json
    assert (len(triage["groups"][0]["dumps"]), len(triage["superseded"])) == (1, 2)


def test_a_snapshot_of_run_itself_takes_in_all_its_ranks(dump):
    ranks = [f"hang:{dump(f'rank{rank}')}" for rank in range(3)]
    with started(*CUDAINFO, "run", "--", *STAND_IN, "launch", *ranks, processes=3) as (root, pids):
        assert "rank2: 1 thread in wait_for_data" in cudainfo("snapshot", "--force", root.pid).out
        assert not any(map(is_gone, pids))
        assert_one_sentence(cudainfo("snapshot", root.pid, "--sample", 1), 2, "one process")
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        root.wait(10)


def test_a_timeout_after_a_snapshot_attaches_again(dump):
    with started(*CUDAINFO, "run", "--timeout", 3, "--", *STAND_IN, "hang", dump("rank0")) as (root, pids):
        assert cudainfo("snapshot", "--force", *pids).status == 0
        assert root.wait(20) == 124
    assert len(list(Path().glob("*/*.nvcudmp"))) == 2


@pytest.mark.parametrize(
    "names", [{}, {"CUDA_COREDUMP_FILE": "one", "CUDA_COREDUMP_PIPE": "p[%t]"}], ids=["default", "own"]
)
def test_a_final_snapshot_is_the_drivers(dump, names):
    with started(*STAND_IN, "hang", dump("rank2"), **ENABLED, **names) as (root, (pid,)):
        assert "wait_for_data" in cudainfo("snapshot", "--final", pid).out
        assert root.wait(10) == 134


@pytest.mark.parametrize("name", ["one", "one.gz"])
@pytest.mark.parametrize(
    ("mode", "status", "phrase"), [("hang", 0, "Wrote"), ("die", 1, "before its dump was complete")]
)
def test_a_final_snapshot_that_the_driver_compresses(dump, name, mode, status, phrase):
    variables = {**ENABLED, "CUDA_COREDUMP_FILE": name, "CUDA_COREDUMP_GENERATION_FLAGS": "gzip_compress"}
    with started(*STAND_IN, mode, dump("rank2"), **variables) as (_, (pid,)):
        output = cudainfo("snapshot", "--final", pid)
    assert (output.status, phrase in output.err, "wait_for_data" in output.out) == (status, True, not status)
    assert Path("one.gz").exists()


@pytest.mark.parametrize(
    ("mode", "options", "variables", "phrase"),
    [
        ("no-cuda", (), ENABLED, "not using a GPU"),
        ("deaf", (), {}, "ptrace_scope=0); --final"),
        ("stall", ("--patience", 0.5), {}, "made no progress"),
        ("hang", ("--final",), {}, "start it with `cudainfo run -- COMMAND`"),
        ("hang", ("--final",), {**ENABLED, "CUDA_COREDUMP_FILE": "| gzip > x"}, "another program"),
        ("no-cuda", ("--final",), ENABLED, "no dump pipe"),
        ("deaf", ("--final", "--patience", 0.2), ENABLED, "wrote nothing"),
    ],
)
def test_a_process_that_cannot_be_dumped_is_left_alone(dump, mode, options, variables, phrase):
    with started(*STAND_IN, mode, dump("rank0"), **variables) as (root, (pid,)):
        assert_one_sentence(cudainfo("snapshot", pid, *options), 1, phrase)
        assert root.poll() is None


def test_snapshot_needs_a_pid():
    assert_one_sentence(cudainfo("snapshot", "python"), 2, "by its pid")
    assert_one_sentence(cudainfo("snapshot", 10**8), 1, "no process")
    assert_one_sentence(cudainfo("snapshot", 10**30), 1, "no process")


@pytest.mark.parametrize(
    ("text", "expected"),
    [("90", 90), ("1e2", 100), ("0.5s", 0.5), ("10m", 600), ("10 MIN", 600), ("1h30m", 5400), ("2d", 172800)],
)
def test_times_take_units(text, expected):
    assert seconds(text) == expected


@pytest.mark.parametrize("text", ["", "m", "0m", "-5m", "10x", "1h30", "1..5s", "10:00", "inf"])
def test_a_time_that_is_none(text):
    assert_one_sentence(run(f"--stall={text}", "true"), 2, "such as 90s, 10m or 2h")


def test_stall_needs_the_record_and_waits_for_the_first_use_of_cuda():
    assert_one_sentence(run("--stall", "1m", "--no-record", "true"), 2, "leave out --no-record")
    assert run("--stall", "0.1s", "sleep", 1) == ("", "", 0)


@pytest.mark.parametrize(("name", "number"), [("usr1", signal.SIGUSR1), ("SIGTERM", signal.SIGTERM)])
def test_a_chosen_signal_dumps(dump, name, number):
    with started(*CUDAINFO, "run", "--dump-on", name, *STAND_IN, "hang", dump("rank2")) as (root, _):
        wait_for(lambda: list(Path().glob("*/*.note.json")))
        root.send_signal(number)
        assert (b"wait_for_data" in root.stdout.read(), root.wait(10)) == (True, 124)
    assert_one_sentence(run("--dump-on", "KILL", "true"), 2, "is not one of USR1")


@pytest.mark.parametrize(("options", "mode"), [((), "crash"), (("--timeout", 1), "hang")])
def test_a_terminating_signal_waits_for_the_dump_that_is_being_written(dump, options, mode):
    with started(*CUDAINFO, "run", *options, *STAND_IN, mode, dump("trap"), PAUSE="0.25") as (root, _):
        wait_for(lambda: list(Path().glob("*/*.nvcudmp")))
        root.terminate()
        assert b"Trap in trapping" in root.stdout.read()
    assert len(list(Path().glob("*/*.summary.json"))) == 1


def test_a_second_terminating_signal_does_not_wait(dump):
    with started(*CUDAINFO, "run", *STAND_IN, "crash", dump("trap"), PAUSE="2") as (root, _):
        wait_for(lambda: list(Path().glob("*/*.nvcudmp")))
        root.terminate()
        time.sleep(0.5)
        assert root.poll() is None
        root.terminate()
        assert root.wait(10) == 128 + signal.SIGTERM


def test_ctrl_c_ends_a_shells_loop():
    command = shlex.join([*CUDAINFO, "run", "sh", "-c", "sleep 0.3; echo ready; exec sleep 9"])
    pid, terminal = pty.fork()
    if pid == 0:
        os.execve("/bin/bash", ["bash", "-c", f"for turn in 1 2; do {command}; touch went_on; done"], CLEAN)
    assert b"ready" in os.read(terminal, 100)
    os.write(terminal, b"\x03")
    assert (os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), os.listdir()) == (-signal.SIGINT, [])
    os.close(terminal)


def test_a_script_without_an_interpreter_runs_in_the_shell():
    for name, contents in {"script": b'echo "$1"; exit 0\n', "binary": b"\x7fELF\0\0"}.items():
        Path(name).write_bytes(contents)
        Path(name).chmod(0o755)
    assert run("./script", "a b") == run("script", "a b", PATH=f".:{os.environ['PATH']}") == ("a b\n", "", 0)
    assert_one_sentence(run("./binary"), 126, "Exec format error")
