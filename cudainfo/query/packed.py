"""Holds the cells of a large result compactly, so that they can be written a part at a time.

The cells are still read only once: a table must measure them all before it starts, and the API's rows outlive a stop.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

Batch = list[list[Any]]
MOST_UNPACKED = 16_384
"""Rows. The warps of a full GPU stay below it."""
ROWS_PER_BATCH = 1024


class PackedCells(Sequence[list[Any]]):
    """A pickled row takes about a tenth of the memory of its objects."""

    def __init__(self, batches: Iterable[Batch]) -> None:
        """Each batch but the last has ROWS_PER_BATCH rows."""
        import pickle

        self._unpack = pickle.loads
        self._packs: list[bytes] = []
        self._length = 0
        self._latest: tuple[int, Batch] = -1, []
        for batch in batches:
            self._packs.append(pickle.dumps(batch, pickle.HIGHEST_PROTOCOL))
            self._length += len(batch)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self[at] for at in range(self._length)[index]]
        number, row = divmod(range(self._length)[index], ROWS_PER_BATCH)
        if number != (latest := self._latest)[0]:
            latest = self._latest = number, self._unpack(self._packs[number])
        return latest[1][row]

    def batches(self) -> Iterator[Batch]:
        return map(self._unpack, self._packs)
