import gzip
import shutil
import struct
import sys

import pytest
from support import SAMPLES, assert_one_sentence, cudainfo


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (b"", "is empty"),
        (b"some text\n", "not a CUDA core dump"),
        (gzip.compress(b"some text\n"), "not a CUDA core dump"),
        (gzip.compress(b""), "not a CUDA core dump"),
        (b"\x1f\x8b but no gzip", "cannot be unpacked"),
        (b"\x7fELF\x02\x01", "cut off"),
        (b"\x7fELF\x02\x01".ljust(16, b"\0") + struct.pack("<HH44x", 4, 62), "a CPU core file"),
        (b"\x7fELF\x02\x01".ljust(16, b"\0") + struct.pack("<HH44x", 2, 190), "a cubin"),
        (b"\x7fELF\x02\x01".ljust(16, b"\0") + struct.pack("<HH44x", 4, 190), "unfinished"),
    ],
    # gzip data holds the time, and parallel workers must agree on the ids.
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_a_file_that_is_no_dump(tmp_path, content, phrase):
    path = tmp_path / "core"
    path.write_bytes(content)
    assert_one_sentence(cudainfo("warps", "--core", path), 1, str(path), phrase)


def test_paths_that_are_no_dump(tmp_path):
    assert_one_sentence(cudainfo("warps", "--core", tmp_path / "absent"), 1, "There is no file")
    assert_one_sentence(cudainfo("warps", "--core", tmp_path), 1, "is a folder")
    assert_one_sentence(cudainfo("warps", "--core", shutil.which(sys.executable)), 1, "a program")


def test_the_dump_that_the_driver_cut_off():
    output = cudainfo("warps", "--core", SAMPLES / "truncated.nvcudmp.xz")
    assert_one_sentence(output, 1, "cut off after 68,672", "skip_constbank_memory")


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ("warp", "`cudainfo warps`"),
        ("warps", "--core FILE"),
        ("warps --filtre x", "did you mean --filter?"),
        ("warps --json", "--format json"),
        ("warps --all", "no option --all"),
        ("warps my.dump", "is no file"),
        ("warps --filter", "expected one argument"),
        ("warps --limit -1", "negative"),
        ("warps --format xml", "table, json, csv"),
        ("warps --columns Stats", "did you mean Status?"),
        ("warps --columns *PC", "no regular expression"),
        ("warps --columns ((.*)*)*!", "no column"),
        pytest.param("warps --sort a" + ".x" * 2000, "no column", id="many parts"),
        pytest.param("warps --columns " + "PC," * 2000, "longer than 5,000", id="long list"),
        ("warps --sort Lien", "did you mean Line?"),
        ("warps --group-by Status --sort PC", "Status, Count"),
        ("lanes --block a,b", "X,Y,Z"),
        ("lanes --all --block 1", "takes no coordinates"),
        ("focus --thread 1 --warp 0", "only one"),
        ("--core x", "No page is named"),
        ("help wraps", "`cudainfo warps`"),
    ],
)
def test_a_wrong_command(words, phrase):
    assert_one_sentence(cudainfo(*words.split()), 2, phrase)


def test_a_wrong_filter_is_refused_before_the_dump_is_opened():
    output = cudainfo("warps", "--core", "absent", "--filter", 'Status == "Brekpoint"')
    assert output.status == 2
    assert output.err.splitlines() == [
        "This column never holds 'Brekpoint'; did you mean 'Breakpoint'?",
        '  Status == "Brekpoint"',
        "            ^^^^^^^^^^^",
    ]
