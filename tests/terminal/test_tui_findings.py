"""From the summary to the rows, and out again by search, copying and export, in tmux at 80x24."""

import csv
import json
import lzma
import re
import shlex

import pytest
from support import PROGRAMS, ROOT, cudainfo
from terminal import PROMPT, debugger, tui

HANGS = ROOT / "samples/hangs"
PIPELINE = HANGS / "pipeline.nvcudmp.xz"
SOURCES = ("--source-map", f"/src={HANGS}")


@pytest.fixture
def pipeline(tmp_path):
    """Unpacked, for cuda-gdb."""
    (tmp_path / "pipeline").write_bytes(lzma.decompress(PIPELINE.read_bytes()))
    return tmp_path / "pipeline"


def remember(settings, page, **view):
    settings.mkdir(parents=True, exist_ok=True)
    (settings / "pages.json").write_text(json.dumps({"page": page, "pages": {page: view}}))


def test_a_hang_opens_on_its_summary_and_each_finding_leads_to_its_rows():
    with tui(PIPELINE, summary=True) as screen:
        shown = screen.sees("Deadlock", "full[1] of pipeline.cu:17", "8 Barrier")
        assert shown.splitlines()[0] == " pipeline.nvcudmp.xz │ segsum │ 8 warps: 8 Barrier"
        for count in (4, 4, 6, 2, 8, 4, 4):
            screen.press("Enter").sees(f"{count} of 8 rows")
            screen.press("Escape").sees("Enter Rows")
            screen.press("Down")
        screen.press(">").sees("FlatBlockIdx == 11", "4 of 8 rows")
        screen.press("u", "End").sees("Signature running-")
        screen.press("Home").click(*screen.find("64 threads"), times=2).sees("2 of 8 rows")
        screen.press("u", "Tab").sees("1 of 1 row", "H100")
        screen.press("BTab").sees("Deadlock")


def test_a_crash_opens_on_its_summary_and_the_header_leads_to_the_warps():
    with tui(ROOT / "samples/crashes/gemm_edge.nvcudmp.xz", summary=True) as screen:
        screen.sees("gemm │ 288 warps: 4 Exception  25 Barrier  259 Active", "Warp Illegal Address in gemm")
        screen.press("Enter").sees("4 of 288 rows")
        screen.click(*screen.find("25 Barrier")).sees('Status == "Barrier"', "25 of 288 rows")


def test_a_breakpoint_or_a_named_page_opens_on_the_table(dump):
    with tui(dump("breakpoint"), summary=True) as screen:
        screen.sees("160 of 160 rows", "40 Breakpoint  120 Barrier")
    with tui(PIPELINE, "blocks", summary=True) as screen:
        screen.sees("2 of 2 rows")


def test_the_detail_pane_starts_with_the_users_source():
    with tui(PIPELINE, *SOURCES, summary=True) as screen:
        screen.sees("Deadlock")
        shown = screen.press("j", "j", "d").sees(" pipeline.cu:17 · Thread (32,0,0)", "= 17 ")
        assert shown.index("= 17 ") < shown.index("Waits consumer") < shown.index("#0")


@pytest.mark.parametrize(
    ("page", "view"), [("textures", {}), ("blocks", {"filter": "SM == 999"}), ("warps", {"filter": "SM == 999"})]
)
def test_a_remembered_page_with_nothing_to_show_gives_way(dump, settings, page, view):
    remember(settings, page, **view)
    with tui(dump("breakpoint")) as screen:
        screen.sees("160 of 160 rows", "< goes back")
        screen.press("<").sees(view.get("filter", "textures are unknown"))
        screen.press(">", "q").sees("ended with 0")
    assert json.loads((settings / "pages.json").read_text())["pages"][page] == view


def test_a_remembered_page_with_rows_stays(dump, settings):
    remember(settings, "blocks", filter="SM > 127")
    with tui(dump("breakpoint")) as screen:
        screen.sees("4 of 40 rows", but_not=["goes back"])


def test_a_ticked_column_comes_into_view(dump):
    with tui(dump("breakpoint")) as screen:
        screen.press("c", "End").click(*screen.find("Exception Code")).click(*screen.find("Path")).press("Enter")
        screen.sees(re.compile(r"blockIdx.*Exception Code.*Path"), "/src/diverge.cu", but_not=["‹"])


def test_text_that_is_no_filter_searches():
    with tui(PIPELINE, "warps") as screen:
        for text, count in (("CONSUMER", 6), ("pipeline.cu:33", 2), ("(11, 0, 0)", 4), ("block barrier", 2), ("90", 6)):
            screen.filter(text).sees(f"Search: {text} ", f"{count} of 8 rows", "q Quit")
        screen.filter("0x7ff71b7ad4c0").sees("2 of 8 rows", re.compile(r"\d  0x7ff71b7ad4c0"))
        screen.filter("Lien").sees("0 of 8 rows", "did you mean Line?")
        screen.press("r", "/").type("Stat").sees("8 of 8 rows", "Filter: Stat")
        screen.type("us >").press("Enter").sees("^", "Esc Cancel")
        screen.press("Escape").filter("atomic").press("B").enter("Atomics").sees("Added")
    assert cudainfo("bookmark", "open", "Atomics", "--core", PIPELINE).out.endswith("2 of 8 rows\n")


def test_copying_a_cell_a_row_and_the_command():
    with tui(PIPELINE, "lanes", "--columns", "blockIdx,Lane,User Line", "--sort", "-Lane") as screen:
        screen.filter("consumer").press("Home", "^").sees("192 of 256 rows")
        assert screen.clipboard("y") == "(5,0,0)"
        assert screen.clipboard("Y") == "blockIdx: (5,0,0), Lane: 31, User Line: 17"
        printed = cudainfo(*shlex.split(screen.clipboard("v"))[1:]).out.splitlines()
        assert (printed[1].split(), printed[-1]) == (["(5,0,0)", "31", "17"], "192 of 256 rows")
        screen.press("u").sees("Deadlock")
        assert screen.clipboard("y").endswith("\n  warps 1-3 on the mbarrier full[1] of pipeline.cu:17")
        assert screen.clipboard("Y") == cudainfo(*shlex.split(screen.clipboard("v"))[1:]).out


def test_exporting(tmp_path):
    with tui(PIPELINE, "warps", "--group-by", "UserFile,UserLine", *SOURCES, cwd=tmp_path) as screen:
        screen.press("e", "Enter").sees("Wrote 2 groups")
        found = list(csv.reader((tmp_path / "warps.csv").read_text().splitlines()))
        assert found == [["User File", "User Line", "Count"], ["pipeline.cu", "17", "6"], ["pipeline.cu", "33", "2"]]
        for name, form in (("a.json", "json"), ("a.md", "markdown"), ("a.html", "html"), ("a.txt", "table")):
            screen.press("e", "C-u").enter(name).sees("Wrote 2 groups", name)
            printed = cudainfo("warps", "--core", PIPELINE, "--group-by", "UserFile,UserLine", "--format", form)
            assert (tmp_path / name).read_text() == printed.out
        screen.press("r", "e", "Enter").sees("Replace warps.csv?")
        screen.enter("n").sees("q Quit")
        assert len((tmp_path / "warps.csv").read_text().splitlines()) == 3
        screen.press("e", "Enter").enter("y").sees("Wrote 8 rows")
        screen.press("e", "C-u").enter("rows.xls").sees("ending gives the format")
        screen.press("C-u").enter("absent/rows.csv").sees("cannot be written (No such file")
        screen.press("Escape", "u", "e", "Enter").sees("Wrote the summary")
    assert (tmp_path / "summary.html").read_text() == cudainfo("summary", PIPELINE, "--format", "html", *SOURCES).out


def test_what_needs_cuda_gdb_says_so():
    with tui(PIPELINE, "warps") as screen:
        screen.press("p").sees("Only cuda-gdb can set breakpoints")
        screen.press(":").sees("Only cuda-gdb can run")


@pytest.mark.parametrize("version", [None, "12.9"], ids=["default", "12.9"])
def test_breakpoints_and_commands_in_cuda_gdb(pipeline, version):
    with debugger(f"target cudacore {pipeline}", f"directory {HANGS}", version=version) as screen:
        screen.enter("cudainfo tui").sees(" pipeline │ segsum │ 8 warps: 8 Barrier", "Deadlock")
        screen.press("j", "j", "d", "p").sees("Breakpoint 1 at 0x", "= 17 B")
        screen.click(*screen.find("18", after="  ")).sees("Breakpoint 2 at 0x", "18 B")
        screen.press("p").sees("Deleted breakpoint 1 at pipeline.cu:17", but_not=["17 B"])
        screen.press("P").sees("break pipeline.cu:17")
        screen.enter(" if threadIdx.x == 40").sees("Breakpoint 3 at", "17 B")
        screen.press(":").enter("info breakpoints").sees("(cuda-gdb) info breakpoints", "only if threadIdx.x == 40")
        screen.press(":").enter("cuda block 5 thread 72").sees(re.compile(r"^→.*\(5,0,0\) +2 ", re.MULTILINE))
        screen.press(":").enter("print nothing").sees('No symbol "nothing"', "6 of 8 rows")
        screen.press(":", "Up").sees("gdb command: print nothing")
        screen.press("C-u").enter("cudainfo tui").sees("needs the screen")
        screen.press("Escape").filter("""UserFile == 'pipeline.cu' && UserLine == 33""").sees("2 of 8 rows", "q Quit")
        command = screen.clipboard("v")
        screen.press(":").enter("q").sees(re.compile(rf"{re.escape(PROMPT)}\s*\Z"))
        screen.wipe().enter(command).sees("2 of 8 rows")
        screen.enter("print threadIdx.x").sees("= 72")


def test_a_breakpoint_takes_the_rows_block_the_views_filter_or_a_bookmarks(dump):
    with debugger(f"target cudacore {dump('breakpoint')}", f"directory {PROGRAMS}") as screen:
        screen.enter("cudainfo tui").sees("160 of 160 rows")
        screen.press("W").sees(re.compile(r"cudainfo break diverge.cu:4 --block \d,\d,0"))
        screen.enter("").sees("Breakpoint 1")
        screen.filter("Status == 'Breakpoint' && FlatBlockIdx > 30").sees("9 of 160 rows")
        screen.press("W").sees("--filter 'Status")
        screen.enter("").sees("Breakpoint 2")
        screen.press("b", "j", "W").sees("--filter 'Status")
        screen.enter("").sees("Breakpoint 3")
        screen.press(":").enter("cudainfo break").sees(
            "2  diverge.cu:4 --filter 'Status == 'Breakpoint' && FlatBlockIdx > 30'",
            """3  diverge.cu:4 --filter 'Status == "Breakpoint"'""",
        )


def test_a_command_may_open_another_dump(dump):
    with debugger(f"target cudacore {dump('breakpoint')}", f"directory {PROGRAMS}") as screen:
        screen.enter("cudainfo tui").sees("160 of 160 rows")
        screen.press(":").enter("print v").sees("= 8001")
        screen.press(":").enter(f"target cudacore {dump('assert')}").sees("│ failed_assert │ 24 warps")
        screen.press("Escape").sees("Warp Assert in failed_assert")
