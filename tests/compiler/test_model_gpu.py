"""The model GPU computes what C does, and the product can read it and run its warps."""

import math
import struct

import pytest
from compiling import compile_cubin
from numpy import float32, int32, sqrt
from sass_gpu import SassGpu, load
from support import TEST_PROGRAMS

from cudainfo.analysis.arguments import arguments
from cudainfo.freeze.goals import Reach
from cudainfo.freeze.scheduler import Ending, Scheduler
from cudainfo.freeze.tasks import State
from cudainfo.model.waits import WaitKind

SOURCE = TEST_PROGRAMS / "modelled.cu"
IN = [(at * 2654435761 % 2**32 >> 16) % 1024 for at in range(128)]


def block(g):
    return IN[g & ~63 :][:64]


def lanes(g):
    warp, v = IN[g & ~31 :][:32], IN[g]
    votes = sum(other & 1 for other in warp) + sum(other & 3 == v & 3 for other in warp) + max(warp)
    rest = IN[g - (g % 8 > 0)] + 32 - v.bit_length() + sum(other > 500 for other in block(g))
    return votes + rest + (2 * IN[g ^ 1] if g & 1 else -IN[g ^ 1])


def floats(g):
    x, t = IN[g] / 4, g % 64
    value = sqrt(float32(x)) / float32(t - 7.5) if t < 32 else float32(max(x // 1, 9) + round(math.exp(x / 64)))
    return value.view(int32)


EXPECTED = {
    "reverse": lambda g: IN[g ^ 63],
    "calls": lambda g: (0, 1, 1, 2, 3, 5, 8)[IN[g] % 7] - g % 8 + 5 * (3, 1, 4, 1)[g % 4] + IN[g] // (g % 64 + 1),
    "atomics": lambda g: -min(block(g)) + sum(block(g)) + 128 % 10,
    "lock": lambda g: 0 if g else sum(IN[::8]),
    "lanes": lanes,
    "floats": floats,
}


@pytest.fixture(scope="module", params=["-O3 -lineinfo", "-G"])
def launch(request, tmp_path_factory):
    image = load(compile_cubin(SOURCE, tmp_path_factory.mktemp("model"), 90, *request.param.split()))
    buffers = [struct.pack("<128i", *IN), bytes(512), bytes(4)]
    return lambda name, **options: SassGpu(image, name, 2, 64, buffers, **options)


def result(gpu):
    gpu.finish(most_steps=100_000)
    return list(struct.unpack("<128i", gpu.buffer(1)))


def run_to(gpu, stops, is_chosen):
    snapshot = gpu.snapshot()
    scheduler = Scheduler(gpu.parts(snapshot), lambda key: None)
    scheduler.note_existing([warp.key for warp in snapshot.warps])
    tasks = [scheduler.assign(warp.key, warp.raw, Reach(stops)) for warp in snapshot.warps if is_chosen(warp.key)]
    assert scheduler.run(sorted, lambda: None) is Ending.SETTLED
    return [task.state for task in tasks]


@pytest.mark.parametrize("name", EXPECTED)
def test_results_are_those_of_the_source(launch, name):
    for seed in range(2):
        assert result(launch(name, seed=seed)) == list(map(EXPECTED[name], range(128)))


def test_blocks_that_are_not_resident_start_at_the_end(launch):
    gpu = launch("reverse", resident_blocks=1)
    assert len(gpu.snapshot().blocks) == 1
    assert result(gpu) == list(map(EXPECTED["reverse"], range(128)))


@pytest.mark.parametrize(
    ("name", "words"), [("stray", "bad global address"), ("doubles", "F64.*no rule"), ("endless", "does not end")]
)
def test_what_cannot_be_run_raises(launch, name, words):
    with pytest.raises(AssertionError, match=words):
        result(launch(name))


def test_a_call_that_cannot_return_raises_where_the_scheduler_gives_up(launch):
    gpu = launch("endless")
    assert run_to(gpu, frozenset(), lambda key: True) == [State.READY] * 4
    with pytest.raises(AssertionError, match="never returns"):
        gpu.run(gpu.warps_on(0, 0), frozenset(), lambda warp: True)


@pytest.mark.parametrize("seed", range(4))
def test_the_scheduler_brings_warps_across_a_barrier(launch, seed):
    gpu = launch("reverse", seed=seed)
    start = gpu.snapshot()
    entry, line = start.kernel(start.grids[0]).pc, SOURCE.read_text().partition("// after")[0].count("\n") + 1
    stores = (pc for pc, text in gpu.text.items() if text.startswith(("ST.", "STG.")))
    (stop,) = (pc for pc in stores if start.code.innermost_frame(0, pc).line == line)
    assert {(warp.raw.pc, warp.raw.broken) for warp in start.warps} == {(entry, True)}
    assert gpu.global_memory(arguments(start, start.grids[0], True)[0].value, 1000) == gpu.buffer(0)

    assert run_to(gpu, frozenset([stop]), lambda key: key[2:] == ((0, 0, 0), 0)) == [State.BLOCKED]
    now = gpu.snapshot()
    assert now.waits.of_warp(now.warps[0]).kind is WaitKind.BLOCK
    assert gpu.shared_memory(now.warps[0].raw, 0x400, 256) == gpu.buffer(0)[:128] + bytes(128)

    assert run_to(gpu, frozenset([stop]), lambda key: key.block_idx == (0, 0, 0)) == [State.ARRIVED] * 2
    assert [warp.raw.pc for warp in gpu.snapshot().warps] == [stop, stop, entry, entry]
    assert result(gpu) == list(map(EXPECTED["reverse"], range(128)))
