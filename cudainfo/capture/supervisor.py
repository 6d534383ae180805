"""Runs a command with dumps enabled, until it exits or is to be dumped."""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import signal
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

from cudainfo.capture import starting, variables
from cudainfo.capture.alerts import Alerts, AlertSettings
from cudainfo.capture.aside import Aside
from cudainfo.capture.dumping import POLL_SECONDS, has_ended
from cudainfo.capture.folder import RunFolder
from cudainfo.capture.history import History, KeptRecord
from cudainfo.capture.job_dumps import JobDumps
from cudainfo.capture.pacing import Pace
from cudainfo.capture.peers import Peers, State
from cudainfo.capture.process_tree import ProcessTree
from cudainfo.capture.records import Recording, Records, recorder_variables
from cudainfo.capture.signals import Signals
from cudainfo.capture.status_requests import Answerer
from cudainfo.capture.triggers import Limits, Triggers
from cudainfo.errors import CudainfoError
from cudainfo.model.checks import Coverage, RunChecks
from cudainfo.model.process import Process
from cudainfo.recorder import preloading
from cudainfo.support import log
from cudainfo.support.files import write_atomically
from cudainfo.support.phrases import agreeing, counted
from cudainfo.support.tools import user_environment

if TYPE_CHECKING:
    from cudainfo.diagnosis.status.process import Answer
    from cudainfo.model.status import JobStatus

TIMED_OUT = 124
KEPT = 64 << 20
_STRAGGLER_SECONDS = 1
"""Helpers, such as Python's resource tracker, end just after their parent."""
_PEERS_SECONDS = 0.7
"""After its SIGTERM, mpirun kills all tasks as soon as one has exited. They need time to keep their records."""
_BACKGROUND_POLL_SECONDS = 0.25
_SWEEP_SHARE = 0.0005
"""Of a core, for looking through the whole folder. The dump of a process with a record is looked for at every poll."""


class Settings(NamedTuple):
    is_full: bool
    recording: Recording
    patience: float
    is_folder_named: bool
    limits: Limits = Limits()
    keep: int = KEPT
    """How many bytes of GPU memory to keep beside a light dump."""
    checks: RunChecks = RunChecks()
    alerts: AlertSettings | None = None


class RunResult(NamedTuple):
    status: int
    was_triggered: bool
    was_cancelled: bool
    """Whether a signal to us may have ended the command."""
    was_interrupted: bool
    """Whether that was SIGINT, and killed it."""
    dumps: list[str]
    records: dict[str, KeptRecord]
    """In the order in which their processes ended."""
    notes: list[Process]
    coverage: Coverage


class Supervisor:
    def __init__(
        self, folder: RunFolder, settings: Settings, notify: Callable[[str], None], debugger: Callable[[], str]
    ) -> None:
        self._folder, self._settings, self._notify, self._debugger = folder, settings, notify, debugger
        self._signals = Signals(
            settings.limits.dump_on, notify, bool(settings.alerts and settings.alerts.keeps_running)
        )
        self._answerer = Answerer(folder.root, Aside(self._signals.restore))
        self._announced: set[int] = set()
        self._history, self._sweeping = History(notify), Pace(_SWEEP_SHARE)
        self._is_folder_wanted = settings.is_folder_named

    @contextmanager
    def running(self, command: Sequence[str]) -> Iterator[RunResult]:
        """Gives the result once the command has ended. What it leaves running is then watched in the background."""
        with ExitStack() as cleanup:
            cleanup.callback(lambda: self._folder.close(self._is_folder_wanted))
            cleanup.callback(self._answerer.leave)
            environment = self._environment(cleanup)
            with self._signals.taken(), self._among_peers() as peers:
                self._child = starting.start(command, environment, self._signals.restore)
                log.debug(__name__, "started %s as %d; dumps go to %s", command[0], self._child.pid, self._folder.root)
                self._tree = ProcessTree(self._child.pid, self._folder, self._pipes, self._history)
                self._records = Records(self._folder, self._tree, self._history, self._notify, self._settings.checks)
                was_triggered = self._supervise(peers)
            yield self._result(was_triggered)
            if not was_triggered and self._tree.is_running:
                self._watch_in_background(cleanup.pop_all())

    def _environment(self, cleanup: ExitStack) -> dict[str, str]:
        settings, incoming = self._settings, self._folder.incoming
        try:
            # Network file systems may not have pipes, and other runs may share the folder.
            self._pipes = tempfile.mkdtemp(prefix="cudainfo-pipes-")
            cleanup.callback(shutil.rmtree, self._pipes, ignore_errors=True)
            # If a child wipes its environment, `snapshot` finds these variables among our open files.
            path = os.path.join(self._pipes, variables.SAVED_VARIABLES_FILE)
            saved = cleanup.enter_context(open(path, "wb", buffering=0))  # noqa: SIM115
        except OSError as error:
            raise CudainfoError(f"No temporary folder can be made ({error.strerror})", "name one in TMPDIR") from None
        with suppress(OSError):
            # systemd removes old files from /tmp, except in a folder that is locked.
            cleanup.callback(os.close, locked := os.open(self._pipes, os.O_RDONLY))
            fcntl.flock(locked, fcntl.LOCK_SH)
        with suppress(OSError):
            saved.write(json.dumps(variables.with_dumps({}, incoming, self._pipes, settings.is_full)).encode())
        environment = variables.with_dumps(user_environment(), incoming, self._pipes, settings.is_full)
        environment |= recorder_variables(environment, settings.recording, self._pipes, self._notify)
        # An outer run's checks must not be inherited.
        environment = {name: value for name, value in environment.items() if name not in preloading.CHECKS}
        environment |= preloading.for_checks(settings.checks, environment.get(preloading.JAX_ALLOCATOR))
        if settings.keep and not settings.is_full:
            script = variables.keeper_script(os.environ, self._pipes, incoming, self._folder.root, str(settings.keep))
            with suppress(OSError):
                write_atomically(os.path.join(self._pipes, variables.KEEPER_FILE), script)
        for flag, limit in (("--stall", settings.limits.stall), ("--kernel-timeout", settings.limits.kernel_timeout)):
            if limit and not environment[preloading.FOLDER]:
                self._notify(f"{flag} has no effect, since it watches the launches in the record.")
        return environment

    @contextmanager
    def _among_peers(self) -> Iterator[Peers]:
        """Tasks that each have a folder of their own meet in the working folder."""
        settings, job = self._settings, variables.job_in(os.environ)
        place = self._folder.root if settings.is_folder_named else os.curdir if job.tasks > 1 else None
        peers = Peers(place if any(settings.limits) else None, job)
        try:
            yield peers
        finally:
            peers.leave()

    def _supervise(self, peers: Peers) -> bool:
        """Returns whether a trigger ended the command."""
        settings = self._settings
        dumps = JobDumps(self._folder, self._tree, settings.patience, self._signals.is_out_of_time, self._notify)
        aside = Aside(self._signals.restore)
        alerts = settings.alerts and Alerts(settings.alerts, self._folder.root, aside, self._notify)
        if trigger := self._watch(peers, dumps, alerts):
            dumps.take_all(peers, self._records, self._debugger, settings.is_full)
            dumps.end_all()
        else:
            self._tree.poll(force_search=True)
            self._tree.adopt_orphans()
            deadline = time.monotonic() + _STRAGGLER_SECONDS
            while self._tree.is_running and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS / 5)
            dumps.wait_for_begun()
        # In a container, our end would cut an alert short.
        while aside.is_busy and not self._signals.is_out_of_time(POLL_SECONDS):
            pass
        self._signals.wait(0)
        self._poll(is_last=True)
        if peers.job.tasks > 1 and self._signals.cancelled and not trigger:
            time.sleep(_PEERS_SECONDS)
        return trigger

    def _poll(self, is_last: bool = False) -> bool:
        """Returns whether any process that used CUDA has ended."""
        tree, records = self._tree, self._records
        self._folder.restore()
        # These come first, so that whatever they have left is seen below.
        watched = set(records.watched)
        ended = set(filter(has_ended, tree.users - watched))
        tree.poll()
        self._sweeping.run(lambda: self._collect(self._folder.dumped()), is_last)
        records.poll(self._signals.cancellation)
        ended = ended.union(filter(has_ended, watched - records.watched.keys())) - records.watched.keys()
        self._collect(filter(self._folder.dump_of, ended))
        self._collect(pid for pid, each in records.watched.items() if each.has_dump and pid not in self._announced)
        for pid in sorted(ended):
            tree.finish(pid)
        self._answerer.poll(self._read_running)
        return bool(ended)

    def _collect(self, pids: Iterable[int]) -> None:
        for pid in pids:
            path = self._tree.path(pid)
            self._folder.collect(pid)
            if pid not in self._announced and self._child.returncode is None:
                self._announced.add(pid)
                self._notify(f"{self._tree.about(pid).label} is dumped to {_relative(path)}.")

    def _watch(self, peers: Peers, dumps: JobDumps, alerts: Alerts | None) -> bool:
        """Returns whether a trigger has fired that is to end the command. If not, the command has ended."""
        signals, uses_cuda = self._signals, False
        triggers = Triggers(self._settings.limits, self._tree, self._records, peers, signals, self._notify)
        while self._child.poll() is None:
            has_any_ended = self._poll()
            starting.reap_all_but(self._child.pid)
            if not uses_cuda and (uses_cuda := bool(self._tree.noted or self._records.watched)):
                peers.become(State.WATCHING)
            if not (alerts and alerts.aside.is_busy) and (trigger := triggers.fired()):
                self._notify(trigger)
                if alerts:
                    alerts.give(trigger, self._status)
                if not (alerts and alerts.settings.keeps_running):
                    return True
                signals.is_dump_wanted = False
            cancelled = signals.cancelled
            # While processes come and go, each one's record holds TMPDIR until the next poll.
            signals.wait(POLL_SECONDS / 5 if has_any_ended else POLL_SECONDS)
            if signals.cancelled and signals.cancelled != cancelled:
                self._records.keep_undumped(signals.cancelled, is_final=False)
            signals.forward(self._child.send_signal, dumps.is_writing)
        return False

    def _read_running(self, with_stacks: bool = True) -> Answer:
        from cudainfo.capture.statuses import Recorded, read_running

        tree, watched = self._tree, self._records.watched
        own = watched.keys() & tree.processes.keys()
        return read_running({tree.processes[p]: Recorded(watched[p].record, tree.about(p)) for p in own}, with_stacks)

    def _status(self) -> JobStatus:
        from cudainfo.capture.statuses import with_kept

        return with_kept([self._read_running()], [self._folder.root])

    def _result(self, was_triggered: bool) -> RunResult:
        code, signals = self._child.wait(), self._signals
        status = TIMED_OUT if was_triggered else code if code >= 0 else 128 - code
        has_failed = bool(status or signals.cancelled)
        if not has_failed:
            self._history.discard_unneeded()
        records = {each.path: each for each in self._history.records.values()}
        self._is_folder_wanted |= bool(records and has_failed) or self._history.has_findings
        dumps = [*self._folder.retired, *filter(None, map(self._folder.dump_of, sorted(self._folder.dumped())))]
        was_cancelled = bool(signals.cancelled) and not was_triggered
        was_interrupted = code == -signal.SIGINT and signals.was_interrupted
        notes = list(self._tree.noted.values())
        return RunResult(
            status, was_triggered, was_cancelled, was_interrupted, dumps, records, notes, self._records.coverage()
        )

    def _watch_in_background(self, cleanup: ExitStack) -> None:
        """The command's status is due now, as without cudainfo. A copy of this process stays for the dumps."""
        count, folder = len(self._tree.living()), _relative(self._folder.root)
        left = f"{counted(count, 'process', 'processes')} that the command started {agreeing(count, 'runs', 'run')} on"
        self._notify(f"{left}; any dump will go to {folder}, and no trigger applies.")
        if os.fork():
            return
        try:
            os.setsid()
            # Whoever reads our output must not be kept waiting.
            for descriptor in map(int, os.listdir("/proc/self/fd")):
                with suppress(OSError):
                    if os.get_inheritable(descriptor):
                        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            with cleanup:
                while self._tree.is_running:
                    time.sleep(_BACKGROUND_POLL_SECONDS)
                    self._poll()
                    if not self._tree.is_running:
                        self._tree.adopt_orphans()
                self._poll(is_last=True)
                self._is_folder_wanted |= self._history.has_findings
        finally:
            os._exit(0)


def _relative(path: str) -> str:
    """The working folder may have been removed."""
    with suppress(OSError):
        return os.path.relpath(path)
    return path
