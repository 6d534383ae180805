"""`run --kernel-timeout`, `--keep-running` and `--on-hang`, with the real recorder and the stand-in driver."""

import json
import os
import signal
from pathlib import Path

import pytest
from running import run, wait_for
from support import cudainfo
from watched_job import watched

HANG = """
    import threading
    def health():
        while True: cuda.launch("health", stream=7); time.sleep(0.02)
    cuda.launch("request"); time.sleep(0.1)
    with taking(FOR_LONG): cuda.driver.cuLaunchKernel(b"wait_kv", 1, 1, 1, 1, 1, 1, 0, None, None, None)
    threading.Thread(target=health, daemon=True).start()
    pause()
"""
FIRED = "wait_kv, launched from job.py:6, has been running for over 1 s"


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def reports():
    return sorted(Path("out").glob("[!.]*.status-*"), key=lambda path: int(path.suffixes[-2].rpartition("-")[2]))


def test_a_launch_that_hangs_ends_the_job_though_another_stream_works(built):
    with watched(built, HANG, "--kernel-timeout", 1) as job:
        job.paused().process.wait()
        output = job.end()
    assert (output.status, FIRED in output.err, reports()) == (124, True, [])


@pytest.mark.parametrize(
    "script",
    [
        'cuda.launch("request")',
        'with taking(100):\n  for _ in range(25): cuda.launch("short")\nwith taking(2600): cuda.launch("b", stream=7)',
        'with taking(FOR_LONG): cuda.driver.cuStreamWaitValue32_v2(7, 0, 1, 0); cuda.launch("on_request", stream=7)',
    ],
    ids=["idle", "a-long-queue", "waiting-for-a-request"],
)
def test_a_process_with_no_long_launch_is_left_alone(built, script):
    with watched(built, f"{script}\ntime.sleep(3)", "--kernel-timeout", 1) as job:
        output = job.end()
    assert (output.status, output.err) == (0, "")


def test_each_hang_is_reported_once_and_the_job_runs_on(built):
    script = HANG + '    finish()\n    with taking(FOR_LONG): cuda.launch("second")\n    time.sleep(3); pause()'
    alert = "cat >> alerts.jsonl <"
    with watched(built, script, "--kernel-timeout=1", "--keep-running", "--format=json", "--on-hang", alert) as job:
        wait_for(job.paused() and reports)
        output = job.go_on().paused().end()
    first, second = map(json.loads, Path("alerts.jsonl").read_text().splitlines())
    assert (output.status, len(reports()), first["trigger"].startswith(FIRED)) == (0, 2, True)
    assert first["processes"][0]["streams"][0]["launched_from"]["location"] == "job.py:6"
    assert "There is no dump or saved summary" in cudainfo("triage", "out").err
    assert (second["rows"][0]["Work"], reports()[0].stat().st_mode & 0o777) == ("second", 0o600)


def test_a_hang_that_began_during_a_slow_launch_gets_its_own_report(built):
    script = """
        if os.environ["RANK"] == "0":
            with taking(3000): cuda.launch("slow")
        else:
            time.sleep(0.5)
            with taking(FOR_LONG): cuda.launch("stuck")
        pause()
    """
    with watched(built, script, "--kernel-timeout=2", "--keep-running", ranks=2) as job:
        job.paused()
        wait_for(lambda: "cudainfo: stuck, launched from" in Path("errors").read_text())


@pytest.mark.parametrize(
    ("trigger", "said", "count"),
    [("--timeout=1", "The time of 1 s", 1), ("--stall=1", "No process has launched", 2), ("--dump-on=USR1", "USR1", 2)],
)
def test_every_trigger_can_leave_the_job_alone(built, trigger, said, count):
    with watched(built, 'for _ in "ab": cuda.launch("step"); pause()', trigger, "--keep-running") as job:
        for turn in (1, count):
            job.paused()
            if "USR1" in trigger:
                os.kill(job.pid, signal.SIGUSR1)
            wait_for(lambda turn=turn: len(reports()) == turn)
            job.go_on()
        output = job.end()
    assert (output.status, [said in path.read_text() for path in reports()]) == (0, [True] * count)
    assert list(Path("out").glob("*.record")) == []


def test_an_alert_comes_before_the_end_and_its_failure_is_told(built):
    with watched(built, HANG, "--kernel-timeout=1", "--on-hang", 'sleep 1; cp "$1" sent; exit 7') as job:
        job.paused().process.wait()
        output = job.end()
    assert (output.status, "The command of --on-hang ended with status 7." in output.err) == (124, True)
    assert "wait_kv has been running for 1" in Path("sent").read_text()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--keep-running"], "--keep-running needs a trigger"),
        (["--on-hang", "true"], "--on-hang needs a trigger"),
        (["--stall=1", "--on-hang", " "], "--on-hang is given no command"),
        (["--kernel-timeout=1", "--no-record"], "leave out --no-record"),
        (["--kernel-timeout=soon"], "is not a positive number of seconds"),
    ],
)
def test_options_that_cannot_work_are_refused(options, said):
    output = run(*options, "--", "touch", "started")
    assert (output.status, said in output.err, Path("started").exists()) == (2, True, False)
