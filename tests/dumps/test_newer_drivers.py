"""Real dumps, rewritten as NVIDIA's headers say that newer drivers and GPUs write them."""

import gzip
import shutil
from dataclasses import replace

import pytest
from rewriting import BLOCKS, GRIDS, LANES, METADATA, SMS, WARPS, Dump
from support import all_pages, cuda_gdb, cudainfo, debug_dump, page, rows, tally

from cudainfo.analysis.faults import clusters
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.waits.graph import clusters_of
from cudainfo.diagnosis.crash.replays import Budget, Replayer
from cudainfo.dump import DumpSource
from cudainfo.dump.files import is_complete
from cudainfo.freeze.tasks import barrier_group_of


@pytest.mark.parametrize(("cuda", "reserved"), [((13, 4), 0), ((13, 4), 2), ((14, 0), 77), ((0, 0), 0)])
def test_the_reserved_parent_field_is_not_read(dump, tmp_path, cuda, reserved):
    edited = Dump(dump("nested"))
    edited.set_driver(580, cuda)
    edited.of(GRIDS)[0].put("q", 40, reserved)
    found = page("grids", edited.save(tmp_path / "d"))
    assert tally(found["rows"], "Name", "Parent Grid ID") == {("child", None): 1, ("parent", None): 1}
    assert "CUDA 13.4" in found["unavailable"]["Parent Grid ID"]


def test_an_older_cuda_gdb_does_not_take_a_reserved_parent_for_none(dump, tmp_path):
    edited = Dump(dump("nested"))
    edited.set_driver(580, (13, 4))
    edited.of(GRIDS)[0].put("q", 40, 0)
    (in_gdb,) = debug_dump(edited.save(tmp_path / "d"), "cudainfo grids --format json")
    assert "CUDA 13.4" in in_gdb.json["unavailable"]["Parent Grid ID"]


def test_exception_36(dump, tmp_path):
    edited = Dump(dump("misaligned"))
    for kind, field in ((LANES, 32), (SMS, 8)):
        for table in edited.of(kind):
            for at in table.offsets():
                table.put("I", at + field, 36 if table.get("I", at + field) else 0)
    path = edited.save(tmp_path / "d")
    assert {row["Exception"] for row in rows("warps", path)} - {None} == {"Warp TMA Syscall Error"}
    assert "a TMA copy" in cudainfo("summary", path).out


@pytest.fixture
def mixed_clusters(dump, tmp_path):
    """Block 3 is in the regular cluster 1, of blocks 2 and 3. Block 6 is in the preferred cluster 1, of 4 to 7."""
    edited = Dump(dump("cluster_hang"))
    edited.of(GRIDS)[0].put("I", 72, 8)
    edited.of(GRIDS)[0].put("I", 120, 4)
    edited.set_cluster(2, new_x=6, index_x=1, dim_x=4)
    return edited.save(tmp_path / "d")


def test_each_block_has_its_own_cluster_size(mixed_clusters):
    blocks = Snapshot(DumpSource(mixed_clusters)).blocks
    assert [[x for x, _, _ in clusters.members(block)] for block in blocks] == [[2, 3], [4, 5, 6, 7]]
    assert len({barrier_group_of(block.warps[0].raw) for block in blocks}) == 2


def test_clusters_with_one_index_do_not_wait_for_each_other(mixed_clusters):
    (grid,) = Snapshot(DumpSource(mixed_clusters)).grids
    assert [[block.idx[0] for block in blocks] for blocks in clusters_of(grid).values()] == [[3], [6]]


def test_a_replay_takes_a_blocks_rank_in_its_own_cluster(mixed_clusters):
    gpu = Snapshot(DumpSource(mixed_clusters))
    launch = Replayer.at(gpu, gpu.grids[0], gpu.warps[0].raw.pc, Budget()).launch
    assert [launch.special("SR_CgaCtaId", block.idx, 0).lanes for block in gpu.blocks] == [1, 2]


def test_each_block_has_its_own_cluster_size_in_cuda_gdb(mixed_clusters):
    keys = "python from cudainfo.debugger.state.stops import Stops; "
    keys += "print([block.cluster_key for block in Stops().snapshot().blocks])"
    found, grids = debug_dump(mixed_clusters, keys, "cudainfo grids --format json")
    assert found.out == "[((1, 0, 0), (2, 1, 1)), ((1, 0, 0), (4, 1, 1))]\n"
    assert grids.rows[0]["clusterDim"] == rows("grids", mixed_clusters)[0]["clusterDim"] == [2, 1, 1]


def test_before_driver_565_a_block_has_its_grids_cluster_size(dump, tmp_path):
    edited = Dump(dump("cluster_hang"))
    edited.resize(BLOCKS, 40)
    assert {block.cluster_dim for block in Snapshot(DumpSource(edited.save(tmp_path / "d"))).blocks} == {(2, 1, 1)}


def test_a_huge_cluster_is_damage(dump, tmp_path):
    edited = Dump(dump("cluster_hang"))
    edited.set_cluster(2, new_x=2, index_x=1, dim_x=1 << 30)
    assert "block (2,0,0)" in page("warps", edited.save(tmp_path / "d"))["notes"][0]


@pytest.mark.parametrize(("scope", "waiting_on"), [(3, "block barrier 0"), (0, None), (5, "grid barrier")])
def test_barrier_scopes_count_in_cuda_gdb_too(dump, tmp_path, scope, waiting_on):
    edited = Dump(dump("waits"))
    edited.resize(WARPS, 80)
    edited.set_driver(590, (13, 1))
    for warp in edited.warps():
        warp.table.put("I", warp.offset + 64, scope if warp.index < 3 else 0)
    path = edited.save(tmp_path / "d")
    (in_gdb,) = debug_dump(path, "cudainfo warps --format json")
    assert in_gdb.rows == rows("warps", path)
    skipped = [row["Waiting On"] for row in in_gdb.rows if row["Kernel"] == "skipped" and row["Warp Index"] < 3]
    assert skipped == [waiting_on] * 3


@pytest.mark.parametrize(
    ("version", "driver", "scope", "waiting_on"),
    [
        ("13.1", 590, 3, "block barrier 0"),
        ("13.1", 590, 0, None),
        ("13.1", 590, 2, "warp group barrier"),
        ("13.1", 580, 0, "block barrier 0 (probably)"),
        ("12.9", 590, 0, "block barrier 0 (probably)"),
    ],
)
def test_cuda_gdb_is_asked_for_the_scope_as_in_a_live_program(dump, tmp_path, version, driver, scope, waiting_on):
    edited = Dump(dump("waits"))
    edited.resize(WARPS, 80)
    for warp in edited.warps():
        warp.table.put("I", warp.offset + 64, scope)
    # The dump says that it is of driver 580, so its scopes are not read from the file.
    path, library = edited.save(tmp_path / "d"), tmp_path / f"libcuda.so.{driver}.48.01"
    shutil.copy(shutil.which("true"), library)
    (tmp_path / "libcuda.so.1").symlink_to(library)
    warps = "cudainfo warps --format json --filter 'Kernel == \"skipped\" && WarpIndex < 3'"
    _, found = debug_dump(path, f"add-symbol-file {tmp_path}/libcuda.so.1", warps, debugger=cuda_gdb(version))
    assert [row["Waiting On"] for row in found.rows] == [waiting_on] * 3


def test_new_flags_and_sections_change_nothing(dump, tmp_path):
    edited = Dump(dump("rank2"))
    metadata = edited.of(METADATA)[0]
    metadata.put("I", 24, metadata.get("I", 24) | 1 << 8)
    for number in (23, 24, 25):
        edited.sections += [replace(table, type=0x80000000 + number) for table in edited.of(WARPS)]
    assert all_pages(edited.save(tmp_path / "d")) == all_pages(dump("rank2"))
    assert "skip_tensor_memory" in cudainfo("doctor", "--core", tmp_path / "d").out


def test_a_compressed_dump_is_complete_only_once_it_is_whole_and_closed(dump, tmp_path):
    path, data = tmp_path / "d.gz", dump("trap").read_bytes()
    for partial in (b"", gzip.compress(data)[:-4], gzip.compress(data[:-64])):
        path.write_bytes(partial)
        assert not is_complete(path)
    with path.open("wb", buffering=0) as file:
        file.write(gzip.compress(data))
        assert not is_complete(path)
    assert is_complete(path)
