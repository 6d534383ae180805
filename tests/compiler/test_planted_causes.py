"""The causes that no sample has. Each case is a compiled kernel in a rewritten dump, whose warp 1 of block 5 faults."""

import re
import struct

import pytest
import rewriting
from compiling import compile_cubin, disassemble
from support import ROOT, cudainfo, rows
from transplanting import Transplant

from cudainfo.analysis.recorded import LIVE, Recorded
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.image import Cubin
from cudainfo.cubin.program import program_of
from cudainfo.diagnosis.crash.grid_sync import tests_workspace as checks_workspace
from cudainfo.model.exceptions import Code
from cudainfo.recorder.reading import read_record
from cudainfo.sass.cfg import Cfg
from cudainfo.sass.constants import words_read

GPU, POOL, HEAP, FAR = 0x7FBB8E600000, 0x3_0200_0000, 0x5643_CFD0_57B0, 1 << 24
STORE = r"^(@\S+ )?STG?\.E"
ARCHITECTURES = (75, 80, 90, 100, 120)


@pytest.fixture
def plant(dump, tmp_path):
    return lambda source, *rest, **options: Transplant(dump("illegal_opt"), tmp_path, source, *rest, **options)


def words(*numbers):
    return struct.pack(f"<{len(numbers)}Q", *numbers)


def store_fault(plant, source, arguments, code=Code.ILLEGAL_ADDRESS, memory=0, **options):
    made = plant(source, arguments, **options)
    return made.fault_at(made.all_of(STORE)[-1], code, memory)


def member(fields, target):
    return f"struct S {{ {fields} }};\n__global__ void k(int n, S s) {{ int i = threadIdx.x; {target} = 1; }}"


@pytest.mark.parametrize(("flags", "name"), [(["-O3"], None), (["-G"], "s.data")])
def test_a_null_member_with_a_large_index(plant, flags, name):
    source = member("size_t zero, first; double *data;", "s.data[s.zero + s.first + i]")
    fault = store_fault(plant, source, words(0, 0, FAR, 0), flags=flags)
    cause, argument = fault["cause_details"], fault["cause_details"]["argument"]
    assert (cause["kind"], cause["address"], cause["assumptions"]) == ("null_pointer", 0, [])
    assert (argument["index"], argument["member_offset"], argument["name"]) == (1, 16, name)
    assert (name or "byte 16 of argument 1") in fault["cause_text"]
    assert fault["addresses"][0] == 8 * (FAR + 32)


@pytest.mark.parametrize(
    ("fields", "target", "values", "offset", "assumptions"),
    [
        ("int *data; size_t first;", "s.data[s.first + i]", (0, 0), 0, []),
        ("size_t first; char *data;", "s.data[s.first + i]", (FAR, 0), 8, []),
        ("int *index; int *data;", "s.data[s.index[i]]", (GPU, 0), 8, ["null_base"]),
        ("char *data; size_t first;", "s.data[s.first + i + n]", (0, 0), 0, ["null_base"]),
    ],
)
def test_a_null_member_is_only_likely_where_another_may_be_the_pointer(
    plant, fields, target, values, offset, assumptions
):
    cause = store_fault(plant, member(fields, target), words(FAR, *values), memory=FAR)["cause_details"]
    assert (cause["kind"], cause["argument"]["member_offset"]) == ("null_pointer", offset)
    assert cause["assumptions"] == assumptions


@pytest.mark.parametrize(
    ("target", "pointer"),
    [("s.bytes[s.first + i + n]", POOL), ("s.bytes[s.first + i + n]", GPU), ("(*s.table)[4 * s.first + i]", GPU)],
)
def test_an_index_of_zero_is_no_null_pointer(plant, target, pointer):
    source = member("size_t first; union { char *bytes, **table; };", target)
    assert store_fault(plant, source, words(FAR, 0, pointer), memory=POOL)["cause"] != "null_pointer"


def test_a_null_argument_of_a_kernel_without_types(plant):
    source = 'extern "C" __global__ void k(size_t first, float *data) { data[first + threadIdx.x] = 1; }'
    cause = store_fault(plant, source, words(FAR, 0))["cause_details"]
    assert (cause["kind"], cause["argument"]["index"], cause["argument"]["member_offset"]) == ("null_pointer", 1, None)


PADDED = "struct S { int count; float *data; char flag; double *step; int unused; void *other; };\n"


@pytest.mark.parametrize("count", [1000, 0x7654_3210])
@pytest.mark.parametrize("padding", [0x5643, 0x7FFD, 0x7FBB])
def test_an_integer_and_its_padding_are_no_pointer(plant, count, padding):
    source = PADDED + "__global__ void k(S s) { if (s.flag) s.data[s.count + threadIdx.x] = *s.step; }"
    made = plant(source, words(padding << 32 | count, GPU, HEAP | 1, HEAP, 0x5643 << 32 | 7, HEAP))
    involved = made.fault_at(made.all_of(STORE)[-1])["arguments"]
    assert [(each["value"], each["is_pointer"]) for each in involved] == [(count, False), (GPU, True)]
    found = {row["Offset"]: row for row in rows("arguments", made.save())}
    assert [offset for offset, row in found.items() if row["Points To"]] == [8, 24, 40]
    assert (found[0]["Value"], found[32]["Value"], "heap" in found[24]["Points To"]) == (count, 7, True)


@pytest.mark.parametrize("version", ARCHITECTURES)
def test_the_words_that_a_kernel_reads_of_its_arguments(tmp_path, version):
    (tmp_path / "a.cu").write_text(
        "struct S { float *out; int count; double *in; char flag; long long n; double d; short h; char *bytes; };\n"
        "__global__ void k(S s) { int i = threadIdx.x;\n"
        "  if (i < s.count && s.flag) s.out[i] = s.in[i] * s.d + s.n + s.h + s.bytes[i]; }"
    )
    code = [found for found, *_ in disassemble(compile_cubin(tmp_path / "a.cu", tmp_path, version), version)]
    read = words_read(Cfg(b"".join(each.word.to_bytes(16, "little") for each in code), 0, version, [0]), 0)
    start = {90: 0x210, 100: 0x380, 120: 0x380}.get(version, 0x160)
    assert [at for at in range(0, 72, 4) if start + at not in read] == [12, 28, 52, 64, 68]


INDIRECT = '__global__ void k(float **rows) { asm volatile("st.global.u32 [%0], 1;" :: "l"(*rows)); }'


@pytest.mark.parametrize("code", [Code.WRONG_SPACE, Code.ILLEGAL_ADDRESS])
@pytest.mark.parametrize(
    ("place", "offset", "kind", "assumptions"),
    [
        ("shared", 0x20_0000, "out_of_bounds", []),
        ("local", 0x20_0000, "out_of_bounds", []),
        ("shared", 0x408, "wrong_address_space", ["no_overrun"]),
        ("local", 0xFF_FD00, "wrong_address_space", ["no_overrun"]),
    ],
)
def test_a_global_access_in_a_window_with_no_known_base(plant, code, place, offset, kind, assumptions):
    made = plant(INDIRECT, words(GPU))
    made.give_shared_memory(4096)
    address = getattr(made, f"{place}_window") + offset
    cause = made.fault_at(made.all_of(STORE)[0], code, address)["cause_details"]
    assert [cause[key] for key in ("kind", "address", "place", "assumptions")] == [kind, address, place, assumptions]


def test_an_overrun_from_one_of_several_pointers_into_the_blocks_own_shared_memory(plant):
    made = plant("__global__ void k(char *a, char *b, char *c) { a[c - b] = 1; }")
    made.give_shared_memory(4096)
    address = made.shared_window + 0x408
    made.set_arguments(words(GPU, GPU + 16, address + 16))
    cause = made.fault_at(made.all_of(STORE)[0], Code.WRONG_SPACE)["cause_details"]
    assert (cause["kind"], cause["address"], cause["assumptions"]) == ("out_of_bounds", address, [])


def test_a_global_access_to_an_unknown_address_has_no_cause(plant):
    made = plant(INDIRECT, words(GPU))
    (store,) = made.all_of(STORE)
    made.stop(store + 16, Code.WRONG_SPACE, store)
    made.dump.drop(rewriting.REGISTERS)
    fault = made.fault()
    assert (fault["addresses"], fault["likely"], fault["cause"]) == (None, None, None)


def test_a_wild_pointer(plant):
    fault = store_fault(plant, "__global__ void k(int n, int *p) { p[threadIdx.x] = n; }", words(0, 0xDEAD << 48))
    cause = fault["cause_details"]
    assert (cause["kind"], cause["address"], cause["argument"]["index"]) == ("wild_pointer", 0xDEAD << 48, 1)
    assert (cause["assumptions"], fault["addresses"][0]) == ([], (0xDEAD << 48) + 4 * 32)


def test_an_index_that_wraps(plant, monkeypatch):
    """The record is another program's, with one allocation made large enough."""
    base, size, record = 0x7FF172000000, 12 << 30, read_record(str(ROOT / "samples/crashes/gemm_edge.record"))
    (large,) = (each._replace(size=size) for each in record.allocations if each.device_pointer == base)
    monkeypatch.setattr(Snapshot, "recorded", property(lambda gpu: Recorded(record._replace(allocations=[large]), gpu)))
    monkeypatch.setattr(Recorded, "live", lambda _recorded, resources: list(resources))
    monkeypatch.setattr(Recorded, "status", lambda _recorded, _life: LIVE)
    source = "__global__ void k(int *p, int row) { p[row * 65536 + (int)threadIdx.x] = 1; }"
    cause = store_fault(plant, source, words(base, 32769))["cause_details"]
    element = 32769 * 65536 + 32
    assert (cause["kind"], cause["element"], cause["size"]) == ("offset_overflow", element, 4)
    assert (cause["address"], cause["allocation"]["size"]) == (base + 4 * (element - (1 << 32)), size)


def test_a_local_overflow(plant):
    made = plant("__global__ void k(int *p, int n) { int own[8] = {}; own[n] = 1; *p = own[*p]; }", words(GPU, FAR))
    fault = made.fault_at(made.all_of("^STL")[-1], Code.OUT_OF_RANGE)
    cause = fault["cause_details"]
    assert (cause["kind"], cause["address"]) == ("local_overflow", 0xFFFDC0 - 32 + 4 * FAR)
    assert [(each["index"], each["value"]) for each in fault["arguments"]] == [(1, FAR)]


def test_a_call_through_a_pointer_to_no_code(plant):
    source = "__device__ int one() { return 1; }\n__device__ auto kept = one;\n"
    made = plant(source + "__global__ void k(int *p, int (*f)()) { *p = f(); }", words(GPU, GPU + 256), ["-rdc=true"])
    made.stop(GPU + 256, Code.INVALID_PC, GPU + 256, made.all_of("^CALL"))
    cause = made.fault()["cause_details"]
    assert (cause["kind"], cause["address"], cause["is_call"]) == ("bad_call", GPU + 256, True)
    assert cause["argument"]["index"] == 1


WGMMA = """__global__ void k(float *out, unsigned long a, unsigned long b) {
  float d[8] = {};
  asm volatile("wgmma.fence.sync.aligned;");
  asm volatile("wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {%0,%1,%2,%3,%4,%5,%6,%7}, OPERANDS;"
    : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7])
    : "l"(a), "l"(b), "r"(0));
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;");
  *out = d[0];
}"""
IN_SHARED, IN_REGISTERS = "%8, %9, 1, 1, 1, 0, 0", "{%10,%10,%10,%10}, %9, 1, 1, 1, 0"


def descriptor(start, swizzle=0):
    """Core matrices are 128 bytes apart along K, and 256 along the rows or, if swizzled, 1,024."""
    return start >> 4 | 8 << 16 | (64 if swizzle else 16) << 32 | swizzle << 62


@pytest.mark.parametrize(
    ("operands", "a", "b", "expected"),
    [
        (IN_SHARED, descriptor(0x4000), descriptor(0x6000), ("A", 0x4000, 0x6200)),
        (IN_SHARED, descriptor(0x400), descriptor(0x6000), ("B", 0x6000, 0x6200)),
        (IN_SHARED, descriptor(0x3C00), descriptor(0x400), ("A", 0x43F0, 0x4400)),
        (IN_SHARED, descriptor(0x3000, 1), descriptor(0x400), ("A", 0x4F80, 0x4F90)),
        (IN_REGISTERS, descriptor(0x8000), descriptor(0x5000), ("B", 0x5000, 0x5200)),
        (IN_SHARED, descriptor(0x3800), descriptor(0x3E00), None),
    ],
)
def test_the_matrix_of_a_wgmma_that_is_outside_shared_memory(plant, operands, a, b, expected):
    made = plant(WGMMA.replace("OPERANDS", operands), words(GPU, a, b), ["-arch=sm_90a"])
    made.give_shared_memory(0x4000)
    fault = made.fault_at(made.all_of("GMMA")[0], Code.OUT_OF_RANGE)
    cause = fault["cause_details"]
    assert (fault["addresses"] and (cause["operand"], cause["address"], cause["shared"]["needed"] + 1024)) == expected


GRID_SYNC = """#include <cooperative_groups.h>
__global__ void k(int *p) {
  if (p[0] == 7) __trap();
  p[1] = 1;
  cooperative_groups::this_grid().sync();
  p[2] = p[3];
}"""


@pytest.mark.parametrize("flags", [["-lineinfo"], []])
def test_the_trap_of_a_grids_barrier_is_told_from_the_programs_own(plant, flags):
    made, found = plant(GRID_SYNC, words(GPU), flags), []
    for trap in made.all_of("BPT.TRAP"):
        made.stop(trap + 16, Code.TRAP)
        found.append(made.fault())
    assert sorted((str(fault["cause"]), fault["line"]) for fault in found) == [
        ("None", 3 if flags else None),
        ("not_cooperative", 5 if flags else None),
    ]


def test_the_trap_of_a_grids_barrier_in_a_debug_build(plant):
    made = plant(GRID_SYNC, words(GPU), ["-G"])
    (trap,) = (pc for pc in made.all_of("BPT.TRAP") if pc % (1 << 16) == made.entry % (1 << 16))
    causes = []
    for call in made.all_of("CALL.*__trap"):
        made.stop(trap + 16, Code.TRAP, calls=[call])
        causes.append(made.fault()["cause"])
    assert causes == [None, "not_cooperative"]


@pytest.mark.parametrize("version", ARCHITECTURES)
def test_each_architectures_test_of_the_grids_workspace(tmp_path, version):
    (tmp_path / "a.cu").write_text(GRID_SYNC)
    cubin = Cubin(compile_cubin(tmp_path / "a.cu", tmp_path, version).read_bytes())
    program = program_of(cubin, cubin.functions[0])
    traps = [pc for pc, text in program.text.items() if "BPT.TRAP" in text]
    assert sorted(checks_workspace(program, pc) for pc in traps) == [False, True]


ASSERTS = """#include <cassert>
#include <cstdio>
__global__ void k(volatile int *p) {
  assert(p[0] > 0);
  MORE
  p[2] = 1;
}"""
IN_THE_DRIVER = 0x7F43_9B0C_B660


def failed(made, call, places, calls=()):
    """The driver marks one warp. Each place gets another."""
    made.stop(call + 16, Code.ASSERT, calls=calls)
    for block, (pc, stack) in enumerate(places):
        made.stop(pc, 0, calls=stack, warp=made.warps[block, 0])
    summary = made.summary()
    groups = {(group["line"], group["lanes"]) for group in summary["groups"] if group["activity"] == "asserted"}
    return summary["faults"][0]["failed"], groups


def test_threads_behind_an_asserts_call_count_only_where_no_other_path_leads(plant):
    made = plant(ASSERTS.replace("MORE", ""), words(GPU))
    (call,) = made.all_of("^CALL")
    assert re.search(rf"BRA .*{call + 16:#x}", " ".join(made.text.values()))
    places = [(call + 16, ()), (call + 32, ()), (call, ()), (IN_THE_DRIVER, ())]
    assert failed(made, call, places) == ({"threads": 64, "blocks": 2, "marked": 32, "undecided": 32}, {(4, 32)})


def test_the_drivers_code_proves_no_assert_in_a_kernel_that_also_prints(plant):
    made = plant(ASSERTS.replace("MORE", 'printf("x");'), words(GPU))
    call, printing = made.all_of("^CALL")
    places = [(IN_THE_DRIVER, ()), (IN_THE_DRIVER, [printing]), (IN_THE_DRIVER + 16, [call])]
    counts, groups = failed(made, call, places)
    assert (counts["threads"], counts["undecided"], groups) == (64, 32, {(4, 32)})


def test_threads_in_another_assert_are_listed_apart(plant):
    made = plant(ASSERTS.replace("MORE", "assert(p[1] > 0);"), words(GPU), ["-G"])
    first, second = made.all_of("^CALL.*__assert_fail")
    (inner,) = made.all_of("^CALL.*__assertfail")
    counts, groups = failed(made, inner, [(inner - 16, [first]), (inner, [second]), (first + 16, ())], [first])
    assert (counts["threads"], groups) == (96, {(4, 64), (5, 32)})
    assert "32 threads in k, a.cu:5: failed" in cudainfo("summary", made.save()).out
