"""Dumps of other drivers, of several devices, and in other wrappings."""

import importlib
import subprocess
import sys

import pytest
import rewriting
from rewriting import BLOCKS, CONTEXTS, DEVICES, GRIDS, LANES, MODULES, SMS, WARPS, Dump
from support import (
    PAGE_COMMANDS,
    all_pages,
    assert_one_sentence,
    cuda_gdb,
    cudainfo,
    debug_dump,
    page,
    pages_of,
    rows,
    tally,
    without,
)

ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
TABLES = (DEVICES, GRIDS, SMS, BLOCKS, WARPS, LANES)
# sizeof each entry of cudacoredump.h, as of the driver that last changed one.
ENTRY_SIZES = {
    346: (72, 104, 8, 24, 32, 48),
    400: (80, 104, 8, 24, 32, 48),
    525: (80, 120, 8, 40, 40, 48),
    555: (80, 120, 40, 40, 40, 48),
    565: (80, 136, 40, 56, 40, 48),
    570: (80, 136, 40, 56, 48, 48),
    575: (88, 136, 40, 56, 64, 56),
    580: (88, 136, 48, 56, 64, 56),
    590: (88, 136, 48, 56, 80, 56),
    615: (88, 136, 48, 56, 80, 64),
}


@pytest.mark.parametrize("driver", ENTRY_SIZES)
@pytest.mark.parametrize("name", ["rank2", "illegal_opt", "cluster_hang"])
def test_every_drivers_entry_sizes(dump, tmp_path, name, driver):
    edited = Dump(dump(name))
    for kind, size in zip(TABLES, ENTRY_SIZES[driver], strict=True):
        edited.resize(kind, size)
    if driver < 565:
        edited.drop(rewriting.METADATA)
    path = edited.save(tmp_path / "d")
    absent = ("clusterDim", "clusterIdx") if driver < 525 else ()
    if driver < 570 and name == "rank2":
        # It holds no shared memory, and so nothing tells the size. See test_occupancy.py.
        absent += ("Theoretical Occupancy", "Occupancy Limiter", "Also Limited By")
        absent += ("Max Blocks per SM", "Allocated Shared Memory")
    original = all_pages(dump(name))
    for title, found in all_pages(path).items():
        assert without(found, *absent) == without(original[title], *absent)
    assert ("clusterDim" in page("grids", path)["unavailable"]) == (driver < 525)


@pytest.mark.parametrize("filler", [b"\0", b"\xab"])
@pytest.mark.parametrize("name", ["waits_opt", "assert"])
def test_entries_larger_than_any_so_far(dump, tmp_path, name, filler):
    edited = Dump(dump(name))
    for kind in (*TABLES, CONTEXTS, MODULES):
        edited.resize(kind, edited.of(kind)[0].entry_size + 44, filler)
    assert all_pages(edited.save(tmp_path / "d")) == all_pages(dump(name))


def test_sections_in_another_order(dump, tmp_path):
    edited = Dump(dump("waits"))
    edited.reverse_sections()
    assert all_pages(edited.save(tmp_path / "d")) == all_pages(dump("waits"))


@pytest.fixture
def three_devices(dump, tmp_path):
    edited = Dump(dump("rank0"))
    edited.add_devices_of(Dump(dump("idle")))
    edited.add_devices_of(Dump(dump("trap")))
    return edited.save(tmp_path / "d")


def test_several_devices(three_devices):
    assert tally(rows("devices", three_devices), "Device", "# Contexts", "# Grids", "# Warps", "Current") == {
        (0, 1, 1, 32, False): 1,
        (1, 2, 0, 0, False): 1,
        (2, 1, 1, 12, True): 1,
    }
    assert tally(rows("warps", three_devices), "Device", "Grid ID", "File") == {
        (0, 1, "ranks.cu"): 32,
        (2, 1, "odd_ends.cu"): 12,
    }
    assert_one_sentence(cudainfo("lanes", "--core", three_devices, "--block", "1"), 2, "--device 0", "--device 2")
    assert tally(rows("lanes", three_devices, "--block", "1", "--device", "2"), "Function") == {"trapping": 32}


@pytest.mark.parametrize("version", [None, "12.9"], ids=["default", "12.9"])
@pytest.mark.parametrize("has_context", [True, False])
def test_several_devices_in_cuda_gdb(three_devices, version, has_context):
    if not has_context:
        edited = Dump(three_devices)
        edited.of(CONTEXTS)[1].data.clear()
        for section in edited.of(MODULES)[1:3]:
            for image in edited.of(rewriting.IMAGE):
                image.type *= edited.sections[image.link] is not section
            section.type = 0
        edited.save(three_devices)
    in_gdb = pages_of(debug_dump(three_devices, *PAGE_COMMANDS, debugger=cuda_gdb(version)))
    assert [row["# Contexts"] for row in in_gdb["devices"]] == [1, 2 * has_context, 1]
    for title, found in all_pages(three_devices).items():
        assert without(in_gdb[title], "SW Preemption") == without(found, "SW Preemption")


def test_a_parent_grid_with_no_warps_left(dump, tmp_path):
    edited = Dump(dump("nested"))
    parent = next(warp for warp in edited.warps() if warp.grid == 2)
    blocks = edited.sections[parent.table.link]
    blocks.data.clear()
    for section in edited.sections:
        if (section.link and edited.sections[section.link].type == 0) or edited.sections[section.link] is blocks:
            section.type = 0
    path = edited.save(tmp_path / "d")
    (in_gdb,) = debug_dump(path, "cudainfo grids --format json")
    for found in (rows("grids", path), in_gdb.rows):
        assert tally(found, "Name", "Parent Grid ID", "# Blocks") == {("child", 2, 3): 1, ("parent", None, 0): 1}


def test_an_exception_whose_warp_has_exited(dump, tmp_path):
    edited = Dump(dump("illegal_opt"))
    next(warp for warp in edited.warps() if (warp.block_x, warp.index) == (5, 1)).remove()
    path = edited.save(tmp_path / "d")
    assert "Warp Illegal Address" in page("warps", path)["notes"][0]
    found = rows("sms", path, "--filter", "Exception != null")
    assert tally(found, "SM", "Status", "Error Line") == {(125, "Exception", 9): 1}


def test_a_stop_just_past_a_trap_that_the_warp_branched_round_is_a_breakpoint(dump, tmp_path):
    edited = Dump(dump("trap"))
    for predicates in edited.of(rewriting.PREDICATES):
        predicates.put("I", 0, 1)
    assert tally(rows("warps", edited.save(tmp_path / "d")), "Status") == {"Breakpoint": 2, "Active": 10}


def test_a_damaged_module_costs_only_what_comes_from_it(dump, tmp_path):
    edited = Dump(dump("rank0"))
    del edited.of(rewriting.IMAGE)[-1].data[100:]
    path = edited.save(tmp_path / "d")
    found = page("warps", path)
    assert [row["PC"] for row in found["rows"]] == [row["PC"] for row in rows("warps", dump("rank0"))]
    assert "damaged" in found["unavailable"]["Function"]
    assert "damaged" in page("functions", path)["notes"][0]


@pytest.mark.parametrize("module", ["gzip", "lzma", ZSTD])
def test_compression_is_told_by_content(dump, tmp_path, module):
    codec = importlib.import_module(module)
    data = dump("trap").read_bytes()
    path = tmp_path / "misleading name.txt"
    path.write_bytes(codec.compress(data[:1000]) + codec.compress(data[1000:]))
    assert rows("warps", path) == rows("warps", dump("trap"))
    path.write_bytes(path.read_bytes()[:-2000])
    assert_one_sentence(cudainfo("warps", "--core", path), 1, "cut off")


def test_a_dump_through_a_pipe(dump):
    command = [sys.executable, "-m", "cudainfo", "warps", "--core", "/dev/stdin"]
    result = subprocess.run(command, input=dump("trap").read_bytes(), capture_output=True, check=True)
    assert result.stdout.endswith(b"12 of 12 rows\n")
