"""`cudainfo break`, with the real driver."""

import re
import subprocess

import pytest
from live import DEBUG, OPTIMISED, build, python_with, session
from support import PROGRAMS, debug

pytestmark = pytest.mark.gpu
BUILDS = pytest.mark.parametrize("flags", [DEBUG, OPTIMISED])
FOCUS, LAUNCH = "cudainfo focus", "cudainfo arguments --format json"


def results(text):
    return re.findall(r"^(?:result|row 1000).*", text, re.MULTILINE)


def plainly(program):
    return results(subprocess.run([program], capture_output=True, text=True, check=True).stdout)


@BUILDS
def test_one_block_of_a_matrix_product(flags):
    program = build("gemm_tiles", flags)
    steps = "cudainfo break gemm_tiles.cu:13 --block 125,62 --thread 3,9", ("run", "run"), ("focus", FOCUS)
    seen = session(program, "auto", *steps, "delete", ("end", "continue"))
    assert "is slow" not in seen["run"].err
    assert "block (125,62,0), thread (3,9,0)" in seen["focus"].out
    assert results(seen["end"].out) == plainly(program)


def test_a_filter_with_a_variable():
    steps = "cudainfo break gemm_tiles.cu:13 --block 125,62 --eval inside --filter '!inside'", "run", ("focus", FOCUS)
    assert re.search(
        r"block \(125,62,0\), thread \(10,", session(build("gemm_tiles", DEBUG), "auto", *steps)["focus"].out
    )


@BUILDS
def test_many_kernels_stop_in_the_right_block_and_compute_the_same(flags):
    program, steps, wanted = build("gated", flags), [], []
    for mix in range(16):
        for name, block, flat in (
            ("line", (7000 + mix, 0, 0), 7000 + mix),
            ("cube", (mix, 3, 19), 7660 + mix),
            ("clustered", (mix, 71, 0), 7100 + mix),
        ):
            # A test of the flat index is too long for the NOPs behind a kernel, so its section grows.
            option = f"--filter 'FlatBlockIdx == {flat}'" if mix % 2 else "--block {},{},{}".format(*block)
            steps.append(f"cudainfo break {name}{mix} {option}")
            wanted.append("block ({},{},{}),".format(*block))
    stops = [step for number in range(1, len(wanted) + 1) for step in (FOCUS, f"delete {number}", "continue")]
    outputs = debug(*steps, "run", *stops, start=[program], timeout=240)[len(steps) :]
    assert [block for block, output in zip(wanted, outputs[1::3], strict=True) if block not in output.out] == []
    assert not any("is slow" in output.err for output in outputs)
    assert results("".join(output.out for output in outputs)) == plainly(program)


@pytest.mark.parametrize(("launch", "options"), [(1, ""), (1000, ""), (7, "--block 4999")])
def test_one_launch_of_many(launch, options):
    steps = f"cudainfo break blocks.cu:6 --launch {launch} {options}", ("run", "run 5000 1500"), ("passed", LAUNCH)
    seen = session(build("blocks", OPTIMISED), "auto", *steps, "delete", ("end", "continue"))
    assert f", of launch {launch}." in seen["run"].err
    assert int(seen["passed"].rows[1]["Value"]) == launch
    assert results(seen["end"].out) == ["result 0 1500"]


def test_a_kernel_that_is_loaded_is_slow_until_the_next_run():
    first = "break mark", "run 4000", "delete", "cudainfo break blocks.cu:6 --block 3900"
    again = ("again", "run 4000"), ("second", FOCUS)
    seen = session(build("blocks", DEBUG), "auto", *first, ("slow", "continue"), ("first", FOCUS), *again)
    assert "`run` again" in seen["slow"].err
    assert "is slow" not in seen["again"].err
    assert all("block (3900,0,0)" in seen[name].out for name in ("first", "second"))


def test_a_block_that_no_grid_has():
    seen = session(build("blocks", OPTIMISED), "auto", "cudainfo break mark --block 70000", ("run", "run 50000"))
    assert "(50000,1,1)" in seen["run"].err
    assert results(seen["run"].out) == ["result 0 1"]


def test_with_warps_frozen():
    at = "cudainfo break gemm_tiles.cu:{} --block 125,62 --warp 1".format
    steps = at(13), "run", "delete", at(14), "cudainfo freeze --all", "cudainfo thaw", "cudainfo continue"
    found = session(build("gemm_tiles", DEBUG), "auto", *steps, ("focus", FOCUS))["focus"].out
    assert re.search(r"block \(125,62,0\).* warp 1,.*gemm_tiles.cu:14", found)


def test_a_gate_outlasts_the_loading_of_other_kernels():
    program = build("gated", OPTIMISED)
    seen = session(program, "auto", "cudainfo break line0 --block 9000", ("run", "run"))
    assert results(seen["run"].out) == plainly(program)


def test_a_triton_kernel():
    start = ["--args", python_with("triton"), PROGRAMS.with_name("values") / "attention_nan.py"]
    commands = "cudainfo break attention_nan.py:26 --block 4,0 --warp 3", "run", FOCUS, "cudainfo registers --find nan"
    _, run, focus, found, _, end = debug(*commands, "delete", "continue", start=start, timeout=120)
    assert "is slow" not in run.err
    assert "block (4,0,0)" in focus.out
    assert re.search(r"\b2[45]\b", found.out)
    assert "first [[0, 0, 319]" in end.out
