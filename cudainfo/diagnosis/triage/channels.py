"""Matches the processes' calls to NCCL. A channel is a communicator's collectives, or one rank's sends to another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from cudainfo.diagnosis.summary.host_schema import CallJson, ChannelJson, CollectivesJson, HostFrameJson, OriginJson
from cudainfo.model.collectives import RECEIVE, SEND, TYPE_SIZES


class OwnKernel(NamedTuple):
    name: str | None
    origin: OriginJson


class Activity(NamedTuple):
    """What triage knows of a process that uses NCCL."""

    calls: CollectivesJson
    is_in_kernel: bool = False
    """Whether a kernel of NCCL's is on its GPU."""
    own_kernel: OwnKernel | None = None
    host_frame: HostFrameJson | None = None
    host_problem: str | None = None
    ended: float | None = None


class Peer:
    def __init__(self, path: str, name: str, rank: int | None, state: str | None, time: int | None, activity: Activity):
        """The state is None for a process that left no dump."""
        self.path, self.name, self.state, self.time, self.activity = path, name, state, time, activity
        channels = activity.calls["channels"]
        largest = max(channels, key=lambda channel: channel["size"], default=None)
        # A program that spawns its own ranks sets no variable, and its largest communicator then has them all.
        is_one_of_many = largest and largest["size"] > 1
        self.rank = largest["rank"] if rank is None and largest and is_one_of_many else rank


class Member(NamedTuple):
    peer: Peer
    channel: ChannelJson

    @property
    def called(self) -> int:
        return self.channel["called"]

    @property
    def first_known(self) -> int:
        return self.called - len(self.channel["latest"]) + 1

    def call(self, sequence: int) -> CallJson | None:
        is_known = self.first_known <= sequence <= self.called
        return (
            self.peer.activity.calls["calls"][self.channel["latest"][sequence - self.first_known]] if is_known else None
        )


class Channel(NamedTuple):
    communicator: str
    size: int
    """The communicator's."""
    is_between_two: bool
    members: list[Member]

    @property
    def missing(self) -> int:
        return max(0, (2 if self.is_between_two else self.size) - len(self.members))


def channels_of(peers: Iterable[Peer]) -> list[Channel]:
    by_key: dict[tuple[str, tuple[int, int] | None], dict[tuple[int | Peer, bool], Member]] = defaultdict(dict)
    for peer in peers:
        for channel in peer.activity.calls["channels"]:
            rank, other, is_sending = channel["rank"], channel["peer"], channel["is_sending"]
            pair = None if other is None else (rank, other) if is_sending else (other, rank)
            if channel["communicator"]:
                by_key[channel["communicator"], pair][rank if channel["size"] else peer, is_sending] = Member(
                    peer, channel
                )
    for (communicator, pair), members in by_key.items():
        for side in zip(pair or (), (True, False), strict=False):
            # A rank whose record is whole, and shows no such call, has made none.
            silent = by_key.get((communicator, None), {}).get((side[0], False))
            if side not in members and silent and not silent.peer.activity.calls["overwritten"]:
                members[side] = silent._replace(channel={**silent.channel, "called": 0, "latest": [], "running": []})
    return [
        Channel(communicator, max(m.channel["size"] for m in members.values()), pair is not None, [*members.values()])
        for (communicator, pair), members in by_key.items()
    ]


def agreement(call: CallJson) -> tuple[object, ...]:
    """What every rank must pass alike. Without a reduction, only the bytes count."""
    operation = SEND if call["operation"] == RECEIVE else call["operation"]
    if call["reduction"] is None and call["type"] in TYPE_SIZES:
        return operation, call["elements"] * TYPE_SIZES[call["type"]], call["root"]
    return operation, (call["elements"], call["type"]), call["root"], call["reduction"]


def first_mismatch(channel: Channel) -> int | None:
    seen: dict[int, tuple[object, ...]] = {}
    mismatches = []
    for member in channel.members:
        calls = member.peer.activity.calls["calls"]
        kinds = {kind: agreement(calls[kind]) for kind in set(member.channel["latest"])}
        for sequence, kind in enumerate(member.channel["latest"], member.first_known):
            if seen.setdefault(sequence, kinds[kind]) != kinds[kind]:
                mismatches.append(sequence)
                break
    return min(mismatches, default=None)
