"""The real recorder against a stand-in driver that misses a fault. tests/gpu/test_live_flushes.py has the real one."""

import os
import signal
import struct
import subprocess
import sys

import pytest
from support import HELPERS

from cudainfo.recorder.preloading import with_recorder
from cudainfo.recorder.reading import read_record

DUMPS_ON = {"CUDA_ENABLE_COREDUMP_ON_EXCEPTION": "1"}
RUNS, HALTED, HALTED_WITHOUT_DUMPS, BLOCKED = range(4)
START = """import ctypes, os, sys, threading, time, stand_in_cuda as cuda
driver, state, flushes = cuda.driver, cuda.variable("state"), cuda.variable("timed_records")
cuda.begin(); memory = cuda.allocate(64)
"""
TWO_STREAMS = "cuda.launch('k', stream=16); cuda.launch('k', stream=32); "
WAYS = {
    "context": "driver.cuCtxSynchronize()",
    "stream": "driver.cuStreamSynchronize(0x10)",
    "other stream": "driver.cuStreamSynchronize(0x20)",
    "stream query": "driver.cuStreamQuery(0x10)",
    "event": "driver.cuEventRecord(5, 0x10) or driver.cuEventSynchronize(5)",
    "event query": "driver.cuEventRecord(5, 0x10) or driver.cuEventQuery(5)",
    "copy": "driver.cuMemcpyDtoH_v2(1, 1, 4)",
    "pageable copy": "driver.cuMemcpyDtoHAsync_v2(1, 1, 4, 0x10)",
    "free": "driver.cuMemFree_v2(memory)",
}
WITHOUT_A_STATUS = {
    "callback": "driver.cuLaunchHostFunc(0x10, None, None)",
    "pinned copy": "driver.cuMemcpyDtoHAsync_v2(0xB1, 1, 4, 0x10)",
    "destroy": "driver.cuCtxDestroy_v2(0xC0)",
    "thread": "(thread := threading.Thread(target=cuda.synchronize)).start() or thread.join()",
    "exit": "sys.exit()",
}


@pytest.fixture
def script(built, recorded):
    def start(text, **variables):
        variables = {"STAND_INS": str(built), "PYTHONPATH": str(HELPERS), **DUMPS_ON, **variables}
        return recorded(sys.executable, "-u", "-c", START + text, variables=variables, timeout=30)

    return start


@pytest.mark.parametrize("launch", ["cuda.launch('k', stream=0x10)", "driver.cuGraphLaunch(None, 0x10)"])
@pytest.mark.parametrize("way", [*WAYS, *WITHOUT_A_STATUS])
def test_no_call_succeeds_after_a_missed_fault(script, way, launch):
    result, (record,) = script(
        f"{launch}; state.value = {HALTED}; print({(WAYS | WITHOUT_A_STATUS)[way]}); os._exit(0)"
    )
    assert (result.returncode, result.stdout) == (-signal.SIGABRT, "")
    # Or the summary would take the launch for finished, and the memory for freed.
    assert (len(record.calls), record.allocations[0].life.ended) == (1, None)


@pytest.mark.parametrize("way", WAYS)
def test_where_the_driver_no_longer_dumps_the_call_gets_the_error(script, way):
    # A launch in another stream leaves no place for a fence, which would have given the error by itself.
    result, _ = script(f"{TWO_STREAMS}state.value = {HALTED_WITHOUT_DUMPS}; print({WAYS[way]})")
    assert result.stdout == "700\n"


@pytest.mark.parametrize("folder", ["", "/nowhere"])
def test_faults_are_flushed_with_no_record_too(built, script, folder):
    again = (
        f"os.execve(sys.executable, [*sys.orig_argv, 'again'], {{**os.environ, 'CUDAINFO_RECORD_FOLDER': {folder!r}}})"
    )
    result, _ = script(
        f"sys.argv[1:] or {again}\ncuda.launch('k'); state.value = {HALTED}; cuda.synchronize(); print()"
    )
    assert (result.returncode, result.stdout) == (-signal.SIGABRT, "")


TIMED_EVENT = "driver.cuEventCreate(ctypes.byref(event := ctypes.c_void_p()), 0); "


@pytest.mark.parametrize(
    ("steps", "flushes", "fences"),
    [
        ("cuda.synchronize()", 0, 0),
        ("cuda.launch('k'); cuda.synchronize(); cuda.synchronize(); driver.cuStreamQuery(0)", 0, 1),
        ("cuda.launch('k', stream=16); driver.cuStreamSynchronize(16); cuda.synchronize()", 0, 1),
        ("cuda.launch('k', stream=16); cuda.synchronize()", 1, 0),
        # A fence would make the answer "not ready".
        ("cuda.launch('k'); driver.cuStreamQuery(0)", 1, 0),
        (TWO_STREAMS + "driver.cuStreamSynchronize(32)", 1, 0),
        ("cuda.launch('k'); driver.cuMemcpyDtoH_v2(1, 1, 4); driver.cuStreamSynchronize(0)", 0, 1),
        ("cuda.launch('k'); [driver.cuMemcpyDtoHAsync_v2(0xB1, 1, 4, 0) for _ in 'abc']", 0, 1),
        ("cuda.launch('k', stream=0xCA); driver.cuEventRecord(5, 0xCA); cuda.synchronize()", 0, 0),
        ("driver.cuEventRecord(5, 0); cuda.launch('k'); driver.cuEventQuery(5)", 0, 0),
        ("cuda.launch('k'); driver.cuEventRecord(5, 0); cuda.launch('k'); driver.cuEventQuery(5)", 0, 1),
        # The program's own event is counted here, and its time is not disturbed by another.
        (TIMED_EVENT + "cuda.launch('k'); driver.cuEventRecord(event, 0); driver.cuEventQuery(event)", 0, 1),
        # The first stream's kernel may end after the first flush.
        (TWO_STREAMS + "[driver.cuStreamQuery(stream) for stream in (32, 16)]", 2, 0),
        # A fence in the first stream could queue behind the second's kernel.
        (TWO_STREAMS + "driver.cuEventRecord(5, 16); [driver.cuEventQuery(5) for _ in 'abc']", 1, 0),
        (TWO_STREAMS + "driver.cuEventRecord(5, 48); driver.cuEventQuery(5)", 0, 0),
        (
            TWO_STREAMS + "driver.cuEventRecord(5, 16); driver.cuStreamWaitEvent(48, 5, 0); "
            "driver.cuEventRecord(7, 48); driver.cuEventQuery(7)",
            1,
            0,
        ),
        # A graph may end in a copy, behind which a fence does nothing.
        ("cuda.replay(); driver.cuEventRecord(5, 0); driver.cuEventQuery(5)", 1, 1),
    ],
)
def test_only_unconfirmed_launches_are_flushed_or_fenced_and_no_capture_is_touched(script, steps, flushes, fences):
    counts = "flushes.value, *(cuda.variable(n).value for n in ('timed_records_in_programs_streams', 'strict_queries'))"
    assert script(f"{steps}; print({counts})")[0].stdout == f"{flushes + fences} {fences} 0\n"


def test_without_dumps_nothing_is_flushed(script):
    steps = "cuda.launch('k'); cuda.synchronize(); print(flushes.value)"
    assert script(steps, CUDA_ENABLE_COREDUMP_ON_EXCEPTION="0")[0].stdout == "0\n"


def test_a_flush_behind_work_that_waits_for_the_host_is_given_up_once(script):
    steps = (
        f"state.value = {BLOCKED}; print([driver.cuStreamSynchronize(16) for _ in range(50)].count(0), flushes.value)"
    )
    result, _ = script(TWO_STREAMS + steps)
    assert (result.returncode, result.stdout) == (0, "50 1\n")


def test_launches_wait_while_a_dump_begins(script, built):
    dumper = built / "libcudadebugger.so.1"
    result, (record,) = script(
        f"cuda.launch('a'); ctypes.CDLL('{dumper}').begin(); cuda.launch('b'); print('returned')"
    )
    assert (result.returncode, result.stdout, [call.kernel for call in record.calls]) == (134, "", ["a"])
    assert record.dump_began >= record.calls[0].time


@pytest.mark.parametrize(
    "child",
    [
        "os.system('LD_PRELOAD=libm.so.6 printenv LD_PRELOAD')",
        "os.environ['LD_PRELOAD'] = 'libm.so.6'; os.system('printenv LD_PRELOAD')",
        "os.environ['LD_PRELOAD'] = 'libm.so.6'; ctypes.CDLL(None).popen(b'printenv LD_PRELOAD', b'w'); os.wait()",
        "os.environ['LD_PRELOAD'] = 'libm.so.6'; ctypes.CDLL(None).execlp(b'printenv', b'x', b'LD_PRELOAD', None)",
        "os.execve(os.open('/usr/bin/printenv', 0), ['x', 'LD_PRELOAD'], {**os.environ, 'LD_PRELOAD': 'libm.so.6'})",
        "os.system('env LD_PRELOAD=libm.so.6 printenv LD_PRELOAD')",
        "__import__('subprocess').run(['printenv', 'LD_PRELOAD'], env={**os.environ, 'LD_PRELOAD': 'libm.so.6'})",
        "os.waitpid(os.posix_spawnp('printenv', ['x', 'LD_PRELOAD'], {**os.environ, 'LD_PRELOAD': 'libm.so.6'}), 0)",
    ],
)
def test_a_child_that_keeps_the_dumps_keeps_the_recorder(script, child):
    assert script(child)[0].stdout.startswith("libm.so.6:/")
    assert script(child, CUDA_ENABLE_COREDUMP_ON_EXCEPTION="0")[0].stdout == "libm.so.6\n"


def test_each_launch_keeps_its_arguments(script):
    _, (record,) = script("cuda.fill(memory, 7); cuda.launch('none'); [cuda.fill(memory, n, 0xCA) for n in (1, 2, 1)]")
    first, second = (call.passed for call in record.calls)
    assert first[:3] == (struct.pack("<Qi4xq", 0x1000, 7, -(1 << 36)), 512, ((0, 8), (8, 4), (16, 8)))
    assert second[:3] == (b"", 0, ())
    assert [struct.unpack("<8xi12x", each.arguments) for each in record.captures[0].passed] == [(1,), (2,)]


def test_arguments_are_bounded_and_never_another_launchs(script):
    large = "cuda.launch('large', stream={}, values=[(ctypes.c_short * 2500)(*[n] * 2500)])"
    _, (record,) = script(f"for n in range(300): cuda.fill(memory, n); {large.format(0)}; {large.format(0xCA)}")
    kept = {n: call.passed.arguments for n, call in enumerate(record.calls[1::2]) if call.passed}
    assert (250 <= len(kept) <= 256, max(kept), record.has_lost_arguments) == (True, 299, True)
    assert [n for n, arguments in kept.items() if arguments != struct.pack("<h", n) * 2048] == []


def test_a_running_programs_latest_launches_have_their_own_arguments(built, tmp_path):
    environment = os.environ | with_recorder(os.environ, lambda: str(tmp_path)) | DUMPS_ON
    environment |= {"STAND_INS": str(built), "PYTHONPATH": str(HELPERS)}
    steps = "for n in range(1, 1 << 30): cuda.fill(memory, n); n == 20000 and print()"
    with subprocess.Popen([sys.executable, "-uc", START + steps], env=environment, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        calls = [call for _ in range(20) for call in read_record(f"{tmp_path}/{process.pid}.record").calls[-3:]]
        process.kill()
    assert [call.passed and struct.unpack("<8xi12x", call.passed.arguments) for call in calls] == [
        (call.number,) for call in calls
    ]
