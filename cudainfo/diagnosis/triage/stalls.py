"""Finds the rank that the others wait for in NCCL, and why. A rank that may itself be waiting is never blamed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import Enum
from math import inf
from typing import NamedTuple

from cudainfo.diagnosis.triage.channels import (
    Channel,
    Member,
    Peer,
    agreement,
    channels_of,
    jobs_of,
    take_ranks_from_nccl,
)
from cudainfo.model.collectives import Match
from cudainfo.model.summary.host import NcclCall

_SHORTEST_WATCHDOG = 30
"""Seconds. A rank that ends sooner after its last call has not been ended for waiting too long."""
_JUST_BEFORE = 0.5
"""Seconds before the second of a dump in which a call to NCCL shows that the job was not at rest."""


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


class Doubt(Enum):
    """Why nobody is blamed. The values are those of a triage's JSON."""

    TIE = "tie"
    EMPTY_CALLS = "empty_calls"
    MAJORITY = "majority"
    NOT_AT_REST = "not_at_rest"
    NO_DUMP = "no_dump"
    WAITS_ELSEWHERE = "waits_elsewhere"
    KERNEL_MAY_WAIT = "kernel_may_wait"
    AFTER_AN_EXIT = "after_an_exit"
    EXITED_TOGETHER = "exited_together"
    MAY_BE_DONE = "may_be_done"
    WATCHDOG = "watchdog"
    MISSING_RECORDS = "missing_records"
    UNRECORDED_CALLS = "unrecorded_calls"
    GRAPHS = "graphs"
    SEVERAL_RANKS = "several_ranks"
    SEVERAL_CALLS = "several_calls"
    NO_LAGGARD = "no_laggard"


class Stall(NamedTuple):
    reason: Reason
    channel: Channel
    sequence: int | None
    """None where the records do not tell."""
    others: list[Member]
    """Those that wait or, in a mismatch, that agree."""
    named: list[Member]
    doubt: Doubt | None = None

    @property
    def is_blamed(self) -> bool:
        return self.doubt is None and self.reason not in (Reason.CYCLE, Reason.ALL_CALLED)

    @property
    def call(self) -> NcclCall | None:
        calls = (member.call(self.sequence or 0) for member in (*self.others, *self.named))
        return next(filter(None, calls), None)


def find_stalls(peers: Sequence[Peer]) -> list[Stall]:
    """Those that blame a rank come first."""
    take_ranks_from_nccl(peers)
    ends = [end for peer in peers if (end := peer.time if peer.state == "fault" else peer.activity.ended)]
    # Once a rank has gone, its launcher ends the others wherever they are. So only the first end counts.
    earliest = min(ends, default=inf)
    first_gone = {peer for peer in peers if peer.activity.ended == earliest}
    stalls = [stall for job in jobs_of(peers) for stall in _Job(job, first_gone).stalls()]
    return sorted(stalls, key=lambda stall: not stall.is_blamed)


class _Job:
    def __init__(self, peers: list[Peer], first_gone: set[Peer]) -> None:
        self._peers, self._first_gone = peers, first_gone
        self._channels = channels_of(peers)
        self._is_whole = not any(channel.missing for channel in self._channels if not channel.is_between_two)
        self._last_call = max(peer.activity.calls.last_time or 0 for peer in peers)
        self._ahead: set[Peer] = set()
        """Those that have made a call that another has not."""
        self._behind: set[Peer] = set()
        for channel in self._channels:
            counts = [member.called for member in channel.members]
            least, most = min(counts), max(counts)
            self._ahead.update(member.peer for member in channel.members if member.called > least)
            self._behind.update(member.peer for member in channel.members if member.called < most)

    def stalls(self) -> list[Stall]:
        mismatches = [stall for channel in self._channels for stall in _mismatches(channel)]
        if faults := self._faults():
            return mismatches + faults
        exits = self._exits()
        absences = self._absences(is_after_exit=any(stall.named[0].peer in self._behind for stall in exits))
        if mismatches:
            # NCCL lets some mismatches through, and a later hang may have a cause of its own.
            return mismatches + [stall for stall in absences if stall.is_blamed and stall.channel.mismatch is None]
        suspects = exits + absences + self._own_kernels(is_only_suspect=not absences and not exits)
        if blamed := [stall for stall in suspects if stall.is_blamed]:
            return blamed
        return suspects + (self._all_called() or ([] if suspects else self._cycles() or self._unknown()))

    def _waits_for(self, peers: Collection[Peer], reason: Reason) -> Iterator[Stall]:
        """A stall for each channel that has one of them."""
        for channel in self._channels if peers else ():
            if named := [member for member in channel.members if member.peer in peers]:
                rest = [member for member in channel.members if member.peer not in peers]
                unmade = min(member.called for member in named) + 1
                if others := [member for member in rest if member.may_wait_from(unmade)]:
                    yield Stall(reason, channel, unmade, others, [each for each in named if each.called < unmade])
                else:
                    others = [each for each in rest if each.peer.activity.is_in_kernel and each.may_wait_from(1)]
                    yield Stall(reason, channel, _position(others), others, named)

    def _faults(self) -> list[Stall]:
        faulted = [peer for peer in self._peers if peer.state == "fault"]
        earliest = min((peer.time or inf for peer in faulted), default=inf)
        first = {peer for peer in faulted if (peer.time or inf) == earliest}
        return _once_each(self._waits_for(first, Reason.FAULTED))

    def _exits(self) -> list[Stall]:
        gone = self._first_gone.intersection(self._peers)
        is_troubled = self._behind or any(peer.activity.is_in_nccl for peer in self._peers)
        if not is_troubled or len(gone) == len(self._peers):
            return []
        # One that had waited long, and owed nothing, was ended by its watchdog or had finished.
        suspects = {peer for peer in gone if _is_sudden(peer) or (peer in self._behind and not self._waited(peer))}
        stalls = self._waits_for(suspects, Reason.EXITED)
        telling = (stall for stall in stalls if _is_behind(stall) or stall.named[0].peer not in self._behind)
        return _once_each(stall._replace(doubt=self._exit_doubt(stall)) for stall in telling)

    def _waited(self, peer: Peer) -> bool:
        """Whether a process without a dump may have been in a call that another never made."""
        return peer.may_wait and (peer in self._ahead or peer.activity.is_in_nccl)

    def _exit_doubt(self, stall: Stall) -> Doubt | None:
        peer = stall.named[0].peer
        if len(self._first_gone) > 1:
            return Doubt.EXITED_TOGETHER
        if peer not in self._behind:
            return Doubt.MAY_BE_DONE
        if peer.may_wait and not _is_sudden(peer):
            return Doubt.WATCHDOG
        return _count_doubt(stall) if self._is_whole else Doubt.MISSING_RECORDS

    def _absences(self, is_after_exit: bool) -> list[Stall]:
        by_doubt = defaultdict(set)
        for peer in self._behind - self._first_gone:
            was_cut_off = peer.activity.ended and peer.activity.ended - self._last_call < _SHORTEST_WATCHDOG
            if not (peer.activity.own_kernel or was_cut_off or self._waited(peer)):
                by_doubt[self._absence_doubt(peer) or (Doubt.AFTER_AN_EXIT if is_after_exit else None)].add(peer)
        return _once_each(
            stall._replace(doubt=doubt or _count_doubt(stall))
            for doubt in (None, *Doubt)
            for stall in self._waits_for(by_doubt[doubt], Reason.NOT_CALLED)
            if _is_unmade(stall)
        )

    def _absence_doubt(self, peer: Peer) -> Doubt | None:
        if peer.may_wait:
            return Doubt.NO_DUMP
        return Doubt.WAITS_ELSEWHERE if peer.activity.waits_elsewhere else self._unrest(peer)

    def _unrest(self, peer: Peer) -> Doubt | None:
        """A dump ends its process, so in a job that still moves, all come to wait for the first to be dumped."""
        stopped = peer.time or peer.activity.cancelled
        return Doubt.NOT_AT_REST if stopped and self._last_call + _JUST_BEFORE > stopped else None

    def _own_kernels(self, is_only_suspect: bool) -> list[Stall]:
        """Other libraries' kernels wait for peers too, as vLLM's all-reduce does."""
        busy = {peer for peer in self._peers if peer.activity.own_kernel and not peer.activity.is_in_kernel}
        is_alone = is_only_suspect and len(busy) == 1 and self._is_whole
        doubt = self._unrest(*busy) if is_alone else Doubt.KERNEL_MAY_WAIT
        stalls = self._waits_for(busy, Reason.OWN_KERNEL)
        return _once_each(stall._replace(doubt=doubt) for stall in stalls if stall.others)

    def _all_called(self) -> list[Stall]:
        return [
            Stall(Reason.ALL_CALLED, channel, _position(channel.members), channel.members, [])
            for channel in self._channels
            if not channel.missing and all(map(_is_in_channel, channel.members))
        ]

    def _cycles(self) -> list[Stall]:
        """Each rank that has not made a call is proved to be in another, which some rank has not made."""
        stalls = []
        for channel in self._channels:
            least = min(member.called for member in channel.members)
            if others := [member for member in channel.members if (member.position or 0) > least]:
                named = [member for member in channel.members if member.called == least]
                stalls.append(Stall(Reason.CYCLE, channel, least + 1, others, named))
        waiters = {member.peer for stall in stalls for member in stall.others if len(member.peer.possible) == 1}
        is_closed = all(member.peer in waiters for stall in stalls for member in stall.named)
        return sorted(stalls, key=_weight) if is_closed else []

    def _unknown(self) -> list[Stall]:
        stalls = []
        for channel in self._channels:
            in_nccl = [member for member in channel.members if member.peer.state and member.peer.activity.is_in_nccl]
            # A host also waits for a communicator to be set up, before any call.
            if others := [each for each in in_nccl if each.may_wait_from(1) or not each.peer.activity.is_in_kernel]:
                outside = [each for each in channel.members if each.peer.state and not each.peer.activity.is_in_nccl]
                stalls.append(Stall(Reason.UNKNOWN, channel, _position(others), others, outside, _obstacle(channel)))
        kept: list[Stall] = []
        told: set[Peer] = set()
        for stall in sorted(stalls, key=lambda stall: (stall.sequence is None, _weight(stall))):
            peers = {member.peer for member in stall.others}
            if not kept or (stall.sequence is not None and not peers <= told):
                kept.append(stall)
                told |= peers
        return kept


def _is_sudden(peer: Peer) -> bool:
    return (peer.activity.ended or inf) - (peer.activity.calls.last_time or -inf) < _SHORTEST_WATCHDOG


def _is_behind(stall: Stall) -> bool:
    return any(member.called > stall.named[0].called for member in stall.channel.members)


def _is_unmade(stall: Stall) -> bool:
    """Whether the others may wait in a call that the named ranks have not made."""
    return stall.sequence is not None and all(member.called < stall.sequence for member in stall.named)


def _count_doubt(stall: Stall) -> Doubt | None:
    """Where most ranks have left a call out, the one too many is as likely the mistake."""
    if stall.channel.may_be_out_of_step:
        return Doubt.EMPTY_CALLS
    members, last = stall.channel.members, stall.named[0].called
    left_out = sum(member.called <= last and not member.peer.activity.is_in_nccl for member in members)
    return Doubt.MAJORITY if left_out > sum(member.called > last for member in members) else None


def _is_in_channel(member: Member) -> bool:
    """Whether its GPU is proved to be in a call of this channel, and to be held up by nothing else."""
    peer = member.peer
    if not peer.activity.is_in_kernel or not member.may_wait_from(1) or peer.activity.own_kernel:
        return False
    if peer.has_several_ranks or peer.activity.calls.has_gaps or (peer.match is Match.OPEN and peer.has_graphs):
        return False
    if peer.match is Match.OPEN and peer.activity.calls.overwritten and not member.channel.running:
        return False
    # Sends and receives are grouped, and any one of a group may be over.
    return len(peer.possible) == 1 or (peer.match is Match.EXACT and all(c.peer is None for c in peer.possible))


def _obstacle(channel: Channel) -> Doubt:
    peers = [member.peer for member in channel.members]
    obstacles = {
        Doubt.MISSING_RECORDS: channel.missing,
        Doubt.UNRECORDED_CALLS: any(peer.activity.calls.has_gaps for peer in peers),
        Doubt.GRAPHS: any(peer.has_graphs and peer.match is Match.OPEN for peer in peers),
        Doubt.SEVERAL_RANKS: any(peer.has_several_ranks for peer in peers),
        Doubt.NO_DUMP: any(peer.state is None for peer in peers),
        Doubt.SEVERAL_CALLS: any(peer.activity.is_in_kernel and peer.match is not Match.EXACT for peer in peers),
    }
    return next((doubt for doubt, applies in obstacles.items() if applies), Doubt.NO_LAGGARD)


def _position(members: list[Member]) -> int | None:
    """The call that all of them are proved to be in."""
    positions = {member.position for member in members}
    return positions.pop() if len(positions) == 1 else None


def _weight(stall: Stall) -> tuple[int, int, bool]:
    """Sorts first where most are proved to wait. A send can be over before it is received."""
    proved = sum(member.position is not None for member in stall.others)
    return -proved, -len(stall.others), any(member.channel.is_sending for member in stall.others)


def _once_each(stalls: Iterable[Stall]) -> list[Stall]:
    """A rank is named with the channel that says most about it."""
    kept, named = [], set[Peer]()
    for stall in sorted(stalls, key=lambda stall: (not stall.is_blamed, not _is_unmade(stall), _weight(stall))):
        peers = {member.peer for member in stall.named}
        if not peers <= named:
            kept.append(stall)
            named |= peers
    return kept


def _mismatches(channel: Channel) -> Iterator[Stall]:
    if channel.mismatch is None:
        return
    sides = defaultdict(list)
    for member in channel.members:
        if call := member.call(channel.mismatch):
            sides[agreement(call)].append(member)
    (usual, agreeing), *odd = sorted(sides.items(), key=lambda side: -len(side[1]))
    doubt = Doubt.TIE if len(agreeing) == len(odd[0][1]) else None
    if channel.may_be_out_of_step:
        doubt = Doubt.EMPTY_CALLS
    for (operation, size, *_), named in odd:
        reason = Reason.OTHER_SIZE if size != usual[1] else Reason.OTHER_ARGUMENT
        reason = Reason.OTHER_OPERATION if operation != usual[0] else reason
        yield Stall(reason, channel, channel.mismatch, agreeing, named, doubt)
