"""`run` changes nothing about the program, whatever surrounds it, and loses none of its evidence."""

import os
import pty
import shlex
import signal
import stat
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import psutil
import pytest
from running import CLEAN, CUDAINFO, STAND_IN, is_gone, launched, run, started, wait_for
from support import SAMPLES, cudainfo

from cudainfo.capture.folder import RunFolder

NEW_PIDS = ("unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc")


def shell(script, *words, **variables):
    """RUN in the script stands for `cudainfo run`."""
    command = ["bash", "-c", script.replace("RUN", shlex.join([*CUDAINFO, "run"])), "bash", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, env={**CLEAN, **variables}, timeout=50)


@pytest.fixture
def in_container():
    if subprocess.run([*NEW_PIDS, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no pid namespace")
    return shlex.join(NEW_PIDS)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize("redirection", ["2>/dev/full", ">/dev/full 2>&1", "2>&-"])
def test_notices_that_cannot_be_written_do_not_spare_a_hang(dump, redirection):
    script = f'RUN --timeout 1 --output out -- sh -c \'exec "$@" >pid\' sh "$@" {redirection}'
    assert shell(script, *STAND_IN, "hang", dump("rank0")).returncode == 124
    assert [path.stat().st_size for path in Path("out").glob("*.nvcudmp")] == [dump("rank0").stat().st_size]
    assert is_gone(int(Path("pid").read_text().split()[1]))


def test_a_closed_pipe_leaves_a_crash_its_status(dump):
    script = 'RUN -- sh -c \'exec "$@" >/dev/null\' sh "$@" 2>&1 | true; exit ${PIPESTATUS[0]}'
    assert shell(script, *STAND_IN, "crash", dump("trap")).returncode == 134
    assert len(list(Path().glob("cudainfo-*/*.summary.json"))) == 1


def test_a_pipe_that_nobody_reads_does_not_spare_a_hang(dump):
    command = [*CUDAINFO, "run", "--timeout", "1", "sh", "-c", 'yes >&2 & exec "$@"', "sh", *STAND_IN, "hang"]
    with subprocess.Popen([*command, dump("rank0")], env=CLEAN, stdout=-1, stderr=-1) as root:
        pid = int(root.stdout.readline().split()[1])
        wait_for(lambda: is_gone(pid))
        assert (b"The time of 1 s is up" in root.communicate(timeout=30)[1], root.returncode) == (True, 124)


def test_the_program_inherits_ignored_and_blocked_signals_and_keeps_its_status():
    def surroundings():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])

    def outcome(*command):
        result = subprocess.run(command, env=CLEAN, preexec_fn=surroundings, capture_output=True, text=True)
        return result.returncode, result.stdout

    assert outcome(*CUDAINFO, "run", "sh", "-c", "sleep .3; exit 7") == (7, "")
    masks = ("grep", "-E", "SigIgn|SigBlk", "/proc/self/status")
    assert outcome(*CUDAINFO, "run", *masks) == outcome(*masks)


@pytest.mark.parametrize("name", ["SIGALRM", "SIGXCPU", "SIGPWR", "SIGRTMIN", "SIGRTMAX", "SIGABRT", "SIGWINCH"])
def test_every_signal_is_passed_on(name):
    script = f"import os, signal\nsignal.signal(signal.{name}, lambda *_: exit(42))\n"
    with started(
        *CUDAINFO, "run", sys.executable, "-uc", script + "print('pid', os.getpid()); signal.pause()"
    ) as found:
        found[0].send_signal(getattr(signal, name))
        assert found[0].wait(10) == 42


def on_terminal(*command):
    pid, terminal = pty.fork()
    if pid == 0:
        os.execve(sys.executable, [*CUDAINFO, "run", *map(str, command)], CLEAN)
    return pid, terminal, int(os.read(terminal, 100).split()[1])


def test_a_hangup_reaches_the_program_when_run_leads_the_terminal(dump):
    pid, terminal, program = on_terminal(*STAND_IN, "hang", dump("rank0"))
    os.close(terminal)
    assert (os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), is_gone(program)) == (128 + signal.SIGHUP, True)


def test_a_handled_ctrl_c_does_not_cut_a_later_dump_short(dump):
    pid, terminal, _ = on_terminal(
        "--timeout", 2, "sh", "-c", 'trap "" INT; exec "$@"', "sh", *STAND_IN, "hang", dump("rank0")
    )
    os.write(terminal, b"\x03")
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 124
    os.close(terminal)
    assert [path.stat().st_size for path in Path().glob("*/*.nvcudmp")] == [dump("rank0").stat().st_size]


def test_as_pid_1_it_reaps_orphans(in_container):
    script = "(sleep 0.1 &); (sleep 0.1 &); sleep 1; cat /proc/[0-9]*/stat | cut -d' ' -f3; exit 5"
    result = shell(f'{in_container} RUN sh -c "$1"', script)
    assert (result.returncode, "S" in result.stdout, "Z" in result.stdout) == (5, True, False)


@pytest.mark.parametrize("locale", [{}, {"LC_CTYPE": "C"}, {"LC_CTYPE": "C.UTF-8"}, {"LANG": "POSIX"}])
def test_the_environment_is_the_users_and_the_documented_variables(locale):
    given = {
        **locale,
        **{name: CLEAN[name] for name in ("PATH", "PYTHONPATH")},
        "XDG_CACHE_HOME": os.environ["XDG_CACHE_HOME"],
    }
    printed = subprocess.run([*CUDAINFO, "run", "env"], env=given, capture_output=True, text=True).stdout
    seen = dict(line.split("=", 1) for line in printed.splitlines())
    manual = (SAMPLES.parents[1] / "docs/run.md").read_text()
    assert given.items() < seen.items()
    assert [name for name in seen.keys() - given if f"`{name}`" not in manual] == []


def test_a_restarted_container_replaces_nothing(dump, in_container):
    def restarted(*words):
        return shell(f'{in_container} RUN --output out "$@"', *STAND_IN, *words, RANK="3")

    assert restarted("crash", dump("trap")).returncode == 134
    first = contents("out")
    assert shell(f'{in_container} RUN --output out --timeout 1 "$@"', *STAND_IN, "no-cuda", RANK="4").returncode == 124
    again = restarted("crash", dump("assert"))
    assert "Warp Assert" in again.stdout
    assert first.items() < contents("out").items()
    (name,) = (name for name in first if name.endswith(".nvcudmp"))
    assert contents("out")[name.replace(".nvcudmp", ".run-3.nvcudmp")] == dump("assert").read_bytes()
    groups = cudainfo("triage", "out", "--format", "json").json["groups"]
    assert [group["ranks"] for group in groups] in ([[3], [3]], [[3]])


def test_containers_that_run_at_once_replace_nothing(dump, in_container):
    run_one = f"{in_container} RUN --output out sh -c 'sleep $0; exec \"$@\"'"
    script = f'{run_one} 2 "$@" {dump("trap")} & sleep 1; {run_one} 0 "$@" {dump("assert")}; wait'
    shell(script, *STAND_IN, "crash")
    kept = [path.read_bytes() for path in Path("out").glob("*.nvcudmp")]
    assert sorted(kept) == sorted(dump(name).read_bytes() for name in ("trap", "assert"))


@pytest.mark.parametrize("detach", ["", "setsid --fork "])
def test_a_program_in_the_background_still_gets_its_dump(dump, tmp_path, detach):
    (tmp_path / "tmp").mkdir()
    script = f'{detach}sh -c \'until [ -e go ]; do sleep 0.1; done; exec "$@"\' sh "$@" >/dev/null 2>&1 &'
    output = run("sh", "-c", script, "sh", *STAND_IN, "crash", dump("trap"), TMPDIR=str(tmp_path / "tmp"))
    assert (output.status, "that the command started" in output.err) == (0, True)
    Path("go").touch()
    wait_for(lambda: not list((tmp_path / "tmp").glob("cudainfo-pipes-*")))
    (path,) = Path().glob("cudainfo-*/*.nvcudmp")
    assert (path.read_bytes() == dump("trap").read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (True, 0o600)


def is_open_to_others(path):
    folders = path.relative_to(Path.cwd()).parents
    return bool(path.stat().st_mode & 0o044) and all(folder.stat().st_mode & 0o011 for folder in folders)


@pytest.mark.parametrize("options", [(), ("--output", "new"), ("--output", "old")])
def test_a_dump_is_never_open_to_other_users(dump, options):
    os.mkdir("old", 0o755)
    command = ("sh", "-c", 'umask 022; exec "$@"', "sh", *CUDAINFO, "run", *options, *STAND_IN, "crash", dump("trap"))
    with started(*command, PAUSE="0.2") as (root, _):
        wait_for(lambda: list(Path().rglob("*.nvcudmp")))
        assert not any(map(is_open_to_others, Path.cwd().rglob("*.nvcudmp")))
        assert root.wait(30) == 134
    assert [stat.S_IMODE(path.stat().st_mode) for path in Path().glob("*/*")] == [0o600] * 3


def test_the_programs_own_files_keep_the_umask():
    shell("umask 022; RUN touch own")
    assert stat.S_IMODE(os.stat("own").st_mode) == 0o644


@pytest.mark.parametrize("options", [("--force",), ("--final",)])
def test_a_snapshot_under_run_lands_in_its_folder_and_is_private(dump, options):
    os.mkdir("old")
    with started(*CUDAINFO, "run", "--output", "old", *STAND_IN, "hang", dump("rank2")) as (_, (pid,)):
        wait_for(lambda: list(Path("old").glob("*.note.json")))
        assert "wait_for_data" in cudainfo("snapshot", *options, pid).out
    (path,) = Path().rglob("*.nvcudmp")
    assert (str(path), stat.S_IMODE(path.stat().st_mode)) == (f"old/{os.uname().nodename}.{pid}.nvcudmp", 0o600)


def test_a_forced_snapshot_says_beforehand_what_is_lost_and_reports_a_death(dump, tmp_path):
    with (tmp_path / "cuda-gdb").open("r+") as debugger:
        debugger.write(f'#!/bin/sh\n{STAND_IN[0]} {STAND_IN[1]} "$@"; kill -SEGV $5\n')
    with started(*STAND_IN, "hang", dump("idle"), CUDA_ENABLE_COREDUMP_ON_EXCEPTION="1") as (_, (pid,)):
        output = cudainfo("snapshot", "--force", pid)
    first, *_, last = output.err.splitlines()
    assert (output.status, "would leave no dump" in first, "has ended during the snapshot" in last) == (1, True, True)


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_triage_that_is_ended_leaves_nothing(dump, tmp_path, sent):
    (tmp_path / "tmp").mkdir()
    with tarfile.open("job.tar", "w") as archive:
        for rank in range(12):
            archive.add(SAMPLES / "hang_full.nvcudmp.xz", f"rank{rank}.nvcudmp.xz")
    command = [*CUDAINFO, "triage", "--jobs", "2", "job.tar"]
    with subprocess.Popen(command, env={**CLEAN, "TMPDIR": str(tmp_path / "tmp")}, stderr=subprocess.PIPE) as root:
        wait_for(lambda: len(psutil.Process(root.pid).children()) == 2)
        workers = psutil.Process(root.pid).children()
        time.sleep(0.2)
        root.send_signal(sent)
        assert (root.communicate(timeout=20)[1], root.returncode) == (b"", 130 if sent == signal.SIGINT else -sent)
    assert ([is_gone(worker.pid) for worker in workers], os.listdir(tmp_path / "tmp")) == ([True, True], [])


def test_the_message_of_an_assert_is_as_the_driver_prints_it(dump):
    output = run(*STAND_IN, "crash", dump("assert"))
    assert launched(output)
    assert "faults.cu:25: void failed_assert(" in output.out
    assert "block: [5,0,0], thread: [37,0,0] Assertion `!culprit()` failed.\n" in output.out


@pytest.mark.parametrize("is_new", [True, False])
def test_a_pid_that_comes_round_again_replaces_nothing(dump, is_new):
    os.mkdir("out")
    folder = RunFolder(os.path.abspath("out"), is_new)
    for name in ("trap", "assert"):
        Path(folder.incoming, f"{os.uname().nodename}.7.nvcudmp").write_bytes(dump(name).read_bytes())
        Path(folder.path(7, ".note.json")).write_text(name)
        folder.retire(7)
    notes = [Path(path.replace(".nvcudmp", ".note.json")).read_text() for path in folder.retired]
    assert notes == ["trap", "assert"]
    assert [Path(path).read_bytes() for path in folder.retired] == [dump(name).read_bytes() for name in notes]


@pytest.mark.parametrize("clearing", ["rm -rf out/*", "rm -r out; mkdir out; sleep 0.5"])
def test_a_program_that_clears_the_folder_still_gets_its_dump(dump, clearing):
    os.mkdir("out")
    output = run("--output", "out", "sh", "-c", f'{clearing}; exec "$@"', "sh", *STAND_IN, "crash", dump("trap"))
    assert (output.status, "Trap in trapping" in output.out) == (134, True)


def test_a_working_folder_that_is_removed(dump, tmp_path):
    script = f'mkdir gone; cd gone; RUN --output {tmp_path}/out sh -c \'rmdir ../gone; sleep 2 & exec "$@"\' sh "$@"'
    result = shell(script, *STAND_IN, "crash", dump("trap"))
    assert (result.returncode, "Trap in trapping" in result.stdout, "Traceback" in result.stderr) == (134, True, False)


def test_a_default_folder_is_never_another_runs(in_container):
    script = (
        f"for at in 0 1 2 3 4 5; do mkdir $(date -d +${{at}}sec +cudainfo-%Y%m%d-%H%M%S-1); done; {in_container} RUN"
    )
    assert "-1-2/%h.%p.nvcudmp" in shell(f"{script} printenv CUDA_COREDUMP_FILE").stdout
    assert len(os.listdir()) == 6
