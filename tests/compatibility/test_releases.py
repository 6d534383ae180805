"""Holds this version to what each release printed, stored and offered. pinning.py records a release."""

import importlib
import json
import lzma
import shutil
import subprocess
import sys
from enum import EnumMeta
from pathlib import Path

import pytest
from pinning import LOADER_FOLDER, parameters_of
from support import ROOT, SAMPLES, cuda_gdb, cudainfo, of_program, rows

from cudainfo.bookmarks.view_state import ViewState
from cudainfo.cli.declared import COMMANDS
from cudainfo.pages import PAGES
from cudainfo.query import View

RELEASES = sorted(Path(__file__).with_name("releases").iterdir())
OUTPUTS = [path for release in RELEASES for path in sorted(release.glob("outputs/*"))]
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def without_additions(now, pinned):
    """Later versions may add keys to a JSON object."""
    if isinstance(now, dict) and isinstance(pinned, dict):
        return {key: without_additions(value, pinned[key]) for key, value in now.items() if key in pinned}
    if isinstance(now, list) and isinstance(pinned, list) and len(now) == len(pinned):
        return list(map(without_additions, now, pinned))
    return now


def lasting(fault):
    """Later versions may find what was unknown, and word their explanations differently."""
    prose = ("unavailable", "whereabouts", "candidates", "unjudged", "address_problem")
    return {key: value for key, value in fault.items() if value is not None and key not in prose}


CORRECTED_LINES = {
    # Launches can be queued behind a stream's wait while no kernel is resident.
    "idle.nvcudmp.xz": "it hangs on the host",
    # Its waits form a closed cycle, which one snapshot does prove.
    "cluster_hang.nvcudmp.xz": "One snapshot cannot prove a hang",
}


# These came by handle, address or symbol table, which hid the user's rows among the driver's. The rows are the same.
REORDERED_PAGES = ("modules", "functions", "allocations")


def in_any_order(page):
    """An unavailable column's reasons are joined in the order of its rows."""
    reasons = {name: sorted(text.split("; ")) for name, text in page["unavailable"].items()}
    return {**page, "rows": sorted(page["rows"], key=json.dumps), "unavailable": reasons}


def lines_lost(pinned, text):
    """Later versions may add lines to a summary's text, and must keep the others in their order."""
    corrected, lines = CORRECTED_LINES.get(pinned["words"][1]), iter(text.splitlines())
    return [line for line in pinned["out"].splitlines() if not (corrected and corrected in line) and line not in lines]


@pytest.mark.parametrize("path", OUTPUTS, ids=lambda path: f"{path.parents[1].name}-{path.name.partition('.')[0]}")
def test_pages_summaries_and_signatures_are_as_released(monkeypatch, path):
    monkeypatch.chdir(SAMPLES)
    # Later versions may add columns.
    for name, columns in json.loads((path.parents[1] / "interface.json").read_text())["columns"].items():
        monkeypatch.setitem(PAGES, name, PAGES[name]._replace(columns=tuple(map(PAGES[name].column, columns))))
    for pinned in json.loads(lzma.decompress(path.read_bytes())):
        now = cudainfo(*pinned["words"])
        assert (now.status, now.err) == (pinned["status"], pinned["err"]), pinned["words"]
        if "json" in pinned["words"] and now.out != pinned["out"]:
            before = json.loads(pinned["out"])
            if "faults" in before:
                before["faults"] = list(map(lasting, before["faults"]))
            after = now.json
            if pinned["words"][0] in REORDERED_PAGES:
                before, after = in_any_order(before), in_any_order(after)
            assert without_additions(after, before) == before, pinned["words"]
        elif pinned["words"][0] == "summary" and "Signature fault-" in pinned["out"]:
            assert now.out.splitlines()[-1] == pinned["out"].splitlines()[-1]
        elif pinned["words"][0] == "summary":
            assert lines_lost(pinned, now.out) == [], pinned["words"]
        else:
            assert now.out == pinned["out"], pinned["words"]


@each_release
def test_commands_flags_and_columns_remain(release):
    interface = json.loads((release / "interface.json").read_text())
    for name, flags in interface["flags"].items():
        assert set(flags) <= {option.flag for option in COMMANDS[name].options}, name
    for name, columns in interface["columns"].items():
        assert set(columns) <= {column.name for column in PAGES[name].columns}, name


@each_release
def test_python_names_remain_with_their_parameters_and_members(release):
    for module, names in json.loads((release / "interface.json").read_text())["python"].items():
        for name, pinned in names.items():
            value = getattr(importlib.import_module(module), name)
            # An enum's signature is Python's own, and differs between its versions.
            if (parameters := pinned.get("parameters")) and not isinstance(value, EnumMeta):
                assert parameters_of(value)[: len(parameters)] == parameters, name
            assert [member for member in pinned.get("members", ()) if not hasattr(value, member)] == [], name


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def stored(request, settings, monkeypatch):
    """The release's files, as the user's settings and in the working folder."""
    shutil.copytree(request.param / "stored", settings)
    monkeypatch.chdir(settings)
    return settings


def test_bookmarks_open_and_survive_an_edit(stored):
    assert cudainfo("bookmark", "add", "New", "--filter", "SM == 1").status == 0
    listed = cudainfo("bookmark", "list", "--format", "json").rows
    assert [(row["Name"], row["Page"], row["Origin"], row["Problem"]) for row in listed[4:]] == [
        ("By line", "warps", "project", None),
        ("Late blocks", "warps", "user", None),
        ("Busy SMs", "sms", "user", None),
        ("New", "warps", "user", None),
    ]
    opened = cudainfo("bookmark", "open", "Late blocks", "--core", SAMPLES / "breakpoint.nvcudmp.xz")
    assert opened.out.endswith("\n9 of 160 rows\n")


def test_the_state_of_the_pages_opens(stored):
    complaints = []
    state = ViewState(complaints.append)
    assert complaints == []
    assert state.filters("warps") == ["SM < 4", 'Status == "Breakpoint"']
    assert state.page_state("warps") == (View('Status == "Breakpoint"', group_by="Lanes"), View(sort="Lanes"))


def test_recording_stays_off(stored):
    assert cudainfo("record").out == "Programs started from now on are not recorded.\n"


@pytest.mark.parametrize(("name", "dump"), [("crash", "illegal"), ("hang", "waits_opt")])
def test_a_saved_summary_opens_whole_and_groups_with_its_dump(stored, name, dump):
    path = stored / f"{name}.summary.json"
    saved = json.loads(path.read_text())
    assert cudainfo("summary", path, "--format", "json").json == saved
    assert f"Signature {saved['signature']}" in cudainfo("summary", path).out
    (group,) = cudainfo("triage", path, SAMPLES / f"{dump}.nvcudmp.xz", "--format", "json").json["groups"]
    assert (group["signature"], len(group["dumps"])) == (saved["signature"], 2)


def test_a_triage_is_the_same_from_dumps_and_from_saved_summaries(stored, monkeypatch):
    saved = json.loads((stored / "ranks.triage.json").read_text())
    again = cudainfo("triage", *sorted(stored.glob("rank?.summary.json")), "--format", "json").json
    assert [(g["signature"], g["ranks"], g["differences"]) for g in again["groups"]] == [
        (g["signature"], g["ranks"], g["differences"]) for g in saved["groups"]
    ]
    monkeypatch.chdir(SAMPLES)
    now = cudainfo("triage", *(f"rank{number}.nvcudmp.xz" for number in range(4)), "--format", "json").json
    assert without_additions(now, saved) == saved


def test_a_note_and_a_record_open_beside_their_dump(stored):
    process = cudainfo("summary", "small_shared.nvcudmp.xz", "--format", "json").json["process"]
    assert process == {"host": "vm", "pid": 1372, "rank": None, "world_size": None, "started": 1798302298}
    assert [(api, size) for _, api, _, size in of_program(rows("allocations", "small_shared.nvcudmp.xz"))] == [
        ("cuMemAlloc", 32768)
    ]


def test_a_kept_completion_script_completes(stored, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:/usr/bin:/bin")
    script = 'source completion.bash; COMP_LINE="cudainfo sum" COMP_POINT=12; _cudainfo cudainfo sum; echo $COMPREPLY'
    assert subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout == "summary\n"


@pytest.mark.parametrize("version", ["13.1", "12.9"])
def test_an_installed_loader_loads_this_version(stored, dump, version):
    (stored / "cudainfo.py").write_text((stored / "loader.txt").read_text().replace(LOADER_FOLDER, str(ROOT)))
    commands = [f"target cudacore {dump('breakpoint')}", 'cudainfo warps --filter $("Active Mask")==0xffffffff']
    line = [cuda_gdb(version), "-nx", "-batch", "-x", "cudainfo.py", *(f"--ex={command}" for command in commands)]
    assert subprocess.run(line, capture_output=True, text=True, timeout=120).stdout.endswith("\n80 of 160 rows\n")
