"""Which launches are shown as queued. The dump has grid 1, poll, and grid 3, sample, resident."""

import pytest
from support import page, rows, tally

from cudainfo.api.sources import open_dump
from cudainfo.model.recorded import LEGACY_STREAM, Action, Overwritten


def test_the_queued_grid_of_resources(dump):
    found = page("grids", dump("recorded"))
    poll, sample, queued = found["rows"]
    assert tally([queued], "Grid ID", "Name", "Status", "# Blocks", "gridDim") == {
        (2, "queued", "Queued", 0, (1, 1, 1)): 1
    }
    assert poll["Stream"] == queued["Stream"] != sample["Stream"]
    assert not any("queued" in note for note in found["notes"])


@pytest.mark.parametrize(
    ("name", "queued", "has_doubt"),
    [
        ("recorded_kinds", {("behind", (5, 1, 1)): 1}, False),
        # Six are behind the one that hangs, but a kernel of the driver's own has taken an id.
        ("recorded_repeats", {("step", (1, 1, 1)): 5}, True),
        # A graph runs the kernel that was launched plainly before, and another launch was only captured.
        ("recorded_graph", {("behind", (3, 1, 1)): 1}, True),
    ],
)
def test_real_programs(dump, name, queued, has_doubt):
    assert tally(rows("grids", dump(name), "--filter", 'Status == "Queued"'), "Name", "gridDim") == queued
    assert any("may be queued" in note for note in page("grids", dump(name))["notes"]) == has_doubt


@pytest.fixture
def queued(dump):
    """Takes calls as NAME:STREAM with changes, and gives the positions of those that are queued, from 1 on."""
    gpu = open_dump(str(dump("recorded")))
    record = gpu.recorded.record
    poll, other, sample = record.calls[-3:]
    kinds = {"poll": poll, "other": other, "sample": sample, "graph": other._replace(action=Action.GRAPH, kernel=None)}
    kinds |= {"wait": other._replace(action=Action.STREAM_SYNC), "wait_all": other._replace(action=Action.CONTEXT_SYNC)}

    def run(*typed, first=1, **fields):
        calls = []
        for number, each in enumerate(typed, first):
            text, changes = each if isinstance(each, tuple) else (each, {})
            name, stream = text.split(":")
            plain = {"number": number, "returned": number, "min_grid_id": 1, "stream": int(stream), "is_blocking": True}
            calls.append(kinds[name]._replace(**plain | changes))
        found = gpu.with_record(lambda: record._replace(calls=calls, **fields)).recorded.queues.queued
        return [grid.launch.number - first + 1 for grid in found]

    return run


def test_only_what_is_behind_a_resident_grid_in_its_stream(queued):
    assert queued("other:5", "poll:5", "other:5", "other:6", "other:5") == [3, 5]


def test_the_legacy_stream_takes_turns_with_blocking_ones(queued):
    assert queued("poll:5", f"other:{LEGACY_STREAM}") == [2]
    assert queued(f"poll:{LEGACY_STREAM}", "other:5", ("other:6", {"is_blocking": False})) == [2]


def test_a_grid_that_fits_several_launches_may_be_the_last(queued):
    assert queued("poll:5", "other:5", "poll:5", "other:5") == [4]
    assert queued("poll:5", "other:5", ("poll:5", {"min_grid_id": 3}), "other:5") == [2, 3, 4]
    assert queued("poll:5", "other:5", "poll:6", "other:6") == []
    assert queued("poll:5", "other:5", "graph:6") == []


def test_a_graph_is_not_taken_to_run_a_kernel_that_the_program_never_named(queued):
    assert queued("graph:5", "other:5") == [2]
    assert queued("graph:5", "other:5", kernels=set()) == []


def test_a_wait_that_has_ended_rules_launches_out(queued):
    assert queued("poll:5", "other:5", "poll:6", "other:6", "wait:5") == [4]
    assert queued("poll:5", "wait_all:0", "poll:6", "other:6", "other:5") == [4]
    assert queued("poll:5", "poll:6", "other:6", ("wait:5", {"time": 1 << 62})) == []


def test_ids_follow_the_order_of_launches(queued):
    assert queued("sample:5", "other:5", "poll:6", "sample:7", "other:7") == [5]


def test_launches_of_two_threads_at_once_have_no_order(queued):
    assert queued(("poll:5", {"returned": 2}), "other:5", "other:5") == [3]
    assert queued("poll:5", "other:5", ("poll:5", {"returned": None})) == []


def test_a_launch_that_may_overlap_may_have_run(queued):
    early = ("other:5", {"may_overlap": True})
    assert queued("poll:5", early, "other:5", early) == [3, 4]


def test_a_launch_after_the_dump_is_not_queued(queued):
    assert queued("poll:5", ("other:5", {"time": 1 << 62})) == []


def test_an_overwritten_launch_in_another_stream_could_be_the_resident_one(queued, dump):
    name = open_dump(str(dump("recorded"))).recorded.record.calls[-3].kernel
    assert queued("poll:5", "other:5", first=9000, overwritten=[Overwritten(name, 5), Overwritten("x", 6)]) == [2]
    assert queued("poll:5", "other:5", first=9000, overwritten=[Overwritten(name, 6)]) == []
    assert queued("poll:5", "other:5", first=9000, overwritten=[Overwritten(None, None)]) == []
    assert queued("wait_all:0", "poll:5", "other:5", first=9000, overwritten=[Overwritten(name, None)]) == [3]
