"""`cudainfo status`, on jobs that run under the real recorder with the stand-in driver."""

import csv
import json
import os
import signal
import subprocess
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from running import CLEAN, CUDAINFO, wait_for
from support import ROOT
from watched_job import status, status_when, watched

from cudainfo.cubin.names import short_name
from cudainfo.model.recorded import Action
from cudainfo.recorder.reading import read_record

HANG = """
    kept, freed = cuda.allocate(3 << 20), cuda.allocate(5 << 20); cuda.free(freed)
    cuda.launch("done")
    with taking(FOR_LONG): cuda.launch("stuck")
    for _ in range(500): cuda.launch("behind")
    for _ in range(9000): cuda.launch("health", stream=7)
    pause(); finish(); pause()
"""
ABSENT = """
    world, rank = cuda.join(4, int(os.environ["RANK"])), int(os.environ["RANK"])
    for _ in range(5000): cuda.all_reduce(world)
    if rank == 2:
        {odd}
    else:
        with taking(FOR_LONG): cuda.all_reduce(world)
        for _ in range(700): cuda.all_reduce(world)
        pause()
"""
STEPS = """
    world, rank = cuda.join(3, int(os.environ["RANK"])), int(os.environ["RANK"])
    for step in range(24):
        with taking(1 if rank == {late} else 100): cuda.all_reduce(world)
        time.sleep(0.12)
    time.sleep(0.2); pause()
"""


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def streams_of(found):
    return found["processes"][0]["streams"] or []


@pytest.mark.parametrize("by", ["pid", "folder"])
def test_it_names_the_launch_that_runs_whatever_follows_it(built, by):
    with watched(built, HANG) as job:
        target = job.paused().pid if by == "pid" else job.paused() and "out"
        found = status_when(lambda found: [each["seconds"] > 0.2 for each in streams_of(found)] == [True], target)
        (process,), (stream,) = found["processes"], streams_of(found)
        assert (stream["kernel"], stream["stage"], stream["unfinished"]) == ("stuck", "running", 501)
        assert (process["last_launch"]["kernel"], process["allocated"]) == ("health", 3 << 20)
        assert process["host_threads"][0]["stack"][-1]["location"] == "job.py:7"
        assert [found["rows"][0][key] for key in ("State", "Work", "Allocated MB")] == ["Running", "stuck", 3]
        job.go_on().paused()
        assert status_when(lambda found: not streams_of(found), target)["rows"][0]["State"] == "Idle"
        assert job.end().status == 0
    assert [name for name in os.listdir("out") if name.startswith(".")] == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('cuda.launch("a", stream=7); cuda.launch("b", stream=8)', ["kernel running", "kernel after_other_work"]),
        ("cuda.replay()", ["graph running"]),
        ('cuda.driver.cuMemcpyHtoDAsync_v2(0, 0, 8, None); cuda.launch("a")', ["copy running"]),
        ('cuda.driver.cuLaunchHostFunc(None, 0, 0); cuda.launch("a")', ["host_function held_by_host"]),
        (
            'wait(7); cuda.launch("a", stream=7); cuda.launch("b", stream=8)',
            ["value_wait held_by_host", "kernel running"],
        ),
        (
            'wait(7); cuda.driver.cuStreamWaitEvent(8, 6, 0); cuda.launch("b", stream=8); cuda.launch("c", stream=9)',
            ["value_wait held_by_host", "kernel after_held_work", "kernel running"],
        ),
        (
            'wait(7); cuda.launch("a", stream=9); cuda.driver.cuStreamWaitEvent(9, 6, 0)',
            ["value_wait held_by_host", "kernel running"],
        ),
        (
            'wait(7); cuda.driver.cuStreamWaitEvent(None, 6, 0); cuda.launch("in_blocking_stream", stream=2)',
            ["value_wait held_by_host", "kernel after_held_work"],
        ),
        (
            '[cuda.launch("a", stream=at) for at in range(10, 40)]',
            ["kernel running", *["kernel after_other_work"] * 29],
        ),
    ],
    ids=["two-streams", "graph", "copy", "callback", "value", "event", "later-event", "through-legacy", "many"],
)
def test_only_work_that_nothing_can_hold_up_counts_as_running(built, text, expected):
    script = "wait = lambda stream: cuda.driver.cuStreamWaitValue32_v2(stream, 0, 1, 0)"
    with watched(built, f"{script}\nwith taking(FOR_LONG): {text}\ntime.sleep(0.2); pause()") as job:
        found = status_when(lambda found: len(streams_of(found)) == len(expected), job.paused().pid)
    assert [f"{each['kind']} {each['stage']}" for each in streams_of(found)] == expected


def test_marks_are_few_and_spoil_no_capture(built):
    script = """
        cuda.launch("captured", stream=cuda.CAPTURING); captured = cuda.variable("untimed_events").value
        for _ in range(50_000): cuda.launch("step")
        time.sleep(0.2)
        print(captured, *(cuda.variable(name).value for name in ("untimed_events", "strict_event_queries")))
    """
    with watched(built, script) as job:
        captured, made, strict = map(int, job.end().out.split())
    assert (captured, 0 < made < 200, strict) == (0, True, 0)


@pytest.mark.parametrize(
    "ending", ["cuda.driver.cuCtxDestroy_v2(0xC0)", 'cuda.variable("launch_status").value = 1; finish()']
)
def test_work_of_an_ended_context_or_a_refused_launch_does_not_run(built, ending):
    script = f'with taking(FOR_LONG): cuda.launch("stuck")\npause(); {ending}; cuda.launch("next", stream=7); pause()'
    with watched(built, script) as job:
        status_when(streams_of, job.paused().pid)
        assert status_when(lambda found: not streams_of(found), job.go_on().paused().pid)["rows"][0]["State"] == "Idle"


def test_a_time_of_zero_keeps_its_column(built):
    with watched(built, 'print("paused", flush=True)\nwhile True: cuda.launch("step")') as job:
        status_when(lambda found: found["rows"][0]["Last Launch"] == 0, job.paused().pid)
        assert "Last Launch" in status(job.pid).out


def test_a_forked_child_is_watched_by_itself(built):
    script = """
        cuda.launch("first")
        if not os.fork():
            with taking(FOR_LONG): cuda.launch("in_child")
            pause(); os._exit(0)
        os.wait()
    """
    with watched(built, script) as job:
        found = status_when(lambda found: any(row["Work"] for row in found["rows"]), job.paused().pid)
    assert [row["Work"] for row in found["rows"]] == [None, "in_child"]


def test_a_stopped_process_is_not_said_to_run(built):
    with watched(built, HANG) as job:
        os.kill(status_when(streams_of, job.paused().pid)["rows"][0]["PID"], signal.SIGSTOP)
        found = status_when(lambda found: found["rows"][0]["State"] == "Unknown", job.pid, "--no-stacks")
    assert "stopped" in found["unavailable"]["Work"]


@pytest.mark.parametrize(
    ("odd", "reason", "said"),
    [
        ("pause()", "not_called", "Rank 2 has not called it. It is at"),
        ('cuda.variable("work_time").value = FOR_LONG; cuda.launch("spin"); pause()', "own_kernel", "running spin"),
        ('os.write(1, b"paused\\n"); os._exit(0)', "exited", "Rank 2 exited first without calling it."),
    ],
    ids=["absent", "kernel", "exited"],
)
def test_it_names_the_rank_that_the_others_wait_for(built, odd, reason, said):
    with watched(built, ABSENT.format(odd=odd), ranks=4) as job:
        job.paused()
        for target in (job.pid, "out"):
            found = status_when(lambda found: [each["reason"] for each in found["collectives"]] == [reason], target)
            (stall,) = found["collectives"]
            assert (stall["ranks"], stall["other_ranks"], stall["sequence"]) == ([2], [0, 1, 3], 5001)
            assert [row["Sequence"] for row in found["rows"]] == [5701, 5701, 5000, 5701]
        text = status(job.pid).out
        assert "Ranks 0, 1 and 3 wait in all-reduce 5001" in text
        assert said in text


@pytest.mark.parametrize(("late", "named"), [("1", [1]), ("step % 3", []), ("None", [])])
def test_it_names_a_rank_that_keeps_arriving_last(built, late, named):
    with watched(built, STEPS.format(late=late), ranks=3) as job:
        found = json.loads(status(job.paused().pid, "--format", "json").out)
        assert ([each["process"]["rank"] for each in found["late_ranks"]], found["collectives"]) == (named, [])
        assert job.end().status == 0
    ended = json.loads(status("out", "--format", "json").out)
    assert [row["State"] for row in ended["rows"]] == ["Ended"] * 3
    assert [(each["process"]["rank"], 0.06 < each["seconds"] < 0.14) for each in ended["late_ranks"]] == [
        (rank, True) for rank in named
    ]


@pytest.mark.parametrize("work", ["cuda.driver.cuMemcpyHtoDAsync_v2(0, 0, 8, 9)", 'cuda.launch("side", stream=9)'])
def test_a_rank_whose_collectives_run_beside_other_work_is_not_late(built, work):
    script = f'if os.environ["RANK"] == "1":\n  with taking(2600): {work}\n{textwrap.dedent(STEPS.format(late=None))}'
    with watched(built, script, ranks=3) as job:
        assert json.loads(status(job.paused().pid, "--format", "json").out)["late_ranks"] == []


def test_it_takes_filters_and_every_format(built):
    with watched(built, ABSENT.format(odd="pause()"), ranks=4) as job:
        found = status_when(lambda found: found["collectives"], job.paused().pid, "--filter", 'State == "Idle"')
        assert ([each["process"]["rank"] for each in found["processes"]], found["total"]) == ([2], 4)
        table = status(job.pid, "--group-by", "State", "--format", "csv")
        assert list(csv.reader(table.out.splitlines())) == [["State", "Count"], ["Running", "3"], ["Idle", "1"]]
        assert "Rank 2 has not called it" in table.err
        for form, cell in (("markdown", "| ncclKernel"), ("html", "<td>ncclKernel</td>")):
            text = status(job.pid, "--format", form, "--no-source").out
            assert (cell in text, "Rank 2 has not called it" in text, "cuda.all" in text) == (True, True, False)


def test_watching_goes_on_until_the_job_ends(built):
    with watched(built, HANG) as job:
        command = [*CUDAINFO, "status", str(job.paused().pid), "--watch=0.1", "--format", "json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=CLEAN) as watching:
            states = (json.loads(line)["rows"][0]["State"] for line in watching.stdout)
            assert "Running" in states
            job.go_on().paused()
            assert "Idle" in states
            job.end()
            assert (set(states) <= {"Idle", "Ended"}, watching.wait()) == (True, 0)


def test_a_run_that_does_not_answer_is_named_and_a_killed_one_is_not_waited_for(built):
    with watched(built, HANG) as job:
        job.paused()
        wait_for(Path("out/.cudainfo-status/requests").exists)
        for host in ("lost", os.uname().nodename):
            Path(f"out/.cudainfo-status/{host}.77.abcdef.run").touch()
        for _ in range(2):
            found = json.loads(status("out", "--format", "json").out)
            assert (len(found["rows"]), ["77 on lost" in each["reason"] for each in found["unreadable"]]) == (1, [True])
        assert [path.suffix for path in Path("out").glob(".*/lost.*")] == [".silent"]


def test_callers_at_once_each_get_a_fresh_answer_of_their_kind(built):
    def asked(turn):
        began = time.time()
        (process,) = json.loads(status("out", "--format", "json", *["--no-stacks"] * (turn % 2)).out)["processes"]
        return process["time"] > began and bool(turn % 2 or process["host_threads"])

    with watched(built, HANG) as job, ThreadPoolExecutor(4) as pool:
        status_when(streams_of, job.paused() and "out")
        assert list(pool.map(asked, range(12))) == [True] * 12
        assert os.listdir("out/.cudainfo-status/requests") == []


def test_watching_outlasts_a_time_with_no_record():
    with subprocess.Popen(["sleep", "60"]) as job:
        command = [*CUDAINFO, "status", str(job.pid), "--watch=0.05"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=CLEAN) as watching:
            assert ["has a record" in watching.stderr.readline() for _ in range(3)] == [True] * 3
            job.kill()
            assert (watching.stderr.readlines()[-1], watching.wait()) == ("The job has ended.\n", 0)


@pytest.mark.parametrize(
    "record", sorted(ROOT.glob("tests/compatibility/formats/*.record")), ids=lambda path: path.name
)
def test_an_older_record_gives_what_it_has(record):
    (process,) = json.loads(status(record, "--format", "json").out)["processes"]
    launches = [call for call in read_record(str(record)).calls if call.action in (Action.KERNEL, Action.GRAPH)]
    last = process["last_launch"] and process["last_launch"]["kernel"]
    assert (process["state"] in ("ended", "dumped"), process["allocated"]) == (True, None)
    assert last == next((call.kernel and short_name(call.kernel) for call in launches[-1:]), None)


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        ([], 2, "No job is named"),
        (["nowhere"], 2, "nowhere is no pid, and does not exist"),
        (["99999999"], 1, "There is no process 99999999"),
        (["9" * 30, "--watch"], 2, "is no pid"),
        (["."], 1, "No job is running with . as its --output"),
        ([os.getpid()], 1, "start the job with `cudainfo run"),
        ([__file__], 1, "is not a record"),
        ([".", "--filter", "Ranc == 1"], 2, "Rank"),
        ([".", "--watch", "--format", "html"], 2, "cannot refresh"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_one_sentence(words, code, said):
    output = status(*words)
    assert (output.status, output.out, said in output.err) == (code, "", True), output.err
