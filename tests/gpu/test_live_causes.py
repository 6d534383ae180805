"""Causes, arguments, registers and instructions, with the real driver."""

import json
import re
import shlex
import subprocess
import sys

import pytest
from live import DEBUG, OPTIMISED, Terminal, build, run_until_dumped, session
from support import ROOT, cudainfo, without

from cudainfo.cubin.tensor_maps import tensor_map

pytestmark = pytest.mark.gpu


@pytest.fixture
def crash(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    def first_fault(mode, flags=OPTIMISED, program="causes"):
        run = [sys.executable, "-m", "cudainfo", "run", "--output", tmp_path / mode, "--format", "json", "--"]
        printed = run_until_dumped([*run, build(program, flags), mode]).stdout
        return json.loads(printed.splitlines()[-1])["faults"][0] | {"printed": printed.splitlines()[:-1]}

    return first_fault


@pytest.mark.parametrize(
    ("mode", "cause"),
    [("bounds", "out_of_bounds"), ("host", "host_pointer"), ("null", "null_pointer"), ("freed", "freed")],
)
def test_the_cause_is_proved(crash, mode, cause):
    fault = crash(mode)
    assert (fault["cause"], fault["cause_assumption"]) == (cause, None), fault


@pytest.mark.parametrize("flags", [DEBUG, "-O3"])
def test_of_several_asserts_of_one_length_the_failed_one_is_named(crash, flags):
    found = [crash(f"assert{at}", flags)["assertion"] for at in range(3)]
    assert [(each["text"], each["line"]) for each in found] == [("a < n", 19), ("b < n", 20), ("c < n", 21)]


@pytest.mark.parametrize(("flags", "name"), [(OPTIMISED, None), (DEBUG, "state.data")])
def test_a_null_member_with_a_large_index(crash, flags, name):
    cause = crash("null", flags, "more_causes")["cause_details"]
    assert (cause["kind"], cause["assumptions"]) == ("null_pointer", []), cause
    assert (cause["argument"]["member_offset"], cause["argument"]["name"]) == (8, name)


def test_an_integer_and_its_padding_are_no_pointer(crash, tmp_path):
    assert crash("padding", program="more_causes")["cause"] == "out_of_bounds"
    found = cudainfo("arguments", "--core", next(tmp_path.glob("padding/*.nvcudmp")), "--format", "json").rows
    assert (found[0]["Value"], [row["Offset"] for row in found if row["Points To"]]) == (32, [8])


def test_an_overrun_of_the_hosts_memory_is_judged_by_what_the_gpu_may_use(crash):
    fault = crash("pageable", program="more_causes")
    expected = "out_of_bounds" if "pageable 1" in fault["printed"] else "host_pointer"
    assert (fault["cause"], fault["cause_assumption"]) == (expected, None), fault


def test_an_overrun_into_the_shared_window_with_no_known_base(crash):
    cause = crash("window", program="more_causes")["cause_details"]
    assert (cause["kind"], cause["place"], cause["argument"]) == ("out_of_bounds", "shared", None), cause


def test_all_threads_that_are_at_an_assert_are_counted(crash):
    failed = crash("asserts", program="more_causes")["failed"]
    assert failed["marked"] < failed["threads"] <= 64 * 256 - failed["undecided"], failed


@pytest.mark.parametrize("flags", [OPTIMISED, DEBUG, "-O3"])
def test_a_grids_barrier_in_a_launch_that_is_not_cooperative(crash, flags):
    fault = crash("grid", flags, "more_causes")
    assert (fault["cause"], fault["cause_assumption"]) == ("not_cooperative", None), fault
    assert (fault["line"], bool(fault["launched_from"])) == (None if flags == "-O3" else 23, True), fault


def test_tensor_maps_are_read_as_the_driver_writes_them():
    lines = subprocess.run([build("causes", OPTIMISED), "maps"], capture_output=True, text=True).stdout.splitlines()
    rows = [line.split() for line in lines]
    assert len(rows) == 13
    assert [tensor_map(bytes.fromhex(data)) for *_, data in rows] == [
        (base, size, (64, 3, 5, 7, 9)[:rank], (512, 1536, 7680, 53760)[: rank - 1], (16, 1, 1, 1, 1)[:rank])
        for base, size, rank in (map(int, row[:3]) for row in rows)
    ], lines


@pytest.mark.parametrize("flags", [DEBUG, OPTIMISED])
def test_a_live_fault_and_its_pages_equal_its_dumps(tmp_path, flags):
    core, names = tmp_path / "core", ("summary", "arguments", "registers", "disassemble")
    seen = session(
        build("causes", flags),
        "auto",
        ("run", "run bounds"),
        *((name, f"cudainfo {name} --format json") for name in names),
        f"gcore --no-cpu --cuda-core-file {core}",
        f"cudainfo record save {core}",
    )
    fault, address = seen["summary"].json["faults"][0], int(re.search(r"address (\d+)", seen["run"].out)[1])
    assert (fault["cause"], fault["threads"], fault["addresses"]) == ("out_of_bounds", [[37, 0, 0]], [address]), fault
    rows = seen["arguments"].rows
    assert [row["Points To"] for row in rows if row["Points To"]] == ["4,096-byte allocation", "variable table"]
    assert flags != DEBUG or [(row["Name"], row["Value"]) for row in rows[:2]] == [("job.count", 3), ("job.scale", 0.7)]
    for name in names[1:]:
        dumped = cudainfo(name, "--core", core, "--format", "json").rows
        shared = dumped[0].keys() & seen[name].rows[0].keys()
        assert name != "registers" or {"R1", "P0", "UR4", "UP0"} <= shared
        live, dumped = ([{key: row[key] for key in shared} for row in rows] for rows in (seen[name].rows, dumped))
        assert without(live, "Current") == without(dumped, "Current")


def test_the_new_pages_in_a_live_view():
    with Terminal(build("causes", OPTIMISED)) as terminal:
        terminal.type("run bounds")
        for page, shown in (("arguments", "variable table"), ("registers", "R1"), ("disassemble", "fault")):
            assert shown in terminal.look(f"cudainfo tui {page}\r", shown, "q Quit")
            terminal.press("q")


def test_the_sanitizer_command_finds_the_access(crash, monkeypatch):
    monkeypatch.setenv("CUDAINFO_NVDISASM", "/absent")
    command = shlex.split(crash("bounds")["sanitizer"])
    printed = subprocess.run([*command[:-1], build("causes", OPTIMISED), "bounds"], capture_output=True, text=True)
    assert "by thread (37,0,0)" in printed.stdout
