"""Hangs on the host, in real processes under the real recorder, with callback_driver.c as their driver."""

import json
import lzma
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import psutil
import pytest
from rewriting import METADATA, Dump
from running import CLEAN, CUDAINFO, run, started, wait_for
from support import ROOT, TEST_PROGRAMS, cudainfo, tool

from cudainfo.capture import host_threads, native_stacks, unwinder
from cudainfo.capture.host_threads import host_states
from cudainfo.diagnosis.host_threads import for_note, read_state, recorded_state
from cudainfo.diagnosis.notes import write_note
from cudainfo.model.process import Process
from cudainfo.model.summary.host import HostState, leading
from cudainfo.recorder.finding import record_of_process
from cudainfo.recorder.preloading import with_recorder
from cudainfo.report.sections import as_text
from cudainfo.report.summary.host_threads import as_sections
from cudainfo.support.codec import decode, encode

SOURCE = TEST_PROGRAMS / "host_hangs.cc"
LINES = {text.rpartition("// ")[2]: at for at, text in enumerate(SOURCE.read_text().splitlines(), 1)}


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host_hangs")
    library = ["-shared", "-fPIC", "-pthread", "-Wl,-soname=libcuda.so.1", "-o", driver := folder / "libcuda.so.1"]
    subprocess.run(["cc", TEST_PROGRAMS / "callback_driver.c", *library], check=True)
    for level in ("-O0", "-O2"):
        linked = [driver, f"-Wl,-rpath={folder}", "-pthread", "-o", folder / level]
        subprocess.run(["c++", "-g", level, SOURCE, *linked], check=True)
    return folder


@pytest.fixture
def hung(programs, tmp_path):
    """Gives the process and its record once its callback runs and its stream is waited for."""

    @contextmanager
    def start(mode, level="-O0"):
        with started(programs / level, mode, **with_recorder(CLEAN, lambda: str(tmp_path))) as (_, (pid,)):
            wait_for(lambda: len(recorded_state(record_of_process(pid)).threads) == 2)
            yield psutil.Process(pid), record_of_process(pid)

    return start


def state_of(process, record=None):
    return host_states({process: record})[process]


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_a_stream_waits_for_a_callback_whose_mutex_the_main_thread_holds(hung, level):
    with hung("deadlock", level) as (process, record):
        time.sleep(0.3)
        main, other = (state := state_of(process, record)).threads
    assert (main.id, main.cuda_call.name, leading(main.stack).line) == (
        process.pid,
        "cuStreamSynchronize",
        LINES["wait"],
    )
    assert 0.3 <= main.cuda_call.seconds < 20
    callback = other.callback
    assert (callback.function, callback.stream, callback.queued_from.line) == ("settle", 0x50, LINES["queue"])
    assert (leading(other.stack).line, other.blocked_in) == (LINES["callback"], "pthread_mutex_lock")
    assert (other.mutex_owner, other.stack_problem) == (main.id, None)
    assert not any("recorder" in frame.path for frame in other.stack)
    assert as_sections(decode(HostState, json.loads(json.dumps(encode(state))))) == as_sections(state)


@pytest.mark.parametrize("mode", ["churn", "fork"])
def test_the_record_alone_has_the_calls_after_many_threads_or_a_fork_inside_a_call(hung, mode):
    with hung(mode) as (process, record):
        threads, living = recorded_state(record).threads, {thread.id for thread in process.threads()}
    assert {(each.cuda_call or each.callback)[0] for each in threads} == {"cuStreamSynchronize", "settle"}
    assert {each.id for each in threads} <= living
    assert [each.is_main for each in threads] == [mode == "fork", False]


def test_callbacks_get_their_own_arguments_and_a_captured_one_is_left_alone(programs, recorded):
    result, (record,) = recorded(programs / "-O2", "callbacks")
    assert result.stdout == f"{1 + 20 + 0x50 * 7 * 100 + 3 * 300} 2 1\n"
    assert not recorded_state(record.path).threads


def test_without_the_unwinder_the_record_still_has_the_waiting_line(hung, monkeypatch):
    monkeypatch.setattr(native_stacks, "find_libdw", lambda: native_stacks._NO_LIBRARY)
    with hung("deadlock") as (process, record):
        main, other = state_of(process, record).threads
        assert "pip install pystack" in state_of(process).threads.reason
    assert (leading(main.stack).line, other.callback.function) == (LINES["wait"], "settle")
    assert "libdw" in other.stack_problem


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_reading_stacks_loses_no_signal_and_fails_no_call(programs, level):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([programs / level, "observed"], **pipes) as child:
        process, is_over, sent = psutil.Process(int(child.stdout.readline().split()[1])), threading.Event(), []

        def send():
            while not is_over.wait(0.0002):
                sent.append(os.kill(process.pid, signal.SIGRTMIN))

        (sender := threading.Thread(target=send)).start()
        try:
            readings = [state_of(process).threads for _ in range(8)]
        finally:
            is_over.set(), sender.join()
        assert child.communicate()[0].split() == [b"%d" % len(sent), b"0"]
    lines = {frame.line for threads in readings for thread in threads for frame in thread.stack if not frame.library}
    assert lines >= {LINES["spin"], LINES["doze"], LINES["serve"]}


def test_a_call_that_begins_just_before_the_stop_goes_on(programs, monkeypatch):
    """Here the thread is stopped inside epoll_wait, as if it had entered that since the last look."""
    monkeypatch.setattr(unwinder, "_RESUMING", range(1024))
    with subprocess.Popen([programs / "-O0", "observed"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        process = unwinder._Process(int(child.stdout.readline().split()[1]))
        server = max(thread.id for thread in psutil.Process(child.pid).threads())
        wait_for(lambda: process.look(server).words)
        assert process.stopped(server, [])
        assert child.communicate()[0].split() == [b"0", b"0"]


def test_a_process_that_may_not_be_read_says_what_that_needs(programs, monkeypatch, tmp_path):
    without_tracing = "setpriv --bounding-set -sys_ptrace" if os.geteuid() == 0 else ""
    (python := tmp_path / "python").write_text(f'#!/bin/sh\nexec {without_tracing} {sys.executable} "$@"\n')
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    with started(programs / "-O2", "private") as (_, (pid,)):
        assert "CAP_SYS_PTRACE" in native_stacks.native_threads(psutil.Process(pid)).remedy


def test_a_suspended_process_stays_so_and_one_that_ran_runs_on(hung):
    with hung("deadlock") as (process, _):
        process.suspend()
        wait_for(lambda: process.status() == psutil.STATUS_STOPPED)
        assert LINES["callback"] in [leading(each.stack).line for each in state_of(process).threads]
        assert process.status() == psutil.STATUS_STOPPED
        process.resume()
        assert leading(state_of(process).threads[0].stack).line == LINES["wait"]
        assert process.status() == psutil.STATUS_RUNNING


@pytest.fixture
def idle(tmp_path_factory):
    """A real dump of an idle GPU, as if it were taken a little from now."""
    path = tmp_path_factory.mktemp("dump") / "idle"
    path.write_bytes(lzma.decompress((ROOT / "samples/dumps/idle.nvcudmp.xz").read_bytes()))
    (dump := Dump(path)).of(METADATA)[0].put("I", 28, int(time.time()) + 30)
    return str(dump.save(path.with_name("later")))


def test_run_reports_the_callback_in_every_form(programs, idle, tmp_path):
    output = run("--timeout", "1", "--output", tmp_path, "--", programs / "-O0", "deadlock", DUMP=idle)
    (dump,) = tmp_path.glob("*.nvcudmp")
    page = cudainfo("summary", dump, "--format", "html").out
    for fact in ("cuStreamSynchronize", "settle", *(f"host_hangs.cc:{LINES[at]}" for at in ("wait", "callback"))):
        assert (fact in output.out, fact in page) == (True, True), output.out
    main, other, *_ = json.loads(cudainfo("summary", dump, "--format", "json").out)["host_threads"]
    assert (main["cuda_call"]["name"], other["callback"]["function"]) == ("cuStreamSynchronize", "settle")


def test_triage_groups_the_ranks_by_what_their_hosts_do(programs, idle, tmp_path):
    ranks = [f"RANK={at} {programs}/-O0 {mode}" for at, mode in enumerate(["deadlock", "churn", "deadlock"])]
    output = run("--timeout", "3", "--output", tmp_path, "--", "sh", "-c", " & ".join([*ranks, "wait"]), DUMP=idle)
    (cohort,) = json.loads(cudainfo("triage", tmp_path, "--format", "json").out)["groups"]
    assert [group["names"] for group in cohort["hosts"]] == [["rank1"], ["rank0", "rank2"]]
    assert output.out.count(f"host_hangs.cc:{LINES['callback']}") == 2


LOADER = """
import os, time, torch
class Samples(torch.utils.data.Dataset):
    def __len__(self): return 64
    def __getitem__(self, index):
        if index == 9:
            print("launched", os.getpid(), flush=True); time.sleep(60)
        return index
for batch in torch.utils.data.DataLoader(Samples(), num_workers=3):
    pass
"""


def test_a_data_loaders_stuck_worker_comes_before_its_idle_ones(tmp_path):
    (script := tmp_path / "train.py").write_text(LOADER)
    with started(tool("pytorch") / "bin/python", script) as (root, (pid,)):
        wait_for(lambda: len(state_of(psutil.Process(root.pid)).workers) == 2)
        stuck, idle = (state := state_of(psutil.Process(root.pid))).workers
    assert (stuck.pids, leading(stuck.stack).location) == ([pid], "train.py:7")
    assert (len(idle.pids), leading(idle.stack).library) == (2, True)
    assert "train.py:7" in as_text(as_sections(state), colour=False)


def test_workers_are_bounded_and_leave_out_those_that_use_cuda(programs, tmp_path, monkeypatch):
    monkeypatch.setattr(host_threads, "MOST_WORKERS", 2)
    script = f"for n in 1 2 3; do sleep 60 & done; {programs}/-O2 deadlock"
    with started("sh", "-c", f"{script}; exit", **with_recorder(CLEAN, lambda: str(tmp_path))) as (root, (pid,)):
        read, unread = state_of(psutil.Process(root.pid)).workers
    assert (len(read.pids), len(unread.pids), pid in (*read.pids, *unread.pids)) == (2, 1, False)
    assert "nanosleep" in read.stack[0].function


def test_a_python_thread_is_joined_with_its_call(programs, tmp_path):
    script = f"""import ctypes, os, time
driver, rest = ctypes.CDLL("{programs}/libcuda.so.1"), ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: time.sleep(60))
driver.cuInit(0), driver.cuLaunchHostFunc(0x50, rest, None), print("launched", os.getpid(), flush=True)
driver.cuStreamSynchronize(0x50)"""
    with started(sys.executable, "-c", script, **with_recorder(CLEAN, lambda: str(tmp_path))) as (_, (pid,)):
        wait_for(lambda: len(recorded_state(record_of_process(pid)).threads) == 2)
        main, *others = state_of(psutil.Process(pid), record_of_process(pid)).threads
    assert (main.is_python, main.cuda_call.name, main.stack[0].line) == (True, "cuStreamSynchronize", 4)
    assert [each.callback.queued_from.line for each in others if each.callback] == [3]


def test_snapshot_reports_it_too(programs, idle, tmp_path):
    command = *CUDAINFO, "run", "--output", tmp_path, "--", programs / "-O0", "deadlock"
    with started(*command, DUMP=idle) as (_, (pid,)):
        wait_for(lambda: len(recorded_state(record_of_process(pid)).threads) == 2)
        refused, final = (cudainfo("snapshot", pid, "--format", "json", *more) for more in ([], ["--final"]))
    for output in refused, final:
        _, other, *_ = json.loads(output.out)["host_threads"]
        assert (other["callback"]["function"], other["mutex_owner"]) == ("settle", pid)


def test_a_snapshots_threads_are_not_taken_for_a_later_dumps(tmp_path):
    state, dump = HostState(threads=()), str(tmp_path / "a.nvcudmp")
    write_note(str(tmp_path / "a.note.json"), Process("node", 3), **for_note(state, 100, is_snapshot=True))
    assert [read_state(dump, time).threads for time in (99, 100, 101, None)] == [None, (), None, None]


def test_the_threads_in_a_note_of_an_earlier_release(tmp_path):
    kept = {"time": 5, "threads": [["MainThread", [["step", "/train.py", 12, None]]]]}
    write_note(str(tmp_path / "a.note.json"), Process("node", 3), host_threads=kept)
    (main,) = read_state(str(tmp_path / "a.nvcudmp"), 5).threads
    assert (main.is_main, leading(main.stack).location) == (True, "train.py:12")
