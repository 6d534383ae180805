"""The replay computes what C does, in the code that nvcc makes for each architecture."""

import re
import struct
from functools import partial
from itertools import product
from types import SimpleNamespace

import pytest
from compiling import compile_cubin
from sass_gpu import load

from cudainfo.analysis.launch_constants import LaunchConstants, Windows
from cudainfo.cubin.elf import SYMBOL
from cudainfo.cubin.image import Cubin
from cudainfo.cubin.literals import literal_at
from cudainfo.cubin.parameters import parameters
from cudainfo.cubin.program import program_of
from cudainfo.emulator.multi_warp import MultiWarpEmulator, SharedState
from cudainfo.emulator.replay import Replay, Stop
from cudainfo.emulator.warp import WarpEmulator
from cudainfo.model import Grid, GridStatus
from cudainfo.model.assumptions import Assumption
from cudainfo.sass.semantics import assignments
from cudainfo.sass.statements import memory_operand, parse
from cudainfo.sass.values import Value

BASE, N, WIDE, BLOCK = 0x7F00FFFFFF00, 7, -(5 << 33) - 3, 3


def signed(number, bits=32):
    return (number + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def rounds(holds, count, start, turns):
    for turn, k in product(range(turns), range(count)):
        start = signed(start * 3 + turn + k) if holds(k) else start
    return start


def highest_unlike_sign(number):
    return (~number if number < 0 else number).bit_length() - 1


WARP, U64 = range(32, 64), 1 << 64
# Each has its value, and the instruction that nvcc makes of it for some architectures.
SPECIAL = {
    "max(min(w * (t - 48), w + (n << 20)), -77ll << 33)": (
        lambda t: max(min(WIDE * (t - 48), WIDE + (N << 20)), -77 << 33),
        {120: r"IMNMX\.S64"},
    ),
    "min(w * (t - 48), -5ll) + max((long long)(t * n - 300), w + (5ll << 33))": (
        lambda t: min(WIDE * (t - 48), -5) + max(t * N - 300, -3),
        {120: r"IMNMX\.S64 .*-0x5"},
    ),
    "min((unsigned long long)w * (t - 48), -(9ull << 33)) + max(t - 40ull, -5ull)": (
        lambda t: signed(min(WIDE * (t - 48) % U64, U64 - (9 << 33)) + max((t - 40) % U64, U64 - 5), 64),
        {120: r"IMNMX\.U64 .*-0x5"},
    ),
    "min(w, (long long)n) + max((unsigned long long)w, (unsigned long long)b)": (
        lambda t: 2 * WIDE,
        {120: r"UIMNMX\.U64"},
    ),
    "__vimin_s32_relu(t ^ n * -5, n * t) + __vimax_s32_relu(t * t - 2000, -n) + __vimin_s32_relu(t * n - 300, t)": (
        lambda t: max(t * t - 2000, 0) + max(min(t * N - 300, t), 0),
        {90: r"VIMNMX\.RELU", 120: r"VIMNMX\.S32\.RELU"},
    ),
    "__viaddmin_s32_relu(t, -40, n) + __vimin3_s32_relu(t * n - 300, t * t - 1700, t ^ 33)": (
        lambda t: max(min(t - 40, N), 0) + max(min(t * N - 300, t * t - 1700, t ^ 33), 0),
        {90: r"VIADDMNMX\.RELU"},
    ),
    "(long long)(t - 48) * n - w": (lambda t: (t - 48) * N - WIDE, {90: r"IMAD\.WIDE .*-R"}),
    "(unsigned long long)(unsigned)(t - 48) * (unsigned)n - w * t": (
        lambda t: (t - 48) % (1 << 32) * N - WIDE * t,
        {90: r"IMAD\.WIDE\.U32 .*-R"},
    ),
    "(long long)(t - 48) * n - w >> 32": (lambda t: (t - 48) * N - WIDE >> 32, {90: r"IMAD\.HI .*-R"}),
    "__clz((t - 40) * n) + 100 * __ffs((t - 40) * n)": (
        lambda t: 32 - (m := (t - 40) * N % (1 << 32)).bit_length() + 100 * (m & -m).bit_length(),
        {90: r"FLO\.U32\.SH", 120: r"FLO\.U32\.SH"},
    ),
    "find(t - 48) + 100 * find_shift((t - 40) * n)": (
        lambda t: highest_unlike_sign(t - 48) + 100 * (31 - highest_unlike_sign((t - 40) * N) if t != 40 else -1),
        {90: r"FLO\.SH", 120: r"FLO\.SH"},
    ),
    "floats(t * 0x1000000 + (t & 1) * 0x80000000, n * 0x5000000, 0x7F7FFFFF + (t & 2))": (
        lambda t: (t % 2 or t < 35) + 2 * (t < 63 or t % 2) + 4 * (t & 2 > 0) + 8 * (t & 2 == 0),
        {90: r"FSETP\.\w+U", 120: r"FSETP\.\w+U"},
    ),
    "many_conditions(t, n)": (
        lambda t: rounds(lambda k: t * (k + 3) % 16 > N, 12, 0, N),
        {90: "P2R", 120: "P2R"},
    ),
    "many_bits(t * 12345, n)": (
        lambda t: rounds(lambda k: t * 12345 >> k & 1, 20, N, 1),
        {90: r"R2P .*\.B1", 120: r"R2P .*\.B1"},
    ),
    "__ballot_sync(~0u, t % 3 == 0) + __any_sync(~0u, t == 5 * n) + 2 * __all_sync(~0u, t > 5 * n)": (
        lambda t: sum(1 << other - 32 for other in WARP if other % 3 == 0) + 1,
        {90: r"VOTE\.ALL", 120: r"VOTE\.ALL"},
    ),
    "least(t - 40) * 1000 + (int)(most(t - 40u) + total(t * n))": (
        lambda t: -8000 - 1 + N * sum(WARP),
        {90: r"REDUX\.MIN\.S32", 120: r"REDUX\.MIN\.S32"},
    ),
}
# `t` is threadIdx.x and `b` blockIdx.x; `n` and the long long `w` are arguments.
INDICES = {
    "(b * (int)blockDim.x + t) * n - 900": lambda t: (BLOCK * 64 + t) * N - 900,
    "(int)(t * 0x10000001u * n)": lambda t: signed(t * 0x10000001 * N),
    "(unsigned)(t - 40) * 8ull": lambda t: (t - 40) % (1 << 32) * 8,
    "w * t + (w >> 3) - ((long long)t << 35)": lambda t: WIDE * t + (WIDE >> 3) - (t << 35),
    "(t * 1001 - 40000) / n * 100 + (t - 50) % n": lambda t: (
        quotient(t * 1001 - 40000, N) * 100 + t - 50 - quotient(t - 50, N) * N
    ),
    "(t * 999 - 45000) / 13 + (unsigned)t % 5": lambda t: signed(quotient(t * 999 - 45000, 13) + t % 5) % (1 << 32),
    "(unsigned long long)(-w * t) / (n + t)": lambda t: -WIDE * t // (N + t),
    "max(min(t - 45, n), -3) + abs(40 - t) + __popc(t * n)": lambda t: (
        max(min(t - 45, N), -3) + abs(40 - t) + (t * N).bit_count()
    ),
    "(signed char)(t * n) + (short)(t << 10) + (t * n >> 2 & 0xff ^ ~t)": lambda t: (
        signed(t * N, 8) + signed(t << 10, 16) + (t * N >> 2 & 0xFF ^ ~t)
    ),
    "t * w < -(200ll << 33) ? t : t > 35 && t != n * 5 + 2 ? -t : w": lambda t: (
        t if t * WIDE < -(200 << 33) else -t if t > 35 and t != 37 else WIDE
    ),
    "(t << n | 1) >> (t & 3)": lambda t: (t << N | 1) >> (t & 3),
    "looped(t, n)": lambda t: sum(k * t for k in range(N + t % 3)),
    "listed(t, n)": lambda t: (t + N) % 8 * t,
    "__shfl_xor_sync(~0u, t * n, 5)": lambda t: (t ^ 5) * N,
    **{index: compute for index, (compute, _) in SPECIAL.items()},
    "(int)sqrtf(t * n)": lambda t: None,
    "p[t]": lambda t: None,
}
SOURCE = """
__device__ __noinline__ int looped(int t, int n) { int sum = 0; for (int k = 0; k < n + t % 3; k++) sum += k * t; return sum; }
__device__ int listed(int t, int n) { volatile short list[8]; for (int k = 0; k < 8; k++) list[k] = k * t; return list[(t + n) % 8]; }
__device__ int find(int x) { int r; asm("bfind.s32 %0, %1;" : "=r"(r) : "r"(x)); return r; }
__device__ int find_shift(int x) { int r; asm("bfind.shiftamt.s32 %0, %1;" : "=r"(r) : "r"(x)); return r; }
__device__ int floats(int x, int y, int z) {
    float a = __int_as_float(x), b = __int_as_float(y), c = __int_as_float(z);
    return (a < b ? 1 : 0) + (a < .5f ? 2 : 0) + (c != c ? 4 : 0) + (c >= b ? 8 : 0);
}
__device__ int many_conditions(int t, int n) {
    bool holds[12]; int sum = 0;
    _Pragma("unroll") for (int k = 0; k < 12; k++) holds[k] = t * (k + 3) % 16 > n;
    _Pragma("unroll 1") for (int j = 0; j < n; j++) _Pragma("unroll") for (int k = 0; k < 12; k++) if (holds[k]) sum = sum * 3u + j + k;
    return sum;
}
__device__ int many_bits(int t, int sum) { _Pragma("unroll") for (int k = 0; k < 20; k++) if (t >> k & 1) sum = sum * 3u + k; return sum; }
#if __CUDA_ARCH__ >= 800
#define REDUCE(kind, combine) return __reduce_##kind##_sync(~0u, x);
#else
#define REDUCE(kind, combine) for (int d = 16; d; d /= 2) { auto y = __shfl_xor_sync(~0u, x, d); x = combine; } return x;
#endif
__device__ int least(int x) { REDUCE(min, min(x, y)) }
__device__ unsigned most(unsigned x) { REDUCE(max, max(x, y)) }
__device__ int total(int x) { REDUCE(add, x + y) }
"""  # noqa: E501
KERNEL = 'extern "C" __global__ void k{}(char *p, int n, long long w) {{ int t = threadIdx.x, b = blockIdx.x; {} }}\n'
SOURCE += "".join(KERNEL.format(at, f"p[{index}] = 1;") for at, index in enumerate(INDICES))
ALL_LANES = (1 << 32) - 1


def kernels_of(source, folder, version, *flags):
    (folder / "a.cu").write_text(source)
    cubin = Cubin(load(compile_cubin(folder / "a.cu", folder, version, *flags, "-w")))
    kernels = {function.name: function for function in cubin.functions}
    # One run of nvdisasm for all.
    program = program_of(cubin, *(each for name, each in kernels.items() if re.fullmatch(r"k\d+", name)))
    return program, kernels


def own_code(program, kernel):
    return {pc: text for pc, text in program.text.items() if program.cubin.function_at(pc) == kernel}


def last_store(program, kernel):
    return max(pc for pc in own_code(program, kernel) if program.statement(pc).name in ("ST", "STG"))


def replayed(program, kernel, mask=ALL_LANES, stops=None, emulator=WarpEmulator):
    """For the second warp of a block: each lane's last use of the kernel's last store, or None."""
    grid, store = Grid(0, 1, None, GridStatus.Active, (9, 1, 1), (64, 1, 1), None), last_store(program, kernel)
    data, windows = struct.pack("<Qi4xq", BASE, N, WIDE), Windows(0x7E << 40, 0x7D << 40)
    launch = LaunchConstants(program.cubin, grid, parameters(program.cubin, kernel).start, data, windows)
    watched = [memory_operand(program.statement(store)).address]
    replay = Replay(emulator(program, launch, (BLOCK, 0, 0), 1), store, watched, stops or {})
    replay.go(kernel.address, mask, 50_000, lambda _: False)
    return [uses[-1] if (uses := replay.uses(lane)) else None for lane in range(32)]


def stored_to(program, kernel, **how):
    """The offset from `p` of each lane's last store, or None where it is unknown."""
    addresses = [use and use.numbers[0] for use in replayed(program, kernel, **how)]
    return [address and signed(address - BASE, 64) for address in addresses]


@pytest.mark.parametrize(
    ("version", "flags"), [*((v, "-O3") for v in (75, 80, 89, 90, 100, 120)), (75, "-G"), (90, "-G"), (120, "-G")]
)
def test_addresses_are_those_of_the_source(tmp_path, version, flags):
    program, kernels = kernels_of(SOURCE, tmp_path, version, flags)
    found = {index: stored_to(program, kernels[f"k{at}"]) for at, index in enumerate(INDICES)}
    expected = {index: list(map(compute, WARP)) for index, compute in INDICES.items()}
    assert {index: found[index] for index in INDICES if found[index] != expected[index]} == {}
    for at, index in enumerate(INDICES):
        if flags == "-O3" and index in SPECIAL and (instruction := SPECIAL[index][1].get(version)):
            assert re.search(instruction, "\n".join(own_code(program, kernels[f"k{at}"]).values())), index


# The first three depend on other warps or on chance, and the others on which lanes the hardware runs together.
UNCERTAIN = [
    "p[atomicAdd((int *)p, n)] = 1;",
    "__shared__ volatile int s[64]; s[t] = t; p[s[t]] = 1;",
    "volatile int never_set[8]; p[never_set[t % 8]] = 1;",
    "p[t % 3 ? looped(t, n) + __activemask() : looped(n, t) - __activemask()] = 1;",
    "p[__any_sync(t & 16 ? 0xffff0000 : 0xffff, t == 33)] = 1;",
]
AFTER_DIVERGING = (
    'int x = 0; _Pragma("unroll 1") for (int k = 0; k < t % 3; k++) x = x * n + t; '
    "p[__popc(__ballot_sync(~0u, x > 0))] = 1;"
)
GUESSED = [
    f"int loaded = ((int *)p)[t]; if (loaded > n) {{ __syncwarp(); p[{index}] = 1; }} __nanosleep(loaded);"
    for index in ("t * n", "__shfl_xor_sync(~0u, t * n, 1)")
]


@pytest.fixture(scope="module", params=[90, 120])
def doubtful(request, tmp_path_factory):
    bodies = [*UNCERTAIN, AFTER_DIVERGING, *GUESSED]
    source = SOURCE[: SOURCE.index("extern")] + "".join(KERNEL.format(*each) for each in enumerate(bodies))
    program, kernels = kernels_of(source, tmp_path_factory.mktemp("doubtful"), request.param)
    return {body: (program, kernels[f"k{at}"]) for at, body in enumerate(bodies)}


@pytest.mark.parametrize("body", UNCERTAIN)
def test_what_a_forecast_may_guess_is_unknown_to_a_replay(doubtful, body):
    assert stored_to(*doubtful[body]) == [None] * 32


@pytest.mark.parametrize("body", UNCERTAIN[:3])
def test_the_forecasts_emulator_does_guess(doubtful, body):
    shared = SharedState(SimpleNamespace(global_memory=lambda _address, size: bytes(size)))
    assert None not in stored_to(*doubtful[body], emulator=partial(MultiWarpEmulator, shared=shared))


def test_a_vote_is_known_only_with_all_of_its_lanes(doubtful):
    assert stored_to(*doubtful[AFTER_DIVERGING]) == [sum(t % 3 > 0 for t in WARP)] * 32
    assert stored_to(*doubtful[AFTER_DIVERGING], mask=ALL_LANES >> 1) == [None] * 32


@pytest.mark.parametrize(("body", "first_lane"), [(GUESSED[0], set()), (GUESSED[1], {Assumption.PATH})])
def test_a_guessed_branch_is_an_assumption_until_registers_confirm_it(doubtful, body, first_lane):
    """Only lane 0 still has what it loaded. With the shuffle, its address rests on the way that lane 1 took."""
    program, kernel = doubtful[body]
    sleep = next(pc for pc, text in own_code(program, kernel).items() if text.startswith("NANOSLEEP"))
    (loaded,) = program.statement(sleep).operands
    stops = {lane: Stop(sleep, {} if lane else {loaded: N + 1}) for lane in range(32)}
    uses = replayed(program, kernel, stops=stops)
    assert [use.numbers[0] - BASE for use in uses] == [(t ^ bool(first_lane)) * N for t in WARP]
    assert [use.assumptions for use in uses] == [first_lane, *[{Assumption.PATH}] * 31]


@pytest.mark.parametrize(
    "text",
    [
        *("IADD3.NEW R0, R1, R2, R3", "PRMT.F4E R0, R1, R2, R3", "I2F R0, R1", "FADD R0, R1, R2", "MOV R0, R1.H0_H0"),
        *("IMNMX.S64 P0, PT, R2, R2, R4, PT, !PT", "IMNMX.S64 PT, P1, R2, R2, R4, PT, !PT"),
        *("IMNMX.U64 PT, PT, R2, R2, R4, PT, P0", "IMNMX.S64 PT, PT, R2, -R2, R4, PT, !PT"),
        *("VIMNMX.S16x2.RELU R2, R2, R0, PT", "VIMNMX.U32.RELU R2, R2, R0, PT", "VIMNMX R2, P0, PT, R2, R7, PT"),
        *("IMAD.WIDE.U32 R2, P0, R5, R6, -R2", "IMAD.WIDE R2, -R5, R6, R2", "FLO.U32 R0, P0, R1"),
        *("P2R.B1 R0, PR, R0, 0xf", "P2R R0, PR, RZ, R1", "P2R R0, PR, RZ, 0xff", "R2P PR, R0.H1, 0xf"),
    ],
)
def test_an_unknown_instruction_modifier_or_operand_has_no_rule(text):
    assert assignments(parse(text)) is None


@pytest.mark.parametrize("count", [2, 5, 12])
def test_literals_of_one_length_are_told_apart(tmp_path, count):
    asserts = "".join(f"assert(p[{10 + at}]);" for at in range(count))
    other = "#include <cassert>\n__device__ int before = 0x01010101, empty;"
    (tmp_path / "a.cu").write_text(f"{other}\n__global__ void k(int *p) {{ {asserts} *p = before + empty; }}")
    path = compile_cubin(tmp_path / "a.cu", tmp_path, 90)
    before, after = Cubin(path.read_bytes()).elf, Cubin(load(path)).elf
    data, names = before.read(".nv.global.init"), before.strings_in(before.by_name[".symtab"].link)
    symbols = zip(*(SYMBOL.iter_unpack(elf.read(".symtab")) for elf in (before, after)), strict=True)
    texts = {new[4]: data[old[4] :][: old[5] - 1].decode() for old, new in symbols if "$str" in names[old[0]]}
    assert len(texts) == count + 1
    assert {at: literal_at(after, at) for at in texts} == {at: (text, "p[" not in text) for at, text in texts.items()}


@pytest.mark.parametrize(
    ("test", "operands", "holds"),
    [
        ("GT", "|R0|, 1.5", 1),
        ("GT", "R0, 1.5", 0),
        ("EQ", "-R0, 2", 1),
        ("LT", "-|R0|, -INF", 0),
        ("EQ.FTZ", "R1, RZ", 1),
    ],
)
def test_a_comparison_of_floats_takes_signs_and_subnormals(test, operands, holds):
    warp = WarpEmulator(None, None, (0, 0, 0), 0)
    warp.registers = {"R0": Value(0xC0000000), "R1": Value(1)}
    ((_, result),) = assignments(parse(f"FSETP.{test}.AND P0, PT, {operands}, PT"))
    assert warp.value(result).lanes == holds
