"""Held runs on a model of two GPUs, which refuses a stop in the other device's code."""

import pytest
from toy_gpu import ToyGpu, at, barrier, do, end, jump

from cudainfo.freeze.goals import Reach
from cudainfo.freeze.scheduler import Ending

seeds = pytest.mark.parametrize("seed", range(10))
PROGRAM = [do(), do(), barrier(), do(), do(), end()]


def lines(gpu):
    return {(warp.device, warp.block, warp.line) for warp in gpu.live}


@seeds
def test_a_breakpoint_stops_the_warps_of_both(seed):
    gpu = ToyGpu(PROGRAM, 4, 3, seed, devices=2)
    frozen = {(3, index) for index in range(3)}
    assert gpu.run_until_settled(frozen, breakpoints={4: lambda warp: True}) is Ending.BREAKPOINT
    assert lines(gpu) == {(0, 0, 4), (1, 1, 4), (0, 2, 4), (1, 3, 0)}


@seeds
def test_until_brings_each_warp_to_the_line_on_its_own_device(seed):
    gpu = ToyGpu(PROGRAM, 2, 3, seed, devices=2)
    assert gpu.run_until_settled(goal=lambda: Reach(frozenset([at(4, 0), at(4, 1)]))) is Ending.SETTLED
    assert lines(gpu) == {(0, 0, 4), (1, 1, 4)}


def test_an_address_stops_only_the_device_that_has_it():
    gpu = ToyGpu(PROGRAM, 2, 3, devices=2)
    assert gpu.run_until_settled(goal=lambda: Reach(frozenset([at(4, 1)]))) is Ending.SETTLED
    assert lines(gpu) == {(1, 1, 4)}


@seeds
def test_a_warp_that_polls_for_the_other_device_gets_its_answer(seed):
    program = [
        jump(4, lambda warp, _: warp.device == 1),
        do(),
        jump(1, lambda _, memory: not memory["flag"], may_wait=True),
        end(),
        do(lambda _, memory: memory.update(["flag"])),
        end(),
    ]
    gpu = ToyGpu(program, 2, 1, seed, devices=2)
    assert gpu.run_until_settled({(1, 0)}, breakpoints={3: lambda warp: True}) is Ending.SETTLED
    assert gpu.run_until_settled(breakpoints={3: lambda warp: True}) is Ending.BREAKPOINT
    assert lines(gpu) == {(0, 0, 3)}
