"""A list that is decoded on first use. A record has tens of thousands of entries, and most commands need few."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

_T = TypeVar("_T")


class Deferred(Sequence[_T]):
    def __init__(self, decode: Callable[[], list[_T]]) -> None:
        self._decode = decode

    @cached_property
    def _items(self) -> list[_T]:
        return self._decode()

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        return self._items[index]

    def __iter__(self) -> Iterator[_T]:
        return iter(self._items)

    def __reversed__(self) -> Iterator[_T]:
        return reversed(self._items)

    def __eq__(self, other: object) -> bool:
        return self._items == other
