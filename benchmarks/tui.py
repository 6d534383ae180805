"""Times the full-screen view on hang_full, from a key's press to the last byte of the screen that answers it."""

import fcntl
import os
import pty
import select
import statistics
import struct
import sys
import tempfile
import termios
import time
from collections import defaultdict
from pathlib import Path

import pyte
from common import ROOT, compile_bytecode, unpack

ROUNDS, SCROLLS = 5, 10
SIZES = ((80, 24), (250, 60))
TARGETS = {"First screen": 500, "New filter": 100, "New filter, lanes of one warp": 100}
TARGETS |= {"First screen, a hang": 500, "First screen, a crash": 500}
PAGE_DOWN, DOWN = "\x1b[6~", "\x1b[B"
QUIET_SECONDS = 0.15


class View:
    def __init__(self, dump: str, size: tuple[int, int], state: str, *page: str) -> None:
        self._screen = pyte.Screen(*size)
        self._stream = pyte.ByteStream(self._screen)
        self._began = time.perf_counter()
        self._pid, self._fd = pty.fork()
        if self._pid == 0:
            fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", size[1], size[0], 0, 0))
            words = ["-m", "cudainfo", "tui", *page, "--core", dump, "--source-map", f"/src={ROOT}/samples/programs"]
            os.execve(sys.executable, [sys.executable, *words], {"TERM": "xterm-256color", "XDG_STATE_HOME": state})

    def press(self, keys: str, expected: str) -> float:
        """Returns the milliseconds until the screen showed that text. Parsing the output is not timed."""
        if keys:
            self._began = time.perf_counter()
            os.write(self._fd, keys.encode())
        while select.select([self._fd], [], [], 20)[0]:
            bursts: list[tuple[float, bytes]] = []
            while select.select([self._fd], [], [], QUIET_SECONDS)[0]:
                data = os.read(self._fd, 1 << 20)
                bursts.append((time.perf_counter(), data))
            shown_at = None
            for moment, data in bursts:
                self._stream.feed(data)
                # Each drawing ends by resetting the attributes, and perhaps showing the cursor.
                is_whole = b"\x1b[0m" in data[-20:]
                if shown_at is None and is_whole and any(expected in line for line in self._screen.display):
                    shown_at = moment
            if shown_at:
                return (shown_at - self._began) * 1000
        sys.exit(f"The screen never showed {expected!r}:\n" + "\n".join(self._screen.display))

    def position(self) -> int:
        return int(self._screen.display[-2].split()[-1].partition("/")[0])

    def close(self) -> None:
        os.close(self._fd)
        os.waitpid(self._pid, 0)


def one_round(dump: str, size: tuple[int, int], times: dict[str, list[float]]) -> None:
    def paste(text: str) -> str:
        return f"/\x15\x1b[200~{text}\x1b[201~\r"

    def scroll(page: str, total: int) -> None:
        view.press("\x1b[H" + PAGE_DOWN, f"/{total}")
        jump = view.position() - 1
        for _ in range(SCROLLS):
            times[f"Scroll {page} by a screen"].append(view.press(PAGE_DOWN, f" {view.position() + jump}/{total}"))
        view.press(DOWN * jump, f" {view.position() + jump}/{total}")
        for _ in range(SCROLLS):
            times[f"Scroll {page} by a row"].append(view.press(DOWN, f" {view.position() + 1}/{total}"))

    with tempfile.TemporaryDirectory() as state:
        view = View(dump, size, state, "warps")
        times["First screen"].append(view.press("", "q Quit"))
        scroll("warps", 8448)
        times["New filter"].append(view.press(paste('Status == "Active" && FlatBlockIdx > 30'), "233 of 8448"))
        view.press("9", "270336 of 270336")
        scroll("lanes", 270336)
        times["New filter, lanes of one warp"].append(view.press(paste("FlatBlockIdx == 9 && WarpIndex == 2"), "32 of"))
        times["New filter, every lane"].append(view.press(paste('Status == "Active"'), "8448 of 270336"))
        view.close()


def open_on_summary(what: str, dump: str, size: tuple[int, int], times: dict[str, list[float]]) -> None:
    with tempfile.TemporaryDirectory() as state:
        view = View(dump, size, state)
        times[f"First screen, {what}"].append(view.press("", "q Quit"))
        view.close()
        view = View(dump, size, state)
        times[f"Summary of {what}"].append(view.press("", "Enter opens"))
        view.close()


def main() -> None:
    compile_bytecode()
    with tempfile.TemporaryDirectory() as folder:
        dump = unpack("hang_full", Path(folder, "dump"))
        crash = unpack("illegal_opt", Path(folder, "crash"))
        for size in SIZES:
            times: dict[str, list[float]] = defaultdict(list)
            for _ in range(ROUNDS):
                one_round(dump, size, times)
                open_on_summary("a hang", dump, size, times)
                open_on_summary("a crash", crash, size, times)
            print("{} x {}".format(*size))
            for name, values in times.items():
                target = TARGETS.get(name, 30 if name.startswith("Scroll") else None)
                line = f"  {name:<30} median {statistics.median(values):6.1f} ms, slowest {max(values):6.1f}"
                print(line + (f", target {target}" if target else ""))


if __name__ == "__main__":
    main()
