"""Lanes that skip a shuffle whose mask names them, in dumps of tests/programs/shuffle_hang.cu."""

import pytest
import rewriting
from test_hangs import Edited, deadlocked_blocks, summary

LANE_STATE, WARP_COLLECTIVE = 48, 60
READY, READY_AT_NEXT, BLOCKED_ON_B7 = 1, 5, 16
EXIT = 0xFEA0003800000_000000000000794D
SHUFFLERS, SKIPPERS = range(20), range(20, 32)


def held(found):
    sets = (each for deadlock in found["deadlocks"] for each in deadlock["who"]["held"])
    return {(each["warps"][0], each["lanes"], each["positions"][0]["operation"]) for each in sets}


def put_lanes(warp, lanes, state, pc=None):
    for lane in lanes:
        warp.lanes.put("I", lane * warp.lanes.entry_size + LANE_STATE, state)
        if pc:
            warp.lanes.put("Q", lane * warp.lanes.entry_size, pc)


def activate(warp, lanes):
    warp.table.put("I", warp.offset + 16, sum(1 << lane for lane in lanes))
    put_lanes(warp, lanes, READY)


@pytest.mark.parametrize("name", ["shuffle_tail", "shuffle_tail_debug"])
def test_a_shuffle_and_a_barrier_need_each_others_lanes(name):
    found = summary(name)
    assert held(found) == {(0, None, None), (1, 0xFFFFF, "shuffle"), (1, 0xFFF00000, "barrier")}
    assert deadlocked_blocks(found) == 3


def test_lanes_that_are_ready_to_try_their_vote_again_still_wait():
    """The vote and the barrier are on one line."""
    sides = ((0xFFFFF, "vote"), (0xFFF00000, "barrier"))
    assert held(summary("shuffle_vote_debug")) == {(warp, *side) for warp in (0, 1) for side in sides}


@pytest.mark.parametrize(
    "release",
    [
        lambda warp: warp.table.put("I", warp.offset + WARP_COLLECTIVE, 0xFFFFFFFF),
        lambda warp: put_lanes(warp, SHUFFLERS, READY_AT_NEXT),
    ],
    ids=["in a collective", "ready at the next instruction"],
)
def test_lanes_that_a_collective_has_let_through_do_not(tmp_path, release):
    dump = Edited("shuffle_vote_debug", tmp_path)
    release(dump.warp(0))
    assert {warp for warp, _, _ in held(dump.summary())} == {1}


def test_without_the_lanes_states_a_collective_proves_nothing(tmp_path):
    dump = Edited("shuffle_vote_debug", tmp_path)
    dump.resize(rewriting.LANES, LANE_STATE)
    assert dump.summary()["deadlocks"] == []


def test_a_reconvergence_gives_way_to_lanes_at_a_shuffle():
    """These warps had been through this same state 1.7 million times."""
    found = summary("shuffle_staggered")
    assert {(wait["warp_sync"]["operation"], len(wait["warp_sync"]["masks"])) for wait in found["waits"]} == {
        ("shuffle", 1),
        (None, 0),
    }
    assert found["deadlocks"] == []


def test_a_shuffle_that_waits_for_a_polling_lane_is_no_deadlock():
    found = summary("shuffle_late")
    assert (found["groups"][0]["activity"], found["groups"][0]["lanes"], found["deadlocks"]) == ("polling", 1, [])


@pytest.mark.parametrize(("can_exit", "blocks"), [(False, 3), (True, 2)])
def test_lanes_that_reconverge_are_held_if_every_way_on_leads_to_the_barrier(tmp_path, can_exit, blocks):
    dump = Edited("shuffle_tail_debug", tmp_path)
    warp, start = dump.warp(1), dump.pc(0)
    bsync = next(pc for pc in range(start, start + 0x1000, 16) if dump.word(pc) & 0xF0FFF == 0x70941)
    activate(warp, SHUFFLERS)
    put_lanes(warp, SKIPPERS, BLOCKED_ON_B7, bsync)
    if can_exit:
        dump.word(bsync + 32, EXIT)
    assert deadlocked_blocks(dump.summary()) == blocks
