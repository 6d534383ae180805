"""Reads a record's tables of NCCL's calls."""

from __future__ import annotations

from cudainfo.model.collectives import OPERATIONS, REDUCTIONS, TYPE_SIZES, Collective, Communicator, NcclCalls
from cudainfo.recorder import layout

_CAPTURED, _REFUSED = 1, 2
_NOTHING = 0xFFFFFFFF
_TYPES = dict(enumerate(TYPE_SIZES))


def read_nccl(header: layout.Header, communicators: layout.Table, collectives: layout.Table) -> NcclCalls:
    known = [
        Communicator(id or None, handle or None, size, rank, called)
        for id, handle, called, size, rank in communicators.rows(layout.COMMUNICATOR)
    ]
    rows, calls = collectives.complete_rows(layout.COLLECTIVE), []
    for _, time, stream, count, sequence, launch, owner, operation, kind, reduction, peer, flags, stack, _ in rows:
        if owner < len(known) and 0 < operation <= len(OPERATIONS) and not flags & _REFUSED:
            what = OPERATIONS[operation - 1], count, _TYPES.get(kind, f"type {kind}"), _reduction(reduction)
            when = time, stream, launch, bool(flags & _CAPTURED)
            calls.append(Collective(known[owner], sequence, *what, None if peer == _NOTHING else peer, *when, stack))
    has_gaps = bool(header.lost_collectives) or b"nccl" in header.unseen
    return NcclCalls(known, calls, rows[0][0] - 1 if rows else 0, bool(header.in_nccl), has_gaps)


def _reduction(number: int) -> str | None:
    """The numbers of a program's own reductions differ from rank to rank."""
    return None if number == _NOTHING else REDUCTIONS[number] if number < len(REDUCTIONS) else "custom"
