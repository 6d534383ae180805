"""Starts the process of one run, and sees to it that it ends and leaves nothing behind."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from cudainfo.capture.dumping import is_alive
from cudainfo.errors import CudainfoError
from cudainfo.support.children import die_with_parent
from cudainfo.support.ending import ENDING_SIGNALS

_POLL_SECONDS, _SECONDS_TO_DIE = 0.01, 3.0
_MARK = "CUDAINFO_RACE_RUN"


class Child:
    """A process with a session and a private folder of its own."""

    def __init__(self) -> None:
        self.folder = tempfile.mkdtemp(prefix="cudainfo-race-")
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, words: Sequence[str], environment: Mapping[str, str], given: str | None, output: str) -> int:
        """Returns the pid. It reads the file `given`, and writes to `output` in the folder."""
        try:
            with open(given or os.devnull, "rb") as stdin, open(os.path.join(self.folder, output), "wb") as stdout:
                self._process = subprocess.Popen(
                    words,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stdout,
                    env={**environment, _MARK: self.folder},
                    start_new_session=True,
                    preexec_fn=die_with_parent,
                )
        except OSError as error:
            raise CudainfoError(f"{words[0]} does not start ({error.strerror})", "check that it runs here") from None
        return self._process.pid

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def activity(self) -> int | None:
        """How often its main thread has gone to sleep. None unless it sleeps now."""
        assert self._process
        with suppress(psutil.Error), (process := psutil.Process(self._process.pid)).oneshot():
            if process.status() == psutil.STATUS_SLEEPING:
                return process.num_ctx_switches().voluntary
        return None

    def wait(self, is_over: Callable[[], bool], on_wait: Callable[[], None]) -> int | None:
        """Returns the exit status, or None if the wait was over first."""
        assert self._process
        while (code := self._process.poll()) is None and not is_over():
            on_wait()
            time.sleep(_POLL_SECONDS)
        return code if code is None or code >= 0 else 128 - code

    def lines(self, name: str) -> list[str]:
        with suppress(FileNotFoundError):
            return Path(self.folder, name).read_text(errors="replace").splitlines()
        return []

    def kill(self) -> None:
        """Ends the process and all that it has started. The folder stays."""
        if process := self._process:
            # A second Ctrl-C must not cut this short.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)
            self._process = None
            _kill_all(process.pid, self.folder)
            process.poll()
            # A cuda-gdb that is killed leaves its copies of the modules here.
            shutil.rmtree(Path(os.environ.get("TMPDIR") or "/tmp", "cuda-dbg", str(process.pid)), ignore_errors=True)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def close(self) -> None:
        try:
            self.kill()
        finally:
            shutil.rmtree(self.folder, ignore_errors=True)


def _kill_all(session: int, folder: str) -> None:
    """Kills a run's processes. A daemon has left the session, but still has the mark in its environment."""

    def is_ours(process: psutil.Process) -> bool:
        with suppress(psutil.Error, OSError):
            return is_alive(process) and (os.getsid(process.pid) == session or process.environ().get(_MARK) == folder)
        return False

    give_up = time.monotonic() + _SECONDS_TO_DIE
    while (left := list(filter(is_ours, psutil.process_iter()))) and time.monotonic() < give_up:
        for process in left:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(_POLL_SECONDS)
