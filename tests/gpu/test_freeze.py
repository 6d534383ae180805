"""Freezing on a real GPU. What ran is judged by the program's memory."""

import re
import subprocess

import pytest
from live import (
    AT_ODD_PATH,
    DEBUG,
    ENGINES,
    OPTIMISED,
    WARPS,
    Terminal,
    build,
    cells,
    focus_of,
    seconds,
    session,
    stopped_at,
    timed,
)
from support import LOADER, cuda_gdb, tally

pytestmark = pytest.mark.gpu
both_engines = pytest.mark.parametrize("engine", ENGINES)

LIST = "cudainfo freeze --list --format json"
FOCUS_FIRST = "cudainfo focus --block 0 --warp 0"
IN_CLIMB = stopped_at("ladder.cu:5", "2 64")


def never_strayed(seen):
    return not any("WARNING" in output.err for output in seen.values())


def test_two_million_rounds_with_three_warps_frozen():
    seen = session(
        build("counters", DEBUG),
        "auto",
        *stopped_at("count", "2 128 2000000", "cells"),
        "cudainfo freeze --block 0 --warp 1-3",
        "break 9",
        ("run", timed("cudainfo continue")),
        ("cells", cells(8)),
        ("warps", WARPS),
        "cudainfo thaw --all",
        "delete",
        "break counters.cu:18",
        ("end", "continue"),
        ("result", cells(8)),
    )
    print("MEASURED two million rounds:", seconds(seen["run"]))
    assert "CUDA thread hit Breakpoint 2, count<<<" in seen["run"].out
    assert seen["cells"].json == [2000000, 0, 0, 0, *[2000000] * 4]
    assert tally(seen["warps"].rows, "Frozen", "Line") == {(False, 9): 5, (True, 5): 3}
    assert {row["Status"] for row in seen["warps"].rows if not row["Frozen"]} == {"Breakpoint"}
    assert seen["result"].json == [-1] * 8
    assert seconds(seen["run"]) < 2


def test_a_full_gpu_is_brought_to_one_line():
    seen = session(
        build("counters", DEBUG),
        "auto",
        *stopped_at("count", "264 1024 1000", "cells"),
        "cudainfo freeze --block 0 --warp 1",
        ("run", timed("cudainfo until 9")),
        ("cells", cells(8448)),
        ("lines", f"{WARPS} --group-by Frozen,Line"),
        ("devices", "info cuda devices"),
        ("kernel", "info cuda kernels"),
        ("switch", "cuda block 77"),
        "cudainfo thaw --all",
        ("native", "stepi"),
        timeout=60,
    )
    print("MEASURED full GPU:", seconds(seen["run"]))
    assert seen["cells"].json == [1000, 0, *[1000] * 8446]
    assert [tuple(row.values()) for row in seen["lines"].rows] == [(False, 9, 8447), (True, 5, 1)]
    assert "Running for" in seen["run"].err
    assert ["f" * 32 in seen[name].out for name in ("devices", "kernel")] == [True, True]
    assert "block (77,0,0)" in seen["switch"].out
    assert "__syncthreads" in seen["native"].out
    assert never_strayed(seen)


EVERY, BLOCK, WARP = [0, 1, 2, 3], [0, 1], [0]
RUNS = {"continue": 3, "until 6": 2, "finish": 3}
STEPS = {"next": 2, "step": 2, "stepi 6": 2}


@both_engines
@pytest.mark.parametrize(
    ("mode", "running", "stepping"),
    [
        ("native", EVERY, WARP),
        ("resume-all", EVERY, EVERY),
        ("resume-block", BLOCK, BLOCK),
        ("resume-warp", WARP, WARP),
        ("step-block", EVERY, BLOCK),
        ("step-warp", EVERY, WARP),
    ],
)
def test_each_mode_with_each_command(engine, mode, running, stepping):
    """Three blocks of two warps, of which the last block is frozen."""
    steps = []
    for command in (*RUNS, *STEPS):
        steps += [*stopped_at("ladder.cu:5", "3 64"), FOCUS_FIRST, "cudainfo freeze --block 2"]
        steps += [f"cudainfo freeze-mode {mode}", *["break ladder.cu:7"] * (command == "continue")]
        steps += [(f"ran {command}", f"cudainfo {command}"), (command, cells(6)), "delete"]
    seen = session(build("ladder", DEBUG), engine, *steps)
    for commands, movers in ((RUNS, running), (STEPS, stepping)):
        for command, value in commands.items():
            assert seen[command].json == [value if warp in movers else 1 for warp in range(6)], command
    assert never_strayed(seen)


@both_engines
@pytest.mark.parametrize(
    ("mode", "command", "expected"),
    [("resume-warp", "c", [4, 1, 1, 1]), ("step-block", "n", [2, 2, 1, 1]), ("resume-all", "s", [2, 2, 2, 2])],
)
def test_a_mode_alone_guards_gdbs_own_commands(engine, mode, command, expected):
    steps = (FOCUS_FIRST, f"cudainfo freeze-mode {mode}", "break ladder.cu:13", command, ("cells", cells(4)))
    assert session(build("ladder", DEBUG), engine, *IN_CLIMB, *steps)["cells"].json == expected


@both_engines
def test_gdbs_own_commands_are_carried_out_or_refused(engine, tmp_path):
    hooks = tmp_path / "hooks.gdb"
    hooks.write_text("define hook-next\necho before next\\n\nend\ndefine hookpost-next\necho after next\\n\nend\n")
    late = tmp_path / "late.gdb"
    late.write_text("define hook-continue\necho before continue\\n\nend\n")
    refused = ("until", "advance 13", "signal 0", "jump 13", "detach")
    seen = session(
        build("ladder", DEBUG),
        engine,
        f"source {hooks}",
        *IN_CLIMB,
        FOCUS_FIRST,
        ("freeze", "cudainfo freeze --filter WarpIndex == 1"),
        *((command, command) for command in refused),
        ("unmoved", cells(4)),
        ("next", "next"),
        "nexti",
        "stepi",
        ("stepped", cells(4)),
        "finish",
        ("finished", cells(4)),
        f"source {late}",
        ("c", "c"),
        ("stuck", cells(4)),
    )
    assert "IDE" in seen["freeze"].err
    for command in refused:
        assert "would move held warps" in seen[command].err
    assert seen["unmoved"].json == [1, 1, 1, 1]
    assert re.search(r"before next\n6\s.*\nafter next", seen["next"].out)
    assert seen["stepped"].json == [2, 1, 1, 1]
    assert seen["finished"].json == [3, 1, 3, 1]
    assert "before continue" in seen["c"].out
    assert "In each of 2 blocks, 1 warp waits at the barrier of ladder.cu:14 for frozen warp 1." in seen["c"].out
    assert seen["stuck"].json == [5, 1, 5, 1]


def test_the_set_and_the_mode_are_independent_and_end_with_the_run():
    seen = session(
        build("ladder", DEBUG),
        "auto",
        *stopped_at("ladder.cu:5", "1 128"),
        "cudainfo freeze --warp 1,2,3",
        "cudainfo freeze-mode resume-warp",
        "cudainfo freeze-mode resume-all",
        ("kept", LIST),
        "cudainfo thaw --thread 70",
        ("fewer", LIST),
        *stopped_at("ladder.cu:5", "1 128"),
        ("restarted", LIST),
        ("mode", "cudainfo freeze-mode"),
        ("end", "continue"),
    )
    assert [[row["Warp Index"] for row in seen[name].rows] for name in ("kept", "fewer")] == [[1, 2, 3], [1, 3]]
    assert seen["restarted"].rows == []
    assert "Mode native" in seen["mode"].out
    assert "exited normally" in seen["end"].out
    assert "cudainfo" not in seen["end"].err


def test_an_ides_button_cannot_be_guarded_and_is_reported():
    typed = (*IN_CLIMB, "cudainfo freeze --block 1 --warp 1", "break ladder.cu:15", "-exec-continue", "kill")
    command = ["timeout", "-s", "KILL", "40", cuda_gdb(), "-nx", "-i=mi", "-x", LOADER, build("ladder", DEBUG)]
    said = subprocess.run(command, input="\n".join((*typed, "")), capture_output=True, text=True).stdout
    assert "resumed in a way that cudainfo cannot guard" in said, said[-3000:]
    assert "1 HELD warp MOVED" in said, said[-3000:]


@both_engines
def test_stepping_over_a_barrier_brings_thawed_siblings_only(engine):
    seen = session(
        build("ladder", DEBUG),
        engine,
        *stopped_at("ladder.cu:5", "2 96"),
        FOCUS_FIRST,
        "cudainfo freeze --block 1",
        "cudainfo freeze --warp 2",
        "cudainfo freeze-mode resume-warp",
        "cudainfo finish",
        "cudainfo until 14",
        "cudainfo freeze-mode native",
        ("stuck", "cudainfo next"),
        ("behind", cells(6)),
        "cudainfo thaw --warp 2",
        ("over", "cudainfo next"),
        ("through", cells(6)),
    )
    assert "2 warps wait at the barrier of ladder.cu:14 for frozen warp 2 of block (0,0,0)" in seen["stuck"].out
    assert seen["behind"].json == [5, 5, 1, 1, 1, 1]
    assert seen["through"].json[1:] == [5, 5, 1, 1, 1]
    assert "wait" not in seen["over"].out
    assert never_strayed(seen)


@both_engines
def test_steps_stop_where_cuda_gdbs_do(engine):
    commands = ("next", "next", "next", "next", "step", "step", "next", "finish", "next")
    start = (*stopped_at("diverge", pointer=None), "cudainfo focus --block 0 --thread 1")
    steps = [
        step for n, command in enumerate(commands) for step in ((n, command), (f"pc {n}", "print/x (long)$pc & 0xfff"))
    ]
    native = session(build("diverge", DEBUG), engine, *start, *steps)
    held = session(build("diverge", DEBUG), engine, *start, "cudainfo freeze-mode resume-warp", *steps)

    def shown(output):
        return [re.sub(r"0x\w{8,}", "", line) for line in output.out.splitlines() if not line.startswith("Run till")]

    assert all(" = 0x" in native[f"pc {n}"].out for n in range(len(commands)))
    assert {name: shown(output) for name, output in held.items()} == {name: shown(out) for name, out in native.items()}


def test_the_stand_off_in_diverge_comes_back_explained():
    steps = ("delete", FOCUS_FIRST, "cudainfo freeze", ("run", timed("cudainfo continue")), ("warps", WARPS))
    end = ("cudainfo thaw --all", ("end", "continue"))
    seen = session(build("diverge", DEBUG), "auto", *AT_ODD_PATH, *steps, *end)
    print("MEASURED stand-off:", seconds(seen["run"]))
    assert "3 warps wait at the barrier of diverge.cu:16 for frozen warp 0 of block (0,0,0)." in seen["run"].out
    assert tally([row for row in seen["warps"].rows if row["FlatBlockIdx"]], "Line") == {18: 156}
    assert "no error" in seen["end"].out
    assert seconds(seen["run"]) < 5


@both_engines
def test_the_stand_off_within_one_block(engine):
    steps = (FOCUS_FIRST, "cudainfo freeze", "cudainfo freeze-mode resume-block", ("run", "continue"))
    seen = session(build("diverge", DEBUG), engine, *AT_ODD_PATH, *steps)
    assert "3 warps wait at the barrier of diverge.cu:16 for frozen warp 0 of block (0,0,0)." in seen["run"].out


@pytest.mark.parametrize(("engine", "flags"), [("auto", DEBUG), ("auto", OPTIMISED), ("stepping", OPTIMISED)])
def test_the_polling_loop_in_hang_comes_back_explained(engine, flags):
    steps = ("cudainfo freeze --block 0 --warp 0", ("run", timed("cudainfo continue")), ("warps", WARPS))
    seen = session(build("hang", flags), engine, *stopped_at("hang.cu:6", "4 128", pointer=None), *steps)
    print("MEASURED polling loop:", engine, flags, seconds(seen["run"]))
    assert "4 warps wait in the loop at hang.cu:7" in seen["run"].out
    assert "3 blocks, 3 warps wait at the barrier of hang.cu:9 for warp 2, in the loop at hang.cu:7." in seen["run"].out
    assert focus_of(seen["warps"])[1:] == (2, 7)
    assert engine == "stepping" or seconds(seen["run"]) < 5


@pytest.mark.parametrize(
    ("engine", "kernel", "flags", "phrase"),
    [
        *((engine, "polling", OPTIMISED, "waits in the loop at waiting.cu:17") for engine in ENGINES),
        *((engine, "counting", OPTIMISED, "keeps going round the loop at waiting.cu:23") for engine in ENGINES),
        *((engine, "careless", DEBUG, "waits in the loop at waiting.cu:28") for engine in ENGINES),
        ("auto", "counting", DEBUG, "keeps going round the loop at waiting.cu:23"),
    ],
)
def test_a_consumer_waits_for_its_frozen_producer_and_finishes_once_that_is_thawed(engine, kernel, flags, phrase):
    seen = session(
        build("waiting", flags),
        engine,
        *stopped_at("ready", kernel),
        "cudainfo freeze --filter FlatBlockIdx > 0",
        ("stuck", "cudainfo continue"),
        ("before", cells(3)),
        "cudainfo thaw --block 1",
        ("done", "cudainfo continue"),
        ("after", cells(3)),
        ("left", WARPS),
    )
    assert f"Warp 0 of block (0,0,0) {phrase}" in seen["stuck"].out
    assert [seen["before"].json, seen["after"].json] == [[0, 0, 0], [7, 7, 0]]
    assert "have finished" in seen["done"].out
    assert [row["FlatBlockIdx"] for row in seen["left"].rows] == [2]


@both_engines
def test_a_consumer_and_its_producer_on_another_sm_finish_while_a_third_warp_is_frozen(engine):
    steps = (("warps", WARPS), FOCUS_FIRST, "cudainfo freeze --block 2", "continue", ("cells", cells(3)))
    seen = session(build("waiting", OPTIMISED), engine, *stopped_at("ready", "polling"), *steps)
    assert len({row["SM"] for row in seen["warps"].rows}) == 3
    assert seen["cells"].json == [7, 7, 0]


@both_engines
def test_a_jump_to_itself_comes_back(engine):
    steps = ("cudainfo freeze --block 2", ("run", "cudainfo continue"))
    seen = session(build("waiting", OPTIMISED), engine, *stopped_at("ready", "endless"), *steps)
    assert "which reads nothing and so never ends" in seen["run"].out


@both_engines
@pytest.mark.parametrize(
    ("kernel", "frozen", "phrase", "during", "after"),
    [
        (
            "clustered",
            "--block 1",
            "the cluster barrier of waiting.cu:44 for frozen warp 0 of block (1,0,0)",
            [0, 0, 7, 7],
            4,
        ),
        ("arriving", "--warp 0", "the barrier of waiting.cu:50 for frozen warp 0", [0, 0, 0, 0], 2),
        ("arriving", "--warp 1", "have finished", [7, 0, 0, 0], 2),
        ("phased", "--warp 1", "the loop at waiting.cu:59", [0, 0, 0, 0], 2),
    ],
)
def test_other_barriers(engine, kernel, frozen, phrase, during, after):
    steps = (f"cudainfo freeze {frozen}", ("run", "cudainfo continue"), ("during", cells(4)), "cudainfo thaw --all")
    end = ("break exit", "tbreak printf", "tbreak puts", "continue", ("after", cells(4)))
    seen = session(build("waiting", OPTIMISED), engine, *stopped_at("ready", kernel), *steps, *end)
    assert phrase in seen["run"].out
    assert (seen["during"].json, seen["after"].json) == (during, [7] * after + [0] * (4 - after))
    assert never_strayed(seen)


@both_engines
def test_a_paused_warp_goes_on_once_its_barrier_has_opened(engine):
    waits = ("cudainfo focus --warp 1", "cudainfo freeze-mode resume-warp", "continue", ("waiting", cells(2)))
    opens = ("cudainfo focus --warp 0", "continue", ("opened", cells(2)), "continue", ("gone", cells(2)))
    seen = session(build("waiting", OPTIMISED), engine, *stopped_at("ready", "arriving"), *waits, *opens)
    assert [output.json for output in seen.values()] == [[0, 0], [7, 0], [7, 7]]


def test_a_loop_with_a_barrier_runs_at_full_speed_after_a_stop_inside_it():
    seen = session(
        build("waiting", DEBUG),
        "auto",
        *stopped_at("ready", "lockstep 100000"),
        "cudainfo freeze --block 1",
        "cudainfo freeze --block 0 --warp 3",
        "cudainfo continue",
        "cudainfo thaw --block 0",
        "set cudainfo loop-bounds none",
        ("run", timed("cudainfo continue")),
        ("cells", cells(8)),
    )
    assert seen["cells"].json == [100000] * 4 + [0] * 4
    assert seconds(seen["run"]) < 5


def test_a_step_over_a_loop_with_a_barrier_fetches_the_siblings_in_every_round():
    start = (*stopped_at("waiting.cu:39", "lockstep 4"), FOCUS_FIRST, "cudainfo freeze --block 1")
    steps = ("cudainfo next", ("run", "cudainfo until"), ("cells", cells(4)))
    seen = session(build("waiting", DEBUG), "auto", *start, *steps)
    assert seen["cells"].json == [4] * 4
    assert never_strayed(seen)


def test_a_warp_frozen_just_behind_a_barrier_in_a_loop_stays():
    start = (*stopped_at("waiting.cu:39", "lockstep 9"), FOCUS_FIRST, "cudainfo freeze-mode resume-block")
    behind = ("cudainfo next", "break *$pc", "cudainfo freeze --warp 3")
    runs = [(n, "cudainfo continue") for n in range(3)]
    end = ("delete", "cudainfo thaw --all", "cudainfo continue", ("all", cells(4)))
    seen = session(build("waiting", DEBUG), "auto", *start, *behind, *runs, ("stuck", cells(4)), *end)
    assert [seen["stuck"].json, seen["all"].json] == [[2, 2, 2, 1], [9] * 4]
    assert "for frozen warp 3" in seen[2].out
    assert never_strayed(seen)


def test_a_warp_frozen_between_the_two_barriers_of_a_loop_waits_for_nothing():
    steps = ("cudainfo freeze --block 0 --warp 2", "cudainfo continue")
    listing = ("warps", "cudainfo warps --sort WarpIndex --format json")
    seen = session(build("rounds", DEBUG), "auto", *stopped_at("rounds.cu:9"), *steps, listing)
    found = [(row["Waiting On"], row["Wait Line"]) for row in seen["warps"].rows]
    assert found == [("block barrier 0", 10), ("block barrier 0", 10), (None, None)]


@both_engines
def test_conditions_ignore_counts_and_commands(engine, tmp_path):
    script = tmp_path / "commands.gdb"
    script.write_text('commands\nsilent\nprintf "round %d\\n", i\nif i < 4\nc\nend\nend\n')
    seen = session(
        build("counters", DEBUG),
        engine,
        *stopped_at("counters.cu:7", "1 64 9", "cells"),
        "cudainfo freeze --warp 0",
        "tbreak 7 if threadIdx.x == 37 && i == 1",
        ("temporary", "continue"),
        ("thread", "print threadIdx.x"),
        ("gone", "info breakpoints"),
        "break 7",
        "ignore $bpnum 1",
        f"source {script}",
        ("commands", "continue"),
        ("cells", cells(2)),
        "condition $bpnum *(int *)0",
        ("broken", "continue"),
        "delete",
        'dprintf 7,"at %d\\n", i',
        "break 7 if i == 7",
        "enable once $bpnum",
        ("printed", "continue"),
        ("disabled", "info breakpoints $bpnum"),
    )
    assert "CUDA thread hit Temporary breakpoint 2, count<<<" in seen["temporary"].out
    assert seen["thread"].out.endswith("= 37\n")
    assert "No breakpoints" in seen["gone"].out
    assert seen["commands"].out == "round 3\nround 4\n"
    assert seen["cells"].json == [0, 4]
    assert "Error in testing the condition" in seen["broken"].out
    assert seen["printed"].out.startswith("at 6\nat 7\n")
    assert re.search(r"dis +n", seen["disabled"].out)


@both_engines
@pytest.mark.parametrize("flags", [DEBUG, OPTIMISED])
@pytest.mark.parametrize(
    ("kernel", "phrase", "exception"),
    [
        ("faulting", "CUDA_EXCEPTION_14, Warp Illegal Address", "Warp Illegal Address"),
        ("asserting", "CUDA_EXCEPTION_12, Warp Assert", "Warp Assert"),
        ("trapping", "SIGTRAP", "Trap"),
    ],
)
def test_a_fault_stops_the_run_with_the_focus_on_it(engine, flags, kernel, phrase, exception):
    steps = (FOCUS_FIRST, "cudainfo freeze", ("run", "continue"), ("focus", f"{WARPS} --filter Current"))
    seen = session(build("waiting", flags), engine, *stopped_at("ready", kernel), *steps, ("again", "continue"))
    assert seen["run"].out.count(phrase) == 1
    assert tally(seen["focus"].rows, "Warp Index", "Exception") == {(1, exception): 1}
    assert ("has faulted" in seen["again"].err) == (exception != "Trap")


@both_engines
def test_a_grid_that_starts_meanwhile_is_held_by_the_mode(engine):
    steps = ("cudainfo freeze-mode resume-block", ("run", "continue"), ("cells", cells(4)), ("warps", WARPS))
    end = ("continue", ("second", cells(4)), ("end", "continue"))
    seen = session(build("ladder", DEBUG), engine, *stopped_at("ladder.cu:5", "1 64 2"), *steps, *end)
    assert [seen["cells"].json, seen["second"].json] == [[6, 6, 0, 0], [6, 6, 6, 6]]
    assert seen["warps"].json["total"] == 2
    assert "exited normally" in seen["end"].out


@both_engines
def test_a_grid_that_starts_meanwhile_runs_and_meets_breakpoints(engine):
    steps = ('cudainfo freeze --filter Kernel == "polling"', "break waiting.cu:51", ("run", "continue"))
    start = stopped_at("waiting.cu:36", "queued")
    seen = session(build("waiting", DEBUG), engine, *start, *steps, ("warps", f"{WARPS} --filter Current"))
    assert "CUDA thread hit Breakpoint 2, arriving<<<" in seen["run"].out
    assert seen["warps"].rows[0]["Kernel"] == "arriving"


@both_engines
def test_a_missing_barrier_goes_wrong_every_time_under_a_freeze(engine):
    program = build("race", DEBUG)
    for _ in range(3):
        assert subprocess.run([program], capture_output=True, text=True).stdout == "0 of 64 results are wrong\n"
    forced = (*stopped_at("race.cu:8", pointer=None), "cudainfo freeze --warp 1", "continue", "cudainfo thaw --all")
    seen = session(program, engine, *(step for n in range(3) for step in (*forced, (n, "continue"))))
    assert ["32 of 64 results are wrong" in output.out for output in seen.values()] == [True] * 3


def test_a_trap_before_a_subroutine_is_seen_without_any_freeze():
    seen = session(build("waiting", OPTIMISED), "auto", "run trapping", ("focus", f"{WARPS} --filter Current"))
    assert tally(seen["focus"].rows, "Exception", "Error Line") == {("Trap", 73): 1}


def test_watch_on_a_live_stop():
    watch = "cudainfo watch v v % 1000 --format json"
    steps = ("cudainfo focus --block 0,1,0 --thread 1", ("watch", watch), ("after", "print v"))
    seen = session(build("diverge", DEBUG), "auto", *AT_ODD_PATH, *steps)
    assert [row["v % 1000"] for row in seen["watch"].rows] == [None if 8 <= n < 12 else n for n in range(32)]
    assert seen["after"].out.endswith("= 8001\n")


@both_engines
def test_ctrl_c_stops_a_long_run_and_the_next_command_works(engine):
    with Terminal(build("counters", DEBUG)) as terminal:
        for command in ("break 7", "run 1 64 2000000", "delete", "cudainfo freeze --warp 0"):
            terminal.type(command)
        terminal.type(f"set cudainfo engine {engine}")
        terminal.type("set cudainfo loop-bounds all")
        for _ in range(2):
            terminal.type("c", until="Ctrl-C stops")
            assert "Interrupted." in terminal.press("\x03")
        steps = [terminal.type(command) for command in ("cudainfo stepi", "", "n", "")]
        assert all("Interrupted" not in step and re.search(r"\b[67]\t", step) for step in steps), steps
        assert "Ran as `cudainfo stepi 3`" in terminal.type("si 3")
        assert "= 0" in terminal.type("print cells[0]")
        terminal.type("cudainfo thaw --all")
        ending = terminal.type("c")
        # A Ctrl-C that gdb has passed on to the program stops it once more.
        assert "exited normally" in (terminal.type("c") if "SIGINT" in ending else ending)
