"""Finding values in a live program."""

import numpy
import pytest
from live import DEBUG, build, session
from support import tally

pytestmark = pytest.mark.gpu
AT_THE_END = ("break values.cu:20", "run", "delete", "cuda block 2 thread 69")


def asked(*commands):
    steps = [(at, f"cudainfo {command}") for at, command in enumerate(commands)]
    return list(session(build("values", DEBUG), "auto", *AT_THE_END, *steps, timeout=90).values())


def test_focus_freeze_and_thaw_go_by_a_value():
    _, focus, _, frozen, _, thawed = asked(
        "focus --block 2 --thread 0",
        "focus --eval e --filter isnan(e) && FlatBlockIdx == 2",
        "freeze --eval e --filter isnan(e) && FlatBlockIdx == 2",
        "freeze --list --format json",
        "thaw --eval at --filter at == 330 && FlatBlockIdx == 2",
        "freeze --list --format json",
    )
    assert "block (2,0,0), thread (69,0,0)" in focus.out
    assert tally(frozen.rows, "FlatBlockIdx", "Warp Index") == {(2, 2): 1}
    assert thawed.rows == []


def test_arrays_in_every_space():
    expected = {
        "weights": [1, 2, 3, 4],
        "totals": [1, 2, 3, 4, 5, 6],
        "corners": [1, 2, 3, 4, 5, 6, 7, 8],
        "own": [69, 138, 207],
        "sums": list(range(128)),
        "dynamic --count 3": [0, -1, -2],
        "brain + 256 --count 128": list(range(128)),
        "tiny + 256 --count 16": list(range(16)),
    }
    outputs = asked(*(f"memory {words} --format json" for words in expected))
    assert {words: [row["Value"] for row in out.rows] for words, out in zip(expected, outputs, strict=True)} == expected


def test_statistics_a_filter_a_saved_file_and_a_bare_watch(tmp_path):
    stats, _, watch, filtered = asked(
        "memory out --stats --format json",
        f"memory out --output {tmp_path}/a.npy",
        "watch --format json",
        "memory out --filter isnan(Value) --format json",
    )
    assert [row["Index"] for row in filtered.rows] == [325]
    found = {row["Statistic"]: (row["Count"], row["Index"]) for row in stats.rows}
    assert (found["values"], found["nan"]) == ((2 << 20, None), (1, 325))
    assert numpy.flatnonzero(numpy.isnan(numpy.load(tmp_path / "a.npy"))).tolist() == [325]
    assert [(row["t"], row["at"]) for row in watch.rows if row["e"] == "nan"] == [(69, 325)]
