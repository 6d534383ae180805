"""Triage of what `run` kept of four real NCCL ranks, of which rank 2 went wrong in tests/programs/nccl_*.py."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from support import ROOT, cudainfo

from cudainfo.diagnosis.triage.channels import Member

JOBS = ROOT / "samples" / "jobs"
CAUSES = {
    "absent": ("not_called", "Rank 2 has not called it. It is at nccl_job.py:26:  time.sleep(1000)"),
    "subgroup": ("not_called", "Ranks 0 and 1 wait in all-reduce 4 (65,536 floats), from nccl_job.py:39."),
    "other_op": ("other_operation", "Rank 2 called all-gather 4 (65,536 floats), from nccl_job.py:37, instead."),
    "other_size": ("other_size", "Rank 2 called all-reduce 4 (32,768 floats), from nccl_job.py:39, instead."),
    "exit": ("exited", "Rank 2 exited first without calling it."),
    "fault": ("faulted", "Rank 2 faulted without calling it."),
    "spin": ("own_kernel", "spin_kernel, launched from nccl_job.py:32:  torch.cuda._sleep(1 << 42)"),
    "pipeline": ("not_called", "Ranks 0 and 1 wait in all-reduce 4 (65,536 floats), from nccl_pipeline.py:68."),
    "pipeline_ctypes": ("not_called", "Rank 2 has not called it. It is at nccl_pipeline.py:62:  time.sleep(1000)"),
}


def triage(path):
    return cudainfo("triage", path, "--format", "json").json


@pytest.fixture
def unpacked(tmp_path):
    def unpack(mode):
        subprocess.run(["tar", "xf", JOBS / f"{mode}.tar.xz", "-C", tmp_path], check=True)
        return tmp_path / mode

    return unpack


@pytest.mark.parametrize("mode", CAUSES)
def test_the_odd_rank_and_its_reason_are_named_and_no_other(mode):
    (reason, phrase), found = CAUSES[mode], triage(JOBS / f"{mode}.tar.xz")
    assert [(each["reason"], each["ranks"], each["is_blamed"]) for each in found["collectives"]] == [
        (reason, [2], True)
    ]
    states = {"fault": "faulted", "spin": "own_kernel", **dict.fromkeys(("exit", "other_op", "other_size"), "no_dump")}
    assert [group["state"] for group in found["collectives"][0]["named"]] == [states.get(mode, "idle")]
    assert phrase in "\n".join(found["collectives"][0]["text"])
    assert {rank for group in found["groups"] if group["is_outlier"] for rank in group["ranks"]} <= {2}


def test_a_healthy_job_has_no_finding():
    output = cudainfo("triage", JOBS / "healthy.tar.xz")
    assert "show no rank that others waited for" in output.out


def test_the_records_match_the_communicators_of_subgroups(unpacked):
    members = {}
    for record in unpacked("subgroup").glob("*.record"):
        rank = json.loads(record.with_suffix(".note.json").read_text())["rank"]
        for row in cudainfo("collectives", "--record", record, "--format", "json").rows:
            members.setdefault(row["Communicator"], {})[rank] = row["Rank"], row["Sequence"]
    assert sorted(sorted(each.items()) for each in members.values()) == [
        [(0, (0, 4)), (1, (1, 4))],
        [(0, (0, 4)), (1, (1, 4)), (2, (2, 3)), (3, (3, 3))],
        [(2, (0, 3)), (3, (1, 4))],
    ]


@pytest.mark.parametrize("mode", ["pipeline", "pipeline_ctypes"])
def test_sends_and_receives_are_numbered_for_each_peer(unpacked, mode):
    latest = {}
    for record in unpacked(mode).glob("*.record"):
        for row in cudainfo("collectives", "--record", record, "--filter", "Peer >= 0", "--format", "json").rows:
            latest[row["Rank"], row["Operation"], row["Peer"]] = row["Sequence"]
    assert latest == {
        (0, "send", 1): 4,
        (1, "receive", 0): 4,
        (1, "send", 2): 4,
        (2, "receive", 1): 3,
        (2, "send", 3): 3,
        (3, "receive", 2): 4,
    }


def test_a_record_without_its_dump_or_summary_is_listed(unpacked):
    summary = min((folder := unpacked("absent")).glob("*.summary.json"))
    summary.unlink()
    found = triage(folder)
    (lost,) = found["unreadable"]
    assert lost["path"] == str(summary).replace(".summary.json", ".record")
    assert "was kept with a dump that is missing" in lost["reason"]
    assert [(each["ranks"], each["other_ranks"]) for each in found["collectives"]] == [([2], [1, 3])]


def inherit(folder, task_of, tasks, run=0, later=0):
    """Rewrites a job as if tasks had spawned its ranks. Another run has other processes and communicators."""
    for path in folder.glob("*.json"):
        document = json.loads(path.read_text())
        process = document.get("process", document)
        process |= {"rank": task_of(process["rank"]), "world_size": tasks, "pid": process["pid"] + 10_000 * run}
        process["started"] += 3600 * later
        for channel in document.get("collectives", {}).get("channels", ()):
            channel["communicator"] += "0" * run
        path.write_text(json.dumps(document))
    return folder


@pytest.mark.parametrize("mode", ["absent", "exit", "fault", "pipeline"])
@pytest.mark.parametrize(("per_task", "tasks"), [(4, 1), (4, None), (2, 2)])
def test_nccls_ranks_win_where_workers_inherit_one(unpacked, mode, per_task, tasks):
    expected = triage(folder := unpacked(mode))
    assert triage(inherit(folder, lambda rank: rank // per_task, tasks)) == expected


def test_a_launcher_that_uses_the_gpu_does_not_repeat_its_workers_rank(unpacked, dump):
    folder = inherit(unpacked("absent"), lambda _: 0, 1)
    shutil.copy(dump("idle"), folder / "vm.1.nvcudmp")
    (folder / "vm.1.note.json").write_text(
        '{"kind": "cudainfo note", "host": "vm", "pid": 1, "rank": 0, "world_size": 1}'
    )
    found = triage(folder)
    names = sorted(name for group in found["groups"] for name in group["names"])
    assert (names, found["repeated_ranks"]) == (["rank0", "rank1", "rank2", "rank3", "vm.1"], [])
    page = cudainfo("triage", folder, "--format", "html").out
    assert ("rank 2, pid 2747" in page, "rank 0, pid 2747" in page) == (True, False)


def test_nccl_numbers_a_part_of_a_spawned_job_and_names_the_rest_as_missing(unpacked):
    found = triage(inherit(unpacked("absent"), lambda _: 0, 1) / "vm.2747.summary.json")
    assert (found["groups"][0]["ranks"], found["missing_ranks"]) == ([2], [0, 1, 3])


def test_several_runs_of_a_spawned_job_are_noticed(unpacked, tmp_path):
    inherit(unpacked("absent"), lambda _: 0, 1, run=1, later=1).rename(tmp_path / "later")
    inherit(unpacked("absent"), lambda _: 0, 1)
    found = triage(tmp_path)
    assert (found["repeated_ranks"], [each["ranks"] for each in found["collectives"]]) == ([0, 1, 2, 3], [[2], [2]])


@pytest.mark.parametrize(("rank", "tasks"), [(0, 1), (None, None)])
def test_spawned_subgroups_that_share_no_communicator_are_one_run(unpacked, rank, tasks):
    folder = inherit(unpacked("absent"), lambda _: rank, tasks)
    for path in folder.glob("*.summary.json"):
        summary = json.loads(path.read_text())
        world = max(summary["collectives"]["channels"], key=lambda channel: channel["size"])
        pair = {"communicator": hex(1 + world["rank"] // 2), "rank": world["rank"] % 2, "size": 2}
        summary["collectives"]["channels"] = [world | pair]
        path.write_text(json.dumps(summary))
    found = triage(folder)
    assert (found["repeated_ranks"], found["missing_ranks"]) == ([], [])
    assert [group["ranks"] for group in found["groups"]] == [[None], [None] * 3]
    (absent,) = (stall for stall in found["collectives"] if stall["reason"] == "not_called")
    assert [each["process"] for each in absent["named"][0]["unranked"]] == found["groups"][0]["names"] == ["vm.2747"]


@pytest.mark.parametrize("mode", ["absent", "spin"])
def test_a_thousand_ranks_take_a_number_of_steps_in_proportion(unpacked, mode, tmp_path, monkeypatch):
    summaries = {s["process"]["rank"]: s for s in map(json.loads, map(Path.read_text, unpacked(mode).glob("*y.json")))}
    steps, called = [], Member.called.fget
    monkeypatch.setattr(Member, "called", property(lambda member: steps.append(1) or called(member)))
    counts = []
    for size in (100, 1000):
        with open(tmp_path / f"{size}.json", "w") as file:
            for rank in range(size):
                summary = summaries[2 if rank == 77 else 0]
                summary["process"] |= {"rank": rank, "pid": rank, "world_size": size}
                world = max(summary["collectives"]["channels"], key=lambda channel: channel["size"])
                summary["collectives"]["channels"] = [world | {"rank": rank, "size": size}]
                print(json.dumps(summary), file=file)
        (stall,) = triage(file.name)["collectives"]
        assert (stall["reason"], stall["ranks"], len(stall["other_ranks"])) == (CAUSES[mode][0], [77], size - 1)
        counts.append(len(steps) - sum(counts))
    assert 0 < counts[1] < 11 * counts[0]
    assert [group["rank_ranges"] for group in stall["others"]] == [[[0, 76], [78, 999]]]
    assert stall["text"][0].startswith("Ranks 0-76 and 78-999 (999 in all) wait in all-reduce 4")
