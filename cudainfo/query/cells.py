"""Holds a result's cells in batches of rows, column by column, so that they can be written a part at a time.

The cells are read only once: a table must measure them all before it starts, and the API's rows outlive a stop.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import count
from operator import itemgetter, mul
from typing import Any, NamedTuple

from cudainfo.errors import Unavailable

MOST_UNPACKED = 16_384
"""Rows. The warps of a full GPU stay below it."""
ROWS_PER_BATCH = 1024
Spread = Callable[[Sequence[Any]], Sequence[Any]]
"""Turns an item for each distinct key into an item for each of the keys."""


def distinct(items: Sequence[Any], keys: Sequence[Hashable]) -> tuple[Sequence[Any], Spread]:
    """Returns one item for each distinct key, in the order in which they first appear."""
    if keys[0] == keys[-1] and keys.count(keys[0]) == len(keys):
        return items[:1], partial(mul, len(keys))
    by_key = dict(zip(keys, items, strict=True))
    if len(by_key) == len(items):
        return items, tuple
    return list(by_key.values()), itemgetter(*itemgetter(*keys)(dict(zip(by_key, count()))))


class ColumnCells(NamedTuple):
    """One column of a batch. Most have few distinct values, and each of those is kept and formatted once."""

    values: Sequence[Any]
    spreads: tuple[Spread, ...]

    @classmethod
    def of(cls, values: Sequence[Any], spread: Spread = tuple) -> "ColumnCells":
        kinds = set(map(type, values)) - {type(None), Unavailable}
        # 0, 0.0, -0.0 and False are equal, but print differently.
        if len(kinds) > 1 or any(issubclass(kind, float) for kind in kinds):
            return cls(values, (spread,))
        values, repeat = distinct(values, values)
        return cls(values, (repeat, spread))

    @classmethod
    def empty(cls, rows: int) -> "ColumnCells":
        return cls((None,), (partial(mul, rows),))

    def spread(self, items: Sequence[Any]) -> Sequence[Any]:
        """Turns an item for each of `values` into an item for each row."""
        for spread in self.spreads:
            items = spread(items)
        return items

    def by_row(self) -> Sequence[Any]:
        return self.spread(self.values)


Batch = Sequence[ColumnCells]


def in_batches(rows: Sequence[Any]) -> Iterator[Sequence[Any]]:
    return (rows[at : at + ROWS_PER_BATCH] for at in range(0, len(rows), ROWS_PER_BATCH))


class Cells(Sequence[Sequence[Any]]):
    """A sequence of rows. Many are pickled, which takes about a tenth of the memory of their objects."""

    def __init__(self, batches: Iterable[Batch], length: int) -> None:
        """Each batch but the last has ROWS_PER_BATCH rows."""
        self._length = length
        self._pack: Callable[[Batch], object] = tuple
        self._unpack: Callable[[Any], Batch] = tuple
        self._latest: tuple[int, list[Sequence[Any]]] = -1, []
        if length > MOST_UNPACKED:
            import pickle

            self._pack, self._unpack = partial(pickle.dumps, protocol=pickle.HIGHEST_PROTOCOL), pickle.loads
        self._packs: list[object] = list(map(self._pack, batches))

    def add(self, batch: Batch) -> None:
        self._packs.append(self._pack(batch))

    @classmethod
    def of_rows(cls, rows: Sequence[Sequence[Any]]) -> "Cells":
        return cls((list(map(ColumnCells.of, zip(*batch, strict=True))) for batch in in_batches(rows)), len(rows))

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self[at] for at in range(self._length)[index]]
        number, row = divmod(range(self._length)[index], ROWS_PER_BATCH)
        if number != (latest := self._latest)[0]:
            latest = self._latest = number, [column.by_row() for column in self._unpack(self._packs[number])]
        return [column[row] for column in latest[1]]

    def batches(self) -> Iterator[Batch]:
        return map(self._unpack, self._packs)

    def only(self, positions: Sequence[int]) -> "Cells":
        """With the columns at these positions."""
        return Cells(([batch[at] for at in positions] for batch in self.batches()), self._length)
