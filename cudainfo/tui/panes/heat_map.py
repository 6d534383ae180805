"""Memory as a 2-D picture, shaded by value. Several values may share a cell, which then shows the most notable."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from cudainfo.tui.model.memory_model import MemoryModel, notability
from cudainfo.tui.widgets import theme
from cudainfo.tui.widgets.spans import Line, Span

_MOST_VALUES, _MOST_ACROSS = 1 << 17, 32
"""Bound the values that one screen reads."""
# Both the ink and the colour grow with the value, so that it reads without colour too.
_BACKGROUNDS = ("00005f", "000087", "005f87", "008787", "00875f", "5faf5f", "87d75f", "d7d700", "ffff5f")
_SHADES = [
    Span(f"fg:#{'808080' if at < 3 else '303030'} bg:#{colour}", ink)
    for at, (ink, colour) in enumerate(zip(".:-=+*#%@", _BACKGROUNDS, strict=True))
]
_NAN, _INFINITY, _MINUS_INFINITY = Span(theme.NAN, "N"), Span(theme.INFINITY, "I"), Span(theme.INFINITY, "i")
_UNLIT = Span(theme.DIM, "·")


class Zoom(NamedTuple):
    """The values that a cell covers."""

    rows: int = 1
    columns: int = 1


class Cell(NamedTuple):
    at: int
    """The index of its most notable value."""
    value: float
    is_lit: bool


def zoom_to_fit(rows: int, columns: int, height: int, width: int) -> Zoom:
    across = min(-(-columns // width), _MOST_ACROSS)
    most = max(1, _MOST_VALUES // (height * min(columns, across * width)))
    return Zoom(max(1, min(-(-rows // height), most)), across)


def cells_of(memory: MemoryModel, columns: int, zoom: Zoom, lines: range, places: range) -> list[list[Cell]]:
    """`lines` and `places` count cells, down and across."""
    left = places.start * zoom.columns
    count, picture = min(len(places) * zoom.columns, columns - left), []
    for line in lines:
        best: dict[int, tuple[bool, float, Cell]] = {}
        for row in range(line * zoom.rows, (line + 1) * zoom.rows):
            values = memory.values(first := row * columns + left, count)
            ranks = list(map(notability, values))
            for start in range(0, len(values), zoom.columns):
                some = range(start, min(start + zoom.columns, len(values)))
                is_lit = memory.is_lit(first + start, len(some))
                if memory.filter and is_lit:
                    at = max((at for at in some if memory.is_lit(first + at)), key=ranks.__getitem__)
                else:
                    at = max(some, key=ranks.__getitem__)
                if start not in best or (is_lit, ranks[at]) > best[start][:2]:
                    best[start] = is_lit, ranks[at], Cell(first + at, values[at], is_lit)
        picture.append([cell for *_, cell in best.values()])
    return [line for line in picture if line]


class Scale:
    """From the least to the greatest finite value in view."""

    def __init__(self, picture: Sequence[Sequence[Cell]]) -> None:
        finite = [cell.value for line in picture for cell in line if cell.is_lit and math.isfinite(cell.value)]
        self._ends = (min(finite), max(finite)) if finite else None

    def span_of(self, cell: Cell) -> Span:
        if not cell.is_lit:
            return _UNLIT
        if not math.isfinite(cell.value) or self._ends is None:
            return _INFINITY if cell.value > 0 else _MINUS_INFINITY if cell.value < 0 else _NAN
        # Halved, since the difference of two doubles can overflow.
        least, greatest = (end / 2 for end in self._ends)
        share = (cell.value / 2 - least) / (greatest - least) if greatest > least else 0
        return _SHADES[min(int(share * len(_SHADES)), len(_SHADES) - 1)]

    def legend(self, zoom: Zoom) -> Line:
        ends = [Span("", f" {end:{'.4g' if end % 1 else '.11g'}} ") for end in self._ends or ()]
        line = [ends[0], *_SHADES, ends[1]] if ends else []
        for span, meaning in ((_NAN, "NaN"), (_INFINITY, "inf"), (_MINUS_INFINITY, "-inf")):
            line += Span("", " "), span, Span(theme.DIM, f" {meaning}")
        return [*line, Span(theme.DIM, "" if zoom == Zoom() else f"  {zoom.rows} x {zoom.columns} values a cell")]
