"""Faults that were dumped after their grid had ended, so that only the record knows the launch."""

import pytest
from markup import parsed
from support import ROOT, cudainfo

from cudainfo.api.sources import open_dump
from cudainfo.api.summaries import of
from cudainfo.model.host_stacks import PythonSite
from cudainfo.model.recorded import Action, Lifetime
from cudainfo.recorder.reading import read_record
from cudainfo.report.summary.json_form import summary_json

CRASHES = ROOT / "samples/crashes"
FAR = 4 << 36


def fault_of(name, change=lambda record: record):
    path = str(CRASHES / f"{name}.nvcudmp.xz")
    gpu = open_dump(path).with_record(lambda: change(read_record(str(CRASHES / f"{name}.record"))))
    assert gpu.grids == []
    (fault,) = summary_json(of(gpu, path, None))["faults"]
    return fault


def with_launches(record, change):
    """`change` gets the three launches that are in flight in last_store_between: the second is the bad one."""
    assert [call.action for call in record.calls[-3:]] == [Action.KERNEL] * 3
    return record._replace(calls=[*record.calls[:-3], *change(*record.calls[-3:])])


@pytest.mark.parametrize("name", ["last_store", "last_store_between", "last_store_graph"])
def test_the_thread_the_address_and_the_arguments(name):
    fault = fault_of(name)
    base, index = (argument["value"] for argument in fault["arguments"])
    assert (fault["line"], fault["cause"], fault["addresses"], index) == (11, "out_of_bounds", None, 1 << 36)
    assert [fault["likely"][key] for key in ("block", "threads", "addresses")] == [[3, 0, 0], [[9, 0, 0]], [base + FAR]]
    assert ("captured with" in fault["likely"]["assumption"]) == ("graph" in name) == bool(fault["captured_from"])
    assert fault["launched_from"]


@pytest.mark.parametrize(("lines", "is_likely"), [((1, 2, 3), True), ((2, 2, 2), False)])
def test_among_launches_from_several_lines_the_replays_choice_is_likely(lines, is_likely):
    def change(record):
        stacks = record.stacks._replace(sites_of=lambda line: [PythonSite("/src/train.py", None, "step", line)])
        record = with_launches(record, lambda *calls: [c._replace(stack=n) for c, n in zip(calls, lines, strict=True)])
        return record._replace(stacks=stacks)

    fault = fault_of("last_store_between", change)
    assert (fault["launched_from"][0]["line"], bool(fault["launch_assumption"])) == (2, is_likely)


def test_a_healthy_launch_whose_memory_was_freed_later_is_not_blamed():
    def change(record):
        first, bad, _ = record.calls[-3:]
        life = Lifetime(first.time - 1, "cuMemAlloc", first.time + 1, "cuMemFree")
        gone = record.allocations[0]._replace(device_pointer=1 << 40, size=1 << 20, life=life)
        passed = first.passed._replace(arguments=(1 << 40).to_bytes(8, "little") + bytes(8))
        record = with_launches(record, lambda *_: [first._replace(passed=passed), bad._replace(grid_dim=(9, 1, 1))])
        return record._replace(allocations=[*record.allocations, gone])

    fault = fault_of("last_store_between", change)
    assert (fault["cause"], fault["likely"]["threads"]) == ("out_of_bounds", [[9, 0, 0]])


def test_a_block_in_the_middle_of_a_grid_is_found():
    def change(record):
        return with_launches(
            record, lambda _first, bad, _last: [bad._replace(grid_dim=(200, 1, 1), block_dim=(8, 1, 1))]
        )

    assert fault_of("last_store_between", change)["likely"]["block"] == [97, 0, 0]


def test_no_launch_is_blamed_without_its_arguments():
    def change(record):
        return with_launches(record, lambda first, bad, last: [first, bad._replace(passed=None), last])

    fault = fault_of("last_store_between", change)
    assert (fault["likely"], fault["cause"], fault["arguments"]) == (None, None, [])


def test_the_arguments_page_and_the_html_have_the_launch():
    path = CRASHES / "last_store.nvcudmp.xz"
    rows = cudainfo("arguments", path, "--format", "json").rows
    assert [(row["Type"], row["Points To"]) for row in rows] == [
        ("float *", "67,108,864-byte allocation"),
        ("long", None),
    ]
    assert "68719476736" in parsed(cudainfo("summary", path, "--format", "html").out).all("section")[-1].text


def test_no_source_leaves_the_kernels_source_out_of_the_html():
    words = ("summary", CRASHES / "last_store.nvcudmp.xz", "--format", "html", "--source-map", f"/src={CRASHES}")
    shown, hidden = (parsed(cudainfo(*words, *more).out).text for more in ((), ("--no-source",)))
    assert ("// The store" in shown, "// The store" in hidden, "--no-source" in hidden) == (True, False, True)


def test_a_later_grid_that_is_held_at_its_entry_is_not_taken_for_the_culprit():
    gpu = open_dump(path := str(CRASHES / "graph_nodes.nvcudmp.xz"))
    ((resident,), fault) = gpu.grids, summary_json(of(gpu, path, None))["faults"][0]
    good = int.from_bytes(gpu.recorded.arguments_of(resident)[:8], "little")
    assert (fault["cause"], [argument["value"] for argument in fault["arguments"]]) == ("wild_pointer", [good + FAR])
    graphs = (call.graph.kernels for call in gpu.recorded.record.calls if call.action is Action.GRAPH)
    assert [[(each.passed.arguments[8], each.grid_dim[0]) for each in kernels] for kernels in graphs] == [
        *([(1, 2), (2, 3), (3, 6)], [(4, 5), (3, 6)], [(7, 6)], [(8, 6)], [(8, 6)], [(9, 5), (3, 6)])
    ]
