"""The replay computes what C does, in the code that nvcc makes for each architecture."""

import struct

import pytest
from compiling import compile_cubin
from sass_gpu import load

from cudainfo.analysis.launch_constants import LaunchConstants, Windows
from cudainfo.cubin.elf import SYMBOL
from cudainfo.cubin.image import Cubin
from cudainfo.cubin.literals import literal_at
from cudainfo.cubin.parameters import parameters
from cudainfo.cubin.program import program_of
from cudainfo.emulator.replay import Replay
from cudainfo.emulator.warp import WarpEmulator
from cudainfo.model import Grid, GridStatus
from cudainfo.sass.semantics import assignments
from cudainfo.sass.statements import memory_operand, parse

BASE, N, WIDE, BLOCK = 0x7F00FFFFFF00, 7, -(5 << 33) - 3, 3


def signed(number, bits=32):
    return (number + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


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
    "(int)sqrtf(t * n)": lambda t: None,
    "p[t]": lambda t: None,
}
SOURCE = """
__device__ __noinline__ int looped(int t, int n) { int sum = 0; for (int k = 0; k < n + t % 3; k++) sum += k * t; return sum; }
__device__ int listed(int t, int n) { volatile short list[8]; for (int k = 0; k < 8; k++) list[k] = k * t; return list[(t + n) % 8]; }
"""  # noqa: E501
SOURCE += "".join(
    f'extern "C" __global__ void k{at}(char *p, int n, long long w) {{ int t = threadIdx.x, b = blockIdx.x; '
    f"p[{index}] = 1; }}\n"
    for at, index in enumerate(INDICES)
)


def stored_to(cubin, kernel):
    """For the second warp of a block: the offset from `p` of each lane's last store, or None where it is unknown."""
    program, grid = program_of(cubin, kernel), Grid(0, 1, None, GridStatus.Active, (9, 1, 1), (64, 1, 1), None)
    own = [pc for pc in program.text if cubin.function_at(pc) == kernel]
    store = max(pc for pc in own if program.statement(pc).name in ("ST", "STG"))
    data, windows = struct.pack("<Qi4xq", BASE, N, WIDE), Windows(0x7E << 40, 0x7D << 40)
    launch = LaunchConstants(cubin, grid, parameters(cubin, kernel).start, data, windows)
    machine = WarpEmulator(program, launch, (BLOCK, 0, 0), 1)
    run = Replay(machine, store, [memory_operand(program.statement(store)).address], {})
    run.go(kernel.address, (1 << 32) - 1, 50_000, lambda _: False)
    addresses = [uses[-1].numbers[0] if (uses := run.uses(lane)) else None for lane in range(32)]
    return [address and signed(address - BASE, 64) for address in addresses]


@pytest.mark.parametrize(
    ("version", "flags"), [*((v, "-O3") for v in (75, 80, 89, 90, 100, 121)), (75, "-G"), (90, "-G"), (120, "-G")]
)
def test_addresses_are_those_of_the_source(tmp_path, version, flags):
    (tmp_path / "a.cu").write_text(SOURCE)
    cubin = Cubin(load(compile_cubin(tmp_path / "a.cu", tmp_path, version, flags, "-w")))
    kernels = {function.name: function for function in cubin.functions}
    found = {index: stored_to(cubin, kernels[f"k{at}"]) for at, index in enumerate(INDICES)}
    expected = {index: list(map(compute, range(32, 64))) for index, compute in INDICES.items()}
    assert [index for index in INDICES if found[index] != expected[index]] == [], found


@pytest.mark.parametrize(
    "text", ["IADD3.NEW R0, R1, R2, R3", "PRMT.F4E R0, R1, R2, R3", "I2F R0, R1", "FADD R0, R1, R2", "MOV R0, R1.H0_H0"]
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
