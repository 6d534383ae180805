"""The real cuda-gdb, with parts of its Python taken away as a newer version might."""

import shutil
from functools import cache

import pytest
from support import PAGE_COMMANDS, ROOT, cuda_gdb, debug

from cudainfo.pages import STATE_PAGES as PAGES

OCCUPANCY = {"Theoretical Occupancy", "Occupancy Limiter", "Max Blocks per SM"}
OCCUPANCY |= {"Allocated Registers", "Allocated Shared Memory"}


def without(names, *commands, version=None):
    removal = f"python for name in {names.split()}: remove(name)"
    return debug(f"source {ROOT}/tests/helpers/without.py", removal, *commands, debugger=cuda_gdb(version))[2:]


@cache
def pages_without(names, path, version=None):
    outputs = without(names, f"target cudacore {path}", *PAGE_COMMANDS, "cudainfo focus --block 3", version=version)
    return dict(zip((*PAGES, "focus"), outputs[1:], strict=True))


@pytest.mark.parametrize(
    ("names", "sample", "lost"),
    [
        ("cuda.Warp.errorpc", "misaligned", {"Error PC", "Error File", "Error Line"}),
        (
            "cuda.Warp.is_broken",
            "cluster_hang",
            {"Status", "Lanes", "Broken", "User Function", "User File", "User Line"},
        ),
        ("cuda.Warp.cluster_dim", "cluster_hang", {"clusterDim", "clusterIdx"}),
        ("cuda.Warp.cluster_dim cuda.Warp.cluster_idx", "cluster_hang", {"clusterDim", "clusterIdx"}),
        ("cuda.Warp.registers_allocated", "misaligned", OCCUPANCY),
        ("cuda.Warp.read_shared_memory cuda.Lane.exception cuda.read_global_memory", "cluster_hang", set()),
        ("cuda.Sm.exception cuda.Sm.errorpc cuda.Device.has_exception", "misaligned", set()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_only_its_columns_are_lost_and_no_cell_is_wrong(dump, names, sample, lost):
    whole, reduced = (pages_without(each, dump(sample)) for each in ("", names))
    changed = set()
    for page in PAGES:
        assert any(f"no gdb.{names.split()[0]}," in note for note in reduced[page].json["notes"])
        for before, after in zip(whole[page].rows, reduced[page].rows, strict=True):
            for column in (column for column in before if before[column] != after[column]):
                assert after[column] is None
                assert column in reduced[page].json["unavailable"]
                changed.add(column)
    assert changed == lost


@pytest.mark.parametrize("version", ["12.9", "13.1"])
@pytest.mark.parametrize("sample", ["assert", "cluster_hang"])
def test_what_has_a_stand_in_costs_nothing(dump, sample, version):
    names = "cuda.get_focus_physical cuda.set_focus_physical cuda.lane cuda.Warp.cluster_idx"
    whole, reduced = (pages_without(each, dump(sample), version) for each in ("", names))
    assert [reduced[page].rows for page in PAGES] == [whole[page].rows for page in PAGES]
    assert reduced["focus"] == whole["focus"]
    assert "block (3,0,0)" in whole["focus"].out


def test_without_warps_the_other_pages_stay(dump):
    whole, reduced = (pages_without(each, dump("misaligned")) for each in ("", "cuda.Lane.pc"))
    for page in ("sms", "grids", "blocks", "warps", "lanes", "focus"):
        assert (reduced[page].out, reduced[page].err.count("\n")) == ("", 1)
        assert reduced[page].err.startswith("This cuda-gdb has no gdb.cuda.Lane.pc; ")
    # The kernel that runs can no longer be put first.
    for page in ("modules", "functions"):
        assert sorted(reduced[page].rows, key=repr) == sorted(whole[page].rows, key=repr)
    assert "Lane.pc" in reduced["devices"].json["unavailable"]["# Warps"]


def test_without_its_tables_dumps_can_still_be_read(dump):
    _, live, direct = without(
        "execute_mi", f"target cudacore {dump('trap')}", "cudainfo warps", f"cudainfo warps --core {dump('trap')}"
    )
    assert live.err.startswith("This cuda-gdb has no gdb.execute_mi; ")
    assert direct.out.endswith("12 of 12 rows\n")


def without_column(table, column, path, *commands):
    removal = f"python remove_column({table!r}, {column!r})"
    return debug(f"source {ROOT}/tests/helpers/without.py", removal, f"target cudacore {path}", *commands)[3:]


@pytest.mark.parametrize(
    ("table", "column"),
    [
        *(("kernels", column) for column in ("parent", "kernel", "invocation")),
        *(("devices", column) for column in ("name", "description", "sm_type", "pci_bus", "num_sms", "num_warps")),
        ("contexts", "device"),
    ],
)
def test_a_column_that_has_a_stand_in_costs_nothing(dump, table, column):
    *pages, summary = without_column(table, column, dump("nested"), *PAGE_COMMANDS, "cudainfo summary")
    whole = pages_without("", dump("nested"))
    assert [page.json for page in pages] == [whole[page].json for page in PAGES]
    assert "child" in summary.out


def test_without_the_parent_column_or_a_file_only_a_childs_parent_is_unknown(dump, tmp_path):
    path = shutil.copy(dump("nested"), tmp_path)
    _, child, parent = without_column(
        "kernels",
        "parent",
        path,
        f"shell rm {path}",
        *(f"cudainfo grids --format json --filter 'GridID {sign} 0'" for sign in "<>"),
    )
    assert (child.rows[0]["Parent Grid ID"], parent.rows[0]["Parent Grid ID"]) == (None, None)
    assert "from 13.4 on" in child.json["unavailable"]["Parent Grid ID"]
    assert "Parent Grid ID" not in parent.json["unavailable"]


def test_without_the_status_column_a_note_says_so(dump):
    (grids,) = without_column("kernels", "status", dump("trap"), "cudainfo grids --format json")
    assert grids.rows[0]["Status"] == "Undetermined"
    assert any("no column status" in note for note in grids.json["notes"])


@pytest.mark.parametrize("column", ["lane", "thread_state"])
def test_without_a_column_of_barriers_lanes_are_judged_by_their_code(dump, column):
    command = "cudainfo warps --format json"
    (reduced,) = without_column("barriers", column, dump("rank2"), command)
    assert reduced.rows == pages_without("", dump("rank2"), "12.9")["warps"].rows


@pytest.mark.parametrize("column", ["device", "grid", "gridDim", "blockDim"])
def test_a_column_that_nothing_can_replace_is_named(dump, column):
    grids, modules = without_column("kernels", column, dump("trap"), "cudainfo grids", "cudainfo modules")
    assert grids.err.startswith(f"This cuda-gdb has no column {column} in `info cuda kernels`; ")
    assert "odd_ends.cu" in modules.out


@pytest.mark.parametrize("name", ["cuda.CuDim3.x", "Value.fetch_lazy", "TYPE_CODE_RVALUE_REF"])
def test_a_part_that_is_not_listed_is_named_too(dump, name):
    _, watch, modules = without(
        name, f"target cudacore {dump('assert')}", "cudainfo watch threadIdx", "cudainfo modules"
    )
    assert watch.err.startswith("This cuda-gdb has no ")
    assert f"{name}; " in watch.err
    assert "faults.cu" in modules.out


def test_freezing_is_refused_before_anything_is_held():
    (refused,) = without("cuda.Lane.logical", "cudainfo freeze --all")
    assert refused.err.startswith("This cuda-gdb has no gdb.cuda.Lane.logical; ")
