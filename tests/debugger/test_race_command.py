"""What `cudainfo race` refuses, and where it puts its breakpoints in real device code."""

import json
import shutil
from pathlib import Path

import pytest
from racing import race, saved_race
from support import assert_one_sentence, cuda_gdb, cudainfo, debug, debug_dump

from cudainfo.race.replay_files import save

TRUE = shutil.which("true")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("words", "status", "phrase"),
    [
        ("", 2, "No command is named; put it after two dashes"),
        ("-- ./absent", 1, "There is no program ./absent; check its path."),
        ("./text", 1, "./text is not executable; use `chmod +x`"),
        ("orders", 1, "orders is not on PATH; write ./orders for the one here."),
        ("--budget soon true", 2, "'soon' is not a positive number of seconds"),
        ("--budget 0 true", 2, "'0' is not a positive number of seconds"),
        ("--launch 0 true", 2, "--launch: it must be 1 or more"),
        ("--seed -1 true", 2, "--seed: -1 is negative"),
        ("--kernal k true", 2, "did you mean --kernel?"),
        ("--replay text true", 2, "--replay takes the command and the kernel from its file"),
        ("--replay text --seed 0", 2, "--replay takes the command and the kernel from its file"),
        ("--replay absent", 1, "absent does not exist; name a file that `cudainfo race` has saved."),
        ("--replay text", 1, "text is damaged (Expecting value"),
    ],
)
def test_a_wrong_command_line(words, status, phrase):
    Path("text").write_text("words")
    Path("orders").touch(0o755)
    assert_one_sentence(cudainfo("race", *words.split()), status, phrase)


@pytest.mark.parametrize("words", [("true",), ("--replay", "race-1.json")])
def test_without_a_gpu_or_a_debugger(tmp_path, words):
    save(saved_race(TRUE), tmp_path)
    assert_one_sentence(race(*words, driver=None), 1, "no NVIDIA driver is loaded here; use a machine with a GPU.")
    assert_one_sentence(race(*words, CUDAINFO_GDB="/absent/cuda-gdb"), 1, "CUDAINFO_GDB", "/absent/cuda-gdb")


def test_a_folder_that_cannot_be_written_is_refused_before_the_program_runs():
    Path("file").touch()
    refused = race("--output", "file/races", "touch", "ran", CUDAINFO_GDB=cuda_gdb())
    assert_one_sentence(refused, 1, "cannot be saved in file/races (Not a directory); name another folder in --output.")
    assert not Path("ran").exists()


@pytest.mark.parametrize("gone", ["command", "directory", "input"])
def test_a_replay_whose_files_are_gone(tmp_path, gone):
    saved = saved_race(TRUE)
    moved = saved.invocation._replace(**{gone: ("/absent",) if gone == "command" else "/absent"})
    path = save(saved._replace(invocation=moved), tmp_path)
    assert_one_sentence(cudainfo("race", "--replay", path), 1, "The race needs /absent (No such file", "correct the")


def test_the_prompt_has_help_and_replays_but_no_search(dump, tmp_path):
    replay = f"cudainfo race --replay {save(saved_race(TRUE), tmp_path)}"
    typed = (
        "cudainfo race -- true",
        "help cudainfo",
        "complete cudainfo race --rep",
        "complete cudainfo race --replay r",
    )
    search, described, flag, file, _, on_dump = debug(*typed, f"target cudacore {dump('idle')}", replay)
    assert search.err == "The search of `cudainfo race` starts its own debuggers; run it from a shell.\n"
    assert "Find data races" in described.out
    assert (flag.out, file.out) == ("cudainfo race --replay\n", "cudainfo race --replay race-1.json\n")
    assert on_dump.err.startswith("A program or a dump is being debugged already")


@pytest.mark.parametrize(
    ("line", "answer"),
    [
        ("rac", "words\nrace \n"),
        ("race --bud", "words\n--budget \n"),
        ("race --replay r", "files\n"),
        ("race -- ./p", "command\n"),
    ],
)
def test_a_shell_completes_it(line, answer):
    assert cudainfo("completion", "bash", "--", f"cudainfo {line}", line.split()[-1]).out == answer


@pytest.mark.parametrize("version", ["13.1", "12.9"])
@pytest.mark.parametrize(
    ("name", "kernel", "offsets"),
    [
        ("waits_opt", "_Z7skippedPVi", [96, 0]),
        ("waits_opt", "in_loop", [16]),
        ("breakpoint", "_Z7divergePii", [224, 0]),
    ],
)
def test_a_kernel_is_stopped_at_its_entry_where_gdb_would_skip_into_it(dump, version, name, kernel, offsets):
    *_, placed, _, left = debug_dump(
        dump(name),
        "python from cudainfo.debugger.racing import FunctionStop",
        f"python stop = FunctionStop({kernel!r}, False)",
        "python print([gdb.format_address(place.address) for each in gdb.breakpoints() for place in each.locations])",
        "python stop.delete()",
        "python print(len(gdb.breakpoints()))",
        debugger=cuda_gdb(version),
    )
    places = json.loads(placed.out.replace("'", '"'))
    assert ([int(place.rstrip(">").partition("+")[2] or 0) for place in places], left.out) == (offsets, "0\n")


def test_a_kernel_that_the_driver_has_not_loaded_gets_no_breakpoint_by_address(dump):
    make = "python from cudainfo.debugger.racing import FunctionStop; FunctionStop('_Z10misalignedPi', False)"
    _, listed = debug_dump(dump("illegal"), make, "python print([each.location for each in gdb.breakpoints()])")
    assert listed.out == "['-function _Z10misalignedPi']\n"
