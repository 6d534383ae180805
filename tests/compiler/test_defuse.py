"""The opcode table and the def/use model against nvdisasm's own dataflow analysis, for each family of GPUs."""

import pytest
from compiling import compile_cubin
from life_ranges import check_def_use, def_use_listing
from support import TEST_PROGRAMS

from cudainfo.sass.defuse import EVERYTHING, GENERAL, Bank, may_write, must_write, reads
from cudainfo.sass.instruction import decode


@pytest.mark.parametrize("version", [75, 80, 90, 100, 120])
def test_all_four_banks_agree_with_nvdisasm(tmp_path, version):
    listing = list(def_use_listing(compile_cubin(TEST_PROGRAMS / "uniforms.cu", tmp_path, version), version))
    for line in listing:
        check_def_use(line)
    assert {bank for line in listing for bank, _ in line.written} == set(Bank)
    assert {bank for line in listing for bank, _ in line.read} == set(Bank)

    # A model that had every instruction read and write everything would pass the checks above.
    assert not any(may_write(line.instruction) == EVERYTHING for line in listing)
    for ours, theirs in ((reads, "read"), (may_write, "written"), (must_write, "written")):
        unguarded = [line for line in listing if not line.instruction.guard]
        exact = [ours(line.instruction).bit_count() == len(getattr(line, theirs)) for line in unguarded]
        assert sum(exact) > 0.8 * len(exact)


@pytest.mark.parametrize("version", [75, 90, 120])
def test_barriers_branches_and_matrices_agree_with_nvdisasm(tmp_path, version):
    listing = list(def_use_listing(compile_cubin(TEST_PROGRAMS / "instructions.cu", tmp_path, version), version))
    for line in listing:
        check_def_use(line)
    assert {"BAR", "WARPSYNC", "HMMA"} <= {line.instruction.opcode.name for line in listing if line.read}


@pytest.mark.parametrize(("high", "written", "read"), [(0x078E0000, [5], [6]), (0x078E0200, [4, 5], [6, 7])])
def test_a_plain_add_on_sm_120_is_as_wide_as_its_encoding_says(high, written, read):
    """nvcc 13.5 uses IADD for 32 bits too: `IADD R5, R6, 0x1` and `IADD.64 R4, R6, 0x1`."""
    add = decode(high << 64 | 0x0000000106007835 | written[0] << 16, 120)
    assert (may_write(add), reads(add) & GENERAL) == (Bank.R.of(*written), Bank.R.of(*read))
