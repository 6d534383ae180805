"""Freezing and running from the full-screen view, on a real GPU. What ran is judged by the program's memory."""

import json
import re

import pytest
from live import DEBUG, Terminal, build, cells, stopped_at

pytestmark = pytest.mark.gpu
OPEN = "q Quit"


def memory(terminal):
    return json.loads(re.search(r"\[-?\d+(, -?\d+){7}\]", terminal.type(cells(8)))[0])


def test_freeze_continue_step_watch_and_thaw():
    with Terminal(build("counters", DEBUG)) as terminal:
        for command in ("set breakpoint pending on", *stopped_at("count", "2 128 1000", "cells"), "break 9"):
            terminal.type(command)
        terminal.look("cudainfo tui warps\r", "8 of 8 rows", "C Continue")
        terminal.look("/FlatBlockIdx == 0 && WarpIndex > 1\rF", "Froze 2 warps", "2 frozen")
        terminal.look("r\x1b[Hjf", "Froze warp 1 of block (0,0,0)", "3 frozen")
        back = terminal.look("C", "Breakpoint 2", OPEN, " 2/8")
        assert len(re.findall(r"^.\*", back, re.MULTILINE)) == 3
        terminal.look("wrounds\r", "rounds: 1000")
        terminal.press("q")
        assert memory(terminal) == [1000, 0, 0, 0, *[1000] * 4]

        terminal.type("delete")
        terminal.look("cudainfo tui\r", "3 frozen")
        terminal.look("\x1b[F\r", "Focus: thread (96,0,0)")
        terminal.look("n", "counters.cu:10", OPEN, " 8/8")
        terminal.press("q")
        assert "= 1096" in terminal.type("print blockIdx.x * 1000 + threadIdx.x")
        terminal.look("cudainfo tui\r", "3 frozen")
        terminal.look("T", "Thawed 3 warps")
        assert "no error" in terminal.press("C", until="The program has ended")


def test_a_breakpoint_on_the_line_in_view_and_typed_commands():
    with Terminal(build("counters", DEBUG)) as terminal:
        for command in ("set breakpoint pending on", *stopped_at("count", "2 128 1000", "cells")):
            terminal.type(command)
        terminal.look("cudainfo tui\r", "8 of 8 rows", "count │ 8 warps:", "p Break")
        terminal.look("p", "Breakpoint 2 at")
        terminal.look("p", "Deleted breakpoint 2")
        terminal.look("P\x15break 9\r", "Breakpoint 3 at")
        terminal.look("\x1b[Hf", "Froze warp 0 of block (0,0,0)")
        terminal.look(":continue\r", "Breakpoint 3", "1 warp held")
        terminal.look(":print rounds\r", "= 1000", "1 frozen", OPEN)
        terminal.press("q")
        assert memory(terminal) == [0, *[1000] * 7]


def test_a_step_in_colour_leaves_no_escape_in_the_message():
    with Terminal(build("counters", DEBUG)) as terminal:
        for command in ("set breakpoint pending on", *stopped_at("count", "2 128 10", "cells"), "set style enabled on"):
            terminal.type(command)
        terminal.look("cudainfo tui warps\r", "8 of 8 rows")
        terminal.look("\x1b[Ff", "Froze warp 3 of block (1,0,0)")
        screen = terminal.look("n", "Stopped in count at counters.cu:6", "6 for (int i = 0;", OPEN)
        assert not re.search(r"x1b|\[[\d;]+m", screen)


def test_a_fault_while_running_brings_up_the_summary():
    with Terminal(build("faults", DEBUG)) as terminal:
        for command in ("set breakpoint pending on", "break illegal_address", "run illegal", "delete"):
            terminal.type(command)
        terminal.look("cudainfo tui\r", "Breakpoint", "C Continue")
        terminal.look("C", "Warp Illegal Address in illegal_address", "Enter Rows")
        terminal.look("\r", 'Exception == "Warp Illegal Address"', OPEN)
