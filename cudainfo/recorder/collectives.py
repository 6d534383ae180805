"""Reads a record's tables of NCCL's calls."""

from __future__ import annotations

from cudainfo.model.collectives import OPERATIONS, REDUCTIONS, TYPE_SIZES, Collective, Communicator, NcclCalls
from cudainfo.recorder.layout import C, Table
from cudainfo.recorder.structures import Entry

_NOTHING = 0xFFFFFFFF
_TYPES = dict(enumerate(TYPE_SIZES))


def read_nccl(header: Entry, communicators: Table, collectives: Table) -> NcclCalls:
    known = [
        Communicator(each.id or None, each.handle or None, each.size, each.rank, each.called)
        for each in communicators.entries()
    ]
    entries = list(collectives.complete_entries())
    calls = [
        _collective(each, known[each.communicator])
        for each in entries
        if each.communicator < len(known) and 0 < each.operation <= len(OPERATIONS) and not each.flags & C.IS_REFUSED
    ]
    has_gaps = bool(header.lost_collectives) or b"nccl" in header.unseen
    return NcclCalls(known, calls, entries[0].number - 1 if entries else 0, bool(header.in_nccl), has_gaps)


def _collective(entry: Entry, communicator: Communicator) -> Collective:
    kind = _TYPES.get(entry.type) or f"type {entry.type}"
    what = OPERATIONS[entry.operation - 1], entry.elements, kind, _reduction(entry.reduction)
    peer = None if entry.peer == _NOTHING else entry.peer
    when = entry.time, entry.stream_handle, entry.last_launch, bool(entry.flags & C.IS_CAPTURED)
    return Collective(communicator, entry.sequence, *what, peer, *when, entry.stack)


def _reduction(number: int) -> str | None:
    """The numbers of a program's own reductions differ from rank to rank."""
    return None if number == _NOTHING else REDUCTIONS[number] if number < len(REDUCTIONS) else "custom"
