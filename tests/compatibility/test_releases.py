"""Holds this version to what each release printed, stored and offered. pinning.py records a release."""

import json
import lzma
import re
import shutil
import subprocess
import sys
from itertools import pairwise
from operator import attrgetter
from pathlib import Path

import pytest
from pinning import LOADER_FOLDER, parameters_of
from support import ROOT, SAMPLES, cuda_gdb, cudainfo, of_program, rows

import cudainfo as api
from cudainfo.bookmarks.view_state import ViewState
from cudainfo.cli.declared import COMMANDS
from cudainfo.pages import PAGES
from cudainfo.query import View

RELEASES = sorted(Path(__file__).with_name("releases").iterdir())
OUTPUTS = [path for release in RELEASES for path in sorted(release.glob("outputs/*"))]
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
each_output = pytest.mark.parametrize("path", OUTPUTS, ids=lambda path: f"{path.parents[1].name}-{path.stem[:-5]}")

# Later versions may reword anything. A statement must keep its numbers and source lines; a reason must only be there.
STATEMENTS = {"text", "cause_text", "held", "details", "description", "differences", "access"}
REASONS = {"unavailable", "notes", "meaning", "damage", "assumption", "problem"}
# These came by handle, address or symbol table, which hid the user's rows among the driver's. The rows are the same.
REORDERED_PAGES = ("modules", "functions", "allocations")


def figures(text):
    """The signatures, addresses, source lines and numbers of a text, but for counts of what it leaves out."""
    text = re.sub(r"\d+ more\b", "", text)
    return set(re.findall(r"(?:fault|running)-\w{16}|0x[0-9a-f]+|\w+\.\w+:\d+|\d+(?:,\d{3})*", text))


def is_reason(key):
    return key in REASONS or key.endswith(("_problem", "_assumption"))


def losses(pinned, now, path="", key=""):
    """Yields what differs from the pinned JSON, other than added keys and wording."""
    if key == "undecided_reasons":
        pinned, now = sum(pinned.values()), sum(now.values())
    if isinstance(pinned, dict) and isinstance(now, dict):
        for name, value in pinned.items():
            if name in now:
                # An assert's text is the program's own.
                kind = key if is_reason(key) else "" if key == "assertion" else name
                yield from losses(value, now[name], f"{path}.{name}", kind)
            else:
                yield f"{path}.{name} is gone"
    elif isinstance(pinned, list) and isinstance(now, list) and key in STATEMENTS:
        yield from losses(" ".join(pinned), " ".join(now), path, key)
    elif isinstance(pinned, list) and isinstance(now, list) and is_reason(key):
        if len(now) < len(pinned):
            yield f"{path} was {pinned}, and is {now}"
    elif isinstance(pinned, list) and isinstance(now, list) and len(now) == len(pinned):
        for index, pair in enumerate(zip(pinned, now, strict=True)):
            yield from losses(*pair, f"{path}[{index}]", key)
    elif isinstance(pinned, str) and isinstance(now, str) and now and (key in STATEMENTS or is_reason(key)):
        if key in STATEMENTS and (lost := figures(pinned) - figures(now)):
            yield f"{path} lost {sorted(lost)}: {now}"
    elif pinned != now:
        yield f"{path} was {pinned!r}, and is {now!r}"


def known_of(fault):
    """Later versions may find what was unknown, and then need no candidates or reasons."""
    if fault.get("addresses") and fault.get("cause"):
        return fault
    open_questions = ("unavailable", "whereabouts", "candidates", "unjudged", "sanitizer")
    return {key: value for key, value in fault.items() if value not in (None, []) and key not in open_questions}


def pinned_runs(path):
    return json.loads(lzma.decompress(path.read_bytes()))


def output_losses(pinned, now):
    if now.status != pinned["status"] or bool(now.err) != bool(pinned["err"]):
        yield f"the status was {pinned['status']} with {pinned['err']!r}, and is {now.status} with {now.err!r}"
    elif pinned["out"].startswith("{"):
        before, after = json.loads(pinned["out"]), now.json
        if "faults" in before:
            before["faults"] = list(map(known_of, before["faults"]))
        if pinned["words"][0] in REORDERED_PAGES and not before["matched"] > len(before["rows"]):
            for page in (before, after):
                page["rows"].sort(key=json.dumps)
        yield from losses(before, after)
    elif lost := figures(pinned["out"]) - figures(now.out):
        yield f"the text lost {sorted(lost)}"


@each_output
def test_values_signatures_and_exit_statuses_are_as_released(monkeypatch, path):
    monkeypatch.chdir(SAMPLES)
    # Later versions may add columns.
    pages = dict(PAGES)
    for name, columns in json.loads((path.parents[1] / "interface.json").read_text())["columns"].items():
        pages[name] = pages[name]._replace(columns=tuple(map(pages[name].column, columns)))
    monkeypatch.setattr(PAGES, "_load", pages.get)
    lost = [
        f"{' '.join(pinned['words'][:2])}: {loss}"
        for pinned in pinned_runs(path)
        for loss in output_losses(pinned, cudainfo(*pinned["words"]))
    ]
    assert not lost, "\n".join(lost)


@each_release
def test_every_saved_summary_opens_whole(release, tmp_path):
    runs = [pinned for path in sorted(release.glob("outputs/*")) for pinned in pinned_runs(path)]
    pairs = [pair for pair in pairwise(runs) if '"cudainfo summary"' in pair[0]["out"]]
    assert len(pairs) > 30
    path, lost = tmp_path / "saved.json", []
    for saved, printed in pairs:
        path.write_text(saved["out"])
        found = list(losses(json.loads(saved["out"]), cudainfo("summary", path, "--format", "json").json))
        if missing := figures(printed["out"]) - figures(cudainfo("summary", path, "--all").out):
            found.append(f"the text lost {sorted(missing)}")
        lost += [f"{saved['words'][1]}: {loss}" for loss in found]
    assert not lost, "\n".join(lost)


@pytest.mark.parametrize(
    "now",
    [
        {"line": 7, "text": "5 warps wait at a.cu:7", "cause_assumption": "it holds"},
        {"line": 8, "text": "4 warps wait at a.cu:7", "cause_assumption": "it holds"},
        {"line": 7, "text": "4 warps wait at a.cu:7", "cause_assumption": None},
        {"text": "4 warps wait at a.cu:7", "cause_assumption": "it holds"},
    ],
)
def test_the_comparison_allows_rewording_and_notices_a_lost_fact(now):
    pinned = {"line": 7, "text": "4 warps wait at a.cu:7", "cause_assumption": "it holds"}
    assert not list(losses(pinned, {"line": 7, "text": "a.cu:7 holds 4 warps", "cause_assumption": "so", "new": 1}))
    assert len(list(losses(pinned, now))) == 1


@each_release
def test_commands_flags_and_columns_remain(release):
    interface = json.loads((release / "interface.json").read_text())
    for name, flags in interface["flags"].items():
        assert set(flags) <= {option.flag for option in COMMANDS[name].options}, name
    for name, columns in interface["columns"].items():
        assert set(columns) <= {column.name for column in PAGES[name].columns}, name


@each_release
def test_the_python_api_keeps_its_names_and_parameters(release):
    for name, parameters in json.loads((release / "interface.json").read_text())["python"].items():
        value = attrgetter(name)(api)
        assert name.partition(".")[0] in api.__all__
        assert parameters is None or parameters_of(value)[: len(parameters)] == parameters, name


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def stored(request, settings, monkeypatch):
    """The release's files, as the user's settings and in the working folder."""
    shutil.copytree(request.param / "stored", settings)
    monkeypatch.chdir(settings)
    return settings


def only(commit):
    return pytest.mark.parametrize(
        "stored", [Path(__file__).with_name("releases") / commit], indirect=True, ids=[commit]
    )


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


@only("abaf90d")
def test_the_state_of_the_pages_opens(stored):
    complaints = []
    state = ViewState(complaints.append)
    assert complaints == []
    assert state.filters("warps") == ["SM < 4", 'Status == "Breakpoint"']
    assert state.page_state("warps") == (View('Status == "Breakpoint"', group_by="Lanes"), View(sort="Lanes"))


def test_recording_stays_off(stored):
    shown = cudainfo("record").out
    assert cudainfo("record", "on").out != shown == cudainfo("record", "off").out


@only("abaf90d")
@pytest.mark.parametrize(("name", "dump"), [("crash", "illegal"), ("hang", "waits_opt")])
def test_a_saved_summary_opens_whole_and_groups_with_its_dump(stored, name, dump):
    path = stored / f"{name}.summary.json"
    saved = json.loads(path.read_text())
    assert list(losses(saved, cudainfo("summary", path, "--format", "json").json)) == []
    assert saved["signature"] in cudainfo("summary", path).out
    (group,) = cudainfo("triage", path, SAMPLES / f"{dump}.nvcudmp.xz", "--format", "json").json["groups"]
    assert (group["signature"], len(group["dumps"])) == (saved["signature"], 2)


def test_a_triage_is_the_same_from_dumps_and_from_saved_summaries(stored, monkeypatch):
    saved = json.loads((stored / "ranks.triage.json").read_text())
    again = cudainfo("triage", *sorted(stored.glob("rank?.summary.json")), "--format", "json").json
    groups = [{key: group[key] for key in ("signature", "ranks", "differences")} for group in saved["groups"]]
    assert list(losses(groups, again["groups"])) == []
    monkeypatch.chdir(SAMPLES)
    now = cudainfo("triage", *(f"rank{number}.nvcudmp.xz" for number in range(4)), "--format", "json").json
    assert list(losses(saved, now)) == []


@only("05a6396")
def test_the_summaries_and_notes_of_a_job_open_whole_and_name_the_absent_rank(stored):
    now = cudainfo("triage", "job", "--format", "json").json
    assert list(losses(json.loads((stored / "job.triage.json").read_text()), now)) == []
    assert [(each["reason"], each["ranks"]) for each in now["collectives"]] == [("not_called", [2])]
    for path in stored.glob("job/*.summary.json"):
        assert list(losses(json.loads(path.read_text()), cudainfo("summary", path, "--format", "json").json)) == []


@only("abaf90d")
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
