"""The file beside a dump with the memory that `cudainfo run` kept: a line of JSON, and then the bytes of its ranges."""

from __future__ import annotations

import json
import mmap
import os
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from cudainfo.errors import Unavailable
from cudainfo.model import Region
from cudainfo.support.codec import decode, encode

_KIND, _FORMAT = "cudainfo memory", 1


class _Header(NamedTuple):
    kind: str
    format: int
    time: int | None
    """That of its dump."""
    ranges: Sequence[tuple[int, int]]
    """Addresses and sizes."""
    problem: str | None
    """Why memory that was wanted could not be read."""


class KeptMemory(NamedTuple):
    views: Mapping[Region, memoryview] = {}
    problem: Unavailable | None = None


def write(path: str, time: int | None, pieces: Mapping[int, bytes], problem: Unavailable | None) -> None:
    """`pieces` are by their addresses, and do not overlap. Raises OSError."""
    from cudainfo.support.files import PRIVATE, write_atomically

    ranges: list[tuple[int, int]] = []
    for address, data in sorted(pieces.items()):
        start = ranges.pop()[0] if ranges and sum(ranges[-1]) == address else address
        ranges.append((start, address + len(data) - start))
    header = json.dumps(encode(_Header(_KIND, _FORMAT, time, ranges, problem.reason if problem else None)))
    write_atomically(path, [f"{header}\n".encode(), *(pieces[address] for address in sorted(pieces))], PRIVATE)


def read(path: str, time: int | None) -> KeptMemory:
    """The dump is of use without it, so a file that cannot be used only gives its problem."""
    try:
        with open(path, "rb") as file:
            contents = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        header = decode(_Header, json.loads(contents.readline()))
    except (OSError, ValueError, RecursionError) as error:
        return _unusable(path, f"cannot be read ({getattr(error, 'strerror', None) or 'it is damaged'})")
    starts = list(accumulate((size for _, size in header.ranges), initial=contents.tell()))
    if (header.kind, header.format) != (_KIND, _FORMAT):
        return _unusable(path, "is of another format; read it with a newer cudainfo")
    if header.ranges and header.time != time:
        return _unusable(path, "was kept with another dump")
    if starts[-1] != len(contents) or any(size <= 0 for _, size in header.ranges):
        return _unusable(path, "is cut short or damaged")
    whole = memoryview(contents)
    views = {
        Region(at, size, False): whole[start:][:size] for (at, size), start in zip(header.ranges, starts, strict=False)
    }
    return KeptMemory(views, Unavailable(header.problem) if header.problem else None)


def _unusable(path: str, why: str) -> KeptMemory:
    return KeptMemory(problem=Unavailable(f"{os.path.basename(path)} {why}"))
