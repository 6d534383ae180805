"""Tracks the processes under a command, and writes the note files that identify each dump's process."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from contextlib import suppress

import psutil

from cudainfo.capture import variables
from cudainfo.capture.dumping import is_alive, mapped_size
from cudainfo.capture.folder import RunFolder
from cudainfo.capture.history import History
from cudainfo.capture.pacing import Pace
from cudainfo.diagnosis.notes import DUMP_SUFFIX, NOTE_SUFFIX, describe, write_note
from cudainfo.model.process import Process
from cudainfo.recorder.finding import SUFFIX as RECORD_SUFFIX

_SEARCH_SHARE, _REVIEW_SHARE = 0.002, 0.001
"""Of a core: for finding new processes, and for looking at the known ones again."""
_MOST_SCANS = 5
_MOST_EXITED_RANKS = 4096
_Environments = dict[psutil.Process, dict[str, str]]


class ProcessTree:
    def __init__(self, root: int, folder: RunFolder, pipes: str, history: History) -> None:
        self.host = os.uname().nodename
        self._folder, self._pipes, self._history = folder, pipes, history
        self.processes = {root: psutil.Process(root)}
        """Those that have not been seen to end."""
        self.noted: dict[int, Process] = {}
        self.listeners: list[int] = []
        """The pids whose driver had created its dump pipe at the last poll."""
        self.records: dict[int, str] = {}
        """And the records that were being written then."""
        self.users: set[int] = set()
        """The pids that have had a pipe, a record or a note, until `finish` is called."""
        self._known: dict[int, Process] = {}
        self._exited_ranks: dict[tuple[int, int | None], Process] = {}
        self._workers: set[int] = set()
        """Those that share the rank in their variables with another user of the GPU, and so have only inherited it."""
        self._listed: set[str] = set()
        self._young: list[psutil.Process] = []
        self._searching, self._reviewing = Pace(_SEARCH_SHARE), Pace(_REVIEW_SHARE)

    def pipe(self, pid: int) -> str:
        return os.path.join(self._pipes, f"{self.host}.{pid}")

    def path(self, pid: int, suffix: str = DUMP_SUFFIX) -> str:
        """A process that has a file has a note."""
        if pid not in self.noted or not os.path.exists(self._folder.path(pid, NOTE_SUFFIX)):
            self.note(pid)
        return self._folder.path(pid, suffix)

    def living(self) -> list[psutil.Process]:
        return list(filter(is_alive, self.processes.values()))

    @property
    def is_running(self) -> bool:
        return any(map(is_alive, self.processes.values()))

    def poll(self, force_search: bool = False) -> None:
        """Looks for new processes. A rank is stored only in the environment, so it is read while the process lives."""
        self._list_files()
        arrived = {*self.listeners, *self.records} - self.users
        # A process's pipe and record are removed when it ends, so these are another's.
        for pid in arrived & self.noted.keys():
            self._retire(pid)
        self.users |= arrived
        new = [pid for pid in self.listeners if pid not in self.noted]
        for pid in new:
            with suppress(psutil.Error):
                self._track(psutil.Process(pid))
        # A record's name has no host, so its pid may be a container's. Only a search shows that it is one of ours.
        is_stranger = any(map(mapped_size, arrived - self.processes.keys()))
        if force_search:
            self._listed.clear()
        for process in filter(None, map(self.processes.get, arrived.difference(new))):
            self._track(process)
        self._searching.run(self._search, force_search or is_stranger)
        self._reviewing.run(self._review, force_search)
        if new:
            self._find_workers()
        for pid in new:
            self.note(pid)

    def _list_files(self) -> None:
        self.listeners, self.records = [], {}
        with suppress(OSError):
            for name in os.listdir(self._pipes):
                start, _, end = name.rpartition(".")
                if start == self.host and end.isdecimal():
                    self.listeners.append(int(end))
                elif name.endswith(RECORD_SUFFIX) and start.isdecimal():
                    self.records[int(start)] = f"{self._pipes}/{name}"
        self.listeners.sort()

    def finish(self, pid: int) -> None:
        """Lets go of a user of CUDA that has ended, once its record has been kept."""
        with suppress(OSError):
            os.remove(self.pipe(pid))
        self.users.remove(pid)
        self.processes.pop(pid, None)
        if pid not in self.noted:
            self._forget(pid)
        elif not self._folder.dump_of(pid):
            dropped = self._history.add(self._folder.path(pid, ""), pid, self.noted[pid].rank is not None)
            if dropped and self._folder.forget(dropped[1], dropped[0]):
                self._forget(dropped[1])

    def _forget(self, pid: int) -> None:
        self.noted.pop(pid, None)
        self._workers.discard(pid)
        if (exited := self._known.pop(pid, None)) and exited.rank is not None:
            self._exited_ranks[exited.rank, exited.world_size] = exited
            if len(self._exited_ranks) > _MOST_EXITED_RANKS:
                del self._exited_ranks[next(iter(self._exited_ranks))]

    def _retire(self, pid: int) -> None:
        """For a pid that has come round again."""
        self._history.rename(*self._folder.retire(pid))
        self._forget(pid)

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
        """Finds the new children of known processes. A machine has thousands of others, which are read only once."""
        before, self._listed = self._listed, set(os.listdir("/proc"))
        children: dict[int, list[psutil.Process]] = defaultdict(list)
        for pid in map(int, filter(str.isdecimal, self._listed - before)):
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                children[process.ppid()].append(process)
        # A process that was found between its fork and its exec still had its parent's variables.
        for process in filter(is_alive, self._young):
            self._track(process)
        found = [parent for pid in children if (parent := self.processes.get(pid)) and is_alive(parent)]
        for process in found:
            found += children.pop(process.pid, ())
        self._young = list(filter(is_alive, found))
        for process in self._young:
            self._track(process)

    def _review(self) -> None:
        """Drops exited processes, or a long build would grow the table without limit. Others may have called exec."""
        for pid, process in list(self.processes.items()):
            if is_alive(process):
                self._track(process)
            elif pid not in self.users:
                del self.processes[pid]
                if pid not in self.noted and self._folder.dump_of(pid) is None:
                    self._forget(pid)

    def _track(self, process: psutil.Process) -> None:
        is_other = self.processes.get(process.pid, process) != process or process.pid not in self.users
        if process.pid in self.noted and is_other:
            self._retire(process.pid)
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
        return about._replace(rank=None, world_size=None) if pid in self._workers else about

    def _find_workers(self) -> None:
        """Takes the rank from processes that use the GPU side by side with one rank, as spawned workers do."""
        by_rank = defaultdict(list)
        for process in filter(None, map(self.processes.get, self.listeners)):
            if (about := self._known.get(process.pid)) and about.rank is not None and is_alive(process):
                by_rank[about.rank, about.world_size].append(process)
        for same in (same for same in by_rank.values() if len(same) > 1):
            ancestors = {parent.pid for each in same for parent in _parents(each)}
            if len(workers := {each.pid for each in same} - ancestors) > 1:
                new = workers - self._workers
                self._workers |= new
                for pid in self.noted.keys() & new:
                    self.note(pid)

    def note(self, pid: int, **more: object) -> None:
        if pid not in self.noted:
            self.users.add(pid)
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
            if size in sizes and rank not in ranks and exited.pid not in self.processes.keys() | self.noted:
                self._known[exited.pid] = exited
                self.note(exited.pid)


def _parents(process: psutil.Process) -> list[psutil.Process]:
    try:
        return process.parents()
    except psutil.Error:
        return []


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
