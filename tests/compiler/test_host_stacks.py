"""The host's stacks, from the real recorder in real interpreters and programs."""

import json
import os
import subprocess
import sys
import textwrap
import time

import pytest
from support import ROOT, TEST_PROGRAMS, cudainfo, tool

from cudainfo.analysis.host.frames import HostCode, leading_frame, python_frame, source_of
from cudainfo.recorder.host_stacks import line_at

FRAMES = """
    import asyncio, ctypes, json, os, sys, threading, traceback
    import stand_in_cuda as cuda
    truth = {}

    def go(name):
        truth[name] = [[frame.name, frame.filename, frame.lineno] for frame in traceback.extract_stack()[-2::-1]]
        cuda.launch(name)

    class Größe:
        def __init__(self):
            self.模型(
                "several lines",
            )

        def 模型(self, name):
            go(name)

    def numbers():
        yield go("generator")

    async def later():
        go("coroutine")

    def down(depth):
        return down(depth - 1) if depth else go("recursion")

    for _ in range(3000):
        Größe()
    list(numbers()), asyncio.run(later()), down(50), sorted([1], key=lambda _: go("callback"))
    for number in range(60):
        exec(compile("\\n" * number + f"go('made {number}')", "<cell>", "exec"))
        exec(compile("\\n" * number + f"(lambda: go('remade {number}'))()", "<cell>", "exec"))
    (thread := threading.Thread(target=lambda: go("thread"))).start(), thread.join()
    ctypes.PyDLL(cuda.driver._name).cuLaunchKernel(b"with the GIL", *[1] * 6, 0, None, None, None)
    print(json.dumps(truth), flush=True)
    os.wait() if os.fork() else go("child")
"""


def stacks_by_kernel(record):
    host = HostCode(record)
    return {call.kernel: host.stack(call.stack) for call in record.calls}


@pytest.mark.parametrize("minor", range(10, 16))
def test_python_frames_are_those_that_the_interpreter_reports(script, minor):
    printed, (record, child) = script(FRAMES, tool(f"python-3.{minor}") / "bin/python")
    stacks, truth = stacks_by_kernel(record), json.loads(printed)
    assert len(truth) == 126
    for name, frames in truth.items():
        assert [[frame.function, frame.path, frame.line] for frame in stacks[name][2:]] == frames, name
    assert source_of(leading_frame(stacks["generator"]))[0] == "cuda.launch(name)"
    assert [frame.function for frame in stacks["with the GIL"]] == ["<module>"]
    assert [frame.function for frame in stacks_by_kernel(child)["child"]] == ["launch", "go", "<module>"]


def test_lines_are_decoded_as_this_interpreter_decodes_them():
    with open(textwrap.__file__) as file:
        codes = [compile(file.read(), "", "exec")]
    for code in codes:
        codes += (constant for constant in code.co_consts if hasattr(constant, "co_code"))
        for start, end, line in code.co_lines():
            found = {
                line_at(code.co_linetable, code.co_firstlineno, at, sys.version_info[1]) for at in (start, end - 2)
            }
            assert found == {line}
    assert len(codes) > 10


@pytest.mark.parametrize(
    ("callers", "leader"),
    [
        ([("step", "/home/train.py"), ("<module>", "<string>")], "step"),
        ([("serve", "/env/site-packages/vllm/worker.py"), ("<module>", "<string>")], "serve"),
        ([("<module>", "<string>")], "<module>"),
    ],
)
def test_a_launcher_that_a_library_made_from_text_does_not_lead(callers, leader):
    inductor = ("run", "/env/site-packages/torch/_inductor/runtime.py")
    stack = [python_frame(*each, 5) for each in (inductor, ("launcher", "<string>"), inductor, *callers)]
    assert leading_frame(stack).function == leader


def test_an_unknown_python_is_left_alone_and_named(recorded, built, tmp_path):
    (source := tmp_path / "future.c").write_text(
        "char _PyRuntime[8] = {1}; const unsigned long Py_Version = 0x036300F0; int cuMemAlloc_v2(long *, long);\n"
        "int main(void) { long address; return cuMemAlloc_v2(&address, 1); }\n"
    )
    command = ["cc", "-rdynamic", source, built / "libcuda.so.1", f"-Wl,-rpath={built}", "-o", tmp_path / "future"]
    subprocess.run(command, check=True)
    _, (record,) = recorded(tmp_path / "future")
    page = cudainfo("allocations", "--record", record.path, "--columns", "AllocatedFrom")
    assert "in main" in page.out
    assert "does not know the layout of this build of Python 3.99" in page.err


def test_stacks_can_be_turned_off(script):
    _, (record,) = script("import stand_in_cuda as cuda; cuda.launch('one')", CUDAINFO_STACKS="0")
    assert "turned off" in stacks_by_kernel(record)["one"].reason


def test_a_full_table_of_stacks_says_so_and_keeps_what_it_has(script):
    text = """
        import stand_in_cuda as cuda
        for number in range(9000):
            exec(compile("cuda.allocate(1)", f"<cell {number}>", "exec"))
    """
    _, (record,) = script(text)
    first, last = (HostCode(record).stack(record.allocations[at].life.made_from) for at in (0, -1))
    assert (first[1].path, "no room" in last.reason) == ("<cell 0>", True)


@pytest.mark.parametrize("flags", ["-O0 -g", "-O2 -g", "-O2"])
def test_native_frames_name_the_caller_of_the_runtime(built, recorded, tmp_path, flags):
    source, libraries = TEST_PROGRAMS / "launching.cc", [built / "libcuda.so.1", built / "libnccl.so.2"]
    command = ["c++", *flags.split(), source, *libraries, f"-Wl,-rpath={built}", "-pthread", "-o", tmp_path / "a.out"]
    subprocess.run(command, check=True)
    _, (record,) = recorded(tmp_path / "a.out")
    host, (collective,) = HostCode(record), record.nccl.collectives
    assert (*collective.communicator[2:], *collective[1:6]) == (4, 3, 1, 1, "all-reduce", 100, "bfloat16", "max")
    stacks = [(call.kernel, host.stack(call.stack)) for call in record.calls[:-1]]
    assert (len(stacks), len(set(stacks))) == (13, 5)
    if "-g" in flags:
        assert [f'"{kernel}"' in source_of(leading_frame(stack))[0] for kernel, stack in stacks] == [True] * 13
        assert "ncclAllReduce" in source_of(leading_frame(host.stack(collective.stack)))[0]
    assert [leading_frame(dict(stacks)[kernel]).function for kernel in ("first", "padded")] == ["main", "padded"]
    os.utime(tmp_path / "a.out", (0, 0))
    assert {frame.function for frame in HostCode(record).stack(collective.stack) if "a.out" in frame.path} == {None}


def test_a_crash_leads_with_the_users_line(crash, tmp_path):
    words = crash(
        "illegal_opt",
        """
        def forward():
            cuda.launch(*KERNEL)
        forward(), cuda.launch(KERNEL[0], 99), cuda.launch("other"), cuda.launch(*KERNEL)
        """,
    )
    assert ", launched from träin.py:3 in forward:  cuda.launch(*KERNEL)\n" in cudainfo("summary", *words).out
    (fault,) = cudainfo("summary", *words, "--format", "json").json["faults"]
    assert [(f["function"], f["library"]) for f in fault["launched_from"]] == [
        ("launch", True),
        ("forward", False),
        ("<module>", False),
    ]
    places = [row["Launched From"] for row in cudainfo("grids", *words, "--format", "json").rows]
    assert places == ["träin.py:3 in forward", *["träin.py:4 in <module>"] * 3]
    os.utime(tmp_path / "träin.py", (time.time() + 100,) * 2)
    assert launching_frame(words) == ("cuda.launch(*KERNEL)", False)
    (tmp_path / "träin.py").write_text("\n\nedited since\n")
    assert launching_frame(words) == (None, True)
    assert "the file has changed" in cudainfo("summary", *words).out


def launching_frame(words):
    (fault,) = cudainfo("summary", *words, "--format", "json").json["faults"]
    return next((frame["source"], frame["has_changed"]) for frame in fault["launched_from"] if frame["leads"])


def test_a_script_that_is_edited_before_its_first_launch_is_not_quoted(crash):
    words = crash(
        "illegal_opt",
        """
        import time
        text = open(__file__).read()
        time.sleep(1.1), open(__file__, "w").write("innocent = 1\\n" * 9 + text)
        cuda.launch(*KERNEL)
        """,
    )
    assert launching_frame(words) == (None, True)


def test_a_kernel_that_matches_several_launches_is_given_to_none(crash):
    words = crash("graph_stale", "cuda.launch(*KERNEL)\ncuda.launch(*KERNEL)\n")
    output = cudainfo("summary", *words).out
    assert "unknown, because launches from träin.py:2 and träin.py:3 all match the grid" in output
    assert "launched from" not in output


@pytest.mark.parametrize(
    ("before", "line"),
    [
        ("pass", 5),
        ("cuda.launch('other')", 4),
        ("cuda.driver.cuMemcpyHtoDAsync_v2(None, None, 0, None)", 5),
        ("cuda.driver.cuMemsetD8_v2(None, 0, 0)", None),
        ("cuda.replay(), cuda.synchronize()", None),
    ],
)
def test_the_id_of_a_grid_picks_a_likely_launch_unless_other_kernels_may_have_taken_ids(crash, before, line):
    # The grid's id is 3.
    words = crash("graph_stale", f"{before}\n" + "cuda.launch(*KERNEL)\n" * 4)
    fault = cudainfo("summary", *words, "--format", "json").json["faults"][0]
    stack = fault["launched_from"]
    assert (stack and stack[-1]["location"], bool(fault["launch_assumption"])) == (
        line and f"träin.py:{line}",
        bool(line),
    )


def test_launches_from_one_line_through_different_callers_name_that_line(crash):
    words = crash("graph_stale", "def layer():\n    cuda.launch(*KERNEL)\nlayer()\nlayer()\n")
    fault = cudainfo("summary", *words, "--format", "json").json["faults"][0]
    assert [frame["function"] for frame in fault["launched_from"]] == ["launch", "layer"]


def test_a_use_after_free_in_a_graph_names_the_capture_the_replay_and_the_free(crash):
    words = crash(
        "graph_stale",
        """
        sums = cuda.allocate(1 << 20)
        cuda.launch(*KERNEL, stream=cuda.CAPTURING)
        cuda.free(sums)
        cuda.replay()
        """,
    )
    output = " ".join(cudainfo("summary", *words).out.split())
    for phrase in (
        ", captured from träin.py:3:",
        "Freed from träin.py:4: cuda.free(sums)",
        "Allocated from träin.py:2: sums = cuda.allocate(1 << 20) a caching allocator",
    ):
        assert phrase in output
    assert "Replayed from träin.py:5: cuda.replay()" in output
    (row,) = cudainfo("allocations", "--freed", *words, "--format", "json").rows
    assert (row["Allocated From"], row["Freed From"]) == ("träin.py:2 in <module>", "träin.py:4 in <module>")


WAITING = """
    from ctypes import c_uint64 as word
    def wait(stream, address, value): cuda.driver.cuStreamWaitValue32_v2(word(stream), word(address), value, 1)
    wait(0x10, 0x1000, 3), cuda.synchronize()
    wait(0x10, 0x2000, 1)
    cuda.launch("consume", stream=0x10), wait(0x10, 0x3000, 2)
    cuda.launch("ahead", stream=0x20)
    cuda.driver.cuEventRecord(word(5), word(0x10)), cuda.driver.cuStreamWaitEvent(word(0x20), word(5), 0)
    cuda.launch("reduce", stream=0x20)
"""


def test_an_idle_gpu_names_the_word_that_a_stream_waits_for(crash):
    words = crash("stream_wait", WAITING)
    (wait,) = cudainfo("summary", *words, "--format", "json").json["stream_waits"]
    assert (wait["stream"], wait["address"], wait["awaited"], wait["value"]) == (0x10, 0x2000, 1, None)
    assert (wait["kernels"], wait["streams_behind"]) == (["consume", "reduce"], [0x20])
    output = cudainfo("summary", *words).out
    assert "likely stream 0x10 waits for the word at 0x2000 to equal 1\n" in output
    assert "on the host" not in output


def test_a_wait_is_over_once_anything_behind_it_has_finished(crash):
    words = crash("stream_wait", f"{WAITING}    cuda.driver.cuStreamSynchronize(word(0x20))\n")
    assert cudainfo("summary", *words, "--format", "json").json["stream_waits"] == []


@pytest.mark.parametrize("is_met", [False, True])
def test_a_full_dump_tells_whether_the_word_has_its_value(crash, is_met):
    full = ROOT / "samples/crashes/paged_kv_full.nvcudmp.xz"
    address = cudainfo("allocations", full, "--format", "json").rows[0]["Device Ptr"]
    value = cudainfo("memory", hex(address), "--core", full, "--type", "uint32", "--format", "json").rows[0]["Value"]
    text = "from ctypes import c_uint64 as word; cuda.launch(*KERNEL)\n"
    text += f"cuda.driver.cuStreamWaitValue32_v2(word(16), word({address}), {value + 1 - is_met}, 1)"
    waits = cudainfo("summary", *crash("paged_kv_full", text), "--format", "json").json["stream_waits"]
    assert [wait["value"] for wait in waits] == ([] if is_met else [value])


@pytest.mark.parametrize("minor", range(10, 16))
def test_a_triton_kernel_has_the_key_that_it_was_launched_under(script, tmp_path, minor):
    files = {
        "runtime/jit.py": "def run(self, kernel, *args, grid, **kwargs):\n key = f'[{grid}]{kwargs}'\n self(kernel)",
        "backends/nvidia/driver.py": "def launch(f):\n driver.cuLaunchKernel(f, *[1] * 6, 0, None, None, None)",
    }
    text = f"""
        import ctypes, stand_in_cuda as cuda
        space, (small, tall, plain) = vars(cuda), [ctypes.create_string_buffer(b"peaks") for _ in range(3)]
        for name, code in {files}.items():
            exec(compile(code, "/triton/" + name, "exec"), space)
        for kernel, rows in [(small, 16), (tall, 512), (small, 16)]:
            cuda.run(cuda.launch, kernel, grid=rows, num_warps=8)
        cuda.launch(plain)
    """
    _, (record,) = script(text, tool(f"python-3.{minor}") / "bin/python")
    keys = [f"[{rows}]{{'num_warps': 8}}" for rows in (16, 512, 16)]
    assert [(call.kernel, call.configuration) for call in record.calls] == [("peaks", key) for key in (*keys, None)]
