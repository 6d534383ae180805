"""The tensors page."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.model import Unavailable
from cudainfo.pages.allocations import gap_notes, recorded
from cudainfo.pages.declaration import FIRST_UNLINKED, ON_REQUEST, Column, Link, Page, Style
from cudainfo.pages.host_stacks import stack_column

if TYPE_CHECKING:
    from cudainfo.analysis.memory.ranges import MemoryRange
    from cudainfo.model.recorded import Tensor

_NOT_SEEN = Unavailable("it was made as bare storage, as by torch.load or for a library's workspace")
_NO_SHAPE = Unavailable("it has too many dimensions for the record, or starts within its storage")


def _rows(gpu: Snapshot, are_freed: bool = False) -> list[MemoryRange]:
    recorded(gpu, "tensors")
    return gpu.addresses.tensor_ranges(are_freed)


def _notes(gpu: Snapshot) -> list[str]:
    from cudainfo.model.recorded import PyTorch

    record = recorded(gpu, "tensors").record
    if record.pytorch is None:
        return ["The record is from an earlier cudainfo, which kept no tensors."]
    if record.pytorch is PyTorch.ABSENT:
        return ["The program has not loaded PyTorch; `cudainfo allocations` lists its memory."]
    if record.pytorch is PyTorch.KNOWN and not record.tensors:
        return ["PyTorch has reported no tensor on a GPU. It reports none with a pluggable allocator, or caching off."]
    return gap_notes(gpu)


def _tensor(row: MemoryRange) -> Tensor:
    assert row.tensor
    return row.tensor


def _shape(_gpu: Snapshot, row: MemoryRange) -> str | Unavailable:
    tensor = _tensor(row)
    return (_NO_SHAPE if tensor.type else _NOT_SEEN) if tensor.shape is None else _bracketed(tensor.shape)


def _bracketed(numbers: tuple[int, ...]) -> str:
    return f"[{','.join(map(str, numbers))}]"


def _strides(_gpu: Snapshot, row: MemoryRange) -> str | None:
    return _bracketed(strides) if (strides := _tensor(row).strides) else None


def _arguments_of(gpu: Snapshot, row: MemoryRange) -> str | None:
    grids = tensors.in_use.get(_tensor(row), ()) if (tensors := gpu.addresses.tensors) else ()
    return " ".join(str(grid.raw.id) for grid in grids) or None


def _allocation(gpu: Snapshot, row: MemoryRange) -> int | None:
    return segment.device_pointer if (segment := gpu.addresses.segment(row.address)) else None


TENSORS = Page(
    "tensors",
    "PyTorch's live tensors, largest first, after those that a resident grid was given. Views are not listed.",
    _rows,
    (
        Column("Device Ptr", Style.ADDRESS, 1, "Its address", lambda _, row: row.device_pointer),
        Column("Type", Style.TEXT, 1, "Of its elements", lambda _, row: row.tensor.type or _NOT_SEEN),
        Column("Shape", Style.TEXT, 1, "As it was made, or last resized into new memory", _shape),
        Column("Strides", Style.TEXT, 4, "In elements, if it is not contiguous", _strides, is_occasional=True),
        Column("Size", Style.NUMBER, 2, "Bytes; where the type is unknown, its block's", lambda _, row: row.size),
        Column("Block Size", Style.NUMBER, ON_REQUEST, "As PyTorch rounds it up", lambda _, row: row.tensor.block_size),
        Column("Ordinal", Style.NUMBER, 6, "The N of cuda:N", lambda _, row: row.tensor.device, dull_rank=ON_REQUEST),
        Column("Given To", Style.TEXT, 3, "The resident grids that point into it", _arguments_of, is_occasional=True),
        Column(
            "Status",
            Style.TEXT,
            4,
            "On the host, which runs ahead: a grid may rightly use a tensor that was freed after its launch",
            lambda _, row: row.status,
            ("Live", "Freed"),
            dull_rank=9,
        ),
        stack_column("Allocated From", 2, "that made it", lambda row: row.allocated_from),
        stack_column("Freed From", 3, "that dropped its last reference", lambda row: row.freed_from),
        Column("Allocation", Style.ADDRESS, ON_REQUEST, "The `Device Ptr` of the segment that holds it", _allocation),
    ),
    _notes,
    identity=("Device Ptr", "Size", "Status"),
    links={"Allocation": Link("allocations", {"Device Ptr": "Allocation"})},
    row_link="Allocation",
    freed_rows=lambda gpu: _rows(gpu, are_freed=True),
    label_columns=("Device Ptr",),
    start_column=FIRST_UNLINKED,
    memory_range=lambda row: row,
)
