"""Instruction text from the real nvdisasm, on real dumps and freshly compiled code."""

import re

import pytest
from compiling import compile_cubin, disassemble
from support import ROOT, debug

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.disassembly import nvdisasm
from cudainfo.cubin.disassembly.listing import instructions
from cudainfo.cubin.image import Cubin
from cudainfo.dump import DumpSource


def kernel_of(path, grid=0):
    gpu = Snapshot(DumpSource(str(path)))
    place = gpu.kernel(gpu.grids[grid])
    return place.cubin, place.function


def program(folder, text):
    path = folder / "nvdisasm"
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize(
    ("name", "grid", "expected"),
    [
        ("breakpoint", 0, "CALL.ABS.NOINC _Z8odd_pathi"),
        ("resources", 1, "MOV R20, 32@lo(_Z6sampleyyPVi+0x"),
        ("gemm", 0, "USETMAXREG.TRY_ALLOC.CTAPOOL UP1, 0xb8"),
        ("triton", 0, "LDG.E.128"),
    ],
)
def test_every_instruction_of_a_running_kernel_is_there_by_its_pc(dump, name, grid, expected):
    cubin, function = kernel_of(dump(name), grid)
    found = instructions(cubin, function)
    assert list(found) == list(range(function.address, function.address + function.size, 16))
    assert any(expected in text for text in found.values())
    assert instructions(cubin, function) is found


def test_a_function_inside_another_ones_section_stands_alone(dump):
    cubin, _ = kernel_of(dump("trap"))
    inner = next(function for function in cubin.functions if "deep" in function.name)
    found = instructions(cubin, inner)
    assert (min(found), len(found)) == (inner.address, inner.size // 16)
    assert f"CALL.REL.NOINC {inner.address:#x}" in found.values()


@pytest.mark.parametrize("version", [75, 120])
def test_the_text_is_what_nvdisasm_prints_for_the_whole_cubin(tmp_path, version):
    path = compile_cubin(ROOT / "samples/programs/hang.cu", tmp_path, version)
    cubin = Cubin(path.read_bytes())
    (function,) = cubin.functions
    expected = [
        re.sub(r"`\(.*\)", hex(16 * (row + 1) + (distance or 0)), " ".join(f"{guard or ''} {text}".split()))
        for row, (_, guard, text, distance) in enumerate(disassemble(path, version))
    ]
    assert list(instructions(cubin, function).values()) == expected


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (None, "CUDAINFO_NVDISASM names /no/such, which is not a program"),
        ("echo 'nvdisasm fatal   : Unknown GPU\033[2J' >&2; exit 1", 'failed with "Unknown GPU" (try a newer one'),
        ("exec sleep 30", "did not finish in 0.2 s"),
        ("true", "printed no instructions"),
    ],
)
def test_a_tool_that_fails_gives_a_reason(dump, tmp_path, monkeypatch, script, reason):
    monkeypatch.setenv("CUDAINFO_NVDISASM", program(tmp_path, script) if script else "/no/such")
    monkeypatch.setattr(nvdisasm, "SECONDS_AT_MOST", 0.2)
    assert reason in instructions(*kernel_of(dump("hang"))).reason


def test_a_copy_that_fails_gives_way_to_the_next(dump, tmp_path, monkeypatch):
    too_old = program(tmp_path, "exit 1")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert nvdisasm.find()[0] == too_old
    assert "EXIT" in instructions(*kernel_of(dump("hang"))).values()


def test_cuda_gdb_finds_the_packaged_tool():
    (output,) = debug("python from cudainfo.cubin.disassembly import nvdisasm; print(nvdisasm.find())")
    assert "/site-packages/nvidia/" in output.out
