"""The full-screen view by itself, in tmux."""

import json
import os
import pty
import re
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest
from support import PROGRAMS, assert_one_sentence, cudainfo
from terminal import tui

SOURCES = ("--source-map", f"/src={PROGRAMS}")
LATE = 'Status=="Breakpoint" && FlatBlockIdx > 30'
WIDE = {"size": (250, 60)}


def line(pattern):
    return re.compile(f"^{pattern}", re.MULTILINE)


def first_row(pattern):
    return re.compile(rf"\A(.*\n){{4}}{pattern}")


def test_a_filter_follows_typing_and_a_mistake_keeps_the_rows(dump):
    with tui(dump("breakpoint")) as screen:
        screen.sees("160 of 160 rows", line(r"→.*\(0,1,0\) +0 +Breakpoint +4 +-B-B-B-Bxxxx"))
        screen.press("/").type('Status == "Breakpoint"').sees("40 of 160 rows")
        screen.type(" && Lien > 3").press("Enter").sees("did you mean Line?", "40 of 160 rows", "Esc Cancel")
        assert screen.find("^^^^")[0] == screen.find("Lien", after="Filter")[0]
        screen.press("Escape").sees("160 of 160 rows", line(" Filter:   "))
        screen.filter(LATE).sees("9 of 160 rows", "q Quit")
        screen.press("/", "C-u").type("odd_path").sees("Search: odd_path", "40 of 160 rows")
        screen.press("Escape").filter("SM > 999").sees("0 of 160 rows", "No row matches")
        screen.press("Escape").sees("160 of 160 rows")
        screen.press("/", "Up", "Up").sees(LATE, "9 of 160 rows")


def test_completion_and_highlighting(dump):
    with tui(dump("breakpoint")) as screen:
        screen.press("/").type("func").press("Tab").type(" == ").sees('"diverge"  "odd_path"')
        screen.press("Tab", "Tab").sees('Function == "odd_path"', "40 of 160 rows")
        screen.type(" && blockidx == (7,").sees("(7,0,0)  (7,1,0)")
        screen.click(*screen.find("(7,2,0)", after="(7,1,0)")).sees("1 of 160 rows")
        colours = {screen.looks()[2][screen.find(word)[0]][1] for word in ("Function", '"odd', "7,2")}
        assert len(colours - {None}) == 3


def bar(text):
    return line(rf" Filter: {re.escape(text)} +│")


def test_each_page_has_a_filter_history_that_outlasts_the_run(dump, settings):
    with tui(dump("breakpoint")) as screen:
        screen.filter("SM > 128").filter("SM > 130").filter("SM > 128").filter("SM > 129").sees("8 of 160 rows")
        screen.press("/", "Up").sees(bar("SM > 128"), "12 of 160 rows")
        screen.press("Up", "Up", "Up").sees(bar("SM > 130"), "4 of 160 rows")
        screen.press("Down", "Down", "Down").type(" && Line").press("Up", "Down").sees(bar("SM > 129 && Line"))
        screen.press("Up").type("9").sees(bar("SM > 1289"))
        screen.press("Escape", "/", "Up").sees(bar("SM > 128"))
        screen.press("Escape", "7", "/", "Up").type("SM > 127").sees(bar("SM > 127"), "4 of 40 rows")
        screen.press("Enter", "8", "q").sees("ended with 0")
    history = {
        page: entry["history"] for page, entry in json.loads((settings / "pages.json").read_text())["pages"].items()
    }
    assert history == {"warps": ["SM > 130", "SM > 128", "SM > 129"], "blocks": ["SM > 127"]}
    with tui(dump("breakpoint")) as screen:
        # One write, so that Up arrives before the open bar has been drawn.
        screen.type("/\x1b[A\x1b[A || SM == 129\r").sees(bar("SM > 130 || SM == 129"), "8 of 160 rows", "q Quit")
        screen.type("".join(f"/\x15SM == {n}\r" for n in range(20))).type("/\x1b[A\x1b[A").sees(bar("SM == 17"))


def test_tab_cycles_through_completions(dump):
    with tui(dump("breakpoint")) as screen:
        screen.press("/").sees('For example: Status == "Barrier"')
        screen.type("func\t == \t").sees(bar('Function == "diverge"'), '"diverge"  "odd_path"')
        assert screen.looks()[3][1][3]
        screen.press("Tab", "Tab").sees(bar('Function == "diverge"'))
        screen.press("BTab").sees(bar('Function == "odd_path"'), "40 of 160 rows")
        screen.press("C-u").type("Function == ").press("BTab").sees(bar('Function == "odd_path"'))
        screen.press("C-u").type(" > 130").press("Home").type("flatb\t").sees(bar("FlatBlockIdx > 130"))
        screen.press("End").type(" ").sees(but_not=["Current"])
        screen.type("|| nothing\t").sees(bar("FlatBlockIdx > 130 || nothing"), "^^^^^^^")


def test_links_back_and_forward(dump):
    with tui(dump("nested"), "contexts") as screen:
        screen.click(*screen.find("2", after="  10")).press("o").sees(
            "Filter: CUcontext == 0x", "2 of 2 rows", "gridDim"
        )
        screen.press("Home", "Enter").sees("Filter: GridID == -5 ", "3 of 4 rows")
        screen.press("Down", "Enter").sees("GridID == -5 && blockIdx == (1,0,0)", "2 of 7 rows")
        screen.press("Down", "o").sees("WarpIndex == 1", "32 of 224 rows", "Not Launched")
        screen.press("<").sees("2 of 7 rows", "2/2")
        screen.press("BSpace", "<", "<").sees("1 of 1 row", "# Modules")
        screen.press("<").sees("no page to go back to")
        screen.press(">", ">").sees("3 of 4 rows")
        screen.press("/").enter(" || true").sees("4 of 4 rows")


def test_sorting_grouping_and_columns(dump):
    with tui(dump("breakpoint")) as screen:
        screen.press("^", "s", "s").sees("SM↓", first_row(" +131 "))
        screen.press("Right", "Right", "+", "+").sees("Warp Index↓", first_row(r" +131 +\(3,0,0\) +3 "))
        screen.press("Right", "g").sees("2 groups, 160 of 160 rows", line("  Barrier +120"))
        screen.press("Down", "Enter").sees('Filter: Status == "Breakpoint"', "40 of 160 rows", "SM↓")
        screen.press("r", "c").sees("[x] SM")
        screen.press("a", "Down", "Space", "Down", "Down", "Space", "K", "K", "Enter")
        screen.sees(line("  Status +blockIdx$"))
        screen.press("-").sees(line("  blockIdx$"))
        screen.press("-").sees("the last column")
        screen.press("G").click(*screen.find("Grid ID")).press("Enter").sees("1 group,", line(" +1 +160"))


def test_scrolling_keeps_the_header_and_the_rows_name(dump):
    with tui(dump("hang_full"), "lanes") as screen:
        screen.press("End").sees("270336/270336", "(1023,0,0)", "threadIdx")
        screen.press("$").sees("‹", line(r" +\(263,0,0\) +\(1023,0,0\)"), but_not=["›"])
        screen.press("Home", "NPage").wheel_down(5, 5).sees("21/270336", first_row(r" +\(0,0,0\) +\(20,0,0\)"))


# It has another value for each lane, so no result can be shared.
SLOW = "Lane * blockIdx.x + threadIdx.x == 100000"


def test_slow_work_shows_progress_and_can_be_stopped(dump):
    with tui(dump("hang_full"), "lanes") as screen:
        screen.filter(" || ".join([SLOW] * 60)).sees("Esc stops", "q Quit")
        screen.press("Escape").sees("270336 of 270336 rows", line(" Filter:   "))


def test_keys_wait_for_slow_rows(dump):
    slow = "Line == 7" + f" || {SLOW}" * 3
    with tui(dump("hang_full"), "lanes") as screen:
        screen.filter(slow).type("sBquick\r").sees("8352 of 270336 rows", "↑", "Added the bookmark 'quick'")
        assert cudainfo("bookmark", "list", "--format", "json").rows[-1]["Filter"] == slow
        screen.press("/").type(" && Lane == 0\rq").sees("ended with 0")
    with tui(dump("hang"), "lanes") as screen:
        screen.sees("&& Lane == 0")


def test_the_strip_its_legend_and_its_lanes(dump):
    with tui(dump("breakpoint"), "--filter", "FlatBlockIdx == 9") as screen:
        x, y = screen.find("-B-B")
        looks, legend = screen.looks(), screen.find("Inactive")[1]
        assert [looks[y][x + lane][::2] for lane in (0, 1, 8)] == [("-", 244), ("B", 196), ("x", 250)]
        assert len({background for _, _, background, _ in looks[legend]} - {None}) == 8
        screen.hover(x + 5, y).sees("Lane 5: thread (5,0,0), Breakpoint, at diverge.cu:4")
        screen.click(x + 7, y).press("Right").sees("Lane 8: thread (8,0,0), Exited")
        screen.press("Enter").sees("Lane 8 is Exited")
        screen.click(x + 4, y + 3, times=2).sees("Lane 4 is Not Launched", but_not=["→"])
        screen.click(x + 2, y + 3, times=2).sees("Focus: thread (98,0,0)", line(r"→.*\(1,1,0\) +3"))
        x, y = screen.find("→")
        assert screen.looks()[y][x][1] == 220
    with tui(dump("assert"), "--columns", "Lanes") as screen:
        screen.hover(*screen.find("A", after="→")).sees("thread (37,0,0), Assert, Warp Assert")


def test_the_mouse_on_tabs_headings_links_and_keys(dump):
    with tui(dump("hang"), **WIDE) as screen:
        screen.click(*screen.find("blocks")).sees("4 of 4 rows")
        screen.click(*screen.find("FlatBlockIdx")).sees("FlatBlockIdx↑")
        x, y = screen.find("# Warps")
        screen.click(x + 6, y + 2).sees("# Warps: 4 (o opens warps)")
        screen.click(x + 5, y + 2).sees("blockIdx == (1,0,0)", "4 of 16 rows")
        screen.click(*screen.find("Back")).sees("4 of 4 rows")
        screen.click(40, 2).enter("FlatBlockIdx < 3").sees("3 of 4 rows")
        screen.click(*screen.find("Quit")).sees("ended with 0")


def test_details(dump):
    with tui(dump("illegal_opt"), *SOURCES, **WIDE) as screen:
        stack = ("Fault illegal_address at faults.cu:9", "linger (inlined) at faults.cu:6", "Error PC 0x")
        screen.sees(*stack, re.compile(r"! +9 +p\[i\] = 1;"))
        x, y = screen.find("__global__")
        assert screen.looks()[y][x][1] is not None
    with tui(dump("assert"), *SOURCES) as screen:
        screen.press("d").sees("__assert_fail", re.compile(r"! 25 +assert\("))
        screen.press("d").sees("CUcontext 0x", but_not=["Warp Index  Status"])


def test_details_without_source(dump, tmp_path):
    with tui(dump("illegal_bare"), **WIDE) as screen:
        screen.sees("built without line information", re.compile(r"! 0x\w+c0 +STG\.E"))
    with tui(dump("misaligned"), **WIDE, env={"CUDAINFO_NVDISASM": "absent"}) as screen:
        screen.sees("faults.cu is not in /src", "--source-map", "No instructions: CUDAINFO_NVDISASM")
    (tmp_path / "faults.cu").write_text("// another file\n")
    with tui(dump("misaligned"), "--source-map", f"/src/={tmp_path}", **WIDE) as screen:
        screen.sees("changed", but_not=["another file"])


def test_details_of_a_fault_that_has_no_address(dump):
    with tui(dump("cluster_gone"), *SOURCES, **WIDE) as screen:
        screen.sees("the driver recorded no address", re.compile("→ 26 "))
        screen.resize(80, 24)
        screen.press("b", "Enter").sees("Error File", "Cluster target block not present", but_not=["‹"])
    with tui(dump("assert"), "--bookmark", "Warp Exceptions", **WIDE) as screen:
        screen.sees(re.compile(r"! 0x\w+ +CALL"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_being_killed_keeps_the_pages_and_the_terminal(dump, number):
    with tui(dump("breakpoint")) as screen:
        screen.filter(LATE).sees("9 of 160 rows", "q Quit")
        shell = screen.state("pane_pid")
        os.kill(int(Path(f"/proc/{shell}/task/{shell}/children").read_text()), number)
        screen.sees(f"ended with {128 + number}", but_not=["Traceback", "Error"])
        assert (screen.state("alternate_on"), screen.state("mouse_any_flag")) == ("0", "0")
    with tui(dump("breakpoint")) as screen:
        screen.sees(LATE)


def test_source_cannot_steer_the_terminal(dump, tmp_path):
    text = (PROGRAMS / "diverge.cu").read_bytes()
    steering = text.replace(b"tripled;", "\x1b[2J 漢字\t;".encode() + b"\xff")
    (tmp_path / "diverge.cu").write_bytes(steering[: len(text)])
    with tui(dump("breakpoint"), "--source-map", f"/src={tmp_path}", **WIDE) as screen:
        screen.sees(r"\x1b[2J 漢字", "160 of 160 rows")


def test_the_map_shows_the_odd_warp_at_any_size(dump):
    def lit():
        cells = (cell for row in screen.looks()[screen.find(" lit")[1] + 1 : -3] for cell in row)
        return [character for character, colour, _, is_reversed in cells if is_reversed and colour in (28, 37)]

    with tui(dump("hang_full"), **WIDE) as screen:
        shown = screen.press("m").sees("8448 lit").split("\n", 4)[4]
        assert (shown.count("="), shown.count("#")) == (8184, 264)
        screen.filter("WarpIndex == 2").sees("264 lit", "q Quit")
        assert lit() == ["#"] * 263
        screen.resize(80, 24)
        screen.filter("FlatBlockIdx == 200 && WarpIndex == 17").sees("8 a cell, 1 lit", "q Quit", "131")
        screen.sees("warp 17 of block (200,0,0), grid 1: Barrier")
        screen.press("Left")
        screen.sees("q Quit", re.compile(r"slot 4\d: warp"), but_not=["warp 17 of block (200,0,0)"])
        assert lit() == ["="]
        screen.press("Right", "+", "+", "+").sees("slots 0-63, 1 lit", "warp 17 of block (200,0,0)")
        screen.press("o").sees("blockIdx == (200,0,0)", line(" {9}.* 17$"), "32 of 270336 rows")


@pytest.mark.parametrize("page", ["sms", "lanes"])
def test_a_warp_on_the_map_opens_its_lanes_from_any_page(dump, page):
    with tui(dump("assert"), page, size=(120, 30)) as screen:
        screen.press("m", "o").sees("blockIdx == (5,0,0) && WarpIndex == 1", "32 of 768 rows")


def test_bookmarks(dump):
    with tui(dump("assert")) as screen:
        screen.press("b", "Enter").sees("1 of 24 rows", line(r"→ \(5,0,0\) +1 +Warp Assert +faults.cu +25"))
        screen.press("7").filter("SM > 126").press("B").enter("Divergent Warps").sees("built-in", "Name of the new")
        screen.press("C-u").enter("High SMs").sees("Added the bookmark")
        assert cudainfo("bookmark", "open", "High SMs", "--core", dump("assert")).out.endswith("5 of 12 rows\n")
        screen.press("r", "8", "b", "End", "r").enter(" only").sees(line(" High SMs only +blocks"))
        screen.press("Enter").sees("5 of 12 rows")
        screen.press("b", "d").sees("is built in")
        screen.press("End", "d").enter("y").sees("Deleted", but_not=["(user)"])


def test_pages_reopen_as_they_were_but_without_a_links_filter(dump):
    with tui(dump("breakpoint")) as screen:
        screen.filter(LATE).press("7", "s", "s").sees("40 of 40 rows", "↓")
        screen.press("Enter").sees("4 of 160 rows")
        screen.press("Escape").sees("40 of 40 rows")
        screen.press(">", "s", "7", "8").sees("9 of 160 rows", "↑")
        screen.press("7", "Enter").sees("4 of 160 rows")
        screen.press("q").sees("ended with 0")
    with tui(dump("breakpoint")) as screen:
        screen.sees(LATE, "9 of 160 rows", "↑")
        screen.press("7").sees("40 of 40 rows", "↓")


def test_state_that_cannot_be_used_is_reported(dump, settings):
    settings.mkdir(parents=True)
    (settings / "pages.json").write_text('{"pages": {"warps": {"filter": "SM > 128", "sort": "Heat"}}}')
    with tui(dump("breakpoint"), **WIDE) as screen:
        screen.sees("12 of 160 rows", "no column 'Heat'")
    (settings / "pages.json").write_text("{")
    with tui(dump("breakpoint"), **WIDE) as screen:
        screen.sees(f"{settings}/pages.json is damaged")
        screen.filter(LATE).press("q").sees("ended with 0", but_not=["damaged"])
    assert (settings / "pages.json").read_text() == "{"


def test_resizing_and_help(dump):
    with tui(dump("breakpoint"), *SOURCES) as screen:
        screen.resize(250, 60)
        screen.sees("Active Mask", "int tripled", "r Reset")
        screen.resize(20, 5)
        screen.sees(but_not=["Active Mask"])
        screen.resize(80, 24)
        screen.sees("160 of 160 rows", line("→"), "q Quit", but_not=["int tripled"])
        screen.press("?").sees("The next page")
        screen.press("End").sees("StartsWith")
        screen.press("Escape", "C-c").sees("ended with 0")


def test_what_a_dump_cannot_do_and_what_it_lacks(dump):
    with tui(dump("illegal_bare"), "--columns", "Line,SM") as screen:
        screen.sees("Line is unavailable: the code was built without line")
        screen.filter("Line > 3").sees("24 rows are undecided")
        for key, phrase in (("f", "Nothing runs in a dump"), ("w", "Only cuda-gdb"), ("C", "Nothing runs in a dump")):
            screen.press(key).sees(phrase)
    with tui(dump("idle"), "--sort", "SM") as screen:
        screen.sees("No kernel is running", "0 of 0 rows")


def test_without_colour_or_unicode(dump):
    env = {"NO_COLOR": "1", "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    with tui(dump("breakpoint"), env=env) as screen:
        _, y = screen.find("(0,1,0)", after=">")
        looks = screen.looks()
        assert {colour for row in looks for cell in row for colour in cell[1:3]} == {None}
        assert any(is_reversed for *_, is_reversed in looks[y])


def test_with_no_terminal_it_prints_the_table(dump):
    output = cudainfo("tui", "--bookmark", "Warps @ Barrier", "--core", dump("hang"))
    assert "needs a terminal" in output.err
    assert output.out == cudainfo("bookmark", "open", "Warps @ Barrier", "--core", dump("hang")).out


@pytest.mark.parametrize(
    ("words", "phrase"),
    [(["wraps"], "did you mean warps?"), (["--source-map", "/src"], "OLD=NEW"), (["--source-map", "/a=/no"], "exist")],
)
def test_mistakes(dump, words, phrase):
    assert_one_sentence(cudainfo("tui", "--core", dump("hang"), *words), 2, phrase)


@pytest.mark.parametrize("seconds", [0, 0.002, 0.01, 0.03, 0.04])
def test_a_terminal_that_closes_in_the_middle_of_work_ends_the_view(dump, seconds):
    """The hang-up comes with the end of the input and failing writes, at any point of the event loop."""
    path = str(dump("breakpoint"))
    pid, terminal = pty.fork()
    if pid == 0:
        os.execve(
            sys.executable, [sys.executable, "-m", "cudainfo", "tui", "--core", path], os.environ | {"TERM": "xterm"}
        )
    seen = b""
    while b"Quit" not in seen:
        seen += os.read(terminal, 1 << 16)
    os.write(terminal, b"9jjjj")
    time.sleep(seconds)
    os.close(terminal)
    try:
        psutil.Process(pid).wait(20)
    except psutil.TimeoutExpired:
        os.kill(pid, signal.SIGKILL)
        raise
