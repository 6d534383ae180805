"""Real programs, stopped in the real cuda-gdb on a real GPU."""

import subprocess
import time

import pytest
from live import AT_ODD_PATH, DEBUG, OPTIMISED, WARPS, build, until_hung
from support import PAGE_COMMANDS, all_pages, debug, pages_of, tally, without

pytestmark = pytest.mark.gpu


def pages_and_gcore(program, stop, folder):
    """The live pages at a stop, once they are seen to equal those of a gcore of the same stop."""
    core = folder / "core"
    dumping = (f"gcore --no-cpu --cuda-core-file {core}", f"cudainfo record save {core}")
    outputs = debug(*stop, *PAGE_COMMANDS, *dumping, start=[program])
    live, dumped = pages_of(outputs[len(stop) : -2]), all_pages(core)
    # A live stop and a dump start at different warps, so the lanes page is compared on its own.
    for name in live.keys() - {"lanes"}:
        assert without(live[name], "Current", "SW Preemption") == without(dumped[name], "Current", "SW Preemption")
    return live


@pytest.mark.parametrize("flags", [DEBUG, OPTIMISED])
def test_diverge_at_a_breakpoint(tmp_path, flags):
    live = pages_and_gcore(build("diverge", flags), AT_ODD_PATH, tmp_path)
    assert tally(live["warps"], "Status", "Waiting On", "Wait Line") == {
        ("Breakpoint", None, None): 40,
        ("Barrier", "block barrier 0", 16): 120,
    }
    assert tally(live["lanes"], "Status") == {"Breakpoint": 14, "Inactive": 14, "Exited": 4}
    assert tally(live["grids"], "Name", "# Blocks", "# Warps") == {("diverge", 40, 160): 1}


def test_every_lane_equals_a_gcore(tmp_path):
    every_lane = "cudainfo lanes --all --format json"
    core = tmp_path / "core"
    commands = (every_lane, f"gcore --no-cpu --cuda-core-file {core}", f"{every_lane} --core {core}")
    live, _, dumped = debug(*AT_ODD_PATH, *commands, start=[build("diverge", DEBUG)])[-3:]
    assert len(live.rows) == 5120
    assert without(live.rows, "Current") == without(dumped.rows, "Current")


def test_the_main_job():
    filters = ("""'Status=="Breakpoint" && FlatBlockIdx > 30'""", """$("Active Mask")==0xffffffff""")
    outputs = debug(*AT_ODD_PATH, *(f"cudainfo warps --filter {f}" for f in filters), start=[build("diverge", DEBUG)])
    assert [output.out.splitlines()[-1] for output in outputs[-2:]] == ["9 of 160 rows", "80 of 160 rows"]


def test_the_api_reads_each_stop_of_a_live_program():
    count = """python rows = gpu.page("warps", filter='Status == "Breakpoint"'); print(len(rows), rows.total)"""
    steps = ("python import cudainfo; gpu = cudainfo.current()", count, 'python print(gpu.summary()["state"])')
    outputs = debug(*AT_ODD_PATH, *steps, "delete", "break exit", "continue", count, start=[build("diverge", DEBUG)])
    assert [outputs[at].out.strip() for at in (-6, -5, -1)] == ["40 160", "running", "0 0"]


@pytest.mark.parametrize(("flags", "blocks", "threads"), [(DEBUG, 4, 128), (OPTIMISED, 64, 1024)])
def test_hang(tmp_path, flags, blocks, threads):
    live = pages_and_gcore(build("hang", flags), until_hung(tmp_path, f"{blocks} {threads}"), tmp_path)
    assert tally(live["warps"], "Status", "Wait Line") == {
        ("Barrier", 9): blocks * (threads // 32 - 1),
        ("Active", None): blocks,
    }
    assert {row["Warp Index"] for row in live["warps"] if row["Status"] == "Active"} == {2}


@pytest.mark.parametrize(
    ("name", "flags", "arguments", "expected"),
    [
        ("odd_ends", DEBUG, "syncwarp", {("half_warp", "warp", 10): 4}),
        ("nested", DEBUG + " -rdc=true", "", {("parent", None, None): 1, ("child", None, None): 6}),
        (
            "cluster",
            DEBUG,
            "hang",
            {("short_one_arrival", "mbarrier", 13): 3, ("short_one_arrival", "cluster barrier", 14): 3},
        ),
    ],
)
def test_other_hangs(tmp_path, name, flags, arguments, expected):
    live = pages_and_gcore(build(name, flags), until_hung(tmp_path, arguments), tmp_path)
    assert tally(live["warps"], "Kernel", "Waiting On", "Wait Line") == expected


@pytest.mark.parametrize("flags", [DEBUG, OPTIMISED])
def test_barriers_read_from_live_registers_and_stacks(tmp_path, flags):
    waits = tally(
        pages_and_gcore(build("waits", flags), until_hung(tmp_path), tmp_path)["warps"], "Kernel", "Waiting On"
    )
    assert waits["by_register", "block barrier 5"] == waits["grouped", "block barrier 0"] == 3
    assert waits["released", None] == 32


@pytest.mark.parametrize(
    ("name", "flags", "mode", "expected"),
    [
        ("faults", DEBUG, "illegal", ("Exception", "Warp Illegal Address", 9)),
        ("faults", DEBUG, "assert", ("Assert", "Warp Assert", 25)),
        ("odd_ends", OPTIMISED, "trap", ("Exception", "Trap", 4)),
    ],
)
def test_faults(name, flags, mode, expected):
    found = debug(f"run {mode}", f"{WARPS} --filter Current", start=[build(name, flags)])[-1].rows
    assert tally(found, "Status", "Exception", "Error Line") == {expected: 1}


def test_a_breakpoint_or_step_just_past_a_trap_that_was_not_taken_is_no_trap():
    # The stack check at the start of `deep` branches round a trap.
    steps = [command for _ in range(7) for command in ("stepi", f"{WARPS} --filter Current", "x/i $pc-16")]
    start = ("set breakpoint pending on", "break recursing", "run recurse", "delete", "break *_Z4deepiPi", "continue")
    outputs = debug(*start, "delete", *steps, start=[build("odd_ends", DEBUG)])[len(start) + 1 :]
    assert any("BPT.TRAP" in output.out for output in outputs[2::3])
    assert {output.rows[0]["Exception"] for output in outputs[1::3]} == {None}


def test_pages_follow_the_program_from_before_its_start_to_after_its_end():
    commands = {
        "unstarted": WARPS,
        "start": "start",
        "no context": "cudainfo contexts --format json",
        "break": "break 22",
        "continue": "continue",
        **{f"host {command}": command for command in PAGE_COMMANDS},
        "break in kernel": "break odd_path",
        "to kernel": "continue",
        "loaded": 'cudainfo functions --format json --filter Name=="diverge"',
        "before": f"{WARPS} --filter Current",
        "step": "next",
        "after": f"{WARPS} --filter Current",
        "delete": "delete",
        "finish": "continue",
        "ended": WARPS,
        "break again": "break odd_path",
        "again": "run",
        "restarted": WARPS,
    }
    seen = dict(zip(commands, debug(*commands.values(), start=[build("diverge", DEBUG)]), strict=True))
    assert "No program is being debugged" in seen["unstarted"].err
    assert "no CUDA context" in seen["no context"].err
    host = pages_of([seen[f"host {command}"] for command in PAGE_COMMANDS])
    assert (len(host["contexts"]), host["contexts"][0]["# Grids"], host["warps"]) == (1, 0, [])
    assert host["modules"]
    assert host["functions"]
    assert seen["loaded"].rows[0]["Address"]
    assert seen["before"].rows[0]["Line"] == 4 != seen["after"].rows[0]["Line"]
    assert "No program is being debugged" in seen["ended"].err
    assert seen["after"].json["total"] == seen["restarted"].json["total"] == 160


def test_a_write_drops_the_snapshot(tmp_path):
    barrier = 'cudainfo warps --format json --filter Kernel=="by_register" && Current'
    focus = """cudainfo focus --filter Kernel=="by_register" && WarpIndex==0"""
    overwrite = "python [gdb.execute(f'set $R{n}=7') for n in range(2, 8) if int(gdb.parse_and_eval(f'$R{n}')) == 5]"
    before, _, after = debug(*until_hung(tmp_path), focus, barrier, overwrite, barrier, start=[build("waits", DEBUG)])[
        -3:
    ]
    assert [output.rows[0]["Waiting On"] for output in (before, after)] == ["block barrier 5", "block barrier 7"]


def test_focus_moves_refuses_and_survives_pages():
    where = "print blockIdx.y * 8000 + blockIdx.x * 1000 + threadIdx.x"
    commands = (
        "cudainfo focus --block 0,1,0 --thread 1,0,0",
        "print v",
        "cudainfo focus --thread 8",
        where,
        "up",
        "cudainfo lanes --all --limit 1",
        WARPS,
        "python print(gdb.selected_frame().level())",
        where,
        "thread 1",
        WARPS,
        "python print(gdb.cuda.get_focus_physical())",
        "cudainfo lanes",
        "cudainfo focus --filter FlatBlockIdx == 39 && WarpIndex == 3",
        where,
    )
    seen = debug(*AT_ODD_PATH, *commands, start=[build("diverge", DEBUG)])[len(AT_ODD_PATH) :]
    assert [seen[i].out.split()[-1] for i in (1, 3, 7, 8, 11, 14)] == ["8001", "8001", "1", "8001", "None", "39096"]
    assert "Exited" in seen[2].err
    assert "host thread" in seen[12].err


def test_while_running_in_the_background(tmp_path):
    commands = (
        "continue &",
        *(f"cudainfo {name} --format json" for name in ("contexts", "modules", "functions", "warps")),
    )
    *known, warps = debug(*until_hung(tmp_path, "4 128"), *commands, start=[build("hang", DEBUG)])[-4:]
    for output in known:
        assert output.rows
        assert "last known state" in output.err
    assert "running" in known[0].json["unavailable"]["# Grids"]
    assert "interrupt" in warps.err


def test_attached():
    with subprocess.Popen([build("hang", DEBUG), "4", "128"], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            time.sleep(0.5)
            found = debug(f"attach {process.pid}", WARPS, "kill")[1].rows
        finally:
            process.kill()
    assert tally(found, "Status") == {"Barrier": 12, "Active": 4}


def test_two_contexts(tmp_path):
    live = pages_and_gcore(build("contexts", OPTIMISED + " -lcuda"), until_hung(tmp_path, "busy"), tmp_path)
    assert len(live["contexts"]) == 2
    assert sum(row["# Grids"] for row in live["contexts"]) == len(live["grids"]) > 0


def test_after_cuinit_and_before_any_context():
    outputs = debug("break 11", "run idle", *PAGE_COMMANDS, start=[build("contexts", DEBUG + " -lcuda")])[2:]
    assert "no CUDA context" in outputs[2].err
    assert pages_of(outputs)["warps"] == []


def test_stepping_onto_a_trap():
    steps = ("stepi", f"{WARPS} --filter Current", "x/i $pc-16")
    start = (
        "set breakpoint pending on",
        "break trapping",
        "run trap",
        "delete",
        "break *_Z8trappingPi+0x90",
        "continue",
    )
    outputs = debug(*start, "delete", f"{WARPS} --filter Current", *steps, start=[build("odd_ends", OPTIMISED)])
    before, _, after, instruction = outputs[-4:]
    assert "BPT.TRAP" in instruction.out
    assert [output.rows[0]["Status"] for output in (before, after)] == ["Breakpoint", "Exception"], outputs[-3]
