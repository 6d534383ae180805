"""A dump may be named without --core, and `cudainfo gdb` opens one."""

import os
import shutil
import subprocess
import sys
import time

import pytest
from support import AT, SAMPLES, assert_one_sentence, cuda_gdb, cudainfo, debug, debug_dump
from terminal import Terminal

from cudainfo.cli.declared import COMMANDS
from cudainfo.cli.options import CORE

WITH_CORE = [name for name, command in COMMANDS.items() if CORE in command.options] + ["summary"]
OPERANDS = {"memory": [AT["dev"]], "whereis": [AT["dev"]], "watch": ["v"], "bookmark": ["open", "Warps @ Barrier"]}


@pytest.mark.parametrize("name", WITH_CORE)
def test_every_command_that_takes_core(dump, monkeypatch, tmp_path, name):
    monkeypatch.setenv("CUDAINFO_GDB", str(tmp_path / "absent"))
    own, path = OPERANDS.get(name, []), dump("recorded")
    expected = cudainfo(name, *own, "--core", path)
    # Only cuda-gdb can evaluate expressions, and this record is too old to have collectives.
    assert expected.status == {"watch": 2, "collectives": 1}.get(name, 0)
    assert cudainfo(name, *own, path) == cudainfo(name, path, *own) == expected


def test_what_counts_as_the_dump(dump, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("core", "sms", "poll"):
        shutil.copy(dump("trap"), name)
    expected = cudainfo("sms", "--core", "core").out
    assert cudainfo("sms", "core").out == cudainfo("tui", "sms", "core").out == expected
    assert cudainfo("pressure", "poll", dump("recorded")).out.startswith("void poll<7>")
    assert cudainfo("bookmark", "add", "core").out.startswith("Added 'core'")
    for command in (["warps"], ["tui"], ["memory", "0"]):
        assert cudainfo(*command, "absent.nvcudmp").err.endswith("There is no file absent.nvcudmp; check the path.\n")
        assert_one_sentence(cudainfo(*command, "./core", "--core", "sms"), 2, "both ./core and sms are named")
    line = [sys.executable, "-m", "cudainfo", "sms", "/dev/stdin"]
    assert subprocess.run(line, input=dump("trap").read_bytes(), capture_output=True).stdout.decode() == expected


def test_at_the_prompt(dump, tmp_path):
    path = shutil.copy(dump("assert"), tmp_path / "a b.nvcudmp")
    for output in debug(f'cudainfo warps "{path}" --limit 2', f"cudainfo warps --limit 2 {dump('assert')}"):
        assert "2 of 24 rows" in output.out
    assert "2 of 24 rows" in debug_dump(dump("trap"), f"cudainfo warps {dump('assert')} --limit 2")[0].out


def test_the_full_screen_view():
    with Terminal([sys.executable, "-m", "cudainfo", "tui", "warps", SAMPLES / "assert.nvcudmp.xz"]) as screen:
        screen.sees("24 of 24 rows", "q Quit")


def in_gdb(*words, **variables):
    line = [sys.executable, "-m", "cudainfo", "gdb", "-nx", "-batch", *map(str, words)]
    env = {**os.environ, "CUDAINFO_GDB": cuda_gdb(), **variables}
    return subprocess.run(line, capture_output=True, text=True, env=env, stdin=subprocess.DEVNULL, timeout=120)


@pytest.mark.parametrize("form", ["--core {}", "--core={}", "-c {}", "{}", "/bin/true {}"])
def test_gdb_opens_a_dump(dump, tmp_path, form):
    path = shutil.copy(dump("trap"), tmp_path / "it's a dump")
    result = in_gdb("-ex", "cudainfo warps", *(word.format(path) for word in form.split()))
    assert result.stdout.endswith(cudainfo("warps", path).out.splitlines()[-1] + "\n"), result.stderr


@pytest.mark.parametrize("version", ["12.9", "13.1"])
def test_gdb_unpacks_a_dump_with_its_record_and_leaves_nothing(tmp_path, version):
    (folder := tmp_path / "temporary").mkdir()
    words = ("--core", SAMPLES / "recorded.nvcudmp.xz", "-ex", f"cudainfo whereis {AT['dev']}")
    assert "1,000-byte allocation" in in_gdb(*words, TMPDIR=str(folder), CUDAINFO_GDB=cuda_gdb(version)).stdout
    deadline = time.monotonic() + 30
    while list(folder.glob("cudainfo-*")):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_gdb_leaves_other_words_alone(dump, tmp_path):
    shown = in_gdb("-ex", "show args", "--args", "/bin/true", "--core", dump("trap")).stdout
    assert f'"--core {dump("trap")}"' in shown
    (tmp_path / "core").write_text("of the host")
    assert "is not a core dump" in in_gdb("--core", tmp_path / "core").stderr
    absent = in_gdb("--core", tmp_path / "absent.nvcudmp")
    assert (absent.returncode, absent.stderr) == (1, f"There is no file {tmp_path}/absent.nvcudmp; check the path.\n")
