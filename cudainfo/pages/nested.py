"""A lazy sequence of rows with a fixed number for each parent, such as the lanes of each warp."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from cudainfo.pages.declaration import Column


class NestedRows(Sequence[Any]):
    """Each row is a parent and a number below `size`."""

    def __init__(self, parents: Sequence[Any], size: int, parent_columns: Sequence[Column]) -> None:
        self.parents = parents
        self.size = size
        self.parent_columns = parent_columns
        """Columns that depend on the parent only, so a filter on them tests just its first row."""

    def __len__(self) -> int:
        return len(self.parents) * self.size

    def __iter__(self) -> Iterator[Any]:
        return product(self.parents, range(self.size))

    def __getitem__(self, index: int | slice) -> Any:
        parents, size = self.parents, self.size
        if isinstance(index, slice):
            return [(parents[at // size], at % size) for at in range(len(self))[index]]
        return parents[index // size], index % size

    def firsts(self) -> list[Any]:
        return [(parent, 0) for parent in self.parents]

    def narrowed(self, firsts: Sequence[Any]) -> NestedRows:
        return NestedRows([parent for parent, _ in firsts], self.size, self.parent_columns)
