"""Words who waits for whom, and the deadlocks among those waits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from cudainfo.model import ALL_LANES, Certainty, Unavailable, known, lanes_of
from cudainfo.model.summary.hangs import (
    Deadlock,
    Mbarrier,
    Position,
    Scope,
    StalledWarps,
    ThreadSet,
    Unit,
    Wait,
    Waiters,
)
from cudainfo.model.summary.parts import SavedText
from cudainfo.model.waits import WaitKind, label
from cudainfo.report.summary.positions import location_of, standing
from cudainfo.support.phrases import agreeing, counted, listed, numbered, spell

_MOST_CLAUSES = 3
_WHAT_ENDS_IT = {
    WaitKind.TENSOR_MEMORY: "it ends when a block on that SM frees enough tensor memory",
    WaitKind.EARLIER_GRID: "it ends when the grid that this launch depends on has finished",
}


def wait_text(wait: Wait) -> str:
    if isinstance(who := wait.who, SavedText):
        return who.text
    first, unit = who.waiting[0], who.scope.unit
    count = first.lanes.bit_count() if first.lanes else sum(len(each.warps) for each in who.waiting)
    subject = counted(count, "thread" if first.lanes else "warp")
    if unit is Unit.CLUSTER:
        subject += " of " + listed([_block(each, who.scope) for each in who.waiting])
    elif unit is Unit.BLOCK and wait.waiting_on.barrier.kind is not WaitKind.BLOCK:
        subject = numbered("warp", first.warps)
    verb = ("probably " if wait.waiting_on.certainty is Certainty.LIKELY else "") + agreeing(count, "waits", "wait")
    text = f"in {_scope(who.scope, first)}, {subject} {verb} {standing(first.positions[0])}"
    text += _mbarrier_state(wait.mbarrier) if wait.mbarrier else _for_whom(who)
    if who.exited:
        text += f"; {numbered('warp', who.exited)} {agreeing(len(who.exited), 'has', 'have')} exited"
    return f"{text}, which the barrier allows for" if who.exited and who.allows_for_exits else text


def _scope(scope: Scope, first: ThreadSet) -> str:
    if scope.units > 1:
        return f"each of {counted(scope.units, scope.unit.value)}"
    match scope.unit:
        case Unit.WARP:
            return f"warp {first.warps[0]} of block {spell(scope.block)}"
        case Unit.BLOCK:
            return f"block {spell(scope.block)}"
        case Unit.CLUSTER:
            return f"cluster {spell(scope.cluster or scope.block)}"


def _block(threads: ThreadSet, scope: Scope | None = None) -> str:
    """A rank stands for the same block in each of several clusters."""
    if threads.block and (threads.rank is None or (scope and scope.units == 1)):
        return f"block {spell(threads.block)}"
    return f"rank {threads.rank}"


def _for_whom(who: Waiters) -> str:
    awaited = _clauses(list(_awaited(who.awaited, who.scope)))
    if who.needs:
        text = f" for {who.needs} threads, with {who.arrived} waiting there"
        if who.others_are_at_work:
            return f"{text}; other warps of the block are at work"
        return f"{text}; the rest could come from {awaited}" if awaited else text
    if who.scope.unit is Unit.WARP:
        return f" for {awaited or 'lanes that wait elsewhere'}"
    return f" for {awaited}" if awaited else ""


def _awaited(sets: Sequence[ThreadSet], scope: Scope) -> Iterator[str]:
    """Names the threads, and says what they are doing instead of arriving."""
    alike: dict[tuple[str, int | None, str], list[int]] = defaultdict(list)
    for each in sets:
        doing = " or ".join(dict.fromkeys(map(standing, each.positions)))
        if scope.unit is Unit.WARP:
            alike["", None, doing] += lanes_of(each.lanes or ALL_LANES)
        else:
            alike[f" of {_block(each, scope)}" if each.block else "", each.lanes, doing] += each.warps
    for (of, mask, doing), numbers in alike.items():
        which = f"which {agreeing(len(numbers), 'is', 'are')}"
        if mask:
            which = f"whose {numbered('lane', lanes_of(mask))} {agreeing(mask.bit_count(), 'is', 'are')}"
        yield f"{numbered('lane' if scope.unit is Unit.WARP else 'warp', numbers)}{of}, {which} {doing}"


def _clauses(clauses: list[str]) -> str:
    if len(clauses) > _MOST_CLAUSES:
        clauses = [*clauses[: _MOST_CLAUSES - 1], f"others in {len(clauses) - _MOST_CLAUSES + 1} more places"]
    return ", and ".join(clauses)


def _mbarrier_state(state: Mbarrier | Unavailable) -> str:
    if isinstance(state, Unavailable):
        return f", whose pending count is unknown because {state.reason}"
    if state.has_completed:
        return ", whose phase has just ended"
    arrivals = counted(state.expected, "arrival")
    if state.pending:
        return f", which has {state.pending:,} of {arrivals} pending"
    lacking = f" and lacks {counted(state.pending_bytes, 'byte')}" if state.pending_bytes > 0 else ""
    return f", which has its {arrivals}{lacking}"


def wait_details(wait: Wait) -> Iterator[str]:
    """The masks, counts and names behind a wait."""
    if isinstance(wait.who, SavedText):
        yield from wait.who.details
        return
    yield from _of_mbarrier(wait.who.waiting[0].positions[0], known(wait.mbarrier))
    if sync := wait.warp_sync:
        whose = f"the {sync.operation}'s" if sync.operation else "the"
        for mask, needed in sync.masks:
            # For a plain wait of the whole warp, the wait's own sentence says it all.
            if lanes_of(needed) and (mask != ALL_LANES or sync.operation not in (None, "barrier")):
                yield f"{whose} mask {mask:#010x} still needs {numbered('lane', lanes_of(needed))}"
    if request := wait.registers:
        yield (
            f"each thread has {request.held} registers and asks for {request.wanted}, which is "
            f"{request.wanted - request.held} more; the block was launched with {request.launched_with} a thread, "
            f"and has {request.free} free for a warp group"
        )
    if ending := _WHAT_ENDS_IT.get(wait.waiting_on.barrier.kind):
        yield ending
    if wait.who.needs_transfer:
        yield "no thread is left to complete it, so only a copy or an arrival that is still in flight can"


def _of_mbarrier(position: Position, state: Mbarrier | None) -> Iterator[str]:
    if tested := position.mbarrier:
        name = f"the variable {tested.variable}, at" if tested.variable else "at"
        parity = "" if tested.parity is None else f"; the wait is for the phase of parity {tested.parity} to end"
        yield f"it is {name} {tested.offset:#x} in shared memory{parity}"
    if state and state.pending_bytes < 0:
        yield f"copies have brought {counted(-state.pending_bytes, 'byte')} more than it has been told to expect"
    elif state and state.pending_bytes and state.pending:
        yield f"it also lacks {counted(state.pending_bytes, 'byte')}"


def deadlock_text(deadlock: Deadlock) -> str:
    if isinstance(who := deadlock.who, SavedText):
        return who.text
    more = "" if who.is_complete else ", and perhaps in more"
    return f"in {_scope(who.scope, who.held[0])}{more}, these threads wait only for each other"


def deadlock_members(deadlock: Deadlock) -> Iterator[str]:
    if isinstance(deadlock.who, SavedText):
        yield from deadlock.who.details
        return
    for position, run in groupby(deadlock.who.held, lambda threads: threads.positions[0]):
        same, at_cluster = list(run), position.waiting_on and position.waiting_on.barrier.kind is WaitKind.CLUSTER
        if at_cluster and len(same) > 1:
            yield f"{counted(sum(len(each.warps) for each in same), 'warp')} of several blocks {_held_at(position)}"
        else:
            yield from (f"{_threads(each)} {_held_at(position)}" for each in same)


def _threads(threads: ThreadSet) -> str:
    lanes = f"{numbered('lane', lanes_of(threads.lanes))} of " if threads.lanes else ""
    return lanes + numbered("warp", threads.warps) + (f" of {_block(threads)}" if threads.block else "")


def _held_at(position: Position) -> str:
    """As in "on the mbarrier full[0] of ring.cu:25" and "at the vote of relax.cu:7"."""
    if tested := position.mbarrier:
        return f"on the mbarrier {tested.variable or f'at {tested.offset:#x}'} of {location_of(position)}"
    return f"at the {position.operation} of {location_of(position)}" if position.operation else standing(position)


def stalled_text(stalled: StalledWarps) -> str:
    if isinstance(at := stalled.position, SavedText):
        return at.text
    where = f"in {', '.join(filter(None, (at.function, at.location)))}" if at.location else "at an unknown place"
    waiting = f", waiting on {label(at.waiting_on)}" if at.waiting_on else ""
    return f"{counted(stalled.warps, 'warp')} {agreeing(stalled.warps, 'is', 'are')} still {where}{waiting}"
