"""Files of the formats that no release in releases/ wrote."""

from support import RECORD_OF_FORMAT_2 as RECORD
from support import ROOT, cudainfo

from cudainfo.race.replay_files import load
from cudainfo.recorder.reading import read_record

DUMP = ROOT / "samples/crashes/graph_stale.nvcudmp.xz"


def test_a_record_of_format_2_opens_whole():
    summary = cudainfo("summary", DUMP, "--record", RECORD, "--format", "json").json
    stacks = (summary["faults"][0][f"{key}_from"] for key in ("allocated", "captured", "freed", "launched"))
    assert [stack[-1]["location"] for stack in stacks] == [f"train.py:{line}" for line in (8, 9, 10, 11)]
    assert [(wait["address"], wait["comparison"]) for wait in summary["stream_waits"]] == [(0x2000, "equal")]
    rows = cudainfo("collectives", "--record", RECORD, "--format", "json").rows
    assert [(row["Operation"], row["# Ranks"], row["Elements"], row["Peer"]) for row in rows] == [
        ("all-reduce", 4, 65536, None),
        ("all-gather", 2, 8, None),
        ("send", 4, 8, 3),
    ]


def test_a_race_of_format_1_opens_whole():
    invocation, digest, reproducer = load(str(ROOT / "tests/compatibility/formats/format-1.race.json"))
    assert (invocation, digest) == ((("/src/orders", "1", "two words"), "/src", "/src/input.txt"), "f00d" * 16)
    assert (reproducer[:3], reproducer.trial.is_staged) == (("_Z5totalPi", 2, "c0de" * 16), True)
    assert [(each.warp, each.point, each.lane, each.visit, each.helpers) for each in reproducer.trial.holds] == [
        (((2, 1, 0), 3), ("_Z5totalPi", 0x90), 31, 4, (((2, 1, 0), 0),)),
        (((0, 0, 0), 0), ("_Z3addPii", 0x40), None, 1, ()),
    ]


def test_a_record_of_format_3_opens_whole():
    path = ROOT / "tests/compatibility/formats/format-3.record"
    (launch,) = cudainfo("summary", path, "--format", "json").json["launches"][1:2]
    assert (launch["kernel"], launch["grid"], launch["arguments"][1]["value"]) == ("scatter", [4, 1, 1], 1 << 36)
    assert read_record(str(path)).dump_began


def test_a_record_with_the_additions_to_format_3_opens_whole():
    record = read_record(str(ROOT / "tests/compatibility/formats/format-3-extended.record"))
    assert [each.may_use_pageable_memory for each in record.devices] == [False, True]
    assert [(each.address, each.size) for each in record.reservations] == [(1 << 40, 1 << 22)]
    assert [each.is_cooperative for each in record.captures] == [True, False]
    assert [(each.is_cooperative, each.is_after_driver_work) for each in record.calls] == [(True, False), (False, True)]
    assert ([order.is_inside_nccl for order in record.stream_orders[3:5]], record.nccl.has_gaps) == (
        [True, False],
        True,
    )


def test_a_record_of_format_4_opens_whole():
    record = read_record(str(ROOT / "tests/compatibility/formats/format-4.record"))
    assert [(each.type, each.shape, each.strides, each.size, each.block_size) for each in record.tensors] == [
        ("int64", (10, 256), None, 20480, 20480),
        ("bfloat16", (3, 5), (1, 3), 30, 512),
        (None, None, None, 1024, 1024),
    ]
    freed, (passed,) = record.tensors[1], record.captures[0].passed
    assert [record.stacks.sites_of(stack)[0].line for stack in (freed.life.made_from, freed.life.ended_from)] == [3, 6]
    assert freed.life.made < passed.captured < freed.life.ended
    assert passed.arguments[:8] == freed.address.to_bytes(8, "little")
