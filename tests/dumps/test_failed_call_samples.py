"""Records of calls that the real driver refused, and of PyTorch running out of memory."""

import random

import pytest
from support import ROOT, cudainfo

SAMPLES = ROOT / "samples/failures"
MIB = 1 << 20


def reported(name):
    failures = cudainfo("summary", SAMPLES / f"{name}.record", "--format", "json").json["failures"]
    (failure,) = (each for each in failures if not each["was_survived"])
    return failure


def shares(failure):
    return {each["library"] or each["use"]: each["size"] for each in failure["memory"]["shares"]}


def test_a_launch_with_too_many_registers():
    launch = reported("launch_unchecked")["launch"]
    assert (launch["kernel"], launch["registers"], launch["most_threads"]) == ("smooth", 109, 512)
    assert [(each["limit"], each["allowed"]) for each in launch["broken"]] == [("registers", 65536)]


def test_a_kept_graph_grows_by_its_activations_and_its_input():
    failure = reported("torch_oom")
    growing = [each for each in failure["memory"]["holders"] if each["growth"]]
    found = [(each["made_from"]["line"], each["growth"] // MIB, each["used_from"]["line"]) for each in growing]
    assert (failure["size"], found) == (128 * MIB, [(10, 272, 11), (9, 16, 10)])
    assert (sum(shares(failure).values()), shares(failure)["cuBLAS"] // MIB) == (failure["memory"]["total"], 64)


def test_the_holes_of_an_expandable_segment_are_cached_in_pieces():
    failure = reported("expandable")
    assert (shares(failure)["tensors"], shares(failure)["cached"]) == (560 * MIB, 400 * MIB)
    assert (failure["memory"]["largest_cached"], failure["memory"]["is_complete"]) == (4 * MIB, True)
    assert {each["growth"] for each in failure["memory"]["holders"]} == {None}


def test_tensors_from_the_drivers_pool_are_counted_once():
    failure = reported("async")
    assert (failure["function"], failure["size"], shares(failure)["tensors"]) == ("cuMemAllocAsync", 1 << 40, 528 * MIB)


def test_a_null_pointer_names_the_allocation_that_failed_once():
    dump = SAMPLES / "null.nvcudmp.xz"
    cause = cudainfo("summary", dump, "--format", "json").json["faults"][0]["cause_details"]
    assert (cause["kind"], cause["failed_allocation"]["size"]) == ("null_pointer", 1 << 42)
    (line,) = (line for line in cudainfo("summary", dump).out.splitlines() if "4.0 TiB" in line)
    assert "likely" in line


@pytest.mark.parametrize("name", ["launch_unchecked", "null"])
def test_a_damaged_record_gives_a_report_or_one_sentence(tmp_path, name):
    whole, chance = (SAMPLES / f"{name}.record").read_bytes(), random.Random(1)
    for _ in range(60):
        data = bytearray(whole)
        for at in chance.sample(range(len(data)), 20):
            data[at] = chance.choice((0, 1, 255))
        (path := tmp_path / "damaged.record").write_bytes(data)
        result = cudainfo("summary", path, "--all", "--format", "html")
        assert "</html>" in result.out or result.err.count("\n") == 1
