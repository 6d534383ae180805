"""Reading a process's threads with the real py-spy, and with one that first fails as it does on a busy process."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from running import started

from cudainfo.capture.python_stacks import python_threads

PY_SPY = Path(sys.executable).with_name("py-spy")
BUSY = """Error: Failed to get stack traces

Caused by:
    0: Failed to copy PyFrameObject
    1: Bad address (os error 14)
    2: Bad address (os error 14)

Stack backtrace:
   0: py_spy::permissions::check
"""


@pytest.fixture
def sleeper():
    script = "import os, time\ndef rest(): print('launched', os.getpid(), flush=True); time.sleep(60)\nrest()"
    with started(sys.executable, "-c", script) as (_, (pid,)):
        if subprocess.run([PY_SPY, "dump", "-p", str(pid)]).returncode:
            pytest.skip("this machine does not let one process look into another")
        yield psutil.Process(pid)


@pytest.fixture
def failing(sleeper, tmp_path, monkeypatch):
    """Returns what is found if py-spy fails that many times, and how often it was run."""

    def read(times, message):
        (tmp_path / "message").write_text(message)
        (tool := tmp_path / "py-spy").write_text(
            f"#!/bin/sh\ncd {tmp_path}; echo >>runs\n"
            f'[ $(wc -l <runs) -gt {times} ] && exec {PY_SPY} "$@"\ncat message >&2; exit 1\n'
        )
        tool.chmod(0o755)
        monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
        return python_threads(sleeper), len((tmp_path / "runs").read_text())

    return read


def test_a_passing_failure_is_tried_again(failing):
    (thread,), runs = failing(3, BUSY)
    assert ([frame.function for frame in thread.stack], runs) == (["rest", "<module>"], 4)


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (BUSY, "(Failed to get stack traces: Failed to copy PyFrameObject: Bad address (os error 14))"),
        ("Error: Unsupported version of Python: 3.99.0\n", "(Unsupported version of Python: 3.99.0)"),
        ("", "status 1"),
    ],
)
def test_a_lasting_failure_has_py_spys_own_reason(failing, message, reason):
    assert reason in failing(99, message)[0].reason


def test_a_refusal_is_not_tried_again(failing):
    found, runs = failing(99, "Permission Denied: Try running again with elevated permissions\n")
    assert ("CAP_SYS_PTRACE" in found.remedy, runs) == (True, 1)


def test_a_process_without_python_and_one_that_has_ended(sleeper):
    with started("sh", "-c", "echo launched $$; exec sleep 60") as (_, (pid,)):
        other = psutil.Process(pid)
        assert "no Python" in python_threads(other).reason
    assert "ended" in python_threads(other).reason
