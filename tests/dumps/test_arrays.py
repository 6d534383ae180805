"""`cudainfo memory` by name, with --shape, --stats and --output, in a shell and in the real cuda-gdb."""

import lzma
import os
import shutil
import subprocess

import numpy
import pytest
import rewriting
from support import ROOT, assert_one_sentence, cuda_gdb, cudainfo, debug_dump

import cudainfo as api
from cudainfo.api import memory

X = (numpy.arange(64 * 128) % 23 * 0.5).astype("f2").reshape(64, 128)
"""What softmax.cu puts in `x`."""
PIPELINE = ROOT / "samples/hangs/pipeline.nvcudmp.xz"


def unpacked(name, folder):
    (folder / "d").write_bytes(lzma.decompress((ROOT / f"samples/{name}.nvcudmp.xz").read_bytes()))
    shutil.copy(ROOT / f"samples/{name}.record", folder / "d.record")
    return folder / "d"


@pytest.fixture(scope="module")
def softmax(tmp_path_factory):
    return unpacked("values/softmax", tmp_path_factory.mktemp("softmax"))


def read(path, words):
    return cudainfo("memory", *words.split(), "--core", path, "--format", "json")


def column(output, name="Value"):
    return [row[name] for row in output.rows]


def test_a_name_has_its_type_and_its_length(softmax):
    assert column(read(softmax, "red --block 37")) == ["nan"] * 128
    assert column(read(softmax, "len")) == [0 if row == 37 else 100 for row in range(64)]
    assert column(read(softmax, "x --count all")) == X.ravel().tolist()
    assert column(read(softmax, "arg0 + 130 --count 2")) == X[1, 2:4].tolist()
    stage = read(softmax, "stage --block 5")
    assert column(stage) == X[5].tolist()
    assert stage.rows[33] == {
        **{"Address": 0x642, "Index": 33, "Row": 1, "Column": 1, "Value": X[5, 33]},
        **{"Bytes": X[5, 33].tobytes().hex(" "), "Text": stage.rows[33]["Text"]},
    }
    assert column(read(softmax, "&stage[3] --block 5")) == X[5, 96:].tolist()
    assert "32 values were read, of 8,192 to the end of the allocation" in read(softmax, "y").err
    assert "The variable ends at 0x600" in read(softmax, "red --count 130").err
    assert len(read(softmax, "red --type hex").rows) == 512 // 16
    assert api.open(softmax).read("&len[37]", 8) == numpy.array([0, 100], "i4").tobytes()


def test_a_module_variable_by_name(dump):
    with api.open(dump("recorded_kinds")) as gpu:
        named = [row for row in gpu.page("allocations", filter='API == "module"') if "tools" not in row["Name"]]
        assert named
        for row in named:
            assert gpu.whereis(row["Name"])["address"] == row["Device Ptr"]


def test_shared_arrays_of_an_optimised_build(tmp_path):
    words = ("full --type uint64 --block 5", "&buf[96] --type float", "empty")
    shell = [read(PIPELINE, each) for each in words]
    assert [(column(each, "Address")[0], len(each.rows)) for each in shell] == [(0x710, 2), (0x580, 96), (0x700, 1)]
    assert "--type names one" in shell[2].err
    inside = debug_dump(unpacked("hangs/pipeline", tmp_path), *(f"cudainfo memory {w} --format json" for w in words))
    assert [each.json for each in inside] == [each.json for each in shell]
    assert_one_sentence(read(PIPELINE, "buf + 1"), 2, "add --type")
    assert_one_sentence(read(PIPELINE, "buf --stats"), 2, "--type float")
    for more in ("", "--stats", f"--output {tmp_path}/a.npy"):
        assert_one_sentence(read(PIPELINE, f"arg1 {more}"), 1, "68-byte allocation", "--full")


def test_a_shape(softmax):
    for shape in ("64,128", "-1,128", "64x-1"):
        found = read(softmax, f"x --shape {shape}")
        assert [list(row.values()) for row in found.rows] == [[at, *row] for at, row in enumerate(X.tolist())]
    assert list(read(softmax, "len --shape -1,60").rows[1].values()) == [1, *[100] * 4, *[None] * 56]
    found = read(softmax, "x --shape 64,128 --filter Value==11&&Row==37")
    assert column(found, "Column") == numpy.flatnonzero(X[37] == 11).tolist()


def test_statistics(softmax):
    found = {row["Statistic"]: row for row in read(softmax, "x --shape -1,16 --stats").rows}
    assert [found["greatest"][name] for name in ("Value", "Index", "Row", "Column")] == [11, 22, 1, 6]
    assert found["mean"]["Value"] == pytest.approx(X.mean(dtype="f8"), rel=1e-8)
    assert [found[name]["Count"] for name in ("values", "mean", "nan", "inf", "-inf")] == [8192, 8192, 0, 0, 0]
    assert column(read(softmax, "len --stats")) == [None, 0, 100, 6300 / 64]


@pytest.mark.parametrize("version", ["12.9", "13.1"])
def test_cuda_gdb_gives_what_a_shell_gives(softmax, version):
    words = (
        "red",
        "red --block 37 --stats",
        "stage",
        "x --shape 64,128",
        "len",
        "&len[37]",
        "red + 100",
        "arg2 --stats",
    )
    inside = debug_dump(softmax, *(f"cudainfo memory {w} --format json" for w in words), debugger=cuda_gdb(version))
    assert [each.json for each in inside] == [read(softmax, each).json for each in words]


def test_expressions_and_locals_in_cuda_gdb(softmax):
    words = ("x + row * 128 --count 128", "stage[1]", "&dbg", "x + row --block 3")
    _, row, part, local, refused = debug_dump(
        softmax, "cuda block 37", *(f"cudainfo memory {each} --format json" for each in words)
    )
    assert (column(row), column(part), column(local)) == (X[37].tolist(), X[37, 32:64].tolist(), ["-inf", "nan"])
    assert "cudainfo focus" in refused.err


@pytest.fixture
def noise(dump, tmp_path):
    """A dump with 3 MB of random bits, in two regions."""
    edited, data = rewriting.Dump(dump("hang")), numpy.random.default_rng(0).bytes(3 << 20)
    model = edited.of(rewriting.GLOBAL_MEMORY)[0]
    for start, end in ((0, 1_500_000), (1_500_000, len(data))):
        edited.sections.append(rewriting.replace(model, address=(1 << 44) + start, data=bytearray(data[start:end])))
    return edited.save(tmp_path / "noise"), data


def test_numpy_in_a_shell_and_plain_python_in_cuda_gdb_agree(noise):
    path, data = noise
    sizes = {"float": 4, "double": 8, "half": 2, "bfloat16": 2, "fp8_e5m2": 1, "int64": 8}
    assert len(data) // 8 >= memory._LEAST_FOR_NUMPY
    words = [f"{1 << 44} --type {name} --count {len(data) // size} --stats" for name, size in sizes.items()]
    *inside, imported = debug_dump(
        path, *(f"cudainfo memory {each} --format json" for each in words), "python print('numpy' in sys.modules)"
    )
    assert [each.json for each in inside] == [read(path, each).json for each in words]
    assert imported.out == "False\n"
    nans = numpy.flatnonzero(numpy.isnan(numpy.frombuffer(data, "f4")))
    assert [(r["Count"], r["Index"]) for r in inside[0].rows if r["Statistic"] == "nan"] == [(len(nans), nans[0])]


def test_memory_that_ends_early(noise, tmp_path):
    words = f"{1 << 44} --type float --count 1000000"
    assert "Only 786,432 values of 1,000,000 are covered" in read(noise[0], f"{words} --stats").err
    (tmp_path / "kept.npy").write_text("before")
    assert_one_sentence(read(noise[0], f"{words} --output {tmp_path}/kept.npy"), 1, "nothing was saved", "786,432")
    assert [path.read_text() for path in tmp_path.glob("*kept*")] == ["before"]
    assert_one_sentence(read(noise[0], f"{1 << 44} --count all"), 2, "No allocation is known", "--count N")


def test_saving_keeps_a_files_mode_and_writes_through_links_and_pipes(softmax, tmp_path):
    private, link, pipe = (tmp_path / f"{name}.npy" for name in ("private", "link", "pipe"))
    private.touch(0o600)
    link.symlink_to(private)
    os.mkfifo(pipe)
    with subprocess.Popen(["cat", pipe], stdout=subprocess.PIPE) as reader:
        assert [read(softmax, f"x --output {path}").status for path in (private, link, pipe)] == [0, 0, 0]
        assert reader.stdout.read() == private.read_bytes()
    assert (private.stat().st_mode & 0o777, link.is_symlink(), pipe.is_fifo()) == (0o600, True, True)
    numpy.testing.assert_array_equal(numpy.load(link), X.ravel())


def test_saved_files_open_in_numpy(softmax, noise, tmp_path):
    def saved(path, words):
        assert read(path, f"{words} --output {tmp_path}/a.npy").status == 0
        return numpy.load(tmp_path / "a.npy")

    equal = numpy.testing.assert_array_equal
    equal(saved(softmax, "x --shape -1,128"), X, strict=True)
    equal(saved(softmax, "stage --block 9"), X[9].reshape(4, 32), strict=True)
    equal(saved(softmax, "len")[36:38], numpy.array([100, 0], "i4"), strict=True)
    widened = saved(noise[0], f"{1 << 44} --type bfloat16 --count {3 << 19}")
    equal(widened.view("u4"), numpy.frombuffer(noise[1], "u2").astype("u4") << 16)
    assert widened.dtype == "f4"
    debug_dump(softmax, f"cudainfo memory x --shape 64,128 --output {tmp_path}/from gdb.npy")
    equal(numpy.load(tmp_path / "from gdb.npy"), X, strict=True)


@pytest.mark.parametrize(
    ("words", "status", "phrase"),
    [
        ("rde", 2, "the kernel has red, stage, x"),
        ("e", 2, "only cuda-gdb knows a thread's locals"),
        ("x*2", 2, "only cuda-gdb knows other C expressions"),
        ("&red[128]", 2, "it has 128"),
        ("red --block 99", 2, "No block (99,0,0)"),
        ("x --shape -1,-1", 2, "ROWS,COLS"),
        ("x --shape 0,4", 2, "ROWS,COLS"),
        ("x --shape 1,8192", 2, "columns at most"),
        ("x --shape 2,2 --count 4", 2, "give only one"),
        ("x --count most", 2, "--count"),
        ("x --stats --filter Value>1", 2, "no --filter"),
        ("x --output d.nvcudmp", 2, ".npy"),
        ("x --output a.npy --stats", 2, "saves every value"),
        ("x --output a.npy --shape -1,100", 2, "do not fill"),
        ("x --output no/a.npy", 1, "cannot be written"),
    ],
)
def test_mistakes(softmax, monkeypatch, tmp_path, words, status, phrase):
    monkeypatch.chdir(tmp_path)
    assert_one_sentence(read(softmax, words), status, phrase)
    assert list(tmp_path.glob("*.npy*")) == []
