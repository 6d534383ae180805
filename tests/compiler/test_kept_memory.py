"""`run` keeps memory beside a light dump. The real recorder and keeper, with a stand-in driver and a real dump."""

import json
import lzma
import shutil
import stat
import sys
import time

import pytest
from rewriting import METADATA, Dump
from running import CLEAN, run
from support import HELPERS, ROOT, assert_one_sentence, cudainfo, rows

from cudainfo.cubin.disassembly import nvdisasm

SAMPLE = ROOT / "samples/crashes/paged_kv.nvcudmp.xz"
PROGRAM = """
import ctypes, os, resource, shutil, sys, stand_in_cuda as cuda
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
cuda.driver.poison(ctypes.c_uint64({table} + 4 * (6 * 40 + 21)))
for address, size in (({cache}, 2 << 20), ({table}, 1280), ({out}, 32)):
    cuda.begin({context}, address)
    cuda.map_at(address, size) if {is_mapped} else cuda.allocate(size)
ctypes.CDLL(os.environ["STAND_INS"] + "/libcudadebugger.so.1").begin_only()
name = os.environ["CUDA_COREDUMP_FILE"].replace("%h", os.uname().nodename).replace("%p", str(os.getpid()))
shutil.copy(sys.argv[1], name)
cuda.driver.end_dump({is_locked})
"""
CACHE, TABLE, _, OUT = (row["Value"] for row in rows("arguments", SAMPLE))


@pytest.fixture
def crash(built, tmp_path):
    def start(*options, is_locked=False, is_mapped=False):
        (plain := tmp_path / "plain").write_bytes(lzma.decompress(SAMPLE.read_bytes()))
        dump = Dump(plain)
        dump.of(METADATA)[0].put("I", 28, int(time.time()) + 30)
        places = {"cache": CACHE, "table": TABLE, "out": OUT, "context": rows("contexts", SAMPLE)[0]["CUcontext"]}
        program = PROGRAM.format(**places, is_locked=is_locked, is_mapped=is_mapped)
        words = ["--output", tmp_path / "out", "--format", "json", *options, "--", sys.executable, "-c", program]
        variables = {"STAND_INS": str(built), "LD_LIBRARY_PATH": str(built), "PYTHONPATH": f"{ROOT}:{HELPERS}"}
        output = run(*words, dump.save(tmp_path / "source"), **variables)
        assert output.status == 134, output.err
        return json.loads(output.out), next((tmp_path / "out").glob("*.nvcudmp"))

    return start


def ints_at(dump, address, count):
    output = cudainfo("memory", hex(address), "--core", dump, "--type", "int", "--count", count, "--format", "json")
    return [row["Value"] for row in output.rows] if output.status == 0 else None


def bad_address(summary):
    fault = summary["faults"][0]
    return (fault["addresses"] or (fault["likely"] or {}).get("addresses") or [None])[0]


@pytest.mark.parametrize("is_locked", [False, True], ids=["by the process", "from outside"])
@pytest.mark.parametrize("folder_exists", [False, True])
def test_the_arguments_memory_is_read_as_if_it_were_in_the_dump(crash, tmp_path, is_locked, folder_exists):
    if folder_exists:
        (tmp_path / "out").mkdir()
    summary, dump = crash(is_locked=is_locked)
    assert (bad_address(summary), summary["notes"]) == (CACHE + 7654321 * 128 * 16, [])
    assert ints_at(dump, TABLE + 4 * 260, 3) == [260, 7654321, 262]
    assert ints_at(dump, CACHE + (2 << 20) - 4, 1) == [1023]
    assert stat.S_IMODE(dump.with_suffix(".memory").stat().st_mode) == 0o600
    assert sorted(path.suffix for path in dump.parent.iterdir()) == [".json", ".json", ".memory", ".nvcudmp", ".record"]


def test_nvdisasm_has_run_before_the_program_ends(crash, tmp_path, monkeypatch):
    (program := tmp_path / "nvdisasm").write_text(
        f'#!/bin/sh\n(cat /proc/$PPID/cmdline; echo) >> {tmp_path}/callers\nexec {nvdisasm.find()[0]} "$@"\n'
    )
    program.chmod(0o700)
    monkeypatch.setitem(CLEAN, "CUDAINFO_NVDISASM", str(program))
    assert crash()[0]["faults"][0]["instruction"].startswith("LDG")
    (caller,) = (tmp_path / "callers").read_text().splitlines()
    assert "keeping" in caller


def test_what_the_address_depends_on_comes_before_the_smallest(crash):
    summary, dump = crash("--keep", "1300")
    assert bad_address(summary) == CACHE + 7654321 * 128 * 16
    assert [ints_at(dump, address, 1) for address in (TABLE, OUT, CACHE)] == [[0], None, None]


def test_of_an_allocation_that_is_too_large_the_start_is_kept(crash):
    _, dump = crash("--keep", "1M")
    assert [ints_at(dump, address, 1) for address in (CACHE + 4, CACHE + (2 << 20) - 4)] == [[1], None]
    assert dump.with_suffix(".memory").stat().st_size < (1 << 20) + 1000


@pytest.mark.parametrize("options", [["--keep", "0"], ["--full"]])
def test_nothing_is_kept_where_it_is_not_wanted(crash, options):
    assert not crash(*options)[1].with_suffix(".memory").exists()


def test_memory_that_cannot_be_read_costs_only_a_note(crash):
    summary, _ = crash(is_locked=True, is_mapped=True)
    (note,) = summary["notes"]
    assert "waits inside the driver" in note
    assert summary["signature"] == cudainfo("summary", SAMPLE, "--format", "json").json["signature"]


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda data: data[:-1], "cut short"),
        (lambda data: b"", "damaged"),
        (lambda data: data[9:], "damaged"),
        (lambda data: data.replace(b'"time": 1', b'"time": 2'), "another dump"),
        (lambda data: data.replace(b'"format": 1', b'"format": 2'), "newer cudainfo"),
    ],
)
def test_a_file_that_does_not_fit_is_not_used(tmp_path, change, why):
    stored = ROOT / "tests/compatibility/formats/format-1.memory"
    dump = shutil.copy(SAMPLE, tmp_path)
    shutil.copy(stored, kept := tmp_path / "paged_kv.memory")
    assert ints_at(dump, TABLE + 4 * 261, 1) == [7654321]
    kept.write_bytes(change(stored.read_bytes()))
    assert ints_at(dump, TABLE, 1) is None
    assert why in cudainfo("summary", dump, "--format", "json").json["notes"][0]


def test_a_size_that_is_none_is_refused():
    assert_one_sentence(cudainfo("run", "--keep", "lots", "--", "true"), 2, "64M")
