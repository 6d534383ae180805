"""Triage of random jobs with one planted cause, and of single jobs that are easily misjudged."""

import json
import re
from collections import Counter

import pytest
from support import assert_one_sentence, cudainfo
from toy_job import CAUSES, START, Job, Op, Step

from cudainfo.diagnosis.triage.comparison import compare
from cudainfo.diagnosis.triage.digests import digest_of
from cudainfo.model.summary import Summary
from cudainfo.report.triage.json_form import triage_json
from cudainfo.support.codec import decode, encode

SEEDS = range(30)
REASONS = {
    "absent": "not_called",
    "spin": "own_kernel",
    "exit": "exited",
    "fault": "faulted",
    "other_op": "other_operation",
    "other_size": "other_size",
    "network": "all_called",
    "order": "cycle",
}
VIEWS = {
    "dumps": ("stall", 1, 0),
    "a part": ("stall", 0.6, 0),
    "some dumps": ("stall", 1, 0.3),
    "watchdog": ("watchdog", 1, 0),
}
WORLD = (-1, 0, 1, 2, 3)


def check(job, found):
    """Whatever is said must be true."""
    culprits = set() if job.cause in ("none", "network", "order") else {job.culprit.number}
    for stall in found["collectives"]:
        if stall["is_blamed"]:
            assert set(stall["ranks"]) == culprits, stall["text"]
        if stall["is_blamed"] or stall["reason"] in ("all_called", "cycle"):
            # NCCL pairs the call after an empty one with the others', so that rank ends up a call short.
            assert stall["reason"] == REASONS[job.cause] or job.cause == "other_size", stall["text"]
        for line in stall["text"]:
            if claim := re.match(r"Ranks? (\d+)\b[^.]* waits? in (?!NCCL|another|other)", line):
                assert job.is_in(int(claim[1]), stall), line
    waiting = {rank.number for rank in job.dumped if any(step.kind == "nccl" for step in job.resident(rank))}
    assert {rank for group in found["groups"] if group["is_outlier"] for rank in group["ranks"]} & waiting <= culprits


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("cause", CAUSES)
def test_no_healthy_rank_is_blamed(cause, view):
    ending, share, undumped = VIEWS[view]
    for seed in SEEDS:
        job = Job(seed, cause, ending)
        check(job, job.triage(share, undumped))


@pytest.mark.parametrize(
    ("cause", "ending", "least"),
    [
        *((cause, "stall", 0.8) for cause in ("absent", "spin", "exit", "fault", "other_op")),
        *((cause, "stall", 0.4) for cause in ("other_size", "network", "order")),
        *((cause, "launcher", 0.8) for cause in ("exit", "fault")),
    ],
)
def test_with_the_whole_job_the_cause_is_mostly_named(cause, ending, least):
    reasons = Counter()
    for seed in SEEDS:
        job = Job(seed, cause, ending)
        check(job, found := job.triage())
        reasons.update({stall["reason"] for stall in found["collectives"] if stall["doubt"] in (None, "tie")})
    assert reasons[REASONS[cause]] >= least * len(SEEDS)


def call(operation="all-reduce", group=WORLD, **more):
    return Step("nccl", (Op(group, operation, **more),))


def job_of(*programs, **settings):
    """A step is a call, or the name of another kind. All end by synchronizing, and exit."""
    steps = [[Step(step) if isinstance(step, str) else step for step in (*each, "sync", "exit")] for each in programs]
    return Job.of(steps, **settings)


def said(job):
    return [line for stall in job.triage()["collectives"] for line in stall["text"]]


def test_a_call_is_said_to_be_waited_in_only_if_the_kernel_is_its():
    one = "all-reduce 1 (1,024 floats), from train.py:1."
    absent = "Rank 3 has not called it. It is at train.py:99 in step"
    assert said(job_of([call()], [call()], [call()], ["sleep"])) == [f"Ranks 0, 1 and 2 wait in {one}", absent]
    ahead = job_of(*([call(), call()] for _ in range(3)), ["sleep"], id_drift=9)
    assert said(ahead) == [f"Ranks 0, 1 and 2 wait in NCCL, and have called {one}", absent]


def test_sends_and_receives_name_the_other_side_by_its_rank_in_the_job():
    pair = (7, 2, 3)
    receiving = [call("receive", pair, elements=8, peer=3)]
    assert said(job_of(["sleep"], ["sleep"], receiving, ["sleep"])) == [
        "Rank 2 waits in receive 1 (8 floats) from rank 3, at train.py:1.",
        "Rank 3 has not called the matching send. It is at train.py:99 in step",
    ]


def test_one_call_too_many_does_not_blame_the_many():
    (stall,) = job_of([call()], ["sleep"], ["sleep"], ["sleep"]).triage()["collectives"]
    assert (stall["ranks"], stall["is_blamed"], stall["doubt"]) == ([1, 2, 3], False, "majority")


def test_a_root_that_has_finished_is_not_blamed_for_exiting():
    first, second, third = ([call("broadcast", peer=0)] for _ in range(3))
    (stall,) = job_of(first, second, ["sleep"], third).triage()["collectives"]
    assert (stall["reason"], stall["ranks"], stall["is_blamed"]) == ("not_called", [2], True)


def test_a_rank_that_waits_on_the_host_is_not_blamed():
    job = job_of([call()], [call()], ["sleep"], [Step("gloo", (Op((7, 2, 3)),)), call()])
    assert [(stall["ranks"], stall["is_blamed"]) for stall in job.triage()["collectives"]] == [([2], True)]


def test_an_empty_collective_of_one_rank_is_no_mismatch():
    job = job_of([call(elements=0, line=2), call(), call()], [call(), call()], [call(), call()], [call(), "sleep"])
    assert [(stall["reason"], stall["ranks"]) for stall in job.triage()["collectives"]] == [("not_called", [3])]


def stalls_of(summaries):
    outcomes = [digest_of(f"{at}.json", "", decode(Summary, each), is_saved=True) for at, each in enumerate(summaries)]
    return triage_json(compare(outcomes, [], None, False))["collectives"]


def summaries_of(job, time=START + 60):
    return [encode(job.summary(rank, time)) for rank in job.ranks]


def test_the_first_to_be_dumped_in_a_job_that_moves_is_not_blamed():
    (stall,) = stalls_of(summaries_of(job_of([call()], [call()], [call()], ["sleep"]), START))
    assert (stall["is_blamed"], stall["doubt"]) == (False, "not_at_rest")


def test_a_fault_before_a_restart_does_not_hide_the_hang_after_it():
    earlier = summaries_of(job_of([call()], ["fault"], [call()], [call()]))
    for summary in earlier:
        summary["process"]["pid"] += 100
        for channel in summary["collectives"]["channels"]:
            channel["communicator"] = "0x1"
    found = stalls_of(earlier + summaries_of(job_of([call()], [call()], [call()], ["sleep"])))
    assert [(stall["reason"], stall["ranks"]) for stall in found] == [("faulted", [1]), ("not_called", [3])]


def test_a_rank_that_its_note_lacks_is_taken_from_nccl():
    summaries = summaries_of(job_of([call()], [call()], [call()], ["sleep"]))
    summaries[3]["process"]["rank"] = summaries[3]["dump"] = None
    assert stalls_of(summaries)[0]["ranks"] == [3]


def as_one_process(job):
    first, *others = summaries_of(job)
    calls = first["collectives"]
    first["process"]["rank"] = None
    for other in others:
        for channel in other["collectives"]["channels"]:
            calls["channels"].append(channel | {"latest": [at + len(calls["calls"]) for at in channel["latest"]]})
        calls["calls"] += other["collectives"]["calls"]
    return [first]


def test_one_process_with_several_ranks():
    (stall,) = stalls_of(as_one_process(job_of([call()], [call()], [call()], ["sleep"])))
    assert (stall["reason"], stall["doubt"]) == ("unknown", "several_ranks")
    (stall,) = stalls_of(as_one_process(job_of([call()], [call()], [call(elements=2)], [call()])))
    assert stall["text"][1].startswith("NCCL's rank 2 in")


@pytest.mark.parametrize("damage", [{"called": -1}, {"running": [9]}, {"latest": [5]}, {"latest": None}, {"size": "4"}])
def test_damaged_collectives_in_a_saved_summary(dump, tmp_path, damage):
    summary = cudainfo("summary", dump("rank0"), "--format", "json").json
    summary["collectives"] = summaries_of(job_of([call()], [call()], [call()], ["sleep"]))[0]["collectives"]
    (path := tmp_path / "saved.json").write_text(json.dumps(summary))
    assert "NCCL is in all-reduce 1 (1,024 floats), as rank 0 of 4" in cudainfo("summary", path).out
    summary["collectives"]["channels"][0] |= damage
    path.write_text(json.dumps(summary))
    assert_one_sentence(cudainfo("summary", path), 1, "is a damaged summary")
    assert "is a damaged summary" in cudainfo("triage", path).out
