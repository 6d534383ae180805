"""`run` over many processes that come and go, with the real recorder and the stand-in driver."""

import fcntl
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from running import CLEAN, CUDAINFO, run, wait_for
from support import HELPERS, ROOT, TEST_PROGRAMS, cudainfo

from cudainfo.capture.history import History, KeptRecord
from cudainfo.recorder.reading import read_record

CROWD = (sys.executable, TEST_PROGRAMS / "stand_in_crowd.py")


@pytest.fixture(autouse=True)
def stand_ins(built, tmp_path, monkeypatch):
    variables = {"STAND_INS": built, "PYTHONPATH": f"{ROOT}:{HELPERS}", "TMPDIR": tmp_path / "tmp"}
    for name, value in {**variables, "XDG_CACHE_HOME": os.environ["XDG_CACHE_HOME"]}.items():
        monkeypatch.setitem(CLEAN, name, str(value))
    (tmp_path / "tmp").mkdir()
    monkeypatch.chdir(tmp_path)


@contextmanager
def waiting(*steps):
    command = [*CUDAINFO, "run", "--output", "out", "--format", "json", *CROWD, *steps]
    with subprocess.Popen(command, env=CLEAN, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as root:
        assert root.stdout.readline().startswith(b"waiting")
        yield root


def kept():
    """In the order of their first launches. Those that end between two polls have the same `ended`."""
    return sorted(map(read_record, map(str, Path("out").glob("*.record"))), key=lambda record: record.calls[0].time)


@pytest.mark.parametrize("is_new", [True, False])
def test_short_processes_leave_nothing_in_tmpdir_and_push_out_no_evidence(is_new):
    is_new or os.mkdir("out")
    steps = "short:120", "short:1:refused", "short:3:nccl", "short:180", "wait", "exit:1"
    with waiting(*steps) as root:
        wait_for(lambda: {path.name for path in Path("tmp").glob("*/*")} == {"keeper", "cudainfo-variables"})
        report = json.loads(root.communicate()[0])
    assert [call["status"] for call in report["failures"]] == [2]
    kinds = ["refused" if each.failures else "nccl" if each.nccl.communicators else "plain" for each in kept()]
    assert kinds == ["plain"] * 100 + ["refused"] + ["nccl"] * 3 + ["plain"] * 100
    stems = [{path.name.removesuffix(end) for path in Path("out").glob(f"*{end}")} for end in (".record", ".note.json")]
    assert (stems[0] == stems[1], os.listdir("tmp")) == (True, [])


def test_a_job_of_short_processes_has_not_stalled():
    assert run("--stall", 1, *CROWD, "serve:1:1:60", "short:400") == ("", "", 0)


def test_the_temporary_folder_is_locked_against_cleaning():
    with waiting("wait"):
        folder = os.open(*Path("tmp").iterdir(), os.O_RDONLY)
        with pytest.raises(BlockingIOError):
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.close(folder)


@pytest.mark.parametrize("is_new", [True, False])
def test_a_failed_call_is_reported_though_its_pid_is_used_again(is_new):
    is_new or os.mkdir("out")
    container = ("unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc")
    if subprocess.run([*container, "sh", "-c", "echo 9 > /proc/sys/kernel/ns_last_pid"]).returncode:
        pytest.skip("this machine lets no process choose the next pid")
    script = 'for what in refused nccl; do echo 499 > /proc/sys/kernel/ns_last_pid; "$@" short:1:$what; sleep 1; done'
    command = [*container, *CUDAINFO, "run", "--output", "out", "--format", "json", "sh", "-c", f"{script}; exit 1"]
    report = json.loads(subprocess.run([*command, "sh", *CROWD], env=CLEAN, capture_output=True).stdout)
    assert [(each.pid, len(each.failures)) for each in kept()] == [(501, 1), (501, 0)]
    assert (len(report["failures"]), report["record"]) == (1, kept()[0].path)
    assert cudainfo("summary", report["record"], "--format", "json").json["process"]["pid"] == 501


def test_the_first_and_the_latest_ranks_are_kept_and_the_rest_are_spoken_of_once():
    history = History((notices := []).append)
    for pid in range(2500):
        Path(f"{pid}.record").touch()
        history.records[str(pid)] = KeptRecord(f"{pid}.record", uses_nccl=True)
        history.add(str(pid), pid, has_rank=True)
    left = sorted(int(path.stem) for path in Path().glob("*.record"))
    assert left == list(map(int, history.records)) == [*range(1000), *range(1500, 2500)]
    assert len(notices) == 1
