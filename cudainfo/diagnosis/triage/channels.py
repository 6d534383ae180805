"""Matches the processes' calls to NCCL. A channel is a communicator's collectives, or one rank's sends to another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate, compress
from typing import NamedTuple

from cudainfo.diagnosis.triage.digests import Digest, NcclUse
from cudainfo.diagnosis.triage.tables import CODE_SIZE
from cudainfo.model.collectives import Match
from cudainfo.model.summary.host import ChannelCalls, NcclCall
from cudainfo.support.grouping import grouped
from cudainfo.support.progress import ProgressLine


class Peer:
    """A process that uses NCCL."""

    def __init__(self, digest: Digest, nccl: NcclUse) -> None:
        self.path, self.name, self.rank, self.process = digest.path, digest.name, digest.rank, digest.process
        self.state, self.time, self.nccl = digest.state, digest.time, nccl
        table = self.channels = nccl.channels
        self.rows, self.communicators, self.has_several_ranks = _by_communicator(table.communicator, table.peer)
        is_matched = (nccl.is_on_gpu or nccl.has_stream_wait) and not (self.has_several_ranks or nccl.calls.has_gaps)
        self.match = nccl.calls.running_match if is_matched else Match.OPEN
        self.has_graphs = any(table.is_in_graphs)
        self.possible = list(compress(table.peer, table.called if self.match is Match.OPEN else table.running))
        """The other rank, or None, of each channel whose calls its GPU may be in."""

    @property
    def may_wait(self) -> bool:
        """Hosts run ahead, so only a dump or a synchronization shows that a GPU is not in one of its calls."""
        return self.nccl.is_in_nccl or self.nccl.has_stream_wait or (self.state is None and not self.nccl.has_finished)

    @cached_property
    def has_empty_calls(self) -> bool:
        return not all(self.nccl.calls.calls.elements)


@lru_cache(256)
def _by_communicator(
    communicators: tuple[str | None, ...], peers: tuple[int | None, ...]
) -> tuple[dict[str, list[int]], frozenset[str], bool]:
    """Returns the rows of each communicator, those that the process has joined, and whether it has joined any twice."""
    joined = [each for each, peer in zip(communicators, peers, strict=True) if each and peer is None]
    rows = dict(grouped((each, row) for row, each in enumerate(communicators) if each))
    return rows, frozenset(joined), len(set(joined)) < len(joined)


class Member(NamedTuple):
    """A rank's side of a channel."""

    peer: Peer
    channel: ChannelCalls
    codes: bytes
    """Those of the channel's latest calls."""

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
        return self.peer.nccl.calls.calls.at(self.channel.latest[sequence - self.first_known])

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
    order: tuple[int, int]
    """Its place among the job's channels."""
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


_Pair = tuple[int, int] | None
"""The sender and the receiver, or None for a communicator's collectives."""
_Sides = dict[int | Peer, tuple[Peer, int]]
"""By rank in the communicator: a process, and the row in its table."""
_Choice = Callable[[_Pair, _Sides], bool]


class Channels:
    """A job's channels, apart from those in which a rank can wait for no other. Each is made when it is asked for."""

    def __init__(self, peers: Sequence[Peer]) -> None:
        self._places = {peer: at for at, peer in enumerate(peers)}
        self._users = grouped((communicator, peer) for peer in peers for communicator in peer.rows)
        found = self._where(self._users, lambda pair, sides: not _is_settled(pair, sides))
        self.unsettled = sorted(found, key=lambda channel: channel.order)
        """In each of the others, all ranks are there, and have made the same calls."""

    def of(self, peers: Iterable[Peer]) -> Iterator[Channel]:
        """Returns those that have any of the processes as a member, in no order."""
        if not (wanted := set(peers)):
            return
        yield from (each for each in self.unsettled if any(member.peer in wanted for member in each.members))
        yield from self._where(
            {communicator for peer in wanted for communicator in peer.rows},
            lambda pair, sides: any(peer in wanted for peer, _ in sides.values()) and _is_settled(pair, sides),
        )

    def _where(self, communicators: Collection[str], is_wanted: _Choice) -> Iterator[Channel]:
        with ProgressLine() as progress:
            for done, communicator in enumerate(communicators):
                progress.update(f"Compared the calls in {done:,} of {len(communicators):,} communicators")
                by_pair = _sides_in(communicator, self._users[communicator])
                for pair, sides in (each for each in by_pair.items() if is_wanted(*each)):
                    members = _members(pair, sides, by_pair.get(None, {}))
                    if (size := max(member.channel.size for member in members)) > 1:
                        first, row = next(iter(sides.values()))
                        yield _compared(Channel(communicator, size, bool(pair), members, (self._places[first], row)))


def _sides_in(communicator: str, peers: list[Peer]) -> dict[_Pair, _Sides]:
    found: dict[_Pair, _Sides] = defaultdict(dict)
    for peer in peers:
        _, sizes, ranks, others, are_sending, *_ = peer.channels
        for row in peer.rows[communicator]:
            rank, other = ranks[row], others[row]
            if other is None:
                # The result of a split has no rank until it is used.
                found[None][rank if sizes[row] else peer] = peer, row
            elif rank != other:
                found[(rank, other) if are_sending[row] else (other, rank)][rank] = peer, row
    return found


def _is_settled(pair: _Pair, sides: _Sides) -> bool:
    longest, called = b"", set()
    for peer, row in sides.values():
        table = peer.channels
        called.add(table.called[row])
        if len(called) > 1 or len(sides) < (2 if pair else table.size[row]):
            return False
        if not longest.endswith(codes := table.codes[row]):
            if not codes.endswith(longest):
                return False
            longest = codes
    return True


def _members(pair: _Pair, sides: _Sides, joined: _Sides) -> list[Member]:
    members = [Member(peer, peer.channels.row(row), peer.channels.codes[row]) for peer, row in sides.values()]
    if pair and len(members) == 1 and (absent := joined.get(sum(pair) - (made := members[0].channel).rank)):
        peer, row = absent
        # A rank whose record is whole, and shows no such call, has made none.
        if not peer.nccl.calls.overwritten:
            side = peer.channels.row(row)._replace(peer=made.rank, is_sending=not made.is_sending)
            members.append(Member(peer, side._replace(called=0, latest=(), running=()), b""))
    return members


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
    elements = member.peer.nccl.calls.calls.elements
    return member.peer.has_empty_calls and not all(map(elements.__getitem__, member.channel.latest))


def _is_empty_after(member: Member, sequence: int) -> bool:
    calls = map(member.call, range(sequence + 1, member.called + 1))
    return member.called > sequence and all(call and not call.elements for call in calls)


def _first_mismatch(members: list[Member]) -> int | None:
    """Compares each member with the calls of those whose records begin no later."""
    known, start, mismatches = b"", 0, []
    for member in sorted(members, key=lambda member: member.first_known):
        own, first = member.codes, member.first_known
        if first > start + len(known) // CODE_SIZE:
            start, known = first, b""
        theirs = known[CODE_SIZE * (first - start) :][: len(own)]
        if not own.startswith(theirs):
            mismatches.append(first + next(at for at, byte in enumerate(theirs) if own[at] != byte) // CODE_SIZE)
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
    elements, latest, first = member.peer.nccl.calls.calls.elements, member.channel.latest, member.first_known
    is_dropped = [sequence >= start and not elements[at] for sequence, at in enumerate(latest, first)]
    kept = [at for at, is_gone in enumerate(is_dropped) if not is_gone]
    dropped = dict(enumerate(accumulate(is_dropped), first))
    channel = member.channel._replace(
        called=member.called - sum(is_dropped),
        latest=[latest[at] for at in kept],
        running=[sequence - dropped.get(sequence, 0) for sequence in member.channel.running],
    )
    return Member(member.peer, channel, b"".join(member.codes[CODE_SIZE * at : CODE_SIZE * (at + 1)] for at in kept))
