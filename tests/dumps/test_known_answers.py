"""Each dump gives the answer that follows from its program."""

import pytest
from support import cudainfo, page, rows, tally


def test_breakpoint_warps(dump):
    found = rows("warps", dump("breakpoint"))
    assert [(row["FlatBlockIdx"], row["Warp Index"]) for row in found] == [(b, w) for b in range(40) for w in range(4)]
    assert tally(found, "Warp Index", "Status", "Active Mask", "Function", "Line", "Waiting On", "Wait Line") == {
        (0, "Breakpoint", 0xAAAAA0AA, "odd_path", 4, None, None): 40,
        (1, "Barrier", 0xFFFFFFFF, "diverge", 17, "block barrier 0", 16): 40,
        (2, "Barrier", 0xFFFFFFFF, "diverge", 17, "block barrier 0", 16): 40,
        (3, "Barrier", 0xF, "diverge", 17, "block barrier 0", 16): 40,
    }
    pair = ["Inactive", "Breakpoint"]
    assert found[0]["Lanes"] == pair * 4 + ["Exited"] * 4 + pair * 10
    assert found[3]["Lanes"] == ["Barrier"] * 4 + ["Not Launched"] * 28


def test_a_function_compiled_into_its_caller_keeps_its_name(dump):
    found = rows("warps", dump("breakpoint_opt"), "--filter", 'Status == "Breakpoint"')
    assert tally(found, "Kernel", "Function", "Full Name", "Line") == {("diverge", "odd_path", "odd_path(int)", 4): 40}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("illegal", {("Exception", "Warp Illegal Address", (5, 0, 0), 1, 9): 1}),
        ("illegal_opt", {("Exception", "Warp Illegal Address", (5, 0, 0), 1, 9): 1}),
        ("illegal_bare", {("Exception", "Warp Illegal Address", (5, 0, 0), 1, None): 1}),
        ("misaligned", {("Exception", "Warp Misaligned Address", (5, 0, 0), 1, 14): 1}),
        ("assert", {("Assert", "Warp Assert", (5, 0, 0), 1, 25): 1}),
        ("recurse", {("Exception", "Lane User Stack Overflow", (2, 0, 0), 0, 5): 1}),
        ("trap", {("Exception", "Trap", (x, 0, 1), 1, 4): 1 for x in (0, 1)}),
        ("cluster_gone", {("Exception", "Cluster target block not present", (3, 0, 0), w, None): 1 for w in range(3)}),
        ("embedding", {("Assert", "Warp Assert", (41, 0, 0), 0, None): 1}),
        ("triton", {("Exception", "Warp Illegal Address", (11, 0, 0), 0, 24): 1}),
    ],
)
def test_faults(dump, name, expected):
    found = rows("warps", dump(name), "--filter", 'Status != "Active"')
    assert tally(found, "Status", "Exception", "blockIdx", "Warp Index", "Error Line") == expected
    assert any(row["Current"] for row in found)


@pytest.mark.parametrize(
    ("name", "thread", "statuses"),
    [
        ("assert", [37, 0, 0], {("Assert", "Warp Assert"): 1, ("Exited", None): 31}),
        ("recurse", [9, 0, 0], {("Exception", "Lane User Stack Overflow"): 1, ("Exited", None): 31}),
        ("trap", [2, 3, 0], {("Exception", "Trap"): 1, ("Inactive", None): 31}),
    ],
)
def test_each_lane_has_its_own_exception_and_the_focus_starts_on_it(dump, name, thread, statuses):
    found = rows("lanes", dump(name))
    assert tally(found, "Status", "Exception") == statuses
    assert [row["threadIdx"] for row in found if row["Current"]] == [thread]


def test_what_is_unknown_says_why(dump):
    bare = page("warps", dump("illegal_bare"), "--filter", "Exception != null")
    (kernel,) = rows("functions", dump("illegal_bare"), "--filter", 'Name == "illegal_address"')
    assert bare["rows"][0]["Error PC"] == kernel["Address"] + 0xC0
    assert bare["rows"][0]["Function"] == "illegal_address"
    assert "-lineinfo" in bare["unavailable"]["Line"]
    assert "no address" in page("warps", dump("cluster_gone"))["unavailable"]["Error Line"]


@pytest.mark.parametrize("name", ["rank2", "rank2_debug"])
def test_the_innermost_inlined_frame(dump, name):
    found = rows("lanes", dump(name), "--all", "--filter", "FlatThreadIdx == 0 && blockIdx.x == 1")
    assert tally(found, "Function", "Full Name", "File", "Line") == {
        ("wait_for_data", "void wait_for_data<int>(int volatile*)", "ranks.cu", 6): 1
    }


def test_nested_launch(dump):
    assert tally(rows("grids", dump("nested")), "Grid ID", "Parent Grid ID", "Name", "# Blocks", "# Warps") == {
        (-5, 2, "child", 3, 6): 1,
        (2, None, "parent", 1, 1): 1,
    }
    launching = rows("modules", dump("nested"), "--filter", "DynamicParallelism")
    assert [row["Name"] for row in launching] == ["nested.cu"]


def test_grids_count_resident_blocks(dump):
    assert tally(rows("grids", dump("cluster_hang")), "gridDim", "clusterDim", "# Blocks") == {
        ((6, 1, 1), (2, 1, 1), 2): 1
    }
    assert tally(rows("blocks", dump("cluster_hang")), "FlatBlockIdx", "clusterIdx") == {
        (2, (1, 0, 0)): 1,
        (3, (1, 0, 0)): 1,
    }


def test_two_grids_and_a_section_without_an_address(dump):
    assert tally(rows("warps", dump("resources")), "Grid ID", "Function", "Line") == {
        (1, "poll", 9): 16,
        (3, "sample", 7): 4,
    }


@pytest.mark.parametrize(("name", "grids"), [("two_contexts", [0, 1]), ("idle", [0, 0])])
def test_contexts(dump, name, grids):
    found = page("contexts", dump(name))
    assert sorted(row["# Grids"] for row in found["rows"]) == grids
    assert [row["# Modules"] for row in found["rows"]] == [10, 10]
    assert "setting" in found["unavailable"]["SW Preemption"]


@pytest.mark.parametrize("name", ["grids", "blocks", "warps", "lanes"])
def test_no_running_kernel(dump, name):
    output = cudainfo(name, "--core", dump("idle"))
    assert (output.status, output.out) == (0, "0 of 0 rows\n")
    assert output.err.startswith("No kernel is running")
    assert output.err.count("\n") == 1 + (name == "grids")


@pytest.mark.parametrize(("name", "level"), [("illegal", "Full"), ("illegal_opt", "Lines"), ("illegal_bare", "None")])
def test_debug_info(dump, name, level):
    (grid,) = rows("grids", dump(name))
    (module,) = rows("modules", dump(name), "--filter", f"CUmodule == {grid['CUmodule']:#x}")
    assert (module["Debug Info"], module["Architecture"], module["Dynamic Parallelism"]) == (level, "sm_90", False)


def test_functions(dump):
    found = rows("functions", dump("breakpoint"), "--filter", 'Name in ("diverge", "odd_path")')
    assert tally(found, "Mangled Name", "Is Kernel", "Shared Memory") == {
        ("_Z7divergePii", True, 400): 1,
        ("_Z8odd_pathi", False, None): 1,
    }
    unused = page("functions", dump("illegal_opt"), "--filter", 'Name == "failed_assert"')
    assert "not loaded" in unused["unavailable"]["Address"]


@pytest.mark.parametrize(("name", "kernel", "count"), [("occupancy1", "heavy", 80), ("occupancy0", "light", 6)])
def test_registers_are_the_runtimes_figure(dump, name, kernel, count):
    assert rows("functions", dump(name), "--filter", f'Name == "{kernel}"')[0]["Registers"] == count


def test_framework_names(dump):
    (grid,) = rows("grids", dump("embedding"))
    assert grid["Name"] == "at::native::vectorized_gather_kernel"
    assert "vectorized_gather_kernel<16, long>(" in grid["Full Name"]


def test_sms_and_devices(dump):
    found = rows("sms", dump("recurse"))
    assert tally(found, "Status") == {"Idle": 131, "Exception": 1}
    assert "exceeds stack memory limit" in found[124]["Exception Detail"]
    assert tally(rows("devices", dump("hang_full")), "# SMs", "# Active SMs", "# Warps") == {(132, 132, 8448): 1}
