"""Dumps a process by attaching cuda-gdb to it. Unlike the driver's own dumps, that leaves its GPU work running."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import tempfile
import time
from contextlib import suppress

from cudainfo.capture import variables
from cudainfo.capture.dumping import POLL_SECONDS, move_aside
from cudainfo.dump.files import is_complete
from cudainfo.support import log
from cudainfo.support.files import PRIVATE

_SECONDS_TO_DETACH = 10
_NOT_PERMITTED = (
    "cuda-gdb may not attach to it (another debugger has it, or that needs root, CAP_SYS_PTRACE or "
    "kernel.yama.ptrace_scope=0)"
)


def dump_attached(debugger: str, pid: int, path: str, is_full: bool, stall_seconds: float) -> str | None:
    """Returns the reason for a failure, or None. An earlier dump of that name is renamed."""
    try:
        with (
            tempfile.TemporaryDirectory(prefix=".", dir=os.path.dirname(os.path.abspath(path))) as folder,
            tempfile.TemporaryFile() as stderr,
        ):
            partial = os.path.join(folder, "dump")
            # A new session keeps Ctrl-C from cuda-gdb, which could otherwise leave the process stopped.
            with subprocess.Popen(
                [os.path.abspath(debugger), "-nx", "-q", "-batch", "-p", str(pid), *_commands(partial, is_full)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
                start_new_session=True,
                preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, ()),
            ) as child:
                has_ended = _wait(child, partial, stall_seconds)
            if is_complete(partial):
                os.chmod(partial, PRIVATE)
                if os.path.lexists(path):
                    move_aside(path)
                os.rename(partial, path)
                return None
            stderr.seek(0)
            errors = stderr.read().decode(errors="replace").strip()
            log.debug(__name__, "cuda-gdb on process %d ended with status %s: %s", pid, child.returncode, errors)
    except OSError as error:
        return f"{error.filename or path} cannot be used ({error.strerror})"
    if not has_ended:
        return f"cuda-gdb made no progress for {stall_seconds:g} s (--patience waits longer)"
    if "ptrace" in errors:
        return _NOT_PERMITTED
    why = errors.rpartition("\n")[2].rstrip(".") or "the process itself must be able to write to the folder"
    return f"cuda-gdb wrote no dump ({why})"


def _commands(path: str, is_full: bool) -> list[str]:
    """The target process writes the file, so the path must be absolute."""
    flags = "" if is_full else f"--cuda-flags {','.join(variables.LIGHT_DUMP_FLAGS)} "
    quoted = re.sub(r"([^\w/.-])", r"\\\1", path)
    gcore = f"gcore --no-cpu {flags}--cuda-core-file {quoted}"
    return ["-iex", "set debuginfod enabled off", "-ex", gcore, "-ex", "detach"]


def _wait(child: subprocess.Popen[bytes], path: str, stall_seconds: float) -> bool:
    """Returns whether cuda-gdb exited by itself. It is terminated once the dump stops growing."""
    size, changed = 0, time.monotonic()
    while child.poll() is None and time.monotonic() - changed <= stall_seconds:
        time.sleep(POLL_SECONDS)
        with suppress(OSError):
            if (now := os.path.getsize(path)) != size:
                size, changed = now, time.monotonic()
    if child.poll() is not None:
        return True
    # gdb detaches on SIGTERM.
    child.terminate()
    try:
        child.wait(_SECONDS_TO_DETACH)
    except subprocess.TimeoutExpired:
        child.kill()
    return False
