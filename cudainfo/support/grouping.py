"""Collects values by their keys."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


def grouped(pairs: Iterable[tuple[_Key, _Value]]) -> dict[_Key, list[_Value]]:
    """Keys and values keep their order. Looking up another key adds it, with no values."""
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups
