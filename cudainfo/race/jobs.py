"""The files through which the shell command and cuda-gdb talk. They lie in a private folder, for one run."""

from __future__ import annotations

import os
import pickle
import time
from typing import NamedTuple, cast

from cudainfo.errors import Unavailable
from cudainfo.race.agent import Ended
from cudainfo.race.findings import Findings, Reproducer
from cudainfo.race.invocation import Invocation
from cudainfo.support.files import write_atomically

OUTPUT = "output"
_PROTOCOL = 5
"""cuda-gdb's Python may be older than this one."""
_POLL_SECONDS = 0.01


class SearchJob(NamedTuple):
    invocation: Invocation
    findings: Findings
    deadline: float


class OrderJob(NamedTuple):
    invocation: Invocation
    reproducer: Reproducer
    first: int


Job = SearchJob | OrderJob


class Answer(NamedTuple):
    """The debugger's state. It is written at the start and after each step, so that a crash loses nothing."""

    findings: Findings | None = None
    result: Ended | Unavailable | None = None
    is_final: bool = False
    holding: Reproducer | None = None
    """The race whose threads a search has left held. The debugger then waits for the job of running one order."""


def write(folder: str, message: Job | Answer) -> None:
    name = "answer" if isinstance(message, Answer) else "job"
    write_atomically(os.path.join(folder, name), pickle.dumps(message, _PROTOCOL))


def await_job(folder: str) -> Job:
    while (job := _take(folder, "job")) is None:
        time.sleep(_POLL_SECONDS)
    return cast(Job, job)


def take_answer(folder: str) -> Answer | None:
    return cast(Answer | None, _take(folder, "answer"))


def _take(folder: str, name: str) -> object:
    """Gives each message once, since a plan is too large to read at every poll."""
    taken = os.path.join(folder, f"{name}.taken")
    try:
        os.replace(os.path.join(folder, name), taken)
    except FileNotFoundError:
        return None
    with open(taken, "rb") as file:
        return pickle.load(file)
