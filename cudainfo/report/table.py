"""Lays a result out as a table that fits the terminal.

tabulate is not used here: importing it takes 80 ms, half of what cuda-gdb needs for a whole small dump,
and it takes another 0.3 s over a full GPU's warps.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from cudainfo.pages import Column, Style
from cudainfo.query import Result
from cudainfo.report.cells import UNAVAILABLE, coloured, dimmed, printable, text_of

_GAP = "  "
_NARROWEST_TEXT, _NARROWEST_CHOSEN_TEXT = 24, 12
_RANK_WHEN_NAMED, _RANK_WHEN_WANTED = 2, 3.5
_COLOURED = (Style.ARROW, Style.STATUS, Style.STRIP)


class Table(NamedTuple):
    text: str
    dropped: list[str]
    clipped: list[str]


class _Drawn:
    """Most columns have few different values, so each is spelled, measured and padded once."""

    def __init__(self, column: Column, values: Sequence[object]) -> None:
        self.column = column
        self.heading = printable(column.name)
        self._keys, self._texts = _spelled(values, column.style)
        self._different = set(self._texts.values())
        self.says_nothing = bool(values) and self._different <= {"", UNAVAILABLE} and column.style is not Style.ARROW
        self.is_needless = column.is_occasional and not any(values)
        self.width = self.full_width = max(map(len, (self.heading, *self._different)))

    def is_dull(self) -> bool:
        if self.column.style is Style.STRIP:
            return all(len(set(text)) == 1 for text in self._different)
        return len(self._different) == 1

    def lines(self, colour: bool) -> list[str]:
        style, width = self.column.style, self.width
        pad = str.rjust if style is Style.NUMBER else str.ljust

        def fitted(text: str) -> str:
            text = text if len(text) <= width else text[: width - 1] + "…"
            return (
                coloured(text, style) + " " * (width - len(text)) if colour and style in _COLOURED else pad(text, width)
            )

        cells = {key: fitted(text) for key, text in self._texts.items()}
        return [fitted(self.heading), *map(cells.__getitem__, self._keys)]


def _spelled(values: Sequence[object], style: Style) -> tuple[Sequence[object], dict[object, str]]:
    """A key for each value, and the text for each key."""
    # 0.0, -0.0 and False are equal but spelled differently, and a strip takes long to hash.
    if style is Style.STRIP or (style is Style.NUMBER and not {float, bool}.isdisjoint(map(type, values))):
        keys = list(map(id, values))
        return keys, {key: text_of(value, style) for key, value in dict(zip(keys, values, strict=True)).items()}
    return values, {value: text_of(value, style) for value in set(values)}


def _drawn(result: Result) -> list[_Drawn]:
    values = zip(*result.cells, strict=True) if result.cells else [()] * len(result.columns)
    return list(map(_Drawn, result.columns, values))


def widths(result: Result, width: int) -> tuple[dict[str, tuple[int, int]], dict[str, tuple[int, int]]]:
    """The columns that fit, and the others with the empty ones last: the width of each, and its width unclipped."""
    drawn = _drawn(result)
    kept = _fit(drawn, width, result)
    others = sorted((column for column in drawn if column not in kept), key=lambda column: column.says_nothing)
    fitting, spare = ({c.column.name: (c.width, c.full_width) for c in part} for part in (kept, others))
    return fitting, spare


def draw(result: Result, width: int | None, colour: bool) -> Table:
    """With no width, nothing is dropped or clipped."""
    drawn = _drawn(result)
    if not result.columns_are_chosen:
        drawn = [column for column in drawn if column.column.name in result.wanted or not column.is_needless]
    kept = drawn if width is None else _fit(drawn, width, result)
    rows = zip(*(column.lines(colour) for column in kept), strict=True)
    lines = [_GAP.join(row).rstrip() for row in rows]
    for position in result.dim_rows if colour else ():
        lines[position + 1] = dimmed(lines[position + 1])
    return Table(
        "\n".join([*lines, ""]),
        [column.column.name for column in drawn if column not in kept],
        [column.column.name for column in kept if column.width < column.full_width],
    )


def _fit(drawn: list[_Drawn], width: int, result: Result) -> list[_Drawn]:
    room = width + len(_GAP)
    if sum(column.width + len(_GAP) for column in drawn) <= room:
        return drawn

    def usefulness(column: _Drawn) -> tuple[bool, float]:
        rank = column.column.rank or _RANK_WHEN_NAMED
        if column.column.dull_rank and column.is_dull():
            rank = column.column.dull_rank
        return column.says_nothing, min(rank, _RANK_WHEN_WANTED) if column.column.name in result.wanted else rank

    # Columns that the user chose are clipped hard before any is dropped.
    text_width = _NARROWEST_CHOSEN_TEXT if result.columns_are_chosen else max(_NARROWEST_TEXT, width // 3)
    kept: list[_Drawn] = []
    for column in sorted(drawn, key=usefulness):
        if column.column.style is Style.ARROW and len(drawn) > 1:
            column.heading, column.width, column.full_width = "", 1, 1
        elif column.column.style is Style.TEXT and not column.column.choices:
            column.width = min(column.width, max(text_width, len(column.heading)))
        if not kept:
            column.width = max(1, min(column.width, width))
        # An empty column gets only room that nothing else wanted.
        if column.width + len(_GAP) <= room and not (column.says_nothing and _any_lost(drawn, kept)):
            kept.append(column)
            room -= column.width + len(_GAP)
    while room > 0 and (clipped := [column for column in kept if column.width < column.full_width]):
        min(clipped, key=lambda column: column.width).width += 1
        room -= 1
    return [column for column in drawn if column in kept]


def _any_lost(drawn: list[_Drawn], kept: list[_Drawn]) -> bool:
    return any(not column.says_nothing and (column not in kept or column.width < column.full_width) for column in drawn)


def counts(result: Result) -> str:
    """The table's last line."""
    shown, total = len(result.cells), f"{result.total} row{'s' * (result.total != 1)}"
    if result.groups is None:
        line, there_are, what = f"{shown} of {total}", result.matched, "match"
    else:
        line = f"{shown} group{'s' * (shown != 1)}, {result.matched} of {total}"
        there_are, what = result.groups, "groups"
    if shown == there_are:
        return line
    skipped = f", the first {result.offset} skipped" if result.offset else ""
    more = "; --limit 0 shows the rest" if result.offset + shown < there_are else ""
    return f"{line} ({there_are} {what}{skipped}{more})"
