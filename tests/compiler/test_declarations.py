"""The declared types of variables, from what nvcc writes."""

import pytest
from compiling import compile_cubin
from support import TEST_PROGRAMS

from cudainfo.cubin.dwarf.declarations import declaration
from cudainfo.cubin.image import Cubin
from cudainfo.cubin.shared_variables import shared_variables, source_name


@pytest.mark.parametrize("flags", ["-G", "-lineinfo"])
def test_types_and_bounds(tmp_path, flags):
    cubin = Cubin(compile_cubin(TEST_PROGRAMS / "values.cu", tmp_path, 90, flags).read_bytes())
    (sums,) = shared_variables(cubin, next(function for function in cubin.functions if function.is_kernel))
    assert (source_name(sums), sums.size) == ("sums", 1024)
    found = [declaration(cubin.elf, symbol) for symbol in (sums.name, "totals", "corners")]
    assert found == ([("double", (128,)), ("float", (2, 3)), ("float4", (2,))] if flags == "-G" else [None] * 3)
    assert declaration(cubin.elf, "own") is None
