"""The runs that `cudainfo race` makes, under the real cuda-gdb and recorder. No kernel starts, for lack of a GPU."""

import json
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from model_races import ModelDebuggee, ModelRunner, image_of
from racing import REPRODUCER, finish, race, saved_race, start
from sass_gpu import SassGpu
from support import HELPERS, TEST_PROGRAMS, assert_one_sentence, cuda_gdb, cudainfo, debug

from cudainfo.capture.dumping import is_alive
from cudainfo.cli import dispatch
from cudainfo.cli.environment import Environment
from cudainfo.errors import SourceError, Unavailable, UsageError
from cudainfo.freeze.holds import Holds
from cudainfo.race import kernels
from cudainfo.race.agent import NOT_LAUNCHED
from cudainfo.race.campaign import OUT_OF_BUDGET, STUCK
from cudainfo.race.findings import Findings, KernelSearch
from cudainfo.race.invocation import Invocation
from cudainfo.race.patience import Patience
from cudainfo.race.replay_files import load, save
from cudainfo.race.runner import ProgramRunner
from cudainfo.support.extension import with_extension

each_debugger = pytest.mark.parametrize("version", ["13.1", "12.9"])
TOTAL, SCALE = "_Z5totalPi", "_ZN5tiles5scaleIfLi3EEEvPT_"
RUNNERS = ExitStack()
ODD_WORDS = ("two words", "", "it's", '"$HOME" `id` \\ * ~ ! > x; #', "größe 中", "a\nb\n", os.fsdecode(b"\xff1"), "-q")


@pytest.fixture(scope="module")
def host(built, tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    command = ["g++", TEST_PROGRAMS / "race_host.cc", f"-L{built}", "-l:libcuda.so.1", f"-Wl,-rpath={built}:{folder}"]
    subprocess.run([*command, "-o", folder / "host", "-ldl"], check=True)
    subprocess.run([*command, "-o", folder / "libcublas.so.13", "-g", "-shared", "-fPIC", "-DLIBRARY"], check=True)
    shutil.copy(folder / "libcublas.so.13", folder / "libtorch_cuda.so")
    return folder / "host"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """The folder for temporary files."""
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setenv("HANGING", str(tmp_path / "hanging"))
    monkeypatch.setenv("CUDAINFO_GDB", str(cuda_gdb()))
    with RUNNERS:
        yield folder


def runner_of(*command, given=None, version=None, on_wait=lambda: None):
    runner = ProgramRunner(Invocation(tuple(map(str, command)), os.getcwd(), given), cuda_gdb(version), on_wait)
    return RUNNERS.enter_context(closing(runner))


def within(seconds):
    return time.monotonic() + seconds


def hanging():
    return [int(pid) for pid in Path("hanging").read_text().split()] if Path("hanging").exists() else []


def survivors():
    assert hanging()
    return [process for process in psutil.process_iter() if process.pid in hanging() and is_alive(process)]


def leftovers(scratch):
    RUNNERS.close()
    return [path for path in scratch.rglob("*") if path.name not in ("cuda-dbg", "cuda-gdb.lock")]


def driven(invocation, *steps, output="printed", **options):
    """Runs Python statements on `it`, the debuggee, and returns the JSON that the last one gives."""
    setup = (
        "python import json; from cudainfo.support import hosting; from cudainfo.race.invocation import Invocation",
        f"python it = hosting.session().debuggee({invocation!a}, {os.path.abspath(output)!a})",
    )
    *before, last = steps
    lines = (*(f"python {step}" for step in before), f"python print('\\n' + json.dumps({last}))")
    outputs = debug(*setup, *lines, timeout=60, **options)
    assert not any("Traceback" in each.err for each in outputs), outputs
    return json.loads(outputs[-1].out.splitlines()[-1])


def assert_alike(command, given=None, version=None):
    """Returns what the program printed, and its status."""
    invocation = Invocation(tuple(map(str, command)), os.getcwd(), given)
    plain = runner_of(*command, given=given).plain(within(60)).outcome
    status = driven(invocation, "it.resume()", debugger=cuda_gdb(version), env={"LC_ALL": os.environ.get("LC_ALL", "")})
    assert (Path("printed").read_text(errors="replace").splitlines(), status) == (plain.output, plain.status)
    return plain.output, status


@pytest.mark.parametrize(
    ("version", "shell", "locale", "folder"),
    [("13.1", "/usr/bin/zsh", "C.UTF-8", 'it\'s a "$folder" '), ("12.9", None, "C", "größe=1\nx")],
)
def test_a_debugged_run_gets_what_a_plain_one_gets(host, monkeypatch, tmp_path, version, shell, locale, folder):
    monkeypatch.setenv("SHELL", shell) if shell else monkeypatch.delenv("SHELL", raising=False)
    monkeypatch.setenv("LC_ALL", locale)
    (home := tmp_path / folder).mkdir()
    monkeypatch.chdir(home)
    (home / "in put").write_text("3 4\n")
    command = (shutil.copy(host, home), *ODD_WORDS, "input", "folder", "variable=SHELL", "complain=oh", "exit=7")
    echoed = os.fsencode("".join(f"<{word}>\n" for word in ODD_WORDS)).decode(errors="replace")
    expected = f"oh\n{echoed}3 4\n{home}\n{shell or 'unset'}".splitlines()
    assert assert_alike(command, str(home / "in put"), version) == (expected, 7)


@pytest.mark.parametrize("first_line", ["#!/bin/sh\n", ""])
def test_a_script_is_followed_into_the_program(host, tmp_path, first_line):
    (script := tmp_path / "rate=0.1").write_text(f'{first_line}exec {host} stubs "$@"\n')
    script.chmod(0o755)
    assert runner_of(script, "a b").plain(within(60)).outcome[:2] == (["<a b>"], 0)
    invocation = Invocation((str(script), "a b"), os.getcwd(), None)
    assert driven(invocation, f"it.watch([{TOTAL!r}])", "[it.resume(), it.resume()]") == [None, 0]
    assert Path("printed").read_text() == "<a b>\n"


@pytest.mark.parametrize(
    ("words", "printed", "status"),
    [
        (("raise=10", "raise=2", "raise=17", "end"), ["caught 10", "caught 2", "<end>"], 0),
        (("crash",), [], 128 + signal.SIGSEGV),
        (("before", "raise=6"), ["<before>"], 128 + signal.SIGABRT),
        (("raise=13",), [], 128 + signal.SIGPIPE),
    ],
)
def test_signals_reach_the_program(host, words, printed, status):
    assert assert_alike((host, *words)) == (printed, status)


@each_debugger
def test_kernels_are_watched_by_any_name_before_they_are_loaded(host, version):
    names = [TOTAL, "scale", "add_kernel", "launch_from", "never_loaded"]
    stops = driven(
        Invocation((str(host), "stubs", "cublas=gemm", "stubs", "free", "exit=5"), os.getcwd(), None),
        "stop = lambda: it.resume() or [gdb.selected_frame().name().partition('(')[0], it.snapshot().focus_warp]",
        f"it.watch({names}); seen = [stop() for _ in range(5)]",
        f"it.watch([{SCALE!r}]); seen.append(stop())",
        "it.watch((), releases=True); seen += [stop(), stop()]; it.watch(())",
        "[*seen, stop(), len(gdb.breakpoints())]",
        debugger=cuda_gdb(version),
    )
    functions = [name.removeprefix("void ").removeprefix("__GI_") for name, _ in stops[:-2]]
    scale, other = "tiles::scale<float, 3>", "tiles::scale<int, 1>"
    assert functions == ["total", scale, other, "add_kernel", "launch_from", scale, "cuMemFree_v2", "exit"]
    assert ([focus for _, focus in stops[:-2]], stops[-2:]) == ([None] * 8, [5, 0])


@each_debugger
def test_an_entry_gets_its_breakpoint_when_its_module_is_loaded_and_again_after_a_restart(host, version):
    """A library stands in for the module, under the kind of name that cuda-gdb gives its copies."""
    module = shutil.copy(host.with_name("libcublas.so.13"), Path("elf.c0.1.o.x").resolve())
    is_at_entry = driven(
        Invocation((str(host), f"call={module}"), os.getcwd(), None),
        "stop = lambda: it.resume() is None and gdb.format_address(gdb.selected_frame().pc()).count('+') == 0",
        "it.watch(['with_prologue']); seen = [stop(), stop()]; it.kill(); seen.append(len(gdb.breakpoints()))",
        "it.watch(['with_prologue'])",
        "[*seen, stop()]",
        debugger=cuda_gdb(version),
    )
    assert is_at_entry == [True, False, 0, True]


@each_debugger
def test_a_search_and_an_order_end_with_the_program_and_leave_nothing(host, scratch, version):
    runner = runner_of(host, "stubs", "daemon", "await-daemon", "crash", version=version)
    findings = Findings([KernelSearch(TOTAL)], seed=4)
    assert (runner.search(findings, within(60)), findings) == (None, Findings([KernelSearch(TOTAL)], seed=4))
    assert runner.in_order(REPRODUCER, 0, within(60)) == NOT_LAUNCHED
    assert (survivors(), leftovers(scratch)) == ([], [])


@each_debugger
def test_launches_block_only_in_the_runs_that_ask_for_it_and_the_program_is_not_told(host, version):
    seen = driven(
        Invocation((str(host), "stubs", "variable=CUDA_LAUNCH_BLOCKING"), os.getcwd(), None),
        "step = lambda: [it.resume(), gdb.parameter('cuda launch_blocking')]",
        "it.watch(['add_kernel']); seen = [step(), step()]; blocking = it.blocking_launches(); blocking.__enter__()",
        "it.watch(['add_kernel']); seen += [step(), step()]; blocking.__exit__(None, None, None)",
        "[*seen, gdb.parameter('cuda launch_blocking')]",
        debugger=cuda_gdb(version),
    )
    assert seen == [[None, False], [0, False], [None, True], [0, True], False]
    assert Path("printed").read_text() == "unset\n"


@pytest.mark.parametrize("is_wanted", [True, False])
def test_a_search_that_holds_a_race_goes_on_as_its_order_or_ends_before_the_next_run(
    host, scratch, monkeypatch, is_wanted
):
    """The debugger's part is replaced: it stops at a stub as if it held a race there."""
    Path("holding.py").write_text(
        "import gdb, pickle\n"
        "from cudainfo.race import agent\n"
        f"held = agent.HeldRace(pickle.loads({pickle.dumps(REPRODUCER)!r}), None, [])\n"
        "def search(it, *_):\n"
        f"    it.watch([{TOTAL!r}]), it.resume(), it.watch(())\n"
        "    open('pid', 'w').write(str(gdb.selected_inferior().pid))\n"
        "    return held\n"
        "agent.search, agent.run_in_order = search, lambda it, race, first: agent.Ended(it.resume(), {0: race is held})"
    )
    extended = lambda debugger, words: with_extension(debugger, ["-ex", "source holding.py", *words])  # noqa: E731
    monkeypatch.setattr("cudainfo.race.runner.with_extension", extended)
    runner = runner_of(host, "stubs", "after", "exit=5")
    assert runner.search(Findings([KernelSearch(TOTAL)]), within(60)) is None
    assert is_alive(program := psutil.Process(int(Path("pid").read_text())))
    outcome = runner.in_order(REPRODUCER if is_wanted else REPRODUCER._replace(launch=9), 0, within(60))
    assert (outcome, runner.runs, is_alive(program)) == ((["<after>"], 5, {0: is_wanted}), 1 if is_wanted else 2, False)
    assert (leftovers(scratch), psutil.Process().children()) == ([], [])


def test_a_debugger_that_sleeps_far_longer_than_a_plain_run_is_ended(host, scratch):
    runner = runner_of(host, "@hang")
    assert runner.plain(within(50)).outcome.status == 0
    assert runner.in_order(REPRODUCER, 0, within(200)) == STUCK
    assert (survivors(), leftovers(scratch)) == ([], [])


def test_a_program_that_is_only_slower_in_the_debugger_gets_more_time_and_keeps_it(host):
    runner = runner_of(host, "@sleep=5")
    results = [runner.search(Findings([KernelSearch(TOTAL)]), within(200)) for _ in range(3)]
    assert results == [STUCK, None, None]


def test_a_debugger_that_is_woken_now_and_then_is_not_stuck(host):
    runner = runner_of(host, *("sleep=1", f"raise={signal.SIGUSR1:d}") * 3)
    assert runner.search(Findings([KernelSearch(TOTAL)]), within(200)) is None


def test_the_program_does_not_get_the_size_of_gdbs_screen(monkeypatch):
    monkeypatch.setenv("COLUMNS", "33")
    monkeypatch.delenv("LINES", raising=False)
    runner = runner_of("/bin/sh", "-c", 'echo "$COLUMNS ${LINES-unset}" > seen')
    assert runner.in_order(REPRODUCER, 0, within(60)) == NOT_LAUNCHED
    assert Path("seen").read_text() == "33 unset\n"


@pytest.mark.parametrize("stated", ["", "C"])
def test_no_run_gets_the_locale_that_python_chose_for_itself(stated, monkeypatch, tmp_path):
    for name in ("LC_ALL", "LC_CTYPE", "LANG"):
        monkeypatch.delenv(name, raising=False)
    if stated:
        monkeypatch.setenv("LC_CTYPE", stated)
    program = ("/bin/sh", "-c", 'echo "${LC_CTYPE-unset}" >> seen')
    subprocess.run([sys.executable, "-m", "cudainfo", "gdb", "-nx", "-batch", "-ex", "run", "--args", *program])
    race("--", *program)
    race("--replay", save(saved_race(*program), tmp_path))
    seen = Path("seen").read_text().split()
    assert (set(seen), len(seen) >= 3) == ({stated or "unset"}, True)


def test_a_debugger_that_dies_is_a_mishap(host, scratch):
    runner = runner_of(host, "daemon", "await-daemon", "kill-debugger")
    assert runner.search(Findings([KernelSearch(TOTAL)]), within(60)).cause.startswith("cuda-gdb ended with status 137")
    assert (survivors(), leftovers(scratch)) == ([], [])


def test_a_debugger_that_is_stuck_in_a_trial_is_ended(host, scratch, monkeypatch):
    findings = Findings([KernelSearch(TOTAL)])

    def begin_trial():
        findings.busy_until = within(-60) if hanging() else None

    monkeypatch.setattr(Patience, "seconds", 100)
    assert runner_of(host, "hang", on_wait=begin_trial).search(findings, within(60)) == STUCK
    assert (survivors(), leftovers(scratch)) == ([], [])


def test_each_kind_of_run_ends_at_its_deadline(host):
    runner = runner_of(host, "launch=early", "daemon", "hang")
    # Time jumps once the run's two processes hang.
    runner.clock = lambda: 100 * (len(hanging()) >= 2 * runner.runs > 0)
    plain = runner.plain(50)
    assert (plain.outcome.cause, plain.records[0].kernels) == ("a plain run did not end in 50 s", {"early"})
    assert [runner.search(Findings([KernelSearch(TOTAL)]), 50), runner.in_order(REPRODUCER, 1, 50)] == [
        OUT_OF_BUDGET
    ] * 2
    assert (len(hanging()), survivors()) == (6, [])


@pytest.mark.parametrize(
    ("number", "hang"), [(signal.SIGINT, "@hang"), (signal.SIGTERM, "hang"), (signal.SIGHUP, "@hang")]
)
def test_a_signal_ends_the_search_and_all_that_it_started(host, scratch, number, hang):
    process = start(host, f"launch={TOTAL}", hang.replace("hang", "daemon"), hang)
    while len(hanging()) < 2 and process.poll() is None:
        time.sleep(0.05)
    started = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    assert finish(process) == ("", "", 128 + number)
    assert (survivors(), list(filter(is_alive, started)), leftovers(scratch)) == ([], [], [])


@pytest.mark.parametrize(
    ("words", "status", "phrase"),
    [
        ("-- {} complain=no-device exit=9", 1, 'no kernel, and ended with status 9, after printing "no-device"'),
        ("--budget 1 -- {} hang", 1, "launched no kernel in a quarter of the budget; give more in --budget."),
        ("--kernel totl {} launch=_Z5totalPi launch=add", 2, "no kernel 'totl'; it has 2 kernels: total and add."),
        ("{} cublas=gemm", 1, "The kernel gemm is left out, because it is a library's; name it in --kernel."),
        ("{} torch=fill launch=add", 1, "None of the 2 kernels was searched: add could not be searched, because the"),
        ("{} launch=add @kill-debugger", 1, "add could not be searched, because cuda-gdb ended with status 137"),
        ("--budget 3 {} launch=add @hang", 1, "because the budget ran out; --budget gives more."),
    ],
)
def test_a_search_of_nothing_says_why(host, words, status, phrase):
    assert_one_sentence(race(*words.format(host).split()), status, phrase)


@pytest.mark.parametrize(
    ("version", "phrase"), [("13.2", "needs a cuda-gdb with Python, and this one has none; install"), ("12.4", "needs")]
)
def test_a_debugger_that_cannot_load_cudainfo(host, version, phrase):
    assert_one_sentence(race(host, "launch=add", CUDAINFO_GDB=cuda_gdb(version)), 1, phrase)


def test_each_run_reads_a_redirected_file_and_a_pipe_is_said_to_be_unread(host):
    Path("given").write_text("3 4\n")
    with open("given") as file:
        assert_one_sentence(race(host, "input", stdin=file), 1, 'after printing "3 4"')
    reading, writing = os.pipe()
    os.write(writing, b"3 4\n")
    assert race(host, "input", stdin=reading).err.startswith("The program got no input, since a pipe cannot be read")
    os.close(reading), os.close(writing)


@pytest.mark.parametrize("name", ["it's --seed here", 'a "b" größe'])
def test_a_replay_runs_the_saved_command_in_its_folder(host, tmp_path, monkeypatch, name):
    (folder := tmp_path / name).mkdir()
    monkeypatch.chdir(folder)
    path = save(saved_race(shutil.copy(host, tmp_path), "a b", "folder", "stubs"), folder)
    monkeypatch.chdir(tmp_path)
    with open("host", "ab") as program:
        program.write(b"\0" * ("--seed" in name))
    replayed = race("--replay", path, LC_ALL="C.UTF-8")
    assert f"<a b>\n{folder}\n" in replayed.out
    assert ("host has been rebuilt since the race was found." in replayed.err) == ("--seed" in name)
    assert "not replayed, because the program ended under cuda-gdb without that launch" in replayed.err


def test_a_replay_at_the_prompt_ends_at_ctrl_c_and_leaves_no_breakpoint(host, tmp_path):
    replay = f"cudainfo race --replay {save(saved_race(host, 'raise=2', 'hang'), tmp_path)}"
    first, points, again = debug(replay, "info breakpoints", replay, timeout=60)
    assert (first.err.splitlines()[-1], points.out[:14]) == ("Quit", "No breakpoints")
    assert again.err.startswith("A program or a dump is being debugged already; `kill` it")


@pytest.fixture
def model(tmp_path, monkeypatch):
    """Puts the model GPU in the place of the program's runs."""
    Path("sum.cu").write_text('extern "C" __global__ void sum(int *out) {\n  *out += blockIdx.x + 1;\n}\n')
    image = image_of("sum.cu", tmp_path, "-O3 -lineinfo")
    runner = ModelRunner(lambda run: [SassGpu(image, "sum", 2, 1, (bytes(4),), run)], lambda gpu: [gpu.buffer(0).hex()])
    monkeypatch.setattr("cudainfo.race.runner.ProgramRunner", lambda *_: runner)
    monkeypatch.setattr("cudainfo.diagnosis.doctor.machine.loaded_driver", lambda: "580.65")
    return runner


def test_a_race_is_printed_once_and_before_its_orders_are_run(model, monkeypatch):
    in_order, printed = model.in_order, []

    def make(_invocation, _debugger, on_wait):
        def waiting(*order):
            on_wait()
            printed.append(len(notices))
            return in_order(*order)

        model.in_order = waiting
        return model

    monkeypatch.setattr("cudainfo.race.runner.ProgramRunner", make)
    written, notices = [], []
    environment = Environment(written.append, notices.append, False, None, False)
    assert dispatch.run(["race", "--kernel", "sum", "--format", "json", "true"], environment) == 3
    (notice,) = (line for line in notices if " of the program, " not in line)
    assert re.fullmatch(
        r"Found a race in sum, on word 0 of argument 0 .*: \w+ at sum.cu:2 and \w+ at sum.cu:2.", notice
    )
    assert (len(printed) >= 2, notices.index(notice) < printed[0]) == (True, True)
    assert len(json.loads("".join(written))["races"]) == 1


@pytest.mark.parametrize("not_awaited", [(), ("sum",)])
def test_a_race_is_saved_where_the_report_says_and_is_frozen_again_from_there(model, not_awaited):
    model.not_awaited.update(not_awaited)
    words = ("race", "--kernel", "sum", "--output", "my races", "--format")
    text, listed = (cudainfo(*words, each, "true", "--seed") for each in ("text", "json"))
    assert (text.status, listed.status, os.listdir("my races")) == (3, 3, ["race-1.json"])
    assert "cudainfo race --replay 'my races/race-1.json'" in text.out
    saved = load(listed.json["races"][0]["replay"])
    assert saved.invocation[:2] == ((shutil.which("true"), "--seed"), os.getcwd())

    holds, focus, written = Holds(), [], []
    debugger = SimpleNamespace(
        reading=nullcontext,
        debuggee=lambda *_: ModelDebuggee(model),
        freezer=lambda: SimpleNamespace(holds=lambda: holds, holds_changed=lambda: None),
        control=SimpleNamespace(set_focus=focus.append),
    )
    environment = Environment(written.append, lambda _notice: None, False, None, False, debugger, None)
    assert dispatch.run(["race", "--replay", "my races/race-1.json"], environment) == 0
    assert (len(holds.frozen), len(focus)) == (2, 1)
    assert sorted(written[1:4:2]) == [f"  cudainfo thaw --block {block},0,0 --warp 0\n" for block in (0, 1)]
    assert all("at sum.cu:2, before " in line for line in written[0:4:2])


def chosen(*command, names=(), **options):
    plain = runner_of(*command).plain(within(60))
    return kernels.choose(plain.records, plain.pid, names, 2, **options)


def reasons(found):
    return [(kernel.name, kernel.left_out and kernel.left_out.cause) for kernel in found]


def test_kernels_come_in_the_order_of_their_first_launches(host):
    found = chosen(host, "launch=z", "often=m", "launch=b", "launch=m", "launch=a", "capture=y", "capture=c")
    assert found == [KernelSearch(name, 2, must_be_own=True) for name in "zmbayc"]


def test_the_kernels_of_libraries_are_left_out_unless_they_are_named(host):
    symbols = (
        "_ZN3cub17CUB_200700_900_NS18DeviceReduceKernelIiEEvPT_",
        "_ZN6thrust8cuda_cub4core13_kernel_agentIiEEvT_",
        "_ZN2at6native29vectorized_elementwise_kernelILi4EEEvi",
        "_Z40ncclDevKernel_AllReduce_Sum_f32_RING_LLPv",
        "sm90_xmma_gemm_f32f32_tf32f32",
    )
    command = (host, *(f"launch={each}" for each in symbols), "cublas=gemm", "torch=fill", "extension=attend")
    left_out = [(name, "it is a library's") for name in (*symbols, "gemm", "fill")]
    assert reasons(chosen(*command)) == [*left_out, ("attend", None)]
    assert chosen(*command, names=["gemm", "DeviceReduceKernel"]) == [KernelSearch(n, 2) for n in (symbols[0], "gemm")]


@pytest.mark.parametrize("name", [SCALE, "scale", "tiles::scale", "void tiles::scale<float, 3>(float*)"])
def test_a_kernel_is_named_in_any_form(host, name):
    assert chosen(host, f"launch={SCALE}", "launch=rescale", names=[name]) == [KernelSearch(SCALE, 2)]


def test_a_name_that_the_record_could_not_have_is_left_to_the_debugger(host):
    assert chosen(host, "launch=a", "graph", names=["node"]) == [KernelSearch("node", 2)]
    assert chosen(host, "launch=a", names=["late"], is_cut_short=True) == [KernelSearch("late", 2)]
    with pytest.raises(UsageError, match="launched no kernel 'late'"):
        chosen(host, "launch=a", names=["late"])


def test_the_kernels_of_a_child_process_are_left_out(host):
    found = chosen("/bin/sh", "-c", '"$0" launch=childs launch=both; exec "$0" launch=both', host)
    assert reasons(found) == [("both", None), ("childs", "a child process launched it")]


def test_a_launch_from_python_is_marked(built, monkeypatch):
    monkeypatch.setenv("STAND_INS", str(built))
    monkeypatch.setenv("PYTHONPATH", str(HELPERS))
    found = chosen(sys.executable, "-c", "import stand_in_cuda as cuda; cuda.launch('add_kernel')")
    assert found == [KernelSearch("add_kernel", 2, must_be_own=True, is_from_python=True)]


def test_without_a_record_the_kernels_have_to_be_named(host):
    assert cudainfo("record", "off").status == 0
    assert isinstance(runner_of(host).plain(within(60)).records, Unavailable)
    assert chosen(host, "launch=a", names=["b", "a", "b"]) == [KernelSearch("b", 2), KernelSearch("a", 2)]
    with pytest.raises(SourceError, match="kernels are unknown, because recording is off; name them in --kernel"):
        chosen(host, "launch=a")
