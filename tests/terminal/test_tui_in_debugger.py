"""The full-screen view inside the real cuda-gdb, in tmux."""

import json
import re
import subprocess

import pytest
from support import PROGRAMS, debug_dump
from terminal import PROMPT, debugger

SLEEP = "try: time.sleep(100)\nexcept KeyboardInterrupt: print('wo' + 'ken')"
HOST_PROGRAM = """\
#include <stdio.h>
#include <unistd.h>
int twice(int n) {
  return 2 * n;
}
int main(void) {
  int n = twice(21);
  printf("the answer is %d\\n", n);
  while (n) usleep(1000);
}
"""


def at_prompt(screen, command, *expected):
    screen.sees(re.compile(rf"{re.escape(PROMPT)}\s*\Z"))
    assert [screen.state(mode) for mode in ("alternate_on", "mouse_any_flag", "cursor_flag")] == ["0", "0", "1"]
    return screen.wipe().enter(command).sees(*expected)


@pytest.mark.parametrize("version", [None, "12.9"], ids=["default", "12.9"])
def test_the_focus_follows_and_the_prompt_works_afterwards(dump, version):
    with debugger(f"target cudacore {dump('breakpoint')}", f"directory {PROGRAMS}", version=version) as screen:
        at_prompt(screen, "cudainfo tui", "160 of 160 rows")
        screen.filter("blockIdx == (3,2,0)").sees("4 of 160 rows", "q Quit")
        screen.press("d").sees("#1 diverge at diverge.cu:14", "int tripled")
        x, y = screen.find("-B-B")
        screen.click(x + 13, y, times=2).sees("Focus: thread (13,0,0)")
        screen.press("Down", "o").sees("32 of 5120 rows")
        screen.press("<", "f").sees("4 of 160 rows", "Nothing runs in a dump")
        screen.resize(120, 40)
        screen.sees("g Group")
        screen.press("q")
        at_prompt(screen, "print v", "= 19013")
        at_prompt(screen, "bt", "odd_path (v=19013)")
        at_prompt(screen, "show width", "is 120.")
        screen.resize(100, 30)
        screen.type("half a line").press("C-c").sees("Quit")
        at_prompt(screen, "show width", "is 100.")
        at_prompt(screen, f"python import time; print('asle' + 'ep'); exec({SLEEP!r})", "asleep")
        screen.press("C-c").sees("woken")
        at_prompt(screen, "cudainfo tui", "4 of 160 rows", "→")
        screen.press("Down", "Enter", "C-c")
        at_prompt(screen, "print threadIdx.x", "= 32")
        screen.press("Enter", "Enter").enter("print 6 * 7").sees("= 42")


def test_looking_around_leaves_the_focus_and_the_frame(dump):
    with debugger(f"target cudacore {dump('breakpoint')}", "up", size=(200, 40)) as screen:
        at_prompt(screen, "cudainfo tui", "160 of 160 rows")
        screen.press("Home").sees("block (0,0,0)", "#1 diverge")
        screen.press("q")
        at_prompt(screen, "print block", "= 8")


def test_watch_columns(dump):
    with debugger(f"target cudacore {dump('breakpoint')}", size=(120, 30)) as screen:
        at_prompt(screen, "cudainfo tui lanes --filter FlatBlockIdx == 8", "128 of 5120 rows")
        screen.press("w").enter("v = 3").sees("would write to every lane")
        screen.press("C-u").enter("v, v + 1").sees(re.compile(r"→.* 8001 +8002"))
        screen.press("w").enter("nothing").sees('No symbol "nothing"')
        screen.press("-").sees(but_not=["nothing"])
        screen.press("/").enter(" && v + 1 == 8004").sees("1 of 5120 rows", "q Quit")
        screen.press("B").sees("keeps no watch column")
        screen.press("q")
        at_prompt(screen, "cudainfo tui", "q Quit", "5120 of 5120 rows")


def test_a_watch_is_never_kept_nor_taken_for_other_columns(dump, settings):
    with debugger(f"target cudacore {dump('breakpoint')}", size=(120, 30)) as screen:
        at_prompt(screen, "cudainfo tui warps --columns SM,Status", "160 of 160 rows")
        screen.press("w").enter("v").press("s", "s").sees("v↓")
        screen.press("s", "g").sees("160 groups")
        screen.press("g", "$", "-").sees(re.compile("SM +Status$", re.MULTILINE))
        screen.press("<").sees("160 of 160 rows", but_not=["groups", "Mask"])
        screen.press("w").enter("v + 1").press("s", "g", "q")
        at_prompt(screen, "echo left\\n", "\nleft")
    assert json.loads((settings / "pages.json").read_text())["pages"] == {"warps": {"columns": "SM,Status"}}


def test_bookmarks_and_a_dump_named_at_the_prompt(dump):
    with debugger() as screen:
        at_prompt(screen, "cudainfo tui", "No program is being debugged")
        at_prompt(screen, f"cudainfo tui --core {dump('assert')}", "Warp Assert", "Enter Rows")
        screen.press("b", "Enter", "B").enter("Mine").sees("1 of 24 rows", "Added")
        screen.press("q")
        at_prompt(screen, "cudainfo bookmark list", "Mine")


def test_running_a_program_and_coming_back(tmp_path):
    """The host's steps take the same way out of the view and back as the GPU's."""
    (tmp_path / "host.c").write_text(HOST_PROGRAM)
    subprocess.run(["cc", "-g", "-o", tmp_path / "host", tmp_path / "host.c"], check=True)
    with debugger("break main", "run", start=[tmp_path / "host"]) as screen:
        at_prompt(screen, "cudainfo tui grids", "No kernel is running", "C Continue")
        screen.press("S").sees("in twice at host.c:4", "q Quit")
        screen.press("R").sees("in main at host.c:7")
        screen.press("n").sees("in main at host.c:8", "gridDim")
        screen.press("z").sees("resume-all")
        screen.press("Down", "Enter").sees("Mode resume-all", "gridDim")
        screen.press("f").sees("no row under the cursor")
        screen.press("C").sees("the answer is 42", but_not=["q Quit"])
        screen.press("C-c").sees("The program received SIGINT", "q Quit")
        screen.filter("GridID > 3").press("q")
        at_prompt(screen, "cudainfo freeze-mode", "Mode resume-all")
        at_prompt(screen, "print main::n = 0", "= 0")
        at_prompt(screen, "cudainfo tui", "GridID > 3")
        screen.press("C").sees("exited", "The program has ended")
        at_prompt(screen, "print 6 * 7", "= 42")


def test_typed_commands_run_a_program(tmp_path):
    (tmp_path / "host.c").write_text(HOST_PROGRAM)
    subprocess.run(["cc", "-g", "-o", tmp_path / "host", tmp_path / "host.c"], check=True)
    with debugger("break main", "run", start=[tmp_path / "host"]) as screen:
        at_prompt(screen, "cudainfo tui", " host │ no kernel is running", "p Break")
        screen.press(":").enter("break twice").sees("Breakpoint 2 at")
        screen.press(":").enter("continue").sees("Breakpoint 2 is hit", "in twice at host.c:4")
        screen.press(":").enter("run").sees("ends the program being debugged")
        screen.enter("n").press(":").enter("print n").sees("= 21")
        screen.press(":").enter("continue").sees("the answer is 42", but_not=["q Quit"])
        screen.press("C-c").sees("SIGINT", "host │")
        screen.press(":").enter("kill").enter("y").sees("The program has ended")
        at_prompt(screen, "print 6 * 7", "= 42")


def test_with_no_terminal_it_prints_the_table(dump):
    view, table = debug_dump(dump("hang"), "cudainfo tui", "cudainfo warps")
    assert "needs a terminal" in view.err
    assert view.out == table.out


def test_a_highlighted_source_line_becomes_a_plain_message(dump, tmp_path):
    """A held step reports its line in this way, and the view shows what was captured."""
    script = tmp_path / "report.py"
    script.write_text(
        "from cudainfo.debugger import output\n"
        "import pygments\n"
        "line = gdb.execute('with print frame-info source-line -- frame', to_string=True)\n"
        "with output.captured(is_silent=True) as messages:\n"
        "    output.write(line)\n"
        "print('styled' if '\\x1b[' in line else 'unstyled', [message.text for message in messages], 'end')\n"
    )
    with debugger(f"directory {PROGRAMS}", f"target cudacore {dump('breakpoint')}", size=(200, 30)) as screen:
        shown = at_prompt(screen, f"source {script}", "] end")
    assert re.search(r"^styled .*tripled", shown, re.MULTILINE), shown
    assert "x1b" not in shown
