"""`cudainfo break` in a real cuda-gdb: on dumps for what it does at a hit, and over driver.c for loads and launches."""

import ast
import subprocess

import pytest
from compiling import compile_cubin
from rewriting import IMAGE, Dump
from support import PAGE_COMMANDS, PROGRAMS, cudainfo, debug, debug_dump

from cudainfo.cubin.gating import gate_stop
from cudainfo.cubin.image import Cubin
from cudainfo.sass.gates import Gate, Span, with_gates

POINTS = "python from cudainfo.support import hosting; points = hosting.session().breakpoints().points"
LOADING = """
    import ctypes, struct, sys, stand_in_cuda as cuda
    cuda.begin(), cuda.launch("another")
    image = ctypes.create_string_buffer(open(sys.argv[1], "rb").read())
    loaded = ctypes.c_void_p.in_dll(cuda.driver, "loaded_image")
"""


@pytest.fixture(scope="module")
def gemm(tmp_path_factory):
    return compile_cubin(PROGRAMS / "gemm_tiles.cu", tmp_path_factory.mktemp("gemm"), 90, "-lineinfo")


@pytest.mark.parametrize("call", ["cuModuleLoadData(None, image)", "cuLibraryLoadData(None, image, 0, 0, 0, 0, 0, 7)"])
def test_the_driver_gets_the_gated_image_and_the_program_keeps_its_own(debugged, gemm, tmp_path, call):
    script = f"""{LOADING}
    print("status", cuda.driver.{call}, "own", image.raw[:-1] == open(sys.argv[1], "rb").read())
    open(sys.argv[2], "wb").write(ctypes.string_at(loaded.value, 1 << 14))
    """
    *_, run = debugged(script, "cudainfo break gemm_tiles.cu:13 --block 125,62", "run", words=(gemm, tmp_path / "got"))
    assert "status 0 own True" in run.out
    cubin = Cubin((tmp_path / "got").read_bytes())
    assert gate_stop(cubin, cubin.functions[0], Gate(Span(125, 125), Span(62, 62), Span(0, 0)))
    assert "0 launches" in run.err


def test_no_other_image_is_changed_and_a_refused_copy_is_not_the_programs_error(debugged, gemm):
    script = f"""{LOADING}
    def load(image):
        return cuda.driver.cuModuleLoadData(None, image), loaded.value == ctypes.addressof(image)
    print(load(image), load(ctypes.create_string_buffer(b".version 8.0")), end=" ")
    print(load(ctypes.create_string_buffer(image.raw[:64] + b"sgemm" + bytes(len(image)))), end=" ")
    ctypes.c_void_p.in_dll(cuda.driver, "only_image").value = ctypes.addressof(image)
    print(load(image))
    """
    commands = "cudainfo break sgemm --block 3", "cudainfo break other --block 3", "run", "disable 1", "run"
    runs = debugged(script, *commands, words=[gemm])[2::2]
    assert "(0, False) (0, True) (0, True) (0, True)" in runs[0].out
    assert "(0, True) (0, True) (0, True) (0, True)" in runs[1].out
    assert "no kernel named other" in runs[0].err
    assert "Breakpoint 1" not in runs[1].err


LAUNCHES = """
    import stand_in_cuda as cuda
    cuda.begin()
    for step in range(1, 1201):
        cuda.launch("_Z5otherv", step)
        cuda.launch("_ZN2at4fillIfEEvPT_" if step % 3 else "_ZN2at4fillIiEEvPT_", step, 64, STREAM)
        cuda.launch("_Z6refillv")
"""
TRACE = """
from cudainfo.breakpoints.tracking import Tracker
phases, count = [], Tracker.count
def traced(tracker, kernels, notice):
    left = count(tracker, kernels, notice)
    phases.append((tracker.phase.name, sum(each.launches for each in kernels), tracker.is_launch_sure))
    return left
Tracker.count = traced
"""


def traced(debugged, program, launch):
    """At each stop for a launch but those before the wanted one: the phase, and how many launches there have been."""
    commands = f"cudainfo break fill --launch {launch}", f"python exec({TRACE!r})", "run", "python print(phases)"
    *_, run, shown = debugged(program, *commands)
    phases = ast.literal_eval(shown.out)
    assert len(phases) <= 6
    return [each for each in phases if each[0] != "BEFORE"], run


@pytest.mark.parametrize("launch", [1, 2, 3, 1000])
def test_it_is_open_for_that_launch_alone_and_the_others_do_not_stop(debugged, launch):
    phases, run = traced(debugged, LAUNCHES.replace("STREAM", "0"), launch)
    assert phases == [("DURING", 3 * launch - 1, True), ("AFTER", 3 * launch - 1, True)]
    assert f"in launch {launch}" in run.err


def test_a_stream_that_stays_busy_only_delays_the_program_and_makes_the_launch_likely(debugged):
    phases, run = traced(debugged, LAUNCHES.replace("STREAM", "0xB5").replace("1201", "3"), 2)
    assert set(phases) == {("DURING", 5, False)}
    assert "exited normally" in run.out


def test_a_hit_while_the_launch_waits_for_its_stream_does_not_lose_it(debugged):
    hit = "python hosting.session().breakpoints()._count_launches(); print(points[0].tracker.phase.name)"
    commands = "set breakpoint pending on", "cudainfo break fill --launch 2", POINTS, "tbreak cuStreamQuery", "run"
    *_, waiting, end = debugged(LAUNCHES.replace("STREAM", "0"), *commands, hit, "continue")
    assert waiting.out == "BEFORE\n"
    assert "in launch 2" in end.err


@pytest.mark.parametrize(("leaving", "then"), [("delete", "continue"), ("detach", "echo")])
def test_no_launch_waits_for_a_breakpoint_that_is_gone(debugged, tmp_path, leaving, then):
    # gdb tells of a `detach` only once the program runs again.
    program = f"""
    import os, time, stand_in_cuda as cuda
    cuda.begin()
    for step in range(1200):
        if step == 2:
            while not os.path.exists("{tmp_path}/gone"): time.sleep(0.01)
            before = cuda.variable("own_queries").value
        cuda.launch("_ZN2at4fillIfEEvPT_", 1, 64, 0)
    open("{tmp_path}/queries", "w").write(str((before > 0, cuda.variable("own_queries").value - before)))
    """
    commands = (
        "set breakpoint pending on",
        "cudainfo break fill --launch 2",
        "break cuLaunchKernel",
        "ignore 2 1",
        "run",
        leaving,
        f"shell touch {tmp_path}/gone",
    )
    debugged(program, *commands, then, f"shell until test -s {tmp_path}/queries; do sleep 0.1; done")
    assert (tmp_path / "queries").read_text() == "(True, 0)"


def test_it_says_why_there_was_no_stop(debugged):
    wishes = {
        "fill --launch 1201": "1,200 launches",
        "fill --block 1200": "(1200,1,1)",
        "at::fill --filter 'FlatBlockIdx > 1199'": "(1200,1,1)",
        "fill --thread 0,1": "(64,1,1)",
        "fill --warp 2": "(64,1,1)",
        "fill --block 1199 --thread 63": "no thread",
        "fil": "no kernel named fil",
        "nowhere.cu:3": "nowhere.cu:3",
    }
    *_, run = debugged(LAUNCHES.replace("STREAM", "0"), *(f"cudainfo break {each}" for each in wishes), "run")
    said = [line for line in run.err.splitlines() if "did not stop" in line]
    assert [words in line for words, line in zip(wishes.values(), said, strict=True)] == [True] * len(wishes)


def test_the_hosts_function_of_the_same_name_does_not_stop(debugged):
    *_, run, listed = debugged(
        LAUNCHES.replace("STREAM", "0"), "cudainfo break cuLaunchKernel", "run", "info breakpoints"
    )
    assert "exited normally" in run.out
    assert "already hit" not in listed.out


def test_before_run_it_says_why_cuda_gdb_names_another_line(tmp_path):
    subprocess.run(["nvcc", "-g", "-G", "-arch=sm_90", "-o", tmp_path / "a", PROGRAMS / "gemm_tiles.cu"], check=True)
    _, device, host = debug(f"file {tmp_path}/a", "cudainfo break gemm_tiles.cu:13", "cudainfo break gemm_tiles.cu:24")
    assert ("line 13" in device.out, "will stop at gemm_tiles.cu:13" in device.err) == (False, True)
    assert ("line 24" in host.out, host.err) == (True, "")


def test_it_is_listed_and_deleted_like_any_breakpoint(debugged):
    typed = "gemm_tiles.cu:13 --launch 2 --block 1,2,0 --eval 'inside' --filter '!inside'"
    commands = "break main", f"cudainfo break {typed}", "disable 2", "cudainfo break", "info breakpoints", "delete 2"
    _, made, _, ours, theirs, _, none, run = debugged("", *commands, "cudainfo break", "run")
    assert "cudainfo_" not in made.err
    assert ours.out == f"2  {typed}  (disabled, 0 stops)\n"
    assert "gemm_tiles.cu" in theirs.out
    assert "cudainfo_" not in theirs.out
    assert "no breakpoints" in none.out
    assert "did not stop" not in run.err


def test_mistakes_set_no_breakpoint():
    mistakes = {
        "--block 3": "No line or kernel",
        "13": "kernel.cu:13",
        "*0x1000": "no line and no name",
        "k if x": "--filter",
        "k --launch 0": "1 or more",
        "k --filter 'Blok > 3'": "Blok",
        "k --block 3 --filter 'blockIdx.x > 3'": "No block can",
        "k --block 99999999999": "No block can",
        "k --eval x": "--filter",
        "k --eval x --filter 'x >'": "missing",
        "k --warp 1 --thread 2": "only one",
    }
    *outputs, listed = debug(*(f"cudainfo break {each}" for each in mistakes), "info breakpoints")
    assert [words in output.err for words, output in zip(mistakes.values(), outputs, strict=True)] == [True] * 11
    assert "No breakpoints" in listed.out
    assert "cudainfo gdb" in cudainfo("break", "k").err


def at_hit(path, options):
    """gdb would call `stop` at such a state. Returns its answer, the focus, and what was said."""
    commands = f"cudainfo break diverge.cu:4 {options}", POINTS
    *_, test, focus = debug_dump(path, *commands, "python print(points[0].stop())", "cudainfo focus")
    return ast.literal_eval(test.out.splitlines()[-1]), focus.out, test.err


@pytest.mark.parametrize(
    ("options", "focus"),
    [
        ("--block 5,4", "block (5,4,0), thread (1,0,0)"),
        ("--block 5,4 --thread 21", "block (5,4,0), thread (21,0,0)"),
        ("--filter 'Status == \"Breakpoint\" && FlatBlockIdx > 30'", "block (7,3,0)"),
        ("--filter 'FlatBlockIdx > 38 && Lane > 7'", "block (7,4,0), thread (13,0,0)"),
        ("--block 5 --eval threadIdx.x --filter 'threadIdx.x == 17'", "block (5,0,0), thread (17,0,0)"),
    ],
)
def test_a_hit_moves_the_focus_to_the_thread_that_is_asked_for(dump, options, focus):
    stops, found, _ = at_hit(dump("breakpoint"), options)
    assert stops is True
    assert focus in found


@pytest.mark.parametrize("options", ["--block 8", "--thread 9", "--thread 2", "--warp 1", "--filter 'Lane > 31'"])
def test_threads_that_are_elsewhere_or_gone_are_no_hit(dump, options):
    stops, focus, _ = at_hit(dump("breakpoint"), options)
    assert stops is False
    assert focus == debug_dump(dump("breakpoint"), "cudainfo focus")[0].out


def test_a_filter_that_cannot_be_decided_stops(dump):
    assert at_hit(dump("breakpoint"), "--block 3 --eval nothing --filter 'nothing > 1'")[0] is True


@pytest.fixture
def gated_dump(dump, tmp_path):
    """As if its kernel had been given the gate of `blockIdx.x == 100`."""
    rewritten = Dump(dump("breakpoint"))
    section = next(each for each in rewritten.of(IMAGE) if b"odd_path" in each.data)
    cubin = Cubin(bytes(section.data))
    (kernel,) = (function for function in cubin.functions if function.is_kernel)
    code, at = bytes(cubin.code(kernel)), cubin.elf.sections[kernel.section].offset
    section.data[at : at + len(code)] = with_gates(code, [Gate(Span(100, 100))], 90, 128)
    stop = gate_stop(Cubin(bytes(section.data)), kernel, Gate(Span(100, 100)))
    return rewritten.save(tmp_path / "gated"), stop


def test_the_line_is_closed_until_a_block_comes_to_the_gate(gated_dump):
    path, stop = gated_dump
    state = "python print(([at.enabled for at in point.locations], {at: gates[at].enabled for at in gates}))"
    commands = (
        "cudainfo break diverge.cu:4 --filter 'blockIdx.x == 100'",
        f"{POINTS}; point = points[0]; gates = point._gates",
    )
    steps = "python assert not point.stop()", state, f"python assert not gates[{stop}].stop()", state, "delete 1"
    *_, test, closed, _, opened, _, hidden = debug_dump(path, *commands, *steps, "maint info breakpoints")
    assert not test.err
    assert ast.literal_eval(closed.out) == ([False], {stop: True})
    assert ast.literal_eval(opened.out) == ([True], {stop: False})
    assert f"{stop:x}" not in hidden.out


def test_a_kernel_with_no_gate_is_said_to_be_slow(dump):
    assert "is slow" in at_hit(dump("breakpoint"), "--block 100")[2]
    assert "is slow" not in at_hit(dump("breakpoint"), "--thread 2")[2]


def test_pages_and_signatures_show_the_original_code(dump, gated_dump):
    paths = dump("breakpoint"), gated_dump[0]
    pages = [[each.out for each in debug_dump(path, *PAGE_COMMANDS)] for path in paths]
    in_kernel = "cudainfo focus --block 0 --warp 1", "cudainfo disassemble --all --format json"
    listings = [debug_dump(path, *in_kernel)[1].rows for path in paths]
    signatures = [cudainfo("summary", path, "--format", "json").json["signature"] for path in paths]
    assert pages[0] == pages[1]
    assert listings[0] == listings[1]
    assert any("R1, c[0x0][0x28]" in str(row) for row in listings[1])
    assert signatures[0] == signatures[1]
