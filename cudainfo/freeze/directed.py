"""A run in which the caller names each warp that moves, and its goal."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.freeze.goals import Goal
from cudainfo.freeze.run import positions, release_opened_barriers
from cudainfo.freeze.scheduler import Ending, RunParts, Scheduler, SmOrder
from cudainfo.model import WarpKey


class DirectedRun:
    def __init__(self, start: Snapshot, goals: Mapping[WarpKey, Goal], parts: RunParts) -> None:
        to_move = [warp for warp in start.warps if warp.key in goals]
        self.held = positions(warp for warp in start.warps if warp.key not in goals)
        self.scheduler = Scheduler(parts, lambda _key: None)
        self.scheduler.note_existing([warp.key for warp in start.warps])
        for warp in to_move:
            self.scheduler.assign(warp.key, warp.raw, goals[warp.key])
        release_opened_barriers(start, to_move, parts)

    def go(self, order: SmOrder, on_move: Callable[[], None]) -> Ending:
        return self.scheduler.run(order, on_move)
