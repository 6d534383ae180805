"""What a terminal shows while a command is slow. Here a slow tool is what makes it so."""

import re
import sys

import pytest
from terminal import Terminal, tui

from cudainfo.cubin.disassembly import nvdisasm

CUDAINFO = [sys.executable, "-m", "cudainfo"]


@pytest.fixture
def slow(tmp_path):
    """Gives the variables for an nvdisasm that waits so many seconds first."""

    def variables(seconds):
        (program := tmp_path / "slow").write_text(f'#!/bin/sh\nsleep {seconds}\nexec {nvdisasm.find()[0]} "$@"\n')
        program.chmod(0o755)
        return {"CUDAINFO_NVDISASM": program, "XDG_CACHE_HOME": tmp_path / "empty", "TMPDIR": tmp_path}

    return variables


@pytest.mark.parametrize(
    ("words", "seconds", "line"),
    [
        (["pressure"], 50, r"Disassembling: \d+ s"),
        (["summary"], 50, r"Disassembling: \d+ s"),
        (["functions", "--columns", "MaxLiveRegisters"], 1, r"Reading the rows: [1-9]\d* of \d+"),
        (["functions", "--sort", "MaxLiveRegisters"], 1, r"Going through the rows: \d+%"),
    ],
)
def test_progress_is_shown_and_ctrl_c_leaves_nothing(dump, slow, tmp_path, words, seconds, line):
    with Terminal([*CUDAINFO, *words, "--core", dump("illegal_opt")], env=slow(seconds)) as terminal:
        terminal.sees(re.compile(line))
        screen = terminal.press("C-c").sees("ended with 130")
    assert not re.search(line, screen)
    assert not list(tmp_path.glob("cudainfo-*"))


def test_building_the_recorder_shows_progress_and_ctrl_c_leaves_nothing(tmp_path):
    (compiler := tmp_path / "cc").write_text("#!/bin/sh\nexec sleep 50\n")
    compiler.chmod(0o755)
    with Terminal([*CUDAINFO, "run", "--", "true"], env={"CC": compiler, "XDG_CACHE_HOME": tmp_path}) as terminal:
        terminal.sees(re.compile(r"Building the recorder, once: \d+ s"))
        assert "Building" not in terminal.press("C-c").sees("ended with 130")
    assert not list((tmp_path / "cudainfo").iterdir())


def test_the_view_gets_no_progress_line(dump, slow, tmp_path):
    with tui(dump("hang"), "warps", env=slow(2.5)) as terminal:
        terminal.copy_output_to(tmp_path / "drawn")
        terminal.filter("LiveRegisters > 999").sees("0 of 16")
    drawn = (tmp_path / "drawn").read_bytes()
    assert b"LiveRegisters" in drawn
    assert b"Disassembling" not in drawn


def test_writing_a_large_file_shows_progress(dump, tmp_path):
    command = f"{sys.executable} -m cudainfo registers --all --format csv {dump('hang_full')} > {tmp_path}/rows.csv"
    with Terminal(["sh", "-c", command]) as terminal:
        terminal.sees(re.compile(r"Writing the rows: \d+ MB"))
        assert "Writing" not in terminal.sees("ended with 0")
    assert len((tmp_path / "rows.csv").read_bytes().splitlines()) == 1 + 270_336


def test_a_long_export_can_be_stopped_and_leaving_waits_for_it(dump, tmp_path):
    (path := tmp_path / "lanes.csv").write_text("kept")
    with tui(dump("hang_full"), "lanes") as terminal:
        terminal.sees("270336 of 270336")
        terminal.press("e", "C-u").enter(str(path)).sees("Replace", "lanes.csv? (y/n)")
        terminal.type("y\r\x03").sees("nothing was written")
        assert path.read_text() == "kept"
        terminal.press("e", "C-u").enter(str(path)).sees("Replace", "lanes.csv? (y/n)")
        terminal.copy_output_to(tmp_path / "drawn")
        terminal.type("y\rq").sees("ended with 0")
    assert b"Exporting" in (tmp_path / "drawn").read_bytes()
    assert len(path.read_bytes().splitlines()) == 1 + 270_336
