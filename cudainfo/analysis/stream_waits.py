"""Streams that wait for a value in memory, and the launches behind them. No dump shows such a wait; the record does."""

from __future__ import annotations

import os
from typing import NamedTuple

from cudainfo.analysis.queues import waits_for
from cudainfo.analysis.recorded import Recorded
from cudainfo.analysis.state import GpuState
from cudainfo.errors import SourceError
from cudainfo.model.host_stacks import NativeSite
from cudainfo.model.recorded import Call, EventRecord, EventWait, StreamOrder, ValueWait
from cudainfo.model.waits import Comparison

_MOST_WAITS = 16


class StreamWait(NamedTuple):
    call: Call
    wait: ValueWait
    value: int | None
    """The word now, where it can be read."""
    launches: list[Call]
    through_events: list[Call]
    """The waits of other streams for events that lie behind this one."""
    by_nccl: list[Call]
    """Of this wait and the waits for values behind it, those that NCCL made."""


def open_waits(gpu: GpuState, recorded: Recorded) -> list[StreamWait]:
    """The waits that nothing shows to be over, earliest first. Only the first of a chain is given."""
    queues = recorded.queues
    orders = [order for order in recorded.record.stream_orders if queues.may_be_pending(order.call)]
    found: list[StreamWait] = []
    covered: set[Call] = set()
    for order in orders:
        call, wait = order.call, order.what
        if not isinstance(wait, ValueWait) or call in covered or len(found) == _MOST_WAITS:
            continue
        value = _word(gpu, wait)
        if value is not None and _is_over(order, wait, value, recorded):
            continue
        later = [each for each in recorded.record.stream_orders if each.call.number > call.number]
        gates, behind = _behind(call, later)
        launches = [launch for launch in queues.launches if any(waits_for(launch, gate) for gate in gates.values())]
        if not queues.has_started_any(launches) and all(map(queues.may_be_pending, gates.values())):
            held = (order, *(each for each in later if each.call in behind and isinstance(each.what, ValueWait)))
            by_nccl = [each.call for each in held if _is_by_nccl(each, recorded)]
            through_events = [gate for gate in gates.values() if gate != call]
            found.append(StreamWait(call, wait, value, launches, through_events, by_nccl))
            covered |= behind
    return found


def _is_by_nccl(order: StreamOrder, recorded: Recorded) -> bool:
    """A communicator that does not block works in a thread of NCCL's own, which only the stack shows."""
    if order.is_inside_nccl:
        return True
    sites = recorded.record.stacks.sites_of(order.call.stack) if recorded.record.stacks else []
    return any(
        isinstance(site, NativeSite) and os.path.basename(site.path).startswith("libnccl.so") for site in sites[:1]
    )


def _is_over(order: StreamOrder, wait: ValueWait, value: int, recorded: Recorded) -> bool:
    """NCCL waits for a counter to equal each number in turn, so a higher value is a later round's."""
    if wait.comparison is Comparison.EQUAL and _is_by_nccl(order, recorded):
        wait = wait._replace(comparison=Comparison.AT_LEAST)
    return _holds(wait, value)


def _behind(first: Call, later: list[StreamOrder]) -> tuple[dict[int, Call], set[Call]]:
    """By stream, the call from which on it is held up; and every call that is."""
    gates, behind = {first.stream: first}, set()
    events: set[int] = set()
    for call, what, _ in later:
        is_held = any(waits_for(call, gate) for gate in gates.values())
        if isinstance(what, EventRecord):
            (events.add if is_held else events.discard)(what.event)
        elif isinstance(what, EventWait) and what.event in events:
            gates.setdefault(call.stream, call)
        if is_held:
            behind.add(call)
    return gates, behind


def _word(gpu: GpuState, wait: ValueWait) -> int | None:
    try:
        data = gpu.source.global_memory(wait.address, wait.size)
    except SourceError:
        return None
    return int.from_bytes(data, "little") if len(data) == wait.size else None


def _holds(wait: ValueWait, value: int) -> bool:
    mask = (1 << 8 * wait.size) - 1
    return {
        # The driver's comparison is cyclic.
        Comparison.AT_LEAST: (value - wait.value) & mask <= mask >> 1,
        Comparison.EQUAL: value == wait.value,
        Comparison.ANY_BIT: value & wait.value != 0,
        Comparison.NOR: value | wait.value != mask,
    }[wait.comparison]
