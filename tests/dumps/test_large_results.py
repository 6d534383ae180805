"""Results that are too large to hold as objects or as one text."""

import os
import pty
import select
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from support import Output, assert_one_sentence, cudainfo

import cudainfo as api
from cudainfo.pages import PAGES
from cudainfo.query import cells, read_cell
from cudainfo.report import table
from cudainfo.support import progress

LANES = 270_336


def limited(size, *words):
    line = ["prlimit", f"--as={size}", sys.executable, "-m", "cudainfo", *map(str, words)]
    result = subprocess.run(line, capture_output=True, text=True)
    return Output(result.stdout, result.stderr, result.returncode)


@pytest.mark.parametrize(("form", "other_lines"), [("table", 2), ("json", 2), ("csv", 1)])
def test_every_lane_of_a_full_gpu_under_a_limit(dump, form, other_lines):
    output = limited(400_000_000, "lanes", "--all", dump("hang_full"), "--format", form)
    assert (output.status, output.out.count("\n")) == (0, LANES + other_lines), output.err


def test_too_little_memory_is_one_sentence(dump):
    # The dump's mapping fits. A sort holds every row, which does not.
    size = dump("hang_full").stat().st_size + 55_000_000
    output = limited(size, "lanes", "--all", dump("hang_full"), "--sort", "threadIdx")
    assert_one_sentence(output, 1, "not enough memory")


@pytest.mark.parametrize("words", ["lanes --all", "warps", "registers --all", "lanes --all --sort Status --offset 3"])
@pytest.mark.parametrize("name", ["illegal_bare", "assert"])
def test_parts_give_the_same_output_as_the_whole(dump, monkeypatch, name, words):
    def outputs():
        found = [cudainfo(*words.split(), dump(name), "--format", form) for form in ("table", "json", "csv")]
        assert {output.status for output in found} == {0}
        rows = api.open(dump(name)).page(words.split()[0], all=True)
        narrow = table.draw(rows.result._replace(dim_rows=frozenset((0, 6, 7, 20))), 70, colour=True)
        return found, list(rows), rows[-1], rows[5:9], repr(rows), "".join(narrow.parts), narrow[1:]

    whole = outputs()
    monkeypatch.setattr(cells, "MOST_UNPACKED", 7)
    monkeypatch.setattr(cells, "ROWS_PER_BATCH", 7)
    assert outputs() == whole


@pytest.mark.parametrize("page", ["warps", "lanes", "registers"])
@pytest.mark.parametrize(
    "name", ["assert", "breakpoint", "illegal", "nested", "syncwarp", "trap", "waits", "waits_opt"]
)
def test_shared_cells_are_those_that_each_row_gives_by_itself(dump, name, page):
    result = api.open(dump(name)).page(page, all=True).result
    gpu = api.open(dump(name)).snapshot()
    alone = [[read_cell(column, gpu, row) for column in result.columns] for row in PAGES[page].rows(gpu)]
    assert alone
    assert list(result.cells) == alone


def test_rows_of_the_api_share_no_list(dump):
    rows = api.open(dump("waits")).page("lanes")
    first, second, *_ = rows
    first["blockIdx"].append(9)
    assert second["blockIdx"] == rows[0]["blockIdx"] == first["blockIdx"][:3]


def test_ctrl_c_as_the_progress_line_is_drawn_still_erases_it(monkeypatch):
    drawn = []

    def write(_descriptor, text):
        drawn.append(text)
        if len(drawn) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(progress, "os", SimpleNamespace(write=write))
    with pytest.raises(KeyboardInterrupt), progress.ProgressLine(quiet_seconds=0, on_terminal=True) as line:
        line.update("1 of 2")
    assert drawn == [b"\r\x1b[K1 of 2", b"\r\x1b[K"]


@pytest.mark.parametrize(("words", "unit"), [([], b" of 270,336"), (["--filter", "P0 && R4 == 7"], b"%")])
def test_a_slow_page_shows_progress_and_ends_at_ctrl_c(dump, words, unit):
    ours, theirs = pty.openpty()
    line = [sys.executable, "-m", "cudainfo", "registers", "--all", dump("hang_full"), *words]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=theirs) as run:
        assert select.select([ours], [], [], 30)[0]
        shown = os.read(ours, 4096)
        run.send_signal(signal.SIGINT)
        assert (run.communicate()[0], run.returncode) == (b"", 130)
    assert unit in shown
    while select.select([ours], [], [], 1)[0]:
        shown += os.read(ours, 4096)
    assert shown.endswith(b"\r\x1b[K")
    os.close(ours)
    os.close(theirs)
