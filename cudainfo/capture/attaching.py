"""Dumps a process by attaching cuda-gdb to it. Unlike the driver's own dumps, that leaves its GPU work running."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
import time
from contextlib import suppress

from cudainfo.capture import variables
from cudainfo.capture.dumping import TICK, move_aside
from cudainfo.dump.files import is_whole

_SECONDS_TO_DETACH = 10
_NOT_PERMITTED = (
    "cuda-gdb may not attach to it (another debugger has it, or that needs root, CAP_SYS_PTRACE or "
    "kernel.yama.ptrace_scope=0)"
)


def dump_attached(debugger: str, pid: int, path: str, is_full: bool, stall_seconds: float) -> str | None:
    """Returns what went wrong. An earlier dump of that name is moved aside."""
    try:
        with (
            tempfile.TemporaryDirectory(prefix=".", dir=os.path.dirname(os.path.abspath(path))) as folder,
            tempfile.TemporaryFile() as log,
        ):
            partial = os.path.join(folder, "dump")
            # Ctrl-C must not reach it: cut short, it could leave the process stopped.
            with subprocess.Popen(
                [os.path.abspath(debugger), "-nx", "-q", "-batch", "-p", str(pid), *_commands(partial, is_full)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                start_new_session=True,
            ) as child:
                has_ended = _wait(child, partial, stall_seconds)
            if is_whole(partial):
                if os.path.lexists(path):
                    move_aside(path)
                os.rename(partial, path)
                return None
            log.seek(0)
            said = log.read().decode(errors="replace").strip()
    except OSError as error:
        return f"{error.filename or path} cannot be used ({error.strerror})"
    if not has_ended:
        return f"cuda-gdb got nowhere for {stall_seconds:g} s (--stall_seconds waits longer)"
    if "ptrace" in said:
        return _NOT_PERMITTED
    why = said.rpartition("\n")[2].rstrip(".") or "the process itself must be able to write to the folder"
    return f"cuda-gdb wrote none ({why})"


def _commands(path: str, is_full: bool) -> list[str]:
    """The process writes the file, so the path must be absolute."""
    flags = "" if is_full else f"--cuda-flags {','.join(variables.LIGHT)} "
    quoted = re.sub(r"([^\w/.-])", r"\\\1", path)
    gcore = f"gcore --no-cpu {flags}--cuda-core-file {quoted}"
    return ["-iex", "set debuginfod enabled off", "-ex", gcore, "-ex", "detach"]


def _wait(child: subprocess.Popen[bytes], path: str, stall_seconds: float) -> bool:
    """Whether it ended by itself."""
    size, changed = 0, time.monotonic()
    while child.poll() is None and time.monotonic() - changed <= stall_seconds:
        time.sleep(TICK)
        with suppress(OSError):
            if (now := os.path.getsize(path)) != size:
                size, changed = now, time.monotonic()
    if child.poll() is not None:
        return True
    # gdb detaches when it is told to end.
    child.terminate()
    try:
        child.wait(_SECONDS_TO_DETACH)
    except subprocess.TimeoutExpired:
        child.kill()
    return False
