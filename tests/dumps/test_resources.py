"""The resource pages, on dumps and records that were captured together, against what the programs printed."""

import json
import os
import shutil

import pytest
from support import AT, SAMPLES, assert_one_sentence, cuda_gdb, cudainfo, debug_dump, of_program, page, rows, tally

from cudainfo.api.sources import open_dump
from cudainfo.pages import RESOURCE_PAGES
from cudainfo.recorder import layout
from cudainfo.recorder.reading import read_record

RECORD = SAMPLES / "recorded.record"
SECOND = 10**9
ASYNC_NAME = 4096


def test_every_page_shows_what_the_program_made(dump):
    path = dump("recorded")
    found = rows("allocations", path)
    assert of_program(found) == [
        ("Device", "cuMemAlloc", AT["dev"], 1000),
        ("Host", "cuMemHostAlloc", AT["pinned"], 2000),
        ("Managed", "cuMemAllocManaged", AT["managed"], 3000),
        ("Device", "cuMemAllocAsync", AT["pooled"], 4000),
    ]
    assert [row["Host Ptr"] for row in found[:4]] == [0, AT["pinned"], AT["managed"], 0]
    assert ("managed_flag", "Managed", 4) in tally(found, "Name", "MemoryAllocationType", "Size")
    assert tally(rows("allocations", path, "--freed"), "Size", "Status", "Freed By") == {(777, "Freed", "cuMemFree"): 1}
    shape = ("CUarray", "Dimensions", "Format", "Channels", "Flags", "Mipmap Levels")
    assert tally(rows("arrays", path), *shape) == {(AT["array"], (64, 16, 0), "FLOAT", 1, "SURFACE_LDST", 1): 1}
    assert tally(rows("textures", path), "CUtexObject", "Resource") == {(AT["tex"], AT["array"]): 1}
    assert tally(rows("surfaces", path), "CUsurfObject", "CUarray") == {(AT["surf"], AT["array"]): 1}


def test_filters(dump):
    (context,) = rows("contexts", dump("recorded"))
    host = rows("allocations", dump("recorded"), "--filter", 'MemoryAllocationType == "Host" && Size > 100')
    assert [row["Size"] for row in host] == [2000]
    assert len(rows("allocations", dump("recorded"), "--filter", f"CUcontext=={context['CUcontext']:#x}")) == 6


@pytest.mark.parametrize(("state", "options"), [("live", ()), ("freed", ("--freed",))])
def test_every_kind_of_memory(dump, state, options):
    printed = map(json.loads, (SAMPLES / "recorded_kinds.printed").read_text().splitlines())
    found = of_program(rows("allocations", dump("recorded_kinds"), *options))
    assert sorted(each for each in found if each[-1] != 31) == sorted(
        tuple(r) for first, *r in printed if first == state
    )


@pytest.mark.parametrize("version", [None, "12.9"], ids=["default", "12.9"])
@pytest.mark.parametrize("name", ["recorded", "resources"])
def test_cuda_gdb_finds_the_record_beside_its_dump(dump, name, version):
    commands = [f"cudainfo {title} --format json" for title in RESOURCE_PAGES]
    for command, output in zip(commands, debug_dump(dump(name), *commands, debugger=cuda_gdb(version)), strict=True):
        assert output[:2] == cudainfo(*command.split()[1:], "--core", dump(name))[:2]


def test_a_compressed_dump_finds_its_record_and_another_can_be_named(dump, tmp_path):
    expected = rows("arrays", dump("recorded"))
    assert rows("arrays", SAMPLES / "recorded.nvcudmp.xz") == expected
    bare = shutil.copy(dump("recorded"), tmp_path / "bare")
    assert rows("arrays", bare, "--record", RECORD) == expected
    assert debug_dump(bare, f"cudainfo arrays --format json --record {RECORD}")[0].rows == expected


def test_a_record_can_be_read_by_itself():
    output = cudainfo("allocations", "--record", RECORD, "--format", "json")
    assert [row["Size"] for row in output.rows] == [1000, 2000, 3000, 4000]
    assert "With no dump" in output.err
    assert "24 bytes past the end" in cudainfo("whereis", AT["dev"] + 1024, "--record", RECORD).out
    for words in (["warps"], ["grids"], ["memory", "0x1000"]):
        assert_one_sentence(cudainfo(*words, "--record", RECORD), 1, "add --core")


@pytest.mark.parametrize("words", ["arrays", "textures", "surfaces", "allocations --freed"])
def test_without_a_record_no_table_is_shown(dump, words):
    assert_one_sentence(cudainfo(*words.split(), "--core", dump("resources")), 1, "are unknown", "`cudainfo run`")


def test_a_bare_dump_lists_its_regions_and_says_what_it_lacks(dump):
    found = page("allocations", dump("resources"))
    assert tally(found["rows"], "Status", "API") == {("Region", "region"): 11, ("Live", "module"): 2}
    assert "allocations are unknown" in found["notes"][0]
    assert "Queued grids are unknown" in page("grids", dump("resources"))["notes"][0]


def rewritten(folder, dump, change_entry=lambda entry: None, **fields):
    """A copy of the dump, beside a record with other fields in its header, or in its resources' entries."""
    header, (resources, launches, kernels, names), _ = layout.load(str(RECORD))
    names = names._replace(data=names.data.ljust(ASYNC_NAME, b"\0") + b"cuMemFreeAsync\0", written=ASYNC_NAME + 15)
    entries = [list(entry) for entry in resources.entries()]
    for entry in entries:
        change_entry(entry)
    resources = resources._replace(data=b"".join(map(resources.form.pack, entries)))
    version = fields.pop("format", header.format).to_bytes(4, "little")
    packed = layout.pack(header._replace(**fields), [resources, launches, kernels, names])
    (folder / "d.record").write_bytes(packed[:8] + version + packed[12:])
    return shutil.copy(dump("recorded"), folder / "d")


ENDED_BY, MADE, ENDED, SIZE = 4, 7, 8, 11


def test_the_pages_are_as_of_the_dump(dump, tmp_path):
    moment = read_record(str(RECORD)).moment

    def go_on(entry):
        if entry[SIZE] == 1000:
            entry[ENDED] = moment + 1000
        if entry[SIZE] == 2000:
            entry[MADE] = moment + 1000

    def statuses(**fields):
        found = page("allocations", rewritten(tmp_path, dump, go_on, **fields), "--filter", 'API != "module"')
        return {row["Size"]: row["Status"] for row in found["rows"]}

    assert statuses() == {1000: "Live", 3000: "Live", 4000: "Live"}
    # The record that the process itself keeps has no moment, and the dump states only its second.
    assert moment // SECOND == open_dump(str(dump("recorded"))).source.taken_at()
    assert statuses(moment=0, dump_time=0) == {1000: None, 2000: None, 3000: "Live", 4000: "Live"}


@pytest.mark.parametrize(("after", "status"), [(1, [None]), (0, [])])
def test_memory_that_is_freed_behind_a_running_grid_stays_on_the_page(dump, tmp_path, after, status):
    launched = read_record(str(RECORD)).calls[-3].time

    def free(entry):
        if entry[SIZE] == 4000:
            entry[ENDED_BY], entry[ENDED] = ASYNC_NAME, launched + after

    assert [
        row["Status"] for row in rows("allocations", rewritten(tmp_path, dump, free), "--filter", "Size == 4000")
    ] == status


@pytest.mark.parametrize(
    ("fields", "phrase"),
    [
        ({"dump_time": 0}, "nothing proves"),
        ({"lost": 3}, "3 allocations"),
        ({"forgotten": 1 << 62}, "forgotten"),
        ({"unseen": b"cuMemAlloc "}, "cuMemAlloc"),
    ],
)
def test_gaps_in_a_record_are_told(dump, tmp_path, fields, phrase):
    path = rewritten(tmp_path, dump, **fields)
    assert phrase in page("allocations", path)["notes"][0]
    assert phrase in cudainfo("whereis", "0x5000", "--core", path).err


def test_an_entry_that_was_being_written_is_left_out(dump, tmp_path):
    def tear(entry):
        entry[-1] += entry[SIZE] == 2000

    assert [size for *_, size in of_program(rows("allocations", rewritten(tmp_path, dump, tear)))] == [1000, 3000, 4000]


@pytest.mark.parametrize(
    ("fields", "phrase"),
    [
        ({"started": 1 << 62}, "from another process"),
        ({"dump_time": 5}, "kept for an earlier dump"),
        ({"format": 5}, "newer cudainfo"),
        ({"magic": b"x"}, "is not a record"),
    ],
)
def test_a_record_that_does_not_fit_is_refused_and_spoils_nothing_else(dump, tmp_path, fields, phrase):
    path = rewritten(tmp_path, dump, **fields)
    assert_one_sentence(cudainfo("arrays", "--core", path), 1, phrase)
    assert_one_sentence(cudainfo("warps", "--core", path, "--record", tmp_path / "d.record"), 1, phrase)
    assert len(rows("grids", path)) == 2


def test_what_is_no_record(dump, tmp_path):
    (tmp_path / "cut").write_bytes(RECORD.read_bytes()[:700])
    os.mkfifo(tmp_path / "pipe")
    header, tables, _ = layout.load(str(RECORD))
    (tmp_path / "blank").write_bytes(layout.pack(header, [table._replace(written=0, data=b"") for table in tables]))
    cases = {
        tmp_path / "blank": "from another process",
        tmp_path / "cut": "cut off",
        tmp_path / "pipe": "is not a record",
        tmp_path: "is not a record",
        tmp_path / "none": "No such file",
        SAMPLES / "recorded_fault.record": "from another process",
        1: "No process 1",
    }
    for record, phrase in cases.items():
        assert_one_sentence(cudainfo("arrays", "--core", dump("recorded"), "--record", record), 1, phrase)
