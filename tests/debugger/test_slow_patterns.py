"""A catastrophic regular expression in the shell, in the real cuda-gdb and in the full-screen view."""

import signal

import pytest
from support import cuda_gdb, cudainfo, debug_dump
from terminal import PROMPT, debugger

SLOW = 'Function.Matches("(((.*)*)*)*!")'
QUICK = r'Function.Matches("^\w+_path$")'
NOTICE = (
    "160 rows are undecided and not shown: the regular expression backtracks for too long"
    " (use fewer .* and no nested repeats like (a+)+).\n"
)
STATUS = "python print(open('/proc/self/status').read())"


def signal_state(output):
    fields = {name: value.strip() for name, _, value in (line.partition(":") for line in output.out.splitlines())}
    masks = [int(fields[name], 16) & ~(1 << signal.SIGVTALRM - 1) for name in ("SigBlk", "SigIgn", "SigCgt")]
    return masks, fields["Threads"]


def test_the_shell_gives_one_sentence(dump):
    output = cudainfo("warps", "--core", dump("breakpoint"), "--filter", SLOW)
    assert (output.err, output.out.splitlines()[-1]) == (NOTICE, "0 of 160 rows")


@pytest.mark.parametrize("version", ["12.9", "13.1"])
def test_the_debugger_gives_one_sentence_and_keeps_its_signals_and_threads(dump, version):
    _, before, slow, after, timer, quick, backtrace = debug_dump(
        dump("breakpoint"),
        "cudainfo warps",
        STATUS,
        f"cudainfo warps --filter {SLOW}",
        STATUS,
        "python import signal; print(signal.getitimer(signal.ITIMER_VIRTUAL))",
        f"cudainfo warps --filter {QUICK}",
        "bt",
        debugger=cuda_gdb(version),
        timeout=120,
    )
    assert (slow.out + slow.err).count(NOTICE) == 1
    assert signal_state(after) == signal_state(before)
    assert timer.out == "(0.0, 0.0)\n"
    assert quick.out.splitlines()[-1] == "40 of 160 rows"
    assert "odd_path" in backtrace.out


@pytest.mark.parametrize("version", ["12.9", "13.1"])
def test_the_full_screen_view_and_ctrl_c_still_work(dump, version):
    with debugger(f"target cudacore {dump('breakpoint')}", version=version, size=(160, 30)) as screen:
        screen.enter("cudainfo tui").sees("160 of 160 rows")
        screen.filter(SLOW).sees("backtracks for too long", " 0 of 160 rows")
        screen.filter(QUICK).sees("40 of 160 rows", but_not=["backtracks"])
        screen.press("q").sees(PROMPT, but_not=["q Quit"])
        screen.type("half a line").press("C-c").sees("Quit")
        assert "= 42" in screen.enter("print 6 * 7").sees("= 42")
