"""A closed pipe and Ctrl-C end the real program quietly."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import SAMPLES, cuda_gdb, debug_dump

PROGRAM = Path(sys.executable).with_name("cudainfo")
CORE = ("--core", SAMPLES / "illegal_bare.nvcudmp.xz")


def with_closed_pipe(words, *streams):
    reading, writing = os.pipe()
    os.close(reading)
    ends = {name: writing if name in streams else subprocess.PIPE for name in ("stdout", "stderr")}
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    try:
        return subprocess.run([PROGRAM, *words], text=True, env=buffered, **ends)
    finally:
        os.close(writing)


@pytest.mark.parametrize(
    "words",
    [
        ("lanes", "--all", *CORE),
        ("warps", "--format", "json", *CORE),
        ("summary", *CORE),
        ("triage", CORE[1], CORE[1]),
        ("doctor", *CORE),
        ("help",),
        ("gdb", "--script"),
    ],
    ids=lambda words: words[0],
)
def test_a_closed_pipe(words):
    result = with_closed_pipe(words, "stdout")
    assert (result.returncode, result.stderr) == (0, "")


def test_a_closed_pipe_for_notices_too():
    assert with_closed_pipe(("warps", "--filter", "Line > 1", *CORE), "stdout", "stderr").returncode == 0
    assert with_closed_pipe(("warps", "--core", "absent"), "stderr").returncode == 1


@pytest.mark.parametrize("closing", [">&-", "2>&-", "<&-"])
def test_a_stream_that_was_never_open(closing):
    line = shlex.join(map(str, (PROGRAM, "warps", "--format", "csv", *CORE)))
    result = subprocess.run(f"{line} {closing}", shell=True, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert len(result.stdout.splitlines()) == (0 if closing == ">&-" else 25)


def test_a_closed_pipe_in_cuda_gdb(dump):
    piped, after = debug_dump(dump("breakpoint"), "pipe cudainfo lanes --all | head -n 1", "cudainfo grids")
    assert (piped.out.count("\n"), piped.err) == (1, "")
    assert after.out.endswith("1 of 1 row\n")


def test_a_debugged_program_still_hears_of_a_closed_pipe(monkeypatch):
    monkeypatch.setenv("CUDAINFO_GDB", str(cuda_gdb()))
    line = [PROGRAM, "gdb", "-nx", "-batch", "-ex", "run", "--args", "grep", "SigIgn", "/proc/self/status"]
    mask = subprocess.run(line, capture_output=True, text=True).stdout.partition("SigIgn:")[2].split()[0]
    assert not int(mask, 16) >> signal.SIGPIPE - 1 & 1


@pytest.mark.parametrize("module", ["cudainfo.cli.shell", "cudainfo.pages", "cudainfo.dump", "_lzma"])
def test_ctrl_c_during_an_import(module):
    hook = f"lambda event, about: event == 'import' and about[0] == {module!r} and os.kill(os.getpid(), 2)"
    script = f"import os, runpy, sys; sys.addaudithook({hook}); runpy.run_path({str(PROGRAM)!r}, run_name='__main__')"
    result = subprocess.run([sys.executable, "-c", script, "warps", *CORE], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (130, "", "")


def test_ctrl_c_while_the_output_waits_for_a_pager(dump):
    line = [PROGRAM, "lanes", "--all", "--core", dump("breakpoint")]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=60)[1], process.returncode) == (b"", 130)
