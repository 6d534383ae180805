"""One task of a job, with the stand-in driver. Each word is a step. A dump that is asked for is the file in DUMP."""

import ctypes
import os
import signal
import sys
import threading
import time

import stand_in
import stand_in_cuda as cuda

rank = int(os.environ.get("OMPI_COMM_WORLD_RANK", 0))


def play_the_driver():
    os.mkfifo(pipe := stand_in.expanded("CUDA_COREDUMP_PIPE", ""))
    os.read(os.open(pipe, os.O_RDWR), 1)
    time.sleep(rank)
    stand_in.write_dump(os.environ["DUMP"])


def work(seconds):
    for _ in range(int(seconds * 20)):
        cuda.launch("step")
        time.sleep(0.05)


if "OMPI_COMM_WORLD_RANK" in os.environ:
    mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
    mpi.MPI_Init(None, None)
mapping = stand_in.map_the_gpu()
cuda.begin()
if "CUDA_COREDUMP_PIPE" in os.environ:
    threading.Thread(target=play_the_driver, daemon=True).start()
cuda.launch("early")
cuda.synchronize()
cuda.fill(cuda.allocate(4096), 7)  # The launch
os.write(1, b"launched %d\n" % os.getpid())
for step in sys.argv[1:]:
    verb, _, amount = step.partition(":")
    if verb == "work" or (verb == "lead" and rank == 0):
        work(float(amount))
    elif verb == "sleep":
        time.sleep(float(amount))
    elif verb == "barrier":
        mpi.MPI_Barrier(ctypes.byref(ctypes.c_int.in_dll(mpi, "ompi_mpi_comm_world")))
    elif verb == "finish":
        mpi.MPI_Finalize()
    elif verb == "reduce":
        world = cuda.join(int(os.environ["OMPI_COMM_WORLD_SIZE"]), rank)
        for _ in range(3 if rank == int(amount) else 4):
            cuda.all_reduce(world)
    elif verb == "quit" and rank == int(amount):
        os._exit(3)
    elif verb == "lose-dump":
        ctypes.CDLL(f"{os.environ['STAND_INS']}/libcudadebugger.so.1").begin()
        time.sleep(60)
    elif verb == "segfault":
        os.kill(os.getpid(), signal.SIGSEGV)
