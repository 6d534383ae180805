"""A summary's JSON has its facts as data, reads back whole, and is refused in one sentence when damaged."""

import copy
import json
import shutil

import pytest
from support import ROOT, assert_one_sentence, cudainfo

from cudainfo.diagnosis.summary import saved
from cudainfo.errors import SourceError
from cudainfo.report.summary.json_form import summary_json
from cudainfo.report.summary.text import as_sections

SAMPLES = ROOT / "samples"
VARIED = [
    *(f"crashes/{name}" for name in ("graph_stale", "last_store_graph", "small_shared", "tma_coord", "host_function")),
    "failures/null",
    *(f"crashes/{name}" for name in ("assert_all", "bad_index", "bad_index_checked")),
    *(f"hangs/{name}" for name in ("grid_barrier", "tx_bytes", "register_budget", "stream_wait", "two_barriers")),
    *(f"hangs/{name}" for name in ("newton_nan", "stuck_exchange")),
    *(f"dumps/{name}" for name in ("assert", "cluster_hang", "cluster_gone", "misaligned")),
]


def summary_of(name):
    return cudainfo("summary", SAMPLES / f"{name}.nvcudmp.xz", "--format", "json").json


@pytest.mark.parametrize("name", VARIED)
def test_a_saved_summary_reads_like_its_dump(tmp_path, name):
    (saved := tmp_path / "saved.json").write_text(json.dumps(summary_of(name)))
    for options in (["--all"], ["--format", "json"]):
        assert cudainfo("summary", saved, *options) == cudainfo("summary", SAMPLES / f"{name}.nvcudmp.xz", *options)


def test_an_overrun_has_its_sizes():
    fault = summary_of("crashes/gemm_edge")["faults"][0]
    cause = fault["cause_details"]
    assert (cause["allocation"]["address"], cause["allocation"]["size"]) == (0x7FF172000000, 1030 * 8192 * 4)
    assert cause["distance"] == cause["address"] - 0x7FF172000000 - 1030 * 8192 * 4
    assert (cause["argument"]["index"], cause["assumptions"], fault["flaw"]["kind"]) == (0, [], "unallocated")


def test_a_likely_answer_names_its_assumptions():
    (fault,) = summary_of("crashes/last_store_graph")["faults"]
    assert {"exited_warp", "unchanged_graph"} <= set(fault["likely"]["assumptions"])


def threads(sets):
    return [(each["warps"], each["lanes"], each["positions"][0]["location"]) for each in sets]


def test_waits_and_deadlocks_have_their_threads():
    summary = summary_of("hangs/two_barriers")
    alone, others = ([1], 1 << 5, "two_barriers.cu:7"), ([1], 0xFFFFFFDF, "two_barriers.cu:11")
    (deadlock,) = summary["deadlocks"]
    assert (deadlock["who"]["unit"], deadlock["who"]["count"], deadlock["who"]["block"]) == ("block", 1, [0, 0, 0])
    assert sorted(threads(deadlock["who"]["held"])) == [alone, others]
    pairs = [(threads(wait["who"]["waiting"]), threads(wait["who"]["awaited"])) for wait in summary["waits"]]
    assert ([alone], [others]) in pairs
    assert ([others], [alone]) in pairs
    assert deadlock["rows"] == {"page": "warps", "filter": ""}


def places_in(value, path=()):
    """The path of every value, but of only the first item of a list."""
    parts = value.items() if isinstance(value, dict) else enumerate(value[:1]) if isinstance(value, list) else ()
    for key, part in parts:
        yield (*path, key)
        yield from places_in(part, (*path, key))


def changed(summary, path, value):
    owner = whole = copy.deepcopy(summary)
    for key in path[:-1]:
        owner = owner[key]
    owner[path[-1]] = value
    return whole


def shortened(summary):
    return summary | {key: summary[key][:2] for key in ("faults", "groups", "waits")}


@pytest.mark.parametrize("name", VARIED)
def test_no_value_in_a_saved_summary_gives_a_traceback(tmp_path, name):
    summary = shortened(summary_of(name))
    damage(summary, places_in(summary), tmp_path / "saved.json")


def test_nor_does_any_of_a_frameworks_lines(tmp_path):
    summary = shortened(summary_of("crashes/last_store_graph"))
    lines = dict.fromkeys(("backward_from", "forward_from", "made_from"), summary["faults"][0]["launched_from"][:9])
    lines |= {"configuration": [{"name": "ROWS", "value": 512}], "source_nodes": ["rows"]}
    summary["faults"][0] |= (lines := lines | {"made_from_assumptions": ["same_source"]})
    damage(summary, places_in(lines, ("faults", 0)), tmp_path / "saved.json")


def damage(summary, paths, file):
    outcomes = set()
    for path in paths:
        for value in (None, [], -1, 0):
            file.write_text(json.dumps(changed(summary, path, value)))
            try:
                (read,) = saved.load(str(file), print)
            except SourceError:
                outcomes.add("refused")
            else:
                outcomes.add("read" if as_sections(read, True) and summary_json(read) else "empty")
    assert outcomes == {"refused", "read"}


def test_damage_is_named_by_its_place(tmp_path):
    summary = summary_of("hangs/grid_barrier")
    (saved := tmp_path / "saved.json").write_text(json.dumps(changed(summary, ("groups", 0, "reads", 0, "size"), "4")))
    assert_one_sentence(cudainfo("summary", saved), 1, "groups.0.reads.0.size")
    unplaced = changed(
        summary,
        ("groups", 0, "reads", 0),
        summary["groups"][0]["reads"][0] | {"variable": None, "allocation_size": 64, "offset": None},
    )
    saved.write_text(json.dumps(unplaced))
    assert "64-byte allocation" in cudainfo("summary", saved).out


@pytest.mark.parametrize(("form", "words"), [(2, "another format"), ("1", "damaged"), (None, "damaged")])
def test_only_a_number_is_taken_for_another_format(dump, tmp_path, form, words):
    summary = cudainfo("summary", dump("idle"), "--format", "json").json
    (path := tmp_path / "a.json").write_text(json.dumps(summary | {"format": form}))
    assert_one_sentence(cudainfo("summary", path), 1, words)


@pytest.mark.parametrize(("note", "problems"), [(None, 0), ("", 1), ('{"kind": "cudainfo note", "pid": "7"}', 1)])
def test_a_summary_says_that_it_passes_a_damaged_note_over(dump, tmp_path, note, problems):
    shutil.copy(dump("idle"), path := tmp_path / "a.nvcudmp")
    if note is not None:
        (tmp_path / "a.note.json").write_text(note)
    summary = cudainfo("summary", path, "--format", "json").json
    assert (summary["process"], sum("a.note.json" in each for each in summary["notes"])) == (None, problems)
