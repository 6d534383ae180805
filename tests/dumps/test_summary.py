"""Every dump's known answer, and the forms in which a summary gives it."""

import json
import random
import re
import shlex
import struct

import pytest
import rewriting
from support import WHOLE_DUMPS, assert_one_sentence, cudainfo, debug, debug_dump

from cudainfo.diagnosis.summary import signatures

FAULT_KEYS = ("exception", "kernel", "file", "line", "block", "threads", "addresses")
ILLEGAL = ("Warp Illegal Address", "illegal_address")
FIRST_WARP = [[x, 0, 0] for x in range(32)]
FAULTS = {
    "illegal": [(*ILLEGAL, "faults.cu", 9, [5, 0, 0], [[37, 0, 0]], [0x7FC813E00000 + (1 << 38)])],
    "illegal_opt": [(*ILLEGAL, "faults.cu", 9, [5, 0, 0], [[37, 0, 0]], [0x7FBB89E00000 + (1 << 38)])],
    "illegal_bare": [(*ILLEGAL, None, None, [5, 0, 0], [[37, 0, 0]], [0x7F5325E00000 + (1 << 38)])],
    "misaligned": [
        ("Warp Misaligned Address", "misaligned", "faults.cu", 14, [5, 0, 0], [[37, 0, 0]], [0x7FCD1FE00001])
    ],
    "recorded_fault": [
        ("Warp Misaligned Address", "misaligned", "faults.cu", 14, [5, 0, 0], [[37, 0, 0]], [0x7FB03DE00001])
    ],
    "assert": [("Warp Assert", "failed_assert", "faults.cu", 25, [5, 0, 0], [[37, 0, 0]], None)],
    "trap": [("Trap", "trapping", "odd_ends.cu", 4, [x, 0, 1], [[2, 3, 0]], None) for x in (0, 1)],
    "recurse": [("Lane User Stack Overflow", "recursing", "odd_ends.cu", 5, [2, 0, 0], [[9, 0, 0]], None)],
    "cluster_gone": [("Cluster target block not present", "peer_gone", None, None, [3, 0, 0], None, None)],
    "embedding": [("Warp Assert", "at::native::vectorized_gather_kernel", None, None, [41, 0, 0], FIRST_WARP, None)],
    "triton": [
        (
            *("Warp Illegal Address", "gather_rows", "frameworks.py", 24, [11, 0, 0], FIRST_WARP),
            [0x81C5ABE00200 + 16 * thread for thread in range(32)],
        )
    ],
}
BARRIER = "block barrier 0"
AT_BARRIER = {("all_reduce", 16, BARRIER): 896, ("all_reduce", 16, "warp"): 124}
USUAL_RANK = {("wait_for_peers", 9, None): 4, **AT_BARRIER}
ODD_RANK = {("wait_for_peers", 9, None): 3, ("wait_for_data", 6, None): 1, **AT_BARRIER}
CLUSTER = {("short_one_arrival", 13, "mbarrier"): 96, ("short_one_arrival", 14, "cluster barrier"): 96}
GROUPS = {
    "hang": {("wait_for_flag", 7, None): 128, ("wait_for_flag", 9, BARRIER): 384},
    "hang_full": {("wait_for_flag", 7, None): 264 * 32, ("wait_for_flag", 9, BARRIER): 8184 * 32},
    "syncwarp": {("half_warp", 9, None): 20, ("half_warp", 10, "warp"): 108},
    "breakpoint": {("odd_path", 4, None): 560, ("diverge", 14, None): 560, ("diverge", 16, BARRIER): 2720},
    **dict.fromkeys(("rank0", "rank1", "rank3"), USUAL_RANK),
    **dict.fromkeys(("rank2", "rank2_debug"), ODD_RANK),
    **dict.fromkeys(("cluster_hang", "cluster_hang_debug"), CLUSTER),
    "nested": {("parent", 6, None): 32, ("child", 3, None): 144},
    "resources": {("poll", 9, None): 512, ("sample", 7, None): 128},
    "two_contexts": {("spin", 6, None): 128},
    "occupancy0": {("light", 5, None): 132 * 32 * 8},
    "occupancy1": {("heavy", 10, None): 132 * 6 * 128},
    "occupancy3": {("light", 5, None): 2560},
    "idle": {},
}
PHRASES = {
    "hang_full": [
        "in each of 264 blocks, 31 warps wait at the barrier of hang.cu:9 for warp 2, which is in the loop at hang.cu:7"
    ],
    "syncwarp": [
        "in each of 4 warps, 27 threads wait at odd_ends.cu:10 for lanes 0-4, which are in the loop at odd_ends.cu:9"
    ],
    "rank2": [
        "in block (1,0,0), 7 warps wait at the barrier of ranks.cu:16 for warp 0, "
        "whose lane 0 is in the loop at ranks.cu:6"
    ],
    "cluster_hang": [
        "cluster.cu:13, which has 1 of 97 arrivals pending",
        "of cluster.cu:14 for warps 0-2 of block (3,0,0)",
    ],
    "cluster_hang_debug": ["unknown because shared memory was not dumped"],
    "cluster_gone": ["block (2,0,0) of its cluster is not resident", "cluster.cu:24"],
    "waits_opt": ["1 warp probably waits at barrier 3 of waits.cu:26 for 96 threads", "3 warps wait at barrier 5 of"],
    "gemm": ["330 more have exited", "threads are at work. One snapshot cannot prove a hang"],
    "illegal_opt": ["out of bounds", "thread (37,0,0)", "STG.E desc[UR4][R2.64], R5", "736 threads in linger"],
    "illegal_bare": ["illegal_address+0xc0"],
    "recurse": ["exceeds stack memory limit", "deep, odd_ends.cu:5 (7 times)"],
    "idle": ["The GPU is idle"],
}


def summary(*words):
    return cudainfo("summary", *words, "--format", "json").json


def grouped(found):
    groups = {(group["function"], group["line"], group["waiting_on"]): group["lanes"] for group in found["groups"]}
    assert len(groups) == len(found["groups"])
    return groups


@pytest.mark.parametrize("name", WHOLE_DUMPS)
def test_known_answers(dump, name):
    found = summary("--core", dump(name))
    assert [tuple(fault[key] for key in FAULT_KEYS) for fault in found["faults"]] == FAULTS.get(name, [])
    assert found["state"] == ("fault" if name in FAULTS else "idle" if name == "idle" else "running")
    if name in GROUPS:
        assert grouped(found) == GROUPS[name]
    text = cudainfo("summary", dump(name)).out
    assert text.count("\n") <= 25
    assert ("deadlock" in text) == (name == "cluster_hang")


@pytest.mark.parametrize("name", PHRASES)
def test_wording(dump, name):
    text = cudainfo("summary", dump(name), "--all").out
    assert [phrase for phrase in PHRASES[name] if phrase not in text] == []


@pytest.mark.parametrize("name", ["trap", "illegal", "rank2", "waits", "cluster_hang", "breakpoint_opt", "gemm"])
def test_each_findings_command_lists_its_rows(dump, name):
    def listed(finding):
        return cudainfo(*shlex.split(finding["command"])[1:], "--format", "json", "--limit", 1).json

    found = summary(dump(name))
    for group in found["groups"]:
        result = listed(group)
        assert result["matched"] == group["lanes" if result["page"] == "lanes" else "warps"], group
    for fault in found["faults"]:
        assert listed(fault)["matched"] == sum(len(other["warps"]) for other in found["faults"])
    assert all(listed(wait)["matched"] for wait in found["waits"][:6])


def test_signatures_are_equal_for_one_failure_and_differ_between_failures(dump):
    alike = [
        ("illegal", "illegal_opt"),
        ("hang", "hang_full"),
        ("rank0", "rank1", "rank3"),
        ("rank2", "rank2_debug"),
        ("cluster_hang", "cluster_hang_debug"),
        ("waits", "waits_opt"),
        *((name,) for name in ("misaligned", "assert", "trap", "recurse", "cluster_gone", "syncwarp", "idle")),
    ]
    signatures = [{summary(dump(name))["signature"] for name in names} for names in alike]
    assert [len(found) for found in signatures] == [1] * len(alike)
    assert len(set().union(*signatures)) == len(alike)
    # Users keep lists of these.
    assert signatures[:2] == [{"fault-e7f869c9447109c8"}, {"running-a42d50cc7a4ce6e8"}]


def test_an_exception_whose_warp_has_exited(dump, tmp_path):
    edited = rewriting.Dump(dump("illegal_opt"))
    for warp in edited.warps():
        warp.remove()
    found = summary(path := edited.save(tmp_path / "d"))
    assert [tuple(fault[key] for key in FAULT_KEYS) for fault in found["faults"]] == [
        (*ILLEGAL, "faults.cu", 9, None, None, None)
    ]
    assert found["signature"] == summary(dump("illegal_opt"))["signature"]
    assert "likely block (5,0,0), on SM 125; the warps that faulted have exited" in cudainfo("summary", path).out


def test_the_block_that_the_driver_names_is_the_missing_one(dump, tmp_path):
    edited = rewriting.Dump(dump("cluster_gone"))
    (sms,) = edited.of(rewriting.SMS)
    struct.pack_into("<4I", sms.data, 127 * sms.entry_size + 24, 1, 4, 0, 0)
    assert summary(edited.save(tmp_path / "d"))["faults"][0]["missing_blocks"] == [[4, 0, 0]]


def test_exited_warps_and_blocks_that_differ(dump, tmp_path):
    edited = rewriting.Dump(dump("hang"))
    next(warp for warp in edited.warps() if (warp.block_x, warp.index) == (1, 3)).remove()
    assert [wait["text"] for wait in summary(edited.save(tmp_path / "d"))["waits"]] == [
        "in each of 3 blocks, 3 warps wait at the barrier of hang.cu:9 for warp 2, which is in the loop at hang.cu:7",
        "in block (1,0,0), 2 warps wait at the barrier of hang.cu:9 for warp 2, which is in the loop at hang.cu:7; "
        "warp 3 has exited, which the barrier allows for",
    ]


def later(dump, tmp_path, name, change):
    edited = rewriting.Dump(dump(name))
    (metadata,) = edited.of(rewriting.METADATA)
    metadata.put("I", 28, metadata.get("I", 28) + 30)
    change(edited, {(warp.block_x, warp.index): warp for warp in edited.warps()})
    return edited.save(tmp_path / "later")


def test_two_dumps_tell_which_warps_made_no_progress(dump, tmp_path):
    def change(edited, warps):
        for index in range(8):
            warps[3, index].remove()
        # Elsewhere in the polling loop, with another value loaded: no progress. Past the barrier: progress.
        warps[0, 0].lanes.put("Q", 0, warps[0, 0].pc - 32)
        edited.set_register(warps[0, 0], 0, 0, 77)
        warps[1, 5].move_to(warps[1, 5].pc + 16)
        edited.set_register(warps[2, 4], 0, 5, 77)

    path = later(dump, tmp_path, "rank0", change)
    progress = summary(dump("rank0"), path)["progress"]
    assert summary("--core", path, "--core", dump("rank0"))["progress"] == progress
    groups = progress.pop("groups")
    assert progress == {"seconds": 30, "still": 22, "undecided": 1, "moved": 1, "finished": 8, "started": 0}
    for group in groups:
        assert cudainfo(*shlex.split(group["command"])[1:], "--format", "json").json["matched"] == group["warps"]
    assert "In 30 s, 22 warps made no progress; 1 moved; 8 finished" in cudainfo("summary", dump("rank0"), path).out


def test_two_dumps_of_one_moment_prove_nothing(dump):
    assert "proves nothing" in cudainfo("summary", dump("hang"), dump("hang")).out


def test_a_wrong_summary_command(dump):
    assert_one_sentence(cudainfo("summary", dump("rank0"), dump("rank1")), 2, "not of one process", "triage")
    assert_one_sentence(cudainfo("summary", dump("rank0").parent), 2, "triage")
    assert_one_sentence(cudainfo("summary"), 2, "--core")
    assert_one_sentence(cudainfo("summary", dump("rank0"), "--sample", 1), 2, "name two")
    assert_one_sentence(cudainfo("summary", dump("truncated")), 1, "cut off")


@pytest.mark.parametrize("seed", range(3))
def test_flipped_bytes_give_a_summary_or_one_sentence(dump, tmp_path, seed):
    chance = random.Random(seed)
    original = dump(["trap", "rank2_debug", "cluster_hang_debug"][seed])
    for _ in range(25):
        edited = rewriting.Dump(original)
        kind = chance.choice([rewriting.IMAGE, *range(rewriting.DEVICES, rewriting.MODULES + 1)])
        target = [section for section in edited.of(kind) if section.data][-1]
        for _ in range(1 + len(target.data) // 200):
            target.data[chance.randrange(len(target.data))] = chance.choice([0, 255, chance.randrange(256)])
        output = cudainfo("summary", edited.save(tmp_path / "d"))
        if output.status:
            assert_one_sentence(output, 1, "damaged")
        else:
            assert "Signature" in output.out


def test_on_an_unknown_gpu_lanes_are_placed_by_line(dump, tmp_path):
    for name in ("rank0", "rank2"):
        (tmp_path / name).write_bytes(dump(name).read_bytes().replace(b"\0sm_90\0", b"\0sm_99\0"))
    found = summary(tmp_path / "rank2")
    # Which lanes wait for their warp, the hardware says itself.
    assert {(group["activity"], group["waiting_on"]) for group in found["groups"]} == {
        ("unknown", None),
        ("waiting", "warp"),
    }
    assert found["signature"] != summary(tmp_path / "rank0")["signature"]
    assert "sm_99 are unknown" in cudainfo("summary", tmp_path / "rank2").out


def test_a_saved_summary_reads_like_its_dump(dump, tmp_path):
    for name in ("misaligned", "cluster_hang"):
        (tmp_path / "s.json").write_text(json.dumps(summary(dump(name)), indent=2))
        assert cudainfo("summary", tmp_path / "s.json") == cudainfo("summary", dump(name))


def test_names_from_a_dump_steer_neither_a_terminal_nor_markdown(dump, tmp_path):
    from markdown_it import MarkdownIt

    path = tmp_path / "a`b"
    path.write_bytes(dump("trap").read_bytes().replace(b"odd_ends.cu", b"\x1b<b>*a*\n_x_"))
    assert "\x1b" not in cudainfo("summary", path).out
    html = MarkdownIt().render(cudainfo("summary", path, "--format", "markdown").out)
    assert set(re.findall(r"<(\w+)", html)) == {"h3", "h4", "ul", "li", "strong", "p", "code"}
    assert r"at \x1b&lt;b&gt;*a*\n_x_:4</h3>" in html
    assert f"<code>cudainfo warps --core '{path}'" in html


def test_it_stands_without_nvdisasm(dump, monkeypatch):
    monkeypatch.setenv("CUDAINFO_NVDISASM", "/absent")
    text = cudainfo("summary", dump("misaligned")).out
    assert "0x7fcd1fe00001" in text
    assert "4-byte store; no text, because" in text


@pytest.mark.parametrize("name", ["misaligned", "assert", "cluster_gone", "cluster_hang", "rank2_debug", "triton"])
def test_inside_cuda_gdb_it_says_the_same(dump, name):
    def comparable(found):
        text = json.dumps([found[key] for key in ("signature", "faults", "groups", "waits", "kernels")])
        return re.sub(r' --core [^ "]+|"detail": "cuda-gdb[^"]*"(, )?', "", text)

    inside, sample, run = debug_dump(
        dump(name), "cudainfo summary --format json", "cudainfo summary --sample 1", "cudainfo run ls"
    )
    assert comparable(inside.json) == comparable(summary(dump(name)))
    assert "A dump cannot run" in sample.err
    assert "is for a shell" in run.err


def test_sampling_runs_a_live_program_and_stops_it_again():
    """On a program without CUDA, which is all that can run without a GPU."""
    let_run = "python from cudainfo.debugger.control.sampling import *; require_runnable(); print(let_run({}))"
    steps = ("starti", let_run.format(0.4), "info program", "cudainfo summary --sample 20")
    _, ran, state, ended = debug(*steps, start=["--args", "sleep", "2"], timeout=60)
    assert 0.4 <= float(ran.out.split()[-1]) < 2
    assert "SIGINT" in state.out
    assert "ended while it was sampled" in ended.err


def test_every_exception_gives_the_signature_that_users_have_stored():
    each = {signatures.of_fault(code, "k", []) + str(code) for code in range(-1, 40)}
    assert signatures.of_process("fault", each) == "fault-ab1eef17a0c2880d"
