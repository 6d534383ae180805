"""The memory that `run` keeps beside a light dump, with the real driver."""

import json
import subprocess

import pytest
from live import OPTIMISED, build, python_with
from running import run
from support import TEST_PROGRAMS, cudainfo

pytestmark = pytest.mark.gpu
FLAGS = f"{OPTIMISED} -std=c++17"


def kept_indices(folder, *command, options=(), status=134):
    output = run("--output", folder, *options, "--", *command, XLA_PYTHON_CLIENT_MEM_FRACTION="0.1")
    print(output.out, output.err)
    assert (output.status, "told" in output.out) == (status, False)
    (dump,) = folder.glob("*.nvcudmp")
    print("delay", dump.with_suffix(".memory").stat().st_mtime - dump.stat().st_mtime)
    at = int(output.out.split()[0], 16) + 8 * 776
    found = cudainfo("memory", hex(at), "--core", dump, "--type", "int64", "--count", 3, "--format", "json")
    return [row["Value"] for row in found.rows]


@pytest.mark.parametrize(
    ("memory", "then"),
    [
        *((memory, "wait") for memory in ("device", "pool", "pinned", "variable")),
        *(("pool", "copy"), ("device", "free"), ("device", "late")),
    ],
)
def test_the_indices_are_kept_and_the_program_is_told_nothing(tmp_path, memory, then):
    assert kept_indices(tmp_path, build("kept", FLAGS), memory, then) == [776, 1 << 36, 778]


def test_managed_memory_is_passed_over_with_the_reason(tmp_path):
    output = run("--output", tmp_path, "--format", "json", "--", build("kept", FLAGS), "managed", "wait")
    (note,) = json.loads(output.out.splitlines()[-1])["notes"]
    assert (output.status, "managed" in note) == (134, True)
    assert next(tmp_path.glob("*.memory")).stat().st_size > 4 << 16


def test_a_hang_keeps_them_too(tmp_path):
    command = build("kept", FLAGS), "device", "hang"
    assert kept_indices(tmp_path, *command, options=("--timeout", "2"), status=124) == [776, 1 << 36, 778]


@pytest.mark.parametrize("framework", ["cupy", "jax"])
def test_in_a_frameworks_pool(tmp_path, framework):
    assert kept_indices(tmp_path, python_with(framework), TEST_PROGRAMS / "kept.py", framework) == [776, 1 << 36, 778]


def test_being_ready_to_keep_memory_costs_the_program_no_files_and_no_memory():
    command = build("kept", FLAGS), "many", "wait"
    plain = subprocess.run(command, capture_output=True, text=True).stdout
    print(plain, without := run("--keep", "0", "--", *command).out)
    assert run("--", *command).out == without != ""
