"""Occupancy, against the toolkit's cuda_occupancy.h and the runtime's own figures for real launches."""

import itertools
import random
import re
import subprocess

import pytest
import rewriting
from compiling import compile_cubin, known_to_nvcc
from rewriting import DEVICES, GRIDS, IMAGE, WARPS, Dump
from support import TEST_PROGRAMS, cudainfo, debug_dump, page, rows, tally

from cudainfo.analysis.occupancy.sm_limits import ARCHITECTURES, LIMITERS, Needs, block_limits
from cudainfo.cubin import properties
from cudainfo.cubin.image import Cubin

CEILING = ("Max Blocks per SM", "Theoretical Occupancy", "Occupancy Limiter", "Also Limited By")
USE = ("Resident Occupancy", "Lanes in Use")
ALLOCATED = ("Allocated Registers", "Allocated Shared Memory")
NO_LIMIT = 2**31 - 1


def cells(row, columns):
    return tuple(row[column] for column in columns)


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    known_to_nvcc()
    program = tmp_path_factory.mktemp("oracle") / "oracle"
    subprocess.run(["nvcc", "-x", "c++", "-o", program, TEST_PROGRAMS / "occupancy_oracle.cu"], check=True)
    return program


def toolkit_version():
    text = subprocess.run(["nvcc", "--version"], capture_output=True, text=True, check=True).stdout
    return tuple(map(int, re.search(r"release (\d+)\.(\d+)", text).groups()))


def launches(largest_shared):
    """Threads, registers, shared bytes, barriers and virtual resources: every step of each, then mixtures."""
    yield from ((32 * warps, count, 0, 1, 0) for warps, count in itertools.product(range(1, 33), range(1, 256, 3)))
    yield from ((64, 32, size + odd, 0, 0) for size in range(0, largest_shared, 128) for odd in (0, 1))
    pick = random.Random(0)
    for _ in range(2000):
        shared = pick.randint(0, largest_shared) >> pick.randint(0, 8)
        yield pick.randint(1, 1024), pick.randint(1, 255), shared, pick.randint(0, 16), pick.choice((0, 0, 48, 128))


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_each_limit_is_the_toolkits(oracle, name):
    sm, (major, minor) = ARCHITECTURES[name], divmod(int(name[3:]), 10)
    if name == "sm_107" and "sm_107" not in known_to_nvcc():
        pytest.skip("NOT TESTED: this toolkit is older than sm_107")
    if name == "sm_103" and toolkit_version() < (13, 3):
        sm = sm._replace(barriers=64)  # CUDA 13.3 corrected the header.
    # The oracle takes the largest carve-out.
    sm = sm._replace(shared_memory=sm.oversized_shared_memory or sm.shared_memory)
    slots = 32 if name in ("sm_75", "sm_107") else 64 if name in ("sm_80", "sm_90", "sm_100", "sm_103") else 48
    cases = list(launches(sm.shared_memory - sm.reserved_shared_memory))
    questions = "".join(" ".join(map(str, (major, minor, slots, *case))) + "\n" for case in cases)
    answers = subprocess.run([oracle], input=questions, capture_output=True, text=True, check=True).stdout
    for case, answer in zip(cases, answers.splitlines(), strict=True):
        threads, registers, shared, *others = case
        blocks, *each = map(int, answer.split())
        ours = block_limits(sm, slots, Needs(-(-threads // 32), registers, shared + sm.reserved_shared_memory, *others))
        assert ours == {limiter: n for limiter, n in zip(LIMITERS, each, strict=True) if n != NO_LIMIT}, case
        assert min(ours.values()) == blocks, case


@pytest.mark.parametrize(
    ("name", "kilobytes", "barriers", "resident", "limiter", "blocks"),
    [
        ("sm_100", 1, 4, 1, "barriers", 16),
        ("sm_103", 1, 4, 1, "barriers", 8),
        ("sm_107", 1, 4, 1, "barriers", 4),
        ("sm_107", 1, 0, 1, "blocks", 16),
        ("sm_107", 100, 0, 2, "shared memory", 2),
        ("sm_107", 100, 0, 3, "shared memory", 3),
        ("sm_107", 300, 0, 1, "shared memory", 1),
    ],
)
def test_the_limits_of_newer_toolkits(name, kilobytes, barriers, resident, limiter, blocks):
    limits = block_limits(ARCHITECTURES[name], 32, Needs(1, 16, kilobytes << 10, barriers, 0), resident)
    assert min(limits.items(), key=lambda item: item[1]) == (limiter, blocks)


@pytest.mark.parametrize(
    ("name", "ceiling", "use", "allocated"),
    [
        ("occupancy0", (32, 50, "blocks", None), (50, 25), (16, 1024)),
        ("occupancy1", (6, 37.5, "registers", None), (37.5, 100), (80, 1024)),
        ("occupancy3", (8, 100, "warps", None), (0.95, 100), (16, 1024)),
        # Its warps hold 184 or 24 registers, and all of its shared memory is dynamic.
        ("gemm", (1, 18.75, "registers", "shared memory"), (14.84, 100), (168, 189696)),
        # Compiled with 24 registers, and launched with 32.
        ("embedding", (32, 100, "warps", None), (0.01, 100), (32, 1024)),
        # 96 of each block's 128 lanes hold a thread, and its 400 bytes follow the driver's 1,024.
        ("breakpoint", (16, 100, "warps", None), (1.89, 75), (32, 1536)),
    ],
)
def test_real_launches(dump, name, ceiling, use, allocated):
    found = page("grids", dump(name))
    (grid,) = found["rows"]
    assert (cells(grid, CEILING), cells(grid, USE), cells(grid, ALLOCATED)) == (ceiling, use, allocated)
    assert any("snapshot" in note for note in found["notes"])
    assert any("clusters" in note for note in found["notes"]) == (name == "gemm")


def test_each_sm_has_its_own(dump):
    found = rows("sms", dump("occupancy3"))
    assert tally(found, "Theoretical Occupancy", "Occupancy Limiter", *USE) == {
        (100, "warps", 12.5, 100): 10,
        (None, None, 0, None): 122,
    }
    assert page("sms", dump("occupancy3"), "--filter", "ResidentOccupancy > 12.4")["matched"] == 10


def edited(dump, tmp_path, name, **fields):
    """With the same value in every warp's or grid's entry."""
    places = {"shared": (WARPS, 40), "registers": (GRIDS, 68), "slots": (DEVICES, 40)}
    file = Dump(dump(name))
    for field, value in fields.items():
        kind, offset = places[field]
        for table in file.of(kind):
            for entry in table.offsets():
                table.put("I", entry + offset, value)
    return file.save(tmp_path / "d")


def test_dynamic_shared_memory_counts(dump, tmp_path):
    (grid,) = rows("grids", edited(dump, tmp_path, "hang", shared=41088))
    assert cells(grid, CEILING) == (5, 31.25, "shared memory", None)


def test_barriers_count(dump, tmp_path):
    file = Dump(dump("rank0"))
    for image in file.of(IMAGE):
        image.data = image.data.replace(b"\x02\x4c\x01\x00", b"\x02\x4c\x10\x00")
    (grid,) = rows("grids", file.save(tmp_path / "d"))
    assert cells(grid, CEILING) == (4, 50, "barriers", None)


def test_an_sm_shared_by_unlike_grids_has_no_one_limit(dump, tmp_path):
    file = Dump(dump("nested"))
    # A block of the child grid moves in with the parent.
    tables = [table for table in file.of(rewriting.BLOCKS) if table.data]
    parent = next(table for table in tables if table.get("q", 0) == 2)
    child = next(table for table in tables if table.get("q", 0) == -5)
    warps = next(table for table in file.of(WARPS) if file.sections[table.link] is child)
    warps.link, warps.info = next(n for n, table in enumerate(file.sections) if table is parent), 1
    for offset in warps.offsets():
        warps.put("I", offset + 8, warps.get("I", offset + 8) + 8)
    parent.data, child.data = parent.data + child.data, bytearray()
    found = page("sms", file.save(tmp_path / "d"), "--filter", "NumBlocks == 2")
    assert tally(found["rows"], "Theoretical Occupancy", *USE) == {(None, 4.69, 83.33): 1}
    assert "grids that differ" in found["unavailable"]["Theoretical Occupancy"]


def of_driver_565(dump, tmp_path, name):
    file = Dump(dump(name))
    file.resize(WARPS, 40)
    return file.save(tmp_path / "d")


def test_an_older_drivers_dump_needs_its_shared_memory(dump, tmp_path):
    assert rows("grids", of_driver_565(dump, tmp_path, "breakpoint_opt")) == rows("grids", dump("breakpoint_opt"))
    path = of_driver_565(dump, tmp_path, "rank0")
    (in_gdb,) = debug_dump(path, "cudainfo grids --format json")
    for found in (page("grids", path), in_gdb.json):
        assert cells(found["rows"][0], (*CEILING, *ALLOCATED, *USE)) == (None, None, None, None, 16, None, 0.38, 100)
        assert "before 570" in found["unavailable"]["Theoretical Occupancy"]


def test_a_full_sm_proves_the_limit_without_the_size_of_shared_memory(dump, tmp_path):
    # 64 warp slots hold 8 of its blocks, and 8 slots the one that each SM has.
    file = Dump(edited(dump, tmp_path, "rank0", slots=8))
    file.resize(WARPS, 40)
    (grid,) = rows("grids", file.save(tmp_path / "d"))
    assert cells(grid, (*CEILING, *ALLOCATED)) == (1, 100, "warps", None, 16, None)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [({"registers": 2**32 - 1}, "more of the grid's blocks than"), ({"slots": 0}, "nothing describes the warp slots")],
)
def test_figures_that_cannot_be_give_no_answer(dump, tmp_path, fields, reason):
    path = edited(dump, tmp_path, "hang", **fields)
    for name in ("grids", "sms"):
        assert reason in page(name, path)["unavailable"]["Theoretical Occupancy"]


def test_an_unknown_architecture_keeps_what_is_counted(dump, tmp_path):
    path = tmp_path / "d"
    path.write_bytes(dump("hang").read_bytes().replace(b"\0sm_90\0", b"\0sm_99\0"))
    output = cudainfo("grids", "--core", path, "--columns", "TheoreticalOccupancy,ResidentOccupancy")
    assert output.out.splitlines()[1].split() == ["?", "0.19"]
    assert "the limits of sm_99 are unknown" in output.err


@pytest.mark.parametrize("version", ["90a", "100a", "120a"])
def test_what_the_compiler_records(tmp_path, version):
    cubin = Cubin(
        compile_cubin(TEST_PROGRAMS / "needs.cu", tmp_path, version[:-1], f"-arch=sm_{version}", "-w").read_bytes()
    )
    reads = (properties.barriers, properties.uses_setmaxnreg, properties.virtual_resources)
    found = {
        kernel.name: tuple(read(cubin, kernel) for read in reads) for kernel in cubin.functions if kernel.is_kernel
    }
    expected = {"plain": (0, False, 0), "tenth_barrier": (10, False, 0), "trading": (0, True, 0)}
    assert found == expected | ({"tensor_memory": (0, False, 128)} if version == "100a" else {})
