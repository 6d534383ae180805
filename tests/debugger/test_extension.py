"""The command at the prompt of the real cuda-gdb."""

import shutil
import subprocess
import time

import pytest
from support import LOADER, cuda_gdb, cudainfo, debug, debug_dump, missing

WTEST_PROGRAMS = "print blockIdx.y * 8000 + blockIdx.x * 1000 + threadIdx.x"


def last_word(output):
    return output.out.split()[-1]


def test_filters_survive_the_prompt(dump):
    counts = {
        """--filter 'Status=="Breakpoint" && FlatBlockIdx > 30'""": 9,
        """--filter Status=="Breakpoint" && FlatBlockIdx > 30""": 9,
        """--filter=Status == 'Breakpoint' and FlatBlockIdx > 30 --columns Warp Index, PC --sort -PC""": 9,
        r'--filter "Status==\"Breakpoint\""': 40,
        """--filter 'Status == 'Breakpoint''""": 40,
        """--filter 'odd_path' == Function || Function == 'x'""": 40,
        """--filter ‘Status == “Breakpoint”’""": 40,
        r"""--filter 'Function.Matches("^\w+_\w+$")'""": 40,
        r"""--filter Function.Matches("^\w+_\w+$") --limit 0""": 40,
        """--filter Function != " --limit 1 " && WarpIndex == 1 --SM * 0""": 40,
        """--filter Status == Barrier && WaitingOn == "Block Barrier 0" --limit 0""": 120,
        """--limit 0 --filter $("Active Mask")==0xffffffff""": 80,
    }
    outputs = debug_dump(dump("breakpoint"), *(f"cudainfo warps {options}" for options in counts))
    assert [output.err for output in outputs] == [""] * len(counts)
    assert [output.out.splitlines()[-1] for output in outputs] == [f"{n} of 160 rows" for n in counts.values()]


def test_tables_equal_the_shells(dump):
    warps, read_directly = debug_dump(dump("trap"), "cudainfo warps", f"cudainfo lanes --core {dump('hang')}")
    assert warps.out == cudainfo("warps", "--core", dump("trap")).out
    assert read_directly.out == cudainfo("lanes", "--core", dump("hang")).out


def test_errors_are_sentences_and_the_debugger_goes_on(dump):
    unstarted, _, misspelt, option, good = debug(
        "cudainfo warps",
        f"target cudacore {dump('trap')}",
        "cudainfo warps --filter Lien == 4",
        "cudainfo warps --filter 'Line == 4' --limt 3",
        "cudainfo warps",
    )
    assert unstarted.err.startswith("No program is being debugged")
    assert misspelt.err.splitlines() == ["There is no column 'Lien' here; did you mean Line?", "  Lien == 4", "  ^^^^"]
    assert "did you mean --limit?" in option.err
    assert good.out.endswith("12 of 12 rows\n")


def test_shell_habits_at_the_prompt(dump):
    page_last, piped, misspelt = debug_dump(
        dump("trap"), "cudainfo --limit 1 warps", "cudainfo warps | head", "cudainfo warps --filter SM==1 --colums SM"
    )
    assert "1 of 12 rows" in page_last.out
    assert "`pipe cudainfo" in piped.err
    assert "did you mean --columns?" in misspelt.err


def test_a_program_without_cuda():
    *_, contexts, warps = debug("starti", "cudainfo contexts", "cudainfo warps", start=[shutil.which("true")])
    assert "no CUDA context" in contexts.err
    assert "No kernel is running" in warps.err


@pytest.mark.parametrize("version", [None, "12.9"], ids=["default", "12.9"])
def test_focus(dump, version):
    moves = {
        "--block 3,2,0 --thread 33,0,0": 19033,
        "--thread 2": 19002,
        "--block 1": 1001,
        "--warp 3": 1096,
        """--filter 'Status=="Breakpoint" && FlatBlockIdx > 30'""": 31001,
        "--filter FlatBlockIdx == 2 && FlatThreadIdx == 70": 2070,
        "--lanes --filter threadIdx == (5,0,0)": 5,
    }
    commands = [command for options in moves for command in (f"cudainfo focus {options}", WTEST_PROGRAMS)]
    current = "cudainfo lanes --filter Current --format json"
    *outputs, lane = debug_dump(dump("breakpoint"), *commands, current, debugger=cuda_gdb(version))
    assert [int(last_word(output)) for output in outputs[1::2]] == list(moves.values())
    assert outputs[0].out == (
        "Focus: device 0, grid 1, block (3,2,0), thread (33,0,0), warp 1, lane 1, in diverge at diverge.cu:17\n"
    )
    assert [(row["blockIdx"], row["Lane"]) for row in lane.rows] == [([0, 0, 0], 5)]


def test_a_refused_focus_stays_where_it_was(dump):
    refusals = {
        "--block 2 --thread 8": "Exited",
        "--block 2 --thread 100": "Not Launched",
        "--filter WarpIndex == 3 && Lane == 9": "Not Launched",
        "--filter Lane == 3 && Statu == 1": "did you mean Status?",
        "--block 8": "No block (8,0,0)",
        "--filter SM > 999": "None of the warps",
    }
    commands = [command for options in refusals for command in (f"cudainfo focus {options}", "print v")]
    outputs = debug_dump(dump("breakpoint"), *commands)
    for phrase, refusal in zip(refusals.values(), outputs[::2], strict=True):
        assert phrase in refusal.err
    assert {last_word(output) for output in outputs[1::2]} == {"8001"}


def test_pages_leave_the_focus_and_the_frame_alone(dump):
    state = "python print(gdb.cuda.get_focus_physical(), gdb.selected_frame().level())"
    commands = ("cuda block 3", "up 2", state, "cudainfo warps", "cudainfo grids", state)
    _, _, before, _, _, after = debug_dump(dump("cluster_hang_debug"), *commands)
    assert before.out == after.out
    assert last_word(after) == "2"


def test_current_follows_cuda_gdbs_own_commands(dump):
    current = "cudainfo blocks --filter Current --format json"
    before, _, after = debug_dump(dump("breakpoint"), current, "cuda block 5,0,0", current)
    assert [output.rows[0]["FlatBlockIdx"] for output in (before, after)] == [8, 5]


def test_completion():
    expected = {
        "wa": ["warps", "watch"],
        "freeze-mode step": ["freeze-mode step-block", "freeze-mode step-warp"],
        "thaw --filter Fro": ["thaw --filter Frozen"],
        "warps --fil": ["warps --filter"],
        "lanes --a": ["lanes --all"],
        "warps --format j": ["warps --format json"],
        "warps --columns PC,Act": ["warps --columns PC,ActiveMask"],
        "grids --sort -numb": ["grids --sort -NumBlocks"],
        "warps --filter Line > 3 && flatb": ["warps --filter Line > 3 && FlatBlockIdx"],
        "warps --filter blockIdx.": [f"warps --filter blockIdx.{axis}" for axis in "xyz"],
        "warps --filter Function.s": ["warps --filter Function.StartsWith("],
        'warps --filter Status=="Br': ['warps --filter Status=="Breakpoint"'],
        'warps --filter $("Active': ['warps --filter $("Active Mask")'],
        "warps --filter Line > 3 --gr": ["warps --filter Line > 3 --group-by"],
    }
    outputs = debug(*(f"complete cudainfo {typed}" for typed in expected))
    offered = [sorted({line.removeprefix("cudainfo ").strip() for line in o.out.splitlines()}) for o in outputs]
    assert dict(zip(expected, offered, strict=True)) == expected


def test_redirected_output_is_whole_unless_a_width_is_set(dump):
    typed = f"target cudacore {dump('trap')}\ncudainfo warps\necho @@@\nset width 70\ncudainfo warps\n"
    result = subprocess.run([cuda_gdb(), "-nx", "-q", "-x", LOADER], input=typed, capture_output=True, text=True)
    assert ["Valid Mask" in table for table in result.stdout.split("@@@")] == [True, False]


def test_the_c_locale(dump):
    (lanes,) = debug_dump(dump("trap"), "cudainfo lanes", env={"LC_ALL": "C"})
    assert lanes.out.splitlines()[1].startswith("> ")


def test_on_a_terminal(dump, tmp_path):
    tmux = [shutil.which("tmux") or missing("tmux"), "-u", "-S", tmp_path / "socket", "-f", "/dev/null"]

    def screen_with(text):
        deadline = time.monotonic() + 60
        while True:
            screen = subprocess.run([*tmux, "capture-pane", "-pe"], capture_output=True, text=True).stdout
            if text in screen:
                return screen
            assert time.monotonic() < deadline, screen
            time.sleep(0.1)

    start = f"env -u NO_COLOR LC_ALL=C.UTF-8 {cuda_gdb()} -nx -q -x {LOADER} -ex 'target cudacore {dump('breakpoint')}'"
    subprocess.run([*tmux, "new-session", "-d", "-x", "100", "-y", "50", start], check=True)
    try:
        screen_with("(cuda-gdb)")
        subprocess.run([*tmux, "send-keys", "cudainfo war", "Tab", "--fil", "Tab", "flatb", "Tab", "== 8", "Enter"])
        screen = screen_with("4 of 160 rows")
        assert "\x1b[38;5;220m→" in screen
        assert "Dropped to fit" in screen
        for keys, counts in (
            (["'FlatBl", "Tab", " > 30 && Stat", "Tab", '=="Bre', "Tab", "'"], "9 of 160 rows"),
            (['Status=="Bar', "Tab", " && Lanes.Con", "Tab", '"Not', "Tab", ")"], "40 of 160 rows"),
            ([f"true --core {str(dump('syncwarp'))[:-3]}", "Tab"], "4 of 4 rows"),
        ):
            subprocess.run([*tmux, "send-keys", "C-l", "cudainfo warps --filter ", *keys, "Enter"])
            screen_with(counts)
        subprocess.run([*tmux, "send-keys", "pipe cudainfo warps | wc -l", "Enter"])
        screen_with("\n162\n")
    finally:
        subprocess.run([*tmux, "kill-server"])


def test_reading_another_lane_within_a_command_does_not_make_it_the_focus(dump):
    start = "python from cudainfo.support import hosting; session = hosting.session(); gpu = session.snapshot()"
    other = "python first = gpu.focus; gpu.source.register(gpu.warps[-1].raw, 1, 0)"
    *_, same = debug_dump(dump("breakpoint"), start, other, "python print(session.snapshot().focus == first)")
    assert same.out == "True\n"
