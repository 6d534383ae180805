"""Formats plurals, lists, coordinates and times for messages."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from itertools import groupby

MOST_NAMED = 4


def agreeing(count: int, singular: str, plural: str) -> str:
    return singular if count == 1 else plural


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {agreeing(count, noun, plural or noun + 's')}"


def ordinal(number: int) -> str:
    """As in "24th"."""
    return f"{number:,}" + ("th" if 10 < number % 100 < 14 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th"))


def in_units(size: int) -> str:
    """As in "1.5 GiB"."""
    power = min((size.bit_length() - 1) // 10, 6)
    return f"{size / 1024**power:.1f} {' KMGTPE'[power]}iB" if power > 0 else counted(size, "byte")


def duration(seconds: float) -> str:
    return f"{seconds:,.0f} s" if seconds >= 10 else f"{seconds:.1f} s"


def listed(words: Sequence[str]) -> str:
    if len(words) > MOST_NAMED:
        words = [*words[: MOST_NAMED - 1], f"{len(words) - MOST_NAMED + 1:,} more"]
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def spans(numbers: Iterable[int]) -> list[tuple[int, int]]:
    """The first and the last of each run of consecutive numbers."""
    runs = ([number for _, number in run] for _, run in groupby(enumerate(sorted(numbers)), lambda n: n[1] - n[0]))
    return [(run[0], run[-1]) for run in runs]


def ranges(numbers: Iterable[int]) -> list[str]:
    return [f"{first}-{last}" if first < last else str(first) for first, last in spans(numbers)]


def numbered(noun: str, numbers: Sequence[int]) -> str:
    """As in "warp 2" and "warps 0-3 and 6"."""
    return f"{agreeing(len(numbers), noun, noun + 's')} {listed(ranges(numbers))}"


def spell(index: Sequence[int]) -> str:
    return f"({','.join(map(str, index))})"


def utc(seconds: int) -> str:
    """A dump's timestamp has 32 bits; a damaged summary's may have more."""
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds % (1 << 32)))


def tensor_label(kind: str | None, shape: Sequence[int] | None, size: int) -> str:
    """As in "float32[1024,512]" or, with no shape, "512-byte tensor"."""
    if shape is None:
        return f"{size:,}-byte {kind} tensor" if kind else f"{size:,}-byte tensor"
    return f"{kind or 'tensor'}[{','.join(map(str, shape))}]"
