"""`cudainfo registers --find`: the types against nvdisasm's registers, and searches of compiled kernels."""

import lzma
import struct

import pytest
from compiling import compile_cubin
from life_ranges import def_use_listing
from rewriting import PREDICATES, REGISTERS, UNIFORM_REGISTERS
from support import ROOT, TEST_PROGRAMS, assert_one_sentence, cudainfo, debug_dump, tally
from transplanting import Transplant

import cudainfo as api
from cudainfo.sass.defuse import Bank
from cudainfo.sass.floats import float_operands
from cudainfo.sass.statements import parse

EVERY_NAN = b"\xff" * 4
"""Also the integer -1."""


@pytest.mark.parametrize("version", [75, 80, 90, 100, 120])
def test_typed_operands_are_the_registers_that_nvdisasm_names(tmp_path, version):
    flags = ["-arch=sm_90a"] if version == 90 else []
    typed = set()
    for line in def_use_listing(compile_cubin(TEST_PROGRAMS / "floats.cu", tmp_path, version, *flags), version):
        statement = parse(line.text)
        results, sources = ({name for name, _ in each} for each in float_operands(statement))
        written, read = ({f"{bank.name}{n}" for bank, n in each if bank < Bank.P} for each in (line.written, line.read))
        assert results in (set(), written), line.text
        assert sources <= read, line.text
        if sources and "[" not in line.text:
            assert read - sources <= (written if line.instruction.guard else set()), line.text
        if results or sources:
            typed.add(statement.name)
        elif statement.name[0] in "FDH":
            assert statement.name in ("FSEL", "HFMA2"), line.text
    assert typed >= {"FFMA", "DFMA", "HFMA2", "HMMA", "F2F", "F2I", "MUFU", *(["HGMMA"] if flags else [])}


@pytest.fixture
def stopped(dump, tmp_path):
    """Compiles a kernel, and stops one warp at an instruction with that word in every register."""

    def stop(source, word=EVERY_NAN, flags=("-lineinfo",), pattern="BAR", behind=16):
        built = Transplant(dump("illegal_opt"), tmp_path, source, bytes(32), flags)
        built.warp.move_to(built.all_of(pattern)[0] + behind)
        for section in built.dump.of(REGISTERS) + built.dump.of(UNIFORM_REGISTERS):
            section.data = bytearray(word * (1020 // len(word)))
        return built

    return stop


def found(built, value):
    return cudainfo("registers", built.save(), "--find", value, "--format", "json").rows


MIXED = """#include <cuda_bf16.h>
#include <cuda_fp16.h>
__global__ void k(float *f, double *d, int *i, half2 *h) {
  int t = threadIdx.x, index = i[t] - 1;
  float product = f[t] * 3;
  float loaded = f[t + 32];
  float only_copied = f[t + 64];
  double sum = d[t] + 1;
  half2 pair = __hadd2(h[t], h[t + 32]);
  nv_bfloat16 narrow = ((nv_bfloat16 *)h)[t + 200];
  f[t + 96] = f[t + 128] * 5, f[t] = 0, d[t] = 0, i[t] = 0;
  __syncthreads();
  f[index] = product, f[t + 64] = loaded + f[1], f[t + 32] = only_copied, d[t] = sum, h[t] = pair;
  f[t + 500] = float(narrow) * f[2];
}"""


def test_only_live_floats_count_and_each_has_its_line(stopped):
    rows = found(stopped(MIXED), "nan")
    assert tally(rows, "Type", "Line").keys() == {
        ("float", 5),
        ("float", 6),
        ("double", 8),
        ("half", 9),
        ("bfloat16", 10),
    }
    assert {(tuple(row["blockIdx"]), row["Warp Index"], row["Threads"]) for row in rows} == {((5, 0, 0), 1, 32)}


def test_a_debug_build_has_the_same_values_through_its_moves_and_calls(stopped):
    seen = tally(found(stopped(MIXED, flags=["-G"]), "nan"), "Type", "Line")
    assert seen == {("float", 5): 1, ("float", 6): 1, ("double", 8): 1}


@pytest.mark.parametrize("flags", ["-lineinfo", "-G"])
def test_a_number_is_looked_for_in_each_type_and_lane(stopped, flags):
    built = stopped(MIXED, flags=[flags])
    names = {row["Line"]: row["Register"] for row in found(built, "nan")}
    low, high = struct.unpack("<2I", struct.pack("<d", 0.1))
    words = zip((names[5], *names[8].split("/")), (0x3DCCCCCD, low, high), (3, 7, 7), strict=True)
    for name, word, lane in words:
        built.dump.set_register(built.warp, lane, int(name[1:]), word)
    built.dump.set_register(built.warp, 8, int(names[5][1:]), 0xFF800000)
    built.dump.set_register(built.warp, 9, int(names[5][1:]), 0x7F800000)

    def seen(value):
        return sorted((row["Type"], row["threadIdx"][0], row["Mask"], row["Value"]) for row in found(built, value))

    assert seen("0.1") == [("double", 39, 1 << 7, 0.1), ("float", 35, 1 << 3, 0.1)]
    assert seen("inf") == [("float", 40, 1 << 8, "-inf"), ("float", 41, 1 << 9, "inf")]
    assert (seen("-inf"), seen("+inf"), seen("0.2")) == (seen("inf")[:1], seen("inf")[1:], [])


def test_the_high_half_of_a_pair(stopped):
    rows = found(stopped(MIXED, struct.pack("<2e", 1, -2.5)), "-2.5")
    assert {(row["Type"], row["Register"][-3:], row["Line"]) for row in rows} == {("half", ".H1", 9)}


def test_a_uniform_register_is_found_once_for_a_warp_here_and_in_the_debugger(stopped):
    source = """__global__ void k(float *f, float scale, int n) {
    #pragma unroll 1
      for (int at = 0; at < n; at++) f[threadIdx.x] *= scale, __syncthreads();
    }"""
    built = stopped(source, bytes(4), pattern=r"FMUL.*UR", behind=0)
    name = built.text[built.warp.pc].split()[-1]
    for section in built.dump.of(UNIFORM_REGISTERS):
        section.data = bytearray(struct.pack("<63f", *range(63)))
    (row,) = found(built, name[2:])
    assert (row["Register"], row["Threads"], row["Type"]) == (name, 32, "float")
    assert debug_dump(built.save(), f"cudainfo registers --find {name[2:]} --format json")[0].rows == [row]
    built.dump.drop(UNIFORM_REGISTERS)
    assert "passed over uniform registers" in cudainfo("registers", built.save(), "--find", "nan").err


SUMS = """#include <mma.h>
using namespace nvcuda::wmma;
__global__ void k(half *h, float *f, int n) {
  fragment<matrix_a, 16, 16, 16, half, row_major> a;
  fragment<matrix_b, 16, 16, 16, half, col_major> b;
  fragment<accumulator, 16, 16, 16, float> c;
  fill_fragment(c, 0);
#pragma unroll 1
  for (int at = 0; at < n; at++) {
    __syncthreads();
    load_matrix_sync(a, h + at, 16), load_matrix_sync(b, h + 256 * at, 16);
    mma_sync(c, a, b, c);
  }
  store_matrix_sync(f, c, 16, mem_row_major);
}"""


def test_accumulators_are_written_by_the_product_unless_they_may_still_be_zero(stopped):
    assert tally(found(stopped(SUMS), "nan"), "Type", "Line", "Other Lines") == {("float", 12, None): 8}
    zeros = found(stopped(SUMS, bytes(4)), "0")
    assert [row["Other Lines"] is not None for row in zeros] == [True] * 8


def test_a_register_that_is_yet_to_be_defined_holds_no_float(stopped):
    source = """__global__ void k(float *f, int n) {
      float *p = f + threadIdx.x;
      asm volatile("{.reg .pred p; .reg .f32 x; setp.lt.s32 p, %1, %2;"
                   "@p ld.global.f32 x, [%0]; @p add.f32 x, x, x; @p st.global.f32 [%0], x;}"
                   :: "l"(p), "r"(threadIdx.x), "r"(n));
      __syncthreads();
    }"""
    built = stopped(source, pattern="BRA", behind=0)
    assert found(built, "nan") == []
    built.warp.move_to(built.all_of("LDG")[0] + 16)
    assert [row["Instruction"][:3] for row in found(built, "nan")] == ["LDG"]


def test_a_lane_that_skipped_a_guarded_load_holds_no_float(stopped):
    source = """__global__ void k() {
      extern __shared__ float s[];
      if (threadIdx.x < 37) s[threadIdx.x] *= 3;
      __syncthreads();
    }"""
    built = stopped(source, pattern="LDS", behind=0)
    assert found(built, "nan") == []
    (load,) = built.all_of("@!?P0 LDS")
    built.warp.move_to(load + 16)
    for lane in range(32):
        built.dump.of_lane(PREDICATES, built.warp, lane).put("I", 0, (lane < 5) != ("!" in built.text[load]))
    assert [row["Mask"] for row in found(built, "nan")] == [0b11111]


@pytest.fixture(scope="module")
def newton(tmp_path_factory):
    path = tmp_path_factory.mktemp("newton") / "d"
    path.write_bytes(lzma.decompress((ROOT / "samples/hangs/newton_nan.nvcudmp.xz").read_bytes()))
    return path


def test_a_lane_inside_a_square_root_has_its_callers_values_too(newton):
    with api.open(newton) as gpu:
        nans, (energy,) = gpu.page("registers", find="nan"), gpu.page("registers", find=-42.5, block=10618, warp=2)
    assert tally(nans, "blockIdx", "threadIdx", "Type") == {((10618, 0, 0), (73, 0, 0), "double"): 3}
    assert {row["Line"] for row in nans} == {7, 8}
    assert (energy["Line"], energy["Instruction"].split()[0]) == (14, "LDG.E.64")


def test_what_cannot_be_searched_says_why(newton, dump, tmp_path):
    assert_one_sentence(cudainfo("registers", newton, "--find", "0x7fc00000"), 2, "nan, inf", "--filter")
    assert_one_sentence(cudainfo("registers", newton, "--find", "nan", "--eval", "x"), 2, "no --eval")
    assert "not among the" in cudainfo("registers", newton, "--find", "7").err
    assert "No kernel is running" in cudainfo("registers", dump("idle"), "--find", "nan").err
    (path := tmp_path / "d").write_bytes(lzma.decompress((ROOT / "samples/crashes/assert_all.nvcudmp.xz").read_bytes()))
    assert "passed over 134 threads, because the PC is in no" in cudainfo("registers", path, "--find", "nan").err
