"""Names from a dump or a bookmark file steer no terminal, spreadsheet, debugger, shell or Markdown renderer."""

import csv
import io
import json
import os
import shlex
import subprocess

import pytest
from markdown_it import MarkdownIt
from support import assert_one_sentence, cudainfo, debug_dump

from cudainfo.pages import PAGES, STATE_PAGES
from cudainfo.report.sections import Paragraph, ReportSection, as_markdown
from cudainfo.support.source_files import SourceFinder

STEERING = ["\x1b[2J\x07", "\x1b]0;x\x07", "\x9b2J\r\b", "\u202e\u2028", "\udcff\udc9b\x7f"]
FORMULAS = ["=1+1", "+1", "-1", "@A1", " =1", "\t=1", "＝1"]
COMMANDS = ["\n!>M\n", "';>M;'", '";>M;"', "$(>M)", "`>M`"]
MARKUP = [
    *("<b>x</b>", "[a](b)", "![a](b)", "*a* _b_", "# a", "> a", "- a", "+ a", "1. a", "2) a", "---", "===", "    a"),
    *("```", "`a`", "a|b", "~~a~~", "&amp;", "<!--", "a\\", "[a]: b", "a\n\n# b"),
]
NAMES = (b"_Z10misalignedPi", b"faults.cu", b"NVIDIA H100", b"NVIDIA H200")


@pytest.fixture
def renamed(dump, tmp_path, monkeypatch):
    """A real dump whose kernel, source file and device all start with the text."""
    monkeypatch.chdir(tmp_path)

    def make(text, file_name="d.nvcudmp"):
        data = original = dump("misaligned").read_bytes()
        assert all(name in original for name in NAMES[:2])
        for name in NAMES:
            data = data.replace(name, os.fsencode(text).ljust(len(name), b"x"))
        assert len(data) == len(original)
        (path := tmp_path / file_name).write_bytes(data)
        return path

    return make


def is_inert(text):
    return text.replace("\n", "").isprintable()


def every_column(name):
    return name, "--columns", ",".join(c.name for c in PAGES[name].columns if not c.is_costly), "--limit", "40"


@pytest.mark.parametrize("text", STEERING, ids=ascii)
def test_no_command_prints_a_control_character(renamed, text):
    path = renamed(text, f"{text}.nvcudmp")
    tables = [*map(every_column, PAGES), ("pressure",), ("warps", "--group-by", "File,Kernel")]
    lines = [(*words, "--core", path, "--format", form) for words in tables for form in ("table", "csv", "json")]
    lines += [
        (word, path, "--format", form)
        for word in ("summary", "triage", "doctor")
        for form in ("text", "markdown", "json")
    ]
    lines += [("pressure", "xxxxxxxxxx", "--core", path), ("warps", "--core", f"{path}.absent")]
    outputs = [cudainfo(*line) for line in lines]
    assert [line for line, output in zip(lines, outputs, strict=True) if not is_inert(output.out + output.err)] == []
    assert sum("xxx" in output.out for output in outputs) > len(lines) / 2


@pytest.mark.parametrize("text", FORMULAS, ids=ascii)
def test_no_csv_cell_is_a_formula(renamed, text):
    path = renamed(text)
    tables = [cudainfo(*every_column(name), "--core", path, "--format", "csv").out for name in PAGES]
    cells = {cell for table in tables for row in csv.reader(io.StringIO(table)) for cell in row}
    assert any(text.strip() + "xx" in cell for cell in cells)
    assert [cell for cell in cells if cell.strip().startswith(tuple("=+-@＝"))] == []


@pytest.mark.parametrize("text", COMMANDS, ids=ascii)
def test_proposed_commands_only_run_cudainfo(renamed, tmp_path, text):
    path = renamed(text, f"{text}.nvcudmp")
    (fault,) = cudainfo("summary", path, "--format", "json").json["faults"]
    script = f"cudainfo() {{ printf '%s\\0' \"$@\"; }}; {fault['command']}"
    words = subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout.split("\0")[:-1]
    assert words == shlex.split(fault["command"])[1:]
    assert cudainfo(*words).status == 0
    assert not (tmp_path / "M").exists()


def test_names_and_bookmarks_are_no_commands_in_cuda_gdb(renamed, tmp_path):
    entry = json.dumps('Kernel != "\n!>M\n" && File != "$_shell(\\">M\\")"')
    (tmp_path / ".cudainfo.toml").write_text(f'[bookmarks.a]\nfilter = {entry}\n[bookmarks."\\u001b[2J\\n!>M"]')
    typed = (
        *STATE_PAGES,
        "allocations",
        "doctor",
        "summary",
        "focus --block 5",
        "watch threadIdx",
        "bookmark list",
        "bookmark open a",
    )
    outputs = debug_dump(renamed("\x1bc\n!>M\n"), *(f"cudainfo {line}" for line in typed))
    assert all(output.out and is_inert(output.out + output.err) for output in outputs)
    assert any(r"\x1bc\n!>M" in output.out for output in outputs)
    assert not (tmp_path / "M").exists()


@pytest.mark.parametrize("text", MARKUP, ids=ascii)
def test_markdown_keeps_its_shape_wherever_the_text_stands(text):
    def shape(text):
        findings = [Paragraph(text), Paragraph(text, f"cudainfo {text}", [(text, text), ("", text)])]
        blocks = MarkdownIt("js-default", {"html": True}).parse(
            as_markdown([ReportSection(t, findings) for t in ("", text)])
        )
        return [[token.type, *(child.type for child in token.children or ())] for token in blocks]

    assert shape(text + "z") == shape("z")
    assert [kinds[0] for kinds in shape(text)] == [kinds[0] for kinds in shape("z")]


def test_a_damaged_bookmark_is_reported_inertly(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    odd = r"\u001b[2J\u009b"
    parts = ("filter", "columns", "sort", "group-by", "page", odd)
    entries = (f'[bookmarks."=cmd{odd}{number}"]\n"{part}" = "(?{odd}"\n' for number, part in enumerate(parts))
    (tmp_path / ".cudainfo.toml").write_text(f'"{odd}" = 1\n' + "".join(entries))
    for words in (("list",), ("list", "--format", "csv"), ("open", "=cmd"), ("open", "=cmd\x1b[2J\x9b0")):
        output = cudainfo("bookmark", *words)
        assert r"\x1b[2J" in output.err
        assert is_inert(output.out + output.err)
        assert "\n=" not in output.out or "csv" not in words


@pytest.mark.parametrize("kind", ["pipe", "device", "huge"])
def test_a_bookmark_file_without_end_is_passed_over(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDAINFO_TRUST", "/")
    path = tmp_path / ".cudainfo.toml"
    if kind == "pipe":
        os.mkfifo(path)
    elif kind == "device":
        path.symlink_to("/dev/zero")
    else:
        path.write_text("#" * 2**20 + "\n")
    assert "is damaged" in cudainfo("bookmark", "list").err
    assert_one_sentence(cudainfo("bookmark", "add", "a", "--project"), 1, "is damaged")


def test_a_source_path_into_proc_is_not_read():
    assert SourceFinder().read("/proc/self/environ").lines == [""]
