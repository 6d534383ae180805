"""The files through which the shell command and cuda-gdb talk. They lie in a private folder, for one run."""

from __future__ import annotations

import os
import pickle
from typing import NamedTuple

from cudainfo.errors import Unavailable
from cudainfo.race.agent import Ended
from cudainfo.race.findings import Findings, Reproducer
from cudainfo.race.invocation import Invocation
from cudainfo.support.files import write_atomically

OUTPUT = "output"
_PROTOCOL = 5
"""cuda-gdb's Python may be older than this one."""


class SearchJob(NamedTuple):
    invocation: Invocation
    findings: Findings
    deadline: float


class OrderJob(NamedTuple):
    invocation: Invocation
    reproducer: Reproducer
    first: int


class Answer(NamedTuple):
    """The debugger's state. It is written at the start and after each step, so that a crash loses nothing."""

    findings: Findings | None = None
    result: Ended | Unavailable | None = None
    is_final: bool = False


def write(folder: str, message: SearchJob | OrderJob | Answer) -> None:
    name = "answer" if isinstance(message, Answer) else "job"
    write_atomically(os.path.join(folder, name), pickle.dumps(message, _PROTOCOL))


def read_job(folder: str) -> SearchJob | OrderJob:
    with open(os.path.join(folder, "job"), "rb") as file:
        job: SearchJob | OrderJob = pickle.load(file)
    return job


def take_answer(folder: str) -> Answer | None:
    """Gives each answer once, since a plan is too large to read at every poll."""
    taken = os.path.join(folder, "taken")
    try:
        os.replace(os.path.join(folder, "answer"), taken)
    except FileNotFoundError:
        return None
    with open(taken, "rb") as file:
        answer: Answer = pickle.load(file)
    return answer
