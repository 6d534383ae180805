"""Loops that wait are told from loops that work, in what nvcc makes for each family of GPUs."""

import re

import pytest
from compiling import compile_cubin, disassemble
from support import TEST_PROGRAMS

from cudainfo.cubin import operands
from cudainfo.cubin.calls import Calls
from cudainfo.cubin.image import Cubin
from cudainfo.cubin.waiting_loops import WaitingLoops
from cudainfo.sass.instruction import Op
from cudainfo.sass.loops import LoopForest

FAMILIES = (75, 80, 90, 100, 120)
WRITES_NO_REGISTER = re.compile(r"ST|RED|BAR|WARPSYNC|NANOSLEEP|CALL|RET|BRX|BMOV")


def check_registers(instruction, text):
    """Nothing that nvdisasm shows as read is missed, and nothing is taken to be replaced that is not written."""
    mnemonic, _, rest = text.partition(" ")
    parts = [part for part in rest.split(", ") if not re.fullmatch(r"!?U?P[T\d]", part)]
    has_result = parts and not WRITES_NO_REGISTER.match(mnemonic) and re.fullmatch(r"R(\d+|Z)", parts[0])
    writes_predicate_only = re.match(r"\w*SETP", mnemonic)
    result = parts.pop(0) if has_result and not writes_predicate_only else None
    if instruction.op in (Op.ARITHMETIC, Op.OTHER) and not mnemonic.startswith("BMOV"):
        for number in re.findall(r"\bR(\d+)", " ".join(parts)):
            assert operands.reads(instruction) >> int(number) & 1, text
    if replaced := operands.replaces(instruction):
        assert result, text
        width = 4 if ".128" in mnemonic else 2 if ".64" in mnemonic else 1
        assert replaced & ~((1 << width) - 1 << int(result[1:])) == 0, text
    if operands.only_carries(instruction) and instruction.op is Op.ARITHMETIC:
        assert not re.match(r"(R\w+, )?P\d", rest), text
    assert operands.reads_others_writes(instruction) == bool(re.match(r"ATOM|LDG?\..*STRONG", mnemonic)), text


@pytest.mark.parametrize("build", ["-lineinfo", "-G"])
@pytest.mark.parametrize("version", FAMILIES)
def test_waiting_loops_are_told_from_working_ones(tmp_path, version, build):
    path = compile_cubin(TEST_PROGRAMS / "loops.cu", tmp_path, version, build)
    for instruction, _, text, _ in disassemble(path, version):
        check_registers(instruction, text)

    cubin = Cubin(path.read_bytes())
    finder = WaitingLoops(cubin)
    loops = {kernel.name: finder.reached_from(kernel) for kernel in cubin.functions if kernel.is_kernel}
    assert len(loops) == 25
    assert all(loops.values())
    waiting = {name for name, found in loops.items() if any(loop.may_wait for loop in found)}
    assert waiting == {name for name in loops if name.startswith("waits_")}

    polling = set()
    for kernel in (function for function in cubin.functions if function.is_kernel):
        for function, cfg in finder.calls.reached_from(kernel):
            nesting = LoopForest(cfg)
            innermost = {pc: around[-1] for pc in cfg.pcs if (around := nesting.around(pc))}
            # Every eighth is enough, since the plain way to find out is slow.
            assert all((pc in innermost) == cfg.is_in_loop(pc) for pc in cfg.pcs[::8])
            if any(finder.may_wait(function, cfg, cycle.body) for cycle in set(innermost.values())):
                polling.add(kernel.name)
    assert polling == waiting


@pytest.mark.parametrize("build", ["-lineinfo", "-G"])
@pytest.mark.parametrize("version", FAMILIES)
def test_calls_into_the_driver_are_named(tmp_path, version, build):
    source = tmp_path / "a.cu"
    source.write_text('#include <cassert>\n#include <cstdio>\n__global__ void k(int n) { printf("%d", n); assert(n); }')
    cubin = Cubin(compile_cubin(source, tmp_path, version, build).read_bytes())
    calls = Calls(cubin)
    code = calls.reached_from(next(function for function in cubin.functions if function.is_kernel))
    named = [calls.named(function, cfg, pc) for function, cfg in code for pc in cfg.pcs_of(Op.CALL)]
    assert sorted(function.name for function in named if not function.section) == ["__assertfail", "vprintf"]
