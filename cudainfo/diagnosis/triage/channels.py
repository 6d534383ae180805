"""Matches the processes' calls to NCCL. A channel is a communicator's collectives, or one rank's sends to another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from cudainfo.diagnosis.triage.digests import Digest, NcclUse
from cudainfo.model.collectives import RECEIVE, SEND, TYPE_SIZES, Match
from cudainfo.model.summary.host import ChannelCalls, NcclCall
from cudainfo.support.grouping import grouped


class Peer:
    """A process that uses NCCL."""

    def __init__(self, digest: Digest, nccl: NcclUse) -> None:
        self.path, self.name, self.rank, self.process = digest.path, digest.name, digest.rank, digest.process
        self.state, self.time, self.nccl = digest.state, digest.time, nccl
        channels = nccl.calls.channels
        joined = [each.communicator for each in channels if each.peer is None and each.communicator]
        self.communicators = set(joined)
        self.has_several_ranks = len(self.communicators) < len(joined)
        is_matched = (nccl.is_on_gpu or nccl.has_stream_wait) and not (self.has_several_ranks or nccl.calls.has_gaps)
        self.match = nccl.calls.running_match if is_matched else Match.OPEN
        self.has_graphs = any(each.is_in_graphs for each in channels)
        self.possible = [each for each in channels if (each.called if self.match is Match.OPEN else each.running)]
        """The channels whose calls its GPU may be in."""

    @property
    def may_wait(self) -> bool:
        """Hosts run ahead, so only a dump or a synchronization shows that a GPU is not in one of its calls."""
        return self.nccl.is_in_nccl or self.nccl.has_stream_wait or (self.state is None and not self.nccl.has_finished)


class Member(NamedTuple):
    """A rank's side of a channel."""

    peer: Peer
    channel: ChannelCalls

    @property
    def called(self) -> int:
        return self.channel.called

    @property
    def first_known(self) -> int:
        return self.called - len(self.channel.latest) + 1

    @property
    def position(self) -> int | None:
        """The first of the calls that its GPU is proved to be in."""
        return min(self.channel.running, default=None) if self.peer.match is Match.EXACT else None

    def call(self, sequence: int) -> NcclCall | None:
        if not self.first_known <= sequence <= self.called:
            return None
        return self.peer.nccl.calls.calls[self.channel.latest[sequence - self.first_known]]

    def may_wait_from(self, sequence: int) -> bool:
        """Whether it may be waiting in that call or in a later one."""
        if self.called < sequence or not self.peer.may_wait:
            return False
        return self.peer.match is Match.OPEN or max(self.channel.running, default=0) >= sequence


class Channel(NamedTuple):
    communicator: str
    size: int
    """The communicator's."""
    is_between_two: bool
    members: list[Member]
    mismatch: int | None = None
    """The first sequence number whose calls differ."""
    may_be_out_of_step: bool = False
    """Whether empty calls that the records no longer hold may have shifted some ranks' numbers."""

    @property
    def missing(self) -> int:
        return max(0, (2 if self.is_between_two else self.size) - len(self.members))

    @property
    def has_gaps(self) -> bool:
        """Whether unrecorded calls may have shifted some ranks' numbers, or be the ones that they wait in."""
        return any(member.peer.nccl.calls.has_gaps for member in self.members)


def jobs_of(peers: Sequence[Peer]) -> Iterator[list[Peer]]:
    """Processes that communicators connect. A job that its launcher has restarted is another."""
    joined = grouped((communicator, peer) for peer in peers for communicator in peer.communicators)
    seen = set()
    for first in peers:
        if first not in seen:
            seen.add(first)
            job = [first]
            for peer in job:
                for communicator in sorted(peer.communicators):
                    job += (new := [other for other in joined.pop(communicator, ()) if other not in seen])
                    seen.update(new)
            yield job


def channels_of(peers: Sequence[Peer]) -> list[Channel]:
    """Leaves out those in which a rank can wait for no other."""
    sides: dict[tuple[str, tuple[int, int] | None], dict[int | Peer, Member]] = defaultdict(dict)
    for peer in peers:
        for channel in peer.nccl.calls.channels:
            rank, other = channel.rank, channel.peer
            pair = None if other is None else (rank, other) if channel.is_sending else (other, rank)
            if channel.communicator and rank != other:
                # The result of a split has no rank until it is used.
                sides[channel.communicator, pair][rank if channel.size or pair else peer] = Member(peer, channel)
    found = []
    for (communicator, pair), members in sides.items():
        for rank, other in (pair, pair[::-1]) if pair else ():
            joined = sides.get((communicator, None), {}).get(rank)
            # A rank whose record is whole, and shows no such call, has made none.
            if rank not in members and joined and not joined.peer.nccl.calls.overwritten:
                is_sending = not members[other].channel.is_sending
                side = joined.channel._replace(peer=other, is_sending=is_sending, called=0, latest=(), running=())
                members[rank] = Member(joined.peer, side)
        if (size := max(member.channel.size for member in members.values())) > 1:
            found.append(_compared(Channel(communicator, size, pair is not None, [*members.values()])))
    return found


def agreement(call: NcclCall) -> tuple[object, ...]:
    """What every rank must pass alike. Without a reduction, only the bytes count."""
    operation = SEND if call.operation == RECEIVE else call.operation
    if call.reduction is None and call.type in TYPE_SIZES:
        return operation, call.elements * TYPE_SIZES[call.type], call.root
    return operation, call.elements, call.root, call.type, call.reduction


def _compared(channel: Channel) -> Channel:
    """NCCL discards an empty collective, so one that only some ranks call must not count."""
    members, mismatch = channel.members, _first_mismatch(channel.members)
    if channel.is_between_two or not any(with_empty := list(map(_has_empty_call, members))):
        return channel._replace(mismatch=mismatch)
    is_uneven = not all(with_empty)
    if mismatch is None:
        least = min(member.called for member in members)
        members = [_without_empty_calls(each, least + 1) if _is_empty_after(each, least) else each for each in members]
    elif _has_stray_empty_call(members, mismatch):
        members, is_uneven = [_without_empty_calls(member, mismatch) for member in members], True
        mismatch = _first_mismatch(members)
    may_be_out_of_step = is_uneven and any(member.first_known > 1 for member in members)
    return channel._replace(members=members, mismatch=mismatch, may_be_out_of_step=may_be_out_of_step)


def _has_empty_call(member: Member) -> bool:
    calls = member.peer.nccl.calls.calls
    return not all(calls[kind].elements for kind in set(member.channel.latest))


def _is_empty_after(member: Member, sequence: int) -> bool:
    calls = map(member.call, range(sequence + 1, member.called + 1))
    return member.called > sequence and all(call and not call.elements for call in calls)


def _first_mismatch(members: list[Member]) -> int | None:
    """Compares each member with the calls of those whose records begin no later."""
    numbers: dict[tuple[object, ...], int] = {}
    known: list[int] = []
    start, mismatches = 0, []
    for member in sorted(members, key=lambda member: member.first_known):
        calls, latest = member.peer.nccl.calls.calls, member.channel.latest
        kinds = {kind: numbers.setdefault(agreement(calls[kind]), len(numbers)) for kind in set(latest)}
        own = list(map(kinds.__getitem__, latest))
        if member.first_known > start + len(known):
            start, known = member.first_known, []
        theirs = known[member.first_known - start :][: len(own)]
        if own[: len(theirs)] != theirs:
            mismatches.append(member.first_known + next(at for at, kind in enumerate(theirs) if own[at] != kind))
        known += own[len(theirs) :]
    return min(mismatches, default=None)


def _has_stray_empty_call(members: list[Member], sequence: int) -> bool:
    """An empty call from the same line as the others' is theirs with a wrong size."""
    calls = [call for member in members if (call := member.call(sequence))]
    lines = {
        is_empty: {(call.operation, _line(call)) for call in calls if (not call.elements) == is_empty}
        for is_empty in (True, False)
    }
    return any(line is None or (operation, line) not in lines[False] for operation, line in lines[True])


def _line(call: NcclCall) -> str | None:
    return call.called_from.location if call.called_from else None


def _without_empty_calls(member: Member, start: int) -> Member:
    calls, latest, first = member.peer.nccl.calls.calls, member.channel.latest, member.first_known
    is_dropped = [sequence >= start and not calls[kind].elements for sequence, kind in enumerate(latest, first)]
    dropped = dict(enumerate(accumulate(is_dropped), first))
    channel = member.channel._replace(
        called=member.called - sum(is_dropped),
        latest=[kind for kind, is_gone in zip(latest, is_dropped, strict=True) if not is_gone],
        running=[sequence - dropped.get(sequence, 0) for sequence in member.channel.running],
    )
    return Member(member.peer, channel)
