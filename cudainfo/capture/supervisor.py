"""Runs a command with dumps enabled, until it exits or is to be dumped."""

from __future__ import annotations

import errno
import json
import os
import shutil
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
from cudainfo.capture.host_threads import threads_of
from cudainfo.capture.process_tree import ProcessTree
from cudainfo.capture.records import Recording, Records
from cudainfo.capture.signals import Signals
from cudainfo.capture.sockets import held_open
from cudainfo.diagnosis.host_threads import for_note
from cudainfo.diagnosis.notes import DUMP_SUFFIX, NOTE_SUFFIX, Process, whose
from cudainfo.diagnosis.summary.findings import is_without_fault
from cudainfo.dump.files import is_complete, start_of
from cudainfo.errors import CudainfoError
from cudainfo.support import log
from cudainfo.support.phrases import counted

TIMED_OUT = 124
_GRACE_SECONDS = 5
_LONGEST_POLL = 1
"""Seconds. After a longer one the job may have been suspended, as by Ctrl-Z or Slurm, which is no stall."""


class CannotRun(CudainfoError):
    def __init__(self, program: str, error: OSError) -> None:
        super().__init__(f"{program} does not start ({error.strerror}); check its path and its permissions.")
        self.exit_status = 127 if isinstance(error, FileNotFoundError) else 126


class Triggers(NamedTuple):
    """When to dump the program and end it."""

    timeout: float | None = None
    stall: float | None = None
    dump_on: signal.Signals | None = None


class RunResult(NamedTuple):
    status: int
    was_triggered: bool
    dumps: list[str]
    records: list[str]
    """Of the ranks that left no dump."""
    notes: list[Process]
    was_interrupted: bool
    """Whether SIGINT came to us, and killed the command."""


class Supervisor:
    def __init__(
        self, folder: str, stall_seconds: float, notify: Callable[[str], None], debugger: Callable[[], str]
    ) -> None:
        self._debugger = debugger
        self._folder = folder
        self._stall_seconds = stall_seconds
        self._notify = notify
        self._announced: set[int] = set()

    def run(self, command: Sequence[str], is_full: bool, recording: Recording, triggers: Triggers) -> RunResult:
        earlier, self._is_full = self._dumps_of_host(), is_full
        self._signals = Signals(triggers.dump_on, self._notify)
        # Network file systems may not have pipes, and other runs may share the folder.
        with tempfile.TemporaryDirectory(prefix="cudainfo-pipes-") as pipes, ExitStack() as files:
            environment = variables.with_dumps(os.environ, self._folder, pipes, is_full)
            self._records = Records(pipes, self._notify)
            preload = self._records.variables(environment, recording)
            if triggers.stall and not preload:
                self._notify("--stall has no effect, since it counts the launches in the record.")
            # If a child wipes its environment, `snapshot` finds these variables among our open files.
            saved = files.enter_context(open(os.path.join(pipes, variables.SAVED_VARIABLES_FILE), "w"))
            json.dump(variables.with_dumps({}, self._folder, pipes, is_full), saved)
            saved.flush()
            self._child = _start(command, environment | preload)
            log.debug(__name__, "started %s as process %d; dumps go to %s", command[0], self._child.pid, self._folder)
            with self._signals.taken():
                tree = self._tree = ProcessTree(self._child.pid, self._folder, pipes)
                if trigger := self._watch(triggers, earlier):
                    self._notify(trigger)
                    self._dump_all(earlier)
                    self._terminate_all()
                else:
                    tree.poll(force_search=True)
                    writers = self._targets(self._new_dumps(earlier))
                    self._wait_for(writers)
                    self._report_problems(writers)
                self._records.poll(tree.path)
                pids, undumped = self._new_dumps(earlier), self._records.without_dumps
                for pid in {*pids, *undumped} - tree.noted.keys():
                    tree.note(pid)
        code = self._child.wait()
        status = TIMED_OUT if trigger else code if code >= 0 else 128 - code
        # Ranks that a signal has ended stopped at random, and their order of exit means nothing.
        is_cancelled = not trigger and bool(self._signals.terminating)
        for record in undumped.values() if is_cancelled else ():
            with suppress(OSError):
                os.remove(record)
        was_interrupted = code == -signal.SIGINT and signal.SIGINT in self._signals.terminating
        records = [] if is_cancelled else list(undumped.values())
        dumps = list(map(tree.path, pids))
        return RunResult(status, bool(trigger), dumps, records, list(tree.noted.values()), was_interrupted)

    def _watch(self, triggers: Triggers, earlier: dict[int, int]) -> str | None:
        """Returns what triggered a dump, or None once the command has ended."""
        began = now = time.monotonic()
        quiet = 0.0
        while True:
            self._tree.poll()
            self._records.is_job_ending = self._signals.is_dump_wanted or bool(self._signals.terminating)
            self._records.poll(self._tree.path)
            before, now = now, time.monotonic()
            quiet = quiet + min(now - before, _LONGEST_POLL) if triggers.stall and self._records.is_quiet() else 0
            if self._child.poll() is not None:
                return None
            if triggers.timeout and now - began >= triggers.timeout:
                return f"The time of {triggers.timeout:g} s is up."
            if triggers.stall and quiet >= triggers.stall:
                return f"No process has launched anything for {triggers.stall:g} s."
            if triggers.dump_on and self._signals.is_dump_wanted:
                return f"{triggers.dump_on.name} has come."
            for pid in self._tree.processes.keys() - self._announced:
                if pid not in earlier and os.path.exists(path := self._tree.path(pid)):
                    self._announced.add(pid)
                    self._tree.note(pid)
                    self._notify(f"{whose(self._tree.about(pid))} is dumped to {os.path.relpath(path)}.")
            self._signals.wait(POLL_SECONDS)
            self._signals.forward(self._child.send_signal, partial(self._is_dumping, earlier))

    def _is_dumping(self, earlier: dict[int, int]) -> bool:
        writers = (target.process.pid for target in self._targets(self._new_dumps(earlier)))
        return not all(is_complete(self._tree.path(pid)) for pid in writers)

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
        processes = [target.process for target in targets]
        now = int(time.time())
        for process, threads in zip(processes, threads_of(processes), strict=True):
            tree.note(process.pid, **for_note(threads, now))
        with paused(launchers_of(processes, tree.living())), held_open([each.pid for each in processes]) as failure:
            if failure:
                self._notify(
                    f"The ranks' sockets cannot be held open ({failure.strerror}), so one rank's dump may end its "
                    "peers' collectives; that needs Linux 5.6 and, in a container, CAP_SYS_PTRACE."
                )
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
            self._records.keep_undumped(tree.path)
        self._report_problems(targets)

    def _attach(self, target: Target) -> str | None:
        pid = target.process.pid
        try:
            return dump_attached(self._debugger(), pid, self._tree.path(pid), self._is_full, self._stall_seconds)
        except CudainfoError as error:
            return str(error).rstrip(".")

    def _wait_for(self, targets: list[Target]) -> None:
        dumping.wait_until_complete(targets, self._stall_seconds, self._signals.is_out_of_time)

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


def _start(command: Sequence[str], environment: dict[str, str]) -> subprocess.Popen[bytes]:
    # Popen's own search would pass over a script without #!, and take a later program of that name.
    path = shutil.which(command[0])
    try:
        # Launchers and make pass file descriptors to their children.
        return subprocess.Popen(command, executable=path, env=environment, close_fds=False)
    except OSError as error:
        # Like a shell, take a text without #! for a script.
        if error.errno == errno.ENOEXEC and path and b"\0" not in start_of(path, 80):
            return _start(["/bin/sh", "--", path, *command[1:]], environment)
        raise CannotRun(command[0], error) from None
