"""Runs a command with dumps set up, until it ends or its time is up."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

import psutil

from cudainfo.capture import variables
from cudainfo.capture.attaching import dump_attached
from cudainfo.capture.dumping import (
    INTERRUPTED,
    TICK,
    Target,
    is_alive,
    launchers_of,
    paused,
    request_in_turn,
    wait_until_whole,
)
from cudainfo.capture.process_tree import ProcessTree
from cudainfo.capture.records import Records
from cudainfo.diagnosis.notes import DUMP_SUFFIX, NOTE_SUFFIX, whose
from cudainfo.diagnosis.summary.schema import Process
from cudainfo.diagnosis.summary.signatures import agreeing
from cudainfo.diagnosis.triage.digests import is_without_fault
from cudainfo.dump.files import is_whole
from cudainfo.errors import CudainfoError

TIMED_OUT = 124
_GRACE_SECONDS = 5
_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_PASSED_ON = (*_ENDING, signal.SIGUSR1, signal.SIGUSR2)
_SENT_BY_TERMINAL = 0x80  # SI_KERNEL


class CannotRun(CudainfoError):
    def __init__(self, program: str, error: OSError) -> None:
        super().__init__(f"{program} does not start ({error.strerror}); check its path and its permissions.")
        self.exit_status = 127 if isinstance(error, FileNotFoundError) else 126


class Ending(NamedTuple):
    status: int
    has_timed_out: bool
    dumps: list[str]
    notes: list[Process]


class Supervisor:
    def __init__(
        self, folder: str, stall_seconds: float, notify: Callable[[str], None], debugger: Callable[[], str]
    ) -> None:
        self._debugger = debugger
        self._folder = folder
        self._patience = stall_seconds
        self._notify = notify
        self._announced: set[int] = set()

    def run(self, command: Sequence[str], is_full: bool, is_recorded: bool, timeout: float | None) -> Ending:
        earlier, self._is_full = self._dumps_of_host(), is_full
        # Network file systems may not have pipes, and other runs may share the folder.
        with tempfile.TemporaryDirectory(prefix="cudainfo-pipes-") as pipes, ExitStack() as files:
            environment = variables.with_dumps(os.environ, self._folder, pipes, is_full)
            self._records = Records(pipes, self._notify)
            environment |= self._records.variables(environment) if is_recorded else {}
            # `snapshot` finds it among our open files, for a child that has wiped its own environment.
            kept = files.enter_context(open(os.path.join(pipes, variables.KEPT), "w"))
            json.dump(variables.with_dumps({}, self._folder, pipes, is_full), kept)
            kept.flush()
            try:
                # Launchers and make hand descriptors down.
                self._child = subprocess.Popen(command, env=environment, close_fds=False)
            except OSError as error:
                raise CannotRun(command[0], error) from None
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, (*_PASSED_ON, signal.SIGCHLD))
            try:
                tree = self._tree = ProcessTree(self._child.pid, self._folder, pipes)
                has_timed_out = self._watch(timeout, earlier)
                if has_timed_out:
                    self._notify(f"The time of {timeout:g} s is up.")
                    self._dump_all(earlier)
                    self._end_all()
                else:
                    tree.look(thoroughly=True)
                    writers = self._targets(self._new_dumps(earlier))
                    self._wait_for(writers)
                    self._tell_problems(writers)
                self._records.look(tree.path)
                pids = self._new_dumps(earlier)
                for pid in set(pids) - tree.noted.keys():
                    tree.note(pid)
            finally:
                while signal.sigtimedwait(_PASSED_ON, 0):
                    pass
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        code = self._child.wait()
        status = TIMED_OUT if has_timed_out else code if code >= 0 else 128 - code
        return Ending(status, has_timed_out, list(map(tree.path, pids)), list(tree.noted.values()))

    def _watch(self, timeout: float | None, earlier: dict[int, int]) -> bool:
        """Returns whether the time ran out."""
        began = time.monotonic()
        while True:
            self._tree.look()
            self._records.look(self._tree.path)
            if self._child.poll() is not None:
                return False
            if timeout is not None and time.monotonic() - began >= timeout:
                return True
            for pid in self._tree.processes.keys() - self._announced:
                if pid not in earlier and os.path.exists(path := self._tree.path(pid)):
                    self._announced.add(pid)
                    self._tree.note(pid)
                    self._notify(f"{whose(self._tree.about(pid))} is dumped to {os.path.relpath(path)}.")
            received = signal.sigtimedwait((*_PASSED_ON, signal.SIGCHLD), TICK)
            # What the terminal sends, the command has got too.
            if received and received.si_signo != signal.SIGCHLD and received.si_code != _SENT_BY_TERMINAL:
                self._child.send_signal(received.si_signo)

    def _dumps_of_host(self) -> dict[int, int]:
        """When each pid's was last written."""
        found, start = {}, f"{os.uname().nodename}."
        with suppress(OSError), os.scandir(self._folder) as entries:
            for entry in entries:
                pid = entry.name.removeprefix(start).removesuffix(DUMP_SUFFIX)
                if entry.name == f"{start}{pid}{DUMP_SUFFIX}" and pid.isdecimal():
                    with suppress(OSError):
                        found[int(pid)] = entry.stat().st_mtime_ns
        return found

    def _new_dumps(self, earlier: dict[int, int]) -> list[int]:
        """Those of our processes, and of any that came and went unseen by every run that shares the folder."""
        tree = self._tree

        def is_ours(pid: int) -> bool:
            is_unclaimed = not os.path.exists(tree.path(pid, NOTE_SUFFIX)) and not psutil.pid_exists(pid)
            return pid in tree.processes or pid in tree.noted or is_unclaimed

        return sorted(pid for pid, mark in self._dumps_of_host().items() if earlier.get(pid) != mark and is_ours(pid))

    def _targets(self, pids: Sequence[int]) -> list[Target]:
        processes = filter(None, map(self._tree.processes.get, pids))
        return [Target(process, [variables.FILE_NAME], self._folder) for process in processes if is_alive(process)]

    def _dump_all(self, earlier: dict[int, int]) -> None:
        tree = self._tree
        tree.look(thoroughly=True)
        tree.note_silent_ranks()
        begun = self._new_dumps(earlier)
        targets = self._targets(sorted({*tree.listeners(), *begun}))
        if targets:
            self._notify(
                f"Dumping the GPU state of {len(targets)} {agreeing(len(targets), 'process', 'processes')} ..."
            )
        with paused(launchers_of([target.process for target in targets], tree.living())):
            # A fault's dump says more than a later one would. One that is being written is waited for.
            snapshots = [pid for pid in begun if is_whole(tree.path(pid)) and is_without_fault(tree.path(pid))]
            for target in targets:
                if target.process.pid in snapshots:
                    # The driver makes no dump once a debugger has been attached.
                    target.problem = self._attach(target)
            request_in_turn({t: tree.pipe(t.process.pid) for t in targets if t.process.pid not in begun})
            self._wait_for(targets)
            for target in targets:
                is_silent = target.problem not in (None, INTERRUPTED) and not target.dump and is_alive(target.process)
                if is_silent and self._attach(target) is None:
                    target.problem = None
        self._tell_problems(targets)

    def _attach(self, target: Target) -> str | None:
        pid = target.process.pid
        try:
            return dump_attached(self._debugger(), pid, self._tree.path(pid), self._is_full, self._patience)
        except CudainfoError as error:
            return str(error).rstrip(".")

    def _wait_for(self, targets: list[Target]) -> None:
        wait_until_whole(targets, self._patience, lambda seconds: signal.sigtimedwait(_ENDING, seconds))

    def _tell_problems(self, targets: list[Target]) -> None:
        for target in targets:
            if target.problem:
                self._notify(f"No whole dump of {whose(self._tree.about(target.process.pid))}: {target.problem}.")

    def _end_all(self) -> None:
        for ending in (signal.SIGTERM, signal.SIGKILL):
            # A launcher may have started others in the meantime.
            self._tree.look(thoroughly=True)
            living = self._tree.living()
            for process in living:
                with suppress(psutil.Error):
                    process.send_signal(ending)
            deadline = time.monotonic() + _GRACE_SECONDS
            while any(map(is_alive, living)) and time.monotonic() < deadline:
                time.sleep(TICK)
