"""Lanes are placed by their loop wherever in it they are, in code that nvcc compiles and a real dump is given."""

import re
import struct

import pytest
import rewriting
from compiling import compile_cubin
from support import TEST_PROGRAMS, cudainfo

from cudainfo.analysis.code import is_own
from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.lane_locations import LaneLocator
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.image import Frame
from cudainfo.cubin.waiting_loops import reads_others_writes
from cudainfo.dump import DumpSource
from cudainfo.sass.loops import has_effect

SOURCE = TEST_PROGRAMS / "polling.cu"
SYMBOLS, RELOCATIONS, ABSOLUTE_64 = 2, 4, 2
UNIFORM_REGISTERS = 0x80000000 + 19


def loaded(cubin):
    """Gives each function an address, and its lines with it, as the driver does."""
    image = bytearray(cubin.read_bytes())
    table, count = struct.unpack_from("<Q12xH", image, 0x28)
    sections = list(struct.iter_unpack("<4xI16xQQII16x", image[table:][: 64 * count]))
    _, symbols, size, _, _ = next(section for section in sections if section[0] == SYMBOLS)
    for at in range(symbols, symbols + size, 24):
        _, _, section, value = struct.unpack_from("<BBHQ", image, at + 4)
        if image[at + 4] & 0xF == 2 or value:
            struct.pack_into("<Q", image, at + 8, (section << 20) + value)
    for kind, start, size, _, target in sections:
        for offset, how, symbol, addend in struct.iter_unpack("<QIIq", image[start:][: size * (kind == RELOCATIONS)]):
            if how == ABSOLUTE_64:
                (value,) = struct.unpack_from("<Q", image, symbols + 24 * symbol + 8)
                struct.pack_into("<Q", image, sections[target][1] + offset, value + addend)
    return image


def with_loops(dump, tmp_path, build):
    edited = rewriting.Dump(dump("rank0"))
    edited.of(rewriting.IMAGE)[-1].data = loaded(compile_cubin(SOURCE, tmp_path, 90, build))
    gpu = Snapshot(DumpSource(str(edited.save(tmp_path / "d"))))
    return edited, gpu, gpu.code.cubin(gpu.source.modules()[-1])


def loop_pcs(cubin, kernel):
    cfg = cubin.cfg(next(function for function in cubin.functions if function.name == kernel))
    return [pc for pc in cfg.pcs if cfg.is_in_loop(pc) and cfg.predecessors(pc) != [pc]]


@pytest.mark.parametrize("build", ["-lineinfo", "-G"])
def test_every_pc_of_a_loop_is_one_place(dump, tmp_path, build):
    _, gpu, cubin = with_loops(dump, tmp_path, build)
    locator, model = LaneLocator(gpu), gpu.warps[1]
    found = {}
    for kernel in (function for function in cubin.functions if function.is_kernel):
        pcs = loop_pcs(cubin, kernel.name)
        groups = (locator.groups(ResidentWarp(model.block, model.raw._replace(pc=pc)))[0] for pc in pcs)
        found[kernel.name] = {(group.location.frames[0].frame.line, group.location.activity.value) for group in groups}

    expected = {}
    for number, line in enumerate(SOURCE.read_text().splitlines(), 1):
        if match := re.match(r"KERNEL (\w+)", line):
            name = match[1]
        elif match := re.search(r"  // (\w+)$", line):
            expected.setdefault(name, set()).add((number, match[1]))
    if build == "-G":
        # There, a clock is read by a call and a store has no known space.
        expected.update(with_back_off={(18, "polling"), (20, "looping")}, from_a_queue={(44, "polling")})
        # And every operand is moved about, which hides a counter.
        expected.update(over_peers={(60, "polling"), (61, "looping")})
        expected.update(with_heartbeats={(65, "looping"), (66, "polling"), (67, "polling")})
    assert found == expected


def caught_at(edited, path, pc, change=lambda warp: None):
    for warp in edited.warps():
        warp.move_to(pc)
        change(warp)
    (metadata,) = edited.of(rewriting.METADATA)
    metadata.put("I", 28, metadata.get("I", 28) + 10)
    return edited.save(path)


def test_waits_that_store_a_heartbeat_are_told_apart(dump, tmp_path):
    edited, gpu, cubin = with_loops(dump, tmp_path, "-lineinfo")
    stores = [pc for pc in loop_pcs(cubin, "with_heartbeats") if has_effect(gpu.code.cfg(0, pc).at(pc))]
    ranks = [caught_at(edited, tmp_path / f"rank{n}", stores[-1 if n == 2 else 0]) for n in range(4)]
    assert "rank2: 1,024 threads in with_heartbeats, polling.cu:67" in cudainfo("triage", *ranks).out


@pytest.mark.parametrize(
    ("kernel", "bank", "still"),
    [("with_abort", "written", 32), ("with_abort", "uniform", 0), ("summing_a_queue", "written", 0)],
)
def test_progress_shows_in_uniform_registers_and_in_what_a_queue_hands_out(dump, tmp_path, kernel, bank, still):
    edited, gpu, cubin = with_loops(dump, tmp_path, "-lineinfo")
    pcs = loop_pcs(cubin, kernel)
    read = next(found for pc in pcs if reads_others_writes(found := gpu.code.cfg(0, pc).at(pc)))
    earlier = caught_at(edited, tmp_path / "earlier", pcs[0])
    for section in edited.of(UNIFORM_REGISTERS) if bank == "uniform" else ():
        section.put("I", 4 * 40, 12345)

    def change(warp):
        if bank == "written":
            edited.set_register(warp, 0, read.destination, 12345)

    later = caught_at(edited, tmp_path / "later", pcs[0], change)
    assert cudainfo("summary", earlier, later, "--format", "json").json["progress"]["still"] == still


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/home/me/project/cuda/include/ops.cuh", True),
        ("/home/nvidia/project/include/ops.cuh", True),
        ("/build/cuda/include/cuda_helpers.h", True),
        ("/build/cuda/include/cuda/std/atomic", False),
        ("/sw/cuda/12.4/bin/../include/cuda_fp16.hpp", False),
        ("/usr/local/cuda/include/anything.h", False),
        ("/venv/lib/python3.12/site-packages/nvidia/cu13/include/cuda_bf16.hpp", False),
    ],
)
def test_whose_header_it_is(path, expected):
    assert is_own(Frame("f", path, 1)) is expected
