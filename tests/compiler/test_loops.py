"""Loops that wait are told from loops that work, in what nvcc makes for each family of GPUs."""

import re

import pytest
from compiling import compile_cubin
from life_ranges import check_def_use, def_use_listing
from support import TEST_PROGRAMS

from cudainfo.cubin.calls import Calls
from cudainfo.cubin.image import Cubin
from cudainfo.cubin.waiting_loops import WaitingLoops, reads_others_writes
from cudainfo.sass.instruction import Op
from cudainfo.sass.loops import LoopForest

FAMILIES = (75, 80, 90, 100, 120)


@pytest.mark.parametrize("build", ["-lineinfo", "-G"])
@pytest.mark.parametrize("version", FAMILIES)
def test_waiting_loops_are_told_from_working_ones(tmp_path, version, build):
    path = compile_cubin(TEST_PROGRAMS / "loops.cu", tmp_path, version, build)
    for line in def_use_listing(path, version):
        check_def_use(line)
        assert reads_others_writes(line.instruction) == bool(re.match(r"ATOM|LDG?\.\S*STRONG", line.text)), line.text

    cubin = Cubin(path.read_bytes())
    finder = WaitingLoops(cubin)
    loops = {kernel.name: finder.reached_from(kernel) for kernel in cubin.functions if kernel.is_kernel}
    assert len(loops) == 26
    assert all(loops.values())
    waiting = {name for name, found in loops.items() if any(loop.may_wait for loop in found)}
    assert waiting == {name for name in loops if name.startswith("waits_")}

    polling = set()
    for kernel in (function for function in cubin.functions if function.is_kernel):
        for function, cfg in finder.calls.reached_from(kernel):
            forest = LoopForest(cfg)
            innermost = {pc: around[-1] for pc in cfg.pcs if (around := forest.around(pc))}
            # Every eighth is enough, since the plain way to find out is slow.
            assert all((pc in innermost) == cfg.is_in_loop(pc) for pc in cfg.pcs[::8])
            if any(finder.may_wait(function, cfg, loop.body) for loop in set(innermost.values())):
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
