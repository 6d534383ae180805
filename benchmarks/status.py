"""Times `status` of a large job's records from process start, beside their `triage`. Needs nvcc, and no GPU."""

import json
import os
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from common import CUDAINFO, Run, compile_bytecode, measure
from supervisor import build_stand_ins

from cudainfo.recorder import layout

RANKS, ODD, ROUNDS, MOST_SECONDS = 1000, 5, 3, 3
RANK = """
import sys, time, stand_in_cuda as cuda
is_odd = sys.argv[1] == "odd"
cuda.begin(); world = cuda.join(2, 0)
for step in range(5000):
    cuda.fill(cuda.allocate(512), step)
    with cuda.taking(30 if step % 50 == 0 and not is_odd else 0):
        cuda.all_reduce(world, 1024 + step)
    time.sleep(0.04 * (step % 50 == 0))
if not is_odd:
    with cuda.taking(cuda.FOR_LONG):
        cuda.all_reduce(world)
time.sleep(0.2)
"""


def recorded(folder: Path, role: str) -> str:
    """A real record, with full rings. The odd rank is always late, and leaves out the last call."""
    subprocess.run([*CUDAINFO, "run", "--output", folder / role, sys.executable, "-c", RANK, role], check=True)
    (path,) = (folder / role).glob("*.record")
    return str(path)


def write_job(folder: Path, ranks: int, usual: str, odd: str) -> None:
    folder.mkdir()
    for rank in range(ranks):
        header, tables, _ = layout.load(odd if rank == ODD else usual)
        joined = tables[layout.COMMUNICATORS]
        tables[layout.COMMUNICATORS] = joined._replace(data=joined.data[:-8] + struct.pack("2I", ranks, rank))
        host, pid = f"node{rank // 8}", 1000 + rank % 8
        (folder / f"{host}.{pid}.record").write_bytes(layout.pack(header, tables))
        note = {"kind": "cudainfo note", "format": 1, "host": host, "pid": pid, "rank": rank, "world_size": ranks}
        (folder / f"{host}.{pid}.note.json").write_text(json.dumps(note))
    os.sync()


def timed(command: str, folder: Path) -> Run:
    runs = sorted(measure([*CUDAINFO, command, str(folder), "--format", "json"], "ollectives") for _ in range(ROUNDS))
    return runs[ROUNDS // 2]


def main() -> None:
    compile_bytecode()
    with tempfile.TemporaryDirectory() as name:
        build_stand_ins(folder := Path(name))
        odd, usual = recorded(folder, "odd"), recorded(folder, "usual")
        for ranks in (RANKS // 10, RANKS):
            write_job(job := folder / str(ranks), ranks, usual, odd)
            status, triage = timed("status", job), timed("triage", job)
            found, theirs = json.loads(status.output), json.loads(triage.output)
            named = [each["process"]["rank"] for each in found["late_ranks"]], found["collectives"][0]["ranks"]
            if named != ([ODD], [ODD]) or theirs["collectives"][0]["ranks"] != [ODD]:
                sys.exit(f"Rank {ODD} is not named.")
            print(f"{ranks:,} ranks: {status.seconds:.2f} s and {status.megabytes:.0f} MB", end="")
            print(f", {status.seconds / triage.seconds:.2f} times triage's time")
    print(f"The target is {MOST_SECONDS} s for {RANKS:,}.")
    sys.exit(status.seconds > MOST_SECONDS)


if __name__ == "__main__":
    main()
