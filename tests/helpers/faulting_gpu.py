"""Plays a GPU for a suite of tests: a fault shows only at a flush, and the driver then writes the dump in FAULT."""

import ctypes
import json
import os
import resource
import threading

import stand_in_cuda as cuda

HALTED, HALTED_WITHOUT_DUMPS = 1, 2
DUMP, CONTEXT, KERNEL = json.loads(os.environ["FAULT"])
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
dumper = ctypes.CDLL(f"{os.environ['STAND_INS']}/libcudadebugger.so.1")
cuda.begin(CONTEXT, 0x7F47A8000000)
target, pipe = (
    os.environ[name].replace("%h", os.uname().nodename).replace("%p", str(os.getpid()))
    for name in ("CUDA_COREDUMP_FILE", "CUDA_COREDUMP_PIPE")
)
for name, path in (("source", DUMP), ("target", target)):
    (ctypes.c_char * 4096).in_dll(dumper, name).value = path.encode()
ctypes.c_void_p.in_dll(cuda.driver, "on_halt").value = ctypes.cast(dumper.write_dump, ctypes.c_void_p).value


def launch():
    cuda.launch(*KERNEL)


def synchronize():
    assert cuda.driver.cuCtxSynchronize() == 0


def work():
    launch(), synchronize()


def fault():
    launch()
    cuda.variable("state").value = HALTED


def hang():
    """The driver dumps on request."""
    os.mkfifo(pipe)
    requests = os.open(pipe, os.O_RDWR)
    threading.Thread(target=lambda: os.read(requests, 1) and dumper.write_dump(), daemon=True).start()
    cuda.variable("work_time").value = 60_000
    launch()


def fault_and_lose_the_dump():
    cuda.launch(*KERNEL, stream=7), dumper.begin_only()
    cuda.variable("state").value = HALTED_WITHOUT_DUMPS
