"""The forecast computes what the kernels compute, and pairs only the accesses that meet."""

import struct
from functools import cache
from itertools import accumulate

import pytest
from model_races import INPUT, ZEROS, image_of, runner_of, stopped_launch
from support import TEST_PROGRAMS

from cudainfo.race.forecast import Forecast
from cudainfo.race.planning import plan

BUILDS = ["-O3 -lineinfo", "-O3", "-G"]
KEYS = struct.unpack_from("<512I", INPUT)
SORTED = [*sorted(KEYS[:256]), *sorted(KEYS[256:])]
MIXED = """extern "C" __global__ void mixed(const int *in, int *out, int n) {
  __shared__ int tile[64];
  int t = threadIdx.x, own[2] = {};
  int *volatile to = t % 3 == 0 ? tile + t % n : t % 3 == 1 ? out + t : own + t % 2;
  *to = in[t];
  __syncthreads();
  out[64 + t] = *to + own[1 - t % 2];
}
"""


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forecast")
    (source := folder / "all.cu").write_text(f'{MIXED}#include "{TEST_PROGRAMS / "tiled.cu"}"\n')
    return cache(lambda flags: image_of(source, folder, flags))


def launch_of(image, name, blocks, threads, size=0):
    return stopped_launch(runner_of(image, name, blocks, threads, (INPUT, ZEROS, size)), name)


def output(launch, count):
    (forecast := Forecast(launch)).run(launch.grid.blocks)
    start = int(launch.pointers[1].value)
    return forecast.shared.memories[None].read(range(start, start + 4 * count, 4), 4)


@pytest.mark.parametrize("flags", BUILDS)
@pytest.mark.parametrize(
    ("name", "blocks", "expected"),
    [
        ("bitonic_sort", 2, SORTED),
        ("merge_sort", 2, SORTED),
        ("radix_sort", 1, SORTED[:256]),
        ("scan", 1, [0, *accumulate(KEYS[:-1])]),
    ],
)
def test_divergent_kernels_get_their_results_and_no_trial(image, flags, name, blocks, expected):
    launch = launch_of(image(flags), name, blocks, 256)
    assert output(launch, len(expected)) == expected
    assert plan(launch, 0).candidates == {}


@pytest.mark.parametrize("flags", ["-O3 -lineinfo", "-G"])
def test_the_lanes_of_one_access_may_go_to_three_spaces(image, flags):
    apart = launch_of(image(flags), "mixed", 1, 64, 64)
    assert output(apart, 128)[64:] == list(KEYS[:64])
    assert plan(apart, 0).candidates == {}
    (lines,) = plan(launch_of(image(flags), "mixed", 1, 64, 33), 0).candidates
    assert [line.number for line in lines] == [5]
