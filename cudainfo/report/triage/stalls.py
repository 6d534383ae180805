"""Words a stall in NCCL."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from cudainfo.model import Unavailable
from cudainfo.model.collectives import RECEIVE, SEND
from cudainfo.model.triage import Doubt, Participant, RankGroup, RankState, Reason, Stall
from cudainfo.report.summary.host_text import amount, launch_clause, place, with_source
from cudainfo.support.phrases import MOST_NAMED, agreeing, listed, numbered

_Predicate = tuple[str, str] | str
"""The rest of a sentence about one rank and about several, or about either."""


def sentences(stall: Stall) -> list[str]:
    lines = _what_happened(stall)
    if stall.doubt:
        opening = "The cause is unknown" if stall.reason is Reason.UNKNOWN else "No rank is blamed"
        lines.append(f"{opening}, because {_doubt(stall.doubt, stall.reason)}.")
    return lines


def _what_happened(stall: Stall) -> list[str]:
    def with_waiters(say: Callable[[RankGroup], _Predicate]) -> list[str]:
        return [*_about(stall.others, lambda group: _waiting(stall, group)), *_about(stall.named, say)]

    match stall.reason:
        case Reason.OTHER_OPERATION | Reason.OTHER_SIZE | Reason.OTHER_ARGUMENT:
            lost = ["That is the first mismatch among the calls that the records still hold."]
            return [
                *_about(stall.others, lambda group: f"called {_call(stall, group)}."),
                *_about(stall.named, lambda group: f"called {_call(stall, group)}, instead."),
                *(lost if stall.has_lost_calls else ()),
            ]
        case Reason.FAULTED:
            return with_waiters(lambda group: _ended(stall, group, "faulted", ""))
        case Reason.EXITED:
            early = ", having made fewer calls than another rank" if stall.is_blamed else ""
            return with_waiters(lambda group: _ended(stall, group, "exited first", early))
        case Reason.CYCLE:
            return with_waiters(_in_cycle)
        case Reason.OWN_KERNEL | Reason.NOT_CALLED | Reason.UNKNOWN:
            return with_waiters(lambda group: _absent(stall, group))
        case Reason.ALL_CALLED:
            older = ", and the calls that the records no longer hold matched too" if stall.has_lost_calls else ""
            alike = "Every rank has called it" if stall.sequence else "They are in one communicator, with calls"
            network = f"{alike} alike. If the job is stuck{older}, the cause is likely in the network."
            return [*_about(stall.others, lambda group: _waiting(stall, group)), network]


def _doubt(doubt: Doubt, reason: Reason) -> str:
    match doubt:
        case Doubt.TIE if reason in (Reason.NOT_CALLED, Reason.EXITED):
            return "as many ranks have left the call out as have made it, so it may be one too many"
        case Doubt.TIE:
            return "as many ranks made the one call as the other"
        case Doubt.EMPTY_CALLS:
            return "empty collectives, which NCCL discards, may have put the ranks' numbers out of step"
        case Doubt.MAJORITY:
            return "most ranks have not made the call, so it may be one too many"
        case Doubt.NOT_AT_REST:
            return "the job was still calling NCCL when it was dumped or cancelled, and may not be stuck"
        case Doubt.NO_DUMP:
            return "a rank that left no dump may itself have been waiting on its GPU"
        case Doubt.WAITS_ELSEWHERE:
            return "a rank that waits in Gloo, a queue, a socket, a stream or a polling loop may be waiting for another"
        case Doubt.HOST_UNKNOWN:
            return "a rank whose Python stack is unknown may be waiting for another, as in Gloo or a queue"
        case Doubt.KERNEL_MAY_WAIT:
            return "such a kernel may itself be waiting for another rank"
        case Doubt.AFTER_AN_EXIT:
            return "another rank had exited before"
        case Doubt.EXITED_TOGETHER:
            return "several ranks ended at about the same time, perhaps by their launcher's doing"
        case Doubt.CLOCKS:
            return "only the clocks of different machines say which rank ended first"
        case Doubt.MAY_BE_DONE:
            return "the one that exited had made the same calls as the others, and may have finished its work"
        case Doubt.WATCHDOG:
            return "the exit came long after its last call, and may be a watchdog's answer to a wait"
        case Doubt.MISSING_RECORDS:
            return "the records of some ranks are missing, or no longer hold their side of the call"
        case Doubt.UNRECORDED_CALLS:
            return "some calls to NCCL were not recorded"
        case Doubt.GRAPHS:
            return "calls are replayed from graphs, which the records do not count"
        case Doubt.SEVERAL_RANKS:
            return "one process has several ranks, whose GPUs are not told apart"
        case Doubt.SEVERAL_CALLS:
            return "several calls match the kernels on the GPUs"
        case Doubt.NO_LAGGARD:
            return "the ranks are not all in that call, and no rank is provably behind"


def _about(groups: Sequence[RankGroup], say: Callable[[RankGroup], _Predicate]) -> Iterator[str]:
    """A sentence for each set of ranks of which the same is said."""
    alike: dict[_Predicate, list[Participant]] = defaultdict(list)
    for group in groups:
        ranks = (Participant(rank) for first, last in group.rank_ranges for rank in range(first, last + 1))
        alike[say(group)] += [*ranks, *group.unranked]
    ordered = sorted(alike.items(), key=lambda item: -len(item[1]))
    for predicate, same in ordered[:MOST_NAMED]:
        yield f"{_who(same)} {predicate if isinstance(predicate, str) else agreeing(len(same), *predicate)}"
    if rest := [each for _, same in ordered[MOST_NAMED:] for each in same]:
        yield f"{_who(rest)} likewise, with other details."


def _name(who: Participant) -> str:
    if who.process is None:
        return f"rank {who.nccl_rank} of its communicator" if who.rank is None else f"rank {who.rank}"
    return f"process {who.process}" if who.nccl_rank is None else f"NCCL's rank {who.nccl_rank} in {who.process}"


def _who(participants: Sequence[Participant]) -> str:
    ranks = sorted({each.rank for each in participants if each.rank is not None})
    if len(ranks) < len(participants):
        names = listed(list(map(_name, participants)))
        return names[0].upper() + names[1:]
    if len(ranks) <= MOST_NAMED:
        return f"{agreeing(len(ranks), 'Rank', 'Ranks')} {listed(list(map(str, ranks)))}"
    return f"{numbered('Rank', ranks)} ({len(ranks):,} in all)"


def _call(stall: Stall, group: RankGroup) -> str:
    """As in "all-reduce 4 (8 floats), from train.py:23" and "send 4 (8 floats) to rank 1"."""
    scope = f" in a subgroup of {stall.size:,}" if stall.is_subgroup else ""
    if group.partner:
        scope = f" {'to' if group.is_sending else 'from'} {_name(group.partner)}"
    if (call := group.call) is None:
        return f"{_side(group) if group.partner else 'collective'} {stall.sequence}{scope}"
    details = [amount(call)]
    if call.reduction and stall.reason is Reason.OTHER_ARGUMENT:
        details.append(call.reduction)
    if call.root is not None:
        details.append(f"root {call.root}")
    origin = f", {'at' if group.partner else 'from'} {place(call.called_from)}" if call.called_from else ""
    return f"{call.operation} {stall.sequence} ({', '.join(details)}){scope}{origin}"


def _side(group: RankGroup) -> str:
    return SEND if group.is_sending else RECEIVE


def _it(group: RankGroup) -> str:
    return f"the matching {_side(group)}" if group.partner else "it"


def _waiting(stall: Stall, group: RankGroup) -> _Predicate:
    if stall.sequence is None:
        return (
            "may be waiting in NCCL."
            if group.state is RankState.STREAM_MAY_WAIT
            else ("waits in NCCL.", "wait in NCCL.")
        )
    call = _call(stall, group)
    match group.state:
        case RankState.IN_CALL:
            return f"waits in {call}.", f"wait in {call}."
        case RankState.IN_GROUP:
            return f"waits in a group of calls that has {call}.", f"wait in a group of calls that has {call}."
        case RankState.IN_NCCL:
            return f"waits in NCCL, and has called {call}.", f"wait in NCCL, and have called {call}."
        case RankState.STREAM_MAY_WAIT:
            return f"may be waiting with no kernel, having called {call}."
        case RankState.NO_DUMP | RankState.OWN_KERNEL | RankState.IDLE | RankState.FAULTED:
            return f"had called {call}."


def _ended(stall: Stall, group: RankGroup, verb: str, otherwise: str) -> str:
    return f"{verb} without calling {_it(group)}." if group.has_called is False else f"{verb}{otherwise}."


def _in_cycle(group: RankGroup) -> _Predicate:
    return (
        f"has not called {_it(group)}, and waits in another call. The ranks wait for each other.",
        f"have not called {_it(group)}, and wait in other calls. The ranks wait for each other.",
    )


def _absent(stall: Stall, group: RankGroup) -> _Predicate:
    is_unmade = stall.sequence is not None and not group.has_called and not group.call
    unmade = f"not called {_it(group)}" if group.has_called is False else f"no record of calling {_it(group)}"
    if group.state is RankState.NO_DUMP:
        return f"had {unmade}, and left no dump."
    if kernel := group.kernel:
        running = f"still running {kernel.name or 'another kernel'}{launch_clause(kernel.origin)}"
        if stall.sequence is None:
            return f"is {running}", f"are {running}"
        state = f"{unmade}:" if is_unmade else f"called {_it(group)}, but"
        return f"has {state} its GPU is {running}", f"have {state} their GPUs are {running}"
    one, several = (f"has {unmade}.", f"have {unmade}.") if is_unmade else ("is not in NCCL.", "are not in NCCL.")
    if group.host and not isinstance(group.host, Unavailable):
        return f"{one} It is at {with_source(group.host)}", f"{several} They are at {with_source(group.host)}"
    why = f" Where the host stands is unknown, because {group.host.reason}." if group.host else ""
    return one + why, several + why
