"""Times a small model server's requests, plainly and under the watchdog with a `status` each second. Needs PyTorch.

The two servers of a pair are alive at once and take turns, since whole runs vary by more than watching costs.
"""

import argparse
import subprocess
import sys
import tempfile
import threading
import time
from statistics import median, quantiles

CUDAINFO = [sys.executable, "-m", "cudainfo"]
TURN_SECONDS = 0.25


def serve() -> None:
    """Each line of input starts a turn, which prints its median and its longest request."""
    import torch

    torch.set_grad_enabled(False)
    model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(24))).half().cuda()
    batch = torch.randn(8, 1024, device="cuda").half()
    for _ in sys.stdin:
        times, end = [], time.perf_counter() + TURN_SECONDS
        while (began := time.perf_counter()) < end:
            model(batch)[0, 0].item()
            times.append(time.perf_counter() - began)
        print(median(times), max(times), flush=True)


def take_turn(server: subprocess.Popen) -> tuple[float, float]:
    print(file=server.stdin, flush=True)
    usual, longest = map(float, server.stdout.readline().split())
    return usual, longest


def time_pair(turns: int, folder: str) -> tuple[float, float, list[float]]:
    """Returns the ratio of the medians, the longest watched request, and how long each `status` took."""
    command, pipes = [sys.executable, __file__, "--serve"], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    watching = [*CUDAINFO, "run", "--kernel-timeout=5", "--keep-running", "--output", folder, "--"]
    is_over, looks = threading.Event(), []

    def look() -> None:
        while not is_over.wait(max(1 - looks[-1], 0) if looks else 0):
            began = time.monotonic()
            subprocess.run([*CUDAINFO, "status", str(watched.pid)], stdout=subprocess.DEVNULL, check=True)
            looks.append(time.monotonic() - began)

    with (
        subprocess.Popen(command, text=True, **pipes) as plain,
        subprocess.Popen(watching + command, text=True, **pipes) as watched,
    ):
        for server in (plain, watched) * 2:
            take_turn(server)
        (looker := threading.Thread(target=look)).start()
        results = [{each: take_turn(each) for each in (plain, watched)[:: 1 - at % 2 * 2]} for at in range(turns)]
        is_over.set(), looker.join()
    usual = [median(turn[server][0] for turn in results) for server in (plain, watched)]
    print(f"a request takes {usual[0] * 1e3:.3f} ms plainly, and {usual[1] * 1e3:.3f} ms watched", flush=True)
    return median(turn[watched][0] / turn[plain][0] for turn in results), max(t[watched][1] for t in results), looks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--turns", type=int, default=10)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        return serve()
    with tempfile.TemporaryDirectory() as folder:
        ratios, longest, looks = zip(*(time_pair(arguments.turns, folder) for _ in range(arguments.pairs)), strict=True)
    low, ratio, high = quantiles(ratios, method="inclusive")
    print(f"median latency: {ratio:.3f} times a plain run's (quartiles {low:.3f}, {high:.3f}); target at most 1.05")
    print(f"longest request: {max(longest) * 1e3:.1f} ms; target at most 100")
    print(f"status: {median(each for some in looks for each in some):.2f} s, in {sum(map(len, looks))} calls")
    return None


if __name__ == "__main__":
    main()
