"""Lays a result out as a table that fits the terminal."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from cudainfo.pages import PAGES, Column, Style
from cudainfo.pages.watch import WATCH
from cudainfo.query import Result
from cudainfo.query.cells import ColumnCells
from cudainfo.report.cells import UNAVAILABLE, clipped, coloured, dimmed, printable, text_of
from cudainfo.support.phrases import agreeing, counted

_GAP = "  "
_NARROWEST_TEXT, _NARROWEST_CHOSEN_TEXT = 24, 12
_RANK_WHEN_ADDED, _RANK_WHEN_SAME, _RANK_WHEN_NAMED, _RANK_WHEN_WANTED, _RANK_WHEN_STOOD_FOR = 1.2, 1.5, 2, 3.5, 12
_COLOURED = (Style.ARROW, Style.STATUS, Style.STRIP)


class Table(NamedTuple):
    parts: Iterator[str]
    dropped: list[str]
    """The most useful first."""
    clipped: list[str]


class _TableColumn:
    def __init__(self, column: Column) -> None:
        self.declared = column
        self.heading = printable(column.name)
        self.width = self.full_width = len(self.heading)
        self.is_unused = column.is_occasional
        self.is_uniform = column.style is Style.STRIP
        self.is_replaced = False
        self.usefulness: tuple[float, ...] = ()
        self._first: str | None = None
        self._is_blank = True

    def measure(self, values: Sequence[object]) -> None:
        distinct = {text_of(value, self.declared.style) for value in values}
        self.width = self.full_width = max(self.width, *map(len, distinct))
        self.is_unused = self.is_unused and not any(values) and not any(type(value) in (int, float) for value in values)
        self._is_blank = self._is_blank and distinct <= {"", UNAVAILABLE}
        if self._first is None:
            self._first, self.is_uniform = next(iter(distinct)), True
        if self.declared.style is Style.STRIP:
            self.is_uniform = self.is_uniform and all(len(set(text)) == 1 for text in distinct)
        else:
            self.is_uniform = self.is_uniform and distinct == {self._first}

    @property
    def is_empty(self) -> bool:
        return self._first is not None and self._is_blank and self.declared.style is not Style.ARROW

    def lines(self, cells: ColumnCells, colour: bool) -> list[str]:
        """The heading, and a batch of cells."""
        style, width = self.declared.style, self.width
        pad, is_coloured = str.rjust if style is Style.NUMBER else str.ljust, colour and style in _COLOURED

        def fitted(text: str) -> str:
            text = clipped(text, width)
            return coloured(text, style) + " " * (width - len(text)) if is_coloured else pad(text, width)

        return [fitted(self.heading), *cells.spread([fitted(text_of(value, style)) for value in cells.values])]


def _table_columns(result: Result) -> list[_TableColumn]:
    columns = list(map(_TableColumn, result.columns))
    stand_ins = [column for column in columns if column.declared.stands_for]
    differing, has_news = set(), False
    for batch in result.cells.batches():
        for column, (values, _) in zip(columns, batch, strict=True):
            column.measure(values)
        cells = dict(zip((column.name for column in result.columns), batch, strict=True))
        for column in stand_ins:
            own = cells[column.declared.name].by_row()
            usual = [cells[name].by_row() if name in cells else None for name in column.declared.stands_for]
            if own != usual[0]:
                differing.add(column)
                rows = set(zip(own, *filter(None, usual), strict=True))
                has_news = has_news or any(value not in others for value, *others in rows)
    for column in stand_ins:
        column.is_unused = not (has_news and column in differing)
    return columns


def _shown(columns: list[_TableColumn], result: Result) -> list[_TableColumn]:
    """Without the columns that say nothing about these rows, and with stand-ins ahead of what they stand for."""
    if result.columns_are_chosen:
        return columns
    columns = [column for column in columns if column.declared.name in result.wanted or not column.is_unused]
    stand_ins = [column for column in columns if column.declared.stands_for]
    others = [column for column in columns if column not in stand_ins]
    replaced = {name for column in stand_ins if not column.is_unused for name in column.declared.stands_for}
    for column in others:
        column.is_replaced = column.declared.name in replaced - result.wanted
    first = next((at for at, column in enumerate(others) if column.declared.name in replaced), len(others))
    return [*others[:first], *stand_ins, *others[first:]]


def with_usual_columns(result: Result) -> Result:
    """With the columns that a table of any width has, in its order."""
    result = result.without([c.name for c in result.columns if not c.rank and c.name not in result.wanted])
    every = _table_columns(result)
    return result.only(list(map(every.index, _shown(every, result))))


def widths(
    result: Result, width: int, added: Collection[str] = ()
) -> tuple[dict[str, tuple[int, int]], dict[str, tuple[int, int]]]:
    """Returns (width, unclipped width) by name: of the columns that fit, and of the others, empty ones last."""
    columns = _table_columns(result)
    kept = _fit(_shown(columns, result), width, result, added)
    others = sorted((column for column in columns if column not in kept), key=lambda c: (c.is_empty, c.is_unused))
    fitting, spare = ({c.declared.name: (c.width, c.full_width) for c in part} for part in (kept, others))
    return fitting, spare


def draw(result: Result, width: int | None, colour: bool) -> Table:
    """With no width, nothing is dropped or clipped."""
    every = _table_columns(result)
    columns = _shown(every, result)
    kept = columns if width is None else _fit(columns, width, result)
    return Table(
        _parts(result, {every.index(column): column for column in kept}, colour),
        [column.declared.name for column in sorted(columns, key=lambda c: c.usefulness) if column not in kept],
        [column.declared.name for column in kept if column.width < column.full_width],
    )


def _parts(result: Result, columns: dict[int, _TableColumn], colour: bool) -> Iterator[str]:
    first = 0
    for batch in result.cells.batches():
        rows = zip(*(column.lines(batch[at], colour) for at, column in columns.items()), strict=True)
        lines = [_GAP.join(row).rstrip() for row in rows]
        if colour and result.dim_rows:
            lines[1:] = (dimmed(line) if at in result.dim_rows else line for at, line in enumerate(lines[1:], first))
        yield "\n".join([*lines[1 if first else 0 :], ""])
        first += len(lines) - 1


def _expressions(result: Result) -> set[str]:
    """The names of the columns that evaluate the user's expressions: those that their page does not declare."""
    page = WATCH if result.page == WATCH.name else PAGES.get(result.page)
    if page is None or page.threads is None or result.groups is not None:
        return set()
    return {column.name for column in result.columns} - {column.name for column in page.columns}


def _usefulness(column: _TableColumn, result: Result, added: Collection[str]) -> tuple[float, ...]:
    """Only what tells the rows apart comes before a column that the user added."""
    declared, is_wanted = column.declared, column.declared.name in result.wanted
    if declared.name in added:
        return False, _RANK_WHEN_ADDED, 0
    rank: float = declared.rank or _RANK_WHEN_NAMED
    if column.is_replaced:
        return column.is_empty, _RANK_WHEN_STOOD_FOR, declared.style is Style.NUMBER
    if column.is_uniform:
        rank = max(rank, declared.dull_rank or _RANK_WHEN_SAME)
    rank = min(rank, _RANK_WHEN_WANTED) if is_wanted else rank
    is_asked_for = result.columns_are_chosen or (is_wanted and not declared.rank)
    return column.is_empty, min(rank, _RANK_WHEN_ADDED) if is_asked_for and not column.is_uniform else rank, rank


def _fit(columns: list[_TableColumn], width: int, result: Result, added: Collection[str] = ()) -> list[_TableColumn]:
    room = width + len(_GAP)
    if sum(column.width + len(_GAP) for column in columns) <= room:
        return columns
    added = {*added, *_expressions(result)}
    for column in columns:
        column.usefulness = _usefulness(column, result, added)
    # Columns that the user chose are clipped hard before any is dropped.
    text_width = _NARROWEST_CHOSEN_TEXT if result.columns_are_chosen else max(_NARROWEST_TEXT, width // 3)
    kept: list[_TableColumn] = []
    for column in sorted(columns, key=lambda column: column.usefulness):
        if column.declared.style is Style.ARROW and len(columns) > 1:
            column.heading, column.width, column.full_width = "", 1, 1
        elif column.declared.style is Style.TEXT and not column.declared.choices:
            column.width = min(column.width, max(text_width, len(column.heading)))
        if not kept:
            column.width = max(1, min(column.width, width))
        # These get only room that nothing else wanted. A header's line beside the user's file would mislead.
        is_spare = (column.is_empty or column.is_replaced) and column.declared.name not in added
        if column.width + len(_GAP) <= room and not (is_spare and _any_dropped_or_clipped(columns, kept, column)):
            kept.append(column)
            room -= column.width + len(_GAP)
    while room > 0 and (clipped := [column for column in kept if column.width < column.full_width]):
        min(clipped, key=lambda column: column.width).width += 1
        room -= 1
    return [column for column in columns if column in kept]


def _any_dropped_or_clipped(columns: list[_TableColumn], kept: list[_TableColumn], spare: _TableColumn) -> bool:
    earlier = (column for column in columns if column.usefulness < spare.usefulness and not column.is_empty)
    return any(column not in kept or column.width < column.full_width for column in earlier)


def dropped_note(names: Sequence[str], width: int) -> str:
    """Names as many as fit on one line."""
    start = "Dropped to fit (choose with --columns): "
    endings = (f" and {len(names) - count} more." if names[count:] else "." for count in range(len(names), 0, -1))
    notes = (start + ", ".join(names[: len(names) - at]) + ending for at, ending in enumerate(endings))
    return next((note for note in notes if len(note) <= width), f"Dropped to fit: {counted(len(names), 'column')}.")


def counts(result: Result) -> str:
    """Returns the row count line that follows the table."""
    shown, total = len(result.cells), f"{result.total} {agreeing(result.total, 'row', 'rows')}"
    if result.groups is None:
        line, available, what = f"{shown} of {total}", result.matched, "match"
    else:
        line = f"{shown} {agreeing(shown, 'group', 'groups')}, {result.matched} of {total}"
        available, what = result.groups, "groups"
    if shown == available:
        return line
    skipped = f", the first {result.offset} skipped" if result.offset else ""
    more = "; --limit 0 shows the rest" if result.offset + shown < available else ""
    return f"{line} ({available} {what}{skipped}{more})"
