"""Decides when `cudainfo run` takes its job for hung. Each trigger fires once, until its cause has passed."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable
from contextlib import suppress
from math import inf
from typing import NamedTuple

from cudainfo.capture.peers import Peers
from cudainfo.capture.process_tree import ProcessTree
from cudainfo.capture.records import Records
from cudainfo.capture.signals import Signals
from cudainfo.capture.stall_clock import StallClock
from cudainfo.errors import SourceError
from cudainfo.model.progress import Work, WorkKind
from cudainfo.recorder.progress import read_progress

_COUNT_SECONDS = 0.25
"""Between two readings of how much each process has launched."""
_PEERS_SECONDS = 2
_SURVIVED_NANOSECONDS = 5 * 10**9
"""A job that still launches this long after a signal was not ended by it."""
_Key = tuple[int, int]
"""A launch's pid and order."""


class Limits(NamedTuple):
    timeout: float | None = None
    stall: float | None = None
    kernel_timeout: float | None = None
    dump_on: signal.Signals | None = None


class Triggers:
    def __init__(
        self,
        limits: Limits,
        tree: ProcessTree,
        records: Records,
        peers: Peers,
        signals: Signals,
        notify: Callable[[str], None],
    ) -> None:
        self._limits, self._tree, self._records, self._peers, self._signals = limits, tree, records, peers, signals
        self._clock = StallClock(limits.stall, tree, records, peers, notify) if limits.stall else None
        self._next_count = self._next_launches = self._next_peers = now = time.monotonic()
        self._deadline = now + (limits.timeout or inf)
        self._is_stalled = False
        self._reported: dict[_Key, _Key] = {}
        """The launches that run and need no report, each with the one that it was reported with."""

    def fired(self) -> str | None:
        """Returns what has happened, if anything."""
        now = time.monotonic()
        return self._timeout(now) or self._stall(now) or self._long_launch(now) or self._signal() or self._peer(now)

    def _timeout(self, now: float) -> str | None:
        if now < self._deadline:
            return None
        self._deadline = inf
        return f"The time of {self._limits.timeout:g} s is up."

    def _stall(self, now: float) -> str | None:
        signals, stall = self._signals, self._limits.stall
        if not (self._clock or signals.cancelled) or now < self._next_count:
            return None
        self._next_count = now + min(_COUNT_SECONDS, (stall or inf) / 8)
        has_launched = self._records.has_launched()
        if has_launched and signals.cancelled and time.time_ns() - signals.cancelled > _SURVIVED_NANOSECONDS:
            signals.cancelled = None
        was_stalled, self._is_stalled = self._is_stalled, bool(self._clock and self._clock.has_run_out(has_launched))
        return f"No process has launched anything for {stall:g} s." if self._is_stalled and not was_stalled else None

    def _long_launch(self, now: float) -> str | None:
        """The records are read again only when some launch can have reached the limit."""
        if not (limit := self._limits.kernel_timeout) or now < self._next_launches:
            return None
        running: dict[_Key, Work] = {}
        for pid, each in self._records.watched.items():
            with suppress(SourceError):
                if not each.has_dump and (progress := read_progress(each.record)):
                    running |= {(pid, work.order): work for work in progress.streams if work.is_running_launch}
        self._reported = {key: first for key, first in self._reported.items() if {key, first} <= running.keys()}
        new = {key: work.seconds for key, work in running.items() if key not in self._reported}
        longest_seen = max((work.seconds for work in running.values()), default=0)
        self._next_launches = now + max(limit - longest_seen, _COUNT_SECONDS)
        if not new or new[longest := max(new, key=new.__getitem__)] < limit:
            return None
        # Ranks that wait for each other reach the limit one after the other.
        self._reported |= {key: longest for key, seconds in new.items() if seconds > limit / 2}
        pid, _ = longest
        what = _launch_named(self._records.watched[pid].record, running[longest])
        return f"{what} has been running for over {limit:g} s ({self._tree.about(pid).label})."

    def _signal(self) -> str | None:
        dump_on = self._limits.dump_on
        return f"{dump_on.name} has come." if dump_on and self._signals.is_dump_wanted else None

    def _peer(self, now: float) -> str | None:
        """A rank that the others wait for may be running nothing, and is the one most worth a dump."""
        if not self._limits.kernel_timeout or self._peers.job.tasks == 1 or now < self._next_peers:
            return None
        self._next_peers = now + _PEERS_SECONDS
        return "Another task of the job is being dumped." if self._peers.is_any_dumping else None


def _launch_named(path: str, work: Work) -> str:
    from cudainfo.analysis.host.frames import HostCode
    from cudainfo.diagnosis.status.process import stream_of
    from cudainfo.recorder.reading import read_record

    name = "A graph" if work.kind is WorkKind.GRAPH else "A kernel"
    with suppress(SourceError):
        record = read_record(path, with_tensors=False)
        stream = stream_of(work, record, HostCode(record))
        name = stream.kernel or name
        return f"{name}, launched from {stream.launched_from.location}," if stream.launched_from else name
    return name
