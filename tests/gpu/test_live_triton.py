"""A Triton kernel's arguments by name, at a stop in attention_nan.py."""

import math

import pytest
from live import python_with
from support import ROOT, debug

pytestmark = pytest.mark.gpu
PROGRAM = ROOT / "samples/values/attention_nan.py"


def test_the_arguments_have_their_names_and_memory_takes_them(tmp_path):
    commands = "arguments", "memory Q --count 4", "memory O[0,0,319,:]", "memory K --stats"
    *_, listed, first, row, keys, watched = debug(
        "set breakpoint pending on",
        "break attn_fwd",
        "run",
        *(f"cudainfo {each} --format json" for each in commands),
        "cudainfo watch",
        start=["--args", python_with("triton"), PROGRAM],
        env={"TRITON_CACHE_DIR": str(tmp_path)},
    )
    found = {each["Name"]: each for each in listed.rows}
    assert list(found)[:9] == ["Q", "K", "V", "O", "sm_scale", "stride_h", "stride_n", "N_CTX", "WINDOW"]
    assert [found[name]["Type"] for name in ("Q", "sm_scale", "N_CTX", "D")] == ["*fp16", "fp32", "i32", "constexpr"]
    expected = {"sm_scale": 0.125, "stride_h": 64000, "N_CTX": 1000, "WINDOW": 256, "(global scratch)": 0}
    expected |= {"BLOCK_M": 64, "BLOCK_N": 64, "D": 64}
    assert {name: found[name]["Value"] for name in expected} == expected
    assert found["O"]["Points To"].startswith("float16[2,8,1000,64]")

    assert [each["Address"] for each in first.rows] == [found["Q"]["Value"] + 2 * at for at in range(4)]
    assert all(math.isfinite(each["Value"]) and abs(each["Value"]) < 10 for each in first.rows)
    assert [each["Address"] for each in row.rows] == [found["O"]["Value"] + 2 * (319 * 64 + at) for at in range(64)]
    assert keys.rows[0]["Count"] == 2 * 8 * 1000 * 64
    assert ("-G" in watched.err, "cudainfo arguments" in watched.err) == (False, True)
