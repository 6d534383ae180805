"""The decoder against NVIDIA's disassembler, for every architecture that it claims to know."""

import re

import pytest
from compiling import compile_cubin, disassemble
from support import TEST_PROGRAMS

from cudainfo.cubin import properties
from cudainfo.cubin.image import Cubin
from cudainfo.sass.defuse import Bank, may_write
from cudainfo.sass.instruction import KNOWN_ARCHITECTURES, Constant, Op, Register

MNEMONICS = {
    Op.BARRIER: r"BAR\.(SYNC|RED)",
    Op.BARRIER_ARRIVE: r"BAR\.ARV",
    Op.CLUSTER_WAIT: "UCGABAR_WAIT",
    Op.MBARRIER_TEST: r"SYNCS\.PHASECHK",
    Op.WARP_SYNC: "WARPSYNC",
    Op.RECONVERGE: "BSYNC",
    Op.TRAP: r"BPT\.TRAP",
    Op.BRANCH: "BRA",
    Op.INDIRECT_BRANCH: "BRX|JM[PX]",
    Op.CALL: "CALL",
    Op.LEAVE: "EXIT|RET",
    Op.MATRIX: "[HI]MMA",
    Op.IDLE: r"NANOSLEEP|YIELD|BSSY|BREAK|S2U?R|U?LDC|VOTEU|ENDCOLLECTIVE",
}


def number_or_register(operand):
    return int(operand, 16) if operand.startswith("0x") else None


def check_operands(instruction, guard, text, distance):
    mnemonic, *operands = re.split(r",? +", text)
    registers = [int(operand[1:]) for operand in operands if re.fullmatch(r"R\d+", operand)]
    if instruction.op in (Op.BARRIER, Op.BARRIER_ARRIVE):
        number, threads, register = instruction.barrier
        counts = [operand for operand in operands[1:] if "P" not in operand]
        assert number == number_or_register(operands[0])
        assert threads == (number_or_register(counts[0]) if counts else 0)
        assert set(registers) <= {register}
        assert instruction.defers_blocking == ("DEFER_BLOCKING" in mnemonic)
    elif instruction.op is Op.BRANCH:
        assert instruction.branch_distance == distance
        assert instruction.is_conditional == bool(guard or len(operands) > 1 or mnemonic != "BRA")
    elif instruction.op is Op.WARP_SYNC:
        if registers:
            assert instruction.sync_mask == Register("R", registers[0])
        elif constant := re.search(r"c\[(\w+)\]\[(\w+)\]", text):
            assert instruction.sync_mask == Constant(int(constant[1], 16), int(constant[2], 16))
        else:
            assert instruction.sync_mask == (0xFFFFFFFF if "ALL" in mnemonic else int(operands[0], 16))
        assert instruction.is_collective == ("COLLECTIVE" in mnemonic)
    elif instruction.op is Op.ARITHMETIC and not mnemonic.startswith("U"):
        for result in operands[:2]:
            if re.fullmatch(r"P\d", result) and not mnemonic.startswith(("P2", "R2P")):
                assert may_write(instruction) & Bank.P.of(int(result[1]))
        if registers and operands[0].startswith("R") and operands[0] != "RZ":
            assert may_write(instruction) & Bank.R.of(registers[0])
            assert ".WIDE" not in mnemonic or may_write(instruction) & Bank.R.of(registers[0] + 1)


@pytest.mark.parametrize("build", ["-lineinfo", "-G"])
@pytest.mark.parametrize("version", sorted(KNOWN_ARCHITECTURES))
def test_decoding_agrees_with_nvdisasm(tmp_path, version, build):
    path = compile_cubin(TEST_PROGRAMS / "instructions.cu", tmp_path, version, build)
    seen = set()
    for instruction, guard, text, distance in disassemble(path, version):
        expected = next((op for op, pattern in MNEMONICS.items() if re.match(pattern, text)), None)
        assert instruction.op is expected or (expected is None and instruction.op not in MNEMONICS), text
        assert instruction.guard == (guard and (int(guard[-2].replace("T", "7")), "!" not in guard)), text
        assert not (instruction.op is Op.ARITHMETIC and re.match("LD|ST|ATOM|RED|SYNCS", text)), text
        check_operands(instruction, guard, text, distance)
        seen.add(instruction.op)
    from_sm_90 = {Op.CLUSTER_WAIT, Op.MBARRIER_TEST} if version >= 90 else set()
    assert seen >= {Op.BARRIER, Op.BARRIER_ARRIVE, Op.TRAP, Op.WARP_SYNC, Op.RECONVERGE, Op.MATRIX, *from_sm_90}

    cubin = Cubin(path.read_bytes())
    kernel = next(function for function in cubin.functions if function.name == "barriers")
    assert (cubin.elf.sm_version, properties.static_shared_memory(cubin, kernel)) == (version, 400)


@pytest.mark.parametrize(("body", "launches"), [("child<<<1, 1>>>();", True), ("cudaGetDevice(p);", False)])
def test_linking_the_device_runtime_is_not_yet_dynamic_parallelism(tmp_path, body, launches):
    source = tmp_path / "a.cu"
    source.write_text(f"__global__ void child() {{}}\n__global__ void parent(int *p) {{ {body} }}\n")
    path = compile_cubin(source, tmp_path, 90, "-G", "-rdc=true", "-dlink", "-lcudadevrt")
    assert properties.launches_kernels(Cubin(path.read_bytes())) == launches
