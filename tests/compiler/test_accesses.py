"""Addresses and registers against NVIDIA's disassembler, for each family of GPUs."""

import re

import pytest
from compiling import compile_cubin
from life_ranges import check_def_use, def_use_listing
from support import TEST_PROGRAMS

from cudainfo.sass.accesses import access, may_reach_other_blocks, mbarrier_address
from cudainfo.sass.defuse import EVERYTHING, may_write
from cudainfo.sass.opcodes import Space

SPACES = {
    Space.GLOBAL: r"(LDG|STG|ATOMG|REDG?|LDGSTS)\b",
    Space.GENERIC: r"(LD|ST|ATOM)\b",
    Space.SHARED: r"(LDS|STS|ATOMS|LDSM|SYNCS)\b",
    Space.LOCAL: r"(LDL|STL)\b",
}
SIZES = (
    (32, r"\.256"),
    (16, r"\.128|^LDSM|F32x4|F16x8"),
    (8, r"\.[SF]?64|^SYNCS|F32x2|F16x4"),
    (2, r"\.[US]16"),
    (1, r"\.[US]8"),
    (4, ""),
)


def check_address(found, text):
    mnemonic, address = text.split()[0], re.findall(r"\[([^]]*)\]", text)[-1]
    assert re.match(SPACES[found.space], mnemonic), text
    assert found.size == next(size for size, pattern in SIZES if re.search(pattern, mnemonic)), text
    is_wide = found.space in (Space.GLOBAL, Space.GENERIC)
    registers, uniforms, offset, scale = (), (), 0, 1
    for term in address.split("+"):
        if match := re.fullmatch(r"R(\d+)(\.64|\.U32|\.X(\d+))?", term):
            registers = (int(match[1]), int(match[1]) + 1)[: 1 + (is_wide and match[2] != ".U32")]
            scale = int(match[3] or 1)
        elif match := re.fullmatch(r"UR(\d+)", term):
            uniforms = (int(match[1]), int(match[1]) + 1)[: 1 + is_wide]
        elif not re.match("U?RZ", term):
            offset = int(term, 16)
    assert (found.registers, found.uniforms, found.offset) == (registers, uniforms, offset), text
    assert not registers or found.scale == scale, text
    condition = re.search(r"\], (!?)P([\dT])$", text)
    assert found.condition == (condition and (int(condition[2].replace("T", "7")), not condition[1])), text
    assert "ZFILL" not in mnemonic


def check_listing(listing):
    """Returns the accesses that were decoded, and the share of instructions whose writes are not known."""
    decoded, unknown = [], 0
    for line in listing:
        instruction, text = line.instruction, line.text
        if found := access(instruction) or mbarrier_address(instruction):
            check_address(found, text)
            decoded.append(found)
        else:
            assert not re.match(r"(LD|ST|ATOM|RED)[GSL]?\b", text), text
        assert may_reach_other_blocks(instruction) == bool(re.match(r"(LD|ST|ATOM|STAS|REDAS)\b", text)), text
        assert instruction.reads_time == bool(re.match(r"NANOSLEEP|CS2U?R.*(CLOCK|TIMER)", text)), text
        check_def_use(line)
        unknown += may_write(instruction) == EVERYTHING
    return decoded, unknown / len(listing)


@pytest.mark.parametrize(("version", "flags"), [*((v, "-O3") for v in (75, 80, 89, 90, 100, 120)), (90, "-G")])
def test_addresses_and_writes_agree_with_nvdisasm(tmp_path, version, flags):
    cubin = compile_cubin(TEST_PROGRAMS / "accesses.cu", tmp_path, version, flags)
    decoded, unknown = check_listing(list(def_use_listing(cubin, version)))
    assert {found.space for found in decoded} == set(Space)
    assert {found.size for found in decoded} >= {1, 2, 4, 8, 16}
    assert unknown < 0.05
