"""The recorder with the real driver, against what the programs print. With -s, each shows its pages."""

import json
import re
import sys

import pytest
from live import DEBUG, build, python_with, run_until_dumped, until_hung
from support import ROOT, TEST_PROGRAMS, cudainfo, debug, of_program, page, rows, tally

from cudainfo.analysis.origins import is_cooperative
from cudainfo.api.sources import open_dump
from cudainfo.pages import RESOURCE_PAGES

pytestmark = pytest.mark.gpu
NAMES = (*RESOURCE_PAGES, "grids", "allocations --freed")
EVERY_KIND = "-g -G -lcuda"


def asked_when_hung(program, folder, arguments="", *more):
    """The pages by name, the outputs of further commands, and what the program printed."""
    start = until_hung(folder, arguments)
    commands = (*(f"cudainfo {name} --format json" for name in NAMES), *more)
    outputs = debug(*start, *commands, *(f"cudainfo {name}" for name in NAMES), start=[program], timeout=40)
    printed = (folder / "printed").read_text()
    print(printed, *(output.out[-2500:] + output.err for output in outputs[len(start) + len(NAMES) :]), sep="\n")
    assert "cudainfo records" in outputs[0].err
    assert not any("error detected" in output.err for output in outputs)
    outputs = outputs[len(start) :]
    return {name: output.json for name, output in zip(NAMES, outputs, strict=False)}, outputs[len(NAMES) :], printed


def dumped_by_run(folder, *words):
    command = [sys.executable, "-m", "cudainfo", "run", "--output", folder, "--patience", "20", *map(str, words)]
    result = run_until_dumped(command, timeout=120, cwd=ROOT)
    print(result.stdout[-2500:], result.stderr[-2500:])
    (dump,) = folder.glob("*.nvcudmp")
    return dump, result.stdout


@pytest.mark.parametrize("flags", [DEBUG, "-O3 -cudart shared --default-stream per-thread"])
def test_resources(tmp_path, flags):
    core = tmp_path / "core"
    dumping = (f"gcore --no-cpu --cuda-core-file {core}", f"cudainfo record save {core}")
    pages, outputs, printed = asked_when_hung(build("resources", flags), tmp_path, "", *dumping, "cudainfo contexts")
    at = {name: int(value, 0) for name, value in re.findall(r"(\w+)=(\w+)", printed)}
    assert of_program(pages["allocations"]["rows"]) == [
        ("Device", "cuMemAlloc", at["dev"], 1000),
        ("Host", "cuMemHostAlloc", at["pinned"], 2000),
        ("Managed", "cuMemAllocManaged", at["managed"], 3000),
        ("Device", "cuMemAllocAsync", at["pooled"], 4000),
    ]
    assert [row["Size"] for row in pages["allocations --freed"]["rows"]] == [777]
    assert tally(pages["arrays"]["rows"], "CUarray", "Dimensions", "Format") == {(at["array"], (64, 16, 0), "FLOAT"): 1}
    assert tally(pages["textures"]["rows"], "CUtexObject", "Resource") == {(at["tex"], at["array"]): 1}
    assert tally(pages["surfaces"]["rows"], "CUsurfObject", "CUarray") == {(at["surf"], at["array"]): 1}
    grids = pages["grids"]["rows"]
    assert [(row["Grid ID"], row["Name"], row["Status"], row["# Blocks"]) for row in grids] == [
        (1, "poll", "Active", 8),
        (3, "sample", "Active", 2),
        (2, "queued", "Queued", 0),
    ]
    assert grids[0]["Stream"] == grids[2]["Stream"] != grids[1]["Stream"]
    assert {row["CUcontext"] for name in NAMES for row in pages[name]["rows"]} == {grids[0]["CUcontext"]}
    assert not any("missing" in note for note in pages["allocations"]["notes"])
    assert "record save" in outputs[0].err
    for name in RESOURCE_PAGES:
        assert rows(name, core) == pages[name]["rows"]


@pytest.mark.parametrize("flags", [EVERY_KIND, "-O3 -lcuda --default-stream per-thread"])
def test_every_kind_of_memory(tmp_path, flags):
    pages, _, printed = asked_when_hung(build("every_kind", flags), tmp_path, "memory")
    expected = [json.loads(line) for line in printed.splitlines() if line.startswith("[")]
    for state, name in (("live", "allocations"), ("freed", "allocations --freed")):
        found = [
            (kind, api, address, size) for kind, api, address, size in of_program(pages[name]["rows"]) if size != 31
        ]
        assert sorted(found) == sorted(tuple(rest) for first, *rest in expected if first == state)
    assert sum(row["Size"] == 31 for row in pages["allocations --freed"]["rows"]) == 400
    assert len({row["CUcontext"] for row in pages["allocations"]["rows"]}) == 2
    assert ("table", 100) in tally(pages["allocations"]["rows"], "Name", "Size")
    assert tally(pages["arrays"]["rows"], "Dimensions", "Channels", "Mipmap Levels") == {
        ((32, 32, 0), 4, 3): 1,
        ((16, 16, 0), 4, 1): 1,
        # The runtime asks for the first level by itself.
        ((32, 32, 0), 4, 1): 1,
    }
    linear, mipmapped = pages["textures"]["rows"]
    assert (linear["Resource Type"], linear["Resource"] - linear["Allocation"]) == ("LINEAR", 512)
    looks = ("Address Modes", "Filter Mode", "Normalized Coords", "Normalized Values")
    assert tally([mipmapped], *looks) == {("MIRROR,BORDER,CLAMP", "LINEAR", True, True): 1}
    # A thread's own stream holds up no other.
    tiles = "Active" if "per-thread" in flags else "Queued"
    assert tally(pages["grids"]["rows"], "Name", "Status").keys() == {
        ("hold", "Active"),
        ("behind", "Queued"),
        ("tiles", tiles),
    }


def test_a_finished_launch_of_the_same_kernel_is_not_queued(tmp_path):
    grids = asked_when_hung(build("every_kind", EVERY_KIND), tmp_path, "repeats")[0]["grids"]
    # Six are behind the one that hangs. The memset's kernel leaves one of them in doubt.
    assert tally(grids["rows"], "Name", "Status") == {("step", "Active"): 1, ("step", "Queued"): 5}
    assert any("may be queued" in note for note in grids["notes"])


def test_a_graphs_kernel_is_not_taken_for_an_earlier_launch(tmp_path):
    grids = asked_when_hung(build("every_kind", EVERY_KIND), tmp_path, "graph")[0]["grids"]
    assert tally(grids["rows"], "Name", "Status", "gridDim") == {
        ("step", "Active", (1, 1, 1)): 1,
        ("behind", "Queued", (3, 1, 1)): 1,
    }


def test_memory_and_whereis(tmp_path):
    commands = (
        "cudainfo focus --filter 'Kernel == \"tiles\"'",
        "cudainfo memory tile --type int --count 3 --block 1 --format json",
        "cudainfo memory &tile[5] --type int --count 1 --format json",
        "cudainfo memory table --type float --format json",
        "cudainfo whereis &table[31]",
        "cudainfo whereis 0x123456789000",
        "cudainfo memory 0x123456789000",
    )
    program = build("every_kind", EVERY_KIND + " --default-stream per-thread")
    _, (_, other, own, table, past, wild, unread, *_), _ = asked_when_hung(program, tmp_path, "memory", *commands)
    assert [[row["Value"] for row in output.rows] for output in (other, own)] == [[100, 101, 102], [5]]
    assert [row["Value"] for row in table.rows] == [0, 0.1, *[0] * 23]
    assert "24 bytes past the end of the 100-byte variable table" in past.out
    assert "unmapped" in wild.out
    assert "unmapped" in unread.err


def test_an_address_sanitizer_build_runs_and_is_recorded(tmp_path, monkeypatch):
    # The driver needs the first, and its code for dumps the second.
    monkeypatch.setenv("ASAN_OPTIONS", "protect_shadow_gap=0:alloc_dealloc_mismatch=0")
    dump, _ = dumped_by_run(
        tmp_path / "dumps", "--timeout", 4, "--", build("resources", "-Xcompiler -fsanitize=address")
    )
    assert [size for *_, size in of_program(rows("allocations", dump))] == [1000, 2000, 3000, 4000]


def test_forked_children_go_on_and_a_graphs_nodes_make_memory(tmp_path):
    dump, out = dumped_by_run(tmp_path / "dumps", "--stall", 4, "--", build("forks_and_nodes", "-O3"))
    at = {name: int(value, 0) for name, value in re.findall(r"\b(hung|first|second)=(\w+)", out)}
    assert at["hung"] == 0
    assert set(of_program(rows("allocations", dump))) == {
        ("Device", "cuGraphAddMemAllocNode", at["first"], 5000),
        ("Device", "cuGraphAddNode", at["second"], 6000),
    }


def test_a_fault_is_placed_in_its_allocation(tmp_path):
    dump, out = dumped_by_run(tmp_path / "dumps", "--keep=0", "--", build("faults", DEBUG), "misaligned")
    assert "1 byte into the 4,096-byte allocation" in out
    assert "not dumped" in cudainfo("whereis", rows("allocations", dump)[0]["Device Ptr"], "--core", dump).out


@pytest.mark.parametrize("allocator", ["expandable_segments:False", "expandable_segments:True"])
def test_pytorchs_allocations_match_its_own_snapshot(tmp_path, monkeypatch, allocator):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", allocator)
    script, account = TEST_PROGRAMS / "torch_memory.py", tmp_path / "account.json"
    dump, _ = dumped_by_run(tmp_path / "dumps", "--timeout", 12, "--", python_with("torch"), script, account)
    theirs, found = json.loads(account.read_text()), page("allocations", dump)
    print(theirs, found["notes"], cudainfo("allocations", "--core", dump, "--filter", 'API != "module"').out)
    print(*cudainfo("grids", "--core", dump, "--columns", "GridID,Name,Status,Stream")[:2])
    ours = of_program(found["rows"])
    for start, size in theirs["segments"]:
        # An expandable segment is made of several mappings.
        parts = sorted((at, length) for kind, _, at, length in ours if kind == "Device" and start <= at < start + size)
        assert (parts[0][0], sum(length for _, length in parts)) == (start, size)
    # The rest is what cuBLAS takes for itself.
    assert sum(size for kind, *_, size in ours if kind == "Device") - sum(s for _, s in theirs["segments"]) < 80 << 20
    assert theirs["pinned"] in {row["Host Ptr"] for row in found["rows"]}
    assert [row["Status"] for row in rows("grids", dump)] == ["Active", "Queued"]
    assert found["notes"] == []


@pytest.mark.parametrize("mode", ["plain", "function", "attribute", "captured"])
def test_cooperative_launches_and_pageable_memory(tmp_path, mode):
    dump, printed = dumped_by_run(tmp_path, build("cooperative", "-O3"), mode)
    gpu = open_dump(str(dump))
    (grid,) = (each for each in gpu.grids if each.blocks)
    assert is_cooperative(gpu.recorded, grid) is (mode != "plain")
    assert f"pageable={gpu.recorded.may_use_pageable_memory(grid.raw.device):d}" in printed
    assert gpu.recorded.record.unseen == []
