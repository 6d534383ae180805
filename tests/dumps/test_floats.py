"""Floats narrower than a double: filters compare their exact values, and whole numbers are shown whole."""

import lzma
import math
import struct

import numpy
import pytest
import rewriting
from support import ROOT, cudainfo, debug_dump, rows

import cudainfo as api
from cudainfo.analysis.arrays.buffers import Buffer
from cudainfo.analysis.coordinates import Coordinates
from cudainfo.analysis.memory.expressions import Pointer
from cudainfo.analysis.memory.value_types import TYPES
from cudainfo.dump.layout import Type
from cudainfo.tui.model.memory_model import MemoryModel

START = 1 << 44
# For each type: a whole number that a shorter decimal rounds to, the value nearest to 0.1, and minus that.
VALUES = {
    "half": (struct.pack("<3e", 65504, 0.1, -0.1), 65504, 0.0999755859375),
    "float": (struct.pack("<3f", 2**31, 0.1, -0.1), 2**31, 0.10000000149011612),
    "bfloat16": (struct.pack("<3H", 0x4F00, 0x3DCD, 0xBDCD), 2**31, 0.10009765625),
    "fp8_e4m3": (bytes([0x7E, 0x1D, 0x9D]), 448, 0.1015625),
    "fp8_e5m2": (bytes([0x7B, 0x2E, 0xAE]), 57344, 0.09375),
}
each_type = pytest.mark.parametrize("kind", VALUES)


@pytest.fixture
def planted(dump, tmp_path, kind):
    edited = rewriting.Dump(dump("hang"))
    model = edited.of(rewriting.GLOBAL_MEMORY)[0]
    edited.sections.append(rewriting.replace(model, address=START, data=bytearray(VALUES[kind][0])))
    return edited.save(tmp_path / "planted")


@each_type
def test_filters_compare_the_exact_value(planted, kind):
    _, whole, tenth = VALUES[kind]
    expected = {
        f"Value >= {whole}": [0],
        f"Value > {whole}": [],
        f"Value == {whole}": [0],
        f"Value == {whole - 1}": [],
        f"Value - {whole - 1} == 1": [0],
        f"Value >= {tenth} && Value <= {tenth}": [1],
        "Value > 0.1": [0, 1] if tenth > 0.1 else [0],
        "Value == 0.1": [1],
        "-0.1 == Value": [2],
        "Value != 0.1": [0, 2],
        "abs(Value) == 0.1": [1, 2],
        "-Value in (0.1, 7)": [2],
        "Value == 0.2 || Value == 1e300 || Value == inf": [],
    }
    with api.open(planted) as gpu:
        found = {
            text: [row["Index"] for row in gpu.memory(START, type=kind, count=3, filter=text)] for text in expected
        }
    assert found == expected


@each_type
def test_a_whole_number_is_shown_whole_and_a_shown_number_finds_itself(planted, kind):
    whole, words = VALUES[kind][1], ["memory", START, "--type", kind, "--core", planted, "--count"]
    for options in ("--count 3", "--count 3 --stats", "--shape 1,3", "--count 3 --group-by Value"):
        for form in ("table", "csv", "json", "markdown", "html"):
            assert f"{whole}.0" in cudainfo(*words[:-1], *options.split(), "--format", form).out, (options, form)
    statistics = {row["Statistic"]: row["Value"] for row in cudainfo(*words, 1, "--stats", "--format", "json").rows}
    assert statistics["least"] == statistics["mean"] == whole
    for row in cudainfo(*words, 3, "--format", "json").rows:
        assert cudainfo(*words, 3, "--format", "json", "--filter", f"Value == {row['Value']}").rows == [row]


@pytest.mark.parametrize("kind", ["half", "float"])
def test_python_and_the_full_screen_view_get_the_same_numbers(planted, kind):
    with api.open(planted) as gpu:
        values = [row["Value"] for row in gpu.memory(START, type=kind, count=3)]
        assert (values, set(map(type, values))) == ([VALUES[kind][1], 0.1, -0.1], {float})
        model = MemoryModel(Buffer(gpu.snapshot(), Pointer(START), False, Coordinates()), "x")
        model.reinterpret(TYPES[kind], None)
        assert list(map(model.text_of, model.values(0, 3))) == list(map(str, values))


@pytest.mark.parametrize("kind", ["half", "bfloat16", "fp8_e4m3", "fp8_e5m2"])
def test_the_nearest_value_is_the_one_that_a_search_of_all_finds(kind):
    codes = numpy.arange(1 << 8 * TYPES[kind].size - 1, dtype=f"<u{TYPES[kind].size}").tobytes()
    values = [value for value in TYPES[kind].values(codes) if math.isfinite(value)]
    nearest = values[0].nearest
    for code in range(1, len(values) - 1):
        low, high = values[code : code + 2]
        middle = (low + high) / 2
        around = (math.nextafter(middle, 0), middle, math.nextafter(middle, math.inf))
        assert list(map(nearest, around)) == [low, high if code % 2 else low, high]
    assert nearest(1e-60) != 0
    assert values[-1] < nearest(values[-1] * 2) < math.inf


def test_registers(dump, tmp_path):
    edited = rewriting.Dump(dump("hang"))
    for warp in edited.warps():
        for lane in range(32):
            edited.set_register(warp, lane, 4, {3: 2**31, 5: 0.1}.get(lane, 0), "f")
    path = edited.save(tmp_path / "edited")
    found = rows("registers", path, "--columns", "Lane,R4.f32", "--filter", "R4.f32 > 0.1 && R4.f32 <= 2147483648")
    assert found == [{"Lane": 3, "R4.f32": 2**31}, {"Lane": 5, "R4.f32": 0.1}]
    assert [row["Lane"] for row in rows("registers", path, "--filter", "R4.f32 == 0.1")] == [5]


@pytest.mark.parametrize(("value", "test"), [(2**31, "Value == 2147483648"), (0.1, "Value == 0.1 && Value > 0.1")])
def test_arguments(tmp_path, value, test):
    (path := tmp_path / "d").write_bytes(lzma.decompress((ROOT / "samples/crashes/gemm_edge.nvcudmp.xz").read_bytes()))
    edited = rewriting.Dump(path)
    for section in edited.of(Type.PARAMETERS):
        section.put("f", section.data.rindex(struct.pack("<f", 1)), value)
    found = rows("arguments", edited.save(path), "--filter", test)
    assert [(row["Type"], row["Value"]) for row in found] == [("float", value)]


def test_watch(dump):
    expected = {"as_half(0x7bff)": 65504, "(float)2147483648": 2**31, "as_bfloat16(0x4f00)": 2**31, "(float)0.1": 0.1}
    test = "&&".join(f'$("{name}") == {value} && $("{name}") >= {value}' for name, value in expected.items())
    (found,) = debug_dump(dump("breakpoint"), f"cudainfo watch {', '.join(expected)} --format json --filter {test}")
    assert {name: found.rows[0][name] for name in expected} == expected
