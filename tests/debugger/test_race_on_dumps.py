"""The parts of the race search that only read, on the driver's own cubins and registers, with and without cuda-gdb."""

import json
import lzma

import pytest
from race_reading import as_json
from support import HELPERS, ROOT, debug_dump

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.program import program_of
from cudainfo.dump import DumpSource
from cudainfo.race.launch import disassembling

IMPORT = f"python import sys; sys.path.append({str(HELPERS)!r}); import race_reading, cudainfo"


@pytest.fixture(params=["shell", "cuda-gdb"])
def read(request):
    def of(path):
        if request.param == "shell":
            return json.loads(as_json(Snapshot(DumpSource(str(path)))))
        return debug_dump(path, IMPORT, "python print(race_reading.as_json(cudainfo.current().snapshot()))")[1].json

    return of


def test_the_forecast_of_the_softmax_has_its_race_and_no_other(read, tmp_path):
    (tmp_path / "dump").write_bytes(lzma.decompress((ROOT / "samples/values/softmax.nvcudmp.xz").read_bytes()))
    assert read(tmp_path / "dump")["pairs"] == [[19, 21]]


def test_threads_that_poll_one_word_do_not_race(read, dump):
    found = read(dump("occupancy3"))
    assert [(verb, lane, used) for verb, lane, _, used in found["accesses"]] == [("read", n % 32, 4) for n in range(64)]
    assert len({address for _, _, address, _ in found["accesses"]}) == 1
    assert (found["races"], found["limits"]) == (0, 0)


@pytest.mark.parametrize("names", [("rank0", "rank1"), ("misaligned", "recorded_fault")])
def test_a_kernels_digest_is_the_same_wherever_the_driver_loads_it(read, dump, names):
    assert read(dump(names[0]))["digest"] == read(dump(names[1]))["digest"]


def test_a_kernel_that_was_disassembled_before_the_driver_loaded_it_needs_no_second_nvdisasm(dump, monkeypatch):
    before, after = (Snapshot(DumpSource(str(dump(name)))) for name in ("occupancy0", "occupancy1"))
    earlier, kernel = (gpu.kernel(gpu.grids[0]) for gpu in (before, after))
    assert [each.address for each in earlier.cubin.functions if each.name == kernel.function.name] == [0]
    with disassembling(earlier.cubin, kernel.function.name):
        pass
    monkeypatch.delattr("cudainfo.cubin.disassembly.nvdisasm.start")
    assert program_of(kernel.cubin, kernel.function).statement(kernel.pc).name in ("MOV", "LDC")
