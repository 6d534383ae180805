"""Times runs of counters.cu with warps frozen, beside cuda-gdb's only exact way, stepi. Needs a GPU and nvcc."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CASES = (
    ("2 128 2000000", "--block 0 --warp 1-3", "until 9", 2),
    ("264 1024 1000", "--block 0 --warp 1", "until 9", 15),
    ("264 1024 1000", "--block 0 --warp 1", "until 10", None),
)
INSTRUCTIONS_A_ROUND = 28


def inside_gdb():
    import gdb

    from cudainfo.debugger import private_api

    api, calls = private_api.load(), []
    resume = api.resume_warps_until

    def timed_resume(*arguments):
        began = time.monotonic()
        status = resume(*arguments)
        calls.append(time.monotonic() - began)
        return status

    def seconds(command):
        began = time.monotonic()
        gdb.execute(command, to_string=True)
        return time.monotonic() - began

    api.resume_warps_until = timed_resume
    for arguments, frozen, command, target in CASES:
        for step in ("break count", f"run {arguments}", "delete"):
            seconds(step)
        an_instruction = seconds("stepi 20") / 20
        for step in ("break count", f"run {arguments}", "delete", f"cudainfo freeze {frozen}"):
            seconds(step)
        calls.clear()
        took = seconds(f"cudainfo {command}")
        blocks, threads, rounds = map(int, arguments.split())
        by_stepi = an_instruction * INSTRUCTIONS_A_ROUND * rounds * blocks * threads / 32
        print(
            f"RESULT counters {arguments}, {command}: {took:.2f} s (target {target}), {sum(calls):.2f} s of it in "
            f"{len(calls)} driver calls; {by_stepi / took:,.0f} times faster than stepi at {an_instruction:.3f} s"
        )


def main():
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "counters"
        source = ROOT / "samples/programs/counters.cu"
        subprocess.run(["nvcc", "-g", "-G", "-arch=native", "-o", program, source], check=True)
        command = ["cuda-gdb", "-nx", "-batch", "-x", ROOT / "gdb_scripts/cudainfo.py", "-x", __file__, program]
        result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    lines = [line.removeprefix("RESULT ") for line in result.stdout.splitlines() if line.startswith("RESULT ")]
    print(*lines, sep="\n")
    if len(lines) != len(CASES):
        sys.exit(result.stderr)


inside_gdb() if "gdb" in sys.modules else main()
