"""Plays a job of four ranks, its launcher, and the driver's dumps. In the fourth step, rank 2 goes wrong.

Usage: stand_in_job.py FOLDER MODE. The folder has the real dumps that stand for a GPU's states, and their contexts.
"""

import json
import os
import select
import socket
import struct
import subprocess
import sys
import threading
import time

folder, mode = sys.argv[1:3]
RANKS, ODD = 4, 2


def launch():
    pairs = [socket.socketpair() for _ in range(RANKS)]
    children = []
    for rank in range(RANKS):
        ends = pairs[rank][0].fileno(), pairs[rank - 1][1].fileno()
        variables = {**os.environ, "RANK": str(rank), "WORLD_SIZE": str(RANKS)}
        if mode == "spawned":
            variables = {**os.environ, "SLURM_PROCID": "0", "SLURM_NTASKS": "1"}
        command = [sys.executable, *sys.argv, *map(str, (rank, *ends))]
        children.append(subprocess.Popen(command, env=variables, pass_fds=ends))
    del pairs
    failed = next(filter(None, (os.wait()[1] for _ in children)), 0)
    time.sleep(0.6 * bool(failed))
    for child in children:
        child.kill()
    if failed:
        print("launcher: a rank has failed\n" * 50, flush=True)
    sys.exit(bool(failed))


def write_dump(state):
    with open(f"{folder}/{state}", "rb") as file:
        data = bytearray(file.read())
    struct.pack_into("<I", data, facts[state]["time_at"], int(time.time()))
    with open(expanded("CUDA_COREDUMP_FILE", ""), "wb", buffering=0) as file:
        file.write(data[:4096])
        time.sleep(0.1)
        file.write(data[4096:])
    os._exit(134)


def play_the_driver():
    os.mkfifo(pipe := expanded("CUDA_COREDUMP_PIPE", ""))
    os.read(os.open(pipe, os.O_RDWR), 1)
    time.sleep(0.2 * rank)
    # NCCL ends its kernel when a peer's socket closes.
    has_lost_peer = mode != "exit" and select.select(ring, [], [], 0)[0]
    write_dump("idle" if has_lost_peer else state)


def meet():
    """A barrier of sorts, so that no rank is still starting when another fails."""
    for _ in range(RANKS):
        os.write(ring[0], b".")
        os.read(ring[1], 1)


def go_wrong():
    if mode in ("absent", "subgroups", "spawned", "no_kernels"):
        time.sleep(60)
    if mode in ("exit", "fail"):
        os._exit(mode == "fail")
    if mode in ("fault", "spin", "spin_first"):
        cuda.launch(*facts[state]["launch"])
    if mode == "fault":
        time.sleep(0.3)
        write_dump("fault")
    if mode == "spin":
        time.sleep(60)
    if mode == "other_config":
        return cuda.all_reduce_configured(world, 1 << 15)
    if mode == "unwrapped":
        cuda.signal(world)
    if mode == "other_op":
        return cuda.all_gather(world)
    return cuda.all_reduce(world, 1 << 15 if mode == "other_size" else 1 << 16)


if len(sys.argv) == 3:
    launch()

import stand_in_cuda as cuda  # noqa: E402
from stand_in import expanded  # noqa: E402

rank, *ring = map(int, sys.argv[3:])
with open(f"{folder}/facts.json") as file:
    facts = json.load(file)
states = {"absent": "idle", "subgroups": "idle", "spawned": "idle", "fault": "fault"}
states |= {"spin": "own", "spin_first": "own"}
state = states.get(mode, "collective") if rank == ODD else "collective"
if mode == "no_kernels":
    state = "idle"
    cuda.use_no_kernels()
threading.Thread(target=play_the_driver, daemon=True).start()
meet()
cuda.begin(facts[state]["context"])
world = cuda.join(RANKS, rank)
rows, columns = cuda.split(world, rank // 2, rank % 2), cuda.split(world, rank % 2, rank // 2, is_blocking=False)
for step in range(20 if mode == "healthy" else 4):
    cuda.synchronize()
    time.sleep(0.1 * (mode == "healthy"))
    if step == 3 and rank == ODD and mode not in ("healthy", "network", "orders"):
        go_wrong()
    elif step == 3 and mode == "subgroups":
        # Rank 3 waits for rank 2 in its row, and so keeps rank 1 waiting in its column.
        cuda.all_reduce(rows)
        if rank != 3:
            cuda.synchronize()
            cuda.all_reduce(columns)
    elif step == 3 and rank == ODD and mode == "orders":
        cuda.all_reduce(rows)
    elif mode == "other_config":
        cuda.all_reduce_configured(world)
    else:
        cuda.all_reduce(world)
time.sleep(60 * (mode != "healthy"))
