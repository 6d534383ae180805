import gc
import gzip
import json
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import rewriting
from support import ROOT, SAMPLES, assert_one_sentence, cudainfo

from cudainfo.api.summaries import digests_of

RANKS = [f"rank{rank}" for rank in range(4)]
CUDAINFO = (sys.executable, "-m", "cudainfo")


@pytest.fixture
def folder(dump, tmp_path, monkeypatch):
    """Copies dumps into the working folder: a name, or NEW=name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    def fill(*names):
        for name in names:
            new = Path(name.partition("=")[0])
            new.parent.mkdir(exist_ok=True)
            shutil.copyfile(dump(name.rpartition("=")[2]), new)

    return fill


def triage(*words):
    return cudainfo("triage", *words, "--format", "json").json


def members(found):
    return [group["dumps"] for group in found["groups"]]


def note(name, pid, rank, size=None):
    fields = {"kind": "cudainfo note", "format": 1, "host": "h", "pid": pid, "rank": rank, "world_size": size}
    Path(f"{name}.note.json").write_text(json.dumps(fields))


@pytest.mark.parametrize("jobs", [1, 3])
def test_the_odd_rank(folder, jobs):
    folder(*RANKS)
    found = triage(*RANKS, "--jobs", jobs)
    assert members(found) == [["rank2"], ["rank0", "rank1", "rank3"]]
    assert (found["outliers"], found["unreadable"], found["missing_ranks"]) == (["rank2"], [], [])
    assert "  rank2: 1 thread in wait_for_data, ranks.cu:6\n" in cudainfo("triage", ".").out


@pytest.mark.parametrize("has_lines", [True, False])
def test_ranks_are_compared_by_loop_wherever_in_it_they_were_caught(dump, tmp_path, has_lines):
    for name, distance in zip(RANKS, (-32, -16, 0, 16), strict=True):
        edited = rewriting.Dump(dump(name))
        for warp in edited.warps():
            if warp.index == 0:
                warp.lanes.put("Q", 0, warp.pc + distance)
        for image in [] if has_lines else edited.of(rewriting.IMAGE):
            image.data = image.data.replace(b".debug_line", b".no_such_li")
        edited.save(tmp_path / name)
    found = triage(tmp_path)
    assert [group["names"] for group in found["groups"]] == [["rank2"], ["rank0", "rank1", "rank3"]]
    where = "wait_for_data, ranks.cu:6" if has_lines else "all_reduce+0x100"
    assert found["groups"][0]["differences"] == [f"1 thread in {where}"]


def test_another_instance_of_a_template_is_another_state(folder):
    folder("a=rank0", "b=rank1")
    Path("c").write_bytes(Path("a").read_bytes().replace(b"all_reduceIiLi4E", b"all_reduceIfLi4E"))
    (odd, _) = triage(".")["groups"]
    assert odd["dumps"] == ["./c"]
    assert "(kernel void all_reduce<float, 4>(" in odd["differences"][0]


def test_an_idle_rank_is_odd_and_a_gap_is_named(folder):
    folder("rank0", "rank1", "rank3", "idle")
    found = triage(".")
    assert (found["outliers"], found["groups"][0]["state"], found["missing_ranks"]) == (["./idle"], "idle", [2])
    assert triage(".", "--ranks", 6)["missing_ranks"] == [2, 4, 5]


def test_two_states_of_one_each_have_no_odd_one(folder):
    folder("rank0", "rank2")
    found = triage(".")
    assert (len(found["groups"]), found["outliers"], found["missing_ranks"]) == (2, [], [])


def test_notes_give_the_ranks(folder):
    folder("h.1.nvcudmp=rank0", "h.2.nvcudmp=rank2", "h.3.nvcudmp=rank3", "h.4.nvcudmp=truncated", "x.nvcudmp=rank1")
    for pid in range(1, 6):
        note(f"h.{pid}", pid, pid + 4, 12)
    Path("x.note.json").write_text("[")
    found = triage(".")
    assert [group["names"] for group in found["groups"]] == [["rank6"], ["rank5", "rank7", "x"]]
    assert found["missing_ranks"] == [0, 1, 2, 3, 4, 9, 10, 11]


def test_faults_come_first_and_the_earliest_of_them(folder):
    folder("a=rank0", "b=rank1", "c=illegal_opt", "d=trap", "e=illegal")
    found = triage(".")
    assert members(found) == [["./e", "./c"], ["./d"], ["./a", "./b"]]
    assert found["outliers"] == ["./e", "./c", "./d"]


def test_what_cannot_be_read_is_listed_and_stops_nothing(folder):
    folder("rank0", "deep/rank1=rank1", "cut=truncated")
    shutil.copy(SAMPLES / "rank3.nvcudmp.xz", "packed")
    good = json.loads(cudainfo("summary", "rank0", "--format", "json").out)
    files = {
        "empty.nvcudmp": "",
        "half.json": json.dumps(good)[:99],
        "newer.json": json.dumps({**good, "format": 2}),
        "wrong.json": json.dumps({**good, "groups": [{"lanes": "x"}]}),
        "train.log": "passed over",
        "config.json": "{}",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    Path("log.gz").write_bytes(gzip.compress(b"passed over"))
    os.mkfifo("corepipe.cuda.h.1")
    found = triage(".", "absent", "./rank0")
    assert sorted(members(found)[0]) == ["./deep/rank1", "./packed", "./rank0"]
    reasons = {failure["path"]: failure["reason"] for failure in found["unreadable"]}
    phrases = {
        "./cut": "cut off",
        "./empty.nvcudmp": "is empty",
        "./half.json": "not whole JSON",
        "./newer.json": "newer cudainfo",
        "./wrong.json": "damaged",
        "absent": "no file",
    }
    assert reasons.keys() == phrases.keys()
    assert all(phrase in reasons[path] for path, phrase in phrases.items())
    assert cudainfo("triage", "cut").status == 1


def test_saved_summaries_compare_like_their_dumps(folder):
    folder(*RANKS)
    os.mkdir("saved")
    texts = [cudainfo("summary", name, "--format", "json").out for name in RANKS]
    for name, text in zip(RANKS, texts, strict=True):
        Path(f"saved/{name}.json").write_text(text)
    assert triage("saved")["outliers"] == ["saved/rank2.json"]
    assert members(triage("rank0", "saved/rank1.json")) == [["rank0", "saved/rank1.json"]]
    both = triage(".")
    assert (both["outliers"], len(both["superseded"])) == (["./rank2"], 4)
    Path("joined").write_text("".join(texts))
    assert "rank2: 1 thread in wait_for_data" in cudainfo("triage", "joined").out


def test_copies_rewritten_summaries_and_a_cut_off_one_do_not_hide_the_odd_rank(folder):
    folder(*RANKS)
    texts = [cudainfo("summary", name, "--format", "json").out for name in RANKS]
    Path("rank2.gz").write_bytes(gzip.compress(Path("rank2").read_bytes()))
    assert (triage(".")["outliers"], triage(".")["superseded"]) == (["./rank2"], ["./rank2.gz"])
    os.mkdir("sorted")
    for name, text in zip(RANKS, texts, strict=True):
        Path(f"sorted/{name}.json").write_text(json.dumps(json.loads(text), sort_keys=True, indent=2))
    assert triage("sorted")["outliers"] == ["sorted/rank2.json"]
    Path("joined").write_text("".join(texts)[:-100])
    found = triage("joined")
    assert (found["outliers"], "after its summary 3" in found["unreadable"][0]["reason"]) == (["joined#3"], True)


def test_the_dumps_of_several_runs_are_not_passed_off_as_one(folder):
    folder("a=rank0", "b=rank1", "c=rank2")
    for pid, (name, rank) in enumerate(zip("abc", (0, 1, 1), strict=True)):
        note(name, pid, rank)
    assert "Several processes have rank 1." in cudainfo("triage", ".").out


def test_a_wrong_triage_command(folder):
    assert_one_sentence(cudainfo("triage"), 2, "Nothing is named")
    assert_one_sentence(cudainfo("triage", "."), 1, "no dump or saved summary")
    assert_one_sentence(cudainfo("triage", ".", "--jobs", 0), 2, "1 or more")
    assert_one_sentence(cudainfo("triage", "a", "--scheduler", "two words"), 2, "tcp://HOST:PORT")


def test_a_dump_is_let_go_without_waiting_for_the_collector(folder):
    folder("rank2", "misaligned", "cluster_hang")
    gc.disable()
    try:
        assert [digests_of(name)[0].name for name in ("rank2", "misaligned", "cluster_hang")]
        assert os.getcwdb() not in Path("/proc/self/maps").read_bytes()
    finally:
        gc.enable()


def test_a_file_that_kills_its_worker_stops_nothing(folder):
    folder(*RANKS)
    shutil.copy(RANKS[0], "fatal")
    script = """import os, runpy, sys
root = os.getpid()
def kill_worker(event, arguments):
    if event == "open" and arguments[0] == "fatal" and os.getpid() != root:
        os.kill(os.getpid(), 9)
sys.addaudithook(kill_worker)
runpy.run_module("cudainfo", run_name="__main__")"""
    command = [sys.executable, "-c", script, "triage", "fatal", *RANKS, "--jobs", "2", "--format", "json"]
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, timeout=60).stdout)
    assert members(found) == [["rank2"], ["rank0", "rank1", "rank3"]]
    assert [(failure["path"], "was killed" in failure["reason"]) for failure in found["unreadable"]] == [
        ("fatal", True)
    ]


def test_progress_is_shown_on_a_terminal_and_then_removed(folder):
    folder(*RANKS)
    ours, theirs = pty.openpty()
    subprocess.run([*CUDAINFO, "triage", "."], stderr=theirs, stdout=subprocess.DEVNULL, check=True)
    shown = os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert b"of 4 files" in shown
    assert shown.endswith(b"\r\x1b[K")


def test_dask_gives_the_same_answer(folder):
    import distributed

    folder(*RANKS, "cut=truncated", *(f"copies/{number}=rank1" for number in range(70)))
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **options) as cluster, distributed.Client(cluster) as client:
        command = [*CUDAINFO, "triage", "..", "--scheduler", cluster.scheduler_address, "--format", "json"]
        result = subprocess.run(command, capture_output=True, text=True, cwd="copies", timeout=100)
        done = client.run(lambda dask_worker: dask_worker.state.executed_count)
    os.chdir("copies")
    assert [line for line in result.stderr.splitlines() if not line.startswith("Read ")] == []
    assert json.loads(result.stdout) == triage("..")
    assert (len(done), all(done.values()), sum(done.values())) == (2, True, 75)
