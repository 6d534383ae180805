import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import rewriting
from support import LOADER, ROOT, SAMPLES, cuda_gdb, cudainfo, debug, debug_dump, page

from cudainfo.pages import STATE_PAGES as PAGES
from cudainfo.recorder import layout


@pytest.fixture(autouse=True)
def no_debugger(monkeypatch, tmp_path_factory):
    # The recorder is built once for all of these.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "doctor-cache"))
    monkeypatch.setenv("CUDAINFO_GDB", "/absent/cuda-gdb")


def doctor(*words):
    output = cudainfo("doctor", *words, "--format", "json")
    assert (output.status, output.err) == (0, "")
    return output.json


def losses(report, phrase):
    return [lost for lost in report["unavailable"] if phrase in lost["feature"]]


def why_and_fix(report, phrase):
    (lost,) = losses(report, phrase)
    return f"{lost['reason']} => {lost['fix']}"


@pytest.mark.parametrize("version", ["12.9", "13.1"])
def test_the_shell_asks_the_debugger_itself(monkeypatch, version):
    monkeypatch.setenv("CUDAINFO_GDB", str(cuda_gdb(version)))
    python, inside = debug(
        "python import platform; print(platform.python_version())",
        "cudainfo doctor --format json",
        debugger=cuda_gdb(version),
    )
    for report in (doctor(), inside.json):
        assert report["found"]["cuda-gdb"].startswith(f"{version}, /")
        assert report["found"]["cuda-gdb's Python"] == python.out.strip()
        assert re.match(r"\d+\.\d+\.\d+, /.*nvdisasm", report["found"]["nvdisasm"])
        assert losses(report, "cuda-gdb") == losses(report, "freezing") == []
    assert "No program is being debugged" in inside.json["found"]["debugged program"]


@pytest.mark.parametrize(("version", "phrase"), [("13.2", "this one has none"), ("12.4", "this debugger has 3.6")])
def test_an_unfit_debugger(monkeypatch, version, phrase):
    monkeypatch.setenv("CUDAINFO_GDB", str(cuda_gdb(version)))
    report = doctor()
    assert report["found"]["cuda-gdb"].startswith(version)
    assert re.search(f"{phrase} => .*`conda install", why_and_fix(report, "inside cuda-gdb"))


def test_programs_that_are_absent_or_do_not_start(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDAINFO_NVDISASM", "/absent/nvdisasm")
    report = doctor()
    assert (report["found"]["cuda-gdb"], report["found"]["nvdisasm"]) == (None, None)
    assert "CUDAINFO_GDB names /absent/cuda-gdb" in why_and_fix(report, "inside cuda-gdb")
    assert why_and_fix(report, "Live Registers").endswith("which is not a program => correct or unset it")
    (broken := tmp_path / "broken").write_text("#!/bin/sh\necho no libtinfo >&2; exit 127")
    broken.chmod(0o755)
    for variable in ("CUDAINFO_GDB", "CUDAINFO_NVDISASM"):
        monkeypatch.setenv(variable, str(broken))
    report = doctor()
    for feature in ("inside cuda-gdb", "Live Registers"):
        assert "does not start: no libtinfo => `" in why_and_fix(report, feature)


def test_what_a_newer_debugger_lacks(dump):
    *_, report = debug(
        f"source {ROOT}/tests/helpers/without.py",
        "python remove('cuda.Warp.errorpc'); remove('cuda.Lane.pc')",
        f"target cudacore {dump('misaligned')}",
        "cudainfo doctor --format json",
    )
    assert "no gdb.cuda.Warp.errorpc => upgrade cudainfo" in why_and_fix(report.json, "Error Line")
    assert "no gdb.cuda.Lane.pc" in why_and_fix(report.json, "the warps page")
    assert losses(report.json, "the modules page") == []


def test_a_package_that_the_debugger_cannot_import():
    hide = "python import sys; sys.modules['prompt_toolkit'] = None"
    line = [cuda_gdb(), "-nx", "-batch", "-x", LOADER, "-ex", hide, "-ex", "cudainfo doctor --format json"]
    report = json.loads(subprocess.run(line, capture_output=True).stdout)
    assert "prompt_toolkit is not found => `pip install`" in why_and_fix(report, "`tui` in cuda-gdb")


def test_the_readers_of_stacks_and_xdist(monkeypatch):
    found = doctor()
    assert (Path(found["found"]["py-spy"]).name, "libdw" in found["found"]["libdw"]) == ("py-spy", True)
    assert losses(found, "stacks") == losses(found, "pytest") == []
    monkeypatch.setattr(sys, "executable", "/absent/python")
    monkeypatch.setenv("PATH", "/absent")
    monkeypatch.setitem(sys.modules, "xdist", None)
    report = doctor()
    assert "pip install py-spy" in why_and_fix(report, "Python stacks")
    assert "pip install pytest-xdist" in why_and_fix(report, "pytest")


def test_the_recorder(monkeypatch, tmp_path):
    report = doctor()
    assert re.match(r"\d+\.\d+.*, /", report["found"]["compiler"])
    assert Path(report["found"]["recorder"].removeprefix("on, ")).read_bytes().startswith(b"\x7fELF")
    assert losses(report, "recording") == []
    cudainfo("record", "off")
    assert why_and_fix(doctor(), "recording").endswith("=> `cudainfo record on`")
    cudainfo("record", "on")
    for variable in ("PATH", "XDG_CACHE_HOME", "CC"):
        monkeypatch.setenv(variable, str(tmp_path))
    report = doctor()
    assert (report["found"]["compiler"], report["found"]["recorder"]) == (None, None)
    assert why_and_fix(report, "recording").startswith("there is no C compiler => `apt install gcc`")


def test_a_record_that_is_absent_or_damaged(dump, tmp_path):
    (path := tmp_path / "a.nvcudmp").symlink_to(dump("trap"))
    for feature in ("queued grids", "the arrays page"):
        assert why_and_fix(doctor(path), feature).startswith("no record was kept with the dump => make the dump")
    (tmp_path / "a.record").write_text("no record")
    (lost,) = losses(doctor(path), "queued grids")
    assert "a.record" in lost["reason"]
    assert lost["fix"]


def test_a_record_that_is_incomplete(dump, tmp_path):
    (path := tmp_path / "a.nvcudmp").symlink_to(dump("recorded_fault"))
    header, tables, _ = layout.load(f"{dump('recorded_fault')}.record")
    (record := tmp_path / "a.record").write_bytes(layout.pack(header._replace(lost=3), tables))
    for report in (doctor(path), doctor(dump("recorded_fault"), "--record", record)):
        assert report["found"]["record"] == str(record)
        assert losses(report, "the arrays page") == []
        assert why_and_fix(report, "some allocations").startswith("3 allocations or objects found no room")


def test_settings(settings):
    assert doctor()["found"]["settings folder"] == str(settings)
    assert not settings.parent.exists()
    settings.parent.write_text("a file in the folder's place")
    assert why_and_fix(doctor(), "saving bookmarks").endswith("Not a directory => `export XDG_CONFIG_HOME=FOLDER`")
    settings.parent.unlink()
    settings.mkdir(parents=True)
    (settings / "pages.json").write_text("{")
    (settings / "bookmarks.toml").write_text("[bookmarks.Old]\nfilter = 'Lien > 1'")
    report = doctor()
    assert why_and_fix(report, "remembering").endswith("=> fix it or move it away")
    assert "did you mean Line?" in why_and_fix(report, "'Old'")


@pytest.mark.parametrize(
    ("sample", "lines", "is_light"),
    [
        ("illegal", "illegal_address with -G", False),
        ("illegal_bare", "illegal_address without lines", False),
        ("trap", "trapping with -lineinfo", True),
        ("idle", "no kernel is resident", True),
    ],
)
def test_how_a_dump_was_made(dump, sample, lines, is_light):
    report = doctor("--core", dump(sample))
    assert report["found"]["line information"] == lines
    assert report["found"]["dump's driver"].startswith("580.")
    assert ("skip_global_memory" in report["found"]["dump's flags"]) is is_light
    assert ["--full" in lost["fix"] for lost in losses(report, "global memory")] == [True] * is_light


@pytest.mark.parametrize("sample", ["illegal_bare", "cluster_gone", "waits_opt", "resources"])
def test_it_lists_just_the_columns_that_pages_call_unavailable(dump, sample):
    features = (lost["feature"].partition(": ") for lost in doctor(dump(sample))["unavailable"])
    listed = {(name, column) for name, _, columns in features if name in PAGES for column in columns.split(", ")}
    shown = {name: page(name, dump(sample), *["--all"] * (name == "lanes"))["unavailable"] for name in PAGES}
    assert listed == {(name, column) for name in PAGES for column in shown[name]}


def test_an_old_drivers_dump(dump, tmp_path):
    edited = rewriting.Dump(dump("trap"))
    edited.drop(rewriting.METADATA)
    edited.resize(rewriting.GRIDS, 104)
    report = doctor(edited.save(tmp_path / "old"))
    assert report["found"]["dump's flags"] == "not recorded"
    assert why_and_fix(report, "clusterDim").endswith("driver 525 or later")


def test_a_dump_that_cannot_be_used_leaves_the_rest():
    output = cudainfo("doctor", "--core", SAMPLES / "truncated.nvcudmp.xz", "--format", "json")
    assert (output.status, output.err.count("\n")) == (1, 1)
    assert "cut off" in output.err
    assert "nvdisasm" in output.json["found"]


def test_at_a_stop_the_focus_stays(dump):
    where = "cuda kernel block thread"
    before, report, after = debug_dump(dump("cluster_gone"), where, "cudainfo doctor", where)
    assert "peer_gone with -lineinfo" in report.out
    assert "warps: Error PC, Error File, Error Line" in report.out
    assert before == after
