"""What the summary says of a thread that never leaves its loop, wherever in that loop the model GPU stops it."""

import contextlib
import math
import struct
from functools import cache

import pytest
from compiling import compile_cubin
from sass_gpu import SassGpu, load
from support import TEST_PROGRAMS
from toy_gpu import Endless

from cudainfo.analysis.lane_locations import LaneLocator
from cudainfo.diagnosis.summary.groups import thread_groups
from cudainfo.model import Unavailable, known

OPTIMISED, DEBUG = "-lineinfo", "-G"
both_builds = pytest.mark.parametrize("build", [OPTIMISED, DEBUG])
ZEROS = bytes(1024)


def ints(*numbers):
    return struct.pack(f"<{len(numbers)}i", *numbers)


def floats(odd, others):
    return struct.pack("<8f", *(odd if thread == 5 else others for thread in range(8)))


def taken(word):
    return ints(*(int(at == word) for at in range(256)))


@pytest.fixture(scope="module")
def stops(tmp_path_factory):
    @cache
    def image(program, build):
        return load(compile_cubin(TEST_PROGRAMS / f"{program}.cu", tmp_path_factory.mktemp("loops"), 90, build))

    def groups_at_stops(kernel, build, *arguments):
        program = "loop_shapes" if f"void {kernel}(" in source("loop_shapes") else "stuck_threads"
        gpu, found = SassGpu(image(program, build), kernel, 1, 8, arguments), []
        for steps in (3000, *[1] * 8):
            with contextlib.suppress(Endless):
                gpu.finish(steps)
            for warp in gpu.live:
                warp.is_broken = False
            snapshot = gpu.snapshot()
            found.append(thread_groups(snapshot, LaneLocator(snapshot), True, True))
        return found

    return groups_at_stops


def source(program):
    return (TEST_PROGRAMS / f"{program}.cu").read_text()


def line(mark):
    lines = (enumerate(source(program).splitlines(), 1) for program in ("loop_shapes", "stuck_threads"))
    return next(number for each in lines for number, text in each if text.endswith(f"// {mark}"))


def relocks(stops_):
    """Each stop must have one."""
    found = ([each for group in groups for each in known(group.relocks) or ()] for groups in stops_)
    return {
        (each.thread[0], each.word.offset, each.taken_at[-1].line, tuple(one.value for one in each.assumptions))
        for (each,) in found
    }


PAIRS = ints(*(at for thread in range(8) for at in (thread + 7, thread + 7 + 40 * (thread != 5))))


@pytest.mark.parametrize(
    ("kernel", "build", "arguments", "offset", "mark", "assumptions"),
    [
        ("exchange", OPTIMISED, (ZEROS, 5), 20, "first gate", ()),
        ("exchange", DEBUG, (ZEROS, 5), 20, "first gate", ()),
        ("owned", OPTIMISED, (ZEROS, 5, 4), 20, "owned", ()),
        ("reentered", OPTIMISED, (ZEROS, 5), 0, "outer latch", ()),
        ("reentered", DEBUG, (ZEROS, 5), 0, "outer latch", ()),
        ("loaded", OPTIMISED, (ZEROS, PAIRS), 48, "loaded first", ()),
        ("wide", OPTIMISED, (b"\xff" * 1024,), 40, "wide first", ()),
        ("impatient", OPTIMISED, (ZEROS, 9), 20, "impatient first", ("lock_taken",)),
        ("impatient", DEBUG, (ZEROS, 9), 20, "impatient first", ("lock_taken",)),
        ("lenient", OPTIMISED, (ZEROS,), 20, "lenient first", ("lock_taken",)),
        ("lenient", DEBUG, (ZEROS,), 20, "lenient first", ("lock_taken",)),
        ("scattering", DEBUG, (ZEROS, ints(10, 10)), 20, "scattering first", ("lock_kept",)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_thread_waits_for_its_own_lock(stops, kernel, build, arguments, offset, mark, assumptions):
    assert relocks(stops(kernel, build, *arguments)) == {(5, offset, line(mark), assumptions)}


@both_builds
@pytest.mark.parametrize(
    ("kernel", "words"),
    {
        "others": taken(37),
        "stored": ZEROS,
        "tried": taken(5),
        "probing": taken(5),
        "answered": ZEROS,
        "unequal": ZEROS,
    }.items(),
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_thread_waits_for_a_word_that_it_does_not_hold(stops, build, kernel, words):
    for polling, *_ in stops(kernel, build, words):
        assert [each.thread for each in polling.threads] == [(5, 0, 0)]
        assert not known(polling.relocks)


def test_locks_whose_addresses_are_gone_are_unknown(stops):
    assert all(isinstance(groups[0].relocks, Unavailable) for groups in stops("loaded", DEBUG, ZEROS, PAIRS))


def values(stops_, changes):
    threads = (thread for groups in stops_ for group in groups for thread in group.threads)
    return [{(each.type.value, each.value) for each in thread.values if each.changes is changes} for thread in threads]


@both_builds
def test_floats_are_shown_as_floats(stops, build):
    found = stops("bisect", build, ZEROS, 5)
    assert values(found, changes=False) == [{("float", 22500000)}] * len(found)
    assert all({("float", 22500000), ("float", 22499998)} <= each for each in values(found, changes=True))


def test_an_integer_has_its_sign_and_a_counter_that_decides_nothing_is_left_out(stops):
    cycle, number = set(), -17
    while number not in cycle:
        cycle.add(number)
        number = 3 * number + 1 if number % 2 else number // 2
    ((only,), *_) = found = values(stops("collatz", OPTIMISED, ZEROS, 5), changes=True)
    assert only in {("int32", each) for each in cycle}
    assert all(value < 2 for each in found for _, value in each)


@both_builds
def test_the_halves_of_64_bit_integers_are_joined(stops, build):
    found = stops("striding", build, ZEROS, 4)
    assert values(found, changes=False) == [{("int64", -6 << 32), ("int64", 4)}] * len(found)


@both_builds
def test_an_index_that_is_loaded_anew_counts(stops, build):
    found = stops("chasing", build, ints(*(5 if thread == 5 else -1 for thread in range(8))), ZEROS)
    assert {("int32", 5)} in values(found, changes=True)


@both_builds
def test_the_outer_loops_values_count_within_an_inner_loop(stops, build):
    found = stops("sweeping", build, floats(-2.5, 50), 3)
    assert [("float", -2.5) in each for each in values(found, changes=False)] == [True] * len(found)


def test_an_update_that_is_retried_for_ever_shows_its_nan(stops):
    found = stops("updating", OPTIMISED, floats(math.nan, 50))
    assert {(kind, str(value)) for each in values(found, changes=True) for kind, value in each} == {("float", "nan")}
    assert all(groups[0].relocks == () for groups in found)
