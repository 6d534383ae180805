"""A source file that is not the one that was compiled is never quoted."""

import os

import pytest
from support import ROOT, cudainfo

from cudainfo.api.sources import open_dump
from cudainfo.model import Unavailable
from cudainfo.model.host_stacks import FileVersion
from cudainfo.model.recorded import SECOND

DUMP = ROOT / "samples/crashes/gemm_edge.nvcudmp.xz"
TEXT = (ROOT / "samples/crashes/gemm_edge.cu").read_bytes()
COMMANDS = [
    ["summary", DUMP, "--format", "html"],
    ["disassemble", "--core", DUMP],
    ["pressure", "gemm", "--core", DUMP],
]


def shown(folder, words, text):
    (folder / "gemm_edge.cu").write_bytes(text)
    output = cudainfo(*words, "--source-map", f"/src={folder}")
    assert output.status == 0, output.err
    return output.out + output.err


@pytest.mark.parametrize("words", COMMANDS, ids=lambda words: words[0])
def test_an_edited_file_is_said_to_have_changed(tmp_path, words):
    edited = shown(tmp_path, words, b"innocent();\n" * 50 + TEXT)
    assert "innocent" not in edited
    assert "gemm_edge.cu has changed" in edited


@pytest.mark.parametrize("words", COMMANDS, ids=lambda words: words[0])
@pytest.mark.parametrize("saved", [TEXT.replace(b"\n", b"\r\n"), b"\xef\xbb\xbf" + TEXT], ids=["crlf", "bom"])
def test_a_copy_is_quoted_however_it_was_saved(tmp_path, words, saved):
    copy = shown(tmp_path, words, TEXT)
    assert "has changed" not in copy
    assert shown(tmp_path, words, saved) == copy


@pytest.mark.parametrize(
    ("compiled_size", "compiled_age", "file_age", "is_quoted"),
    [(6, 9, 9, True), (5, 99, 9, True), (6, 9, -99, True), (6, -9, -9, False), (5, 9, -9, False)],
    ids=["untouched", "from the cache", "copied", "edited before compiling", "edited after compiling"],
)
def test_a_kernel_in_python_is_judged_by_when_the_job_started(
    tmp_path, compiled_size, compiled_age, file_age, is_quoted
):
    gpu, path = open_dump(str(DUMP)), tmp_path / "kernel.py"
    started = gpu.recorded.record.started // SECOND
    path.write_text("x = 1\n")
    os.utime(path, (started - file_age,) * 2)
    gpu.code.versions_of = lambda _path: {FileVersion(compiled_size, started - compiled_age)}
    assert isinstance(gpu.source_file(str(path)), Unavailable) != is_quoted
