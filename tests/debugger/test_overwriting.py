"""A dump that is written over while it is open, as by another run of its program."""

import re
import shutil
import sys

import pytest
from support import debug_dump
from terminal import PROMPT, Terminal, debugger, tui

from cudainfo.cubin.disassembly import nvdisasm

CHANGED = "has changed since it was opened"
INSTRUCTION = re.compile(r"0x[0-9a-f]{12}  [@A-Z]")
WIDE = {"size": (250, 24)}


@pytest.fixture
def core(dump, tmp_path):
    return shutil.copy(dump("breakpoint"), tmp_path / "core")


@pytest.mark.parametrize("new", ["idle", "occupancy0"], ids=["shorter", "longer"])
@pytest.mark.parametrize("doing", ["key", "typing", "mouse", "resize"])
def test_the_view_ends_and_says_why(dump, core, new, doing):
    with tui(core, **WIDE) as screen:
        # The instructions are the last thing that it reads.
        screen.sees(INSTRUCTION)
        x, y = screen.find("-B-B")
        if doing == "typing":
            screen.press("/").type("Function =").sees("Esc Cancel")
        shutil.copyfile(dump(new), core)
        {
            "key": lambda: screen.press("9"),
            "typing": lambda: screen.type("= "),
            "mouse": lambda: screen.hover(x, y + 4),
            "resize": lambda: screen.resize(240, 50),
        }[doing]()
        screen.sees(CHANGED, "ended with 1\n")
        assert screen.state("alternate_on") == "0"


def test_the_view_ends_and_says_why_if_it_was_waiting_for_nvdisasm(core, tmp_path):
    slow = tmp_path / "nvdisasm"
    slow.write_text(f'#!/bin/sh\n{nvdisasm.find()[0]} "$@"\n: > {core}\n')
    slow.chmod(0o755)
    command = [sys.executable, "-m", "cudainfo", "tui", "--core", core, "warps"]
    with Terminal(command, env={nvdisasm.VARIABLE: slow}, **WIDE) as screen:
        screen.sees(CHANGED, "ended with 1\n")


def test_removing_or_replacing_the_file_does_no_harm(dump, core):
    with tui(core) as screen:
        core.unlink()
        screen.press("9").sees("of 5120 rows")
        shutil.copyfile(dump("idle"), core)
        screen.press("8").filter('Status == "Breakpoint"').sees("40 of 160 rows")


@pytest.mark.parametrize("earlier", [(), ("cudainfo summary",)], ids=["first command", "later command"])
@pytest.mark.parametrize("new", ["idle", "hang"])
def test_commands_in_the_debugger_refuse(dump, core, new, earlier):
    commands = [f"cudainfo {words}" for words in ("lanes", "summary", "watch v", "memory 0x10", "whereis 0x10")]
    outputs = debug_dump(core, *earlier, f"shell cp {dump(new)} {core}", *commands, "echo")
    for output in outputs[len(earlier) + 1 : -1]:
        assert (output.out, output.err.count("\n")) == ("", 1)
        assert CHANGED in output.err


def test_the_debugger_can_open_it_anew(dump, core):
    commands = ("cudainfo summary", f"shell cp {dump('illegal')} {core}", f"target cudacore {core}")
    *_, summary = debug_dump(core, *commands, "cudainfo summary --format json")
    assert len(summary.json["faults"]) == 1


def test_the_view_in_the_debugger_gives_the_prompt_back(dump, core):
    with debugger(f"target cudacore {core}", **WIDE) as screen:
        screen.enter("cudainfo tui").sees("160 of 160 rows")
        screen.press("Down", "Down", "Down").sees("#0 ")
        shutil.copyfile(dump("idle"), core)
        screen.press("9").sees(CHANGED, PROMPT)
        screen.wipe().enter("print 6 * 7").sees("= 42")
