"""A finding on a channel, and the stall that it becomes once the ranks that are alike are grouped."""

from __future__ import annotations

from typing import NamedTuple

from cudainfo.diagnosis.triage.channels import Channel, Member
from cudainfo.model.summary import State
from cudainfo.model.triage import Doubt, Participant, RankGroup, RankState, Reason, Stall
from cudainfo.support.grouping import grouped
from cudainfo.support.phrases import spans


class Finding(NamedTuple):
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

    def doubted(self, doubt: Doubt | None) -> Finding:
        """Sets the doubt. Calls that were not recorded could overturn any finding that rests on the counts."""
        return self._replace(doubt=Doubt.UNRECORDED_CALLS if self.channel.has_gaps else doubt)


def stall_of(finding: Finding) -> Stall:
    reason, channel, sequence, others, named, doubt = finding
    largest = max(channel.members[0].peer.channels.size)
    return Stall(
        reason=reason,
        ranks=_ranks(named),
        is_blamed=finding.is_blamed,
        doubt=doubt,
        other_ranks=_ranks(others),
        communicator=channel.communicator,
        size=channel.size,
        sequence=sequence,
        call=next(filter(None, (member.call(sequence or 0) for member in (*others, *named))), None),
        named=_grouped(finding, named),
        others=_grouped(finding, others),
        is_subgroup=largest > channel.size,
        has_lost_calls=any(member.first_known > 1 for member in channel.members),
    )


def _ranks(members: list[Member]) -> list[int | None]:
    return sorted((peer.rank for peer in {member.peer for member in members}), key=lambda rank: (rank is None, rank))


def _grouped(finding: Finding, members: list[Member]) -> list[RankGroup]:
    by_rank = sorted(members, key=lambda member: member.channel.rank)
    alike = grouped((_facts(finding, member), _participant(member)) for member in by_rank)
    return [
        facts._replace(
            rank_ranges=spans(each.rank for each in same if each.rank is not None),
            unranked=[each for each in same if each.rank is None],
        )
        for facts, same in sorted(alike.items(), key=lambda group: -len(group[1]))
    ]


def _participant(member: Member) -> Participant:
    peer = member.peer
    if peer.has_several_ranks:
        return Participant(None, peer.name, member.channel.rank)
    return Participant(None, peer.name) if peer.rank is None else Participant(peer.rank)


def _facts(finding: Finding, member: Member) -> RankGroup:
    nccl, sequence, partner = member.peer.nccl, finding.sequence, None
    if finding.channel.is_between_two:
        other = next((each for each in finding.channel.members if each is not member), None)
        partner = _participant(other) if other else Participant(nccl_rank=member.channel.peer)
    has_called = None if sequence is None or nccl.calls.has_gaps else member.called >= sequence
    kernel, host = (None, None) if nccl.is_in_nccl else (nccl.own_kernel, nccl.host)
    call = member.call(sequence or 0)
    return RankGroup(_state(finding, member), has_called, call, member.channel.is_sending, partner, kernel, host)


def _state(finding: Finding, member: Member) -> RankState:
    peer = member.peer
    if peer.state is None:
        return RankState.NO_DUMP
    if peer.state is State.FAULT:
        return RankState.FAULTED
    if finding.sequence is not None and member.position == finding.sequence:
        return RankState.IN_GROUP if finding.channel.is_between_two and len(peer.possible) > 1 else RankState.IN_CALL
    if peer.nccl.is_in_nccl:
        return RankState.IN_NCCL
    if peer.nccl.own_kernel:
        return RankState.OWN_KERNEL
    return RankState.STREAM_MAY_WAIT if peer.nccl.has_stream_wait else RankState.IDLE
