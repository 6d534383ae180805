"""Who waits at what, on real dumps and on real dumps with warps moved."""

import pytest
import rewriting
from rewriting import Dump
from support import page, rows, tally

from cudainfo.cubin.image import Cubin
from cudainfo.sass.instruction import Op


def waits(path, condition="true"):
    return tally(rows("warps", path, "--filter", condition), "Status", "Waiting On", "Wait Line")


RUNNING = ("Active", None, None)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("hang", {("Barrier", "block barrier 0", 9): 12, RUNNING: 4}),
        ("hang_full", {("Barrier", "block barrier 0", 9): 8184, RUNNING: 264}),
        ("rank0", {("Barrier", "block barrier 0", 16): 28, ("Active", "warp", 16): 4}),
        ("syncwarp", {("Active", "warp", 10): 4}),
        ("cluster_hang", {("Barrier", "cluster barrier", 14): 3, ("Barrier", "mbarrier", 13): 3}),
        ("cluster_hang_debug", {("Barrier", "cluster barrier", 14): 3, ("Barrier", "mbarrier", 13): 3}),
        ("nested", {RUNNING: 7}),
    ],
)
def test_hangs(dump, name, expected):
    assert waits(dump(name)) == expected


@pytest.mark.parametrize("name", ["waits", "waits_opt"])
@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        ("in_loop", {("Barrier", "block barrier 0", 15): 3, RUNNING: 1}),
        ("released", {RUNNING: 32}),
        ("counted", {("Barrier", "block barrier 3 (probably)", 26): 1, RUNNING: 3}),
        ("by_register", {("Barrier", "block barrier 5", 7): 3, RUNNING: 1}),
        ("skipped", {("Barrier", "block barrier 0 (probably)", 39): 3, RUNNING: 1}),
        ("reducing", {("Barrier", "block barrier 0", 45): 3, RUNNING: 1}),
        ("grouped", {("Barrier", "block barrier 0", 50): 3, RUNNING: 1}),
    ],
)
def test_kinds_of_block_barrier(dump, name, kernel, expected):
    assert waits(dump(name), f'Kernel == "{kernel}"') == expected


def test_lanes_that_wait_for_their_own_warp(dump):
    assert tally(rows("lanes", dump("syncwarp")), "Status", "Waiting On") == {
        ("Active", None): 5,
        ("Inactive", "warp"): 27,
    }


@pytest.mark.parametrize(("name", "waiting"), [("syncwarp", 27), ("rank0", 31)])
def test_they_still_wait_in_the_moment_when_they_are_active_to_try_again(dump, tmp_path, name, waiting):
    edited = Dump(dump(name))
    for warp in edited.warps():
        if inactive := warp.table.get("I", warp.offset + 16) ^ 0xFFFFFFFF:
            warp.table.put("I", warp.offset + 16, inactive)
            for offset in warp.lanes.offsets():
                warp.lanes.put("I", offset + 48, 1)
    assert tally(rows("lanes", edited.save(tmp_path / "d")), "Status", "Waiting On") == {
        ("Active", "warp"): waiting,
        ("Inactive", None): 32 - waiting,
    }


@pytest.mark.parametrize(
    ("change", "count"),
    [
        (lambda poller, behind: poller.move_to(behind), 4),
        (lambda poller, behind: poller.move_to(behind + 0x40), 4),
        (lambda poller, behind: poller.remove(), 3),
    ],
    ids=["the last warp arrived too", "it is already further on", "it exited"],
)
def test_a_barrier_that_all_have_reached_holds_nobody(dump, tmp_path, change, count):
    edited = Dump(dump("hang"))
    block = {warp.index: warp for warp in edited.warps() if warp.block_x == 1}
    change(block[2], block[0].pc)
    path = edited.save(tmp_path / "d")
    assert waits(path, "blockIdx.x == 1") == {RUNNING: count}
    assert waits(path, "blockIdx.x == 0") == {("Barrier", "block barrier 0", 9): 3, RUNNING: 1}


def test_a_warp_still_behind_the_first_barrier_of_a_loop_keeps_the_others_at_the_second(dump, tmp_path):
    (kernel,) = rows("functions", dump("waits"), "--filter", 'Name == "in_loop"')
    edited = Dump(dump("waits"))
    warps = {warp.index: warp for warp in edited.warps() if warp.grid == 1}
    image = next(s.data for s in edited.of(rewriting.IMAGE) if b"in_loop" in s.data)
    cubin = Cubin(bytes(image))
    first, _second = cubin.cfg(cubin.function_at(kernel["Address"])).pcs_of(Op.BARRIER)
    warps[0].move_to(first + 16)
    path = edited.save(tmp_path / "d")
    assert waits(path, "GridID == 1") == {("Barrier", "block barrier 0", 15): 2, RUNNING: 2}


def test_warps_at_one_instruction_can_wait_at_different_barriers(dump, tmp_path):
    edited = Dump(dump("waits"))
    warp = next(warp for warp in edited.warps() if (warp.grid, warp.index) == (4, 0))
    for registers in edited.of(rewriting.REGISTERS):
        if edited.sections[registers.link] is warp.lanes:
            for offset in registers.offsets():
                if registers.get("I", offset) == 5:
                    registers.put("I", offset, 7)
    assert waits(edited.save(tmp_path / "d"), "GridID == 4") == {
        ("Barrier", "block barrier 7", 7): 1,
        ("Barrier", "block barrier 5", 7): 2,
        RUNNING: 1,
    }


def test_a_barrier_whose_predicate_was_false_holds_nobody(dump, tmp_path):
    edited = Dump(dump("waits_opt"))
    for predicates in edited.of(rewriting.PREDICATES):
        predicates.put("I", 0, not predicates.get("I", 0))
    assert waits(edited.save(tmp_path / "d"), 'Kernel == "skipped"') == {RUNNING: 4}


def test_a_cluster_barrier_that_all_have_reached_holds_nobody(dump, tmp_path):
    edited = Dump(dump("cluster_hang"))
    at_wait = next(warp.pc for warp in edited.warps() if warp.block_x == 2)
    for warp in edited.warps():
        warp.move_to(at_wait)
    assert waits(edited.save(tmp_path / "d")) == {RUNNING: 6}


def test_a_healthy_pipeline_is_not_stuck(dump):
    found = rows("warps", dump("gemm"))
    assert len(found) == 1254
    # Only the scheduling warp sleeps on its mbarrier; the main loop's own tests of mbarriers are no waits.
    assert {row["Warp Index"] for row in found if row["Waiting On"] == "mbarrier"} == {10}
    assert not [row for row in found if row["Waiting On"] == "block barrier 0"]


def test_an_unknown_architecture_is_named_and_not_guessed_at(dump, tmp_path):
    edited = Dump(dump("hang"))
    for image in edited.of(rewriting.IMAGE):
        image.data[0x31] = 170
    found = page("warps", edited.save(tmp_path / "d"))
    assert tally(found["rows"], "Status", "Waiting On", "Function") == {(None, None, "wait_for_flag"): 16}
    assert "sm_170" in found["unavailable"]["Status"]
    assert "unknown" in found["unavailable"]["Waiting On"]


@pytest.mark.parametrize(
    ("scope", "expected"), [(3, ("Barrier", "block barrier 0", 39)), (0, RUNNING)], ids=["block", "none"]
)
def test_driver_590_settles_what_the_code_leaves_open(dump, tmp_path, scope, expected):
    edited = Dump(dump("waits"))
    edited.resize(rewriting.WARPS, 80)
    edited.of(rewriting.METADATA)[0].put("I", 8, 590)
    for warp in edited.warps():
        warp.table.put("I", warp.offset + 64, scope if warp.index < 3 else 0)
    assert waits(edited.save(tmp_path / "d"), 'Kernel == "skipped" && WarpIndex < 3') == {expected: 3}
