"""Hangs of each kind on the real driver, from a dump and at a live stop. They need an sm_90 GPU."""

import json
import subprocess
import sys

import pytest
from live import OPTIMISED, build, session, until_hung
from support import ROOT, TEST_PROGRAMS

pytestmark = pytest.mark.gpu
# The last -arch counts, and setmaxnreg needs the chip's own features.
FLAGS = f"{OPTIMISED} -arch=sm_90a"


def line(mark, program="hangs"):
    lines = (TEST_PROGRAMS / f"{program}.cu").read_text().splitlines()
    return next(number for number, text in enumerate(lines, 1) if text.endswith(f"// {mark}"))


def at(mark):
    return f"hangs.cu:{line(mark)}"


@pytest.fixture(params=["dump", "live"])
def hang(request, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    def summary(mode, name="hangs", flags=FLAGS):
        program = build(name, flags)
        if request.param == "live":
            steps = (*until_hung(tmp_path, mode), ("summary", "cudainfo summary --format json"))
            return session(program, "auto", *steps, timeout=90)["summary"].json
        run = [sys.executable, "-m", "cudainfo", "run", "--timeout", "3", "--output", tmp_path / mode]
        printed = subprocess.run([*run, "--format", "json", "--", program, mode], capture_output=True, text=True)
        print(printed.stdout, printed.stderr)
        return json.loads(printed.stdout.splitlines()[-1])

    return summary


def held(found):
    return sorted(text for deadlock in found["deadlocks"] for text in deadlock["held"])


def facts(found, key):
    return [wait[key] for wait in found["waits"] if wait[key]]


def test_a_shuffle_and_a_match_need_each_other(hang):
    found = hang("masks")
    assert held(found) == [
        f"lanes 0-15 of warp 0 at the shuffle of {at('shuffle')}",
        f"lanes 16-19 of warp 0 at the match of {at('match')}",
    ]
    assert sorted(sync["masks"][0]["needed"] for sync in facts(found, "warp_sync")) == [0xFFFF, 0xF0000]


def test_a_reduction_waits_for_a_polling_lane(hang):
    found = hang("straggler")
    polling = found["groups"][0]
    assert (polling["activity"], polling["location"], polling["lanes"]) == ("polling", at("poll"), 1)
    assert [(read["offset"], read["until"]) for read in polling["reads"]] == [(8, {"comparison": "==", "value": 41})]
    assert {"operation": "reduction", "masks": [{"mask": 0xFFF, "needed": 1 << 9}]} in facts(found, "warp_sync")
    assert found["deadlocks"] == []


def test_two_barriers_of_a_whole_block(hang):
    found = hang("crossed")
    assert held(found) == [f"warps 0-1 at barrier 1 of {at('first')}", f"warps 2-3 at barrier 2 of {at('second')}"]
    assert found["deadlocks"][0]["blocks"] == 3


def test_mbarriers_have_their_names_and_parities(hang):
    found = hang("slots")
    assert held(found) == [
        f"warp 0 on the mbarrier taken of {at('writer')} (in await)",
        f"warps 1-2 on the mbarrier filled[2] of {at('reader')} (in await)",
    ]
    assert {each["variable"]: each["awaited_parity"] for each in facts(found, "mbarrier")} == {
        "taken": 1,
        "filled[2]": 0,
    }


def test_a_short_copy_leaves_bytes_missing(hang):
    found = hang("short_copy")
    assert [(each["variable"], each["pending_bytes"]) for each in facts(found, "mbarrier")] == [("landed", 768)]
    assert found["deadlocks"] == []


@pytest.mark.parametrize("mode", ["patient", "healthy"])
def test_what_can_go_on_is_no_deadlock(hang, mode):
    found = hang(mode)
    assert found["state"] == "running"
    assert mode == "healthy" or [each["variable"] for each in facts(found, "mbarrier")] == ["never"]
    assert found["deadlocks"] == []


def test_setmaxnreg_waits_for_registers(hang):
    found = hang("greedy")
    assert facts(found, "registers") == [{"wanted": 152, "held": 128, "launched_with": 128, "free": 8}]
    assert any(line.endswith(f"in the setmaxnreg of {at('more')}") for line in held(found))


def test_blocks_that_have_no_room(hang):
    found = hang("everyone")
    (kernel,), (read,) = found["kernels"], found["groups"][0]["reads"]
    assert (kernel["unstarted"]["count"], kernel["unstarted"]["per_sm"]) == (5, 2)
    assert (read["variable"], read["offset"], read["value"]) == ("tickets", 4, kernel["blocks"])
    assert read["until"] == {"comparison": "==", "value": kernel["launched_blocks"]}


def test_a_dependent_launch_waits_for_its_grid(hang):
    waiting = [(group["waiting_on"], group["location"]) for group in hang("follower")["groups"] if group["waiting_on"]]
    assert waiting == [("earlier grid (probably)", at("follow"))]


def test_launches_behind_a_host_function_may_be_queued(hang):
    found = hang("held")
    assert (found["state"], found["queued"]["most"], found["queued"]["kernels"]) == ("idle", 2, ["follower"])


DEBUG = "-g -G"


@pytest.mark.parametrize(("mode", "flags", "operation"), [("tail", OPTIMISED, "shuffle"), ("vote", DEBUG, "vote")])
def test_lanes_that_skip_a_shuffle_for_a_barrier_are_a_deadlock(hang, mode, flags, operation):
    (deadlock,) = hang(mode, "shuffle_hang", flags)["deadlocks"]
    sides = {(each["lanes"], each["positions"][0]["operation"]) for each in deadlock["who"]["held"] if each["lanes"]}
    assert sides == {(0xFFFFF, operation), (0xFFF00000, "barrier")}
    assert deadlock["blocks"] == (3 if mode == "tail" else 1)


@pytest.mark.parametrize("mode", ["staggered", "turns"])
def test_lanes_that_meet_at_different_shuffles_are_no_deadlock(hang, mode):
    found = hang(mode, "shuffle_hang", OPTIMISED)
    assert (found["state"], found["deadlocks"]) == ("running", [])


@pytest.mark.parametrize(
    ("mode", "flags", "fixed"),
    [("bisect", OPTIMISED, {("float", 22500000)}), ("march", DEBUG, {("double", 1e-30), ("double", 2.5)})],
)
def test_the_one_thread_in_a_loop_has_its_values(hang, mode, flags, fixed):
    (thread,) = hang(mode, "stuck_threads", flags)["groups"][0]["threads"]
    assert (thread["block"], thread["thread"]) == ([5, 0, 0], [41, 0, 0])
    assert {(each["type"], each["value"]) for each in thread["values"] if not each["changes"]} == fixed


@pytest.mark.parametrize(
    ("mode", "flags", "mark"),
    [("exchange", OPTIMISED, "first gate"), ("reentered", DEBUG, "outer latch"), ("released", OPTIMISED, None)],
)
def test_a_thread_that_polls_its_own_lock_is_named(hang, mode, flags, mark):
    relocks = (each for group in hang(mode, "stuck_threads", flags)["groups"] for each in group["relocks"])
    found = [(each["block"][0], each["thread"][0], each["taken_at"][-1]["line"]) for each in relocks]
    assert found == ([(5, 41, line(mark, "stuck_threads"))] if mark else [])
