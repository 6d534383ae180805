"""Hangs against what their programs planted, and the same dumps with one thing changed so that they could go on."""

import json
import lzma
import shutil
import tarfile

import pytest
import rewriting
from rewriting import Dump
from support import MORE_DUMPS, ROOT, SAMPLES, WHOLE_DUMPS, cudainfo, rows, tally

from cudainfo.cubin.image import Cubin

HANGS = ROOT / "samples/hangs"
SHARED_MEMORY = 0x80000004
# As nvcc compiles them for sm_90.
ARRIVE_AFTER_COPIES = 0x20008000A44_00000000FF0079B0
REMOTE_ARRIVE = 0x8000810043F_000000FF04FF79A7
CLUSTER_ARRIVE = 0x20008000000_00000000000079C7
GRID_WAIT = 0x60000000000_000000000000782E
WARPSYNC_R4 = 0xA0003800000_0000000004007348


def case(name):
    return next(path for folder in (HANGS, SAMPLES) if (path := folder / f"{name}.nvcudmp.xz").exists())


def summary(path):
    return cudainfo("summary", case(path) if isinstance(path, str) else path, "--format", "json").json


def text(name):
    return cudainfo("summary", case(name) if isinstance(name, str) else name).out


class Edited(Dump):
    def __init__(self, name, folder):
        self.path = folder / "edited.nvcudmp"
        self.path.write_bytes(lzma.decompress(case(name).read_bytes()))
        super().__init__(self.path)

    def _code(self, pc):
        for image in self.of(rewriting.IMAGE):
            cubin = Cubin(bytes(image.data))
            if function := cubin.function_at(pc):
                return image, cubin.elf.sections[function.section].offset, cubin.owner(function).address
        raise LookupError(hex(pc))

    def pc(self, offset):
        """Within the kernel of the first warp."""
        return self._code(next(self.warps()).pc)[2] + offset

    def word(self, pc, new=None):
        image, start, address = self._code(pc)
        place = slice(start + pc - address, start + pc - address + 16)
        if new is not None:
            image.data[place] = new.to_bytes(16, "little")
        return int.from_bytes(image.data[place], "little")

    def warp(self, index, block=0):
        return next(warp for warp in self.warps() if (warp.block_x, warp.index) == (block, index))

    def set_shared(self, offset, change):
        for section in self.of(SHARED_MEMORY):
            section.put("Q", offset, change(section.get("Q", offset)))

    def summary(self):
        return summary(self.save(self.path))


@pytest.fixture
def edited(tmp_path):
    return lambda name: Edited(name, tmp_path)


def deadlocked_blocks(found):
    return sum(deadlock["blocks"] for deadlock in found["deadlocks"])


DEADLOCKS = {
    "two_barriers": [
        [
            "lanes 0-4 and 6-31 of warp 1 at the barrier of two_barriers.cu:11",
            "lane 5 of warp 1 at the vote of two_barriers.cu:7",
        ]
    ],
    "phase_parity": [
        [
            "warp 0 on the mbarrier empty[0] of phase_parity.cu:18 (in wait_phase)",
            "warps 1-4 on the mbarrier full[0] of phase_parity.cu:25 (in wait_phase)",
        ]
    ],
    "register_budget": [
        [
            "warps 0-3 at barrier 1 of register_budget.cu:8",
            "warps 4-7 in the setmaxnreg of register_budget.cu:10",
            "warps 8-11 at barrier 1 of register_budget.cu:11",
        ]
    ],
    "pipeline": [
        ["warp 0 at the barrier of pipeline.cu:33", f"warps 1-3 on the mbarrier full[{stage}] of pipeline.cu:17"]
        for stage in (500 // 96 % 2, 1000 // 96 % 2)
    ],
    "cluster_hang": [
        [
            "warps 0-2 of rank 1 on the mbarrier ready of cluster.cu:13",
            "warps 0-2 of rank 0 at the cluster barrier of cluster.cu:14",
        ]
    ],
}


@pytest.mark.parametrize("name", DEADLOCKS)
def test_deadlocks_are_proved(name):
    found, said = summary(name), text(name)
    assert [deadlock["held"] for deadlock in found["deadlocks"]] == DEADLOCKS[name]
    assert {group["activity"] for group in found["groups"]} == {"waiting"}
    assert "\nDeadlock:\n" in said
    assert "cannot prove" not in said


@pytest.mark.parametrize("name", sorted({*WHOLE_DUMPS, "tx_bytes", "grid_barrier", "stream_wait"} - set(DEADLOCKS)))
def test_nothing_else_is_a_deadlock(dump, name):
    path = dump(name) if name in WHOLE_DUMPS else case(name)
    assert summary(path)["deadlocks"] == []


@pytest.mark.parametrize(
    ("name", "signature"),
    [
        ("grid_barrier", "running-d2425b3b6dc3e828"),
        ("phase_parity", "running-61c2407c384eb289"),
        ("pipeline", "running-72e56fc08377f024"),
        ("tx_bytes", "running-2ebc4934236f2a29"),
        ("stream_wait", "idle"),
    ],
)
def test_signatures_of_hangs_that_were_grouped_rightly_remain(name, signature):
    assert summary(name)["signature"] == signature


@pytest.mark.parametrize("name", sorted(path.stem for path in HANGS.glob("*.cu")))
def test_a_saved_summary_reads_like_a_fresh_one(tmp_path, name):
    (saved := tmp_path / "saved.json").write_text(json.dumps(summary(name)))
    assert text(saved) == text(name)


def test_each_side_of_a_divided_warp_needs_the_other():
    syncs = [wait["warp_sync"] for wait in summary("two_barriers")["waits"] if wait["warp_sync"]]
    assert syncs == [
        {"operation": "barrier", "masks": [{"mask": 0xFFFFFFFF, "needed": 1 << 5}]},
        {"operation": "vote", "masks": [{"mask": 0xFFFFFFFF, "needed": 0xFFFFFFFF - (1 << 5)}]},
    ]
    assert "31 threads wait at two_barriers.cu:11 for lane 5, which is at two_barriers.cu:7" in text("two_barriers")
    lanes = rows("lanes", case("two_barriers"), "--all", "--filter", "WarpIndex == 1")
    assert tally(lanes, "Waiting On") == {"warp": 32}


def test_a_mask_waits_only_for_its_own_lanes(edited):
    """Lane 5 names lanes 4 to 7, of which lane 6 is elsewhere at work."""
    dump = edited("two_barriers")
    dump.word(dump.pc(0x190), WARPSYNC_R4)
    dump.set_register(warp := dump.warp(1), 5, 4, 0xF0)
    warp.lanes.put("Q", 6 * warp.lanes.entry_size, dump.pc(0xA0))
    (wait,) = (wait for wait in dump.summary()["waits"] if (wait["warp_sync"] or {}).get("operation") == "vote")
    assert wait["details"] == ["the vote's mask 0x000000f0 still needs lanes 4 and 6-7"]
    assert wait["text"].endswith(
        "for lanes 4 and 7, which are at two_barriers.cu:11, and lane 6, which is in the loop at two_barriers.cu:5"
    )


@pytest.mark.parametrize("offset", [0xA0, 0x120], ids=["at work", "at the same warpsync"])
def test_no_deadlock_if_the_odd_lane_can_come(edited, offset):
    dump = edited("two_barriers")
    warp = dump.warp(1)
    warp.lanes.put("Q", 5 * warp.lanes.entry_size, dump.pc(offset))
    assert dump.summary()["deadlocks"] == []


def test_mbarriers_have_their_names_parities_and_bytes():
    def mbarriers(name):
        found = (wait["mbarrier"] for wait in summary(name)["waits"] if wait["mbarrier"])
        return [(each["variable"], each["offset"], each["awaited_parity"], each["pending_bytes"]) for each in found]

    assert mbarriers("phase_parity") == [("empty[0]", 0x598, 0, 0), ("full[0]", 0x580, 0, 0)]
    assert mbarriers("pipeline") == [("full[1]", 0x718, 0, 0), ("full[0]", 0x710, 1, 0)]
    assert mbarriers("tx_bytes") == [("full", 0x1800, 0, 1024)]
    said = text("tx_bytes")
    assert "mbarrier of tx_bytes.cu:20 (in wait_phase), which has its 1 arrival and lacks 1,024 bytes" in said
    assert "only a copy or an arrival that is still in flight" in said


def test_a_surplus_of_bytes_is_told(edited):
    dump = edited("tx_bytes")
    dump.set_shared(0x1800, lambda word: word & 0x1FFFFF | 512 << 21)
    (wait,) = dump.summary()["waits"]
    assert wait["mbarrier"]["pending_bytes"] == -512
    assert "copies have brought 512 bytes more than it has been told to expect" in wait["details"]


def test_without_variables_an_mbarrier_is_named_by_its_caller_and_offset(edited):
    dump = edited("phase_parity")
    for image in dump.of(rewriting.IMAGE):
        image.data = image.data.replace(b".nv_debug_ptx_txt", b".nv_debug_ptx_txx")
    assert dump.summary()["deadlocks"][0]["held"][0] == (
        "warp 0 on the mbarrier at 0x598 of phase_parity.cu:18 (in wait_phase)"
    )


def test_unreadable_section_names_cost_only_the_variables(edited):
    dump = edited("phase_parity")
    for image in dump.of(rewriting.IMAGE):
        image.put("I", image.get("Q", 0x28) + 64, 1 << 30)
    assert [wait["mbarrier"]["variable"] for wait in dump.summary()["waits"]] == [None, None]


def test_a_variable_with_more_than_mbarriers_gets_no_index(edited):
    dump = edited("phase_parity")
    dump.set_shared(0x590, lambda _: 0)
    assert [wait["mbarrier"]["variable"] for wait in dump.summary()["waits"]] == ["empty[0]", "full + 0"]


def test_no_deadlock_if_the_phase_has_ended(edited):
    dump = edited("phase_parity")
    dump.set_shared(0x580, lambda word: word | 1 << 63)
    found = dump.summary()
    assert found["deadlocks"] == []
    assert found["waits"][1]["text"].endswith("whose phase has just ended")


@pytest.mark.parametrize(
    "change",
    [
        lambda dump: dump.warp(0).move_to(dump.pc(0xD10)),
        lambda dump: dump.of_lane(rewriting.PREDICATES, dump.warp(2), 17).put("I", 0, 1),
        lambda dump: dump.set_register(dump.warp(2), 17, 19, 1 << 31),
        lambda dump: dump.set_register(dump.warp(2), 17, 20, 0x588),
    ],
    ids=["a warp works", "a lane's test succeeded", "a lane has another parity", "a lane has another mbarrier"],
)
def test_one_thread_that_may_go_on_frees_its_block_alone(edited, change):
    dump = edited("phase_parity")
    assert deadlocked_blocks(dump.summary()) == 2
    change(dump)
    assert deadlocked_blocks(dump.summary()) == 1


def test_no_deadlock_without_shared_memory(edited):
    dump = edited("phase_parity")
    dump.drop(SHARED_MEMORY)
    found = dump.summary()
    assert found["deadlocks"] == []
    assert "at 0x598 in shared memory" in found["waits"][0]["details"][0]


@pytest.mark.parametrize(
    ("name", "offset", "word", "is_deadlock"),
    [
        ("phase_parity", 0x1250, ARRIVE_AFTER_COPIES, False),
        ("phase_parity", 0x1250, REMOTE_ARRIVE, True),
        ("cluster_hang", 0x120, REMOTE_ARRIVE, False),
        ("cluster_hang", 0x120, CLUSTER_ARRIVE, False),
    ],
    ids=["after a copy", "remote, without a cluster", "remote", "at the cluster barrier"],
)
def test_no_deadlock_if_an_arrival_may_have_been_sent(edited, name, offset, word, is_deadlock):
    dump = edited(name)
    dump.word(dump.pc(offset), word)
    assert bool(dump.summary()["deadlocks"]) == is_deadlock


def test_no_deadlock_if_the_wait_can_time_out(edited):
    """The branch that starts the back-off now leaves the loop."""
    dump = edited("cluster_hang")
    branch = dump.pc(0x1F0)
    dump.word(branch, dump.word(branch) + ((0x340 - 0x310) // 4 << 16))
    found = dump.summary()
    assert [wait["waiting_on"] for wait in found["waits"]] == ["mbarrier", "cluster barrier"]
    assert found["deadlocks"] == []


def test_inactive_lanes_wait_on_an_mbarrier_too(edited):
    dump = edited("phase_parity")
    warp = dump.warp(1)
    warp.table.put("I", warp.offset + 16, 1)
    warp.lanes.put("Q", 0, dump.pc(0x10))
    found = dump.summary()
    assert [(group["activity"], group["lanes"]) for group in found["groups"]] == [
        ("running", 1),
        ("waiting", 255),
        ("waiting", 64),
    ]


def test_setmaxnreg_is_a_wait():
    (request,) = (wait["registers"] for wait in summary("register_budget")["waits"] if wait["registers"])
    assert request == {"wanted": 240, "held": 168, "launched_with": 168, "free": 3 * 168 - 40 - 168 - 240}
    assert tally(rows("warps", case("register_budget")), "Status", "Waiting On", "Wait Line") == {
        ("Barrier", "block barrier 1", 8): 8,
        ("Barrier", "registers", 10): 8,
        ("Barrier", "block barrier 1", 11): 8,
    }


@pytest.mark.parametrize(
    ("change", "blocks"),
    [
        (lambda dump: dump.warp(3).move_to(dump.pc(0x1A0)), 1),
        (lambda dump: [dump.warp(index).remove() for index in range(8, 12)], 1),
        (lambda dump: dump.word(dump.pc(0x20), dump.word(dump.pc(0xA0))), 0),
    ],
    ids=["a warp works", "a warp group has exited", "the barrier may have been opened elsewhere"],
)
def test_no_deadlock_if_registers_may_come_free(edited, change, blocks):
    dump = edited("register_budget")
    change(dump)
    assert deadlocked_blocks(dump.summary()) == blocks


def test_a_warp_that_has_its_registers_does_not_wait(edited):
    dump = edited("register_budget")
    dump.warp(8).move_to(dump.pc(0x70))
    found = rows("warps", dump.save(dump.path), "--filter", "WarpIndex == 8")
    assert [row["Waiting On"] for row in found] == [None, "block barrier 1"]


@pytest.mark.parametrize(("grid", "expected"), [(min, None), (max, "earlier grid (probably)")])
def test_griddepcontrol_waits_only_while_an_earlier_grid_runs(edited, grid, expected):
    dump = edited("waits_opt")
    number = grid(warp.grid for warp in dump.warps())
    warp = next(warp for warp in dump.warps() if (warp.grid, warp.index) == (number, 3))
    dump.word(warp.pc, GRID_WAIT)
    (row,) = rows("warps", dump.save(dump.path), "--filter", f"GridID == {number} && WarpIndex == 3")
    assert row["Waiting On"] == expected
    assert ("in the griddepcontrol.wait of" in cudainfo("summary", dump.path, "--all").out) == bool(expected)


def test_a_grid_barrier_counts_the_resident_blocks_and_the_rest_have_no_room():
    found = summary("grid_barrier")
    (read,) = found["groups"][0]["reads"]
    assert (read["variable"], read["value"], read["is_current"]) == ("arrived", 132, False)
    assert read["until"] == {"comparison": ">=", "value": 160}
    blocks = found["kernels"][0]["unstarted"]
    assert (blocks["count"], blocks["per_sm"], blocks["limited_by"]) == (28, 1, ["shared memory"])
    assert blocks["shared_memory"] == (120 << 10) + 1024
    assert "has counted 132, as many as are resident, and waits for all 160" in text("grid_barrier")


@pytest.mark.parametrize(
    "change",
    [lambda dump: dump.warp(1, 7).move_to(dump.pc(0xE0)), lambda dump: [dump.warp(at, 7).remove() for at in (0, 1)]],
    ids=["a warp works", "an SM is empty"],
)
def test_absent_blocks_are_not_blamed_while_room_can_be_made(edited, change):
    dump = edited("grid_barrier")
    change(dump)
    assert dump.summary()["kernels"][0]["unstarted"] is None


def test_a_full_dump_has_the_polled_value_itself(edited):
    dump = edited("hang")
    (read,) = dump.summary()["groups"][0]["reads"]
    assert (read["value"], read["is_current"]) == (0, True)
    (memory,) = (
        each for each in dump.of(rewriting.GLOBAL_MEMORY) if 0 <= read["address"] - each.address < len(each.data)
    )
    memory.put("i", read["address"] - memory.address, -2)
    assert f"reads {read['address']:#x}; it holds 0xfffffffe (-2)\n" in text(dump.save(dump.path))


def test_a_thread_before_the_load_may_not_have_read_yet(edited):
    dump = edited("grid_barrier")
    for warp in dump.warps():
        if warp.index == 0:
            warp.lanes.put("Q", 0, dump.pc(0x190))
    assert "last read as 132, unless the thread has only just entered the loop" in text(dump.save(dump.path))


def test_two_flags_of_one_array_are_told_apart():
    data, peers = (group["reads"][0]["address"] for group in summary("rank2")["groups"][:2])
    assert data - peers == 4


def test_a_polled_address_is_placed_in_its_allocation():
    reads = [read for group in summary("recorded")["groups"] for read in group["reads"]]
    allocations = {(row["Device Ptr"], row["Size"]) for row in rows("allocations", case("recorded"))}
    assert reads
    assert all((read["address"] - read["offset"], read["allocation_size"]) in allocations for read in reads)


def test_a_collective_polls_its_peers_step(tmp_path):
    """NCCL reads it with one of two loads, which a flag chooses."""
    if not (archive := MORE_DUMPS.with_name("cases") / "nccl_absent.tar.xz").exists():
        pytest.skip("nccl_absent holds other people's kernels")
    with tarfile.open(archive) as job:
        (path := tmp_path / "rank0.nvcudmp").write_bytes(job.extractfile("nccl_absent/vm.847.nvcudmp").read())
    found = summary(path)
    assert (found["signature"], found["deadlocks"]) == ("running-7dccaf2fef6466be", [])
    assert [(read["size"], read["value"] is not None) for read in found["groups"][0]["reads"]] == [(8, True)] * 2


def test_an_idle_gpu_may_have_launches_queued(tmp_path):
    assert summary("stream_wait")["queued"] == {"most": 1, "kernels": ["consume"], "unavailable": None}
    assert "1 launch (consume) may be queued" in text("stream_wait")
    alone = text(tmp_path / shutil.copy(case("stream_wait"), tmp_path))
    assert "or its launches are queued" in alone
    assert "unknown, because no record was kept" in alone
