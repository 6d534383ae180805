"""Triage of the benchmark's jobs, whose ranks' records are full, and the reading of their long lists of calls."""

import json
import random

import pytest
from support import assert_one_sentence, cudainfo

from benchmarks.jobs import ODD, RING, SHAPES, STEPS, write_job
from cudainfo import triage

AWKWARD = ['f({"operation": "x", "elements": 3, }}, {', '], "channels": [', '"calls": [{"operation": ', "ü\\"]


@pytest.fixture
def job(tmp_path):
    def write(shape, ranks=8):
        write_job(tmp_path / "job", SHAPES[shape], ranks)
        return tmp_path / "job"

    return write


def verdicts(folder):
    found = triage(folder, jobs=1)
    assert found["unreadable"] == []
    return [(each["reason"], each["ranks"], each["is_blamed"], each["sequence"]) for each in found["collectives"]]


def edit(folder, rank, change):
    path = folder / f"node0.{1000 + rank}.summary.json"
    change((summary := json.loads(path.read_text()))["collectives"])
    path.write_text(json.dumps(summary))


@pytest.mark.parametrize(
    ("shape", "reason", "sequence"),
    [
        ("sizes", "not_called", 4 * STEPS - 3),
        ("records", "exited", 4 * STEPS - 3),
        *((shape, "not_called", STEPS) for shape in ("all-to-all", "communicators", "pipeline", "small-jobs")),
    ],
)
def test_the_rank_that_is_behind_is_named(job, shape, reason, sequence):
    assert verdicts(job(shape, 16))[0] == (reason, [ODD], True, sequence)


@pytest.mark.parametrize("at", [0, 1234, RING - 1])
def test_one_size_among_thousands_differs(job, at):
    edit(folder := job("sizes"), 2, lambda calls: calls["calls"][at].update(elements=77))
    assert verdicts(folder) == [("other_size", [2], True, 4 * STEPS - RING + 1 + at)]
    assert triage(folder, jobs=1)["collectives"][0]["named"][0]["call"]["elements"] == 77


@pytest.mark.parametrize(("change", "differs"), [({"elements": 1}, True), ({"type": "int32"}, False)])
def test_an_old_send_differs_from_its_receive_only_by_its_bytes(job, change, differs):
    def send_otherwise(calls):
        (channel,) = (each for each in calls["channels"] if each["peer"] == 3 and each["is_sending"])
        calls["calls"].append(calls["calls"][channel["latest"][-9]] | change)
        channel["latest"][-9] = len(calls["calls"]) - 1

    edit(folder := job("all-to-all"), 2, send_otherwise)
    mismatches = [sequence for reason, *_, sequence in verdicts(folder) if reason == "other_size"]
    assert mismatches == ([STEPS - 8] if differs else [])


def test_jobs_that_ran_one_after_another_keep_their_ranks(job):
    """Without ranks in their notes, jobs that overlap are subgroups, whose numbers mean nothing."""
    folder = job("small-jobs", 12)
    for path in folder.glob("*.summary.json"):
        summary = json.loads(path.read_text())
        start = [100, 400, 450][summary["process"]["rank"] // 4]
        summary["process"] |= {"rank": None, "world_size": None, "started": start}
        path.write_text(json.dumps(summary | {"time": start + 200}))
    ranks = [rank for group in triage(folder, jobs=1)["groups"] for rank in group["ranks"]]
    assert (sorted(set(ranks) - {None}), ranks.count(None)) == ([0, 1, 2, 3], 8)


@pytest.fixture
def short_summary(job):
    summary = json.loads((job("sizes", 1) / "node0.1000.summary.json").read_text())
    calls = summary["collectives"]
    calls["calls"], calls["channels"][0]["latest"] = calls["calls"][:12], list(range(12))
    for call, source in zip(calls["calls"], AWKWARD, strict=False):
        call["called_from"]["source"] = source
    calls["calls"][7]["called_from"] = None
    return summary


@pytest.mark.parametrize("layout", [{}, {"ensure_ascii": False}, {"indent": 1}, {"sort_keys": True}])
def test_calls_are_read_whole_however_the_json_is_laid_out(short_summary, tmp_path, layout):
    (path := tmp_path / "saved.json").write_text(json.dumps(short_summary, **layout), "utf-8")
    assert cudainfo("summary", path, "--format", "json").json["collectives"] == short_summary["collectives"]
    calls = cudainfo("summary", path, "--format", "json", "--no-source").json["collectives"]["calls"]
    assert {call["called_from"]["source"] for call in calls if call["called_from"]} == {None}


@pytest.mark.parametrize(
    "damage", [{"elements": -1}, {"elements": 2**64}, {"elements": 1.5}, {"type": 7}, {"root": "a"}]
)
def test_a_damaged_call_is_refused(short_summary, tmp_path, damage):
    short_summary["collectives"]["calls"][5] |= damage
    (path := tmp_path / "saved.json").write_text(json.dumps(short_summary))
    assert_one_sentence(cudainfo("summary", path), 1, "is a damaged summary (collectives")
    assert "is a damaged summary" in triage(path)["unreadable"][0]["reason"]


def test_damaged_text_is_refused_or_read_as_json_reads_it(short_summary, tmp_path):
    chance, text, path, read = random.Random(1), json.dumps(short_summary), tmp_path / "saved.json", 0
    for _ in range(300):
        at = chance.randrange(text.index('"calls": ['), text.rindex('"channels": ['))
        path.write_text(text[:at] + chance.choice(["", *'07"{}[],\\']) + text[at + chance.choice([0, 1, 1, 40]) :])
        output = cudainfo("summary", path, "--format", "json")
        if output.status:
            assert_one_sentence(output, 1, "saved.json")
            continue
        read += 1
        path.write_text(json.dumps(json.loads(path.read_text()), indent=1))
        assert cudainfo("summary", path, "--format", "json").json == output.json
    assert 20 < read < 280
