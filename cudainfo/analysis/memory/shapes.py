"""Lays values out in rows and columns, in C's order."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from cudainfo.errors import UsageError

ANY = -1
"""For rows or columns: as many as the values fill."""


class Shape(NamedTuple):
    rows: int
    columns: int

    @property
    def size(self) -> int | None:
        return None if ANY in self else self.rows * self.columns

    def filled_by(self, count: int) -> Shape:
        """Replaces ANY. The last row may be partly empty."""
        other = -(-count // max(self))
        return Shape(*(other if size == ANY else size for size in self))


def as_shape(value: str | Sequence[int]) -> Shape:
    """Parses (64, 128) or text such as "64,128", "64x128" and "-1,128"."""
    parts = re.split(r"\s*[,x×]\s*|\s+", value.strip().strip("()[]").strip()) if isinstance(value, str) else value
    words = list(map(str, parts)) if isinstance(parts, Sequence) else []
    if len(words) != 2 or words == ["-1", "-1"] or not all(re.fullmatch(r"-1|[1-9][0-9]{0,17}", w) for w in words):
        raise UsageError(f"{value!r} is not a shape", "write ROWS,COLS, as in 64,128; one of them may be -1")
    return Shape(*map(int, words))
