"""Plays a CUDA program and its driver: it honours the variables and the pipe, and writes a real dump slowly.

Usage: stand_in.py hang|deaf|stall|die|no-cuda DUMP
       stand_in.py crash|slow|busy DUMP
       stand_in.py launch MODE:DUMP...     starts one of the above for each rank, as torchrun does
       stand_in.py ... -p PID ...          plays cuda-gdb, attached to one of the above
"""

import gzip
import mmap
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time

STARTED = int(time.time())
PIECES = 8
ABORTED = 134


def expanded(variable, default):
    name = os.environ.get(variable, default).replace("%h", os.uname().nodename)
    return name.replace("%p", str(os.getpid())).replace("%t", str(STARTED))


def write_dump(source, pieces=PIECES):
    flags = os.environ.get("CUDA_COREDUMP_GENERATION_FLAGS", "").split(",")
    with open(source, "rb") as file:
        data = file.read()
    if "skip_global_memory" in flags and "skip_constbank_memory" not in flags:
        data = data[:68672]
    name = expanded("CUDA_COREDUMP_FILE", "core_%t_%h_%p.nvcudmp")
    if "gzip_compress" in flags:
        data, name = gzip.compress(data), name.removesuffix(".gz") + ".gz"
    size = -(-len(data) // PIECES)
    with open(name, "wb", buffering=0) as file:
        for piece in range(pieces):
            time.sleep(float(os.environ.get("PAUSE", 0.04)))
            file.write(data[piece * size :][:size])
    if pieces == PIECES:
        os._exit(ABORTED)


def attach(words):
    pid = words[words.index("-p") + 1]
    with open(f"/proc/{pid}/cmdline") as file:
        mode, source = file.read().split("\0")[-3:-1]
    if mode == "stall":
        time.sleep(30)
    if mode == "deaf":
        sys.exit("ptrace: Operation not permitted.")
    os.chdir(f"/proc/{pid}/cwd")
    shutil.copy(source, shlex.split(next(word for word in words if word.startswith("gcore")))[-1])


def map_the_gpu():
    with tempfile.TemporaryDirectory() as folder:
        os.mkdir(f"{folder}/dev")
        with open(f"{folder}/dev/nvidia-uvm", "w+b", buffering=0) as file:
            file.write(b"0")
            return mmap.mmap(file.fileno(), 1)


def launch(ranks):
    children = [
        subprocess.Popen(
            [sys.executable, __file__, *rank.split(":")],
            env={**os.environ, "RANK": str(number), "WORLD_SIZE": str(len(ranks))},
            start_new_session=True,
        )
        for number, rank in enumerate(ranks)
    ]
    # The first that fails ends the others.
    status = os.waitstatus_to_exitcode(os.wait()[1])
    for child in children:
        child.kill()
    sys.exit(status)


def main(mode, source=None):
    _mapping = mode != "no-cuda" and map_the_gpu()
    pipe = expanded("CUDA_COREDUMP_PIPE", "corepipe.cuda.%h.%p")
    if listens := mode != "no-cuda" and os.environ.get("CUDA_ENABLE_USER_TRIGGERED_COREDUMP") == "1":
        os.mkfifo(pipe)
        descriptor = os.open(pipe, os.O_RDWR)
    if os.environ.get("STUBBORN"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.write(1, b"launched %d\n" % os.getpid())
    if mode == "crash" and os.environ.get("CUDA_ENABLE_COREDUMP_ON_EXCEPTION") == "1":
        write_dump(source)
    # Nothing that a failed test leaves behind lives long.
    signal.alarm(60)
    while listens and mode not in ("deaf", "busy") and os.read(descriptor, 4096):
        time.sleep(0.5 * (mode == "slow"))
        write_dump(source, 3 if mode in ("stall", "die") else PIECES)
        if mode == "die":
            sys.exit(9)
    signal.pause()


if __name__ == "__main__":
    if "-p" in sys.argv:
        sys.exit(attach(sys.argv))
    launch(sys.argv[2:]) if sys.argv[1] == "launch" else main(*sys.argv[1:])
