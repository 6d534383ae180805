"""What the real recorder keeps of a graph's kernels, through each way of changing it."""

import struct

import pytest
from support import ROOT, cudainfo

from cudainfo.analysis.graphs import replayed
from cudainfo.analysis.host.frames import HostCode, leading_frame
from cudainfo.api.sources import open_dump

DUMPS = {"CUDA_ENABLE_COREDUMP_ON_EXCEPTION": "1"}
FILL = "_Z4fillPfil"
START = f"""import stand_in_cuda as cuda; from ctypes import *; driver = cuda.driver; \
fill = lambda n, blocks=4: cuda.kernel_node("{FILL}", blocks, 256, (c_long(0xA000), c_int(n), c_long(-1)))
"""


def counts(call):
    return call.graph and [struct.unpack_from("<i", each.passed.arguments, 8)[0] for each in call.graph.kernels]


@pytest.mark.parametrize(
    ("change", "after"),
    [
        ("driver.cuGraphExecNodeSetParams(graph, byref(second), byref(fill(7)))", [1, 7, 3]),
        ("driver.cuGraphNodeSetEnabled(graph, byref(first), 0)", [2, 3]),
        ("[driver.cuGraphNodeSetEnabled(graph, byref(first), on) for on in (0, 1)]", [1, 2, 3]),
        ("driver.cuGraphNodeSetEnabled(graph, byref(copy), 0)", [1, 2, 3]),
        ("driver.cuGraphExecUpdate_v2(graph, cuda.graph_of(fill(4), fill(5), fill(6)), None)", [4, 5, 6]),
        ("driver.cuGraphExecUpdate_v2(graph, None, None)", [1, 2, 3]),
        ("first.kept[1].value = 9", [1, 2, 3]),
        ("driver.cuGraphExecNodeSetParams(graph, byref(child), byref(child))", None),
        ("driver.cuGraphExecNodeSetParams(graph, byref(fill(0)), byref(fill(7)))", None),
        ("driver.cuGraphExecDestroy(graph)", None),
        ("graph = cuda.instantiate(first, cuda.Node((13,)))", None),
    ],
)
def test_each_replay_has_the_kernels_that_its_graph_had_then(script, change, after):
    text = f"""first, second, copy, inner = fill(1), fill(2, 8), cuda.Node((1,)), cuda.graph_of(fill(3))
graph = cuda.instantiate(first, copy, second, child := cuda.Node((4,), addressof(inner)))
cuda.replay(graph), cuda.replay(graph)
{change}
cuda.replay(graph)"""
    _, (record,) = script(START + text, **DUMPS)
    assert list(map(counts, record.calls)) == [[1, 2, 3], [1, 2, 3], after]
    assert record.calls[0].graph is record.calls[1].graph
    kernel = record.calls[0].graph.kernels[1]
    assert (*kernel[:3], kernel.passed.places) == (FILL, (8, 1, 1), (256, 1, 1), ((0, 8), (8, 4), (16, 8)))


def test_a_replay_keeps_its_kernels_long_after_the_ring_has_wrapped(script):
    text = """graph, large = cuda.instantiate(fill(1)), create_string_buffer(5000)
for _ in range(1000):
    cuda.replay(graph), cuda.launch("large", values=[large])"""
    _, (record,) = script(START + text, **DUMPS)
    found = list(map(counts, record.calls[::2]))
    assert (found[0], found[-120:]) == (None, [[1]] * 120)


def test_a_kernel_has_the_line_that_gave_it_its_arguments(script):
    text = """first = cuda.add(fill(1))
second = cuda.add(fill(2))
cuda.add(fill(5))
graph = cuda.instantiate(first, second)
driver.cuGraphExecNodeSetParams(graph, byref(first), byref(fill(3)))
cuda.replay(graph)"""
    _, (record,) = script(START + text, **DUMPS)
    stacks = [HostCode(record).stack(capture.stack) for _, capture, _ in replayed(record, record.calls, {FILL})]
    assert [leading_frame(stack).line for stack in stacks] == [6, 3]


def test_a_fault_is_matched_only_with_replays_of_its_own_graph(crash):
    text = """
        own = cuda.instantiate(cuda.add(cuda.kernel_node(*KERNEL)))
        other = cuda.instantiate(cuda.add(cuda.kernel_node("other")))
        cuda.replay(other)
        cuda.replay(own)
        cuda.replay(other)
    """
    fault, *_ = cudainfo("summary", *crash("graph_stale", text), "--format", "json").json["faults"]
    lines = [next(f["line"] for f in fault[key] if f["leads"]) for key in ("captured_from", "launched_from")]
    assert lines == [2, 5]


def test_a_records_summary_lists_a_replays_kernels_as_launches(script):
    text = """graph = cuda.instantiate(fill(1), fill(2, 8), cuda.kernel_node("other"))
for _ in range(3): cuda.replay(graph)
cuda.replay()"""
    _, (record,) = script(START + text, **DUMPS)
    launches = cudainfo("summary", record.path, "--format", "json").json["launches"]
    assert [(each["kernel"], each["count"], each["grid"], each["is_graph"]) for each in launches] == [
        *((None, 1, None, True), ("other", 3, [1, 1, 1], True), ("fill", 6, [8, 1, 1], True))
    ]
    assert [each["value"] for each in launches[2]["arguments"]] == [0xA000, 2, -1]


def test_launches_of_one_shape_are_told_apart_by_their_arguments(crash, monkeypatch):
    gpu = open_dump(str(ROOT / "samples/crashes/graph_stale.nvcudmp.xz"))
    given = gpu.recorded.arguments_of(gpu.grids[0])
    text = f"""
        import ctypes; cuda.driver.cuMemsetD8_v2(None, 0, None); cuda.variable("whole_size").value = {len(given)}
        right, wrong = ([ctypes.create_string_buffer(each)] for each in ({given}, {given[:-1] + b"?"}))
        first = cuda.add(cuda.kernel_node(*KERNEL, values=wrong))
        second = cuda.add(cuda.kernel_node(*KERNEL, values=right))
        cuda.launch(*KERNEL, values=wrong)
        cuda.replay(cuda.instantiate(first, second))
        cuda.replay(cuda.instantiate(first))
    """
    monkeypatch.setenv(*DUMPS, "1")
    fault, *_ = cudainfo("summary", *crash("graph_stale", text), "--format", "json").json["faults"]
    lines = [next(f["line"] for f in fault[key] if f["leads"]) for key in ("captured_from", "launched_from")]
    assert (lines, fault["launch_assumption"]) == ([5, 7], None)
