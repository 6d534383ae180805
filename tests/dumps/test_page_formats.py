"""Pages as Markdown and HTML hold what their tables hold."""

import csv
import io
import re

import pytest
from markdown_it import MarkdownIt
from markup import parsed, table_of
from support import cudainfo, debug_dump

from cudainfo.pages import PAGES

FORMS = ("markdown", "html")


def rendered(text, form):
    return parsed(MarkdownIt("js-default", {"html": True}).render(text) if form == "markdown" else text)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", PAGES)
def test_every_page_has_the_columns_and_cells_of_its_table(dump, name, form):
    words = (name, "--core", dump("recorded_fault" if name == "disassemble" else "recorded"), "--limit", "30")
    table, output = cudainfo(*words), cudainfo(*words, "--format", form)
    assert output.status == table.status
    if table.status:
        assert (output.out, output.err) == ("", table.err)
        return
    *lines, count = table.out.splitlines()
    page = rendered(output.out, form)
    assert ["".join(row).replace(" ", "") for row in table_of(page)] == [line.replace(" ", "") for line in lines]
    assert [note for note in (count, *table.err.splitlines()) if note not in page.text] == []


@pytest.mark.parametrize("form", FORMS)
def test_rows_of_several_parts_make_one_table(dump, form):
    words = ("lanes", dump("breakpoint"), "--all", "--columns", "blockIdx,Lane,Status")
    expected = list(csv.reader(io.StringIO(cudainfo(*words, "--format", "csv").out)))
    page = rendered(cudainfo(*words, "--format", form).out, form)
    assert len(expected) > 5000
    assert len(page.all("table")) == 1
    assert table_of(page) == expected


@pytest.mark.parametrize("form", FORMS)
def test_no_rows_make_no_table(dump, form):
    page = rendered(cudainfo("warps", dump("hang"), "--filter", "SM < 0", "--format", form).out, form)
    assert page.all("table") == []
    assert re.search(r"0 of \d+ rows", page.text)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "text", ["<b>x</b>", "a|b", "*a* `b`", "[a](b)", "&lt;", "a\\|", "é\x1b\n", "</td>"], ids=ascii
)
def test_a_name_stays_in_its_cell(dump, tmp_path, form, text):
    name = text.encode().ljust(len(b"faults.cu"), b"x")
    (path := tmp_path / "d").write_bytes(dump("misaligned").read_bytes().replace(b"faults.cu", name))
    words = ("warps", path, "--columns", "Path,SM", "--limit", "1")
    expected = list(csv.reader(io.StringIO(cudainfo(*words, "--format", "csv").out)))
    page = rendered(cudainfo(*words, "--format", form).out, form)
    assert text[0] in expected[1][0]
    assert table_of(page) == expected
    assert [cell.all() for cell in page.all("td")] == [[], []]


def test_cuda_gdb_prints_the_same(dump):
    lines = [f"warps --columns blockIdx,Status,Lanes --format {form}" for form in FORMS]
    outputs = debug_dump(dump("assert"), *(f"cudainfo {line}" for line in lines))
    assert [output.out for output in outputs] == [cudainfo(*line.split(), dump("assert")).out for line in lines]
