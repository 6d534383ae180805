"""A damaged part of a dump spoils only itself."""

import struct

import damaging
import fuzzing
import pytest
import rewriting
from rewriting import Dump
from support import all_pages, assert_one_sentence, cudainfo, page, rows, tally, without

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.calls import Calls
from cudainfo.cubin.dwarf.inlining import read_inlined_calls
from cudainfo.cubin.elf import Strings
from cudainfo.cubin.image import Cubin
from cudainfo.dump import DumpSource
from cudainfo.sass.instruction import Op


@pytest.mark.parametrize("target", fuzzing.TARGETS)
@pytest.mark.parametrize("first", [0, 20, 40])
def test_fuzzed_files_give_a_result_or_one_sentence(tmp_path, target, first):
    answers = {answer for number in range(first, first + 20) for answer in fuzzing.try_case(target, number, tmp_path)}
    # All of one kind would mean that the damage misses, or that nothing gets past the first check.
    assert len(answers) > 1


def shorten_lanes(_edited, warp):
    del warp.lanes.data[: warp.lanes.entry_size]


def lose_lanes(_edited, warp):
    warp.lanes.type = 0


def lose_warps(_edited, warp):
    warp.table.link = 1


def misstate_warps(_edited, warp):
    warp.table.entry_size = 3


def lose_blocks(edited, warp):
    edited.sections[warp.table.link].type = 0


def repeat_a_slot(_edited, warp):
    warp.table.put("I", warp.table.entry_size + 8, warp.table.get("I", 8))


@pytest.mark.parametrize("damage", [shorten_lanes, lose_lanes, lose_warps, misstate_warps, lose_blocks, repeat_a_slot])
def test_a_damaged_warp_costs_its_block(dump, tmp_path, damage):
    """Without the polling warp, the block's others would seem to have passed their barrier."""
    edited = Dump(dump("rank2"))
    damage(edited, next(warp for warp in edited.warps() if (warp.block_x, warp.index) == (3, 0)))
    path = edited.save(tmp_path / "d")
    found = page("warps", path)
    expected = rows("warps", dump("rank2"), "--filter", "blockIdx.x != 3")
    assert without(found["rows"], "Current") == without(expected, "Current")
    assert "partly damaged" in found["notes"][0]
    assert "partly damaged" in cudainfo("summary", path).out
    assert page("functions", path) == page("functions", dump("rank2"))
    (tmp_path / "saved.json").write_text(cudainfo("summary", path, "--format", "json").out)
    triage = cudainfo("triage", dump("rank0"), dump("rank1"), path, tmp_path / "saved.json", "--format", "json").json
    assert (triage["outliers"], len(triage["unreadable"])) == ([], 2)


def test_a_damaged_warp_costs_its_cluster(dump, tmp_path):
    edited = Dump(dump("cluster_hang"))
    edited.add_devices_of(Dump(dump("rank2")))
    assert tally(rows("blocks", edited.save(tmp_path / "d")), "Device") == {0: 2, 1: 4}
    shorten_lanes(edited, next(edited.warps()))
    assert tally(rows("blocks", edited.save(tmp_path / "d")), "Device") == {1: 4}


def test_a_dump_with_no_readable_warp_is_not_called_idle(dump, tmp_path):
    edited = Dump(dump("rank2"))
    edited.of(rewriting.SMS)[0].entry_size = 0
    path = edited.save(tmp_path / "d")
    for command in ("warps", "summary"):
        assert_one_sentence(cudainfo(command, "--core", path), 1, "is damaged")
    assert rows("modules", path) == rows("modules", dump("rank2"))


def test_an_absurd_grid_costs_only_its_own_warps(dump, tmp_path):
    edited = Dump(dump("nested"))
    (grids,) = edited.of(rewriting.GRIDS)
    grids.put("I", next(at for at in grids.offsets() if grids.get("q", at) == 2) + 84, 1 << 30)
    found = page("warps", edited.save(tmp_path / "d"))
    assert tally(found["rows"], "Grid ID") == {-5: 6}
    assert "grid 2 claims" in found["notes"][0]


@pytest.mark.parametrize("kind", [rewriting.MODULES, rewriting.IMAGE, rewriting.REGISTERS, rewriting.METADATA, 3])
def test_sections_past_the_end_leave_the_warps(dump, tmp_path, kind):
    data = bytearray(dump("rank2").read_bytes())
    (table,) = struct.unpack_from("<Q", data, 0x28)
    for number, section in enumerate(Dump(dump("rank2")).sections):
        if section.type == kind:
            struct.pack_into("<Q", data, table + 64 * number + 24, len(data))
    (tmp_path / "d").write_bytes(data)
    columns = ("blockIdx", "Warp Index", "PC", "Active Mask")
    assert tally(all_pages(tmp_path / "d")["warps"], *columns) == tally(rows("warps", dump("rank2")), *columns)
    assert cudainfo("summary", tmp_path / "d").status == 0


def test_names_that_run_into_each_other_take_little_memory():
    names = Strings(b"x" * 100_000 + b"\0")
    assert names[99_997] == "xxx"
    with pytest.raises(ValueError, match="run into each other"):
        [names[offset] for offset in range(100)]


def test_an_inlined_call_whose_address_is_text():
    abbreviations = bytes([1, 0x1D, 0, 0x11, 0x08, 0x12, 0x06, 0, 0, 0])
    unit = struct.pack("<HIB", 2, 0, 8) + b"\x01text\0" + bytes(4)
    with pytest.raises(ValueError, match="no number"):
        read_inlined_calls(struct.pack("<I", len(unit)) + unit, abbreviations, b"")


@pytest.mark.parametrize("damage", [{"size": 23}, {"size": 0, "name": 1 << 30}])
def test_calls_whose_relocations_are_damaged(dump, tmp_path, damage):
    edited = Dump(dump("waits"))
    image = edited.of(rewriting.IMAGE)[-1]
    elf = damaging.Elf(image.data)
    for number, header in enumerate(elf.headers):
        if header[1] == 4:
            for field, value in damage.items():
                elf.set(image.data, number, field, value)
    cubin = Cubin(image.data)
    calls, cfgs = Calls(cubin), {function: cubin.cfg(function) for function in cubin.functions}
    found = [calls.named(function, cfg, pc) for function, cfg in cfgs.items() for pc in cfg.pcs_of(Op.CALL)]
    assert set(found) == {None}
    assert cudainfo("summary", edited.save(tmp_path / "d")).status == 0


def test_a_function_that_claims_an_absurd_size_is_listed_as_far_as_its_section_goes(dump, tmp_path):
    edited = Dump(dump("illegal_opt"))
    image = edited.of(rewriting.IMAGE)[-1]
    offset, size = next(header for header in damaging.Elf(image.data).headers if header[1] == 2)[4:6]
    for symbol in range(offset, offset + size, 24):
        if image.data[symbol + 4] & 0xF == 2:
            damaging.put(image.data, symbol + 16, 8, 1 << 40)
    assert rows("disassemble", edited.save(tmp_path / "d")) == rows("disassemble", dump("illegal_opt"))


def test_an_image_is_parsed_once(dump):
    gpu = Snapshot(DumpSource(str(dump("rank2"))))
    assert len({gpu.code.place(0, warp.raw.pc).cubin for warp in gpu.warps}) == 1
