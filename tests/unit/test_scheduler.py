"""Which warps run, in which order, and when a run ends. Every run also checks that frozen warps stayed."""

import random

import pytest
from toy_gpu import ToyGpu, at, barrier, do, end, jump

from cudainfo.errors import UsageError
from cudainfo.freeze.goals import Reach
from cudainfo.freeze.holds import Holds, Mode
from cudainfo.freeze.scheduler import Ending
from cudainfo.freeze.spin_detector import LoopBounds
from cudainfo.freeze.tasks import State
from cudainfo.model import WarpKey

seeds = pytest.mark.parametrize("seed", range(25))


def count(warp, memory):
    warp.count += 1


def publish(warp, memory):
    memory["flag"] = 1


def counting(rounds, *inside):
    """The loop's jump is line 2 + len(inside)."""
    return [do(), do(count), *inside, jump(1, lambda warp, _: warp.count < rounds), do(), end()]


def handoff(waiting=lambda warp, memory: None, may_wait=True):
    """Block 0 polls for block 1."""
    return [
        jump(4, lambda warp, _: warp.block != 0),
        do(waiting),
        jump(1, lambda _, memory: not memory["flag"], may_wait),
        end(),
        do(publish),
        end(),
    ]


def always(warp):
    return True


def states(gpu):
    return [task.state for task in gpu.scheduler.tasks.values()]


def counts(gpu):
    return [warp.count for warp in gpu.all]


def test_a_working_loop_loses_its_stop():
    gpu = ToyGpu(counting(5000), blocks=3, warps=2)
    assert gpu.run_until_settled(frozen={(1, 0)}) is Ending.SETTLED
    assert counts(gpu) == [5000, 5000, 0, 5000, 5000, 5000]
    assert gpu.calls < 30


def test_every_loop_can_be_bounded():
    gpu = ToyGpu(counting(300), blocks=2, warps=1)
    assert gpu.run_until_settled(bounds=LoopBounds.ALL) is Ending.SETTLED
    assert counts(gpu) == [300, 300]
    assert gpu.scheduler.rounds >= 300


@pytest.mark.parametrize("may_wait", [True, False])
def test_a_poller_is_given_up_on_once_nothing_changes(may_wait):
    gpu = ToyGpu(handoff(may_wait=may_wait), blocks=2, warps=1)
    assert gpu.run_until_settled(frozen={(1, 0)}) is Ending.SETTLED
    assert [task.loop_pc for task in gpu.scheduler.tasks.values()] == [at(2)]
    assert gpu.calls < 15


def test_a_poller_that_counts_its_tries_gets_two_seconds():
    gpu = ToyGpu(handoff(count), blocks=2, warps=1)
    assert gpu.run_until_settled(frozen={(1, 0)}) is Ending.GAVE_UP
    assert 130 < gpu.calls < 145


def test_without_bounds_a_poller_never_comes_back():
    with pytest.raises(AssertionError, match="never returns"):
        ToyGpu(handoff(), blocks=2, warps=1).run_until_settled(frozen={(1, 0)}, bounds=LoopBounds.NONE)


@pytest.mark.parametrize("first", [(0, 0), (0, 1)])
def test_a_consumer_finishes_whichever_sm_goes_first(first):
    gpu = ToyGpu(handoff(), blocks=3, warps=1)
    assert gpu.run_until_settled(frozen={(2, 0)}, first=first) is Ending.SETTLED
    assert [warp.block for warp in gpu.live] == [2]


def test_an_idle_poller_is_tried_again_after_a_slow_producer():
    program = [*handoff()[:4], do(count), jump(4, lambda warp, _: warp.count < 20, may_wait=True), do(publish), end()]
    gpu = ToyGpu(program, blocks=2, warps=1)
    assert gpu.run_until_settled() is Ending.SETTLED
    assert gpu.live == []


@seeds
def test_siblings_of_a_frozen_warp_wait_and_other_blocks_finish(seed):
    gpu = ToyGpu([do(), barrier(), do(count), end()], blocks=2, warps=4, seed=seed)
    assert gpu.run_until_settled(frozen={(0, 2)}) is Ending.SETTLED
    assert states(gpu) == [State.BLOCKED] * 3 + [State.EXITED] * 4
    assert gpu.run_until_settled() is Ending.SETTLED
    assert counts(gpu) == [1] * 8


@seeds
def test_a_block_falls_back_into_step_after_a_stand_off_in_a_loop(seed):
    gpu = ToyGpu(counting(500, barrier(), do()), blocks=1, warps=4, seed=seed)
    gpu.run_until_settled(frozen={(0, 3)})
    gpu.run_until_settled()
    assert counts(gpu) == [500] * 4
    assert gpu.timeouts < 8


@seeds
def test_a_warp_frozen_just_behind_a_barrier_is_not_dragged_to_its_next_round(seed):
    gpu = ToyGpu(counting(9, barrier(), do()), blocks=1, warps=3, seed=seed)
    assert gpu.run_until_settled(breakpoints={3: always}) is Ending.BREAKPOINT
    for _ in range(3):
        assert gpu.run_until_settled(frozen={(0, 1)}, breakpoints={3: always}) is Ending.SETTLED
    assert counts(gpu) == [2, 1, 2]


@seeds
def test_a_barrier_that_opens_on_a_frozen_warp_is_remembered(seed):
    gpu = ToyGpu(counting(1, barrier(), do()), blocks=1, warps=3, seed=seed)
    gpu.run_until_settled(frozen={(0, 1), (0, 2)})
    gpu.run_until_settled(frozen={(0, 0)})
    assert [warp.index for warp in gpu.live] == [0]
    gpu.run_until_settled()
    assert gpu.live == []


@seeds
@pytest.mark.parametrize("opener", [do(), barrier(warps=3, waits=False)], ids=["exit", "arrive"])
def test_a_barrier_opened_by_a_warp_that_does_not_wait(seed, opener):
    waiting = barrier(warps=3 * (opener.kind == "barrier"))
    program = [jump(3, lambda warp, _: warp.index), opener, end(), waiting, do(count), end()]
    gpu = ToyGpu(program, blocks=1, warps=3, seed=seed)
    gpu.run_until_settled(frozen={(0, 0)})
    gpu.run_until_settled()
    assert counts(gpu) == [0, 1, 1]


@seeds
def test_a_warp_that_jumps_round_a_barrier_does_not_open_it(seed):
    program = [jump(2, lambda warp, _: warp.index == 0), barrier(), do(count), end()]
    gpu = ToyGpu(program, blocks=1, warps=3, seed=seed)
    gpu.run_until_settled(frozen={(0, 0), (0, 2)})
    gpu.run_until_settled(frozen={(0, 2)})
    assert counts(gpu) == [1, 0, 0]


@seeds
def test_a_breakpoint_in_a_loop_with_a_barrier_is_hit_in_every_round(seed):
    gpu = ToyGpu(counting(6, barrier(), do()), blocks=2, warps=4, seed=seed)
    seen = []
    while gpu.run_until_settled(frozen={(1, 0)}, breakpoints={4: lambda warp: warp.block == 0}) is Ending.BREAKPOINT:
        seen.append(counts(gpu)[:4])
    assert seen == [[n] * 4 for n in range(1, 7)]


def test_warps_reach_a_breakpoint_together_and_leave_it_together():
    gpu = ToyGpu(counting(9), blocks=3, warps=3)
    for rounds in (0, 1, 2):
        assert gpu.run_until_settled(frozen={(0, 0)}, breakpoints={1: always}) is Ending.BREAKPOINT
        assert counts(gpu) == [0] + [rounds] * 8


def test_an_ignore_count_is_used_up_once_a_round():
    gpu = ToyGpu(counting(9), blocks=3, warps=3)
    assert gpu.run_until_settled(breakpoints={1: always}, ignores={1: 4}) is Ending.BREAKPOINT
    assert counts(gpu) == [4] * 9


def test_a_false_condition_in_a_long_loop_does_not_starve_other_sms():
    gpu = ToyGpu(counting(10**9), blocks=2, warps=1)
    ending = gpu.run_until_settled(breakpoints={1: lambda warp: (warp.block, warp.count) == (1, 3)})
    assert (ending, counts(gpu)) == (Ending.BREAKPOINT, [3, 3])


def test_a_crowded_sm_goes_to_a_goal_in_batches():
    gpu = ToyGpu(counting(20), blocks=1, warps=64)
    sizes, run = [], gpu.run
    gpu.run = lambda records, *rest: sizes.append(len(records)) or run(records, *rest)
    gpu.run_until_settled(goal=lambda: Reach(frozenset([at(3)])), bounds=LoopBounds.NONE)
    assert ({warp.line for warp in gpu.live}, set(counts(gpu))) == ({3}, {20})
    assert sizes[0] == 64
    assert sizes.count(24) >= 3


KEYS = [
    WarpKey(0, grid, (block, 0, 0), index)
    for grid, block, index in ((1, 0, 0), (1, 0, 1), (1, 0, 2), (1, 1, 0), (2, 0, 0))
]
EVERY, BLOCK, WARP = [0, 1, 3, 4], [0, 1], [0]


@pytest.mark.parametrize(
    ("mode", "running", "stepping", "at_a_barrier"),
    [
        (Mode.NATIVE, EVERY, WARP, EVERY),
        (Mode.RESUME_ALL, EVERY, EVERY, EVERY),
        (Mode.RESUME_BLOCK, BLOCK, BLOCK, BLOCK),
        (Mode.RESUME_WARP, WARP, WARP, WARP),
        (Mode.STEP_BLOCK, EVERY, BLOCK, BLOCK),
        (Mode.STEP_WARP, EVERY, WARP, WARP),
    ],
)
def test_who_moves_in_each_mode(mode, running, stepping, at_a_barrier):
    holds = Holds()
    holds.mode = mode
    left_to_gdb = [holds.leave_to_debugger(is_step) for is_step in (False, True)]
    assert left_to_gdb == [running == EVERY, mode is Mode.NATIVE]
    holds.frozen.add(KEYS[2])
    assert not any(holds.leave_to_debugger(is_step) for is_step in (False, True))
    tests = (holds.moved_by(False, KEYS[0]), holds.moved_by(True, KEYS[0]), holds.permitted(True, KEYS[0]))
    assert [[n for n, key in enumerate(KEYS) if test(key)] for test in tests] == [running, stepping, at_a_barrier]


def test_a_mode_that_follows_the_focus_needs_one():
    holds = Holds()
    holds.mode = Mode.RESUME_BLOCK
    with pytest.raises(UsageError, match="host thread"):
        holds.moved_by(False, None)


@seeds
def test_a_breakpoint_right_behind_a_barrier_is_tested_for_the_warps_that_waited_there(seed):
    gpu = ToyGpu([do(), barrier(), do(count), end()], blocks=1, warps=4, seed=seed)
    points = {2: lambda warp: warp.index == 2}
    assert gpu.run_until_settled(frozen={(0, 0)}, breakpoints=points) is Ending.SETTLED
    assert gpu.run_until_settled(breakpoints=points) is Ending.BREAKPOINT


@pytest.mark.parametrize("hundred", range(10))
def test_frozen_warps_stay_through_any_series_of_runs_and_all_finish_afterwards(hundred):
    for seed in range(100 * hundred, 100 * hundred + 100):
        chance = random.Random(seed)
        inside = chance.choice([(barrier(), do()), (do(), barrier()), (barrier(), do(), barrier(), do())])
        gpu = ToyGpu(counting(7, *inside), blocks=1, warps=4, seed=seed)
        for _ in range(8):
            frozen = {(0, index) for index in range(4) if chance.random() < 0.4}
            points = {line: always for line in range(1, 3 + len(inside)) if chance.random() < 0.2}
            gpu.run_until_settled(frozen, breakpoints=points)
        gpu.run_until_settled()
        assert (counts(gpu), gpu.live, gpu.drags) == ([7] * 4, [], 0), seed


@seeds
def test_two_barriers_in_a_row(seed):
    gpu = ToyGpu(counting(3, barrier(), barrier(), do()), blocks=1, warps=3, seed=seed)
    gpu.run_until_settled(frozen={(0, 1)})
    gpu.run_until_settled()
    assert (counts(gpu), gpu.live) == ([3] * 3, [])
