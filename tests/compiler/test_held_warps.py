"""What is said of warps around a barrier while one is held, against what the model GPU knows."""

import pytest
from compiling import compile_cubin
from sass_gpu import SassGpu, load
from support import TEST_PROGRAMS

from cudainfo.freeze.holds import Holds
from cudainfo.freeze.requests import Request
from cudainfo.freeze.run import Run
from cudainfo.freeze.verbs import Verb
from cudainfo.model import BarrierScope, Certainty
from cudainfo.sass.instruction import Op


@pytest.fixture(scope="module", params=["-O3 -lineinfo", "-G"])
def image(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("held")
    return load(compile_cubin(TEST_PROGRAMS / "rounds.cu", folder, 90, *request.param.split()))


@pytest.fixture
def gpu(image):
    return SassGpu(image, "rounds", 1, 96, [bytes(256), 4])


def barriers(gpu):
    return gpu.snapshot().code.cfg(0, gpu.live[0].pc).pcs_of(Op.BARRIER)


def advance(gpu, warps, pc):
    for warp in warps:
        warp.is_broken = False
        while warp.pc != pc:
            gpu._execute(warp)


def waits(gpu, seen_through=frozenset()):
    now = gpu.snapshot()
    now.waits.block_barriers.seen_through = seen_through
    found = [now.waits.of_warp(warp) for warp in now.warps]
    return [wait and (wait.pc, wait.certainty is not Certainty.LIKELY) for wait in found]


def continue_without(gpu, index, seen_through=frozenset()):
    start, holds = gpu.snapshot(), Holds()
    start.waits.block_barriers.seen_through = seen_through
    holds.frozen = {start.warps[index].key}
    run = Run(start, holds, Request(Verb.CONTINUE), gpu.parts(start))
    run.go(sorted, lambda: None)
    return run.past_barriers()


@pytest.mark.parametrize("scope", [None, BarrierScope.BLOCK], ids=["driver 580", "a stale scope"])
def test_a_warp_at_a_breakpoint_is_through_and_the_others_wait_for_it(gpu, scope, monkeypatch):
    first, second = barriers(gpu)
    advance(gpu, gpu.live, first + 16)
    advance(gpu, gpu.live[1:], second + 16)
    gpu.live[0].is_broken = True
    records = [warp._replace(barrier_scope=scope) for warp in gpu.warps()]
    monkeypatch.setattr(gpu, "warps", lambda: records)
    assert [warp.is_waiting for warp in gpu.live] == [False, True, True]
    assert waits(gpu) == [None, (second, True), (second, True)]


def test_so_is_a_warp_at_the_same_instruction(gpu):
    first, second = barriers(gpu)
    advance(gpu, gpu.live, first + 16)
    advance(gpu, gpu.live[2:], second + 16)
    gpu.live[0].is_broken = True
    assert waits(gpu) == [None, None, (second, True)]


def test_a_warp_that_was_frozen_once_its_barrier_had_opened_stays_through(gpu):
    first, second = barriers(gpu)
    advance(gpu, gpu.live, first + 16)
    through = continue_without(gpu, 0)
    assert [warp.is_waiting for warp in gpu.live] == [False, True, True]
    assert waits(gpu, through) == [None, (second, True), (second, True)]
    assert waits(gpu, continue_without(gpu, 0, through)) == [None, (second, True), (second, True)]
    # Without that history, as in a dump, either side may be the one that waits.
    assert waits(gpu) == [(first, False), (second, False), (second, False)]


def test_a_warp_that_was_frozen_while_it_waited_is_through_once_the_others_are(gpu):
    first, second = barriers(gpu)
    advance(gpu, gpu.live[:1], first + 16)
    assert waits(gpu) == [(first, True), None, None]
    through = continue_without(gpu, 0)
    assert [warp.is_waiting for warp in gpu.live] == [False, True, True]
    assert waits(gpu, through) == [None, (second, True), (second, True)]


@pytest.mark.parametrize("frozen", [0, 2])
def test_warps_that_come_round_to_a_frozen_one_wait_for_it(image, frozen):
    gpu = SassGpu(image, "laps", 1, 96, [bytes(256), 4])
    (barrier,) = barriers(gpu)
    advance(gpu, gpu.live, barrier + 16)
    assert waits(gpu) == [None, None, None]
    through = frozenset()
    for _ in range(2):
        through = continue_without(gpu, frozen, through)
        assert {warp.pc for warp in gpu.live} == {barrier + 16}
        assert [warp.is_waiting for warp in gpu.live] == [at != frozen for at in range(3)]
        assert waits(gpu, through) == [None if at == frozen else (barrier, False) for at in range(3)]
