"""Tracks the processes under a command, and writes the note files that identify each dump's process."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from contextlib import suppress

import psutil

from cudainfo.capture import variables
from cudainfo.capture.dumping import is_alive
from cudainfo.capture.folder import RunFolder
from cudainfo.diagnosis.notes import DUMP_SUFFIX, NOTE_SUFFIX, describe, write_note
from cudainfo.model.process import Process

_SEARCH_TIME_SHARE = 0.02
"""Listing processes is slow on a busy machine, so it may take only this share of the time."""
_MOST_SCANS = 5
_Environments = dict[psutil.Process, dict[str, str]]


class ProcessTree:
    def __init__(self, root: int, folder: RunFolder, pipes: str) -> None:
        self.host = os.uname().nodename
        self._folder = folder
        self.processes = {root: psutil.Process(root)}
        self.noted: dict[int, Process] = {}
        self._root = self.processes[root]
        self._pipes = pipes
        self._known: dict[int, Process] = {}
        self._exited_ranks: dict[tuple[int, int | None], Process] = {}
        self._workers: set[psutil.Process] = set()
        """Those that share the rank in their variables with another user of the GPU, and so have only inherited it."""
        self._next_search = 0.0

    def pipe(self, pid: int) -> str:
        return os.path.join(self._pipes, f"{self.host}.{pid}")

    def path(self, pid: int, suffix: str = DUMP_SUFFIX) -> str:
        """A process that has a file has a note."""
        if pid not in self.noted or not os.path.exists(self._folder.path(pid, NOTE_SUFFIX)):
            self.note(pid)
        return self._folder.path(pid, suffix)

    def listeners(self) -> list[int]:
        """Returns the pids whose driver has created its dump pipe."""
        try:
            names = (name.rpartition(".") for name in os.listdir(self._pipes))
            return sorted(int(pid) for host, _, pid in names if host == self.host and pid.isdecimal())
        except OSError:
            return []

    def living(self) -> list[psutil.Process]:
        return [process for process in self.processes.values() if is_alive(process)]

    def poll(self, force_search: bool = False) -> None:
        """Looks for new processes. A rank is stored only in the environment, so it is read while the process lives."""
        listeners = self.listeners()
        for pid in set(listeners) - self.noted.keys():
            with suppress(psutil.Error):
                self._track(psutil.Process(pid))
        if force_search or time.monotonic() >= self._next_search:
            began = time.monotonic()
            self._search()
            self._next_search = began + (time.monotonic() - began) / _SEARCH_TIME_SHARE
        if new := sorted(set(listeners) - self.noted.keys()):
            self._find_workers(listeners)
        for pid in new:
            self.note(pid)

    def adopt_orphans(self) -> None:
        """Finds those that detached between two searches, by the variables that they inherited.

        An exec cuts the reading of those short, and a fork outruns it, so it looks until two looks agree.
        """
        before: _Environments = {}
        for _ in range(_MOST_SCANS):
            found = _younger_processes()
            for process, environment in found.items():
                if environment.get(variables.PIPE, "").startswith(self._pipes):
                    self._track(process)
            if found == before and all(found.values()):
                return
            before = found
            time.sleep(0.005)

    def _search(self) -> None:
        found = set(self.living())
        for process in list(found):
            with suppress(psutil.Error):
                # An orphan is no longer under the root, so it is searched separately.
                if process is self._root or process.ppid() not in self.processes:
                    found.update(process.children(recursive=True))
        # Drop exited processes, or a long build would grow the table without limit.
        for pid in self.processes.keys() - {process.pid for process in found} - self.noted.keys():
            if self._folder.dump_of(pid) is None:
                del self.processes[pid]
                if (exited := self._known.pop(pid, None)) and exited.rank is not None:
                    self._exited_ranks[exited.rank, exited.world_size] = exited
        for process in found:
            self._track(process)

    def _track(self, process: psutil.Process) -> None:
        if process.pid in self.noted and self.processes.get(process.pid, process) != process:
            # The pid has come round again.
            self._folder.retire(process.pid)
            del self.noted[process.pid]
            self._known.pop(process.pid, None)
        self.processes[process.pid] = process
        with suppress(psutil.Error, OSError):
            started = int(process.create_time())
            rank, size = variables.rank_in(process.environ())
            earlier = self._known.get(process.pid)
            # A process that sets its title wipes its environment.
            if rank is not None or earlier is None or earlier.started != started:
                self._known[process.pid] = describe(process.pid, rank, size, started)

    def about(self, pid: int) -> Process:
        about = self._known.get(pid) or describe(pid)
        return about._replace(rank=None, world_size=None) if self.processes.get(pid) in self._workers else about

    def _find_workers(self, pids: list[int]) -> None:
        """Takes the rank from processes that use the GPU side by side with one rank, as spawned workers do."""
        by_rank = defaultdict(list)
        for pid in pids:
            if (about := self._known.get(pid)) and about.rank is not None and is_alive(self.processes[pid]):
                by_rank[about.rank, about.world_size].append(self.processes[pid])
        for same in (same for same in by_rank.values() if len(same) > 1):
            if len(workers := [each for each in same if set(_children(each)).isdisjoint(same)]) > 1:
                new = set(workers) - self._workers
                self._workers |= new
                for pid in self.noted.keys() & {each.pid for each in new}:
                    self.note(pid)

    def note(self, pid: int, **more: object) -> None:
        self.noted[pid] = self.about(pid)
        with suppress(OSError):
            write_note(self._folder.path(pid, NOTE_SUFFIX), self.noted[pid], **more)

    def _noted_ranks(self) -> set[int | None]:
        """By the variables, so that a task whose workers have notes is not taken for a rank that has none."""
        return {self._known.get(pid, note).rank for pid, note in self.noted.items()}

    def note_ranks_without_dumps(self) -> None:
        """Writes notes for ranks that hung or exited before using CUDA, so that triage can name them."""
        for process in self.living():
            rank = self.about(process.pid).rank
            is_launcher = any(
                other.pid != process.pid and self.about(other.pid).rank not in (None, rank)
                for other in _children(process)
            )
            if rank is not None and not is_launcher and rank not in self._noted_ranks():
                self.note(process.pid)
        # A different world size belongs to an outer launcher, whose helper processes inherit its rank.
        sizes, ranks = {n.world_size for n in self.noted.values()}, self._noted_ranks()
        for (rank, size), exited in self._exited_ranks.items():
            if size in sizes and rank not in ranks and exited.pid not in self.processes:
                self._known[exited.pid] = exited
                self.note(exited.pid)


def _children(process: psutil.Process) -> list[psutil.Process]:
    try:
        return process.children(recursive=True)
    except psutil.Error:
        return []


def _younger_processes() -> _Environments:
    found: _Environments = {}
    own = psutil.Process()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if pid != own.pid and (process := psutil.Process(pid)).create_time() >= own.create_time():
                found[process] = {}
                found[process] = process.environ()
    return found
