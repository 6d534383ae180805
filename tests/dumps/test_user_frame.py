"""The user's own frame, the user's rows first, and the columns that a narrow table keeps."""

import re
from collections import Counter

import pytest
from support import RECORD_OF_FORMAT_2, ROOT, SAMPLES, cudainfo, debug_dump, rows, tally

from cudainfo import open as open_gpu
from cudainfo.analysis import ownership
from cudainfo.analysis.memory import ranges
from cudainfo.model.host_stacks import NativeSite
from cudainfo.report import table

PIPELINE = ROOT / "samples/hangs/pipeline.nvcudmp.xz"
USER = ("User Function", "User File", "User Line")


def headings(text):
    return re.split(r"\s\s+", text.splitlines()[0].strip())


def fitted(width, dump, page="warps", **options):
    result = open_gpu(dump).page(page, every_column=False, **options).result
    return headings("".join(table.draw(result, width, False).parts))


def test_a_wait_in_the_toolkits_headers_has_the_users_line():
    found = rows("warps", PIPELINE)
    assert tally(found, *USER) == {("consumer", "pipeline.cu", 17): 6, ("segsum", "pipeline.cu", 33): 2}
    assert tally(found, "File") == {"threading_support.h": 6, "sm_20_atomic_functions.hpp": 2}
    assert len(rows("lanes", PIPELINE, "--all", "--filter", 'UserFile == "pipeline.cu" && UserLine == 17')) == 192
    assert "UserFile is your own" in cudainfo("warps", "--core", PIPELINE, "--filter", 'File == "pipeline.cu"').err


@pytest.mark.parametrize(
    "path",
    [*sorted(ROOT.glob("samples/hangs/*.xz")), *(SAMPLES / f"{n}.nvcudmp.xz" for n in ("waits", "assert", "syncwarp"))],
    ids=lambda path: path.name.partition(".")[0],
)
def test_lanes_are_where_the_summary_finds_them(path):
    """A summary gives all lanes of a loop the line of its condition, so those are left out."""
    expected = Counter()
    for group in cudainfo("summary", path, "--format", "json").json["groups"]:
        if group["activity"] not in ("looping", "polling"):
            expected[group["function"], group["file"], group["line"]] += group["lanes"]
    found = Counter(tally(rows("lanes", path, "--all", "--columns", ",".join(USER)), *USER))
    assert expected - found == Counter()


def test_a_caller_is_found_through_the_call_stack():
    (row,) = rows("warps", SAMPLES / "assert.nvcudmp.xz", "--filter", 'Status == "Assert"')
    assert [row[name] for name in ("Function", *USER)] == ["__assert_fail", "failed_assert", "faults.cu", 25]


def test_cuda_gdb_finds_the_same_frames(dump):
    columns = ",".join(("blockIdx", "Warp Index", *USER))
    (output,) = debug_dump(dump("waits"), f"cudainfo lanes --all --format json --columns {columns}")
    assert output.rows == rows("lanes", dump("waits"), "--all", "--columns", columns)


def test_tables_show_them_only_where_they_differ():
    shown = headings(cudainfo("warps", "--core", PIPELINE).out)
    assert shown[shown.index("User Function") :][:6] == [*USER, "Function", "File", "Line"]
    for name in ("breakpoint", "hang"):
        assert "User" not in cudainfo("warps", "--core", SAMPLES / f"{name}.nvcudmp.xz").out
    # The lanes page has no Wait Line to give the barrier's.
    assert set(USER) & set(headings(cudainfo("lanes", "--core", SAMPLES / "hang.nvcudmp.xz").out)) == {"User Line"}


@pytest.mark.parametrize("width", range(72, 200, 8))
def test_a_narrow_table_never_has_a_headers_line_without_its_file(width):
    shown = fitted(width, PIPELINE)
    assert {"User File", "User Line"} <= set(shown)
    assert "File" in shown or "Line" not in shown


def test_columns_that_were_asked_for_stay_ahead_of_constant_ones():
    hang = SAMPLES / "hang.nvcudmp.xz"
    assert fitted(32, hang, columns="CUcontext,Device,Grid ID,File,PC,Slot") == ["File", "PC", "Slot"]
    assert "FlatBlockIdx" in fitted(54, hang, "lanes", all=True, sort="FlatBlockIdx")


def test_an_expression_stays_in_a_narrow_table_even_if_it_is_constant(dump):
    _, output = debug_dump(dump("breakpoint"), "set width 66", "cudainfo lanes --eval blockDim.x * 1, threadIdx.x")
    assert headings(output.out)[-2:] == ["blockDim.x * 1", "threadIdx.x"]


@pytest.mark.parametrize(
    ("path", "module", "functions"),
    [
        (PIPELINE, "pipeline.cu", ["segsum"]),
        (SAMPLES / "nested.nvcudmp.xz", "nested.cu", ["child", "parent"]),
        (SAMPLES / "illegal_bare.nvcudmp.xz", "failed_assert", ["illegal_address"]),
        (SAMPLES / "recorded.nvcudmp.xz", "resources.cu", ["poll"]),
    ],
    ids=["lineinfo", "device runtime", "bare", "debug"],
)
def test_the_users_module_and_running_kernels_come_first(path, module, functions):
    assert rows("modules", path)[0]["Name"] == module
    assert [row["Name"] for row in rows("functions", path)[: len(functions)]] == functions


def test_the_users_variables_come_before_regions_and_the_drivers():
    found = [row["Name"] or row["API"] for row in rows("allocations", SAMPLES / "resources.nvcudmp.xz")]
    assert found.index("managed_flag") < found.index("region") < found.index("toolsDeviceGraphCallbacks")


def test_a_librarys_allocation_comes_after_the_programs():
    """The record is real, but for the library in the stack of its first allocation."""
    gpu = open_gpu(SAMPLES / "recorded.nvcudmp.xz").snapshot()
    with_stacks = open_gpu(ROOT / "samples/crashes/graph_stale.nvcudmp.xz", RECORD_OF_FORMAT_2).snapshot()
    stacks = with_stacks.recorded.record.stacks
    sites = {1: [NativeSite("/opt/lib/libcublasLt.so.13", None, 0)], 2: [NativeSite("/opt/app", None, 0)]}
    gpu.recorded.record = gpu.recorded.record._replace(stacks=stacks._replace(sites_of=sites.get))
    first, second = (each._replace(allocated_from=n) for n, each in enumerate(ranges.allocated(gpu.recorded)[:2], 1))
    assert ownership.ranges(gpu, [first, second]) == [second, first]
