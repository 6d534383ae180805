"""`cudainfo registers --find`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

from cudainfo.analysis.arrays.bit_ranges import BitRanges
from cudainfo.analysis.coordinates import Coordinates, find_warps
from cudainfo.analysis.float_registers import FloatSearch, Found
from cudainfo.analysis.memory.value_types import Type
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.api.rows import Rows
from cudainfo.errors import SourceError, UsageError
from cudainfo.pages.common import residency_notes
from cudainfo.pages.found_registers import FOUND_REGISTERS
from cudainfo.query import Query, View
from cudainfo.query.scanning import ranges_equal_to
from cudainfo.support.phrases import counted
from cudainfo.support.progress import ProgressLine


def _numbers(text: str) -> list[float]:
    """An infinity with no sign stands for both."""
    try:
        number = float(text)
    except ValueError:
        remedy = "give nan, inf, -inf or a number; for bits, write `--all --filter 'R4 == 0x7fc00000'`"
        raise UsageError(f"--find cannot look for {text!r}", remedy) from None
    return [math.inf, -math.inf] if text.strip().lower().startswith("inf") else [number]


def find_in_registers(
    read: Callable[[], Snapshot], text: str, place: Coordinates, view: View, every_column: bool
) -> Rows:
    numbers, query, gpu = _numbers(text), Query(FOUND_REGISTERS, view, every_column), read()
    warps = gpu.warps
    if place.are_given:
        warps = find_warps(gpu, place._replace(warp=None), () if place.warp is None else [place.warp])

    @cache
    def wanted(kind: Type) -> list[BitRanges]:
        return [ranges_equal_to(number, kind) for number in numbers]

    search, found = FloatSearch(gpu, wanted, math.isfinite(numbers[0])), list[Found]()
    with ProgressLine(quiet_seconds=0) as progress:
        for done, warp in enumerate(warps):
            progress.update(f"Searching the registers of warp {done + 1:,} of {len(warps):,}")
            found += search.in_warp(warp)
    if warps and search.passed_over.total() == sum(warp.raw.valid_mask.bit_count() for warp in warps):
        raise SourceError.because("No register can be searched, because", search.passed_over.most_common()[0][0])
    notes = [*gpu.source.caveats(), *residency_notes(gpu)]
    notes += (
        f"The search passed over {counted(count, 'thread')}, because {why.reason}."
        for why, count in search.passed_over.most_common()
    )
    if search.lacks_uniform:
        notes.append("The search passed over uniform registers, because they cannot be read.")
    if warps and not found:
        among = f"{counted(search.searched, 'float')} in the live registers of {counted(len(warps), 'warp')}"
        notes.append(f"It is not among the {among}. A value that is only loaded and stored has no type there.")
    return Rows(query.run(gpu, found), notes)
