"""The clock behind --stall. It runs only while nothing anywhere in the job can have launched."""

from __future__ import annotations

import time
from collections.abc import Callable, Container

import psutil

from cudainfo.capture.dumping import is_alive, mapped_size
from cudainfo.capture.peers import Peers
from cudainfo.capture.process_tree import ProcessTree
from cudainfo.capture.processes import uses_gpu
from cudainfo.capture.records import Records

_LONGEST_POLL = 1
"""Seconds. After a longer one the job may have been suspended, as by Ctrl-Z or Slurm, which is no stall."""
_LONGEST_INTERVAL = 2


class StallClock:
    def __init__(
        self, seconds: float, tree: ProcessTree, records: Records, peers: Peers, notify: Callable[[str], None]
    ) -> None:
        self._seconds, self._interval = seconds, min(seconds / 8, _LONGEST_INTERVAL)
        self._tree, self._records, self._peers, self._notify = tree, records, peers, notify
        self._polled = self._next_write = self._next_read = time.monotonic()
        self._quiet = 0.0
        self._last_active = self._last_launch = self._polled
        self._is_heartbeat_due = False
        self._unwatched: dict[int, float] = {}
        """Since when, by pid."""
        self._seen: dict[psutil.Process, tuple[tuple[int, int], bool]] = {}
        """How much each process without a record had mapped, and whether it used the GPU then."""
        self._said: set[str] = set()

    def has_run_out(self, has_launched: bool) -> bool:
        before, self._polled = self._polled, time.monotonic()
        self._quiet += min(self._polled - before, _LONGEST_POLL)
        is_due = self._polled >= self._next_read or self._quiet >= self._seconds
        recorded = self._records.watched
        if has_launched:
            self._last_launch = self._polled
        is_quiet = self._polled - self._last_launch >= self._interval / 2
        is_active = has_launched or (is_due and is_quiet and self._has_unwatched(recorded))
        self._is_heartbeat_due |= is_active
        if is_active or not recorded:
            self._last_active = self._polled
        if self._is_heartbeat_due and self._polled >= self._next_write:
            self._peers.write_heartbeat()
            self._is_heartbeat_due, self._next_write = False, self._polled + self._interval
        if is_due:
            self._next_read = self._polled + self._interval
            is_active |= (has_new_heartbeat := self._peers.has_new_heartbeat())
            is_held_back = has_new_heartbeat and self._polled - self._last_active > self._seconds
            if is_held_back and self._peers.job.tasks == 1 and self._peers.count:
                self._say_once("another run with this --output launches", "give each job a folder of its own")
        if is_active or not recorded:
            self._quiet = 0
        if self._quiet >= self._seconds and (unseen := self._peers.unseen):
            self._quiet = 0
            self._say_once(
                f"{unseen} of the job's {self._peers.job.tasks} tasks cannot be watched from here",
                "give each the same --stall and --output",
            )
        return self._quiet >= self._seconds

    def _has_unwatched(self, recorded: Container[int]) -> bool:
        """A process that is starting has no record for a moment, so only a lasting one is spoken of."""
        before, self._seen = self._seen, {}
        for pid, process in self._tree.processes.items():
            # Reading the mappings of all of a job's data loaders would take a tenth of a second.
            if pid not in recorded and (size := mapped_size(pid)):
                earlier, answer = before.get(process, (None, False))
                self._seen[process] = size, answer if size == earlier else is_alive(process) and uses_gpu(process)
        pids = [each.pid for each, (_, answer) in self._seen.items() if answer or each.pid in self._tree.listeners]
        self._unwatched = {pid: self._unwatched.get(pid, self._polled) for pid in pids}
        for pid, since in self._unwatched.items():
            if self._polled - since >= self._seconds:
                self._say_once(
                    f"{self._tree.about(pid).label} uses the GPU and has no record",
                    "let it keep the environment that it inherits, and leave room in TMPDIR",
                )
        return bool(pids)

    def _say_once(self, cause: str, remedy: str) -> None:
        if remedy not in self._said:
            self._said.add(remedy)
            self._notify(f"--stall will not fire while {cause}; {remedy}.")
