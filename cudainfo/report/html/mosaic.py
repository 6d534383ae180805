"""Draws thousands of coloured cells in little SVG. One unit is one cell."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

from cudainfo.report.html.document import escaped

_PIXELS_PER_CELL, _TOP, _BOTTOM = 8, 2, 3


def mosaic(
    rows: Sequence[Sequence[str]], left: Mapping[int, str], below: Mapping[int, str], over: str, description: str
) -> str:
    """Each cell is a class. `left` and `below` label some rows and columns, and `over` is SVG to draw on top."""
    strokes = defaultdict(list)
    for y, row in enumerate(rows):
        x = 0
        for look, run in groupby(row):
            length = len(list(run))
            strokes[look].append(f"M{x} {y}.5h{length}")
            x += length
    margin = 2 + max(map(len, left.values()), default=0)
    width, height = margin + max(map(len, rows), default=0) + 2, _TOP + len(rows) + _BOTTOM
    parts = [
        f'<svg role="img" aria-label="{escaped(description)}" width="{width * _PIXELS_PER_CELL}"'
        f' viewBox="-{margin} -{_TOP} {width} {height}">',
        *(f'<path class="cells {look}" d="{"".join(runs)}"/>' for look, runs in strokes.items()),
        *(f'<text class="left" x="-.7" y="{y + 1}">{escaped(text)}</text>' for y, text in left.items()),
        *(f'<text x="{x}" y="{len(rows) + 2}">{escaped(text)}</text>' for x, text in below.items()),
        over,
        "</svg>\n",
    ]
    return "\n".join(parts)


def legend(entries: Iterable[tuple[str, str]]) -> str:
    """From pairs of a class and what it means."""
    items = (f'<li><i class="{look}"></i>{escaped(text)}</li>' for look, text in entries)
    return f'<ul class="legend">{"".join(items)}</ul>\n'
