"""How `cudainfo status FOLDER` asks each `cudainfo run` that writes there, on any machine, about its processes.

The runs watch a hidden folder for requests, which are empty files. Each run has one file for its answer, which
starts with the names of the requests that were there before it looked at its processes.
"""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from cudainfo.capture.aside import Aside
from cudainfo.errors import SourceError
from cudainfo.support.files import PRIVATE, write_atomically
from cudainfo.support.progress import ProgressLine

if TYPE_CHECKING:
    from cudainfo.diagnosis.status.process import Answer

_FOLDER, _REQUESTS, _WITH_STACKS = ".cudainfo-status", "requests", ".stacks"
_PRESENT, _SILENT, _ANSWER = ".run", ".silent", ".answer"
_LOOK_SECONDS = 0.4
_PATIENCE = 5
"""Seconds since the request, or the latest answer to it."""


class Answerer:
    def __init__(self, parent: str, aside: Aside) -> None:
        self._folder, self._aside = os.path.join(parent, _FOLDER), aside
        self._path = os.path.join(self._folder, f"{os.uname().nodename}.{os.getpid()}.{os.urandom(3).hex()}")
        self._answered: set[str] = set()
        self._due = 0.0
        self._lock: int | None = None

    def _appear(self) -> None:
        """The run's folder is not made again, as the program may be about to."""
        self._unlock()
        _remove(self._path)
        for folder in (self._folder, os.path.join(self._folder, _REQUESTS)):
            with suppress(FileExistsError):
                os.mkdir(folder, 0o700)
        self._lock = os.open(self._path + _PRESENT, os.O_CREAT | os.O_WRONLY, PRIVATE)
        fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def poll(self, read: Callable[[bool], Answer]) -> None:
        if time.monotonic() < self._due or self._aside.is_busy:
            return
        self._due = time.monotonic() + _LOOK_SECONDS
        with suppress(OSError):
            if self._lock is None or not os.path.exists(self._path + _PRESENT):
                self._appear()
            requests = set(os.listdir(os.path.join(self._folder, _REQUESTS)))
            before, self._answered = self._answered, requests
            if requests - before:
                with_stacks = any(name.endswith(_WITH_STACKS) for name in requests)
                self._aside.start(lambda: self._answer(requests, read(with_stacks)))

    def _answer(self, requests: set[str], answer: Answer) -> None:
        from cudainfo.support.codec import encode

        with suppress(OSError):
            text = f"{json.dumps(sorted(requests))}\n{json.dumps(encode(answer))}"
            write_atomically(self._path + _ANSWER, text.encode(), PRIVATE)

    def _unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
        self._lock = None

    def leave(self) -> None:
        """The last to leave takes the folder along."""
        self._aside.end()
        self._unlock()
        _remove(self._path)
        with suppress(OSError):
            if not _runs_in(self._folder, _PRESENT):
                shutil.rmtree(self._folder)


def _remove(path: str) -> None:
    for suffix in (_PRESENT, _SILENT, _ANSWER):
        with suppress(OSError):
            os.remove(path + suffix)


def _runs_in(folder: str, suffix: str) -> set[str]:
    paths = (os.path.join(folder, name) for name in os.listdir(folder) if name.endswith(suffix))
    return {path.removesuffix(suffix) for path in paths if not _was_killed(path)}


def has_runs(parent: str) -> bool:
    with suppress(OSError):
        return any(_runs_in(os.path.join(parent, _FOLDER), suffix) for suffix in (_PRESENT, _SILENT))
    return False


def _was_killed(path: str) -> bool:
    """Another machine's lock may not be seen from here."""
    host, *_ = os.path.basename(path).rsplit(".", 3)
    with suppress(OSError), open(path, "rb") as file:
        if host == os.uname().nodename:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return True
    return False


def ask(parent: str, with_stacks: bool) -> Iterator[Answer]:
    """Gives nothing where no run is left. Raises SourceError."""
    from cudainfo.diagnosis.status.process import Answer
    from cudainfo.model.triage import Unreadable

    folder = os.path.join(parent, _FOLDER)
    request = os.path.join(folder, _REQUESTS, os.urandom(8).hex() + (_WITH_STACKS if with_stacks else ""))
    try:
        awaited, silent = _runs_in(folder, _PRESENT), _runs_in(folder, _SILENT)
        if awaited:
            os.close(os.open(request, os.O_CREAT | os.O_WRONLY, PRIVATE))
    except FileNotFoundError:
        return
    except OSError as error:
        raise SourceError(f"The job in {parent} cannot be asked ({error.strerror})", "run this as its user") from None
    try:
        yield from _answers(awaited, os.path.basename(request))
    finally:
        with suppress(OSError):
            os.remove(request)
    for path in sorted(awaited | silent):
        # It is not waited for again, unless it puts its file back.
        with suppress(OSError):
            os.rename(path + _PRESENT, path + _SILENT)
        host, pid, _ = os.path.basename(path).rsplit(".", 2)
        reason = f"`cudainfo run` (pid {pid} on {host}) does not answer; if it has ended, remove {path}{_SILENT}."
        yield Answer((), [Unreadable(path + _SILENT, reason)])


def _answers(awaited: set[str], request: str) -> Iterator[Answer]:
    """Takes the runs that answer or leave out of `awaited`."""
    count, deadline = len(awaited), time.monotonic() + _PATIENCE
    with ProgressLine() as progress:
        while awaited and time.monotonic() < deadline:
            time.sleep(0.02)
            for path in list(awaited):
                if answer := _answer_in(path + _ANSWER, request):
                    deadline = time.monotonic() + _PATIENCE
                    yield answer
                if answer or not (os.path.exists(path + _PRESENT) or os.path.exists(path + _SILENT)):
                    awaited.remove(path)
            progress.update(f"{count - len(awaited):,} of {count:,} runs have answered")


def _answer_in(path: str, request: str) -> Answer | None:
    from cudainfo.diagnosis.status.process import Answer
    from cudainfo.support.codec import decode

    with suppress(OSError, ValueError), open(path, "rb") as file:
        if request.encode() in file.readline():
            return decode(Answer, json.load(file))
    return None
