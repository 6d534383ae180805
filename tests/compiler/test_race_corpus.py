"""The race search on the labelled kernels, compiled for real and run on the model GPU."""

import re
from functools import cache
from random import Random

import pytest
from model_races import LABELLED, ModelDebuggee, image_of, labels, marked, runner_of, search_kernel, stopped_launch

from cudainfo.errors import Unavailable
from cudainfo.race import agent, planning
from cudainfo.race.findings import HoldPoint, Trial
from cudainfo.race.search import ONLY_UNLIKELY, attempt
from cudainfo.race.sites import Conflict

FAMILIES = sorted(set(re.findall(r"\{TWINS\(([a-z]+)", (LABELLED / "main.cu").read_text())))
# A missing fence leaves no moment at which both threads stand before the word. The other discards what it read.
MISSED = {"last_block_fence_racy", "width_flags_racy"}
# These race between lanes in step, which is allowed if the shared memory is volatile.
MISSED_WITHOUT_LINES = {"reduce_warp_tail_racy", "transpose_warp_racy", "histogram_per_warp_racy"}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    return labels(folder), cache(lambda flags: image_of(LABELLED / "main.cu", folder, flags))


def of_family(corpus, family, racy):
    found = [each for each in corpus[0] if each["name"].startswith(family) and each["racy"] == racy]
    assert found
    return found


@pytest.mark.parametrize("flags", ["-O3 -lineinfo", "-O3", "-G"])
@pytest.mark.parametrize("family", FAMILIES)
def test_races_are_found_on_their_lines_and_can_be_repeated(corpus, family, flags):
    for label in of_family(corpus, family, racy=True):
        name = label["name"]
        found = search_kernel(corpus[1](flags), name, label["grid"], label["block"])
        assert bool(found.races) != (name in MISSED or (flags == "-O3" and name in MISSED_WITHOUT_LINES)), name
        assert (found.kernel.why_ended in (None, ONLY_UNLIKELY), found.findings.run_errors) == (True, [])
        assert len(found.races) <= 8, name
        if found.races:
            assert label["memory"] in {race.target.space.value for race in found.races}, name
        for race in found.races:
            assert flags == "-O3" or all(map(marked, race.lines)), (name, race.lines)
            for _ in range(10 if flags == "-O3 -lineinfo" else 1):
                assert not isinstance(
                    agent.repeat(ModelDebuggee(found.runner), found.kernel.reproducer(race)), Unavailable
                )


@pytest.mark.parametrize("flags", ["-O3 -lineinfo", "-O3", "-G"])
@pytest.mark.parametrize("family", FAMILIES)
def test_correct_twins_have_none(corpus, family, flags):
    for label in of_family(corpus, family, racy=False):
        found = search_kernel(corpus[1](flags), label["name"], label["grid"], label["block"])
        assert (found.races, found.kernel.why_ended in (None, ONLY_UNLIKELY)) == ([], True), label["name"]
        assert found.kernel.plan.reached


@pytest.mark.parametrize("family", FAMILIES)
def test_no_choice_of_warps_and_accesses_shows_a_race_in_a_correct_twin(corpus, family):
    """However wrong the forecast is, only what the registers show is reported."""
    random, both_held = Random(family), 0
    for label in of_family(corpus, family, racy=False):
        runner, waiting = runner_of(corpus[1]("-O3 -lineinfo"), label["name"], label["grid"], label["block"]), None
        for _ in range(12):
            launch = stopped_launch(runner, label["name"])
            waiting = planning.plan(launch, 0).waiting if waiting is None else waiting
            planning.note_waiting(launch, waiting)
            warps = tuple(launch.warps())
            rivals = random.sample(warps[: random.choice((2, 4, None))], 2)
            holds = (HoldPoint(*warp, random.choice(list(launch.pcs)), None, 1, warps) for warp in rivals)
            held, races = attempt(launch, Trial(tuple(holds)), launch.controller.clock() + 5, {})
            assert [race for race in races if race.conflict is Conflict.RACE] == []
            both_held += len(held) == 2
    assert both_held
