"""Asks the driver in running processes for dumps, and waits until they are whole."""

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
from cudainfo.dump.files import is_whole
from cudainfo.recorder.finding import name_beside, record_beside

STALL_SECONDS = 60.0
TICK = 0.05
INTERRUPTED = "interrupted"
_SECONDS_TO_BEGIN = 1


class Target:
    """A process, and where its driver writes."""

    def __init__(self, process: psutil.Process, templates: Sequence[str], folder: str) -> None:
        self.process = process
        self._templates = templates
        self._folder = folder
        self._before: dict[str, tuple[int, int]] = {}
        self.problem: str | None = None
        """Why it has no whole dump."""

    def _files(self) -> dict[str, tuple[int, int]]:
        found = {}
        for template in self._templates:
            for path in variables.matches(template, self._folder, self.process.pid):
                with suppress(OSError):
                    if stat.S_ISREG((status := os.stat(path)).st_mode):
                        found[path] = status.st_mtime_ns, status.st_size
        return found

    def state(self) -> tuple[str, int] | None:
        """Its dump, and how large that is so far."""
        fresh = [(marks, path) for path, marks in self._files().items() if self._before.get(path) != marks]
        return (max(fresh)[1], max(fresh)[0][1]) if fresh else None

    @property
    def dump(self) -> str | None:
        return state[0] if (state := self.state()) else None

    def request(self, pipe: str) -> None:
        """It ends the process. The driver settles on a name once, so an earlier dump is moved aside."""
        try:
            descriptor = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            self.problem = f"its driver does not listen on {pipe} ({error.strerror})"
            return
        try:
            # Without the pid in it, a name with a time may be any process's.
            is_own = all("%p" in template or "%t" not in template for template in self._templates)
            for path in self._files() if is_own else ():
                move_aside(path)
            self._before = self._files()
            os.write(descriptor, b"1\n")
        except OSError as error:
            self.problem = f"the dump cannot be requested ({error.strerror})"
        finally:
            os.close(descriptor)


def request_in_turn(pipes: Mapping[Target, str]) -> None:
    """Of processes that share a GPU and are asked in the same instant, one can fail to begin."""
    for target, pipe in pipes.items():
        target.request(pipe)
        deadline = time.monotonic() + _SECONDS_TO_BEGIN
        while not (target.problem or target.dump) and time.monotonic() < deadline:
            time.sleep(TICK / 10)


def name_aside(path: str) -> str:
    start = stem(path)
    names = (f"{start}.earlier-{number}{path[len(start) :]}" for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def move_aside(path: str) -> None:
    name = name_aside(path)
    os.rename(path, name)
    if record := record_beside(path):
        os.rename(record, name_beside(name))


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


@contextmanager
def paused(processes: Sequence[psutil.Process]) -> Iterator[None]:
    """A launcher ends every rank once the first has been dumped and has aborted, unless it is kept from noticing."""
    try:
        for process in processes:
            with suppress(psutil.Error):
                process.suspend()
        yield
    finally:
        for process in processes:
            with suppress(psutil.Error):
                process.resume()


def launchers_of(processes: Sequence[psutil.Process], tree: Collection[psutil.Process]) -> list[psutil.Process]:
    """The members of the family that stand above some of them."""
    above = set()
    for process in processes:
        with suppress(psutil.Error):
            above.update(process.parents())
    return [member for member in tree if member in above and member not in processes and len(processes) > 1]


def _has_open(process: psutil.Process, path: str) -> bool:
    try:
        return any(file.path == os.path.realpath(path) for file in process.open_files())
    except (psutil.Error, OSError):
        return False


def wait_until_whole(
    targets: Sequence[Target], stall_seconds: float, pause: Callable[[float], object] = time.sleep
) -> None:
    """Sets `problem` on those that fail. Processes take turns on a GPU, so any one's progress renews the stall_seconds.

    It stops early if `pause` returns something true.
    """
    pending = [target for target in targets if target.problem is None]
    last, changed = None, time.monotonic()
    while pending:
        for target in list(pending):
            was_alive, path = is_alive(target.process), target.dump
            if path and is_whole(path) and not _has_open(target.process, path):
                pending.remove(target)
            elif not was_alive:
                target.problem = f"it ended before its dump was {'whole' if path else 'begun'}"
                pending.remove(target)
        if (states := [target.state() for target in pending]) != last:
            last, changed = states, time.monotonic()
        is_late = time.monotonic() - changed > stall_seconds
        if pending and (is_late or pause(TICK)):
            for target in pending:
                what = "its dump did not grow" if target.dump else "its driver wrote nothing"
                target.problem = (
                    f"{what} for {stall_seconds:g} s (--stall_seconds waits longer)" if is_late else INTERRUPTED
                )
            return
