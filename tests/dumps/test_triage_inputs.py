"""The ways in which a job's files reach triage."""

import gzip
import json
import re
import shlex
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from running import CLEAN, CUDAINFO
from support import MORE_DUMPS, SAMPLES, assert_one_sentence, cudainfo

from cudainfo.diagnosis.triage.archives import unpacked


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("job").mkdir()


def triage(*paths):
    return cudainfo("triage", *paths, "--format", "json").json


def sizes(found):
    return [len(group["dumps"]) for group in found["groups"]]


def saved(path):
    return cudainfo("summary", path, "--format", "json").out


def test_links_to_folders_are_followed_without_looping(dump):
    for folder, name in (("job/nodeA", "rank0"), ("job/nodeA", "rank1"), ("scratch", "rank2"), ("other", "trap")):
        Path(folder).mkdir(exist_ok=True)
        shutil.copy(dump(name), folder)
    for link, target in {
        "job/nodeB": "../scratch",
        "job/same": "nodeA",
        "scratch/job": "../job",
        "job/up": "..",
    }.items():
        Path(link).symlink_to(target)
    found = triage("job")
    assert (sizes(found), found["outliers"], found["unreadable"]) == ([1, 2], ["job/nodeB/rank2"], [])
    Path("job/nodeC").symlink_to("/not/mounted")
    assert "job/nodeC is a link to nothing (/not/mounted)" in cudainfo("triage", "job").out


@pytest.mark.parametrize(
    ("name", "as_saved"),
    [
        ("a.json", lambda text: f"Warning: Permanently added 'b' (ED25519).\r\n{text}Connection closed.\n".encode()),
        ("a.out", lambda text: f"3: {text}".encode()),
        ("a.json.gz", lambda text: gzip.compress(text.encode())),
        ("a.json", lambda text: text.encode("utf-16")),
        ("a.txt", lambda text: json.dumps(json.loads(text), indent=2, sort_keys=True).encode("utf-8-sig")),
    ],
)
def test_a_summary_is_read_as_people_save_it(dump, name, as_saved):
    Path("job", name).write_bytes(as_saved(saved(dump("rank2"))))
    found = triage("job")
    assert (sizes(found), found["unreadable"]) == ([1], [])
    assert "wait_for_data" in cudainfo("summary", f"job/{name}").out


def test_what_should_have_been_a_summary_or_a_note_is_listed(dump):
    shutil.copy(dump("rank0"), "job")
    files = {
        "b.json": "ssh: Could not resolve hostname b\n",
        "c.note.json": '{"kind": "cudainfo note"',
        "d.note.json": "[]",
    }
    for name, text in {**files, "config.json": '{"rate": 1}', "train.log": "loss 0.3"}.items():
        Path("job", name).write_text(text)
    assert [each["path"] for each in triage("job")["unreadable"]] == [f"job/{name}" for name in files]


@pytest.mark.parametrize("folder", [".", "job"])
def test_summaries_of_dumps_of_one_name_are_different_processes(dump, folder):
    for rank in (0, 1, 2, 3):
        shutil.copy(dump(f"rank{2 if rank == 2 else 0}"), "gpu.nvcudmp")
        Path(folder, f"node{rank}.json").write_text(saved("gpu.nvcudmp"))
    Path("gpu.nvcudmp").rename(f"{folder}/gpu.nvcudmp")
    found = triage(folder)
    assert (sizes(found), len(found["superseded"])) == ([1, 3], 1)


@pytest.mark.parametrize("keeper", ["job/gpu", "store/vm.7"])
def test_a_links_record_and_note_are_found_beside_either(keeper):
    Path("store").mkdir()
    shutil.copy(SAMPLES / "recorded.nvcudmp.xz", "store/vm.7.nvcudmp.xz")
    Path("job/gpu.nvcudmp.xz").symlink_to("../store/vm.7.nvcudmp.xz")
    shutil.copy(SAMPLES / "recorded.record", f"{keeper}.record")
    Path(f"{keeper}.note.json").write_text('{"kind": "cudainfo note", "host": "vm", "pid": 7, "rank": 5}')
    assert "cuMemAllocAsync" in cudainfo("allocations", "job/gpu.nvcudmp.xz").out
    assert triage("job")["groups"][0]["ranks"] == [5]


def piped(data):
    result = subprocess.run([*CUDAINFO, "triage", "-", "--format", "json"], input=data, capture_output=True, env=CLEAN)
    return json.loads(result.stdout)


def test_standard_input_takes_summaries_or_a_dump(dump):
    assert piped("".join(saved(dump(f"rank{rank}")) for rank in range(4)).encode())["outliers"] == ["-#3"]
    assert piped((SAMPLES / "trap.nvcudmp.xz").read_bytes())["groups"][0]["dumps"] == ["-"]
    assert piped(b"")["unreadable"][0]["reason"].startswith("- is empty")


@pytest.mark.parametrize("compression", ["", "gz", "xz"])
def test_a_tar_archive_is_read_like_its_folder(dump, compression):
    with tarfile.open("job.tar", f"w:{compression}", **({"preset": 0} if compression == "xz" else {})) as archive:
        for rank in range(3):
            archive.add(dump(f"rank{rank}"), f"job/rank{rank}.nvcudmp")
    assert "tar xf job.tar && cudainfo summary job/rank2.nvcudmp\n" in cudainfo("triage", "job.tar").out
    data = Path("job.tar").read_bytes()
    assert piped(data)["outliers"] == ["-//job/rank2.nvcudmp"]
    Path("job.tar").write_bytes(data[: len(data) // 2])
    assert_one_sentence(cudainfo("triage", "job.tar"), 1, "job.tar cannot be unpacked")


def pack(archive, *paths):
    """Moves the paths into an archive."""
    with tarfile.open(archive, "w:" + Path(archive).suffix[1:].replace("tar", "")) as packed:
        for path in paths:
            packed.add(path, Path(path).name)
            shutil.rmtree(path) if Path(path).is_dir() else Path(path).unlink()


@pytest.fixture
def nodes():
    """One archive for each node: of dumps, of a dump and a log, and of a saved summary."""
    for rank in range(3):
        shutil.copy(SAMPLES / f"rank{rank}.nvcudmp.xz", ".")
    Path("rank3.json").write_text(saved(SAMPLES / "rank3.nvcudmp.xz"))
    Path("train.log").write_text("loss 0.3")
    pack("job/a.tar", "rank0.nvcudmp.xz", "rank1.nvcudmp.xz")
    pack("job/b.tar.gz", "train.log", "rank2.nvcudmp.xz")
    pack("job/c.tar.bz2", "rank3.json")


def test_a_folder_of_archives_is_read_whole(nodes):
    found = triage("job")
    assert ([group["ranks"] for group in found["groups"]], found["unreadable"]) == ([[2], [0, 1, 3]], [])
    assert found["outliers"] == ["job/b.tar.gz//rank2.nvcudmp.xz"]
    assert triage("job", "job/a.tar") == found


def test_a_real_job_in_a_folder_is_as_it_is_by_itself():
    shutil.copy(SAMPLES / "../jobs/absent.tar.xz", "job")
    found = triage("job")
    assert (found, found["collectives"][0]["ranks"]) == (triage("job/absent.tar.xz"), [2])


def test_archives_in_an_archive_are_read_and_the_command_reaches_the_dump(nodes):
    pack("all.tar", "job")
    found = triage("all.tar")
    assert (sizes(found), found["outliers"]) == ([1, 3], ["all.tar//job/b.tar.gz//rank2.nvcudmp.xz"])
    assert cudainfo("triage", "all.tar", "--format", "html").out.count("<svg") == 2
    command = re.search("tar xf .*", cudainfo("triage", "all.tar").out)[0].replace("cudainfo", shlex.join(CUDAINFO))
    assert "wait_for_data" in subprocess.run(command, shell=True, capture_output=True, text=True, env=CLEAN).stdout


def test_an_archive_beside_its_own_files_counts_once(nodes):
    subprocess.run(["tar", "xf", "b.tar.gz"], cwd="job", check=True)
    found = triage("job")
    assert (sizes(found), found["outliers"]) == ([1, 3], ["job/rank2.nvcudmp.xz"])


def test_an_archive_that_cannot_be_read_is_listed_and_the_others_count(nodes):
    Path("job/c.tar.bz2").write_bytes(Path("job/c.tar.bz2").read_bytes()[:100])
    shutil.make_archive("job/d", "zip", SAMPLES.parent, "programs")
    for found in (triage("job"), triage(*sorted(Path("job").iterdir()))):
        assert (sizes(found), [each["path"] for each in found["unreadable"]]) == (
            [1, 2],
            ["job/c.tar.bz2", "job/d.zip"],
        )


@pytest.mark.parametrize(
    ("name", "kind", "target"),
    [
        ("latest", tarfile.SYMTYPE, "/not/mounted"),
        ("up", tarfile.SYMTYPE, "../outside"),
        ("hard", tarfile.LNKTYPE, "absent"),
        ("loop", tarfile.SYMTYPE, "loop"),
        ("../outside", tarfile.REGTYPE, ""),
    ],
)
def test_an_odd_member_is_listed_and_the_others_count(name, kind, target):
    odd = tarfile.TarInfo(name)
    odd.type, odd.linkname = kind, target
    with tarfile.open("job.tar", "w") as archive:
        archive.addfile(odd)
        archive.add(SAMPLES / "rank0.nvcudmp.xz", "rank0.nvcudmp.xz")
    found = triage("job.tar")
    (problem,) = found["unreadable"]
    assert (sizes(found), problem["path"], target in problem["reason"]) == ([1], f"job.tar//{name}", True)


@pytest.mark.parametrize("form", ["json", "html"])
def test_messages_call_a_member_by_its_name_in_the_archive(dump, form):
    shutil.copy(dump("truncated"), "job/cut.nvcudmp")
    Path("job/cut.note.json").write_text('{"kind": "cudainfo note", "host": "vm", "pid": 7, "rank": 5}')
    shutil.copy(SAMPLES / "../hangs/stream_wait.nvcudmp.xz", "job/idle.nvcudmp.xz")
    for name in ("empty.json", "bad.note.json", "bad.record", "idle.record"):
        Path("job", name).touch()
    pack("all.tar", "job")
    output = cudainfo("triage", "all.tar", "--format", form, "--all", "--jobs", 2)
    assert "/cudainfo-" not in output.out
    for name in ("cut.nvcudmp", "empty.json", "bad.note.json", "bad.record"):
        assert f"all.tar//job/{name} is " in output.out
    if form == "html":
        assert "job/idle.record is not" in output.out
    else:
        assert [each["rank"] for each in output.json["unreadable"]] == [None, None, 5, None]


def test_a_large_file_of_no_use_is_not_kept():
    Path("weights.bin").write_bytes(bytes(1 << 20))
    pack("job/weights.tar", "weights.bin")
    with unpacked(["job"]) as found:
        assert Path(found.paths[1], "weights.bin").stat().st_size < 1 << 16


def test_pipes_are_read_whatever_they_carry(nodes):
    pipes = f"<(cat job/a.tar) <(cat job/b.tar.gz) <(tar xOf job/c.tar.bz2) <(cat {SAMPLES}/trap.nvcudmp.xz)"

    def printed(options):
        command = ["bash", "-c", f"{shlex.join(CUDAINFO)} triage {pipes} {options}"]
        return subprocess.run(command, capture_output=True, text=True, env=CLEAN).stdout

    found = json.loads(printed("--format json"))
    assert (sizes(found), found["unreadable"]) == ([1, 1, 3], [])
    assert found["groups"][1]["dumps"] == ["/dev/fd/62//rank2.nvcudmp.xz"]
    assert "cudainfo summary" not in printed("")


@pytest.mark.parametrize("form", ["text", "html"])
def test_summary_sends_several_dumps_to_triage(form):
    for path in ("job", SAMPLES, SAMPLES / "../jobs/fault.tar.xz", SAMPLES / "../jobs/absent.tar.xz"):
        assert_one_sentence(cudainfo("summary", path, "--format", form), 2, "cudainfo triage")


@pytest.mark.parametrize(
    "words",
    ["job", "one.tgz", "<(cat one.tgz)", "- <one.tgz", "- <one.json", "<(cat one.json)", "two.tar//job/{dump}"],
)
def test_summary_reads_the_one_dump_of_a_folder_an_archive_or_a_pipe(words):
    dump = "gemm_edge.nvcudmp.xz"
    for name in (dump, "gemm_edge.record"):
        shutil.copy(SAMPLES / "../crashes" / name, "job")
    Path("one.json").write_text(expected := saved(f"job/{dump}"))
    shutil.copy(SAMPLES / "rank0.nvcudmp.xz", ".")
    making = "tar czf one.tgz job && tar cf two.tar job rank0.nvcudmp.xz"
    command = f"{making} && {shlex.join(CUDAINFO)} summary {words.format(dump=dump)} --format json"
    found = json.loads(subprocess.run(["bash", "-c", command], capture_output=True, env=CLEAN).stdout)
    assert (found, found["faults"][0]["cause"]) == (json.loads(expected), "out_of_bounds")


def test_in_a_real_nccl_job_only_the_absent_rank_is_odd():
    if not (archive := MORE_DUMPS.parent / "cases/nccl_absent.tar.xz").exists():
        pytest.skip(f"NCCL's kernels are not shipped with the samples, and there is no {archive}")
    assert [(group["ranks"], group["is_outlier"]) for group in triage(archive)["groups"]] == [
        ([2], True),
        ([0, 1, 3], False),
    ]
