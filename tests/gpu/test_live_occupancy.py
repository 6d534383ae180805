"""Occupancy and live registers of real launches, against the runtime's own figures."""

import re

import pytest
from live import AT_ODD_PATH, DEBUG, OPTIMISED, build, until_hung
from support import debug, rows, without

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("case", range(4))
def test_blocks_for_an_sm_are_the_runtimes(tmp_path, case):
    core = tmp_path / "core"
    commands = ("cudainfo grids --format json", "cudainfo sms --format json", f"gcore --no-cpu --cuda-core-file {core}")
    *_, grids, sms, _, _ = debug(
        *until_hung(tmp_path, case), *commands, f"cudainfo record save {core}", start=[build("occupancy", OPTIMISED)]
    )
    printed = {name: int(n) for name, n in re.findall(r"(\w+)=(\d+)", (tmp_path / "printed").read_text())}
    (grid,) = grids.rows
    print(printed, grid)
    assert grid["Max Blocks per SM"] == printed["max_blocks_per_sm"]
    assert grid["Occupancy Limiter"] == ("blocks", "registers", "shared memory", "warps")[case]
    assert 0 <= grid["Allocated Shared Memory"] - 1024 - printed["dynamic_shared"] < 128
    assert grid["Lanes in Use"] == (25 if case == 0 else 100)
    assert max(sm["# Blocks"] for sm in sms.rows) <= printed["max_blocks_per_sm"]
    if printed["blocks"] >= len(sms.rows) * printed["max_blocks_per_sm"]:
        assert grid["Resident Occupancy"] == grid["Theoretical Occupancy"]
    assert without(grids.rows, "Current") == without(rows("grids", core), "Current")


def test_live_registers_equal_a_gcores_and_the_program_goes_on(tmp_path):
    core = tmp_path / "core"
    questions = (
        "cudainfo warps --columns blockIdx,WarpIndex,LiveRegisters --format json",
        "cudainfo pressure diverge --instructions --format json",
    )
    commands = (*questions, f"gcore --no-cpu --cuda-core-file {core}", *(f"{q} --core {core}" for q in questions))
    # Each has a cache of its own, so that the dump's answers are not the live ones over again.
    fresh = f"python import os; os.environ['XDG_CACHE_HOME'] = '{tmp_path}/second'"
    outputs = debug(
        *AT_ODD_PATH,
        *commands[:3],
        fresh,
        *commands[3:],
        "delete",
        "continue",
        start=[build("diverge", DEBUG)],
        env={"XDG_CACHE_HOME": str(tmp_path / "first")},
    )
    warps, listing, _, _, dumped_warps, dumped_listing, _, end = outputs[len(AT_ODD_PATH) :]
    assert all(row["Live Registers"] for row in warps.rows)
    assert (warps.rows, listing.rows) == (dumped_warps.rows, dumped_listing.rows)
    assert "exited normally" in end.out
