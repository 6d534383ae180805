"""Requests dumps from the driver in running processes, and waits until they are complete."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count

import psutil

from cudainfo.capture import variables
from cudainfo.diagnosis.notes import stem
from cudainfo.diagnosis.summary import saved
from cudainfo.dump.files import is_complete
from cudainfo.recorder.finding import SUFFIX as RECORD_SUFFIX
from cudainfo.support import log
from cudainfo.support.beside import KEPT_SUFFIX, name_beside

STALL_SECONDS = 60.0
POLL_SECONDS = 0.05
INTERRUPTED = "interrupted"
_START_TIMEOUT = 1


class Target:
    """A process to dump, with the file name templates that its driver uses."""

    def __init__(
        self, process: psutil.Process, templates: Sequence[str], folder: str, final: str | None = None
    ) -> None:
        """`final` is where `cudainfo run` moves the dump."""
        self.process = process
        self.final = final
        self._templates = [*templates, final] if final else templates
        self._folder = folder
        self._before: dict[str, tuple[int, int]] = {}
        self.problem: str | None = None
        """Why the process has no complete dump."""

    def _files(self) -> dict[str, tuple[int, int]]:
        """Returns each dump's time in nanoseconds and its size."""
        found = {}
        for template in self._templates:
            for path in variables.matches(template, self._folder, self.process.pid):
                with suppress(OSError):
                    if stat.S_ISREG((status := os.stat(path)).st_mode):
                        found[path] = status.st_mtime_ns, status.st_size
        return found

    def state(self) -> tuple[str, int] | None:
        """Returns the path and the current size of the newest dump that changed since the request."""
        changed = {path: version for path, version in self._files().items() if self._before.get(path) != version}
        newest = max(changed, key=lambda path: (changed[path], path), default=None)
        return None if newest is None else (newest, changed[newest][1])

    @property
    def dump(self) -> str | None:
        return state[0] if (state := self.state()) else None

    def request(self, pipe: str) -> None:
        """The dump ends the process. The driver chooses its file name only once, so an earlier dump is renamed."""
        try:
            descriptor = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            self.problem = f"its driver does not listen on {pipe} ({error.strerror})"
            return
        try:
            # A name with a time (%t) but no pid (%p) could match another process's dump.
            is_own = all("%p" in template or "%t" not in template for template in self._templates)
            for path in self._files() if is_own else ():
                move_aside(path)
            self._before = self._files()
            os.write(descriptor, b"1\n")
        except OSError as error:
            self.problem = f"the dump cannot be requested ({error.strerror})"
        finally:
            os.close(descriptor)


def request_dumps(pipes: Mapping[Target, str]) -> None:
    """Requests one dump at a time: of simultaneous requests on a shared GPU, one can fail to start."""
    for target, pipe in pipes.items():
        log.debug(__name__, "requesting a dump of process %d through %s", target.process.pid, pipe)
        target.request(pipe)
        deadline = time.monotonic() + _START_TIMEOUT
        while not (target.problem or target.dump) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS / 10)


def name_aside(path: str) -> str:
    start = stem(path)
    names = (f"{start}.earlier-{number}{path[len(start) :]}" for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def move_aside(path: str) -> None:
    name = name_aside(path)
    os.rename(path, name)
    for suffix in (RECORD_SUFFIX, saved.SUFFIX, KEPT_SUFFIX):
        with suppress(FileNotFoundError):
            os.rename(name_beside(path, suffix), name_beside(name, suffix))


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def mapped_size(pid: int) -> tuple[int, int] | None:
    """Returns the pages that a process has mapped, and the writable ones, or None once its main thread is exiting.

    This is a tenth of the cost of asking psutil whether it lives, and tells when its mappings have changed.
    """
    try:
        descriptor = os.open(f"/proc/{pid}/statm", os.O_RDONLY)
        try:
            size, *_, writable, _ = os.read(descriptor, 256).split()
        finally:
            os.close(descriptor)
    except (OSError, ValueError):
        return None
    return (int(size), int(writable)) if int(size) else None


def has_ended(pid: int) -> bool:
    """A process whose main thread has exited looks like a zombie while its other threads run on."""
    if mapped_size(pid):
        return False
    try:
        process = psutil.Process(pid)
        return not is_alive(process) and process.num_threads() == 1
    except psutil.Error:
        return not psutil.pid_exists(pid)


@contextmanager
def paused(processes: Sequence[psutil.Process]) -> Iterator[None]:
    """Suspends launchers, which would otherwise kill every rank once the first has been dumped and has aborted."""
    try:
        for process in processes:
            with suppress(psutil.Error):
                process.suspend()
        yield
    finally:
        for process in processes:
            with suppress(psutil.Error):
                process.resume()


def launchers_of(
    processes: Sequence[psutil.Process], tree: Collection[psutil.Process], has_peers: bool = False
) -> list[psutil.Process]:
    """Returns the members of `tree` that are ancestors of `processes`. A lone process needs none paused."""
    if len(processes) < 2 and not has_peers:
        return []
    ancestors = set()
    for process in processes:
        with suppress(psutil.Error):
            ancestors.update(process.parents())
    return [member for member in tree if member in ancestors and member not in processes]


def _has_open(process: psutil.Process, path: str) -> bool:
    try:
        return any(file.path == os.path.realpath(path) for file in process.open_files())
    except (psutil.Error, OSError):
        return False


def wait_until_complete(
    targets: Sequence[Target], stall_seconds: float, pause: Callable[[float], object] = time.sleep
) -> None:
    """Sets `problem` on the targets that fail. Processes share a GPU, so progress in any dump resets the stall timer.

    The wait ends early if `pause` returns a true value.
    """
    pending = [target for target in targets if target.problem is None]
    last, changed = None, time.monotonic()
    while pending:
        for target in list(pending):
            was_alive, path = is_alive(target.process), target.dump
            if path and is_complete(path) and not _has_open(target.process, path):
                pending.remove(target)
            elif not was_alive:
                target.problem = f"it ended before its dump was {'complete' if path else 'begun'}"
                pending.remove(target)
        if (states := [target.state() for target in pending]) != last:
            last, changed = states, time.monotonic()
        has_stalled = time.monotonic() - changed > stall_seconds
        if pending and (has_stalled or pause(POLL_SECONDS)):
            for target in pending:
                what = "its dump did not grow" if target.dump else "its driver wrote nothing"
                stall = f"{what} for {stall_seconds:g} s (--patience waits longer)"
                target.problem = stall if has_stalled else INTERRUPTED
            return
