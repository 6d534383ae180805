"""Dumps and ends the processes under `cudainfo run`, and waits for the dumps that they begin themselves."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil

from cudainfo.capture import dumping, variables
from cudainfo.capture.attaching import dump_attached
from cudainfo.capture.dumping import INTERRUPTED, POLL_SECONDS, Target, is_alive, launchers_of, paused
from cudainfo.capture.folder import RunFolder
from cudainfo.capture.host_threads import host_states
from cudainfo.capture.peers import Peers, State
from cudainfo.capture.process_tree import ProcessTree
from cudainfo.capture.processes import UNDER_MPS, is_mps_client
from cudainfo.capture.records import Records
from cudainfo.capture.sockets import held_open
from cudainfo.diagnosis.host_threads import for_note
from cudainfo.diagnosis.summary.findings import is_without_fault
from cudainfo.dump.files import is_complete
from cudainfo.errors import CudainfoError
from cudainfo.support import log
from cudainfo.support.phrases import counted

_GRACE_SECONDS = 5
_PEERS_PATIENCES = 10
"""A peer's dump that still grows can take many times as long as one that stands still may."""


class JobDumps:
    def __init__(
        self,
        folder: RunFolder,
        tree: ProcessTree,
        patience: float,
        pause: Callable[[float], bool],
        notify: Callable[[str], None],
    ) -> None:
        """`pause` waits, and says whether to give up."""
        self._folder, self._tree, self._patience, self._pause, self._notify = folder, tree, patience, pause, notify

    def _targets(self, pids: Iterable[int]) -> list[Target]:
        processes = filter(is_alive, filter(None, map(self._tree.processes.get, sorted(pids))))
        return [Target(p, [variables.FILE_NAME], self._folder.incoming, self._tree.path(p.pid)) for p in processes]

    def is_writing(self) -> bool:
        return not all(is_complete(target.dump or "") for target in self._targets(self._folder.dumped()))

    def wait_for_begun(self) -> None:
        writers = self._targets(self._folder.dumped())
        dumping.wait_until_complete(writers, self._patience, self._pause)
        self._report_problems(writers)

    def take_all(self, peers: Peers, records: Records, debugger: Callable[[], str], is_full: bool) -> None:
        tree, triggered = self._tree, time.monotonic()
        peers.become(State.DUMPING)
        tree.poll(force_search=True)
        tree.note_ranks_without_dumps()
        targets = self._targets({*tree.listeners, *self._folder.dumped()})
        if targets:
            self._notify(f"Dumping the GPU state of {counted(len(targets), 'process', 'processes')} ...")
        processes = [target.process for target in targets]
        now = int(time.time())
        for process, state in host_states({each: tree.records.get(each.pid) for each in processes}).items():
            tree.note(process.pid, **for_note(state, now))
        has_peers = peers.count > 0
        with (
            paused(launchers_of(processes, tree.living(), has_peers)),
            held_open([process.pid for process in processes], has_peers) as failure,
        ):
            if failure:
                self._notify(
                    f"The ranks' sockets cannot be held open ({failure.strerror}), so one rank's dump may end its "
                    "peers' collectives; that needs Linux 5.6 and, in a container, CAP_SYS_PTRACE."
                )
            self._dump(targets, lambda target: self._attach(target, debugger, is_full))
            records.keep_undumped(time.time_ns(), is_final=True)
            peers.wait_for_dumps(triggered, _PEERS_PATIENCES * self._patience, self._pause)
        self._report_problems(targets)

    def _dump(self, targets: list[Target], attach: Callable[[Target], str | None]) -> None:
        """Keeps a fault's dump, which is the more useful, and waits for any dump that is being written."""
        requests, attached = {}, set()
        for target in targets:
            if target.dump is None and is_mps_client(target.process):
                target.problem = UNDER_MPS
            elif (dump := target.dump) is None:
                requests[target] = self._tree.pipe(target.process.pid)
            elif is_complete(dump) and is_without_fault(dump):
                # The driver makes no dump once a debugger has been attached.
                target.problem = attach(target)
                attached.add(target)
        dumping.request_dumps(requests)
        dumping.wait_until_complete(targets, self._patience, self._pause)
        self._wait_for_aborts([target for target in targets if target not in attached and not target.problem])
        for target in targets:
            is_missing = target.problem not in (None, INTERRUPTED, UNDER_MPS) and not target.dump
            if is_missing and is_alive(target.process) and attach(target) is None:
                target.problem = None

    def _wait_for_aborts(self, targets: list[Target]) -> None:
        """A process that its driver has dumped ends by itself, once its memory is kept."""
        deadline = time.monotonic() + _GRACE_SECONDS
        while any(is_alive(target.process) for target in targets) and time.monotonic() < deadline:
            if self._pause(POLL_SECONDS):
                return

    def _attach(self, target: Target, debugger: Callable[[], str], is_full: bool) -> str | None:
        pid = target.process.pid
        try:
            return dump_attached(debugger(), pid, self._tree.path(pid), is_full, self._patience)
        except CudainfoError as error:
            return str(error).rstrip(".")

    def _report_problems(self, targets: list[Target]) -> None:
        for target in targets:
            if target.problem:
                self._notify(f"No whole dump of {self._tree.about(target.process.pid).label}: {target.problem}.")

    def end_all(self) -> None:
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
