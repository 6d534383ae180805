"""Which tensor an address is in. The tensors are put into the record of gemm_edge, around its faulting launch."""

import json

import pytest
from support import RECORD_OF_FORMAT_2, ROOT, assert_one_sentence, cudainfo

from cudainfo import open as open_gpu
from cudainfo.api.sources import open_dump
from cudainfo.api.summaries import of
from cudainfo.model.host_stacks import PythonSite
from cudainfo.model.recorded import Action, Capture, Lifetime, Passed, PyTorch, Tensor
from cudainfo.pages import PAGES
from cudainfo.recorder.reading import read_record
from cudainfo.report.summary.causes import cause_text
from cudainfo.report.summary.json_form import summary_json

SAMPLE = ROOT / "samples/crashes/gemm_edge"
RECORD = read_record(f"{SAMPLE}.record")
RECORD = RECORD._replace(calls=[call._replace(time=call.time + 1000) for call in RECORD.calls])
LAUNCH = [call for call in RECORD.calls if call.kernel][-1]
A = 0x7FF172000000
"""Its argument 0, at the start of 33,751,040 bytes."""
STACKS = read_record(str(RECORD_OF_FORMAT_2)).stacks._replace(
    sites_of=lambda line: [PythonSite("/src/train.py", None, "step", line)]
)


def tensor(address, shape, made, ended=None):
    """The times count from the launch. Its line is the first of them."""
    life = Lifetime(LAUNCH.time + made, None, ended and LAUNCH.time + ended, None, abs(made) % 100, 99)
    return Tensor(life, address, shape[0] * shape[1] * 4, "float32", shape, None, 4)


def having(*tensors, **more):
    return open_dump(f"{SAMPLE}.nvcudmp.xz").with_record(
        lambda: RECORD._replace(tensors=tensors, stacks=STACKS, **more)
    )


def test_the_holder_is_the_tensor_and_beyond_it_the_segment():
    own = tensor(A, (4, 8), -9)
    addresses = having(own).addresses
    assert (addresses.holder(A + 127).tensor, addresses.holder(A + 127).size) == (own, 128)
    assert addresses.holder(A + 128) == addresses.segment(A) == having().addresses.holder(A)


def test_an_argument_is_resolved_as_of_its_launch():
    earlier, given, later = tensor(A, (1, 8), -9, -8), tensor(A, (2, 8), -7, 1), tensor(A, (3, 8), 2)
    gpu = having(earlier, given, later)
    assert gpu.addresses.holder(A, gpu.grids[0]).tensor == gpu.addresses.holder(A).tensor == given
    assert gpu.addresses.holder(A).status == "Live"
    assert gpu.addresses.holder(A + 64).tensor == later
    assert gpu.addresses.holder(A + 64, gpu.grids[0]).tensor is None


def cell(gpu, page, name, row):
    return PAGES[page].column(name).read(gpu, row)


def fault_of(gpu):
    summary = of(gpu, "dump", None)
    return summary_json(summary)["faults"][0], cause_text(summary.faults[0], summary.faults[0].cause)


def test_an_overrun_is_measured_from_the_tensor_that_the_kernel_was_given():
    plain, _ = fault_of(having())
    fault, text = fault_of(having(tensor(A, (1024, 512), -7, 1), tensor(A, (3, 8), 2)))
    assert (fault["cause"], fault["addresses"]) == ("out_of_bounds", plain["addresses"])
    cause = fault["cause_details"]
    assert cause["distance"] == fault["addresses"][0] - A - 1024 * 512 * 4
    assert cause["allocation"]["tensor"] == {
        "type": "float32",
        "shape": [1024, 512],
        "strides": None,
        "made_at": "train.py:7",
    }
    assert (fault["allocated_from"][0]["line"], fault["freed_from"]) == (7, None)
    assert "past the end of argument 0, float32[1024,512], made at train.py:7" in text


def test_a_saved_summary_keeps_the_tensor(tmp_path):
    gpu = having(tensor(A, (1024, 512), -7))
    (saved := tmp_path / "saved.json").write_text(json.dumps(summary_json(of(gpu, "dump", None))))
    assert "argument 0, float32[1024,512], made at train.py:7" in cudainfo("summary", saved).out


def test_a_replay_that_uses_released_memory_names_the_tensor_that_was_there():
    sample = ROOT / "samples/crashes/graph_stale"
    record = read_record(f"{sample}.record")
    (segment,) = (each for each in record.allocations if each.life.ended)
    life = segment.life._replace(made_from=4, ended_from=9, ended=segment.life.ended - 1)
    tensors = [Tensor(life, segment.device_pointer, 1 << 20, "float32", (512, 512), None, 4)]
    gpu = open_dump(f"{sample}.nvcudmp.xz").with_record(lambda: record._replace(tensors=tensors, stacks=STACKS))
    fault, text = fault_of(gpu)
    assert (fault["cause"], fault["allocated_from"][0]["line"], fault["freed_from"][0]["line"]) == ("freed", 4, 9)
    assert "float32[512,512], made at train.py:4" in text


def test_a_block_that_was_freed_before_the_launch_is_named_but_not_blamed():
    gpu = having(tensor(A, (2, 8), -9, -8))
    assert (
        cell(gpu, "arguments", "Points To", PAGES["arguments"].rows(gpu)[0]) == "freed float32[2,8], made at train.py:9"
    )
    assert [answer.placement.value for answer in gpu.addresses.of(A)][:2] == ["inside", "freed"]
    assert fault_of(gpu)[0]["cause_details"]["distance"] == fault_of(having())[0]["cause_details"]["distance"]
    assert fault_of(gpu)[0]["cause"] == "out_of_bounds"


def test_a_tensor_from_before_the_address_was_allocated_again_is_not_named():
    gpu = having(tensor(A, (2, 8), RECORD.started - LAUNCH.time, RECORD.started - LAUNCH.time + 1))
    assert gpu.addresses.pointee(A, gpu.grids[0]) == "33,751,040-byte allocation"


def test_the_rest_of_a_block_is_past_the_end():
    answers = having(tensor(A, (2, 8), -9)._replace(block_size=512)).addresses.of(A + 100)
    assert [(each.placement.value, each.allocation.size) for each in answers[:2]] == [
        ("inside", 33_751_040),
        ("past the end", 64),
    ]


def test_an_allocation_that_was_freed_in_its_stream_after_the_launch_is_still_the_tensor():
    given = tensor(A, (1024, 512), -7, 1)
    life = given.life._replace(made_by="cuMemAllocAsync", ended_by="cuMemFreeAsync")
    pooled = [each._replace(life=life) if each.device_pointer == A else each for each in RECORD.allocations]
    gpu = having(given, allocations=pooled)
    holder = gpu.addresses.holder(A, gpu.grids[0])
    assert (holder.status, holder.tensor) == ("Live", given)


@pytest.mark.parametrize(("captured", "shape"), [(-50, [2, 8]), (-30, [3, 8])])
def test_a_graphs_pointer_is_resolved_as_of_its_capture(captured, shape):
    capture = Capture(
        LAUNCH.kernel,
        LAUNCH.grid_dim,
        LAUNCH.block_dim,
        LAUNCH.stack,
        [Passed(A.to_bytes(8, "little"), 0, captured=LAUNCH.time + captured)],
    )
    calls = [LAUNCH._replace(action=Action.GRAPH, kernel=None)]
    tensors = tensor(A, (2, 8), -60, -40), tensor(A, (3, 8), -35, -20), tensor(A, (4, 8), -9)
    gpu = having(*tensors, calls=calls, captures=[capture])
    assert fault_of(gpu)[0]["cause_details"]["allocation"]["tensor"]["shape"] == shape


def test_the_page_has_the_kernels_tensors_first_and_then_the_largest():
    gpu = having(
        tensor(A + 4096, (1, 8), -9), tensor(A, (2, 8), -7, 1), tensor(A, (3, 8), 2), tensor(A + 8192, (9, 9), -9, -8)
    )
    shown = [
        [cell(gpu, "tensors", name, row) for name in ("Shape", "Status", "Given To")]
        for row in PAGES["tensors"].rows(gpu)
    ]
    assert shown == [["[2,8]", "Freed", "3"], ["[3,8]", "Live", None], ["[1,8]", "Live", None]]
    assert [row.tensor.shape for row in PAGES["tensors"].freed_rows(gpu)] == [(2, 8), (9, 9)]


def test_the_page_with_a_record_alone():
    words = ("--record", ROOT / "tests/compatibility/formats/format-4.record", "--format", "json")
    assert [
        (row["Type"], row["Shape"], row["Size"], row["Allocated From"]) for row in cudainfo("tensors", *words).rows
    ] == [
        ("int64", "[10,256]", 20480, "train.py:2 in <module>"),
        (None, None, 1024, "train.py:4 in <module>"),
    ]
    (freed,) = cudainfo("tensors", "--freed", *words).rows
    assert (freed["Strides"], freed["Freed From"]) == ("[1,3]", "train.py:6 in <module>")


@pytest.mark.parametrize(
    ("pytorch", "word"),
    [(None, "earlier"), (PyTorch.ABSENT, "not loaded"), (PyTorch.UNKNOWN, "segments"), (PyTorch.KNOWN, "pluggable")],
)
def test_an_empty_page_says_why(pytorch, word):
    (note,) = PAGES["tensors"].notes(having(pytorch=pytorch))
    assert word in note


def test_a_page_takes_a_record_without_the_option():
    record = ROOT / "tests/compatibility/formats/format-4.record"
    named = cudainfo("tensors", "--record", record)
    assert (named.status, "Allocated From" in named.out) == (0, True)
    assert cudainfo("tensors", record) == named
    assert_one_sentence(cudainfo("warps", record), 1, "add --core FILE")


def test_the_api_opens_a_record_alone_and_answers_as_the_shell():
    record = ROOT / "samples/failures/torch_oom.record"
    with open_gpu(record) as gpu:
        rows, summary = list(gpu.page("tensors")), gpu.summary()
    assert (rows[0]["Shape"], rows[0]["Allocated From"]) == ("[4096,8192]", "torch_oom.py:10 in <module>")
    assert rows == json.loads(cudainfo("tensors", record, "--format", "json").out)["rows"]
    assert json.loads(json.dumps(summary)) == json.loads(cudainfo("summary", record, "--format", "json").out)
