"""Filters, groups, sums, sorts and paginates a page's rows."""

import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import repeat, zip_longest
from typing import Any, NamedTuple, TypeVar, cast

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.errors import CudainfoError, UsageError
from cudainfo.model import WARP_SIZE, Unavailable
from cudainfo.pages import Column, Page, Style
from cudainfo.pages.declaration import Item, Read, derived
from cudainfo.pages.nested import NestedRows
from cudainfo.query.cells import ROWS_PER_BATCH, Batch, Cells, ColumnCells, Spread, distinct, in_batches
from cudainfo.query.column_lists import select_columns, select_numbers, select_order
from cudainfo.support.grouping import grouped
from cudainfo.support.progress import ProgressLine
from filter_lang import Field, FilterError, Kind, compile_filter
from filter_lang.notices import about_nulls
from filter_lang.spelling import spell_name

KINDS = {
    Style.NUMBER: Kind.NUMBER,
    Style.ADDRESS: Kind.NUMBER,
    Style.MASK: Kind.NUMBER,
    Style.TEXT: Kind.TEXT,
    Style.STATUS: Kind.TEXT,
    Style.FLAG: Kind.BOOLEAN,
    Style.ARROW: Kind.BOOLEAN,
    Style.TRIPLE: Kind.TRIPLE,
    Style.STRIP: Kind.LIST,
}
COUNT = "Count"
_MAX_REASONS = 4
_ROWS_PER_STEP, _STEP_SECONDS = 64, 0.05
_T = TypeVar("_T")
Steps = Generator[float, None, _T]
"""Incremental work, which keeps the TUI responsive. It yields the completed fraction of its current pass."""


class FilterMistake(UsageError):
    def __init__(self, error: FilterError, text: str) -> None:
        super().__init__(error.explain(text))
        self.error = error


class View(NamedTuple):
    """A page's query options, as the user typed them."""

    filter: str = ""
    columns: str = ""
    sort: str = ""
    group_by: str = ""
    sum: str = ""
    offset: int = 0
    limit: int = 0
    """0 for no limit."""

    @property
    def is_grouped(self) -> bool:
        """Sums without keys make one group of all rows."""
        return bool(self.group_by or self.sum)


class Result(NamedTuple):
    page: str
    columns: list[Column]
    cells: Cells
    """The rows after offset and limit, with a value for each column."""
    total: int
    matched: int
    groups: int | None
    offset: int
    undecided: Counter[str]
    """Rows that the filter could neither accept nor reject, by reason."""
    wanted: frozenset[str]
    """Columns that the filter or the order depends on."""
    columns_are_chosen: bool
    dim_rows: frozenset[int]
    """Indices into `cells` of the rows to show dimmed."""
    notices: Sequence[str] = ()
    """How the filter may mislead."""

    def only(self, positions: Sequence[int]) -> "Result":
        if positions == list(range(len(self.columns))):
            return self
        return self._replace(columns=[self.columns[at] for at in positions], cells=self.cells.only(positions))

    def without(self, names: Sequence[str]) -> "Result":
        return self.only([at for at, column in enumerate(self.columns) if column.name not in names])

    def empty_columns(self) -> list[Column]:
        empty: Sequence[int] = range(len(self.columns))
        for batch in self.cells.batches():
            empty = [at for at in empty if all(value is None for value in batch[at].values)]
        return [self.columns[at] for at in empty]

    def unavailable(self) -> dict[str, str]:
        """Returns the reasons for each column that has unavailable cells."""
        reasons: list[dict[str, None]] = [{} for _ in self.columns]
        for batch in self.cells.batches():
            for found, (values, _) in zip(reasons, batch, strict=True):
                if Unavailable in set(map(type, values)):
                    found |= dict.fromkeys(value.reason for value in values if type(value) is Unavailable)
        return {column.name: _joined(list(found)) for column, found in zip(self.columns, reasons, strict=True) if found}


def _joined(reasons: list[str]) -> str:
    more = f"; and {len(reasons) - _MAX_REASONS} more" if len(reasons) > _MAX_REASONS else ""
    return "; ".join(reasons[:_MAX_REASONS]) + more


class Arranged(NamedTuple):
    rows: Sequence[Any]
    """The matching rows or their groups, in order."""
    matching: Sequence[Any]
    total: int
    undecided: Counter[str]


class Query:
    """A view validated against a page. Creating one reads no row, so errors show before a dump is opened."""

    def __init__(self, page: Page, view: View, every_column: bool = False) -> None:
        self.page = page = page.whole()
        self.view = view
        self._snapshot: Snapshot
        self.notices: list[str] = []
        """How the filter may mislead, on the rows that it was last applied to."""
        try:
            self._filter = compile_filter(view.filter, fields_of(page, self.reader), Unavailable)
        except FilterError as error:
            raise FilterMistake(error, view.filter) from None
        self.keys = select_columns(view.group_by, page.columns)
        self.sums = select_numbers(view.sum, page.columns)
        self.is_grouped = bool(self.keys or self.sums)
        self.offered = _group_columns(self.keys, self.sums) if self.is_grouped else page.columns
        self.order = select_order(view.sort, self.offered)
        self.filtered_by = self._filter.fields
        self.wanted = self.filtered_by | {column.name for column, _ in self.order}
        by_default = [c for c in self.offered if (every_column and not c.is_costly) or c.rank or c.name in self.wanted]
        self.columns = select_columns(view.columns, self.offered) or by_default

    def reader(self, column: Column) -> Callable[[Any], Any]:
        """Returns a function that reads the column from a row, in the query's latest snapshot."""
        read = column.read

        def read_row(row: Any) -> Any:
            try:
                return read(self._snapshot, row)
            except CudainfoError as error:
                return Unavailable.because_of(error)

        return read_row

    def matching(self, snapshot: Snapshot, rows: Sequence[Any]) -> tuple[Sequence[Any], Counter[str]]:
        """Returns the rows that match the filter, and the number of undecided rows for each reason."""
        self._snapshot = snapshot
        return finish(self._filter_in_steps(rows))

    def _filter_in_steps(self, rows: Sequence[Any], weight: int = 1) -> Steps[tuple[Sequence[Any], Counter[str]]]:
        """Each row stands for `weight` rows."""
        if not self.view.filter:
            return rows, Counter()
        used = [column for column in self.page.columns if column.name in self._filter.fields]
        if isinstance(rows, NestedRows) and all(column in rows.parent_columns for column in used):
            firsts, undecided = yield from self._filter_in_steps(rows.firsts(), rows.size)
            return rows.narrowed(firsts), Counter({reason: n * rows.size for reason, n in undecided.items()})
        results = yield from self._map_in_steps(self._filter.test, rows, _common_key(used))
        undecided = Counter(result.reason for result in results if type(result) is Unavailable)
        matches = [row for row, result in zip(rows, results, strict=True) if result is True]
        self.notices = list(self._filter.notices)
        if (nulls := self._filter.nulls) and nulls.has_seen_null:
            blame = partial(nulls.blame, self._filter.test, Unavailable)
            blamed = Counter((yield from self._map_in_steps(blame, matches, _common_key(used))))
            self.notices += about_nulls(Counter({names: n * weight for names, n in blamed.items()}))
        return matches, undecided

    def _values(self, column: Column, rows: Sequence[Any]) -> Steps[list[Any]]:
        return self._map_in_steps(self.reader(column), rows, column.depends_on)

    def _map_in_steps(self, function: Callable[[Any], Any], rows: Sequence[Any], key: Read | None) -> Steps[list[Any]]:
        """Calls the function once for the rows that agree in `key`. Steps start small, and stay so if rows are slow."""
        values: list[Any] = []
        size = 1
        while (start := len(values)) < len(rows):
            began = time.monotonic()
            leaders, spread = self._leaders(rows[start : start + size], key)
            values += spread(list(map(function, leaders)))
            size = min(len(values), 2 * size, _ROWS_PER_STEP) if time.monotonic() - began < _STEP_SECONDS else 1
            yield start / len(rows)
        return values

    def _leaders(self, rows: Sequence[Any], key: Read | None) -> tuple[Sequence[Any], Spread]:
        """Returns one row for all that agree in `key`. If that cannot be read, each row's own cells say why."""
        with suppress(CudainfoError):
            if key:
                return distinct(rows, list(map(key, repeat(self._snapshot), rows)))
        return rows, tuple

    def _group_keys(self, rows: Sequence[Any]) -> Steps[list[tuple[Any, ...]]]:
        cells = []
        for column in self.keys:
            cells.append((yield from self._values(column, rows)))
        return list(zip(*cells, strict=True)) if cells else [()] * len(rows)

    def _groups(self, rows: Sequence[Any]) -> Steps[list[tuple[Any, ...]]]:
        """Each has its keys, its count and its sums. The greatest first sum, or else count, comes first."""
        keys = yield from self._group_keys(rows)
        groups = [(*key, count) for key, count in Counter(keys).most_common()]
        for column in self.sums:
            cells = grouped(zip(keys, (yield from self._values(column, rows)), strict=True))
            groups = [(*group, _total(column, cells[self.key_of(group)])) for group in groups]
        return _sorted(groups, [group[len(self.keys) + 1] for group in groups], True) if self.sums else groups

    def key_of(self, group: tuple[Any, ...]) -> tuple[Any, ...]:
        return group[: len(self.keys)]

    def members(self, arranged: Arranged, group: tuple[Any, ...]) -> list[Any]:
        keys = finish(self._group_keys(arranged.matching))
        return [row for row, key in zip(arranged.matching, keys, strict=True) if key == self.key_of(group)]

    def arranging(self, snapshot: Snapshot, all_rows: Sequence[Any], all_match: bool = False) -> Steps[Arranged]:
        """Rows that are known to `all_match` are tested again only to tell which of them match because of a null."""
        self._snapshot = snapshot
        if all_match and not (self._filter.nulls and self._filter.nulls.has_seen_null):
            matching, undecided, self.notices = all_rows, Counter[str](), list(self._filter.notices)
        else:
            matching, undecided = yield from self._filter_in_steps(all_rows)
        rows = (yield from self._groups(matching)) if self.is_grouped else matching
        for column, descending in reversed(self.order):
            rows = _sorted(rows, (yield from self._values(column, rows)), descending)
        return Arranged(rows, matching, len(all_rows), undecided)

    def result(self, arranged: Arranged, shown: Sequence[Any], progress: ProgressLine | None = None) -> Result:
        return finish(self.reading(arranged, shown, progress))

    def reading(self, arranged: Arranged, shown: Sequence[Any], progress: ProgressLine | None = None) -> Steps[Result]:
        cells = Cells((), len(shown))
        for number, batch in enumerate(self._batches(shown, progress)):
            cells.add(batch)
            yield number * ROWS_PER_BATCH / len(shown)
        is_dim = None if self.is_grouped else self.page.is_dim
        return Result(
            self.page.name,
            self.columns,
            cells,
            arranged.total,
            len(arranged.matching),
            len(arranged.rows) if self.is_grouped else None,
            self.view.offset,
            arranged.undecided,
            self.wanted,
            bool(self.view.columns or self.is_grouped),
            frozenset(at for at, row in enumerate(shown) if is_dim(row)) if is_dim else frozenset(),
            self.notices,
        )

    def _batches(self, rows: Sequence[Any], progress: ProgressLine | None) -> Iterator[Batch]:
        def show(first: int, index: int) -> None:
            if progress and progress.is_due():
                progress.update(f"Reading the rows: {first + index:,} of {len(rows):,}")

        for number, batch in enumerate(in_batches(rows)):
            show(number * ROWS_PER_BATCH, 0)
            yield self._batch(batch, partial(show, number * ROWS_PER_BATCH))

    def _batch(self, rows: Sequence[Any], on_row: Callable[[int], None]) -> Batch:
        batch: dict[int, ColumnCells] = {}
        sources = ((c.depends_on, c.read.whole if isinstance(c.read, Item) else None) for c in self.columns)
        for (key, whole), positions in grouped((source, at) for at, source in enumerate(sources)).items():
            leaders, spread = self._leaders(rows, key)
            found = self._by_column([self.columns[at] for at in positions], leaders, whole, on_row)
            for at, values in zip(positions, found, strict=True):
                batch[at] = ColumnCells.of(values, spread) if values else ColumnCells.empty(len(rows))
        return [batch[at] for at in range(len(batch))]

    def _by_column(
        self, columns: list[Column], rows: Sequence[Any], whole: Read | None, on_row: Callable[[int], None]
    ) -> Iterable[Sequence[Any]]:
        """A column has no values if it is an `Item` past the end of `whole` in every row."""
        with suppress(CudainfoError):
            if whole:
                items = dict(enumerate(zip_longest(*map(whole, repeat(self._snapshot), rows))))
                return [items.get(cast(Item, column.read).at, ()) for column in columns]
        return zip(*self._cells(columns, rows, on_row), strict=True)

    def _cells(self, columns: list[Column], rows: Sequence[Any], on_row: Callable[[int], None]) -> list[list[Any]]:
        """Reads row by row, since a debugger is slow to move from one lane to another."""
        columns = [c._replace(read=derived(c.read, _shown)) if c.has_floats else c for c in columns]
        snapshot, reads = self._snapshot, [column.read for column in columns]
        cells = []
        for index, row in enumerate(rows):
            on_row(index)
            try:
                cells.append([read(snapshot, row) for read in reads])
            except CudainfoError:
                cells.append([read_cell(column, snapshot, row) for column in columns])
        return cells

    def run(self, snapshot: Snapshot, all_rows: Sequence[Any], all_match: bool = False) -> Result:
        with ProgressLine() as progress:
            arranged = finish(self.arranging(snapshot, all_rows, all_match), progress)
            offset, limit = self.view.offset, self.view.limit
            # Slicing would make each row of a lazy sequence at once.
            shown = arranged.rows[offset : offset + limit if limit else None] if offset or limit else arranged.rows
            return self.result(arranged, shown, progress)


def _shown(value: Any) -> Any:
    return getattr(value, "shown", value)


def read_cell(column: Column, snapshot: Snapshot, row: Any) -> Any:
    try:
        return column.read(snapshot, row)
    except CudainfoError as error:
        return Unavailable.because_of(error)


def finish(steps: Steps[_T], progress: ProgressLine | None = None) -> _T:
    try:
        while True:
            done = next(steps)
            if progress and progress.is_due():
                progress.update(f"Going through the rows: {done:.0%}")
    except StopIteration as end:
        return cast(_T, end.value)


def _common_key(columns: Sequence[Column]) -> Read | None:
    keys = {column.depends_on for column in columns}
    return keys.pop() if len(keys) == 1 else None


def fields_of(page: Page, reader: Callable[[Column], Callable[[Any], Any]]) -> list[Field]:
    return [
        Field(c.name, KINDS[c.style], reader(c), c.choices, WARP_SIZE if c.style is Style.MASK else 0)
        for c in page.columns
    ]


def _group_columns(keys: Sequence[Column], sums: Sequence[Column]) -> list[Column]:
    def at(position: int) -> Callable[[Snapshot, Any], Any]:
        return lambda _, group: group[position]

    columns = [key._replace(rank=2, dull_rank=None, read=at(n), depends_on=None) for n, key in enumerate(keys)]
    columns.append(Column(COUNT, Style.NUMBER, 1, "Rows in the group", at(len(columns))))
    for summed in sums:
        name = f"Total {summed.name}" if any(column.name == summed.name for column in columns) else summed.name
        columns.append(Column(name, Style.NUMBER, 1, f"The sum of {summed.name} over the group", at(len(columns))))
    return columns


def _total(column: Column, cells: list[Any]) -> Any:
    """Empty cells add nothing. One unavailable cell makes the sum unavailable."""
    if unknown := next((cell for cell in cells if type(cell) is Unavailable), None):
        hint = f"the filter !unavailable({spell_name(column.name)}) sums the other rows"
        return Unavailable(f"a row of the group lacks it, since {unknown.cause}", hint)
    numbers = [cell for cell in cells if cell is not None]
    return sum(numbers) if numbers else None


def _sorted(rows: Sequence[Any], values: list[Any], descending: bool) -> list[Any]:
    """Sorts stably, with empty, unavailable and NaN cells last in either direction."""
    present, absent = [], []
    for row, value in zip(rows, values, strict=True):
        if value is None or type(value) is Unavailable or value != value:
            absent.append(row)
        else:
            present.append((value, row))
    present.sort(key=lambda pair: pair[0], reverse=descending)
    return [row for _, row in present] + absent
