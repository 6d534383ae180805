"""The options that shape a page, and the three formats."""

import csv
import fcntl
import io
import os
import pty
import re
import struct
import subprocess
import sys
import termios

import pytest
from support import RECORD_OF_FORMAT_2, ROOT, assert_one_sentence, cudainfo, page, rows, tally

from cudainfo.pages import PAGES, STATE_PAGES

COMMAND = [sys.executable, "-m", "cudainfo"]


def on_terminal(words, columns, **variables):
    reader, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))
    inherited = {name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "COLUMNS")}
    env = {**inherited, "TERM": "xterm-256color", "LC_ALL": "C.UTF-8", **variables}
    with subprocess.Popen([*COMMAND, *words], stdout=terminal, stderr=subprocess.PIPE, text=True, env=env) as process:
        os.close(terminal)
        shown = b""
        try:
            while chunk := os.read(reader, 1 << 16):
                shown += chunk
        except OSError:
            os.close(reader)
        return shown.decode().splitlines(), process.stderr.read()


@pytest.mark.parametrize(
    ("condition", "last_line"),
    [
        ('Status=="Breakpoint" && FlatBlockIdx > 30', "9 of 160 rows"),
        ('$("Active Mask")==0xffffffff', "80 of 160 rows"),
        ('Lanes.Contains("Exited")', "40 of 160 rows"),
        ("FlatBlockIdx > 99", "0 of 160 rows"),
    ],
)
def test_a_table_ends_with_its_counts(dump, condition, last_line):
    output = cudainfo("warps", "--core", dump("breakpoint"), "--filter", condition)
    assert (output.status, output.err, output.out.splitlines()[-1]) == (0, "", last_line)
    assert "\x1b" not in output.out


def test_repeated_filters_all_apply(dump):
    found = page("warps", dump("breakpoint"), "--filter", "WarpIndex == 0 || WarpIndex == 1", "--filter", "SM == 0")
    assert (found["page"], found["total"], found["matched"], len(found["rows"])) == ("warps", 160, 2, 2)


def test_columns_by_name_and_by_expression(dump):
    (row,) = rows("warps", dump("breakpoint"), "--columns", 'pc, warp index,.*Mask,$("Line"),^(S.){1,2}$', "--limit", 1)
    assert list(row) == ["PC", "Warp Index", "Active Mask", "Valid Mask", "Line", "SM"]


@pytest.mark.parametrize("order", ["-WarpIndex,FlatBlockIdx", "Warp Index:desc, FlatBlockIdx asc"])
def test_sort_offset_and_limit(dump, order):
    found = rows("warps", dump("breakpoint"), "--sort", order, "--offset", 39, "--limit", 2)
    assert [(row["Warp Index"], row["FlatBlockIdx"]) for row in found] == [(3, 39), (2, 0)]


@pytest.mark.parametrize("order", ["WaitLine", "-WaitLine"])
def test_empty_cells_sort_last(dump, order):
    assert [row["Wait Line"] for row in rows("warps", dump("hang"), "--sort", order)] == [9] * 12 + [None] * 4


def test_group_by(dump):
    assert rows("warps", dump("hang_full"), "--group-by", "File,Line,Status") == [
        {"File": "hang.cu", "Line": 10, "Status": "Barrier", "Count": 8184},
        {"File": "hang.cu", "Line": 7, "Status": "Active", "Count": 261},
        # The compiler gave the loop's YIELD the line before it.
        {"File": "hang.cu", "Line": 6, "Status": "Active", "Count": 3},
    ]
    table = cudainfo("warps", "--core", dump("hang"), "--group-by", "Status", "--sort", "Count").out
    assert table.splitlines() == ["Status   Count", "Active       4", "Barrier     12", "2 groups, 16 of 16 rows"]


def test_parts_of_triples_group_and_sort(dump):
    found = rows("blocks", dump("breakpoint"), "--group-by", "blockidx.Y", "--sort", "-blockIdx.y", "--limit", 1)
    assert found == [{"blockIdx.y": 4, "Count": 8}]


def test_a_value_spelt_like_null(dump):
    assert [row["Name"] for row in rows("modules", dump("breakpoint"), "--filter", "DebugInfo != None")] == [
        "diverge.cu"
    ]


@pytest.mark.parametrize(
    ("value", "remedy"), [("block barrier", '.StartsWith("block barrier")'), ("blok barrier 0", "'block barrier 0'")]
)
def test_a_wait_that_cannot_be_is_no_empty_table(dump, value, remedy):
    output = cudainfo("warps", "--core", dump("hang"), "--filter", f'WaitingOn == "{value}"')
    assert output.status == 2
    assert remedy in output.err


def test_undecided_rows_are_counted_and_explained(dump):
    found = page("warps", dump("illegal_bare"), "--filter", "!(Line == 9) || Exception != null")
    assert (len(found["rows"]), found["undecided"]) == (1, 23)
    output = cudainfo("warps", "--core", dump("illegal_bare"), "--filter", "Line == 9")
    assert "24 rows are undecided" in output.err
    assert "-lineinfo" in output.err


def test_csv(dump):
    output = cudainfo("warps", "--core", dump("breakpoint"), "--format", "csv")
    found = list(csv.DictReader(io.StringIO(output.out)))
    assert len(found) == 160
    assert [found[4][name] for name in ("blockIdx", "Active Mask", "Exception")] == ["(1,0,0)", "0xaaaaa0aa", ""]
    assert found[3]["Lanes"].split(";").count("Not Launched") == 28


def test_names_from_a_dump_stay_text(dump, tmp_path):
    path = tmp_path / "d"
    path.write_bytes(dump("trap").read_bytes().replace(b"_Z8trappingPi", b"=1+1\x1bcabcdefg"))
    assert "=1+1\\x1bc" in cudainfo("grids", "--core", path).out
    assert ",'=1+1" in cudainfo("grids", "--core", path, "--format", "csv").out


@pytest.mark.parametrize("width", [40, 80, 120])
@pytest.mark.parametrize("name", PAGES)
def test_a_table_fits_the_terminal_and_names_what_it_drops(dump, name, width):
    words = [name, "--core", str(dump("rank2" if name in STATE_PAGES else "recorded"))]
    if name == "collectives":
        words[2:] = [str(ROOT / "samples/crashes/graph_stale.nvcudmp.xz"), "--record", str(RECORD_OF_FORMAT_2)]
    if name == "tensors":
        words[1:] = ["--record", str(ROOT / "tests/compatibility/formats/format-4.record")]
    lines, notices = on_terminal(words, width, NO_COLOR="1")
    assert max(map(len, lines[:-1])) <= width
    every, shown = (re.split(r"\s\s+", line.strip()) for line in (cudainfo(*words).out.splitlines()[0], lines[0]))
    dropped = set(every) - {"Current", *shown}
    note = "".join(line for line in notices.splitlines() if line.startswith("Dropped to fit"))
    named, more = re.fullmatch(r"(?:.*: (.*?)(?:(?: and |(?<=: ))(\d+) \w+)?\.)?", note).groups("")
    named = named.split(", ") if named else []
    assert len(note) <= width
    assert (set(named) <= dropped, len(named) + int(more or 0)) == (True, len(dropped))


def test_a_terminal_gets_colour_and_100_rows(dump):
    lines, _ = on_terminal(["warps", "--core", str(dump("breakpoint"))], 80)
    assert len(lines) == 102
    assert lines[-1] == "100 of 160 rows (160 match; --limit 0 shows the rest)"
    assert set(re.split(r"\s\s+", lines[0])) >= {"blockIdx", "Warp Index", "Status", "Line", "Lanes"}
    assert sum("\x1b[38;5;220m→" in line for line in lines) == 1
    assert "\x1b[38;5;37m====\x1b[0m\x1b[38;5;239m" + "." * 28 in lines[4]
    lines, _ = on_terminal(["warps", "--core", str(dump("breakpoint")), "--limit", "0"], 80, NO_COLOR="1")
    assert len(lines) == 162
    assert "\x1b" not in "".join(lines)


def test_a_narrow_table_keeps_the_grid_only_where_there_are_several(dump):
    headings = [on_terminal(["warps", "--core", str(dump(name))], 80)[0][0] for name in ("nested", "hang")]
    assert ["Grid ID" in heading for heading in headings] == [True, False]


def test_a_narrow_table_prefers_files_and_waits_to_a_strip_that_repeats_the_status(dump):
    lines, _ = on_terminal(["warps", "--core", str(dump("cluster_hang"))], 80)
    assert {"User File", "User Line", "Waiting On"} <= set(re.split(r"\s\s+", lines[0]))


def test_group_keys_are_clipped_before_any_is_dropped(dump):
    words = ["warps", "--core", str(dump("cluster_hang")), "--group-by", "Function,File,Line,Status,WaitingOn"]
    lines, notices = on_terminal(words, 80, NO_COLOR="1")
    assert max(map(len, lines)) <= 80
    assert "Cut short" in notices
    assert "Dropped" not in notices


def test_an_ascii_terminal(dump):
    lines, _ = on_terminal(["lanes", "--core", str(dump("trap"))], 80, NO_COLOR="1", PYTHONIOENCODING="ascii")
    assert lines[1].startswith("> ")


def test_a_closed_pipe_ends_quietly(dump):
    words = ["lanes", "--all", "--core", dump("breakpoint")]
    with subprocess.Popen([*COMMAND, *words], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize("place", [("--thread", "99,0,0"), ("--thread", "(96)"), ("--warp", "3")])
def test_lanes_of_another_warp(dump, place):
    found = rows("lanes", dump("breakpoint"), "--block", "7,4,0", *place)
    assert tally(found, "FlatBlockIdx", "Warp Index", "Status") == {(39, 3, "Barrier"): 4, (39, 3, "Not Launched"): 28}
    assert [row["FlatThreadIdx"] for row in found[2:6]] == [98, 99, None, None]


def test_lanes_of_three_dimensional_blocks(dump):
    found = rows("lanes", dump("resources"), "--block", "1,1,1", "--thread", "7,3,1")
    assert (found[0]["threadIdx"], found[31]["threadIdx"], found[0]["FlatBlockIdx"]) == ([0, 0, 1], [7, 3, 1], 7)


def test_a_block_that_is_not_resident_has_likely_finished_or_is_still_to_come():
    dump = ROOT / "samples/crashes/paged_kv_full.nvcudmp.xz"
    finished, coming = (cudainfo("focus", dump, "--block", block) for block in "57")
    assert_one_sentence(finished, 2, "likely finished")
    assert_one_sentence(coming, 2, "likely still to come")
    assert "`cudainfo break attend --block 7,0,0`" in coming.err


def test_coordinates_that_name_no_single_warp(dump):
    def lanes(name, *place):
        return cudainfo("lanes", "--core", dump(name), *place)

    assert_one_sentence(lanes("nested", "--block", "0"), 2, "--grid -5 or --grid 2")
    assert "child" in lanes("nested", "--block", "0", "--grid", "-5").out
    assert_one_sentence(lanes("breakpoint", "--block", "9,9"), 2, "No block (9,9,0) is resident")
    assert_one_sentence(lanes("breakpoint", "--block", "9,9"), 2, "has only (8,5,1)")
    assert_one_sentence(lanes("breakpoint", "--thread", "100"), 2, "Not Launched")
    assert_one_sentence(lanes("embedding", "--thread", "40"), 2, "Exited")


def test_help_has_the_columns_and_the_legend():
    text = cudainfo("help", "warps").out
    assert all(column.name in text for column in PAGES["warps"].columns)
    assert ".  Not Launched" in text
    assert cudainfo("warps", "--help").out == text
