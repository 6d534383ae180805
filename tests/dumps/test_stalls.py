"""Triage of random jobs with one planted cause, and of single jobs that are easily misjudged."""

import json
import re
from collections import Counter
from copy import copy

import pytest
from support import assert_one_sentence, cudainfo
from toy_job import CAUSES, START, Job, Op, Step

from cudainfo.analysis.host.frames import python_frame, version_of
from cudainfo.diagnosis.host_threads import HostThread, for_note, quoted_threads, read_threads
from cudainfo.diagnosis.notes import write_note
from cudainfo.diagnosis.triage.comparison import compare
from cudainfo.diagnosis.triage.digests import digest_of, digest_of_record
from cudainfo.model.process import Process
from cudainfo.model.recorded import SECOND
from cudainfo.model.summary import Summary
from cudainfo.model.summary.host import BlockedStream, HostState, without_source
from cudainfo.model.waits import Comparison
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


@pytest.mark.parametrize("cause", CAUSES)
def test_no_healthy_rank_is_blamed_where_collectives_have_no_kernels(cause):
    named = 0
    for seed in SEEDS:
        job = Job(seed, cause)
        job.has_kernels = False
        check(job, found := job.triage())
        named += any(job.culprit.number in stall["ranks"] for stall in found["collectives"])
    assert cause != "absent" or named >= 0.9 * len(SEEDS)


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
    assert said(job_of(["sleep"], ["sleep"], receiving, ["sleep"]))[:2] == [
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


def verdicts(stalls):
    return [(stall["reason"], stall["ranks"], stall["doubt"]) for stall in stalls]


def absent_job():
    return job_of([call()], [call()], [call()], ["sleep"])


def test_the_json_says_who_waits_in_which_call_and_where_the_named_rank_stands():
    (stall,) = job_of([call()], ["sleep"], [call()], [call()]).triage()["collectives"]
    (waiting,), (absent,) = stall["others"], stall["named"]
    assert (waiting["rank_ranges"], waiting["state"], waiting["call"]["elements"]) == (
        [[0, 0], [2, 3]],
        "in_call",
        1024,
    )
    assert (absent["rank_ranges"], absent["state"], absent["has_called"]) == ([[1, 1]], "idle", False)
    assert absent["host"]["location"] == "train.py:99"


def test_a_rank_that_is_behind_with_no_kernel_is_blamed_only_if_its_own_calls_can_finish():
    def found(second):
        job = job_of([call(), call()], [*second, call(), call()], [call(), call()], [call(), "sleep"])
        job.has_kernels = False
        return verdicts(job.triage()["collectives"])

    assert found([]) == [("not_called", [3], None)]
    assert ("not_called", [3], "waits_elsewhere") in found(["spin"])


@pytest.mark.parametrize(("word", "match", "state"), [(None, "among", "stream_may_wait"), (0, "exact", "in_call")])
def test_only_the_awaited_word_proves_a_wait_with_no_kernel(word, match, state):
    job = absent_job()
    job.has_kernels = False
    summaries = summaries_of(job)
    for summary in summaries[:3]:
        summary["stream_waits"] = [encode(BlockedStream(16, 64, 4, Comparison.EQUAL, 1, word, None, (), (), True))]
        summary["collectives"]["running_match"] = match
    (stall,) = stalls_of(summaries)
    assert (stall["ranks"], stall["doubt"], [group["state"] for group in stall["others"]]) == ([3], None, [state])


@pytest.mark.parametrize(
    ("programs", "reason"),
    [
        # Rank 3 has made the first call, through a function that has no hook.
        (
            [*[[call(), call(elements=8), "sleep"]] * 3, [call(is_recorded=False), call(elements=8), "sleep"]],
            "other_size",
        ),
        ([*[[call(), call()]] * 3, [call(is_recorded=False), "sync", "sleep"]], "not_called"),
        ([*[[call(), call()]] * 3, [call(is_recorded=False), "sync", "exit"]], "exited"),
        ([*[[call(), call()]] * 3, [call(is_recorded=False), "spin"]], "own_kernel"),
        ([*[[call(), call(is_recorded=False)]] * 3, [call(), call(elements=8, is_recorded=False)]], "unknown"),
        ([*[[call(is_recorded=False)]] * 3, [call(elements=8, is_recorded=False)]], "unknown"),
    ],
)
def test_unrecorded_calls_leave_nothing_proved(programs, reason):
    (stall,) = job_of(*([copy(step) for step in program] for program in programs)).triage()["collectives"]
    assert (stall["reason"], stall["is_blamed"], stall["doubt"]) == (reason, False, "unrecorded_calls")
    assert not any(group["has_called"] is False for group in stall["named"])
    assert reason != "unknown" or {group["state"] for group in stall["others"]} == {"in_nccl"}


@pytest.mark.parametrize("ending", ["sleep", "exit"])
@pytest.mark.parametrize("size", [2, 4])
def test_half_of_the_ranks_may_have_made_one_call_too_many(ending, size):
    world, half = WORLD[: size + 1], size // 2
    job = job_of(*([call(group=world), "sync", call(group=world) if at < half else ending] for at in range(size)))
    stall, *_ = job.triage()["collectives"]
    assert (stall["doubt"], stall["ranks"][0] >= half) == ("tie", True)


def test_a_second_communicator_breaks_the_tie():
    first, second = (1, 0, 2), (2, 1, 2)
    job = job_of([call(group=first)], [call(group=second)], ["sleep"])
    assert verdicts(job.triage()["collectives"]) == [("not_called", [2], None)]


PYTHON, PACKAGES = "/usr/lib/python3.12", "/env/lib/python3.12/site-packages"


@pytest.mark.parametrize(
    ("inner", "source", "doubt"),
    [
        ([], "time.sleep(1000)", None),
        ([f"{PACKAGES}/torch/serialization.py"], "torch.save(model, path)", None),
        ([f"{PYTHON}/threading.py", f"{PACKAGES}/torch/utils/data/dataloader.py"], "for batch in loader:", None),
        ([f"{PYTHON}/threading.py", f"{PYTHON}/queue.py"], "item = take()", "waits_elsewhere"),
        ([f"{PYTHON}/multiprocessing/connection.py"], "item = take()", "waits_elsewhere"),
        ([f"{PACKAGES}/zmq/sugar/poll.py"], "item = take()", "waits_elsewhere"),
        ([], "comm.Barrier()", "waits_elsewhere"),
        ([], "data = link.recv(4096)", "waits_elsewhere"),
        (None, None, "host_unknown"),
    ],
)
def test_a_host_that_may_wait_for_another_rank_is_named_and_not_blamed(inner, source, doubt):
    summaries = summaries_of(absent_job())
    (own,) = stack = summaries[3]["host_threads"][0]["stack"]
    own["source"] = source
    stack[:0] = [own | {"path": path, "library": True, "leads": False, "source": None} for path in inner or ()]
    if inner is None:
        summaries[3] |= {"host_threads": None, "host_threads_problem": "py-spy was not installed"}
    assert verdicts(stalls_of(summaries)) == [("not_called", [3], doubt)]


@pytest.mark.parametrize("place", ["train.py", "site-packages/trainer/files.py"])
@pytest.mark.parametrize(
    ("is_wait", "code"),
    [
        (True, "while not os.path.exists(ready):\n  log('not yet')\n  time.sleep(1) #"),
        (True, "while not ready.exists(): time.sleep(1) #"),
        (True, "while not ready.exists(): #\n  pass"),
        (True, "for step in steps:\n  while flag.value < step:\n    if late(): raise Late\n    sleep(0.1) #"),
        (True, "for _ in range(600):\n  if ready.exists():\n    break\n  sleep(1) #"),
        (True, "def f():\n while True:\n  if ready.exists():\n    return\n  else:\n    sleep(1) #"),
        (True, "while True:\n  try:\n    load(path)\n    break\n  except OSError:\n    sleep(1) #"),
        (False, "for step in range(5):\n  if step == 3:\n    time.sleep(1000) #\n  else:\n    dist.all_reduce(x)"),
        (False, "while step < 5:\n  if rank == 3:\n    time.sleep(1000) #\n  if loss < 1:\n    break"),
        (False, "while step < 5:\n  save(model) #\n  time.sleep(0.1)"),
        (False, "while True:\n  time.sleep(1) #"),
        (False, "while error > 0: #\n  error = improve()"),
        (False, "while step < 5:\n  def rest():\n    time.sleep(9) #"),
        (False, "while not ready:\n  time.sleep(1) #\nsyntax of a newer Python"),
    ],
)
def test_a_loop_that_polls_is_told_from_a_plain_sleep(tmp_path, place, is_wait, code):
    (source := tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
    source.write_text(code)
    line = code[: code.index("#")].count("\n") + 1
    stack = python_frame("f", str(source), line, version_of(source)), python_frame("<module>", "/main.py", 1)
    state = HostState(quoted_threads([HostThread("MainThread", stack, is_main=True)], {}, None))
    write_note(str(tmp_path / "a.note.json"), Process("node", 3), **for_note(state, START))
    summaries = summaries_of(absent_job())
    summaries[3]["host_threads"] = list(map(encode, without_source(read_threads(str(tmp_path / "a.nvcudmp"), None))))
    assert verdicts(stalls_of(summaries)) == [("not_called", [3], "waits_elsewhere" if is_wait else None)]


@pytest.mark.parametrize(
    ("ends", "machines", "first_behind", "doubt"),
    [
        ((0, 0.5, 0.5, 0.55), "aaaa", 1, None),
        ((0, 3, 9, 20), "aaaa", 1, None),
        ((0, 0.05, 0.05, 0.05), "aaaa", 1, "exited_together"),
        ((0, 0.3, 0.6, 0.9), "aaaa", 1, "exited_together"),
        ((0, 0.5, 9, 9), "aabb", 1, None),
        ((0, 9, 9, 9), "abcd", 1, None),
        ((0, 1, 1, 1), "abcd", 1, "clocks"),
        ((0, 9, 9, 9, 9), "abcde", 2, "clocks"),
    ],
)
def test_the_first_to_end_is_blamed_only_if_its_end_stands_apart(ends, machines, first_behind, doubt):
    world = (-1, *range(len(ends)))
    job = job_of(
        *([call(group=world), "sync", *[call(group=world)] * (at >= first_behind), "sleep"] for at in world[1:])
    )
    outcomes = []
    for rank, end, machine in zip(job.ranks, ends, machines, strict=True):
        record = job.record_of(rank, int((START + 1 + end) * SECOND))
        (digest,) = digest_of_record(record.path, record)
        outcomes.append(digest._replace(process=Process(machine, rank.number)))
    assert verdicts(triage_json(compare(outcomes, [], None, False))["collectives"]) == [("exited", [0], doubt)]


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
