"""The JSON form of a stall in NCCL, with its sentences."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypedDict

from cudainfo.diagnosis.summary.host_schema import CallJson
from cudainfo.diagnosis.triage.channels import Member, Peer
from cudainfo.diagnosis.triage.stalls import Reason, Stall
from cudainfo.report.summary.host_text import amount, launch_clause, place, with_source
from cudainfo.support.phrases import MOST_NAMED, agreeing, counted, listed, numbered

_MISMATCHES = (Reason.OTHER_OPERATION, Reason.OTHER_SIZE, Reason.OTHER_ARGUMENT)


class StallJson(TypedDict):
    reason: str
    ranks: list[int | None]
    """Those that the reason is about."""
    is_blamed: bool
    other_ranks: list[int | None]
    communicator: str
    size: int
    sequence: int | None
    call: CallJson | None
    text: list[str]


def stall_json(stall: Stall) -> StallJson:
    return {
        "reason": stall.reason.value,
        "ranks": [peer.rank for peer in _peers(stall.named)],
        "is_blamed": stall.is_blamed,
        "other_ranks": [peer.rank for peer in _peers(stall.others)],
        "communicator": stall.channel.communicator,
        "size": stall.channel.size,
        "sequence": stall.sequence,
        "call": stall.call,
        "text": list(_mismatch(stall) if stall.reason in _MISMATCHES else _wait(stall)),
    }


def _peers(members: Sequence[Member]) -> list[Peer]:
    return sorted({member.peer for member in members}, key=lambda peer: (peer.rank is None, peer.rank, peer.name))


def _who(members: Sequence[Member], singular: str, plural: str) -> str:
    peers = _peers(members)
    ranks = [peer.rank for peer in peers if peer.rank is not None]
    if len(set(ranks)) < len(peers):
        names = listed([peer.name for peer in peers])
    elif len(ranks) <= MOST_NAMED:
        names = f"{agreeing(len(ranks), 'Rank', 'Ranks')} {listed(list(map(str, ranks)))}"
    else:
        names = f"{numbered('Rank', ranks)} ({len(ranks):,})"
    return f"{names} {agreeing(len(peers), singular, plural)}"


def _call(call: CallJson | None, sequence: int | None, scope: str = "", is_spelt_out: bool = False) -> str:
    if call is None:
        return "a call to NCCL" if sequence is None else f"call {sequence} to NCCL"
    root = [] if call["root"] is None else [f"root {call['root']}"]
    details = [amount(call), *([call["reduction"]] if is_spelt_out and call["reduction"] else []), *root]
    origin = f", from {place(call['called_from'])}" if call["called_from"] else ""
    return f"{call['operation']} {sequence} ({', '.join(details)}){scope}{origin}"


def _scope(stall: Stall) -> str:
    if stall.channel.is_between_two:
        return " between two ranks"
    sizes = (channel["size"] for channel in stall.channel.members[0].peer.activity.calls["channels"])
    return f" in a subgroup of {stall.channel.size:,}" if max(sizes) > stall.channel.size else ""


def _mismatch(stall: Stall) -> Iterator[str]:
    for side in (stall.others, stall.named):
        call = _call(
            side[0].call(stall.sequence or 0), stall.sequence, _scope(stall), stall.reason is Reason.OTHER_ARGUMENT
        )
        yield f"{_who(side, 'called', 'called')} {call}{'' if side is stall.others else ', instead'}."
    if not stall.is_blamed:
        yield "As many ranks called the one as the other, so the records do not tell which is wrong."
    if any(member.first_known > 1 for member in stall.channel.members):
        yield "That is the first mismatch among the calls that the records still hold."


def _wait(stall: Stall) -> Iterator[str]:
    if stall.others:
        verbs = ("waits in", "wait in") if any(member.peer.state for member in stall.others) else ("had called",) * 2
        yield f"{_who(stall.others, *verbs)} {_call(stall.call, stall.sequence, _scope(stall))}."
    if stall.reason is Reason.ALL_CALLED:
        older = ", and if the calls that the records no longer hold matched" * any(
            m.first_known > 1 for m in stall.others
        )
        yield f"Every rank has called it alike. If the job is stuck{older}, the cause is likely in the network."
    elif stall.reason is Reason.UNKNOWN:
        yield f"What they wait for is unknown, because {_doubt(stall)}."
    elif stall.reason is Reason.CYCLE:
        verbs = "has not called it, and waits", "have not called it, and wait"
        yield f"{_who(stall.named, *verbs)} in another call: the ranks order their calls differently."
    else:
        alike = defaultdict(list)
        for member in stall.named:
            alike[_deed(stall, member)].append(member)
        for verbs, members in list(alike.items())[:MOST_NAMED]:
            yield _who(members, *verbs)
        if rest := [member for members in list(alike.values())[MOST_NAMED:] for member in members]:
            yield _who(rest, "is elsewhere again.", "are elsewhere again.")


def _deed(stall: Stall, member: Member) -> tuple[str, str]:
    """For one rank, and for several."""
    activity, has_called = member.peer.activity, stall.sequence is None or member.called >= stall.sequence
    if stall.reason in (Reason.FAULTED, Reason.EXITED):
        deed = "faulted" if stall.reason is Reason.FAULTED else "exited first"
        last = f" after {_call(member.call(member.called), member.called)}" if member.called else ""
        return (f"{deed}{'' if stall.others and has_called else ' without calling it' if stall.others else last}.",) * 2
    if kernel := activity.own_kernel:
        state = "called it, but" if has_called else "not called it:"
        running = f"still running {kernel.name or 'another kernel'}{launch_clause(kernel.origin)}"
        return f"has {state} its GPU is {running}", f"have {state} their GPUs are {running}"
    if activity.ended:
        return "had not called it, and was ended later.", "had not called it, and were ended later."
    if frame := activity.host_frame:
        return (
            f"has not called it. It is at {with_source(frame)}",
            f"have not called it. They are at {with_source(frame)}",
        )
    why = f" Where the host stands is unknown, because {activity.host_problem}." if activity.host_problem else ""
    return f"has not called it.{why}", f"have not called it.{why}"


def _doubt(stall: Stall) -> str:
    channel = stall.channel
    if channel.missing:
        return f"there is no record of {counted(channel.missing, 'other rank')} of the communicator"
    if any(member.peer.activity.calls["has_gaps"] for member in channel.members):
        return "some calls to NCCL were not recorded"
    if any(member.channel["is_in_graphs"] for member in channel.members):
        return "its calls are replayed from graphs, which the records do not count"
    return "the dumps do not show every rank's GPU in that call, nor a rank that has not made it"
