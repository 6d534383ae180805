"""Runs a command with dumps enabled, until it exits or times out."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple

import psutil

from cudainfo.capture import dumping, variables
from cudainfo.capture.attaching import dump_attached
from cudainfo.capture.dumping import INTERRUPTED, POLL_SECONDS, Target, is_alive, launchers_of, paused
from cudainfo.capture.process_tree import ProcessTree
from cudainfo.capture.records import Records
from cudainfo.diagnosis.notes import DUMP_SUFFIX, NOTE_SUFFIX, Process, whose
from cudainfo.diagnosis.summary.findings import is_without_fault
from cudainfo.dump.files import is_complete
from cudainfo.errors import CudainfoError
from cudainfo.support import log
from cudainfo.support.phrases import counted

TIMED_OUT = 124
_GRACE_SECONDS = 5
_TERMINATING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_FORWARDED = (*_TERMINATING, signal.SIGUSR1, signal.SIGUSR2)
_SENT_BY_TERMINAL = 0x80  # SI_KERNEL


class CannotRun(CudainfoError):
    def __init__(self, program: str, error: OSError) -> None:
        super().__init__(f"{program} does not start ({error.strerror}); check its path and its permissions.")
        self.exit_status = 127 if isinstance(error, FileNotFoundError) else 126


class RunResult(NamedTuple):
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
        self._stall_seconds = stall_seconds
        self._notify = notify
        self._announced: set[int] = set()

    def run(self, command: Sequence[str], is_full: bool, is_recorded: bool, timeout: float | None) -> RunResult:
        earlier, self._is_full = self._dumps_of_host(), is_full
        # Network file systems may not have pipes, and other runs may share the folder.
        with tempfile.TemporaryDirectory(prefix="cudainfo-pipes-") as pipes, ExitStack() as files:
            environment = variables.with_dumps(os.environ, self._folder, pipes, is_full)
            self._records = Records(pipes, self._notify)
            environment |= self._records.variables(environment) if is_recorded else {}
            # If a child wipes its environment, `snapshot` finds these variables among our open files.
            saved = files.enter_context(open(os.path.join(pipes, variables.SAVED_VARIABLES_FILE), "w"))
            json.dump(variables.with_dumps({}, self._folder, pipes, is_full), saved)
            saved.flush()
            try:
                # Launchers and make pass file descriptors to their children.
                self._child = subprocess.Popen(command, env=environment, close_fds=False)
            except OSError as error:
                raise CannotRun(command[0], error) from None
            log.debug(__name__, "started %s as process %d; dumps go to %s", command[0], self._child.pid, self._folder)
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, (*_FORWARDED, signal.SIGCHLD))
            try:
                tree = self._tree = ProcessTree(self._child.pid, self._folder, pipes)
                has_timed_out = self._watch(timeout, earlier)
                if has_timed_out:
                    self._notify(f"The time of {timeout:g} s is up.")
                    self._dump_all(earlier)
                    self._terminate_all()
                else:
                    tree.poll(force_search=True)
                    writers = self._targets(self._new_dumps(earlier))
                    self._wait_for(writers)
                    self._report_problems(writers)
                self._records.poll(tree.path)
                pids = self._new_dumps(earlier)
                for pid in set(pids) - tree.noted.keys():
                    tree.note(pid)
            finally:
                while signal.sigtimedwait(_FORWARDED, 0):
                    pass
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        code = self._child.wait()
        status = TIMED_OUT if has_timed_out else code if code >= 0 else 128 - code
        return RunResult(status, has_timed_out, list(map(tree.path, pids)), list(tree.noted.values()))

    def _watch(self, timeout: float | None, earlier: dict[int, int]) -> bool:
        """Returns whether the time ran out."""
        began = time.monotonic()
        while True:
            self._tree.poll()
            self._records.poll(self._tree.path)
            if self._child.poll() is not None:
                return False
            if timeout is not None and time.monotonic() - began >= timeout:
                return True
            for pid in self._tree.processes.keys() - self._announced:
                if pid not in earlier and os.path.exists(path := self._tree.path(pid)):
                    self._announced.add(pid)
                    self._tree.note(pid)
                    self._notify(f"{whose(self._tree.about(pid))} is dumped to {os.path.relpath(path)}.")
            received = signal.sigtimedwait((*_FORWARDED, signal.SIGCHLD), POLL_SECONDS)
            # The terminal sends its signals to the command too, so those are not forwarded.
            if received and received.si_signo != signal.SIGCHLD and received.si_code != _SENT_BY_TERMINAL:
                self._child.send_signal(received.si_signo)

    def _dumps_of_host(self) -> dict[int, int]:
        """Returns the modification time of each of this host's dumps, by pid."""
        found, start = {}, f"{os.uname().nodename}."
        with suppress(OSError), os.scandir(self._folder) as entries:
            for entry in entries:
                pid = entry.name.removeprefix(start).removesuffix(DUMP_SUFFIX)
                if entry.name == f"{start}{pid}{DUMP_SUFFIX}" and pid.isdecimal():
                    with suppress(OSError):
                        found[int(pid)] = entry.stat().st_mtime_ns
        return found

    def _new_dumps(self, earlier: dict[int, int]) -> list[int]:
        """Returns pids with a new dump: our processes, and exited ones that no run sharing the folder has noted."""
        tree = self._tree

        def is_ours(pid: int) -> bool:
            is_unclaimed = not os.path.exists(tree.path(pid, NOTE_SUFFIX)) and not psutil.pid_exists(pid)
            return pid in tree.processes or pid in tree.noted or is_unclaimed

        return sorted(pid for pid, mtime in self._dumps_of_host().items() if earlier.get(pid) != mtime and is_ours(pid))

    def _targets(self, pids: Sequence[int]) -> list[Target]:
        processes = filter(None, map(self._tree.processes.get, pids))
        return [Target(process, [variables.FILE_NAME], self._folder) for process in processes if is_alive(process)]

    def _dump_all(self, earlier: dict[int, int]) -> None:
        tree = self._tree
        tree.poll(force_search=True)
        tree.note_ranks_without_dumps()
        begun = self._new_dumps(earlier)
        targets = self._targets(sorted({*tree.listeners(), *begun}))
        if targets:
            self._notify(f"Dumping the GPU state of {counted(len(targets), 'process', 'processes')} ...")
        with paused(launchers_of([target.process for target in targets], tree.living())):
            # Keep a fault's dump, which is the more useful, and wait for any dump that is being written.
            snapshots = [pid for pid in begun if is_complete(tree.path(pid)) and is_without_fault(tree.path(pid))]
            for target in targets:
                if target.process.pid in snapshots:
                    # The driver makes no dump once a debugger has been attached.
                    target.problem = self._attach(target)
            dumping.request_dumps({t: tree.pipe(t.process.pid) for t in targets if t.process.pid not in begun})
            self._wait_for(targets)
            for target in targets:
                is_missing = target.problem not in (None, INTERRUPTED) and not target.dump and is_alive(target.process)
                if is_missing and self._attach(target) is None:
                    target.problem = None
        self._report_problems(targets)

    def _attach(self, target: Target) -> str | None:
        pid = target.process.pid
        try:
            return dump_attached(self._debugger(), pid, self._tree.path(pid), self._is_full, self._stall_seconds)
        except CudainfoError as error:
            return str(error).rstrip(".")

    def _wait_for(self, targets: list[Target]) -> None:
        dumping.wait_until_complete(targets, self._stall_seconds, partial(signal.sigtimedwait, _TERMINATING))

    def _report_problems(self, targets: list[Target]) -> None:
        for target in targets:
            if target.problem:
                self._notify(f"No whole dump of {whose(self._tree.about(target.process.pid))}: {target.problem}.")

    def _terminate_all(self) -> None:
        for ending in (signal.SIGTERM, signal.SIGKILL):
            # A launcher may have started others in the meantime.
            self._tree.poll(force_search=True)
            living = self._tree.living()
            log.debug(__name__, "sending %s to %s", ending.name, [process.pid for process in living])
            for process in living:
                with suppress(psutil.Error):
                    process.send_signal(ending)
            deadline = time.monotonic() + _GRACE_SECONDS
            while any(map(is_alive, living)) and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
