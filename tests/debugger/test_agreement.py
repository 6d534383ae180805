"""On every dump, the reader and the extension agree with the real cuda-gdb. docs/support.md lists the differences."""

import json
import lzma
from collections import defaultdict

import pytest
import rewriting
from support import (
    HELPERS,
    PAGE_COMMANDS,
    ROOT,
    WHOLE_DUMPS,
    all_pages,
    cuda_gdb,
    cudainfo,
    debug_dump,
    pages_of,
    rows,
    without,
)

LANE_COLUMNS = "Device,SM,Slot,Lane,Status,PC,threadIdx,ExceptionCode,File,Line"


@pytest.mark.parametrize("name", WHOLE_DUMPS)
def test_the_reader_agrees_warp_for_warp_and_lane_for_lane(dump, name):
    (listing,) = debug_dump(dump(name), f"source {HELPERS / 'ask_cuda_gdb.py'}")
    theirs = {tuple(key): (facts, lanes) for key, facts, lanes in map(json.loads, listing.out.splitlines())}
    assert bool(theirs) == (name != "idle")

    if name == "cluster_hang":
        # cuda-gdb finds no line for the cluster barrier, which is inlined five deep. This one is nvdisasm's.
        for _, their_lanes in theirs.values():
            for lane in their_lanes:
                lane[5:] = lane[5:] if lane[6] else ["sm_90_rt.hpp", 197]

    lanes = defaultdict(list)
    for lane in rows("lanes", dump(name), "--all", "--columns", LANE_COLUMNS, "--filter", "PC != null"):
        rest = [lane[column] for column in ("PC", "threadIdx", "Exception Code", "File", "Line")]
        lanes[lane["Device"], lane["SM"], lane["Slot"]].append([lane["Lane"], lane["Status"] != "Inactive", *rest])
    warps = rows("warps", dump(name))
    assert sorted((warp["Device"], warp["SM"], warp["Slot"]) for warp in warps) == sorted(theirs)
    for warp in warps:
        key = warp["Device"], warp["SM"], warp["Slot"]
        facts, their_lanes = theirs[key]
        # cuda-gdb knows no trap, and so no address for one.
        error_pc = None if warp["Exception"] == "Trap" else warp["Error PC"]
        assert [warp["Grid ID"], warp["blockIdx"], warp["PC"], error_pc, warp["Broken"]] == facts
        assert lanes[key] == their_lanes
        assert warp["Valid Mask"] == sum(1 << lane[0] for lane in their_lanes)
        assert warp["Active Mask"] == sum(lane[1] << lane[0] for lane in their_lanes)
        assert [warp["threadIdx"], warp["File"], warp["Line"]] == next([t[3], *t[5:]] for t in their_lanes if t[1])


@pytest.mark.parametrize("version", [None, "12.9"], ids=["default", "12.9"])
@pytest.mark.parametrize("name", WHOLE_DUMPS)
def test_the_extension_prints_the_same_pages_without_the_reader(dump, name, version):
    no_reader = (
        "python import cudainfo.dump.source as s; del s.DumpSource.warps, s.DumpSource.grids, s.DumpSource.modules"
    )
    in_gdb = pages_of(debug_dump(dump(name), no_reader, *PAGE_COMMANDS, debugger=cuda_gdb(version))[1:])
    differences = []
    if version == "12.9":
        assert {row["SW Preemption"] for row in in_gdb["contexts"]} == {False}
        differences.append("SW Preemption")
        # Without the lanes' convergence state, those at a BSYNC are only probably waiting.
        for row in (*in_gdb["warps"], *in_gdb["lanes"]):
            if row["Waiting On"] == "warp (probably)":
                row.update({column: None for column in row if column.startswith("Wait")})
    for title, found in all_pages(dump(name)).items():
        assert without(in_gdb[title], *differences) == without(found, *differences), title


def test_exceptions_are_named_as_cuda_gdb_names_them(dump, tmp_path):
    codes = [*range(4, 11), 12, 14, *range(17, 36), 99]
    edited = rewriting.Dump(dump("illegal_opt"))
    lanes = next(warp.lanes for warp in edited.warps() if (warp.block_x, warp.index) == (5, 1))
    for offset, code in zip(lanes.offsets(), codes, strict=False):
        lanes.put("I", offset + 32, code)
    path = edited.save(tmp_path / "d")
    names = "python [print(r['exception']) for r in gdb.execute_mi('-cuda-info-lanes')['InfoCudaLanesTable']]"
    (theirs,) = debug_dump(path, names, debugger=cuda_gdb("13.1"))
    assert [row["Exception"] for row in rows("lanes", path)] == theirs.out.splitlines()


@pytest.mark.parametrize("name", ["shuffle_vote_debug", "shuffle_staggered", "newton_nan", "stuck_exchange"])
def test_the_extension_finds_the_same_deadlocks_values_and_locks(tmp_path, name):
    def findings(summary):
        relocks = [(each["block"], each["thread"]) for group in summary["groups"] for each in group["relocks"]]
        return [each["who"] for each in summary["deadlocks"]], [each["threads"] for each in summary["groups"]], relocks

    (path := tmp_path / "d").write_bytes(lzma.decompress((ROOT / f"samples/hangs/{name}.nvcudmp.xz").read_bytes()))
    no_reader = "python import cudainfo.dump.source as s; del s.DumpSource.warps, s.DumpSource.released_lanes"
    _, in_gdb = debug_dump(path, no_reader, "cudainfo summary --format json")
    assert findings(in_gdb.json) == findings(cudainfo("summary", path, "--format", "json").json)
