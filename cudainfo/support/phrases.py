"""Phrases for counting and naming warps."""

from __future__ import annotations

from collections.abc import Sequence

from cudainfo.analysis.hierarchy import spell
from cudainfo.model import WarpKey

MOST_NAMED = 4


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(words: Sequence[str]) -> str:
    if len(words) > MOST_NAMED:
        words = [*words[: MOST_NAMED - 1], f"{len(words) - MOST_NAMED + 1:,} more"]
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def name_of(key: WarpKey) -> str:
    return f"warp {key.warp_index} of block {spell(key.block_idx)}"
