"""The two tables of `cudainfo pressure`: a function by source line, and by instruction."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from cudainfo.analysis.code import CodeLocation
from cudainfo.analysis.occupancy import pressure
from cudainfo.cubin.disassembly.listing import instructions
from cudainfo.cubin.image import base_name
from cudainfo.model import Unavailable
from cudainfo.pages.declaration import ON_REQUEST, Column, Page, Style

BAR_WIDTH = 24
_LONGEST_GAP = 4
"""Lines without code are shown between two that have some, unless there are more than this."""

ReadSource = Callable[[str], "Sequence[str] | Unavailable"]


class Row(NamedTuple):
    path: str | Unavailable
    line: int | Unavailable
    pcs: Sequence[int]


def by_instruction(place: CodeLocation, counts: Mapping[int, int]) -> list[Row]:
    frames = {pc: pressure.own_frame(place.cubin, place.function, pc) for pc in counts}
    return [Row(frame.path, frame.line, (pc,)) for pc, frame in frames.items()]


def by_line(rows: Sequence[Row], source: ReadSource) -> list[Row]:
    """Orders files by their first instruction. Instructions without a line come last."""
    files: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    lineless: dict[Unavailable, list[int]] = defaultdict(list)
    for row in rows:
        if isinstance(row.line, Unavailable):
            lineless[row.line] += row.pcs
        elif isinstance(row.path, str):
            files[row.path][row.line] += row.pcs
    lines = []
    for path, pcs in files.items():
        numbers = sorted(pcs)
        for number, following in zip(numbers, [*numbers[1:], numbers[-1] + 1], strict=True):
            is_filled = following - number - 1 <= _LONGEST_GAP and not isinstance(source(path), Unavailable)
            lines += [Row(path, at, pcs[at]) for at in range(number, following if is_filled else number + 1)]
    return [*lines, *(Row(why, why, pcs) for why, pcs in lineless.items())]


def page_of(
    place: CodeLocation, counts: Mapping[int, int], rows: Sequence[Row], source: ReadSource | None, full_bar: int | None
) -> Page:
    """With a `source` the rows are lines, else instructions. `full_bar` is the count that fills a bar, if any."""
    most = pressure.peak(counts).registers

    def live(row: Row) -> int | None:
        return max((counts[pc] for pc in row.pcs), default=None)

    def bar(row: Row) -> str | None:
        count = live(row)
        return None if count is None else ("#" * -(-count * BAR_WIDTH // (full_bar or 1))).ljust(BAR_WIDTH, ".")

    def text(row: Row) -> str | Unavailable:
        listing = instructions(place.cubin, place.function)
        return listing if isinstance(listing, Unavailable) else listing.get(row.pcs[0], pressure.UNREACHED)

    def column(name: str, style: Style, rank: int, read: Callable[[Row], object]) -> Column:
        return Column(name, style, rank, "", lambda _, row: read(row))

    has_lines = any(isinstance(row.line, int) for row in rows)
    has_files = len({row.path for row in rows if isinstance(row.path, str)}) > 1
    peak = column("Peak", Style.ARROW, 1, lambda row: live(row) == most)
    where = (
        column("File", Style.TEXT, 5 if has_files else ON_REQUEST, lambda row: base_name(row.path)),
        column("Path", Style.TEXT, ON_REQUEST, lambda row: row.path),
        column("Line", Style.NUMBER, (1 if source else 4) if has_lines else ON_REQUEST, lambda row: row.line),
    )
    load = (
        column("Live Registers", Style.NUMBER, 1, live),
        *([column("Pressure", Style.TEXT, 2, bar)] if full_bar else []),
    )
    if source:
        columns = (
            peak,
            *where,
            column("# Instructions", Style.NUMBER, ON_REQUEST, lambda row: len(row.pcs)),
            *load,
            column("Source", Style.TEXT, 3, lambda row: _source_line(row, source)),
        )
    else:
        start = place.function.address
        is_loaded = bool(place.cubin.owner(place.function).address)
        columns = (
            peak,
            column("PC", Style.ADDRESS, 6 if is_loaded else ON_REQUEST, lambda row: row.pcs[0] if is_loaded else None),
            column("Offset", Style.ADDRESS, 1, lambda row: row.pcs[0] - start),
            *where,
            *load,
            column("Instruction", Style.TEXT, 3, text),
        )
    return Page("pressure", "", lambda _: rows, columns)


def _source_line(row: Row, source: ReadSource) -> str | Unavailable | None:
    if isinstance(row.path, Unavailable) or isinstance(row.line, Unavailable):
        return None
    lines = source(row.path)
    if isinstance(lines, Unavailable):
        return lines
    if not 0 < row.line <= len(lines):
        return Unavailable(f"{base_name(row.path)} has only {len(lines)} lines, so it is not the one that was compiled")
    return lines[row.line - 1].expandtabs(4).rstrip()
