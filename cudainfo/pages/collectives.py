"""The collectives page."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.errors import SourceError, Unavailable
from cudainfo.model.collectives import OPERATIONS, REDUCTIONS, TYPE_SIZES, Collective
from cudainfo.pages.allocations import gap_notes, recorded
from cudainfo.pages.declaration import FIRST_UNLINKED, ON_REQUEST, Column, Link, Page, Style
from cudainfo.pages.host_stacks import stack_column

if TYPE_CHECKING:
    from cudainfo.analysis.recorded import Recorded

_NO_CALLS = Unavailable(
    "the record is from a version of cudainfo that kept no calls to NCCL", "run the program with this one"
)
_UNMATCHED = Unavailable("the recorder did not see how the communicator was made")
_AMONG_SEVERAL = Unavailable("several calls match the kernel that is on the GPU")
_STREAM_MAY_WAIT = Unavailable(
    "it has no kernel, and its stream may be waiting in it", "`cudainfo run --full` keeps the word that it waits for"
)


class Row:
    def __init__(self, call: Collective, is_running: bool | Unavailable) -> None:
        self.call, self.is_running = call, is_running


def _with_nccl(gpu: Snapshot) -> Recorded:
    if (found := recorded(gpu, "collectives")).record.nccl is None:
        raise SourceError.because("The collectives are unknown, because", _NO_CALLS)
    return found


def _rows(gpu: Snapshot) -> list[Row]:
    from cudainfo.analysis.collectives import running, with_stream_waits

    found = _with_nccl(gpu)
    try:
        in_kernels = running(gpu, found)
        on_gpu = with_stream_waits(in_kernels, any(grid.blocks for grid in gpu.grids)).calls
    except SourceError as error:
        return [Row(call, Unavailable.because_of(error)) for call in found.collectives]
    unsure = {call: _AMONG_SEVERAL if call in in_kernels.calls else _STREAM_MAY_WAIT for call in on_gpu}
    return [Row(call, call in on_gpu and (on_gpu[call] or unsure[call])) for call in found.collectives]


def _notes(gpu: Snapshot) -> list[str]:
    record, notes = _with_nccl(gpu).record, gap_notes(gpu)
    nccl = record.nccl
    if unrecorded := [name for name in record.unseen if "nccl" in name]:
        notes.append(f"Some of the program's calls to {', '.join(unrecorded)} are not recorded.")
    if nccl and nccl.overwritten:
        notes.append(f"The record no longer holds the {nccl.overwritten:,} calls before these.")
    if nccl and not nccl.communicators:
        notes.append("No call to NCCL was seen. One that is linked statically is not recorded.")
    return notes


COLLECTIVES = Page(
    "collectives",
    "The process's latest calls to NCCL, sends and receives included.",
    _rows,
    (
        Column(
            "Communicator",
            Style.ADDRESS,
            4,
            "An id that is the same in all its ranks",
            lambda _, row: row.call.communicator.id or _UNMATCHED,
            dull_rank=9,
        ),
        Column("ncclComm", Style.ADDRESS, ON_REQUEST, "Its handle", lambda _, row: row.call.communicator.handle),
        Column("# Ranks", Style.NUMBER, 5, "Its size", lambda _, row: row.call.communicator.size, dull_rank=8),
        Column("Rank", Style.NUMBER, 5, "This process's in it", lambda _, row: row.call.communicator.rank, dull_rank=8),
        Column(
            "Sequence",
            Style.NUMBER,
            1,
            "From 1, among its collectives, or among the sends to or the receives from that peer",
            lambda _, row: row.call.sequence,
        ),
        Column("Operation", Style.TEXT, 1, "What was called", lambda _, row: row.call.operation, OPERATIONS),
        Column("Elements", Style.NUMBER, 2, "The count that was passed", lambda _, row: row.call.elements),
        Column("Type", Style.TEXT, 2, "Of an element", lambda _, row: row.call.type, tuple(TYPE_SIZES)),
        Column("Reduction", Style.TEXT, 7, "If any", lambda _, row: row.call.reduction, (*REDUCTIONS, "custom")),
        Column("Peer", Style.NUMBER, 3, "Or the root", lambda _, row: row.call.peer, is_occasional=True),
        Column("Stream", Style.ADDRESS, ON_REQUEST, "The stream's handle", lambda _, row: row.call.stream_handle),
        Column(
            "Running",
            Style.FLAG,
            3,
            "Whether its kernel is on the GPU, or its stream waits in it",
            lambda _, row: row.is_running,
        ),
        Column(
            "Captured",
            Style.FLAG,
            6,
            "Whether it went into a graph, whose replays are not listed",
            lambda _, row: row.call.is_captured,
            is_occasional=True,
        ),
        stack_column("Called From", 2, "that called it", lambda row: row.call.stack),
    ),
    _notes,
    identity=("Communicator", "Rank", "Operation", "Peer", "Sequence"),
    links={"Communicator": Link("collectives", {"Communicator": "Communicator"})},
    row_link="Communicator",
    label_columns=("Sequence", "Operation"),
    start_column=FIRST_UNLINKED,
)
