"""Dumps running processes: through cuda-gdb, which lets them run on, or through the driver, which ends them."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import psutil

from cudainfo.capture import processes
from cudainfo.capture.attaching import dump_attached
from cudainfo.capture.dumping import (
    POLL_SECONDS,
    Target,
    is_alive,
    launchers_of,
    name_aside,
    paused,
    request_dumps,
    wait_until_complete,
)
from cudainfo.capture.folder import publish
from cudainfo.capture.host_threads import host_states
from cudainfo.capture.records import keep_record
from cudainfo.capture.sockets import held_open
from cudainfo.diagnosis.host_threads import for_note
from cudainfo.diagnosis.notes import NOTE_SUFFIX, read_note, stem, write_note
from cudainfo.dump import DumpSource
from cudainfo.errors import SourceError
from cudainfo.model.process import Process
from cudainfo.model.summary.host import HostState
from cudainfo.recorder.finding import record_of_process

_AFTERMATH_SECONDS = 0.5
"""A process that the debugger has harmed dies as soon as it runs again."""


class Taken(NamedTuple):
    about: Process
    dump: str | None
    problem: str | None
    record: str | None = None
    earlier: str | None = None
    """The new name of an earlier dump that had the same path."""
    has_ended: bool = False
    """Whether the process did not outlive the debugger's visit."""
    host: HostState | None = None


def gpu_users(pids: list[int]) -> list[psutil.Process]:
    return list(dict.fromkeys(process for pid in pids for process in processes.gpu_users_under(pid)))


def hosts_of(users: list[psutil.Process]) -> dict[psutil.Process, HostState]:
    return host_states({process: record_of_process(process.pid) for process in users})


def by_debugger(
    debugger: str, process: psutil.Process, folder: str | None, is_full: bool, stall_seconds: float
) -> Taken:
    path = processes.dump_path(process, folder)
    about, host, aside = processes.about(process), hosts_of([process])[process], name_aside(path)
    problem = dump_attached(debugger, process.pid, path, is_full, stall_seconds)
    deadline = time.monotonic() + _AFTERMATH_SECONDS
    while is_alive(process) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
    earlier = aside if os.path.exists(aside) else None
    return Taken(about, path, problem, record_of_process(process.pid), earlier, not is_alive(process), host)


def listeners(pids: list[int]) -> dict[str, Target]:
    return {pipe: target for pid in pids for pipe, target in processes.listeners_under(pid).items()}


def by_driver(pids: list[int], by_pipe: dict[str, Target], stall_seconds: float) -> list[Taken]:
    targets = list(by_pipe.values())
    notes = [processes.about(target.process) for target in targets]
    # Skip the roots: `cudainfo run` must go on saving records, and a shell would notice its job being stopped.
    descendants = [member for pid in pids for member in processes.tree_of(pid)[1:]]
    dumped = [target.process for target in targets]
    hosts = hosts_of(dumped)
    with paused(launchers_of(dumped, descendants)), held_open([process.pid for process in dumped]):
        request_dumps({target: pipe for pipe, target in by_pipe.items()})
        wait_until_complete(targets, stall_seconds)
    return [
        Taken(about, _published(target), target.problem, host=hosts[target.process])
        for about, target in zip(notes, targets, strict=True)
    ]


def _published(target: Target) -> str | None:
    dump = target.dump
    return dump and publish(dump, target.final or dump.removesuffix(".gz"))


def add_note_and_record(taken: Taken, dump: str, on_problem: Callable[[str], None]) -> None:
    if taken.record:
        keep_record(taken.record, dump, on_problem)
    note = read_note(dump)
    is_noted = note and (note.pid, note.started) == (taken.about.pid, taken.about.started)
    with suppress(OSError, SourceError):
        host = for_note(taken.host, DumpSource(dump).taken_at(), is_snapshot=True) if taken.host else {}
        write_note(stem(dump) + NOTE_SUFFIX, note if note and is_noted else taken.about, **host)
