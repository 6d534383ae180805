"""A page's rows as plain Python values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any, overload

from cudainfo.errors import Unavailable, UsageError
from cudainfo.query import Result
from cudainfo.query.cells import Cells, ColumnCells
from cudainfo.report.data import plain

_MOST_PRINTED, _WIDTH = 20, 120


class Rows(Sequence[dict[str, Any]]):
    """A sequence of dicts by column name, with the values of `--format json`. An unavailable value is None."""

    def __init__(self, result: Result, notes: Sequence[str]) -> None:
        self.result = result
        """Internal: the typed cells that tables are drawn from."""
        self.page = result.page
        self.columns = [column.name for column in result.columns]
        self.total = result.total
        """The number of rows before filtering, grouping and the limit."""
        self.matched = result.matched
        """The number of rows that the filter accepted."""
        self.undecided = result.undecided.total()
        """The number of rows that are left out because the filter needs an unavailable value."""
        self.undecided_reasons = dict(result.undecided)
        self.notes = [*notes, *result.notices]

    @property
    def unavailable(self) -> dict[str, str]:
        """For each column that has unavailable values, why."""
        return self.result.unavailable()

    def reason(self, index: int, column: str) -> str | None:
        """Why that value is unavailable. None if it is known, or if the row has no such value."""
        if column not in self.columns:
            raise UsageError(f"These rows have no column {column!r}", f"they have {', '.join(self.columns)}")
        cell = self.result.cells[index][self.columns.index(column)]
        return cell.reason if isinstance(cell, Unavailable) else None

    def __len__(self) -> int:
        return len(self.result.cells)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self.result.cells.batches():
            yield from map(dict, map(zip, repeat(self.columns), zip(*map(_plain_by_row, batch), strict=True)))

    @overload
    def __getitem__(self, index: int) -> dict[str, Any]: ...

    @overload
    def __getitem__(self, index: slice) -> list[dict[str, Any]]: ...

    def __getitem__(self, index: int | slice) -> dict[str, Any] | list[dict[str, Any]]:
        if isinstance(index, slice):
            return [self[at] for at in range(len(self))[index]]
        return dict(zip(self.columns, map(plain, self.result.cells[index]), strict=True))

    def __repr__(self) -> str:
        from cudainfo.report import table

        shown = self.result._replace(cells=Cells.of_rows(self.result.cells[:_MOST_PRINTED]))
        last = table.counts(self.result) if len(self) <= _MOST_PRINTED else f"... {len(self):,} rows in all"
        return "".join(table.draw(shown, _WIDTH, colour=False).parts if self else ()) + last


def _plain_by_row(cells: ColumnCells) -> Sequence[Any]:
    if not any(isinstance(value, tuple) for value in cells.values):
        return cells.spread(list(map(plain, cells.values)))
    # Each row gets a list of its own.
    return [list(value) if type(value) is tuple else plain(value) for value in cells.by_row()]
