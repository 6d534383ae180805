"""Many users of the stand-in driver, forked from one launcher. Each word is a step.

serve:N:MAPPINGS:PAUSE   starts N processes with so many mappings, which launch and map memory after each pause
short:N[:WHAT]           runs N processes, two at a time, which launch once. WHAT is nccl, or refused for a failed call.
wait                     prints a line, and waits for one
exit:STATUS
"""

import ctypes
import mmap
import os
import signal
import sys
import time

import stand_in_cuda as cuda
from stand_in import expanded


def start(work, *arguments):
    if pid := os.fork():
        return pid
    os.mkfifo(expanded("CUDA_COREDUMP_PIPE", ""))
    cuda.begin()
    cuda.launch("step")
    work(*arguments)
    os._exit(0)


def serve(mappings, pause):
    # Shared ones are not merged with their neighbours.
    kept = [mmap.mmap(-1, 4096) for _ in range(int(mappings))]
    for step in range(int(600 / float(pause))):
        time.sleep(float(pause))
        cuda.launch("step")
        kept[0] = mmap.mmap(-1, 4096 * (1 + step % 97))


def short(what=None):
    if what == "nccl":
        cuda.all_reduce(cuda.join(2, 0, str(os.getpid())))
    if what == "refused":
        ctypes.c_size_t.in_dll(cuda.driver, "room").value = 1
        cuda.allocate(1 << 40)
    time.sleep(0.01)


servers = []
for word in sys.argv[1:]:
    verb, *values = word.split(":")
    if verb == "serve":
        servers += [start(serve, *values[1:]) for _ in range(int(values[0]))]
    elif verb == "short":
        for left in range(int(values[0]), 0, -2):
            for pid in [start(short, *values[1:]) for _ in range(min(left, 2))]:
                os.waitpid(pid, 0)
    elif verb == "wait":
        print("waiting", os.getpid(), flush=True)
        sys.stdin.readline()
for pid in servers:
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
sys.exit(int(values[0]) if verb == "exit" else 0)
