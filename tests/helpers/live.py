"""Builds programs for the GPU at hand, and reads their memory from cuda-gdb."""

import atexit
import fcntl
import json
import os
import pty
import select
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import termios
import time
from functools import cache
from pathlib import Path

from support import LOADER, PROGRAMS, TEST_PROGRAMS, cuda_gdb, debug, missing

DEBUG = "-g -G"
OPTIMISED = "-O3 -lineinfo"
WARPS = "cudainfo warps --format json"
AT_ODD_PATH = ("set breakpoint pending on", "break odd_path", "run")
ENGINES = ("auto", "stepping")
PROMPT = "(cuda-gdb) "
SIZE = (160, 40)
_HOMES = (PROGRAMS, TEST_PROGRAMS, PROGRAMS.with_name("crashes"), PROGRAMS.with_name("nans"))


@cache
def build(name, flags):
    if not shutil.which("nvcc"):
        missing("nvcc")
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    source = next(path for home in _HOMES if (path := home / f"{name}.cu").exists())
    subprocess.run(["nvcc", "-arch=native", "-o", folder / source.stem, source, *flags.split()], check=True)
    return folder / source.stem


def run_until_dumped(command, **options):
    """For `cudainfo run`. Driver 580 often gives up on the dump where many warps fail an assert."""
    for _ in range(8):
        result = subprocess.run(command, capture_output=True, text=True, **options)
        if "left no GPU dump" not in result.stderr:
            break
    return result


def line_of(path, mark):
    """The number of the line that ends with that comment."""
    return next(at for at, text in enumerate(path.read_text().splitlines(), 1) if text.endswith(f" {mark}"))


def stopped_at(location, arguments="", pointer="host_cells"):
    """Commands that run to a breakpoint, delete it, and note where the program's cells are."""
    note = [f"python cells = int(gdb.parse_and_eval('(long){pointer}'))"] if pointer else []
    return f"break {location}", f"run {arguments}", "delete", *note


def until_hung(folder, arguments=""):
    """Commands that start the program and interrupt it once it has launched its kernels."""
    log = folder / "printed"
    watch = f"until grep -qs launched {log}; do sleep 0.1; done; sleep 0.5; kill -INT %d"
    return (
        f"start {arguments} > {log}",
        f"python import subprocess; subprocess.Popen({watch!r} % gdb.selected_inferior().pid, shell=True)",
        "continue",
    )


def python_with(module):
    """The tests' own environment has no PyTorch."""
    check = f"import importlib.util as finder; assert finder.find_spec({module!r})"
    for python in filter(None, (os.environ.get("CUDAINFO_TORCH_PYTHON"), sys.executable, "python3")):
        if subprocess.run([python, "-c", check], capture_output=True).returncode == 0:
            return python
    return missing(f"a Python with {module} (name one in CUDAINFO_TORCH_PYTHON)")


def cells(count):
    """A command that prints the program's cells as JSON."""
    return f"python print(list(memoryview(bytes(gdb.cuda.read_global_memory(cells, {4 * count}))).cast('i')))"


def timed(command):
    """The last line that it prints is the seconds that the command took."""
    return f"python import time; began = time.time(); gdb.execute({command!r}); print(time.time() - began)"


def seconds(output):
    return float(output.out.split()[-1])


def session(program, engine, *steps, **options):
    """Runs commands, and returns the outputs of those given as (name, command), by name."""
    commands = [step if isinstance(step, str) else step[1] for step in steps]
    setup = ("set breakpoint pending on", f"set cudainfo engine {engine}")
    outputs = debug(*setup, *commands, start=[program], timeout=options.pop("timeout", 40), **options)[len(setup) :]
    # Shown by pytest when a test fails, and with -s.
    for command, output in zip(commands, outputs, strict=True):
        print(f"(cuda-gdb) {command[:90]}\n{output.out[-900:]}{output.err[-900:]}", end="")
    return {step[0]: output for step, output in zip(steps, outputs, strict=True) if not isinstance(step, str)}


def focus_of(output):
    """From `cudainfo warps --format json`: the block and warp index, and the line."""
    (row,) = (row for row in json.loads(output.out)["rows"] if row["Current"])
    return row["FlatBlockIdx"], row["Warp Index"], row["Line"]


class Terminal:
    """cuda-gdb on a real terminal, where Ctrl-C goes to whoever has it at that moment."""

    def __init__(self, program):
        self._pid, self._fd = pty.fork()
        if self._pid == 0:
            fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", SIZE[1], SIZE[0], 0, 0))
            os.environ["TERM"] = "xterm-256color"
            settings = ("-ex", "set style enabled off", "-ex", "set pagination off", "-ex", "set confirm off")
            os.execv(cuda_gdb(), [cuda_gdb(), "-nx", "-q", *settings, "-x", LOADER, program])
        self._written = b""
        self.press("")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        os.close(self._fd)

    def type(self, command, until=PROMPT):
        return self.press(command + "\n", until)

    def press(self, keys, until=PROMPT):
        os.write(self._fd, keys.encode())
        text, deadline = "", time.monotonic() + 15
        while until not in text:
            assert select.select([self._fd], [], [], max(0, deadline - time.monotonic()))[0], text
            text += self._read().decode(errors="replace")
        print(text, end="")
        return text

    def _read(self):
        self._written += (data := os.read(self._fd, 65536))
        return data

    def look(self, keys, *expected):
        """For the full-screen view, which draws only what has changed. Returns the screen once it has all of those."""
        import pyte

        os.write(self._fd, keys.encode())
        screen, deadline = pyte.Screen(*SIZE), time.monotonic() + 30
        stream = pyte.ByteStream(screen)
        stream.feed(self._written)
        while True:
            while select.select([self._fd], [], [], 0.3)[0]:
                stream.feed(self._read())
            text = "\n".join(screen.display)
            if all(part in text for part in expected):
                print(text)
                return text
            assert time.monotonic() < deadline, text
