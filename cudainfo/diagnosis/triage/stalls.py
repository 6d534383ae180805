"""Finds the rank that the others wait for in NCCL, and why. A rank that itself waits is never the cause."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum
from math import inf
from typing import NamedTuple

from cudainfo.diagnosis.summary.host_schema import CallJson
from cudainfo.diagnosis.triage.channels import Channel, Member, Peer, agreement, channels_of, first_mismatch

_SOON_AFTER = 30
"""Seconds after its last call within which a rank's exit is its own doing, and not that of a watchdog's timeout."""


class Reason(Enum):
    """The values are those of a triage's JSON."""

    FAULTED = "faulted"
    OTHER_OPERATION = "other_operation"
    OTHER_SIZE = "other_size"
    OTHER_ARGUMENT = "other_argument"
    EXITED = "exited"
    OWN_KERNEL = "own_kernel"
    NOT_CALLED = "not_called"
    CYCLE = "cycle"
    ALL_CALLED = "all_called"
    UNKNOWN = "unknown"


class Stall(NamedTuple):
    reason: Reason
    channel: Channel
    sequence: int | None
    """None where the records do not tell."""
    others: list[Member]
    """Those that wait or, in a mismatch, that agree."""
    named: list[Member]
    is_blamed: bool = True
    """False where nothing says which side is wrong."""

    @property
    def call(self) -> CallJson | None:
        calls = (member.call(self.sequence or 0) for member in (*self.others, *self.named))
        return next(filter(None, calls), None)


def find_stalls(peers: Sequence[Peer]) -> list[Stall]:
    return _Finder(peers).stalls()


class _Finder:
    def __init__(self, peers: Sequence[Peer]) -> None:
        self._peers = peers
        self._channels = [channel for channel in channels_of(peers) if channel.size > 1]
        self._least = {id(channel): min(member.called for member in channel.members) for channel in self._channels}
        ahead = {member.peer for channel in self._channels for member in self._ahead(channel)}
        self._blocked = {
            peer
            for peer in peers
            if peer.activity.is_in_kernel or peer.activity.calls["is_inside"] or (peer.state is None and peer in ahead)
        }
        self._placed = {p for p in peers if any(channel["running"] for channel in p.activity.calls["channels"])}

    def _ahead(self, channel: Channel) -> list[Member]:
        return [member for member in channel.members if member.called > self._least[id(channel)]]

    def _behind(self, channel: Channel) -> list[Member]:
        return [member for member in channel.members if member.called == self._least[id(channel)]]

    def _waiting(self, members: list[Member]) -> list[Member]:
        """Hosts run ahead, so a call does not show that its rank waits there. The kernel on its GPU does."""
        return [
            member
            for member in members
            if member.peer in self._blocked and (member.channel["running"] or member.peer not in self._placed)
        ]

    def stalls(self) -> list[Stall]:
        mismatches = [stall for channel in self._channels for stall in _mismatch(channel)]
        if any(peer.state == "fault" for peer in self._peers):
            faulted = min((peer.time or inf) for peer in self._peers if peer.state == "fault")
            first = {peer for peer in self._peers if peer.state == "fault" and (peer.time or inf) == faulted}
            return mismatches + _once_each(self._gone(first, Reason.FAULTED))
        later = (self._exits, self._absences, self._own_kernels, self._open_questions)
        return mismatches or next(filter(None, (_once_each(find()) for find in later)), [])

    def _gone(self, peers: set[Peer], reason: Reason) -> Iterator[Stall]:
        for channel in self._channels:
            if named := [member for member in channel.members if member.peer in peers]:
                last = min(member.called for member in named)
                rest = [member for member in channel.members if member.peer not in peers]
                running = [member for member in rest if member.channel["running"]]
                if running and (sequence := _running(running)) != last + 1:
                    yield Stall(reason, channel, sequence, running, named)
                else:
                    others = self._waiting([member for member in rest if member.called > last])
                    yield Stall(reason, channel, last + 1 if others else None, others, named)

    def _exits(self) -> Iterator[Stall]:
        """Once a rank has gone, its launcher ends the others wherever they are. So only the first exit counts."""
        troubled = [c for c in self._channels if self._ahead(c) or self._waiting(c.members)]
        involved = {member.peer for channel in troubled for member in channel.members}
        earliest = min((peer.activity.ended or inf for peer in involved), default=inf)
        first = {peer for peer in involved if peer.activity.ended == earliest}
        behind = {m.peer for c in troubled if self._ahead(c) for m in self._behind(c)}
        sudden = {peer for peer in first if earliest - (peer.activity.calls["last_time"] or earliest) < _SOON_AFTER}
        if first != involved and (gone := first - self._blocked & behind or first - self._blocked or sudden):
            yield from self._gone(gone, Reason.EXITED)

    def _absences(self) -> Iterator[Stall]:
        if len({peer.activity.ended for peer in self._peers}) == 1 and self._peers[0].activity.ended:
            return
        for channel in self._channels:
            if others := self._waiting(self._ahead(channel)):
                absent = [member for member in self._behind(channel) if member.peer not in self._blocked]
                for reason, is_busy in ((Reason.OWN_KERNEL, True), (Reason.NOT_CALLED, False)):
                    if named := [member for member in absent if bool(member.peer.activity.own_kernel) == is_busy]:
                        yield Stall(reason, channel, named[0].called + 1, others, named)

    def _own_kernels(self) -> Iterator[Stall]:
        """Ranks whose call is queued behind a kernel of their own."""
        for channel in self._channels:
            named = [m for m in channel.members if m.peer not in self._blocked and m.peer.activity.own_kernel]
            if named and (others := self._waiting(channel.members)):
                yield Stall(Reason.OWN_KERNEL, channel, _running(others), others, named)

    def _open_questions(self) -> Iterator[Stall]:
        """No rank is free to act."""
        stuck = [(channel, others) for channel in self._channels if (others := self._waiting(channel.members))]
        stuck = [(channel, others) for channel, others in stuck if any(member.peer.state for member in others)]
        is_sure = not any(peer.activity.calls["has_gaps"] for peer in self._peers)
        whole = [
            Stall(Reason.ALL_CALLED, channel, _running(others), others, [], False)
            for channel, others in stuck
            if is_sure and _is_everyones(channel, others)
        ]
        lags = [
            Stall(Reason.CYCLE, channel, self._least[id(channel)] + 1, others, self._behind(channel), False)
            for channel, _ in stuck
            if (others := self._waiting(self._ahead(channel)))
        ]
        unknown = [Stall(Reason.UNKNOWN, c, _running(others), others, [], False) for c, others in stuck]
        waiters = {member.peer for stall in lags for member in stall.others}
        is_closed = lags and all(member.peer in waiters for stall in lags for member in stall.named)
        placed = [stall for stall in unknown if any(member.channel["running"] for member in stall.others)]
        yield from whole or (lags if is_closed and is_sure else placed or sorted(unknown, key=_weight)[:1])


def _is_everyones(channel: Channel, waiting: list[Member]) -> bool:
    """Whether every rank is known to be in a call that all have made. Replays of a graph are not counted."""
    least = min(member.called for member in channel.members)
    return (
        not channel.missing
        and len(waiting) == len(channel.members)
        and all(m.channel["running"] and m.channel["running"][0] <= least for m in waiting)
        and not any(member.channel["is_in_graphs"] for member in waiting)
    )


def _running(members: list[Member]) -> int | None:
    sequences = {sequence for member in members for sequence in member.channel["running"]}
    certain = [member.channel["running"][0] for member in members if len(member.channel["running"]) == 1]
    return min(certain) if certain and min(certain) == min(sequences) else None


def _weight(stall: Stall) -> tuple[bool, int]:
    return not stall.others, -len(stall.others)


def _once_each(stalls: Iterator[Stall]) -> list[Stall]:
    """A rank is named with the communicator in which most wait for it."""
    kept: list[Stall] = []
    named: set[Peer] = set()
    for stall in sorted(stalls, key=_weight):
        peers = {member.peer for member in stall.named}
        if not stall.is_blamed or not peers <= named:
            kept.append(stall)
            named |= peers
    return kept


def _mismatch(channel: Channel) -> Iterator[Stall]:
    if (sequence := first_mismatch(channel)) is None:
        return
    sides = defaultdict(list)
    for member in channel.members:
        if call := member.call(sequence):
            sides[agreement(call)].append(member)
    (usual, agreeing), *odd = sorted(sides.items(), key=lambda side: -len(side[1]))
    for kind, named in odd:
        reason = (
            Reason.OTHER_OPERATION
            if kind[0] != usual[0]
            else Reason.OTHER_SIZE
            if kind[1] != usual[1]
            else Reason.OTHER_ARGUMENT
        )
        yield Stall(reason, channel, sequence, agreeing, named, len(agreeing) > len(odd[0][1]))
