"""`import cudainfo`."""

import doctest
import gc
import inspect
import logging
import os
import shutil
import subprocess
import sys

import pytest
import support
from support import AT, ROOT, SAMPLES

import cudainfo
from cudainfo.cli.declared import COMMANDS
from cudainfo.pages import PAGES


def test_the_manuals_examples(monkeypatch):
    monkeypatch.chdir(ROOT)
    failed, attempted = doctest.testfile(str(ROOT / "docs/python.md"), module_relative=False, encoding="utf-8")
    assert (failed, attempted > 15) == (0, True)


def assert_same(rows, printed):
    assert list(rows) == printed.pop("rows")
    assert {key: getattr(rows, key) for key in printed} == printed


@pytest.mark.parametrize("sample", ["illegal_bare", "recorded"])
def test_every_page_has_the_values_of_its_json_form(dump, sample):
    with cudainfo.open(dump(sample)) as gpu:
        for name in PAGES:
            output = support.cudainfo(name, "--core", dump(sample), "--format", "json")
            if output.status == 0:
                assert_same(gpu.page(name), output.json)
            else:
                with pytest.raises(cudainfo.SourceError) as raised:
                    gpu.page(name)
                assert f"{raised.value}\n" == output.err


@pytest.mark.parametrize(
    ("sample", "name", "keywords", "words"),
    [
        (
            "breakpoint",
            "warps",
            {"sort": ["-SM", "Slot"], "limit": 5, "offset": 2},
            "--sort -SM,Slot --limit 5 --offset 2",
        ),
        (
            "breakpoint",
            "warps",
            {"filter": ["SM>3", "Slot==1"], "columns": "SM"},
            "--filter SM>3&&Slot==1 --columns SM",
        ),
        ("breakpoint", "lanes", {"block": 3, "thread": (33, 0)}, "--block 3 --thread 33"),
        ("breakpoint", "lanes", {"block": "(3,0,0)", "warp": 2}, "--block 3 --warp 2"),
        ("breakpoint", "lanes", {"all": True, "group_by": ("Status",)}, "--all --group-by Status"),
        ("illegal_bare", "warps", {"filter": "Line>1"}, "--filter Line>1"),
        ("recorded", "allocations", {"freed": True}, "--freed"),
    ],
)
def test_keywords_do_what_the_options_do(dump, sample, name, keywords, words):
    rows = cudainfo.open(dump(sample)).page(name, **keywords)
    assert len(rows) or rows.undecided
    assert_same(rows, support.page(name, dump(sample), *words.split()))


@pytest.mark.parametrize("name", [*PAGES, "watch", "memory"])
def test_every_option_has_a_keyword(name):
    method = cudainfo.Gpu.memory if name == "memory" else cudainfo.Gpu.page
    options = {option.flag[2:].replace("-", "_") for option in COMMANDS[name].options}
    assert options - set(inspect.signature(method).parameters) == {"core", "record", "format"}


def test_rows_are_a_sequence_and_print_as_a_table(dump):
    rows = cudainfo.open(dump("breakpoint")).page("warps", columns="FlatBlockIdx,Warp Index")
    assert rows[-1] == rows[::-1][0] == {"FlatBlockIdx": 39, "Warp Index": 3}
    assert repr(rows).splitlines()[0].split() == ["FlatBlockIdx", "Warp", "Index"]
    assert repr(rows).endswith("... 160 rows in all")
    with pytest.raises(IndexError):
        rows[160]
    with pytest.raises(cudainfo.UsageError, match="no column 'Line'"):
        rows.reason(0, "Line")


def test_summaries_and_triage_are_the_commands(dump):
    path = dump("misaligned")
    assert cudainfo.open(path).summary() == support.cudainfo("summary", path, "--format", "json").json
    ranks = [dump(f"rank{rank}") for rank in range(4)]
    assert cudainfo.triage(ranks, jobs=1) == support.cudainfo("triage", *ranks, "--format", "json").json
    assert cudainfo.triage(ranks[0], ranks=2)["missing_ranks"] == [1]


def test_a_summary_against_an_earlier_dump(dump):
    gpu = cudainfo.open(dump("hang"))
    assert gpu.summary(cudainfo.open(dump("hang")))["progress"]["still"] == len(gpu.page("warps"))
    first, second = sorted(map(cudainfo.open, map(dump, ("hang", "recorded"))), key=lambda gpu: gpu.summary()["time"])
    with pytest.raises(cudainfo.UsageError, match="taken later; swap"):
        first.summary(second)


def test_reading_memory_gives_all_the_bytes_or_the_reason(dump):
    gpu = cudainfo.open(dump("recorded"))
    hexadecimal = " ".join(row["Bytes"] for row in gpu.memory(AT["dev"], count=40))
    assert gpu.read(AT["dev"], 40) == gpu.read(f"{AT['dev']:#x} + 0", 40) == bytes.fromhex(hexadecimal)
    with pytest.raises(cudainfo.SourceError, match=r"Only [\d,]+ of 1,073,741,824 bytes"):
        gpu.read(AT["dev"], 1 << 30)
    with pytest.raises(cudainfo.SourceError, match="unmapped"):
        gpu.read(0x123456789000, 4)


def test_a_record_that_is_elsewhere(dump, tmp_path):
    bare = shutil.copy(dump("recorded"), tmp_path / "bare")
    with pytest.raises(cudainfo.SourceError) as raised:
        cudainfo.open(bare).page("arrays")
    assert raised.value.cause == "no record was kept with the dump"
    assert len(cudainfo.open(bare, SAMPLES / "recorded.record").page("arrays"))


@pytest.mark.parametrize(
    ("name", "keywords", "phrase"),
    [
        ("warps", {"filter": "Lien > 1"}, "did you mean Line"),
        ("warps", {"filter": 5}, "5 is not text"),
        ("warps", {"columns": ["SM", None]}, "is not text"),
        ("warps", {"limit": -1}, "limit is -1"),
        ("warps", {"limit": "5"}, "limit is '5'"),
        ("warps", {"block": 1}, "takes no coordinates"),
        ("warps", {"freed": True}, "takes no freed"),
        ("warps", {"eval": "v"}, "Only cuda-gdb"),
        ("lanes", {"block": (1, 2, 3, 4)}, "is not X, X,Y or X,Y,Z"),
        ("lanes", {"block": 1.5}, "is not X, X,Y or X,Y,Z"),
        ("lanes", {"block": 999}, "No block"),
        ("lanes", {"block": 1, "all": True}, "takes no coordinates"),
        ("watch", {}, "Only cuda-gdb can evaluate"),
    ],
)
def test_a_wrong_argument_is_a_usage_error(dump, name, keywords, phrase):
    with pytest.raises(cudainfo.UsageError, match=phrase):
        cudainfo.open(dump("trap")).page(name, **keywords)


def test_what_cannot_be_opened_fails_at_once(tmp_path):
    for path in (tmp_path / "absent", tmp_path, SAMPLES / "truncated.nvcudmp.xz", ROOT / "README.md"):
        with pytest.raises(cudainfo.SourceError):
            cudainfo.open(path)
    with pytest.raises(cudainfo.UsageError, match="only inside"):
        cudainfo.current()


def test_closing_releases_the_file_and_keeps_the_rows():
    gc.collect()
    before = sorted(os.listdir("/proc/self/fd"))
    with cudainfo.open(SAMPLES / "trap.nvcudmp.xz") as gpu:
        rows, expected = gpu.page("warps"), gpu.page("warps")[:]
        gpu.summary()
        assert len(os.listdir("/proc/self/fd")) > len(before)
    assert len(os.listdir("/proc/self/fd")) <= len(before)
    assert rows[:] == expected
    with pytest.raises(cudainfo.UsageError, match="is closed"):
        gpu.page("warps")


def test_a_dump_that_is_overwritten_while_open_does_not_kill_the_notebook(dump, tmp_path):
    path = shutil.copy(dump("trap"), tmp_path / "core")
    gpu = cudainfo.open(path)
    path.write_bytes(b"short")
    with pytest.raises(cudainfo.SourceError, match="has changed since it was opened"):
        gpu.page("lanes")


def test_the_log_is_shown_only_when_asked_for(dump, caplog):
    command = [sys.executable, "-m", "cudainfo", "warps", "--core", dump("trap"), "--format", "json"]
    quiet, logged = (
        subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env={**os.environ, "CUDAINFO_LOG": level})
        for level in ("", "debug")
    )
    assert (quiet.stderr, quiet.stdout) == ("", logged.stdout)
    assert "cudainfo.cli.dispatch: running" in logged.stderr
    with caplog.at_level(logging.DEBUG, "cudainfo"):
        cudainfo.open(dump("trap")).page("grids")
    assert "grids" in caplog.text
