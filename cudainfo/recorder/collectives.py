"""Reads a record's tables of NCCL's calls."""

from __future__ import annotations

from functools import cache, partial

from cudainfo.model.collectives import OPERATIONS, REDUCTIONS, TYPE_SIZES, Collective, Communicator, NcclCalls
from cudainfo.recorder.deferred import Deferred
from cudainfo.recorder.layout import STRUCTURES, C, Table
from cudainfo.recorder.structures import Entry

_NOTHING = 0xFFFFFFFF
_TIMED = "number", "time", "sequence", "communicator", "operation", "on_gpu"
_TYPES = dict(enumerate(TYPE_SIZES))
_members_of = STRUCTURES["Collective"].getter(
    "communicator sequence elements time stream_handle last_launch stack operation type reduction peer flags"
)


def read_nccl(header: Entry, communicators: Table, collectives: Table, skipped: int = 0) -> NcclCalls:
    """The `skipped` first calls count as overwritten."""
    known = [
        Communicator(each.id or None, each.handle or None, each.size, each.rank, each.called)
        for each in communicators.entries()
    ]
    rows, described = collectives.after(skipped).complete_rows(), cache(_described)
    members = map(_members_of, rows)
    # A thousand ranks' records have millions, so each call is made in one step.
    make, count = partial(tuple.__new__, Collective), len(known)
    calls = [
        make((known[at], sequence, it[0], elements, it[1], it[2], it[3], time, stream, launch, it[4], stack))
        for at, sequence, elements, time, stream, launch, stack, operation, kind, reduction, peer, flags in members
        if at < count and (it := described(operation, kind, reduction, peer, flags))
    ]
    has_gaps = bool(header.lost_collectives) or b"nccl" in header.unseen
    times = Deferred(lambda: list(map(collectives.after(0).column, _TIMED)))
    return NcclCalls(known, calls, rows[0][0] - 1 if rows else 0, bool(header.in_nccl), has_gaps, times)


def _described(
    operation: int, kind: int, reduction: int, peer: int, flags: int
) -> tuple[str, str, str | None, int | None, bool] | None:
    """Returns a call's operation, type, reduction and peer, and whether it is captured. None if it is no call."""
    if not 0 < operation <= len(OPERATIONS) or flags & C.IS_REFUSED:
        return None
    names = OPERATIONS[operation - 1], _TYPES.get(kind) or f"type {kind}", _reduction(reduction)
    return *names, None if peer == _NOTHING else peer, bool(flags & C.IS_CAPTURED)


def _reduction(number: int) -> str | None:
    """The numbers of a program's own reductions differ from rank to rank."""
    return None if number == _NOTHING else REDUCTIONS[number] if number < len(REDUCTIONS) else "custom"
