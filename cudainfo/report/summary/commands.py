"""Writes the page commands that list the rows behind a finding."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Iterable
from itertools import groupby

from cudainfo.analysis.hierarchy import ResidentBlock, ResidentGrid
from cudainfo.analysis.snapshot import Snapshot

_MOST_RUNS = 12


class Commands:
    def __init__(self, gpu: Snapshot, path: str | None) -> None:
        self._gpu = gpu
        self._core = f" --core {shlex.quote(path)}" if path else ""

    def page(self, page: str, *conditions: str) -> str:
        wanted = " && ".join(filter(None, conditions))
        return f"cudainfo {page}{self._core}" + (f" --filter '{wanted}'" if wanted else "")

    def in_grids(self, grids: Collection[ResidentGrid]) -> str:
        busy = [grid.raw for grid in self._gpu.grids if grid.blocks]
        devices = among("Device", {grid.raw.device for grid in grids}, (grid.device for grid in busy))
        ids = among("GridID", {grid.raw.id for grid in grids}, (grid.id for grid in busy))
        return " && ".join(filter(None, (devices, ids)))

    def in_blocks(self, blocks: Collection[ResidentBlock]) -> str:
        """They are of one grid."""
        grid = next(iter(blocks)).grid
        chosen = among("FlatBlockIdx", {block.flat_idx for block in blocks}, (block.flat_idx for block in grid.blocks))
        return " && ".join(filter(None, (self.in_grids([grid]), chosen)))


def among(column: str, chosen: Collection[int], present: Iterable[int], form: str = "d") -> str:
    """A short condition that holds for the chosen values and for no other that is present; empty for all of them."""
    values = sorted(set(present))
    runs = [(is_chosen, list(run)) for is_chosen, run in groupby(values, chosen.__contains__)]
    if len(runs) == 1:
        return ""
    # The blocks of one rank in their clusters, for one.
    if len(runs) > _MOST_RUNS and values[0] >= 0 and column.isalpha():
        first, second = sorted(chosen)[:2]
        if all((value in chosen) == ((value - first) % (second - first) == 0) for value in values):
            return f"{column} % {second - first} == {first % (second - first)}"
    singles = [format(value, form) for is_chosen, run in runs if is_chosen and len(run) < 4 for value in run]
    terms = [
        f"{column} >= {run[0]:{form}} && {column} <= {run[-1]:{form}}"
        for is_chosen, run in runs
        if is_chosen and len(run) >= 4
    ]
    if singles:
        terms.append(f"{column} == {singles[0]}" if len(singles) == 1 else f"{column} in ({', '.join(singles)})")
    return terms[0] if len(terms) == 1 else f"({' || '.join(terms)})"
