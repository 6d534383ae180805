"""Files of the formats that no release in releases/ wrote."""

from support import RECORD_OF_FORMAT_2 as RECORD
from support import ROOT, cudainfo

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
