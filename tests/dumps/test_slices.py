"""`cudainfo memory` on tensors and slices, against NumPy. The tensors are put into the record of softmax."""

import lzma
import random
import shutil

import numpy
import pytest
from numpy.lib.stride_tricks import as_strided
from support import ROOT, assert_one_sentence, cudainfo, debug_dump

import cudainfo as api
from cudainfo.analysis.arrays import selections
from cudainfo.analysis.coordinates import Coordinates
from cudainfo.api.memory import locate
from cudainfo.dump import kept
from cudainfo.model.host_stacks import PythonSite
from cudainfo.model.recorded import Lifetime, Tensor
from cudainfo.recorder.reading import read_record
from cudainfo.tui.model.memory_model import MemoryModel
from cudainfo.tui.panes.memory import MemoryPane
from cudainfo.tui.widgets.dialogs import Prompt

SAMPLE = ROOT / "samples/values/softmax"
START = 0x7FFDD3E00000
"""Argument 0, `x`, of 16,384 bytes."""
X = numpy.random.default_rng(0).permutation(8192).astype("u2").view("f2")
"""In place of the sample's values, so that all differ."""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder, own = tmp_path_factory.mktemp("slices"), (numpy.arange(8192) % 23 * 0.5).astype("f2")
    data = lzma.decompress(SAMPLE.with_suffix(".nvcudmp.xz").read_bytes())
    (folder / "d").write_bytes(data.replace(own.tobytes(), X.tobytes()))
    shutil.copy(f"{SAMPLE}.record", folder / "d.record")
    return folder / "d"


@pytest.fixture
def having(monkeypatch):
    """Makes the record of every dump that of `sample`, with a tensor."""

    def put(shape, strides=None, kind="float16", size=2, at=START, sample=SAMPLE, **changes):
        record = read_record(f"{sample}.record")
        span = as_strided(X, shape, strides) if strides else None
        count = 1 + numpy.dot(numpy.subtract(shape, 1), span.strides) if strides else numpy.prod(shape)
        tensor = Tensor(Lifetime(record.started, None, None, None), at, int(count) * size, kind, shape, strides, size)
        record = record._replace(**{"tensors": [tensor], **changes})
        monkeypatch.setattr("cudainfo.recorder.finding.read_beside", lambda _: record)

    return put


def read(path, address, *options):
    return cudainfo("memory", address, *options, "--core", path, "--format", "json")


def column(output, name="Value"):
    return [row[name] for row in output.rows]


def statistic(output, name):
    return next(row for row in output.rows if row["Statistic"] == name)


def halves(values):
    return numpy.array(values, "f2")


def test_a_tensor_gives_its_type_its_shape_and_its_end(path, having):
    having((2, 3, 4, 5))
    array = X[:120].reshape(2, 3, 4, 5)
    found = read(path, hex(START), "--stats")
    assert statistic(found, "values")["Count"] == 120
    greatest = statistic(found, "greatest")
    assert array[tuple(greatest[f"Dim {at}"] for at in range(4))] == array.max() == halves(greatest["Value"])
    assert "float16[2,3,4,5]" in found.err
    row = read(path, "arg0[1, 2, -1, :]")
    assert (halves(column(row)) == array[1, 2, -1]).all()
    assert (column(row, "Element")[1], column(row, "Index")[1], column(row, "Address")[1]) == (
        ("[1,2,3,1]", 116, START + 232)
    )
    assert len(read(path, "x", "--filter", "Dim1 == 2 && Dim3 > 2").rows) == 16
    assert "The tensor ends" in read(path, "x", "--count", 121).err
    with api.open(path) as gpu:
        assert gpu.whereis("x[1,2,3,1]")["address"] == START + 232
        assert gpu.read("x[1,:,0,0]", 6) == array[1, :, 0, 0].tobytes()


def random_subscript(chance, shape):
    def end(size):
        return chance.choice(["", "", chance.randint(-size - 1, size + 1)])

    items = [
        chance.choice([str(chance.randrange(-n, n)), f"{end(n)}:{end(n)}", f"{end(n)} : :{chance.choice([2, -1, -3])}"])
        for n in shape
    ]
    cut = sorted(chance.choices(range(len(items) + 1), k=2))
    return chance.choice([", ", ","]).join(
        chance.choice([items, items[: cut[0] + 1], [*items[: cut[0]], "...", *items[cut[1] :]], ["None", *items]])
    )


@pytest.mark.parametrize("is_held", [True, False])
@pytest.mark.parametrize(
    ("shape", "strides"),
    [((9,), None), ((4, 5, 6), None), ((6, 7), (1, 6)), ((2, 3, 4, 5), (60, 1, 15, 3)), ((3, 5), (3000, 2))],
)
def test_random_slices_are_numpys(path, having, tmp_path, monkeypatch, shape, strides, is_held):
    having(shape, strides)
    monkeypatch.setattr(selections, "_MOST_HELD", is_held << 20)
    array = as_strided(X, shape, strides and [2 * stride for stride in strides], writeable=False)
    array = array if strides else X[: array.size].reshape(shape)
    chance, gpu = random.Random(len(shape)), api.open(path)
    for text in ["", *(f"[{random_subscript(chance, shape)}]" for _ in range(40))]:
        if not (expected := eval(f"array{text}")).size:
            with pytest.raises(api.UsageError, match="picks nothing"):
                gpu.memory(f"{START}{text}")
            continue
        gpu.memory(f"{START}{text}", output=tmp_path / "a.npy")
        numpy.testing.assert_array_equal(numpy.load(tmp_path / "a.npy"), expected, strict=True)
        found = gpu.memory(f"{START}{text}", filter="Value >= 0")
        assert len(found) == expected.size
        for row in found:
            assert halves(row["Value"]) == X[row["Index"]] == X[(row["Address"] - START) // 2]
            assert halves(row["Value"]) == eval(f"array{row.get('Element', [row['Index']])}")


def test_a_slice_of_two_dimensions_is_a_grid_with_the_arrays_coordinates(path):
    found = read(path, "x[3, 10:12, ::-64]", "--shape", "4,-1,128").rows
    assert [(row["Row"], list(row)[1:]) for row in found] == [(10, ["127", "63"]), (11, ["127", "63"])]
    assert halves(found[1]["63"]) == X.reshape(4, 16, 128)[3, 11, 63]


def test_slices_without_a_tensor(path):
    assert (halves(column(read(path, "x[-3:]"))) == X[-3:]).all()
    assert (halves(column(read(path, "(x + 4)[:2]"))) == X[4:6]).all()
    assert column(read(path, f"{START}[1][2, 3]", "--type", "uint16", "--shape", "2,3,4")) == [X.view("u2")[23]]
    assert column(read(path, "stage[1:, 5]", "--block", 2), "Address") == [0x600 + 64 * row + 10 for row in (1, 2, 3)]
    assert column(read(path, "len[37]")) == [0]


def test_cuda_gdb_takes_slices_and_keeps_its_own_subscripts(path):
    same = ("x[5, ::16] --shape 64,128", "len[37]", "len[-1]", "stage[1, 2:4]", "x[7]", "arg0[ 2 : 4 ]")
    *inside, row, summed = debug_dump(
        path, *(f"cudainfo memory {each} --format json" for each in (*same, "stage[1]", "(x + row + 3)[:2]"))
    )
    assert [each.json for each in inside] == [read(path, *each.split()).json for each in same]
    assert column(row, "Index") == list(range(32))
    assert column(summed, "Index") == [0, 1]


def test_a_view_has_its_tensors_coordinates(path, having, tmp_path):
    having((10, 256))
    view = f"x + {6 * 256}"
    found = read(path, f"({view})[165]")
    assert (column(found, "Element"), column(found, "Index")) == (["[6,165]"], [165])
    assert "element [6,0] of float16[10,256]" in found.err
    whole = read(path, f"({view})[6,165]")
    assert (column(whole, "Address"), "whole tensor" in whole.err) == (column(found, "Address"), True)
    assert statistic(read(path, view, "--stats"), "values")["Count"] == 4 * 256
    assert column(read(path, f"({view})[1,1]", "--shape", "2,2"), "Address") == [START + 2 * (6 * 256 + 3)]
    read(path, view, "--output", tmp_path / "a.npy")
    numpy.testing.assert_array_equal(numpy.load(tmp_path / "a.npy"), X[6 * 256 : 2560], strict=True)


def test_types_that_differ_from_the_tensors(path, having):
    having((4, 8), kind="complex64", size=8)
    assert column(read(path, f"{START}[1,2]"), "Address") == [START + 80, START + 84]
    having((4, 8))
    assert "does not fit" in read(path, "x", "--type", "float", "--stats").err
    assert_one_sentence(read(path, "x[1,2]", "--type", "float"), 2, "--shape")
    having((4, 8), kind="float8_e4m3fnuz", size=1)
    assert column(read(path, f"{START}[1]"), "Bytes") == [X.tobytes()[8:16].hex(" ")]


def test_the_end_of_a_segment_is_not_passed_off_as_a_tensors(path, having):
    assert "segment" not in read(path, "x", "--stats").err
    stacks = read_record(str(ROOT / "samples/crashes/last_store.record")).stacks
    stacks = stacks._replace(sites_of=lambda _: [PythonSite("train.py", None, "main", 3)])
    having((1,), tensors=[], stacks=stacks)
    for words in ("x --stats", "x", "x --filter Value>1", "x[-1]", "x[5:]", "x[-1] --shape -1,4"):
        assert "segment" in read(path, *words.split()).err, words
    for words in ("x --stats --count 9", "x[:9]", "x[-1] --shape 2,4"):
        assert "segment" not in read(path, *words.split()).err, words


def test_memory_that_is_partly_kept_names_what_is_missing(having, tmp_path):
    sample, start, path = ROOT / "samples/crashes/gemm_edge", 0x7FF172000000, tmp_path / "d.nvcudmp"
    path.write_bytes(lzma.decompress(sample.with_suffix(".nvcudmp.xz").read_bytes()))
    values = numpy.arange(80, dtype="f4").reshape(10, 8)
    pieces = {start: values[:2].tobytes(), start + 6 * 32: values[6].tobytes()}
    kept.write(str(tmp_path / "d.memory"), api.open(path).snapshot().source.taken_at(), pieces, None)
    having((10, 8), kind="float32", size=4, at=start, sample=sample)
    gaps = "[2,0] to [5,7], [7,0] to [9,7]"
    found = read(path, "arg0", "--stats")
    assert (statistic(found, "values")["Count"], gaps in found.err) == (16, True)
    found = read(path, "arg0[:, 3]")
    assert (column(found), gaps in found.err) == ([3, 11], True)
    found = read(path, "arg0[::6, 3]")
    assert (column(found), gaps in found.err) == ([3, 51], False)
    assert_one_sentence(read(path, "arg0[3]"), 1, gaps)
    assert_one_sentence(read(path, "arg0", "--output", tmp_path / "a.npy"), 1, gaps, "nothing was saved")


@pytest.mark.parametrize(
    ("address", "phrase"),
    [
        ("x[2]", "from 0 to 1"),
        ("x[0,-4]", "dimension 1"),
        ("x[0,0,0,0]", "too many"),
        ("x[...,0,...]", "only one"),
        ("x[::0]", "step"),
        ("x[1:1]", "picks nothing"),
        ("x[[0,1]]", "NAME[I,J:K]"),
        ("x[0.5]", "NAME[I,J:K]"),
        ("x[]", "NAME[I,J:K]"),
        ("&x[0,1]", "leave out the &"),
        ("xx[0]", "the kernel has"),
        ("y[0,1]", "--shape"),
    ],
)
def test_mistakes(path, having, address, phrase):
    having((2, 3, 4))
    assert_one_sentence(read(path, address), 2, phrase)


@pytest.mark.parametrize("address", ["x", "x[1, :, ::-1]", "x + 20"])
def test_the_full_screen_view(path, having, address):
    having((2, 3, 4), (12, 1, 3))
    gpu, prompt = api.open(path).snapshot(), Prompt()
    pane = MemoryPane(MemoryModel(locate(lambda: gpu, None, address, Coordinates()), address), prompt, print)
    pane.press("g")
    prompt.buffer.text = "1,2,2"
    prompt.press("enter")
    pane.draw(80, 20)
    assert pane.status().startswith("[1][2][2] = ")
    assert f"at {START + 2 * 20:#x}" in pane.status()
    for _ in range(20):
        pane.press("t")
        assert pane.draw(80, 20)
