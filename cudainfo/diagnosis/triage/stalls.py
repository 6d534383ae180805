"""Finds the rank that the others wait for in NCCL, and why. A rank that may itself be waiting is never blamed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from math import inf
from typing import Any

from cudainfo.diagnosis.triage.channels import Channel, Channels, Member, Peer
from cudainfo.diagnosis.triage.findings import Finding
from cudainfo.diagnosis.triage.tables import agreement
from cudainfo.model import known
from cudainfo.model.collectives import Match
from cudainfo.model.summary import State
from cudainfo.model.triage import Doubt, Reason
from cudainfo.support.collection import collecting
from cudainfo.support.grouping import grouped

_SHORTEST_WATCHDOG = 30
"""Seconds. A rank that ends sooner after its last call has not been ended for waiting too long."""
_JUST_BEFORE = 0.5
"""Seconds before the second of a dump in which a call to NCCL shows that the job was not at rest."""
_SHORTEST_LEAD, _SURE_LEAD = 0.15, 2
"""Seconds by which an exit must come before the others' ends to be their cause, and that always suffice."""


@collecting(False)
def find_stalls(jobs: Sequence[list[Peer]]) -> list[Finding]:
    """Those that blame a rank come first."""
    peers = [peer for job in jobs for peer in job]
    ends = [end for peer in peers if (end := peer.time if peer.state is State.FAULT else peer.nccl.ended)]
    # Once a rank has gone, its launcher ends the others wherever they are. So only the first end counts.
    earliest = min(ends, default=inf)
    first_gone = {peer for peer in peers if peer.nccl.ended == earliest}
    findings = [found for job in jobs for found in _Job(job, first_gone).findings()]
    return sorted(findings, key=lambda found: not found.is_blamed)


class _Job:
    def __init__(self, peers: list[Peer], first_gone: set[Peer]) -> None:
        self._peers, self._first_gone = peers, first_gone
        self._channels = Channels(peers)
        self._is_whole = not any(channel.missing for channel in self._channels.unsettled if not channel.is_between_two)
        self._last_call = max(peer.nccl.calls.last_time or 0 for peer in peers)
        self._ahead: set[Peer] = set()
        """Those that have made a call that another has not."""
        self._behind: dict[Peer, list[list[Peer]]] = {}
        """For each channel in which a rank lacks a call, those that have made the most."""
        for channel in self._channels.unsettled:
            counts = [member.called for member in channel.members]
            least, most = min(counts), max(counts)
            self._ahead.update(member.peer for member in channel.members if member.called > least)
            leaders = [member.peer for member in channel.members if member.called == most]
            for member in (member for member in channel.members if member.called < most):
                self._behind.setdefault(member.peer, []).append(leaders)

    def findings(self) -> list[Finding]:
        mismatches = [found for channel in self._channels.unsettled for found in _mismatches(channel)]
        if faults := self._faults():
            return mismatches + faults
        exits = self._exits()
        absences = self._absences(is_after_exit=any(found.named[0].peer in self._behind for found in exits))
        if mismatches:
            # NCCL lets some mismatches through, and a later hang may have a cause of its own.
            return mismatches + [found for found in absences if found.is_blamed and found.channel.mismatch is None]
        suspects = exits + absences + self._own_kernels(is_only_suspect=not absences and not exits)
        if blamed := [found for found in suspects if found.is_blamed]:
            return blamed
        return suspects + (self._all_called() or ([] if suspects else self._cycles() or self._unknown()))

    def _waits_for(self, peers: Collection[Peer], reason: Reason) -> Iterator[Finding]:
        """A finding for each channel that has one of them."""
        for channel in self._channels.of(peers):
            named = [member for member in channel.members if member.peer in peers]
            rest = [member for member in channel.members if member.peer not in peers]
            unmade = min(member.called for member in named) + 1
            if others := [member for member in rest if member.may_wait_from(unmade)]:
                yield Finding(reason, channel, unmade, others, [each for each in named if each.called < unmade])
            else:
                others = [each for each in rest if _may_be_on_gpu(each.peer) and each.may_wait_from(1)]
                yield Finding(reason, channel, _position(others), others, named)

    def _faults(self) -> list[Finding]:
        faulted = [peer for peer in self._peers if peer.state is State.FAULT]
        earliest = min((peer.time or inf for peer in faulted), default=inf)
        first = {peer for peer in faulted if (peer.time or inf) == earliest}
        return _once_each(self._waits_for(first, Reason.FAULTED))

    def _exits(self) -> list[Finding]:
        gone = self._first_gone.intersection(self._peers)
        is_troubled = self._behind or any(peer.nccl.is_in_nccl for peer in self._peers)
        if not is_troubled or len(gone) == len(self._peers):
            return []
        # One that had waited long, and owed nothing, was ended by its watchdog or had finished.
        suspects = {peer for peer in gone if _ended_soon(peer) or (peer in self._behind and not self._waited(peer))}
        findings = self._waits_for(suspects, Reason.EXITED)
        relevant = (found for found in findings if _is_behind(found) or found.named[0].peer not in self._behind)
        return _once_each(found.doubted(self._exit_doubt(found)) for found in relevant)

    def _waited(self, peer: Peer) -> bool:
        """Whether a process may have been in a call that another never made."""
        return peer.may_wait and (peer in self._ahead or peer.nccl.is_in_nccl)

    def _exit_doubt(self, found: Finding) -> Doubt | None:
        peer = found.named[0].peer
        if len(self._first_gone) > 1:
            return Doubt.EXITED_TOGETHER
        if peer not in self._behind:
            return Doubt.MAY_BE_DONE
        if peer.may_wait and not _ended_soon(peer):
            return Doubt.WATCHDOG
        if not self._is_whole:
            return Doubt.MISSING_RECORDS
        return self._count_doubt(found) or self._order_doubt(peer)

    def _order_doubt(self, first: Peer) -> Doubt | None:
        """Doubts that the first rank to end brought the others down, and was not just the first to be killed."""
        began = first.nccl.ended or 0
        ends = {
            peer: end for peer in self._peers if (end := peer.nccl.ended or peer.nccl.cancelled) and peer is not first
        }
        elsewhere = {peer for peer in ends if _machine(peer) != _machine(first)}
        # Between machines only the calls show who went first.
        if any(peer.nccl.ended and peer in self._behind and not self._waited(peer) for peer in elsewhere):
            return Doubt.CLOCKS
        if near := [end for peer, end in ends.items() if peer not in elsewhere]:
            # Ranks that are killed together end over some time. A cause stands apart by more than that.
            is_apart = min(near) - began >= min(max(max(near) - min(near), _SHORTEST_LEAD), _SURE_LEAD)
            return None if is_apart else Doubt.EXITED_TOGETHER
        return Doubt.CLOCKS if min(ends.values(), default=inf) - began < _SURE_LEAD else None

    def _count_doubt(self, found: Finding) -> Doubt | None:
        """Unless more ranks have made a call than have left it out, it is as likely one too many."""
        if found.channel.may_be_out_of_step:
            return Doubt.EMPTY_CALLS
        members, first = found.channel.members, found.named[0]
        left_out = [each.peer for each in members if each.called <= first.called and not each.peer.nccl.is_in_nccl]
        ahead = {member.peer for member in members if member.called > first.called}
        if len(left_out) != len(ahead):
            return Doubt.MAJORITY if len(left_out) > len(ahead) else None
        # The tie is broken by a rank that only waits, or by one that is ahead in another channel.
        leaders = (peer for each in self._behind.get(first.peer, ()) for peer in each)
        has_waiter = any(peer.nccl.waits_elsewhere for peer in left_out if peer is not first.peer)
        if has_waiter or any(peer not in ahead for peer in leaders):
            return None
        return Doubt.MISSING_RECORDS if found.channel.missing else Doubt.TIE

    def _absences(self, is_after_exit: bool) -> list[Finding]:
        by_doubt = defaultdict(set)
        for peer in (peer for peer in self._behind if peer not in self._first_gone):
            was_cut_off = peer.nccl.ended and peer.nccl.ended - self._last_call < _SHORTEST_WATCHDOG
            if not (peer.nccl.own_kernel or was_cut_off or self._waited(peer)):
                by_doubt[self._absence_doubt(peer) or (Doubt.AFTER_AN_EXIT if is_after_exit else None)].add(peer)
        return _once_each(
            found.doubted(doubt or self._count_doubt(found) or _host_doubt(found))
            for doubt in (None, *Doubt)
            for found in self._waits_for(by_doubt[doubt], Reason.NOT_CALLED)
            if _is_unmade(found)
        )

    def _absence_doubt(self, peer: Peer) -> Doubt | None:
        if peer.state is None and peer.may_wait:
            return Doubt.NO_DUMP
        may_be_held = peer.nccl.waits_elsewhere or (peer.nccl.has_stream_wait and not self._can_finish_earlier_calls)
        return Doubt.WAITS_ELSEWHERE if may_be_held else self._still_running(peer)

    @cached_property
    def _can_finish_earlier_calls(self) -> bool:
        """Whether only one rank is behind, and nothing can hold up a stream in the calls that it has made."""
        is_held = any(peer.nccl.own_kernel or peer.nccl.waits_elsewhere or peer.state is None for peer in self._peers)
        is_simple = all(len(peer.possible) <= 1 for peer in self._peers if _may_be_on_gpu(peer))
        return self._is_whole and len(self._behind) == 1 and is_simple and not is_held

    def _still_running(self, peer: Peer) -> Doubt | None:
        """Doubts a job that still moved. A dump ends its process, so all come to wait for the first to be dumped."""
        stopped = peer.time or peer.nccl.cancelled
        return Doubt.NOT_AT_REST if stopped and self._last_call + _JUST_BEFORE > stopped else None

    def _own_kernels(self, is_only_suspect: bool) -> list[Finding]:
        """Other libraries' kernels wait for peers too, as vLLM's all-reduce does."""
        busy = {peer for peer in self._peers if peer.nccl.own_kernel and not peer.nccl.is_on_gpu}
        is_alone = is_only_suspect and len(busy) == 1 and self._is_whole
        doubt = self._still_running(*busy) if is_alone else Doubt.KERNEL_MAY_WAIT
        findings = self._waits_for(busy, Reason.OWN_KERNEL)
        return _once_each(found.doubted(doubt) for found in findings if found.others)

    def _all_called(self) -> list[Finding]:
        channels = self._channels.of(filter(_is_held_only_by_nccl, self._peers))
        full = (each for each in channels if not each.missing and all(map(_is_in_channel, each.members)))
        return [
            Finding(Reason.ALL_CALLED, channel, _position(channel.members), channel.members, [])
            for channel in sorted(full, key=lambda channel: channel.order)
        ]

    def _cycles(self) -> list[Finding]:
        """Each rank that has not made a call is proved to be in another, which some rank has not made."""
        findings = []
        for channel in self._channels.unsettled:
            least = min(member.called for member in channel.members)
            if others := [member for member in channel.members if (member.position or 0) > least]:
                named = [member for member in channel.members if member.called == least]
                findings.append(Finding(Reason.CYCLE, channel, least + 1, others, named))
        waiters = {member.peer for found in findings for member in found.others if len(member.peer.possible) == 1}
        is_closed = all(member.peer in waiters for found in findings for member in found.named)
        return sorted(findings, key=_by_evidence) if is_closed else []

    def _unknown(self) -> list[Finding]:
        channels = self._channels.of(peer for peer in self._peers if peer.state and peer.nccl.is_in_nccl)
        findings = _best_for_each_rank(
            filter(None, map(_unexplained, channels)),
            lambda found: found.others,
            lambda found: (found.sequence is None, _by_evidence(found)),
        )
        kept = [found for found in findings if found.sequence is not None] or findings[:1]
        return [found._replace(doubt=_why_unknown(found.channel)) for found in kept]


def _unexplained(channel: Channel) -> Finding | None:
    in_nccl = [member for member in channel.members if member.peer.state and member.peer.nccl.is_in_nccl]
    has_gaps = channel.has_gaps
    # A host also waits for a communicator to be set up, before any call.
    if not (others := [each for each in in_nccl if each.may_wait_from(1) or has_gaps or not each.peer.nccl.is_on_gpu]):
        return None
    outside = [each for each in channel.members if each.peer.state and not each.peer.nccl.is_in_nccl]
    return Finding(Reason.UNKNOWN, channel, _position(others), others, outside)


def _ended_soon(peer: Peer) -> bool:
    return (peer.nccl.ended or inf) - (peer.nccl.calls.last_time or -inf) < _SHORTEST_WATCHDOG


def _is_behind(found: Finding) -> bool:
    return any(member.called > found.named[0].called for member in found.channel.members)


def _is_unmade(found: Finding) -> bool:
    """Whether the others may wait in a call that the named ranks have not made."""
    return found.sequence is not None and all(member.called < found.sequence for member in found.named)


def _host_doubt(found: Finding) -> Doubt | None:
    """Without its stack, a host that waits for another rank looks like one that is absent."""
    return None if all(known(member.peer.nccl.host) for member in found.named) else Doubt.HOST_UNKNOWN


def _machine(peer: Peer) -> str | None:
    return peer.process and peer.process.host


def _may_be_on_gpu(peer: Peer) -> bool:
    return peer.nccl.is_on_gpu or peer.nccl.has_stream_wait


def _is_in_channel(member: Member) -> bool:
    """Whether its GPU is proved to be in a call of this channel, and to be held up by nothing else."""
    peer = member.peer
    may_be_lost = peer.match is Match.OPEN and peer.nccl.calls.overwritten and not member.channel.running
    return _is_held_only_by_nccl(peer) and member.may_wait_from(1) and not may_be_lost


def _is_held_only_by_nccl(peer: Peer) -> bool:
    """Whether its GPU is proved to be in each channel that it may be in, and in nothing else."""
    if not peer.nccl.is_on_gpu or peer.nccl.own_kernel:
        return False
    if peer.has_several_ranks or peer.nccl.calls.has_gaps or (peer.match is Match.OPEN and peer.has_graphs):
        return False
    # Sends and receives are grouped, and any one of a group may be over.
    return len(peer.possible) == 1 or (peer.match is Match.EXACT and all(each is None for each in peer.possible))


def _why_unknown(channel: Channel) -> Doubt:
    peers = [member.peer for member in channel.members]
    obstacles = {
        Doubt.MISSING_RECORDS: channel.missing,
        Doubt.UNRECORDED_CALLS: channel.has_gaps,
        Doubt.GRAPHS: any(peer.has_graphs and peer.match is Match.OPEN for peer in peers),
        Doubt.SEVERAL_RANKS: any(peer.has_several_ranks for peer in peers),
        Doubt.NO_DUMP: any(peer.state is None for peer in peers),
        Doubt.SEVERAL_CALLS: any(peer.nccl.is_on_gpu and peer.match is not Match.EXACT for peer in peers),
    }
    return next((doubt for doubt, applies in obstacles.items() if applies), Doubt.NO_LAGGARD)


def _position(members: list[Member]) -> int | None:
    """The call that all of them are proved to be in."""
    positions = {member.position for member in members}
    return positions.pop() if len(positions) == 1 else None


def _by_evidence(found: Finding) -> tuple[int, int, bool]:
    """Sorts first where most are proved to wait. A send can be over before it is received."""
    proved = sum(member.position is not None for member in found.others)
    return -proved, -len(found.others), any(member.channel.is_sending for member in found.others)


def _once_each(findings: Iterable[Finding]) -> list[Finding]:
    """A rank is named with the channel that says most about it."""
    return _best_for_each_rank(
        findings,
        lambda found: found.named,
        lambda found: (not found.is_blamed, not _is_unmade(found), _by_evidence(found)),
    )


def _best_for_each_rank(
    findings: Iterable[Finding], about: Callable[[Finding], list[Member]], key: Callable[[Finding], tuple[Any, ...]]
) -> list[Finding]:
    """Returns, sorted, the findings that come first for any rank that they are `about`. It holds no others."""
    best: dict[Peer, tuple[tuple[Any, ...], Finding]] = {}
    for at, found in enumerate(findings):
        place = key(found), found.channel.order, at
        for member in about(found):
            if member.peer not in best or place < best[member.peer][0]:
                best[member.peer] = place, found
    return [found for _, found in sorted(dict(best.values()).items(), key=lambda item: item[0])]


def _mismatches(channel: Channel) -> Iterator[Finding]:
    if channel.mismatch is None:
        return
    sides = grouped((agreement(call), each) for each in channel.members if (call := each.call(channel.mismatch)))
    (usual, agreeing), *odd = sorted(sides.items(), key=lambda side: -len(side[1]))
    doubt = Doubt.TIE if len(agreeing) == len(odd[0][1]) else None
    if channel.may_be_out_of_step:
        doubt = Doubt.EMPTY_CALLS
    for (operation, size, *_), named in odd:
        reason = Reason.OTHER_SIZE if size != usual[1] else Reason.OTHER_ARGUMENT
        reason = Reason.OTHER_OPERATION if operation != usual[0] else reason
        yield Finding(reason, channel, channel.mismatch, agreeing, named).doubted(doubt)
