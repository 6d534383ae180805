"""The disassemble page."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from cudainfo.analysis.code import CodeLocation
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.image import Frame
from cudainfo.errors import SourceError
from cudainfo.model import Unavailable, known
from cudainfo.pages.common import residency_notes, source_columns
from cudainfo.pages.declaration import ON_REQUEST, Column, Link, Page, Style
from cudainfo.sass.instruction import INSTRUCTION_SIZE
from cudainfo.support.caching import cached_on_self

_AROUND = 8


class _Instruction(NamedTuple):
    place: CodeLocation
    text: str


def _marked(gpu: Snapshot) -> tuple[int, int | None, int | None]:
    """The device, the focus lane's PC, and the faulting instruction: its warp's, or else one whose warp has exited."""
    warp, orphan = gpu.focus_warp, next((fault for fault in gpu.orphaned_faults if fault.error_pc), None)
    if warp is None or gpu.focus is None:
        return (orphan.device, None, orphan.error_pc) if orphan else (0, None, None)
    device = warp.raw.device
    error = known(gpu.faults.error_pc(warp.raw)) or (orphan.error_pc if orphan and orphan.device == device else None)
    return device, gpu.lane_pc(warp, gpu.focus.lane), error


def _instructions(gpu: Snapshot) -> list[_Instruction]:
    from cudainfo.cubin.disassembly.listing import instructions

    device, pc, error = _marked(gpu)
    places = [gpu.code.place(device, at) for at in (error, pc) if at is not None]
    rows: list[_Instruction] = []
    for place in {place.function: place for place in places if isinstance(place, CodeLocation)}.values():
        if isinstance(listing := instructions(place.cubin, place.function), Unavailable):
            raise SourceError.because("The instructions cannot be shown, because", listing)
        located = ((known(gpu.code.place(device, at)), text) for at, text in listing.items())
        rows += (_Instruction(at, text) for at, text in located if at and at.function == place.function)
    return rows


def _notes(gpu: Snapshot) -> list[str]:
    device, pc, error = _marked(gpu)
    if pc is None and error is None:
        return residency_notes(gpu) or ["The focus is on a host thread; pick a warp with `cudainfo focus`."]
    places = {name: gpu.code.place(device, at) for name, at in (("focus", pc), ("fault", error)) if at is not None}
    return [
        f"The {name} is not shown, because {why.reason}."
        for name, why in places.items()
        if isinstance(why, Unavailable)
    ]


def _nearby(gpu: Snapshot, rows: Sequence[_Instruction]) -> list[_Instruction]:
    marks = [at for at in _marked(gpu)[1:] if at is not None]
    return [row for row in rows if any(abs(row.place.pc - at) <= _AROUND * INSTRUCTION_SIZE for at in marks)]


@cached_on_self
def _lanes_at(gpu: Snapshot) -> Counter[tuple[int, int]]:
    counts: Counter[tuple[int, int]] = Counter()
    for raw in (warp.raw for warp in gpu.warps):
        if raw.active_mask == raw.valid_mask:
            counts[raw.device, raw.pc] += raw.valid_mask.bit_count()
        else:
            counts.update((raw.device, pc) for pc in gpu.source.lane_pcs(raw).values())
    return counts


def _mark(gpu: Snapshot, row: _Instruction) -> str | None:
    _, pc, error = _marked(gpu)
    return "fault" if row.place.pc == error else "PC" if row.place.pc == pc else None


def _frame(gpu: Snapshot, row: _Instruction) -> Frame | Unavailable:
    return gpu.code.own_inlined_frame(row.place.module.device, row.place.pc)


def _source(gpu: Snapshot, row: _Instruction) -> str | Unavailable | None:
    if isinstance(frame := _frame(gpu, row), Unavailable):
        return frame
    if isinstance(frame.path, Unavailable) or isinstance(frame.line, Unavailable):
        return None
    lines = gpu.source_lines(frame.path)
    return lines if isinstance(lines, Unavailable) else "".join(lines[frame.line - 1 : frame.line]).strip()


DISASSEMBLE = Page(
    "disassemble",
    "The instructions around the focus and the fault, or all of their functions. It needs NVIDIA's nvdisasm.",
    _instructions,
    (
        Column(
            "Current", Style.ARROW, 1, "Whether the focus runs it next", lambda gpu, r: r.place.pc == _marked(gpu)[1]
        ),
        Column("Mark", Style.TEXT, 1, "`fault` at the error PC, and else `PC` at the focus", _mark, ("fault", "PC")),
        Column("Device", Style.NUMBER, ON_REQUEST, "The device's number", lambda _, row: row.place.module.device),
        Column("PC", Style.ADDRESS, 6, "Its address", lambda _, row: row.place.pc),
        Column("Offset", Style.ADDRESS, 2, "Within its function", lambda _, r: r.place.pc - r.place.function.address),
        Column(
            "# Lanes",
            Style.NUMBER,
            2,
            "Lanes of all warps that run it next",
            lambda gpu, row: _lanes_at(gpu)[row.place.module.device, row.place.pc] or None,
        ),
        Column("Instruction", Style.TEXT, 1, "As nvdisasm prints it", lambda _, row: row.text),
        *source_columns(_frame, "the instruction"),
        Column("Source", Style.TEXT, 5, "The text of its line", _source),
    ),
    _notes,
    identity=("Device", "PC"),
    links={"# Lanes": Link("lanes", {"Device": "Device", "PC": "PC"})},
    row_link="# Lanes",
    nearby=_nearby,
    label_columns=("Offset",),
    start_column="Instruction",
    entry_point=lambda _, row: (row.place.module.device, row.place.pc),
)
