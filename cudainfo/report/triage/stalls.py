"""The JSON form of a stall in NCCL, with its sentences."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypedDict

from cudainfo.diagnosis.triage.channels import Member
from cudainfo.diagnosis.triage.inputs import natural_order
from cudainfo.diagnosis.triage.stalls import Doubt, Reason, Stall
from cudainfo.model.collectives import RECEIVE, SEND
from cudainfo.report.summary.host_text import amount, launch_clause, place, with_source
from cudainfo.support.codec import encode
from cudainfo.support.phrases import MOST_NAMED, agreeing, listed, numbered

_MISMATCHES = (Reason.OTHER_OPERATION, Reason.OTHER_SIZE, Reason.OTHER_ARGUMENT)
_DOUBTS = {
    Doubt.TIE: "as many ranks made the one call as the other",
    Doubt.EMPTY_CALLS: "empty collectives, which NCCL discards, may have put the ranks' numbers out of step",
    Doubt.MAJORITY: "most ranks have not made the call, so it may be one too many",
    Doubt.NOT_AT_REST: "the job was still calling NCCL when it was dumped or cancelled, and may not be stuck",
    Doubt.NO_DUMP: "a rank that left no dump may itself have been waiting on its GPU",
    Doubt.WAITS_ELSEWHERE: "a rank that is inside torch.distributed, or whose stream waits, may be waiting for another",
    Doubt.KERNEL_MAY_WAIT: "such a kernel may itself be waiting for another rank",
    Doubt.AFTER_AN_EXIT: "another rank had exited before",
    Doubt.EXITED_TOGETHER: "several ranks ended at once, perhaps by their launcher's doing",
    Doubt.MAY_BE_DONE: "the one that exited had made the same calls as the others, and may have finished its work",
    Doubt.WATCHDOG: "the exit came long after its last call, and may be a watchdog's answer to a wait",
    Doubt.MISSING_RECORDS: "the records of some ranks are missing, or no longer hold their side of the call",
    Doubt.UNRECORDED_CALLS: "some calls to NCCL were not recorded",
    Doubt.GRAPHS: "calls are replayed from graphs, which the records do not count",
    Doubt.SEVERAL_RANKS: "one process has several ranks, whose GPUs are not told apart",
    Doubt.SEVERAL_CALLS: "several calls match the kernels on the GPUs",
    Doubt.NO_LAGGARD: "the ranks are not all in that call, and no rank is provably behind",
}


class StallJson(TypedDict):
    reason: str
    ranks: list[int | None]
    """Those that the reason is about."""
    is_blamed: bool
    doubt: str | None
    other_ranks: list[int | None]
    communicator: str
    size: int
    sequence: int | None
    call: dict[str, object] | None
    text: list[str]


class _Predicate(NamedTuple):
    """The rest of a sentence about one rank, and about several."""

    singular: str
    plural: str


def stall_json(stall: Stall) -> StallJson:
    return {
        "reason": stall.reason.value,
        "ranks": _ranks(stall.named),
        "is_blamed": stall.is_blamed,
        "doubt": stall.doubt.value if stall.doubt else None,
        "other_ranks": _ranks(stall.others),
        "communicator": stall.channel.communicator,
        "size": stall.channel.size,
        "sequence": stall.sequence,
        "call": encode(stall.call),
        "text": list(_sentences(stall)),
    }


def _sentences(stall: Stall) -> Iterator[str]:
    is_mismatch, scope = stall.reason in _MISMATCHES, _scope(stall)
    has_lost_calls = any(member.first_known > 1 for member in stall.channel.members)
    if is_mismatch:
        yield from _about(stall.others, lambda member: _both(f"called {_call(stall, member, scope)}."))
        yield from _about(stall.named, lambda member: _both(f"called {_call(stall, member, scope)}, instead."))
        if has_lost_calls:
            yield "That is the first mismatch among the calls that the records still hold."
    else:
        yield from _about(stall.others, lambda member: _wait(stall, member, scope))
        yield from _about(stall.named, lambda member: _deed(stall, member))
    if stall.reason is Reason.ALL_CALLED:
        older = ", and the calls that the records no longer hold matched too" if has_lost_calls else ""
        proof = "Every rank has called it alike" if stall.sequence else "They are in one communicator, with calls alike"
        yield f"{proof}. If the job is stuck{older}, the cause is likely in the network."
    elif stall.doubt:
        opening = "The cause is unknown" if stall.reason is Reason.UNKNOWN else "No rank is blamed"
        yield f"{opening}, because {_DOUBTS[stall.doubt]}."


def _about(members: Sequence[Member], say: Callable[[Member], _Predicate]) -> Iterator[str]:
    """A sentence for each set of ranks of which the same is said."""
    alike = defaultdict(list)
    for member in sorted(members, key=lambda member: natural_order(_name(member))):
        alike[say(member)].append(member)
    groups = sorted(alike.items(), key=lambda group: -len(group[1]))
    for predicate, same in groups[:MOST_NAMED]:
        yield f"{_who(same)} {agreeing(len(same), *predicate)}"
    if rest := [member for _, same in groups[MOST_NAMED:] for member in same]:
        yield f"{_who(rest)} likewise, with other details."


def _both(text: str) -> _Predicate:
    return _Predicate(text, text)


def _ranks(members: Sequence[Member]) -> list[int | None]:
    return sorted((peer.rank for peer in {member.peer for member in members}), key=lambda rank: (rank is None, rank))


def _name(member: Member) -> str:
    peer = member.peer
    if peer.has_several_ranks:
        return f"NCCL's rank {member.channel.rank} in {peer.name}"
    return f"process {peer.name}" if peer.rank is None else f"rank {peer.rank}"


def _who(members: Sequence[Member]) -> str:
    ranks = sorted({m.peer.rank for m in members if m.peer.rank is not None and not m.peer.has_several_ranks})
    if len(ranks) < len(members):
        names = listed(list(map(_name, members)))
        return names[0].upper() + names[1:]
    if len(ranks) <= MOST_NAMED:
        return f"{agreeing(len(ranks), 'Rank', 'Ranks')} {listed(list(map(str, ranks)))}"
    return f"{numbered('Rank', ranks)} ({len(ranks):,} in all)"


def _scope(stall: Stall) -> str:
    sizes = (channel.size for channel in stall.channel.members[0].peer.activity.calls.channels)
    is_subgroup = not stall.channel.is_between_two and max(sizes) > stall.channel.size
    return f" in a subgroup of {stall.channel.size:,}" if is_subgroup else ""


def _call(stall: Stall, member: Member, scope: str) -> str:
    """As in "all-reduce 4 (8 floats), from train.py:23" and "send 4 (8 floats) to rank 1"."""
    if stall.channel.is_between_two:
        other = next((each for each in stall.channel.members if each is not member), None)
        partner = _name(other) if other else f"rank {member.channel.peer} of its communicator"
        scope = f" {'to' if member.channel.is_sending else 'from'} {partner}"
    if (call := member.call(stall.sequence or 0)) is None:
        return f"{_side(member) if stall.channel.is_between_two else 'collective'} {stall.sequence}{scope}"
    details = [amount(call)]
    if call.reduction and stall.reason is Reason.OTHER_ARGUMENT:
        details.append(call.reduction)
    if call.root is not None:
        details.append(f"root {call.root}")
    preposition = "at" if stall.channel.is_between_two else "from"
    origin = f", {preposition} {place(call.called_from)}" if call.called_from else ""
    return f"{call.operation} {stall.sequence} ({', '.join(details)}){scope}{origin}"


def _side(member: Member) -> str:
    return SEND if member.channel.is_sending else RECEIVE


def _wait(stall: Stall, member: Member, scope: str) -> _Predicate:
    if stall.sequence is None:
        return _Predicate("waits in NCCL.", "wait in NCCL.")
    call = _call(stall, member, scope)
    if member.position == stall.sequence:
        if stall.channel.is_between_two and len(member.peer.possible) > 1:
            call = f"a group of calls that has {call}"
        return _Predicate(f"waits in {call}.", f"wait in {call}.")
    if member.peer.state is None:
        return _both(f"had called {call}.")
    return _Predicate(f"waits in NCCL, and has called {call}.", f"wait in NCCL, and have called {call}.")


def _deed(stall: Stall, member: Member) -> _Predicate:
    activity = member.peer.activity
    is_unmade = stall.sequence is not None and member.called < stall.sequence
    it = f"the matching {_side(member)}" if stall.channel.is_between_two else "it"
    if stall.reason in (Reason.FAULTED, Reason.EXITED):
        deed = "faulted" if stall.reason is Reason.FAULTED else "exited first"
        if is_unmade:
            return _both(f"{deed} without calling {it}.")
        is_early = stall.reason is Reason.EXITED and stall.is_blamed
        return _both(f"{deed}, having made fewer calls than another rank." if is_early else f"{deed}.")
    if stall.reason is Reason.CYCLE:
        return _Predicate(
            f"has not called {it}, and waits in another call. The ranks wait for each other.",
            f"have not called {it}, and wait in other calls. The ranks wait for each other.",
        )
    if member.peer.state is None:
        return _both(f"had not called {it}, and left no dump.")
    if kernel := activity.own_kernel:
        running = f"still running {kernel.name or 'another kernel'}{launch_clause(kernel.origin)}"
        if stall.sequence is None:
            return _Predicate(f"is {running}", f"are {running}")
        state = f"not called {it}:" if is_unmade else f"called {it}, but"
        return _Predicate(f"has {state} its GPU is {running}", f"have {state} their GPUs are {running}")
    one, several = "is not in NCCL.", "are not in NCCL."
    if is_unmade:
        one, several = f"has not called {it}.", f"have not called {it}."
    if frame := activity.host_frame:
        return _Predicate(f"{one} It is at {with_source(frame)}", f"{several} They are at {with_source(frame)}")
    why = f" Where the host stands is unknown, because {activity.host_problem}." if activity.host_problem else ""
    return _Predicate(one + why, several + why)
