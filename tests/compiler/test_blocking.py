"""The ways in which a lane can block, and what its loops read, on the compiler's code for every architecture."""

import random
import re
import struct
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest
from compiling import compile_cubin, disassemble, require_target
from support import TEST_PROGRAMS

from cudainfo.cubin.image import Cubin
from cudainfo.cubin.retry_lines import corrected_frames
from cudainfo.cubin.shared_variables import shared_variable_at, shared_variables
from cudainfo.cubin.waiting_loops import reads_others_writes
from cudainfo.sass.accesses import access, mbarrier_token
from cudainfo.sass.cfg import Cfg
from cudainfo.sass.counting import MANY, counts_before
from cudainfo.sass.instruction import KNOWN_ARCHITECTURES, Constant, Op, Register
from cudainfo.sass.loop_values import LoopValues
from cudainfo.sass.loops import Loop, LoopForest
from cudainfo.sass.spins import attempt_in_idle_loop, while_tests_fail

VERSIONS = sorted(KNOWN_ARCHITECTURES)
every_version = pytest.mark.parametrize("version", VERSIONS)
from_sm_90 = pytest.mark.parametrize("version", [version for version in VERSIONS if version >= 90])


@cache
def compiled(version, build="-lineinfo"):
    """The cubin, and nvdisasm's text of each instruction. From sm_90 on it has the chip's own features."""
    require_target(version)
    with tempfile.TemporaryDirectory() as folder:
        path, target = Path(folder, "a.cubin"), f"-arch=sm_{version}{'a' if version >= 90 else ''}"
        command = ["nvcc", "-cubin", target, build, "-o", path, TEST_PROGRAMS / "blocking.cu"]
        subprocess.run(command, check=True, capture_output=True)
        return Cubin(path.read_bytes()), [(each, text) for each, _, text, _ in disassemble(path, version)]


def cfg_of(version, kernel, build="-lineinfo"):
    cubin, _ = compiled(version, build)
    return cubin.cfg(next(function for function in cubin.functions if function.name == kernel))


@every_version
def test_blocking_instructions_agree_with_nvdisasm(version):
    masks = set()
    for instruction, text in compiled(version)[1]:
        mnemonic, *operands = re.split(r",? +", text)
        assert (instruction.op is Op.ALLOCATION) == bool(re.search("TRY_ALLOC|FIND_AND_SET", mnemonic)), text
        assert instruction.requested_registers == (232 if "TRY_ALLOC" in mnemonic else None), text
        is_swap = re.match(r"ATOM.*\.(CAS|EXCH)", mnemonic) and "RZ" not in operands[:2]
        assert instruction.may_take_lock == bool(is_swap), text
        assert instruction.waits_for_grid == (mnemonic == "ACQBULK"), text
        assert instruction.arrives_later == mnemonic.startswith(("ARRIVES", "UTCBAR")), text
        assert instruction.may_arrive_remotely == bool(re.match(r"SYNCS\.ARRIVE.*\.RED", mnemonic)), text
        assert (instruction.opcode.name == "UCGABAR_ARV") == (mnemonic == "UCGABAR_ARV"), text
        if instruction.op is Op.MBARRIER_TEST:
            assert mbarrier_token(instruction).number == int(operands[-1][1:].replace("Z", "255")), text
        if instruction.op is Op.WARP_SYNC:
            assert instruction.is_collective == ("COLLECTIVE" in mnemonic), text
            assert not instruction.is_conditional, text
            assert instruction.sync_mask == (0xFFFFFFFF if ".ALL" in mnemonic else operand(operands[0])), text
            masks.add(type(instruction.sync_mask))
    assert masks == ({Register, int} if version >= 90 else {Register, int, Constant})


def operand(text):
    if constant := re.fullmatch(r"c\[(\w+)\]\[(\w+)\]", text):
        return Constant(int(constant[1], 16), int(constant[2], 16))
    return Register("R", int(text[1:])) if text[0] == "R" else int(text, 16)


@every_version
@pytest.mark.parametrize("kernel", ["sync_fixed", "sync_variable", "shuffle", "vote", "match", "block_vote"])
def test_diverged_lanes_block_at_a_warpsync(version, kernel):
    assert cfg_of(version, kernel).pcs_of(Op.WARP_SYNC)


@every_version
def test_lanes_that_must_meet_from_two_places_get_one_warpsync_or_collective_ones(version):
    """So two plain ones never release each other."""
    cfg = cfg_of(version, "two_shuffles")
    assert [cfg.at(pc).is_collective for pc in cfg.pcs_of(Op.WARP_SYNC)] == ([True, True] if version >= 90 else [False])


@from_sm_90
def test_allocations_are_found_from_anywhere_in_their_loops_and_nowhere_else(version):
    for kernel in ("registers", *(["tensor_memory"] if 100 <= version < 120 else [])):
        cfg = cfg_of(version, kernel)
        (loop,) = {loop for pc in cfg.pcs_of(Op.ALLOCATION) for loop in LoopForest(cfg).around(pc)}
        assert {pc for pc in cfg.pcs if attempt_in_idle_loop(cfg, pc, Op.ALLOCATION)} == loop.body


@from_sm_90
def test_only_a_wait_without_a_timeout_goes_on_for_ever(version):
    for kernel, is_endless in (("parity", True), ("gives_up", False)):
        cfg = cfg_of(version, kernel)
        tests = [pc for pc in cfg.pcs_of(Op.MBARRIER_TEST) if not cfg.at(pc).guard]
        assert {while_tests_fail(cfg, pc, 0) is not None for pc in tests} == {is_endless}


@from_sm_90
def test_arrivals_at_a_cluster_barrier_are_counted(version):
    cfg = cfg_of(version, "cluster")
    arrivals = counts_before(cfg, 0, lambda each: each.opcode.name == "UCGABAR_ARV")
    (arrive,) = (pc for pc in cfg.pcs if cfg.at(pc).opcode.name == "UCGABAR_ARV")
    assert (arrivals[arrive], arrivals[arrive + 16]) == ((0, 0), (1, 1))
    assert {arrivals[pc] for pc in cfg.pcs_of(Op.LEAVE)} == {(0, 1)}
    assert {counts_before(cfg, 0, reads_others_writes)[pc] for pc in cfg.pcs_of(Op.CLUSTER_WAIT)} == {(1, MANY)}


POINTER, GOAL, VARIABLE = 0x7F00FFFFFFF8, 160, 0x7E0012345600
"""The pointer's low half overflows when an index is added."""


class AtEntry:
    """A lane whose registers are what the straight-line code before its loop gave them."""

    def __init__(self, cfg, head):
        self.cfg, self.head = cfg, head
        code = b"".join(cfg.at(pc).word.to_bytes(16, "little") for pc in range(0, head + 1, 16))
        prologue = Cfg(code, 0, cfg.at(0).sm_version, [0])
        self.prologue = LoopValues(Loop(prologue, frozenset(prologue.pcs)))
        start = 0x380 if cfg.at(0).sm_version >= 100 else 0x210 if cfg.at(0).sm_version >= 90 else 0x160
        words = struct.unpack("<5I", struct.pack("<QIQ", POINTER, GOAL, VARIABLE))
        places = [(0, start), (0, start + 4), (0, start + 8), (4, 0), (4, 4)]
        self.constants = dict(zip(places, words, strict=True))

    def read(self, operand):
        if isinstance(operand, Register):
            return self.prologue.value(self.head, operand, self)
        return self.constants.get(operand) if isinstance(operand, Constant) else operand


@every_version
@pytest.mark.parametrize(
    ("kernel", "address", "conditions"),
    [
        ("poll_argument", POINTER + 12, {(">=", 77), (">", 76)}),
        ("poll_variable", VARIABLE + 8, {(">=", GOAL)}),
        ("poll_negative", POINTER + 4, {("<=", -5), ("<", -4)}),
        ("poll_onward", None, {("==", 0)}),
    ],
)
def test_a_polled_address_and_its_goal(version, kernel, address, conditions):
    values, load, lane = polling_loop(cfg_of(version, kernel))
    assert values.address(load, access(lane.cfg.at(load)), lane) == address
    assert values.exit_condition(load, lane) in conditions


@pytest.mark.parametrize("version", [80, 90, 120])
def test_a_debug_build_computes_its_address_in_the_loop(version):
    values, load, lane = polling_loop(cfg_of(version, "poll_argument", "-G"))
    assert values.address(load, access(lane.cfg.at(load)), lane) == POINTER + 12


def polling_loop(cfg):
    forest = LoopForest(cfg)
    load = next(pc for pc in cfg.pcs if reads_others_writes(cfg.at(pc)) and forest.around(pc))
    loop = forest.around(load)[-1]
    return LoopValues(loop), load, AtEntry(cfg, loop.head)


@pytest.mark.parametrize("build", ["-lineinfo", "-G", "-G -rdc=true -dlink"])
@pytest.mark.parametrize("version", [75, 90, 120])
def test_shared_variables_lie_where_the_linker_or_the_instructions_put_them(tmp_path, version, build):
    chance, kernels = random.Random(version), {}
    source = "__shared__ int outer[5];\n__shared__ int unused[9];\nextern __shared__ int dynamic[];\n"
    for kernel in (f"kernel{number}" for number in range(12)):
        kinds = [
            chance.choice(["char", "short", "long long", "alignas(128) float"]) for _ in range(chance.randint(1, 5))
        ]
        own = "".join(f"__shared__ {kind} v{at}[{chance.randint(2, 40)}];" for at, kind in enumerate(kinds))
        names = [f"v{at}" for at in range(len(kinds))] + chance.sample(["outer", "dynamic"], chance.randint(0, 2))
        chance.shuffle(names)
        # Volatile stores keep their order.
        stores = "".join(f"((volatile char *){name})[p[0]] = 1;" for name in names)
        source += f'extern "C" __global__ void {kernel}(int *p) {{ {own} {stores} }}\n'
        kernels[kernel] = names
    (tmp_path / "a.cu").write_text(source)
    cubin = Cubin(compile_cubin(tmp_path / "a.cu", tmp_path, version, *build.split()).read_bytes())
    start = 1024 if version >= 90 else 0
    for kernel in (function for function in cubin.functions if function.name in kernels):
        static = [name for name in kernels[kernel.name] if name != "dynamic"]
        found = shared_variables(cubin, kernel)
        named = [shared_variable_at(cubin, kernel, each.address).name for each in found]
        if "-G" in build:
            assert set(static) - {"outer"} <= set(named) <= set(static)
            assert min(each.address for each in found) >= start
            continue
        cfg, addresses = cubin.cfg(kernel), {name: each.address for name, each in zip(named, found, strict=True)}
        assert sorted(named) == sorted(static)
        if version < 90:
            offsets = [access(cfg.at(pc)).offset for pc in cfg.pcs if cfg.at(pc).opcode.name == "STS"]
            used = dict(zip(kernels[kernel.name], offsets, strict=True))
            assert addresses == {name: used[name] for name in static}
        else:
            # The code adds each variable's distance to the start of the block's window.
            constants = {0} | {cfg.at(pc).immediate for pc in cfg.pcs}
            assert all(address in constants or address - start in constants for address in addresses.values())


def test_variables_are_not_guessed_where_a_callee_has_its_own(tmp_path):
    (tmp_path / "a.cu").write_text(
        "__device__ __noinline__ void f(int *p) { __shared__ volatile int inner[7]; inner[p[0]] = 1; }\n"
        'extern "C" __global__ void k(int *p) { __shared__ volatile int own[3]; own[p[0]] = 1; f(p); }\n'
    )
    cubin = Cubin(compile_cubin(tmp_path / "a.cu", tmp_path, 90, "-lineinfo").read_bytes())
    assert shared_variables(cubin, next(function for function in cubin.functions if function.is_kernel)) == []


@from_sm_90
def test_a_wait_whose_loop_was_moved_keeps_its_caller(version, tmp_path):
    cubin = Cubin(compile_cubin(TEST_PROGRAMS / "retries.cu", tmp_path, version, "-lineinfo").read_bytes())
    was_wrong = False
    for kernel in cubin.functions:
        cfg = cubin.cfg(kernel)
        for pc in (pc for pc in cfg.pcs_of(Op.MBARRIER_TEST) if cfg.at(pc - 16).opcode.name == "YIELD"):
            line = cfg.at(pc).bits(40, 24) // 8
            assert corrected_frames(cubin, kernel, pc)[-1].line == line
            was_wrong |= cubin.frames(kernel, pc)[-1].line != line
    assert was_wrong
