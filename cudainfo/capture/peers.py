"""The other copies of `cudainfo run` in a job, as under mpirun or srun. They meet in a folder that all can see.

Each has a file there that is named for its state, and all rewrite one more whenever they have seen a launch.
No time is ever compared, since the machines' clocks may differ.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from enum import Enum

from cudainfo.capture.variables import Job

_HEARTBEAT = "pulse"
_START_SECONDS = 30
"""All copies have started this long after one has."""
_TRIGGER_SECONDS = 10
"""And their triggers fire within this of each other."""


class State(Enum):
    WITHOUT_GPU = "without-gpu"
    WATCHING = "watching"
    DUMPING = "dumping"
    DUMPED = "dumped"
    DONE = "done"


class Peers:
    def __init__(self, parent: str | None, job: Job) -> None:
        """Without a `parent` folder there are none."""
        name = f".cudainfo-job-{hashlib.sha256(os.fsencode(job.name)).hexdigest()[:8]}"
        self._folder = os.path.join(parent, name) if parent else None
        self.job = job
        self._name, self._began = f"{job.task}-{os.urandom(6).hex()}", time.monotonic()
        self._state: State | None = None
        self._heartbeat = self._read_heartbeat()
        self._stale = {name for name in self._names() if name.endswith((State.DUMPING.value, State.DUMPED.value))}
        """Left by an attempt that was killed."""
        self.become(State.WITHOUT_GPU)

    def _path(self, name: str) -> str:
        """Raises OSError, like all that is done with it: a run that cannot meet others goes on alone."""
        if self._folder is None:
            raise FileNotFoundError
        return os.path.join(self._folder, name)

    def _names(self) -> set[str]:
        with suppress(OSError):
            return set(os.listdir(self._path("")))
        return set()

    def _others(self) -> Counter[str]:
        names = (name.partition(".") for name in self._names() - self._stale - {_HEARTBEAT})
        return Counter({name: state for name, _, state in names if name != self._name}.values())

    @property
    def count(self) -> int:
        return self._others().total()

    @property
    def is_any_dumping(self) -> bool:
        return not self._others().keys().isdisjoint((State.DUMPING.value, State.DUMPED.value))

    @property
    def unseen(self) -> int:
        """The job's tasks that have not come here. An earlier attempt of one task does not stand for another."""
        tasks = {name.partition("-")[0] for name in self._names() - {_HEARTBEAT}} | {str(self.job.task)}
        return max(0, self.job.tasks - (self.count + 1 if self.job.task is None else len(tasks)))

    def become(self, state: State) -> None:
        """The last copy to leave takes the folder along, so a later one may have to make it again."""
        before, self._state = self._state, state
        with suppress(OSError):
            if not os.path.exists(path := self._path(f"{self._name}.{state.value}")):
                os.makedirs(self._path(""), 0o700, exist_ok=True)
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
            if before not in (None, state):
                os.remove(self._path(f"{self._name}.{before.value}"))

    def _read_heartbeat(self) -> bytes:
        with suppress(OSError), open(self._path(_HEARTBEAT), "rb") as file:
            return file.read()
        return b""

    def write_heartbeat(self) -> None:
        with suppress(OSError), open(self._path(_HEARTBEAT), "wb") as file:
            file.write(os.urandom(8))

    def has_new_heartbeat(self) -> bool:
        """Whether any copy has, since the last call."""
        before, self._heartbeat = self._heartbeat, self._read_heartbeat()
        return self._heartbeat != before

    def wait_for_dumps(self, triggered: float, seconds: float, pause: Callable[[float], bool]) -> None:
        """The launcher ends every rank once one has ended, so none ends before all are dumped, or `pause` says so."""
        self.become(State.DUMPED)
        deadline = time.monotonic() + seconds
        while (now := time.monotonic()) < deadline:
            others = self._others()
            is_awaited = others[State.DUMPING.value] or (
                others[State.WATCHING.value] and now < triggered + _TRIGGER_SECONDS
            )
            if not is_awaited or pause(0.2):
                return

    def leave(self) -> None:
        self.become(State.DONE)
        others = self._others()
        have_all_come = not self.unseen or time.monotonic() - self._began > _START_SECONDS
        if self._folder and have_all_come and others.keys() <= {State.DONE.value, State.DUMPED.value}:
            shutil.rmtree(self._folder, ignore_errors=True)
