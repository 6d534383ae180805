"""`cudainfo memory` and `cudainfo whereis`."""

import json
import shutil
import struct

import pytest
import rewriting
from support import AT, assert_one_sentence, cudainfo, debug_dump, rows
from terminal import tui

from cudainfo.analysis.memory.value_types import TYPES, type_named
from cudainfo.api import memory
from cudainfo.recorder import layout


def whereis(path, address):
    return cudainfo("whereis", address, "--core", path).out


def values(path, *words):
    return [row["Value"] for row in cudainfo("memory", *words, "--core", path, "--format", "json").rows]


def test_whereis_with_a_record(dump):
    path, start = dump("recorded"), AT["dev"]
    named = f"the 1,000-byte allocation at {start:#x} (cuMemAlloc)"
    assert whereis(path, f"{start:#x} + 999") == f"{start + 999:#x} is 999 bytes into {named}.\n"
    assert f"is just past the end of {named}" in whereis(path, start + 1000)
    assert f"is 8 bytes before the start of {named}" in whereis(path, start - 8)
    # The freed one lay right behind it, so both are true.
    freed, past, _ = whereis(path, start + 1024).splitlines()
    assert f"is 24 bytes past the end of {named}" in past
    assert "in an allocation that was freed by cuMemFree, at the start of the 777-byte allocation" in freed
    assert "is unmapped" in whereis(path, "0x123456789000")
    (grid, *_) = rows("warps", path)
    assert "in the code of poll" in whereis(path, grid["PC"])
    (_, answer, _) = cudainfo("whereis", start + 1024, "--core", path, "--format", "json").json["answers"]
    assert (answer["verdict"], answer["allocation"]["size"], answer["offset"]) == ("past the end", 1000, 1024)


def test_a_pool_that_a_full_dump_lacks_is_not_called_unmapped(dump, tmp_path):
    path = dump("recorded")
    assert "unmapped" not in whereis(path, AT["pooled"] + 4024)
    assert_one_sentence(cudainfo("memory", AT["pooled"], "--core", path), 1, "even a full dump")
    assert "unless it is in a pool" in whereis(shutil.copy(path, tmp_path / "bare"), AT["pooled"])


def test_a_light_dump_never_says_unmapped(dump):
    assert "not dumped" in whereis(dump("trap"), "0x123456789000")
    assert "allocations are unknown" in cudainfo("whereis", "0x123456789000", "--core", dump("trap")).err
    start = rows("allocations", dump("recorded_fault"))[0]["Device Ptr"]
    assert whereis(dump("recorded_fault"), start).endswith("(cuMemAlloc).\nIt is not dumped.\n")
    assert_one_sentence(cudainfo("memory", start, "--core", dump("recorded_fault")), 1, "not dumped", "--full")


def test_a_summary_says_where_the_address_falls_and_is_saved_whole(dump, tmp_path):
    saved = tmp_path / "saved.json"
    saved.write_text(cudainfo("summary", dump("recorded_fault"), "--format", "json").out)
    for path in (dump("recorded_fault"), saved):
        assert "is 1 byte into the 4,096-byte allocation at" in cudainfo("summary", path).out
    assert "Where" not in cudainfo("summary", dump("misaligned")).out


@pytest.fixture
def filled(dump, tmp_path):
    """The recorded dump, with bytes put at the start of the 1,000-byte allocation."""

    def fill(data):
        edited = rewriting.Dump(dump("recorded"))
        (section,) = (each for each in edited.of(rewriting.GLOBAL_MEMORY) if each.address == AT["dev"])
        section.data[: len(data)] = data
        (tmp_path / "d.record").write_bytes(dump("recorded").with_suffix(".record").read_bytes())
        return edited.save(tmp_path / "d")

    return fill


def test_types(filled):
    path = filled(struct.pack("<ffiHHd", 0.1, float("nan"), -5, 0x3C00, 0x4049, 2.5) + b"text")
    at = AT["dev"]
    assert values(path, at, "--type", "float", "--count", 2) == [0.1, "nan"]
    assert values(path, at + 8, "--type", "unsigned int", "--count", 1) == [2**32 - 5]
    assert values(path, at + 12, "--type", "__half", "--count", 1) == [1]
    assert values(path, at + 14, "--type", "torch.bfloat16", "--count", 1) == [3.140625]
    assert values(path, at + 16, "--type", "double", "--count", 1) == [2.5]
    assert values(path, at, "--type", "float", "--count", 250, "--filter", "Value != Value") == ["nan"] * 2
    assert "74 65 78 74  text" in " ".join(cudainfo("memory", at + 24, "--count", 4, "--core", path).out.split(" " * 3))
    assert [type_named(name).name for name in ("size_t", "INT", "uint8_t", "float *")] == [
        "uint64",
        "int32",
        "uint8",
        "pointer",
    ]
    assert all(type_named(name) is kind for name, kind in TYPES.items())


def test_the_end_of_an_allocation_and_of_the_dump(dump):
    path, near_end = dump("recorded"), AT["dev"] + 992
    assert len(values(path, near_end, "--type", "int")) == 2
    assert "allocation ends at" in cudainfo("memory", near_end, "--count", 9, "--core", path).err
    last = rows("allocations", dump("resources"), "--filter", 'Status == "Region"')[0]
    output = cudainfo("memory", last["Device Ptr"] + last["Size"] - 4, "--core", dump("resources"))
    assert "Only 4 of 256 bytes can be read" in output.err


@pytest.fixture
def counting(dump, tmp_path):
    """The recorded dump, with its first allocation grown to this many uint32, of which 200,000 count from 0."""

    def make(count=200_000):
        edited = rewriting.Dump(dump("recorded"))
        (section,) = (each for each in edited.of(rewriting.GLOBAL_MEMORY) if each.address == AT["dev"])
        section.data[:] = struct.pack("<200016I", *range(200_016))[: 4 * min(count + 16, 200_016)]
        header, (resources, *others), _ = layout.load(f"{dump('recorded')}.record")
        rows = resources.entries()
        grown = [[4 * count if field == 1000 and AT["dev"] in row else field for field in row] for row in rows]
        resources = resources._replace(data=b"".join(map(resources.form.pack, grown)))
        (tmp_path / "d.record").write_bytes(layout.pack(header, [resources, *others]))
        return edited.save(tmp_path / "d")

    return make


def test_a_filter_searches_to_the_end_of_the_allocation(counting):
    path = counting()
    words = ("memory", AT["dev"], path, "--type", "uint32")
    found = cudainfo(*words, "--filter", "Value >= 5000", "--format", "json")
    assert (found.json["total"], found.json["matched"], found.err) == (200_000, 195_000, "")
    assert found.rows == [{"Address": AT["dev"] + 4 * n, "Index": n, "Value": n} for n in range(5000, 200_000)]
    assert values(path, AT["dev"] + 40, "--type", "uint32", "--filter", "Index >= 199988") == [199_998, 199_999]
    assert cudainfo(*words, "--filter", "Value >= 5000", "--count", 5002).out.endswith("\n2 of 5002 rows\n")
    (line,) = cudainfo(*words[:3], "--filter", 'Bytes.StartsWith("a0 86 01")', "--format", "json").rows
    assert line["Address"] == AT["dev"] + 400_000


def test_it_says_how_much_it_read(counting, tmp_path):
    words = ("memory", AT["dev"], counting(), "--type", "uint32")
    for more in ((), ("--sort", "-Value")):
        assert cudainfo(*words, *more).err.startswith("Only the first 32 values were read, of 200,000 to the end")
    assert cudainfo(*words, "--count", 32).err == ""
    (tmp_path / "d.record").unlink()
    unbounded = cudainfo(*words, "--filter", "Value >= 5000")
    assert unbounded.out == "0 of 32 rows\n"
    assert "32 values were read, since no allocation is known there to give an end; --count" in unbounded.err


def test_a_search_that_stops_early_says_where(counting, monkeypatch):
    words = ("memory", AT["dev"], counting(300_000), "--type", "uint32", "--limit", 1, "--filter")
    assert "Only 200,016 values of the allocation's remaining 300,000 were" in cudainfo(*words, "Value == 7").err
    monkeypatch.setattr(memory, "MOST_VALUES", 100)
    stopped = cudainfo(*words, "Value > 7")
    assert f"since so many match; narrow the filter, or go on from {AT['dev'] + 4 * 32768:#x}." in stopped.err
    assert "1 of 32768 rows" in stopped.out


def test_a_filter_searches_all_of_a_blocks_shared_memory(dump):
    words = ("memory", "0x400", "--type", "int", "--block", 1, "--filter", "Index >= 62", "--format", "json")
    line = " ".join(map(str, ("cudainfo", *words)))
    for output in (cudainfo(*words, dump("recorded_kinds")), *debug_dump(dump("recorded_kinds"), line)):
        assert [row["Address"] for row in output.rows] == [0x4F8, 0x4FC]


def test_shared_memory(dump):
    path = dump("recorded_kinds")
    assert values(path, "0x400", "--type", "int", "--count", 3, "--block", 1) == [100, 101, 102]
    assert "which ends at 0x500" in cudainfo("memory", "0x4f0", "--block", 1, "--core", path).err
    assert_one_sentence(cudainfo("memory", "0x5000", "--block", 1, "--core", path), 1, "past the end")
    assert_one_sentence(cudainfo("memory", "0x400", "--shared", "--core", dump("trap")), 1, "not dumped")


def test_expressions_in_cuda_gdb_agree_with_its_print(dump):
    commands = (
        "cudainfo memory tile --type int --count 8 --format json",
        "output *(@shared int *)tile@8",
        "cudainfo whereis out + 1",
        "cudainfo memory nothing",
        "cudainfo memory threadIdx",
    )
    _, ours, theirs, where, unknown, no_pointer = debug_dump(dump("breakpoint"), "up", *commands)
    assert [row["Value"] for row in ours.rows] == json.loads(theirs.out.replace("{", "[").replace("}", "]"))
    assert "4 is in mapped memory" in where.out
    assert ["gives no address" in unknown.err, "not an address" in no_pointer.err] == [True, True]


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ((), "No address"),
        (("dev",), "is not an address"),
        (("0x10-0x20",), "64 bits"),
        (("1", "--type", "quad"), "no type"),
        (("1", "--count", "0"), "--count"),
        (("1", "--count", "99999999999"), "--count"),
    ],
)
def test_mistakes(dump, words, phrase):
    assert_one_sentence(cudainfo("memory", *words, "--core", dump("recorded")), 2, phrase)


def test_the_view_opens_an_allocation_and_follows_a_texture(filled):
    with tui(filled(struct.pack("<f", 1.5) + b"word")) as screen:
        screen.press("x").sees("Memory at an address or a name")
        screen.press("Escape", "0").sees("6 of 6 rows", "x Memory")
        screen.press("x").sees(f"1,000 bytes at {AT['dev']:#x}, as hex", "00 00 c0 3f 77 6f", "word")
        screen.press("t").sees("as float", " 1.5 ")
        screen.press("End").sees("+0x3e0", but_not=["+0x3f0"])
        screen.press("Escape", "Tab", "Tab", "Tab").sees("CUtexObject")
        screen.press("o").sees(f"CUarray == {AT['array']:#x}", "(64,16,0)")


def test_the_view_says_why_a_page_is_empty(dump):
    with tui(dump("trap"), "arrays") as screen:
        screen.sees("The arrays are unknown", but_not=["0 of 0"])
