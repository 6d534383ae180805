"""Phrases and names that the parts of a summary share."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import TypeVar

from cudainfo.analysis.hierarchy import ResidentGrid
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.names import full_name, short_name
from cudainfo.model import Unavailable
from cudainfo.support.phrases import listed

_T = TypeVar("_T")


def known(value: _T | Unavailable) -> _T | None:
    return None if isinstance(value, Unavailable) else value


def consecutive(numbers: Iterable[int]) -> list[list[int]]:
    runs = groupby(enumerate(sorted(numbers)), lambda item: item[1] - item[0])
    return [[number for _, number in run] for _, run in runs]


def ranges(numbers: Iterable[int]) -> list[str]:
    return [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in consecutive(numbers)]


def numbered(noun: str, numbers: Sequence[int]) -> str:
    """As in "warp 2" and "warps 0-3 and 6"."""
    return f"{noun}{'s' * (len(numbers) != 1)} {listed(ranges(numbers))}"


def agreeing(count: int, singular: str, plural: str) -> str:
    return singular if count == 1 else plural


def kernel_names(gpu: Snapshot, grid: ResidentGrid) -> tuple[str, str] | tuple[None, None]:
    kernel = gpu.kernel(grid)
    if isinstance(kernel, Unavailable):
        return None, None
    return short_name(kernel.function.name), full_name(kernel.function.name)


def fingerprint(*parts: object) -> str:
    """Users store these, so what goes into one must stay the same within a format."""
    text = "\n".join(map(str, parts))
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
