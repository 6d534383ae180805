"""A Triton kernel's arguments by name, from what Triton 3.1 to 3.9 really compile, cache and key their kernels by."""

import json
import lzma
import os
import shutil
import struct
from pathlib import Path

import pytest
from support import ROOT, assert_one_sentence, cudainfo, debug_dump, page, rows
from terminal import tui
from transplanting import Transplant
from triton_dumps import build_of, transplanted, unpack, with_key

from cudainfo import open as open_gpu
from cudainfo.api.sources import open_dump
from cudainfo.cubin.image import Cubin
from cudainfo.model.exceptions import Code
from cudainfo.model.host_stacks import FileVersion
from cudainfo.model.recorded import Action, Lifetime, Passed, Tensor
from cudainfo.recorder import finding, reading

PACKED = ROOT / "samples/crashes/paged_kv_full.nvcudmp.xz"
CACHE, TABLE = 0x7F0313E00000, 0x7F0318800000
"""The allocations of paged_kv_full. The second has 320 integers, of which number 261 is 7654321."""
SCRATCH = ["(global scratch)", "(profile scratch)"]
VERSIONS = {"3.1": 0, "3.2": 0, "3.3": 1, "3.4": 1, "3.6": 2, "3.9": 2, "3.6-sm80": 2}
"""With the number of their scratch pointers."""
MIXED = ["X", "n", "scale", "flag", "far", "OUT", "unused"]
MIXED_VALUES = (CACHE, 1000, 0.125, 1, 1 << 46, TABLE, 7)
SOURCE = Path("src/kernels.py")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("triton") / "original"
    path.write_bytes(lzma.decompress(PACKED.read_bytes()))
    return path


@pytest.fixture
def launch(original, tmp_path, monkeypatch):
    """Makes a dump of one kernel. `has` names what else is at hand: the key, the source and the cache."""
    unpack(tmp_path)
    monkeypatch.chdir(tmp_path)
    for variable in ("TRITON_HOME", "TORCHINDUCTOR_CACHE_DIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    record = finding.read_beside(str(PACKED))

    def launched(version, label, has, values=(), key=None, **changes):
        build = build_of(version, label)
        name = transplanted(original, Path(build["cubin"]).read_bytes(), values, Path("dump"))
        monkeypatch.setenv("TRITON_CACHE_DIR", version if "cache" in has else "nowhere")
        kept = with_key(record, name, key or build["key"] if "key" in has else None)._replace(**changes)
        monkeypatch.setattr(finding, "read_beside", lambda _: kept)
        if "source" not in has:
            SOURCE.unlink(missing_ok=True)
        return "dump"

    return launched


def column(found, name):
    return [row[name] for row in found if row["Index"] is not None]


def names(path, *options):
    return column(rows("arguments", path, *options), "Name")


def constants(found):
    return {row["Name"]: row["Constant"] or row["Value"] for row in found if row["Type"] == "constexpr"}


@pytest.mark.parametrize("version", VERSIONS)
def test_the_key_and_the_source_give_everything(launch, version):
    found = page("arguments", launch(version, "mixed", "key source", MIXED_VALUES))
    scratch, flag = VERSIONS[version], "i1" if version < "3.4" else "u1"
    assert column(found["rows"], "Name") == MIXED + SCRATCH[:scratch]
    assert column(found["rows"], "Type")[:7] == ["*fp16", "i32", "fp32", flag, "i64", "*bf16", "i32"]
    assert column(found["rows"], "Value") == [*MIXED_VALUES, *[0] * scratch]
    assert [at for at, target in enumerate(column(found["rows"], "Points To")[:7]) if target] == [0, 5]
    expected = {"step": 1, "Bias": "None", "BLOCK": 64, "MODE": "fast"}
    assert constants(found["rows"]) == expected
    assert not found["unavailable"]


@pytest.mark.parametrize("version", ["3.6", "3.9", "3.6-sm80", "3.6-bare"])
def test_the_cache_alone_gives_names_and_types_of_the_right_variant(launch, version):
    found = page("arguments", launch(version, "mixed", "cache", MIXED_VALUES))
    assert column(found["rows"], "Name") == MIXED + SCRATCH
    assert column(found["rows"], "Type")[:7] == ["*fp16", "i32", "fp32", "i1", "i64", "*bf16", "i32"]
    assert column(found["rows"], "Value")[2] == 0.125
    assert any("constants are not shown" in note for note in found["notes"])
    assert names(launch(version, "mixed-all", "cache")) == ["X", "n", "step", "Bias", *MIXED[2:], *SCRATCH]


def test_without_a_key_the_constants_are_listed_with_the_reason(launch):
    found = page("arguments", launch("3.6", "mixed", "cache source"))
    assert constants(found["rows"]) == dict.fromkeys(["step", "Bias", "BLOCK", "MODE"])
    assert "record" in found["unavailable"]["Value"]


def test_the_cubin_alone_shows_pointers_and_floats_and_says_what_helps(launch):
    found = page("arguments", launch("3.6", "mixed", "", MIXED_VALUES))
    assert column(found["rows"], "Name") == [None] * 9
    assert column(found["rows"], "Value")[:3] == [CACHE, 1000, 0.125]
    assert ("--source-map" in found["unavailable"]["Name"], "TRITON_CACHE_DIR" in found["unavailable"]["Type"]) == (
        True,
        True,
    )
    assert "-G" not in json.dumps(found)


def test_a_cubin_with_debug_information_holds_the_names(launch):
    assert names(launch("3.9-dwarf", "mixed", "")) == MIXED + SCRATCH


@pytest.mark.parametrize(
    ("version", "label", "has", "expected"),
    [
        ("3.6", "plain", "source", ["X", "OUT", "größe", "scale", *SCRATCH]),
        ("3.6", "plain", "cache", ["X", "OUT", "größe", "scale", *SCRATCH]),
        ("3.4", "plain", "source cache", ["X", "OUT", "größe", "scale", SCRATCH[0]]),
        ("3.6", "renamed", "source", ["OUT", "n", *SCRATCH]),
        ("3.6", "either-b", "key source cache", ["OUT", "b", *SCRATCH]),
        # Which arguments were left out, or how many scratch pointers there are, is open.
        ("3.6", "mixed", "source", [None] * 9),
        ("3.4", "plain", "source", [None] * 5),
        ("3.4", "mixed", "source cache", [*[None] * 7, SCRATCH[0]]),
        ("3.6", "balanced", "source", [None] * 5),
        ("3.6", "either-b", "source cache", ["OUT", None, *SCRATCH]),
        ("3.6", "either-b", "key cache", ["OUT", None, *SCRATCH]),
    ],
)
def test_a_name_is_right_or_missing(launch, version, label, has, expected):
    assert names(launch(version, label, has)) == expected


def test_the_same_code_for_two_types_needs_the_key(launch):
    assert column(rows("arguments", launch("3.6", "copy-brain", "cache")), "Type")[:2] == [None, None]
    assert column(rows("arguments", launch("3.6", "copy-brain", "cache key")), "Type")[:2] == ["*bf16", "*bf16"]


@pytest.mark.parametrize(
    ("version", "has", "expected"),
    [
        ("3.3", "key source", "arrays[0] arrays[1] shape[0] shape[2][0] shape[2][1] named.rows named.cols tail"),
        ("3.6", "key source", "arrays[0] arrays[1] shape[0] shape[2][0] shape[2][1] named[0] named[1] tail"),
        ("3.6", "key cache", "arrays[0] arrays[1] shape[0] shape[2][0] shape[2][1] named[0] named[1] tail"),
        ("3.9", "key cache", "arrays[0] arrays[1] shape[0] shape[2][0] shape[2][1] named.rows named.cols tail"),
        ("3.9", "cache", "arrays[0] arrays[1] shape[0] shape[2][0] shape[2][1] named.rows named.cols tail"),
    ],
)
def test_a_tuple_has_a_row_for_each_part(launch, version, has, expected):
    found = rows("arguments", path := launch(version, "tuples", has, (CACHE, TABLE)))
    assert column(found, "Name")[:8] == expected.split()
    assert constants(found) == ({"shape[1]": 1} if "key" in has else {})
    assert cudainfo("memory", "arrays[1][261:262]", "--core", path, "--format", "json").rows[0]["Value"] == 7654321


def test_parts_that_the_cache_does_not_tell_apart_are_counted(launch):
    assert names(launch("3.6", "tuples", "cache"))[:3] == ["arrays (part 1)", "arrays (part 2)", "shape (part 1)"]


@pytest.mark.parametrize(("version", "has"), [("3.4", "key source"), ("3.6", "key source cache"), ("3.9", "cache")])
def test_a_tensor_descriptor_is_a_map_with_a_shape_and_strides(launch, version, has):
    found = rows("arguments", launch(version, "described", has))
    by_index = {row["Index"]: (row["Name"].replace("stride[", "strides["), row["Type"]) for row in found}
    assert [by_index[at] for at in range(7)] == [
        ("source", "tensordesc<fp16[32, 32]>"),
        *((f"source.shape[{at}]", "i32") for at in range(2)),
        *((f"source.strides[{at}]", "i64") for at in range(2)),
        *(("OUT", "*fp16"), ("n", "i32")),
    ]


@pytest.mark.parametrize(("version", "flags"), [("3.6-sm80", 1), ("3.9-sm80", 2)])
def test_before_sm_90_a_tensor_descriptor_is_a_pointer(launch, version, flags):
    found = names(launch(version, "described", "key source cache"))
    assert (found[0], found[5], found[9 + flags :]) == ("source.base", "source.padding", ["OUT", "n", *SCRATCH])


def test_arguments_that_changed_places_in_the_source_are_not_believed(launch):
    path = launch("3.6", "plain", "key source")
    SOURCE.write_text(SOURCE.read_text().replace("def plain(X, OUT,", "def plain(OUT, X,"))
    os.utime(SOURCE, (1 << 33, 1 << 33))
    found = page("arguments", path)
    assert (column(found["rows"], "Name")[:4], "saved again" in found["unavailable"]["Name"]) == ([None] * 4, True)
    assert names(path, "--source-map", "/=/")[:2] == ["OUT", "X"]
    for has in ("key source cache", "source cache"):
        assert names(launch("3.6", "plain", has), "--source-map", "/=/")[:2] == ["X", "OUT"]


def test_without_a_record_the_time_in_the_cubin_vouches_for_the_source(launch, monkeypatch):
    path = launch("3.6", "plain", "source")
    monkeypatch.setattr(finding, "read_beside", lambda _: finding.NO_RECORD)
    assert names(path)[0] == "X"
    os.utime(SOURCE, (5, 5))
    assert names(path)[0] is None


def test_a_moved_source_is_found_by_the_source_map(launch):
    shutil.copytree("src", "moved")
    path, option = launch("3.6", "plain", "key", (TABLE,)), ("--source-map", "src=moved")
    assert names(path, *option)[0] == "X"
    assert cudainfo("memory", "X", "--core", path, "--format", "json", *option).rows[0]["Address"] == TABLE
    assert open_gpu(path).memory("X", source_map={"src": "moved"})[0]["Address"] == TABLE
    assert_one_sentence(cudainfo("memory", "X", "--core", path), 2, "--source-map", "arg0")


def test_an_entry_of_another_version_of_the_source_is_passed_over(launch):
    path, cubin = launch("3.6", "plain", "cache"), Path(build_of("3.6", "plain")["cubin"])
    lines = Cubin(image := cubin.read_bytes()).elf.by_name[".debug_line"]
    time = image.index(b"kernels.py\0", lines.offset) + len("kernels.py") + 2
    cubin.write_bytes(image[:time] + bytes([image[time] ^ 1]) + image[time + 1 :])
    assert names(path) == [None] * 6


@pytest.mark.parametrize(("suffix", "size"), [(".ttir", 0), (".ttir", 300), (".cubin", 3000), (".cubin", 0)])
def test_a_damaged_entry_is_passed_over(launch, suffix, size):
    path = launch("3.6", "plain", "cache")
    os.truncate(Path(build_of("3.6", "plain")["cubin"]).with_suffix(suffix), size)
    assert names(path) == [None] * 6


@pytest.mark.parametrize("folder", [".triton/cache", "triton/0"])
def test_the_usual_folders_are_searched(launch, folder):
    shutil.copytree("3.6", folder)
    assert names(launch("3.6", "plain", ""))[0] == "X"


@pytest.mark.parametrize(
    "key",
    ["[1]", "[" * 4000, "\0", "__import__('os')", "[('i32', '')]{}", "[(1, 2, 3)]{}", "[((), 5)]{}", "i32DD((), {})"],
)
def test_a_key_that_does_not_fit_is_passed_over(launch, key):
    found = page("arguments", launch("3.6", "mixed", "key cache source", key=key))
    assert column(found["rows"], "Name") == MIXED + SCRATCH
    assert set(constants(found["rows"]).values()) == {None}


def test_constants_of_any_kind_are_shown(launch):
    values = "('constexpr', -0.5), ('constexpr', 'a<b>'), ('constexpr', <function f at 0x7f00>), ('constexpr', True)"
    key = f"[('*fp32', 'D'), ('*fp32', 'D'), ('i32', ''), ('fp32', None), {values}]{{}}"
    found = rows("arguments", launch("3.6", "plain", "key", key=key))
    assert list(constants(found).items()) == [
        (f"argument {at}", v) for at, v in enumerate((-0.5, "a<b>", "...", "True"), 4)
    ]
    assert any("--source-map" in note for note in page("arguments", "dump")["notes"])
    assert len(rows("arguments", "dump", "--filter", "Value < 0", "--sort", "Index")) == 1


def test_inductors_file_has_the_types_and_its_tuning_the_block_size(launch):
    """The decorator is as PyTorch 2.11 writes it."""
    meta = {
        "signature": {"X": "*u8", "OUT": "*fp32", "größe": "i32", "scale": "fp32", "BLOCK": "constexpr"},
        "constants": {},
    }
    text = SOURCE.read_text().replace("@triton.jit\ndef plain", f"@pointwise(triton_meta={meta})\ndef plain")
    SOURCE.write_text(text)
    os.utime(SOURCE, (5, 5))
    folder = Path(build_of("3.6", "plain")["cubin"]).parent.name
    for name, size in ((folder, 64), ("other", 128)):
        Path(f"src/{name}.best_config").write_text(json.dumps({"BLOCK": size, "triton_cache_hash": name}))
    found = rows("arguments", launch("3.6", "plain", "source"))
    assert (column(found, "Type")[:2], constants(found)) == (["*u8", "*fp32"], {"BLOCK": None})
    SOURCE.write_text(text.replace("*u8", "*fp32"))
    os.utime(SOURCE, (5, 5))
    assert constants(rows("arguments", launch("3.6", "plain", "source cache"))) == {"BLOCK": 64}


def test_memory_takes_a_name_with_the_tensors_subscripts(launch):
    tensor = Tensor(Lifetime(0, None, None, None), TABLE, 1280, "int32", (2, 4, 40), None, 4, 0, 1280)
    path = launch("3.6", "either-a", "key source", (TABLE,), tensors=[tensor])
    row = cudainfo("memory", "OUT[1,2,:]", "--core", path, "--format", "json").rows
    assert (len(row), row[21]["Value"], row[21]["Address"]) == (40, 7654321, TABLE + 4 * 261)
    assert_one_sentence(cudainfo("memory", "out", "--core", path), 2, "no pointer argument out", "OUT, arg0")
    for name in ("a", "b"):
        assert_one_sentence(cudainfo("memory", name, "--core", path), 2, "no pointer", "cudainfo arguments")


def test_cuda_gdb_finds_the_names_and_never_advises_a_debug_build(launch):
    path = launch("3.6", "either-a", "cache", (TABLE,))
    commands = "arguments --format json", "memory OUT[261:262] --format json", "watch", "watch a"
    listed, read, watched, named = debug_dump(Path(path).resolve(), *(f"cudainfo {each}" for each in commands))
    assert (listed.rows[0]["Name"], read.rows[0]["Value"]) == ("OUT", 7654321)
    assert ("-G" in watched.err, "LLVM_EXTRACT_DI_LOCAL_VARIABLES" in watched.err) == (False, True)
    assert "cudainfo arguments" in named.out + named.err


@pytest.mark.parametrize("command", ["warps", "arguments", "functions", "disassemble", "pressure", "doctor", "summary"])
def test_without_lines_the_advice_is_tritons(launch, command):
    output = cudainfo(command, "--core", launch("3.6-bare", "plain", "source"))
    text = output.out + output.err
    assert not any(flag in text for flag in ("add -lineinfo", " -G", "nvcc -lineinfo")), text
    assert command in ("functions", "summary") or "TRITON_DISABLE_LINE_INFO" in text


def test_the_summary_has_the_configuration(launch):
    def configuration(has):
        fault = cudainfo("summary", launch("3.6", "mixed", has), "--format", "json").json["faults"][0]
        return {each["name"]: each["value"] for each in fault["configuration"]}

    assert configuration("key source") == {"step": 1, "Bias": "None", "BLOCK": 64, "MODE": "fast", "num_warps": 2}
    assert configuration("key")["argument 9"] == 64


def test_a_cause_names_its_argument(launch, dump, tmp_path):
    launch("3.6", "plain", "cache")
    image, arguments = (
        Path(build_of("3.6", "plain")["cubin"]).read_bytes(),
        struct.pack("<QQif16x", CACHE + 2, TABLE, 5, 0.5),
    )
    kernel = Transplant(dump("illegal_opt"), tmp_path, image, arguments)
    fault = kernel.fault_at(kernel.all_of("LDG")[0], Code.MISALIGNED_ADDRESS)
    assert fault["cause_details"]["argument"]["name"] == "X"
    assert [each["text"] for each in fault["arguments"]] == [f"X (*fp32) = {CACHE + 2:#x}", "größe (i32) = 5"]
    assert "misaligned: X (*fp32" in cudainfo("summary", kernel.save()).out


def test_a_record_alone_has_the_types(launch, monkeypatch):
    launch("3.6", "plain", "key")
    record = finding.read_beside(None)
    places = [(0, 8), (8, 8), (16, 4), (20, 4), (24, 8), (32, 8)]
    passed = Passed(struct.pack("<QQif16x", CACHE, TABLE, 5, 0.5), 0, places)
    record = record._replace(
        calls=[call._replace(passed=passed) for call in record.calls if call.action is Action.KERNEL]
    )
    monkeypatch.setattr(reading, "read_record", lambda _: record)
    assert "3 (fp32) = 0.5" in cudainfo("summary", "a.record").out


def test_inductors_file_is_not_taken_as_changed_for_being_written_during_the_run(launch, monkeypatch, tmp_path):
    gpu = open_dump(launch("3.6", "plain", "key"))
    monkeypatch.setattr(gpu.code, "versions_of", lambda _: {FileVersion(5, 1 << 32)})
    (tmp_path / "ab").mkdir()
    for name, is_read in ((f"cab{'a' * 49}.py", True), ("mine.py", False)):
        (path := tmp_path / "ab" / name).write_text("pass\n")
        os.utime(path, (1 << 32, 1 << 32))
        assert (gpu.source_lines(str(path)) == ["pass"]) is is_read


def test_the_full_screen_view_opens_on_the_names_of_a_moved_source(launch, tmp_path):
    shutil.copytree("src", "moved")
    path, option = launch("3.6", "plain", ""), ("--source-map", "src=moved")
    with tui(path, "arguments", *option, cwd=tmp_path, size=(150, 24)) as terminal:
        terminal.sees("größe", "(profile scratch)")
