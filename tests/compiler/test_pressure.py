"""Live registers, against what nvdisasm says of whole cubins, and `cudainfo pressure`."""

import os
import re

import pytest
from compiling import compile_cubin
from support import PROGRAMS, TEST_PROGRAMS, assert_one_sentence, cudainfo, debug_dump, page, rows, tally

from cudainfo.analysis import function_lookup
from cudainfo.analysis.occupancy import pressure
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.disassembly import liveness, nvdisasm, result_cache
from cudainfo.cubin.disassembly.liveness import live_registers
from cudainfo.cubin.image import Cubin
from cudainfo.dump import DumpSource

SOURCES = f"--source-map=/src={PROGRAMS}"
PEAK = "Name,Registers,MaxLiveRegisters,MaxLiveFile,MaxLiveLine"


@pytest.fixture(scope="module", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """Gives the number of functions in each run of the real nvdisasm so far. The cache starts empty."""
    spy, log = tmp_path / "spy", tmp_path / "log"
    log.touch()
    real = nvdisasm.find()[0]
    spy.write_text(f'#!/bin/sh\n{real} "$@" >$0.$$\ngrep -c "\\.section" $0.$$ >>{log}\ncat $0.$$\n')
    spy.chmod(0o755)
    monkeypatch.setenv("CUDAINFO_NVDISASM", str(spy))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return lambda: list(map(int, log.read_text().split()))


def nvdisasm_says(path):
    """The count at each address of each section, from the unchanged cubin."""
    listing = nvdisasm.run(nvdisasm.find(), ["-c", "-plr", "-lrm", "count"], path.read_bytes())
    _, *parts = re.split(r"\.section\s+\.text\.(\S+?),", listing)
    return {
        name: {int(pc, 16): int(count or 0) for pc, count in re.findall(r"/\*(\w+)\*/.*// \| +(\d*)", text)}
        for name, text in zip(parts[::2], parts[1::2], strict=True)
    }


@pytest.mark.parametrize(
    ("version", "flag"), [(75, "-O3"), (86, "-rdc=true"), (90, "-G"), (100, "-maxrregcount=24"), (120, "-O3")]
)
def test_counts_are_those_of_the_whole_cubin(tmp_path, version, flag):
    path = compile_cubin(TEST_PROGRAMS / "calls.cu", tmp_path, version, flag)
    cubin = Cubin(path.read_bytes())
    ours = {cubin.owner(f).name: live_registers(cubin, f, is_scanning=True) for f in cubin.functions}
    assert ours == nvdisasm_says(path)
    assert max(ours["_Z7callingPi"].values()) > 10


def test_the_count_at_a_call_does_not_depend_on_what_shares_its_run(tmp_path, runs, monkeypatch):
    image = compile_cubin(TEST_PROGRAMS / "neighbours.cu", tmp_path, 90, "-O3").read_bytes()
    alone, scanned = Cubin(image), Cubin(image)
    together = {f.name: live_registers(scanned, f, is_scanning=True) for f in scanned.functions}
    assert runs() == [1, 4]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another"))
    assert together == {f.name: live_registers(alone, f) for f in alone.functions}
    assert max(together["_Z7holdingILi128EEvPVi"].values()) > 64


def test_a_large_module_is_read_in_several_runs_with_the_same_result(dump, runs, monkeypatch, tmp_path):
    words = "--columns", PEAK, "--filter", f"CUmodule == {rows('grids', dump('waits'))[0]['CUmodule']}"
    whole = rows("functions", dump("waits"), *words)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another"))
    monkeypatch.setattr(liveness, "_BATCH_BYTES", 4096)
    assert rows("functions", dump("waits"), *words) == whole
    assert len(runs()) > 4
    assert sum(runs()) == 2 * 12


def test_each_warp_has_the_count_at_its_pc(dump, tmp_path):
    gpu = Snapshot(DumpSource(str(dump("breakpoint"))))
    (tmp_path / "a.cubin").write_bytes(gpu.source.module_image(gpu.kernel(gpu.grids[0]).module))
    theirs = {pc: count for counts in nvdisasm_says(tmp_path / "a.cubin").values() for pc, count in counts.items()}
    found = tally(rows("warps", dump("breakpoint"), "--columns", "PC,LiveRegisters"), "PC", "Live Registers")
    assert len(found) == 2
    assert all(theirs[pc] == count for pc, count in found)


@pytest.mark.parametrize(
    ("name", "function", "expected"),
    [
        # 72 values, a pointer and the stack pointer; in occupancy0 the driver has not loaded it.
        ("occupancy1", "heavy", [80, 75, "occupancy.cu", 9]),
        ("occupancy0", "heavy", [80, 75, "occupancy.cu", 9]),
        # nvdisasm 13 analyses none of these cubins as they are. The last two counts are nvdisasm 12.9's.
        ("resources", "poll", [10, 7, "resources.cu", 9]),
        ("triton", "gather_rows", [18, 8, "frameworks.py", 24]),
        ("gemm", "nvjet", [168, 158, None, None]),
    ],
)
def test_peaks(dump, name, function, expected):
    (row,) = rows("functions", dump(name), "--filter", f'Name.StartsWith("{function}")', "--columns", PEAK)
    assert list(row.values())[1:] == expected


@pytest.mark.parametrize(("loaded", "unloaded"), [("illegal", "assert"), ("misaligned", "illegal")])
def test_a_function_has_the_same_lines_before_it_is_loaded(dump, loaded, unloaded):
    def lines(name):
        gpu = Snapshot(DumpSource(str(dump(name))))
        wanted = "illegal_address" if loaded == "illegal" else "misaligned"
        ((start, _, cubin, function),) = function_lookup.matching(gpu.code.functions(), wanted)
        assert bool(start) == (name == loaded)
        return [pressure.own_frame(cubin, function, start + offset) for offset in range(0, function.size, 16)]

    assert lines(unloaded) == lines(loaded)
    assert len({frame.line for frame in lines(loaded)}) > 2


def test_nvdisasm_runs_only_when_asked_for_one_function_and_once(dump, runs):
    for name in ("functions", "warps"):
        assert not any("Live" in column for column in rows(name, dump("waits"))[0])
    assert runs() == []
    for _ in range(2):
        found = rows("warps", dump("waits"), "--filter", "GridID == 2 && LiveRegisters > 0")
        assert len(found) == 32
        assert found[0]["Live Registers"] > 0
        assert runs() == [1]


def test_a_whole_module_takes_two_runs(dump, runs):
    (grid, *_) = rows("grids", dump("waits"))
    found = rows("functions", dump("waits"), "--filter", f"CUmodule == {grid['CUmodule']}", "--columns", PEAK)
    assert all(0 < row["Max Live Registers"] <= row["Registers"] for row in found)
    assert runs() == [1, 11]


def test_a_cache_that_is_damaged_or_cannot_be_written_is_only_slower(dump, runs, monkeypatch):
    first = cudainfo("pressure", "--core", dump("hang"))
    (file,) = result_cache.LIVE_REGISTERS.folder().iterdir()
    file.write_text('{"0": [')
    assert cudainfo("pressure", "--core", dump("hang")) == first
    monkeypatch.setenv("XDG_CACHE_HOME", str(file))
    assert cudainfo("pressure", "--core", dump("hang")) == first
    assert (first.status, runs()) == (0, [1, 1, 1])


def test_the_cache_drops_its_oldest_files(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(result_cache, "MOST_FILES", 4)
    for number in range(5):
        result_cache.LIVE_REGISTERS.store({str(number): {0: number}})
        os.utime(result_cache.LIVE_REGISTERS.folder() / str(number), (number, number))
    assert [result_cache.LIVE_REGISTERS.load(str(number)) for number in range(5)] == [
        None,
        None,
        {0: 2},
        {0: 3},
        {0: 4},
    ]


def test_without_nvdisasm_the_rest_of_the_page_stands(dump, monkeypatch):
    monkeypatch.delenv("CUDAINFO_NVDISASM", raising=False)
    monkeypatch.setenv("PATH", "/nowhere")
    monkeypatch.setattr(nvdisasm.tools, "nvidia_candidates", lambda name: [name])
    found = page("warps", dump("hang"), "--columns", "Line,LiveRegisters")
    assert tally(found["rows"], "Live Registers") == {None: 16}
    assert all(row["Line"] for row in found["rows"])
    assert "pip install -U nvidia-cuda-nvdisasm" in found["unavailable"]["Live Registers"]
    assert_one_sentence(cudainfo("pressure", "--core", dump("hang")), 1, "nvdisasm is not installed")


def test_cuda_gdb_gives_the_same_answers(dump, tmp_path):
    commands = (
        ["functions", "--filter", 'Name=="sample"', "--columns", PEAK],
        ["warps", "--group-by", "Function,LiveRegisters"],
        ["pressure", "poll<7>", SOURCES],
        ["pressure", "--instructions", "--format", "csv"],
    )
    lines = (" ".join(("cudainfo", *words)) for words in commands)
    in_gdb = debug_dump(dump("resources"), *lines, env={"XDG_CACHE_HOME": str(tmp_path)})
    for words, output in zip(commands, in_gdb, strict=True):
        assert output.out == cudainfo(*words, "--core", dump("resources")).out
        assert "Live Registers" in output.out
        assert "?" not in output.out


def test_a_line_has_the_most_of_its_instructions(dump):
    lines = page("pressure", dump("breakpoint"), "diverge", SOURCES)
    instructions = rows("pressure", dump("breakpoint"), "diverge", "--instructions")
    source = (PROGRAMS / "diverge.cu").read_text().splitlines()
    assert sum(line["# Instructions"] for line in lines["rows"]) == len(instructions) > 100
    for line in lines["rows"]:
        counts = [row["Live Registers"] for row in instructions if row["Line"] == line["Line"]]
        assert (line["Live Registers"], line["Source"]) == (max(counts, default=None), source[line["Line"] - 1])
    assert [row["Instruction"] for row in instructions if row["Peak"]] == ["CALL.ABS.NOINC _Z8odd_pathi"]


def test_without_lines_it_shows_instructions_and_without_the_file_line_numbers(dump):
    bare = cudainfo("pressure", "--core", dump("illegal_bare"))
    assert "STG.E" in bare.out
    assert "add -lineinfo" in bare.err
    found = page("pressure", dump("occupancy1"), "heavy")
    assert [row["Line"] for row in found["rows"]] == [6, 9, 10, 12, 13]
    assert "--source-map /src=FOLDER" in found["unavailable"]["Source"]


def test_a_source_file_stays_text(dump, tmp_path):
    (tmp_path / "occupancy.cu").write_bytes((b"\x1b[2J\xff\n" * 9).rjust((PROGRAMS / "occupancy.cu").stat().st_size))
    output = cudainfo("pressure", "heavy", "--core", dump("occupancy1"), "--source-map", f"/src={tmp_path}")
    assert "\\x1b[2J" in output.out
    assert "has only 9 lines" in output.err
    (tmp_path / "occupancy.cu").unlink()
    os.mkfifo(tmp_path / "occupancy.cu")
    assert "Source" in page("pressure", dump("occupancy1"), "--source-map", f"/src={tmp_path}")["unavailable"]


@pytest.mark.parametrize("wanted", ["poll", "poll<7>", "_Z4pollILi7EEvPVi", "void poll<7>(int volatile *)", "address"])
def test_ways_to_name_a_function(dump, wanted):
    if wanted == "address":
        wanted = hex(rows("warps", dump("resources"), "--filter", 'Function == "poll"')[0]["PC"])
    assert cudainfo("pressure", wanted, "--core", dump("resources")).out.startswith("void poll<7>(int volatile*): ")


def test_of_two_with_one_name_the_running_one_is_meant(dump):
    output = cudainfo("pressure", "vectorized_gather_kernel", "--core", dump("embedding"), "--limit", "1")
    assert "2 functions match vectorized_gather_kernel; this is the one that is running." in output.err
    assert hex(
        rows("functions", dump("embedding"), "--filter", 'Name.Contains("gather") && Address > 0')[0]["Address"]
    ) in (output.out)


@pytest.mark.parametrize(
    ("name", "words", "phrase"),
    [
        ("resources", ["smaple"], "did you mean sample?"),
        ("resources", ["tex2D"], "2 functions match tex2D"),
        ("resources", ["0x10"], "No function matches 0x10"),
        ("resources", ["poll", "--module", "0x10"], "No function of module 0x10"),
        ("resources", ["poll", "--source-map", "/src"], "takes OLD=NEW"),
        ("idle", [], "no warp has the focus"),
    ],
)
def test_mistakes(dump, name, words, phrase):
    assert_one_sentence(cudainfo("pressure", *words, "--core", dump(name)), 2, phrase)
