"""The rows of `cudainfo registers --find`."""

from __future__ import annotations

from cudainfo.analysis.float_registers import Found
from cudainfo.analysis.memory.value_types import TYPES
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.image import Frame
from cudainfo.cubin.live_floats import Writer, name_of
from cudainfo.model import Unavailable, known, lowest_lane
from cudainfo.pages.common import source_columns
from cudainfo.pages.declaration import ON_REQUEST, Column, Page, Style, depending_on, derived
from cudainfo.pages.lanes import LANES, Lane

_NO_WRITER = Unavailable("no instruction of the function wrote it, and its caller is not known")
_RANKS = {
    "Device": ON_REQUEST,
    "Grid ID": ON_REQUEST,
    "Kernel": ON_REQUEST,
    "blockIdx": 1,
    "Warp Index": 4,
    "threadIdx": 1,
}


def _first_lane(row: Found) -> Lane:
    return row.warp, lowest_lane(row.lanes)


def _register(row: Found) -> str:
    """As in SASS: R4.H1 is a high half. A double has its low word first."""
    held, name = row.held, name_of(row.held.register)
    if held.type == "double":
        return f"{'?' if held.low is None else name_of(held.low)}/{name}"
    return name if held.half is None else f"{name}.H{held.half}"


def _writer(_gpu: Snapshot, row: Found) -> Writer | Unavailable:
    return next(iter(row.writers()), _NO_WRITER)


def _frame(gpu: Snapshot, row: Found) -> Frame | Unavailable:
    return writer if isinstance(writer := _writer(gpu, row), Unavailable) else row.frame_of(gpu, writer)


def _other_lines(gpu: Snapshot, row: Found) -> str | None:
    """Code with no lines has addresses in their place."""
    writers = row.writers()
    frames = [known(row.frame_of(gpu, writer)) for writer in writers]

    def place(writer: Writer, frame: Frame | None) -> str:
        if frame is None or not frame.file_and_line:
            return hex(writer.stack[0])
        return str(frame.line) if frames[0] and frame.path == frames[0].path else frame.file_and_line

    return ", ".join(list(dict.fromkeys(map(place, writers, frames)))[1:]) or None


def _instruction(gpu: Snapshot, row: Found) -> str | Unavailable:
    return (
        writer if isinstance(writer := _writer(gpu, row), Unavailable) else row.site.flow.program.text[writer.stack[0]]
    )


FOUND_REGISTERS = Page(
    "registers",
    "A row for each register of a warp that holds the value.",
    lambda _: (),
    (
        *(LANES.column(name).via(_first_lane, rank) for name, rank in _RANKS.items()),
        Column("Threads", Style.NUMBER, 2, "How many of the warp's hold it", lambda _, row: row.lanes.bit_count()),
        Column("Mask", Style.MASK, ON_REQUEST, "Their lanes", lambda _, row: row.lanes),
        Column("PC", Style.ADDRESS, ON_REQUEST, "Their next instruction", lambda _, row: row.site.stack[0]),
        *depending_on(
            lambda _, row: (id(row.site), row.held, row.bits),
            Column("Register", Style.TEXT, 1, "Where it is", lambda _, row: _register(row)),
            Column("Type", Style.TEXT, 3, "As which instructions make or read it", lambda _, row: row.held.type),
            Column(
                "Value",
                Style.NUMBER,
                2,
                "The value",
                lambda _, row: TYPES[row.held.type].values(row.bits)[0],
                has_floats=True,
            ),
            *(
                column._replace(rank={"File": 3, "Line": 1}.get(column.name, ON_REQUEST))
                for column in source_columns(_frame, "the instruction that wrote it")
            ),
            Column("Other Lines", Style.TEXT, 2, "That may have written it instead", _other_lines, is_occasional=True),
            Column("Written At", Style.ADDRESS, ON_REQUEST, "That instruction", derived(_writer, lambda w: w.stack[0])),
            Column("Instruction", Style.TEXT, 5, "Its text", _instruction),
        ),
    ),
)
