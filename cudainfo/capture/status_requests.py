"""How `cudainfo status FOLDER` asks each `cudainfo run` that writes there, on any machine, about its processes.

The runs watch one file in a hidden folder, which holds the latest request's number. Each answers in a file of its own.
"""

from __future__ import annotations

import fcntl
import json
import os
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

_FOLDER, _REQUEST, _PRESENT, _ANSWER = ".cudainfo-status", "request", ".run", ".answer"
_LOOK_SECONDS = 0.4
_PATIENCE = 5
"""Seconds since the request, or the latest answer to it."""


def _request_in(folder: str) -> tuple[int, bool]:
    """Returns its number, and whether stacks are wanted. Opening a file makes a network file system look again."""
    with open(os.path.join(folder, _REQUEST), "rb") as file:
        number, _, with_stacks = file.read(64).partition(b" ")
    return int(number) if number.isdigit() else 0, with_stacks == b"stacks"


class Answerer:
    def __init__(self, parent: str, aside: Aside) -> None:
        self._folder, self._aside = os.path.join(parent, _FOLDER), aside
        self._path = os.path.join(self._folder, f"{os.uname().nodename}.{os.getpid()}.{os.urandom(3).hex()}")
        self._answered, self._due = 0, 0.0
        self._lock: int | None = None

    def _appear(self) -> None:
        """The request's file is always there, since a network file system remembers for long that one is not."""
        self._unlock()
        with suppress(FileExistsError):
            os.mkdir(self._folder, 0o700)
        self._lock = os.open(self._path + _PRESENT, os.O_CREAT | os.O_WRONLY, PRIVATE)
        os.close(os.open(os.path.join(self._folder, _REQUEST), os.O_CREAT | os.O_WRONLY, PRIVATE))
        self._answered, _ = _request_in(self._folder)
        fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def poll(self, read: Callable[[bool], Answer]) -> None:
        if time.monotonic() < self._due or self._aside.is_busy:
            return
        self._due = time.monotonic() + _LOOK_SECONDS
        with suppress(OSError):
            if self._lock is None or not os.path.exists(self._path + _PRESENT):
                self._appear()
            number, with_stacks = _request_in(self._folder)
            if number != self._answered:
                self._answered = number
                self._aside.start(lambda: self._answer(number, read(with_stacks)))

    def _answer(self, number: int, answer: Answer) -> None:
        from cudainfo.support.codec import encode

        with suppress(OSError):
            write_atomically(self._path + _ANSWER, f"{number}\n{json.dumps(encode(answer))}".encode(), PRIVATE)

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
            if not _runs_in(self._folder):
                for name in os.listdir(self._folder):
                    os.remove(os.path.join(self._folder, name))
                os.rmdir(self._folder)


def _remove(path: str) -> None:
    for suffix in (_PRESENT, _ANSWER):
        with suppress(OSError):
            os.remove(path + suffix)


def _runs_in(folder: str) -> set[str]:
    paths = (os.path.join(folder, name) for name in os.listdir(folder) if name.endswith(_PRESENT))
    return {path.removesuffix(_PRESENT) for path in paths if not _was_killed(path)}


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
    try:
        if not (awaited := _runs_in(folder)):
            return
        number = _request_in(folder)[0] + 1
        with open(os.path.join(folder, _REQUEST), "wb") as file:
            file.write(b"%d %s" % (number, b"stacks" if with_stacks else b""))
    except FileNotFoundError:
        return
    except OSError as error:
        raise SourceError(f"The job in {parent} cannot be asked ({error.strerror})", "run this as its user") from None
    count, deadline = len(awaited), time.monotonic() + _PATIENCE
    with ProgressLine() as progress:
        while awaited and time.monotonic() < deadline:
            time.sleep(0.02)
            for path in list(awaited):
                if answer := _answer_in(path + _ANSWER, number):
                    deadline = time.monotonic() + _PATIENCE
                    yield answer
                if answer or not os.path.exists(path + _PRESENT):
                    awaited.remove(path)
            progress.update(f"{count - len(awaited):,} of {count:,} runs have answered")
    for path in sorted(awaited):
        host, pid, _ = os.path.basename(path).rsplit(".", 2)
        reason = f"`cudainfo run` (pid {pid} on {host}) has not answered in {_PATIENCE} s; check that it still runs."
        yield Answer((), [Unreadable(path + _PRESENT, reason)])


def _answer_in(path: str, number: int) -> Answer | None:
    from cudainfo.diagnosis.status.process import Answer
    from cudainfo.support.codec import decode

    with suppress(OSError, ValueError), open(path, "rb") as file:
        if int(file.readline(64)) >= number:
            return decode(Answer, json.load(file))
    return None
