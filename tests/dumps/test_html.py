"""`summary` and `triage` as one HTML file."""

import io
import lzma
import os
import random
import re
import shutil
import subprocess
import sys
import tarfile
from collections import Counter

import fuzzing
import pytest
from markup import parsed, table_of
from support import PROGRAMS, ROOT, WHOLE_DUMPS, assert_one_sentence, cuda_gdb, cudainfo, debug_dump, rows

from cudainfo.api.many import triage_of
from cudainfo.errors import Unavailable
from cudainfo.model.triage import Reason, Stall
from cudainfo.report.html import highlighting
from cudainfo.report.html.reports import triage_page

CRASHES, HANGS = ROOT / "samples/crashes", ROOT / "samples/hangs"
GEMM = (CRASHES / "gemm_edge.nvcudmp.xz", "--source-map", f"/src={CRASHES}")
SOURCES = ("--source-map", f"/src={PROGRAMS}")
MEGABYTE = 1_000_000
ELEMENTS = (
    "html head meta title style body article section h1 h2 h3 p div dl dt dd ul li i code details summary figure "
    "figcaption table thead tbody tr th td span em svg path text rect circle"
)
ATTRIBUTES = (
    "lang charset http-equiv content name class style title open role aria-label width height viewbox d x y cx cy r"
)


def checked(text):
    """Nothing in it can run or load anything."""
    page = parsed(text)
    assert text.isascii()
    assert (text.count("<!DOCTYPE html>"), text[:9], text[-8:]) == (1, "<!DOCTYPE", "</html>\n")
    assert {element.tag for element in page.all()} <= set(ELEMENTS.split())
    assert {name for element in page.all() for name in element.attributes} <= set(ATTRIBUTES.split())
    assert not re.search(r"url\(|@import", "".join(page.all("style")[0].children))
    return page


def html(*words):
    output = cudainfo(*words, "--format", "html")
    assert output.status == 0, output.err
    assert len(output.out) < MEGABYTE
    return checked(output.out)


def marked(page):
    return [[cell.strip() for cell in table_of(figure)[at]] for figure in page.all("figure") for at in _marks(figure)]


def _marks(figure):
    return [at for at, row in enumerate(figure.all("tr")) if "marked" in row.classes]


def cells(svg):
    """The class of each cell, by its column and row."""
    return {
        (int(x) + step, int(y)): path.classes[1]
        for path in svg.all("path.cells")
        for x, y, length in re.findall(r"M(\d+) (\d+)\.5h(\d+)", path.attributes["d"])
        for step in range(int(length))
    }


def squeezed(text):
    return re.sub(r"[\s`:]", "", text)


@pytest.mark.parametrize("name", WHOLE_DUMPS)
def test_every_dump_has_its_findings_and_its_warps_on_the_map(dump, name):
    page = html("summary", dump(name))
    said = cudainfo("summary", dump(name)).out + cudainfo("summary", dump(name), "--all").out
    shown = squeezed(page.text)
    assert [line for line in said.splitlines() if squeezed(line) not in shown] == []
    warps = rows("warps", dump(name), "--columns", "SM,Slot,Status")
    drawn = {place: look for svg in page.all("svg") for place, look in cells(svg).items() if look != "empty"}
    assert drawn == {(warp["SM"], warp["Slot"]): (warp["Status"] or "unknown").lower() for warp in warps}


def test_a_crash_has_its_source_its_instruction_and_its_arguments():
    page, lines = html("summary", *GEMM), (CRASHES / "gemm_edge.cu").read_text().splitlines()
    (fault, *_) = cudainfo("summary", GEMM[0], "--format", "json").json["faults"]
    assert page.all("h1")[0].text == page.all("title")[0].text == "Warp Illegal Address in gemm at gemm_edge.cu:9"
    assert marked(page) == [
        ["9", lines[8].strip()],
        ["20", lines[19].strip()],
        [hex(fault["pc"]), "@!P4 LDG.E.CONSTANT R30, desc[UR10][R24.64]fault"],
    ]
    assert {"for", "LDG"} <= {span.text for span in page.all("span.k")}
    assert ["3", "24", "Shape", "1030", ""] in table_of(page.all(".rows")[0])
    assert len(page.all("path.pointer")) == 4


def test_a_deadlock_shows_the_users_lines_and_the_instructions_that_wait():
    found = marked(html("summary", HANGS / "pipeline.nvcudmp.xz", "--source-map", f"/src={HANGS}"))
    assert [row[0] for row in found if row[0].isdecimal()] == ["17", "32", "33"]
    assert re.fullmatch(r"BAR\.SYNC.*64 threads", found[-1][1])


@pytest.mark.parametrize(("name", "opcode"), [("assert", "CALL"), ("embedding", "CALL"), ("trap", "BPT")])
def test_a_fault_without_an_error_pc_shows_what_raised_it(dump, name, opcode):
    assert marked(html("summary", dump(name)))[0][1].startswith(opcode)


def test_sms_whose_faulting_warps_have_exited_are_marked():
    path = CRASHES / "graph_stale.nvcudmp.xz"
    sms = {fault["sm"] for fault in cudainfo("summary", path, "--format", "json").json["faults"]}
    pointers = html("summary", path).all("path.pointer")
    assert {int(re.match(r"M(\d+)", each.attributes["d"])[1]) for each in pointers} == sms != set()


def test_what_is_missing_says_why(dump, tmp_path, monkeypatch):
    (tmp_path / "faults.cu").write_text("// Another file.".ljust((PROGRAMS / "faults.cu").stat().st_size))
    assert "add --source-map /src=FOLDER" in html("summary", dump("illegal")).text
    assert "has no line 9" in html("summary", dump("illegal"), "--source-map", f"/src={tmp_path}").text
    assert "No source: the code was built without line information" in html("summary", dump("illegal_bare")).text
    assert "no instructions: the driver recorded no address" in html("summary", dump("cluster_gone")).text
    monkeypatch.setenv("CUDAINFO_NVDISASM", str(tmp_path / "absent"))
    assert re.search("No instructions: .*absent", html("summary", dump("illegal")).text)
    for command in ("summary", "triage"):
        assert_one_sentence(cudainfo(command, dump("illegal"), "--format", "html", "--source-map", "x"), 2, "OLD=NEW")


@pytest.mark.parametrize("target", ["dump", "cubin"])
def test_a_damaged_dump_gives_a_page_or_one_sentence(tmp_path, monkeypatch, target):
    monkeypatch.setenv("CUDAINFO_NVDISASM", "false")
    for number in range(25):
        (*_, path), *_ = fuzzing.TARGETS[target](random.Random(number), tmp_path)
        output, text = cudainfo("summary", path, "--format", "html"), cudainfo("summary", path)
        assert (output.status, output.err) == (text.status, text.err)
        assert output.out == "" if text.status else checked(output.out).all("h1")


def test_a_comment_that_starts_above_the_excerpt_stays_one():
    lines = ["", "/* if", *["int a;"] * 20, "*/ int\x0c\u2028b;\r", ""]
    comment, code, last = (parsed(line) for line in highlighting.source("a.cu", lines, range(22, 25)))
    assert [span.classes for span in comment.all("span")] == [["cm"]]
    assert (code.all("span.kt")[0].text, code.text, last.text) == ("int", r"*/ int\x0c\u2028b;", "")


def test_two_dumps_and_a_pipe(dump, tmp_path):
    assert "no warp made progress" in html("summary", dump("hang"), dump("hang")).text
    read, write = os.pipe()
    data = (ROOT / "samples/dumps/idle.nvcudmp.xz").read_bytes()
    assert os.write(write, data) == len(data)
    os.close(write)
    assert "The GPU is idle" in html("summary", f"/dev/fd/{read}").text
    os.close(read)


def test_saved_summaries_make_one_page_that_says_what_it_lacks(dump, tmp_path):
    saved = tmp_path / "saved.json"
    saved.write_text("".join(cudainfo("summary", dump(name), "--format", "json").out for name in ("illegal", "hang")))
    page = html("summary", saved, *SOURCES)
    assert [heading.text[:20] for heading in page.all("h1")] == ["Warp Illegal Address", "No fault. Resident: "]
    assert ["has no source" in each.text for each in page.all(".lacks")] == [True, True]
    assert page.all("figure") + page.all("svg") == []
    assert [each.text[:20] for each in html("triage", saved).all("h1")[1:]] == [
        each.text[:20] for each in page.all("h1")
    ]


@pytest.mark.parametrize("text", ["<script>", '"><b a="', "</title>", "</style>", "<!--", "&lt;é\x1b"], ids=ascii)
def test_names_stay_text(dump, tmp_path, text):
    data = dump("misaligned").read_bytes()
    for name in (b"_Z10misalignedPi", b"faults.cu", b"NVIDIA H100", b"NVIDIA H200"):
        data = data.replace(name, text.encode().ljust(len(name), b"x"))
    plain = text.replace("/", "")
    for file in (plain, f"{plain}2"):
        (tmp_path / file).write_bytes(data)
    source = tmp_path / "source"
    source.write_bytes((f'{text} "{text}" // {text}\n' * 30).encode().ljust((PROGRAMS / "faults.cu").stat().st_size))
    recorded = rows("warps", tmp_path / plain, "--columns", "Path")[0]["Path"].partition("=")[0]
    shown = text.replace("\x1b", r"\x1b")
    for words in (("summary", tmp_path / plain), ("triage", tmp_path / plain, tmp_path / f"{plain}2")):
        page = html(*words, "--source-map", f"{recorded}={source}")
        assert f"({shown}xx" in page.text
        assert "=" in text or f'"{shown}"' in page.all("figure")[0].text


@pytest.mark.parametrize("name", ["crashes/gemm_edge", "hangs/pipeline", "values/softmax"])
def test_cuda_gdb_saves_the_same_page_and_keeps_its_focus(tmp_path, name):
    packed, file, focus = ROOT / f"samples/{name}.nvcudmp.xz", tmp_path / "page.html", "cuda block thread"
    (path := tmp_path / "dump").write_bytes(lzma.decompress(packed.read_bytes()))
    saving = f"pipe cudainfo summary --format html | cat > {file}"
    commands = (f"set substitute-path /src {packed.parent}", "cuda thread 41", focus, saving, focus)
    *_, before, _, after = debug_dump(path, *commands)
    inside, outside = checked(file.read_text()), html("summary", path, "--source-map", f"/src={packed.parent}")
    assert marked(inside) == marked(outside)
    assert marked(inside)[0][0].isdecimal()
    assert cells(inside.all("svg")[0]) == cells(outside.all("svg")[0])
    assert before == after
    assert "thread (41,0,0)" in after.out


def test_a_checkout_without_packages_says_so_in_one_sentence(dump, tmp_path):
    for name in ("cudainfo", "filter_lang", "gdb_scripts"):
        shutil.copytree(ROOT / name, tmp_path / name)
    line = [cuda_gdb("13.1"), "-nx", "-batch", "-x", tmp_path / "gdb_scripts/cudainfo.py"]
    # This debugger's own Python has pygments.
    line += "-ex", "python import sys; sys.modules['pygments'] = None"
    for command in ("summary", "triage", "warps"):
        line += "-ex", f"cudainfo {command} {dump('idle')} --format html"
    said = subprocess.run(line, capture_output=True, text=True, env={"PATH": "/usr/bin:/bin"}, cwd=tmp_path)
    assert said.stderr.count("The html format needs the package") == 2, said.stderr
    assert "<h1>warps</h1>" in said.stdout
    assert "Python Exception" not in said.stderr


def test_the_doctor_takes_the_format_too(dump):
    assert [heading.text for heading in html("doctor", dump("idle")).all("h2")] == ["Found", "Unavailable"]


@pytest.fixture
def job(dump, tmp_path):
    (folder := tmp_path / "job").mkdir()
    for rank, name in enumerate(("rank0", "rank1", "rank2", "rank3", "illegal", "truncated")):
        shutil.copy(dump(name), folder / f"rank{rank}.nvcudmp")
    return folder


def tiles(page):
    return {tile.text: " ".join(tile.classes) for tile in page.all(".tiles")[0].all("li")}


def test_a_triage_colours_its_ranks_and_shows_one_of_each_state(job):
    page = html("triage", job, "--ranks", 7, *SOURCES)
    looks = ("state-blue", "state-blue", "state-orange", "state-blue", "state-red", "absent", "absent")
    assert list(tiles(page).items()) == [(str(rank), look) for rank, look in enumerate(looks)]
    said = cudainfo("triage", job, "--ranks", 7).out
    assert [line for line in said.splitlines() if squeezed(line) not in squeezed(page.text)] == []
    examples = [each for each in page.all("details") if each.all("article")]
    assert [(each.all("summary")[0].text[:5], marked(each)[0][0]) for each in examples] == [
        ("rank4", "9"),
        ("rank2", "6"),
        ("rank0", "9"),
    ]


def test_a_triage_of_an_archive_or_of_standard_input(job, tmp_path, monkeypatch):
    with tarfile.open(archive := tmp_path / "job.tar", "w") as tar:
        tar.add(job, "job")
    page = html("triage", archive)
    assert len(page.all("svg")) == 3
    assert "cudainfo warps --core job/rank4.nvcudmp " in page.text
    assert "/cudainfo-" not in page.text
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(archive.read_bytes())))
    page = html("triage", "-")
    assert (len(tiles(page)), page.text.count("standard input cannot be read a second time")) == (6, 3)


def large_triage(job, count, blamed):
    """A real triage, whose two running states are spread over many ranks in turn."""
    triage = triage_of(list(map(str, sorted(job.iterdir())[:4])), None, 1, None, None, True)
    groups = []
    for first, group in enumerate(triage.groups):
        names = [f"rank{rank}" for rank in range(first, count, 2)]
        groups.append(group._replace(ranks=range(first, count, 2), names=names, dumps=names))
    stall = Stall(Reason.NOT_CALLED, blamed, True, None, [0], "0x1", count, 1, None, (), (), False, False)
    triage = triage._replace(groups=groups, collectives=[stall, stall._replace(ranks=[2], is_blamed=False)])
    return triage_page(triage, False, lambda _path: Unavailable("it is elsewhere"))


def test_only_blamed_ranks_stand_out(job):
    found = tiles(checked(large_triage(job, 100, [7, 100])))
    assert {rank: look for rank, look in found.items() if "blamed" in look} == {
        "7": "state-orange blamed",
        "100": "absent blamed",
    }


def test_thousands_of_ranks_fit(job):
    text = large_triage(job, 16_384, [7, 9000])
    (svg,) = checked(text).all("svg")
    assert len(text) < MEGABYTE
    assert Counter((x % 2, look) for (x, _), look in cells(svg).items()) == {
        (0, "state-blue"): 8192,
        (1, "state-orange"): 8192,
    }
    assert [(ring.attributes["cx"], ring.attributes["cy"]) for ring in svg.all("circle")] == [
        ("7.5", "0.5"),
        ("40.5", "70.5"),
    ]
