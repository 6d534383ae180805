"""Tells warps that wait in a loop from warps that work in one, and decides when to give up on them.

An engine comes back only when a warp stops, so a loop that never ends needs a stop in it. That costs two trips to
the driver in every round. A loop that may wait for another warp keeps its stop. Any other loses it as soon as a
warp's registers show progress in it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from enum import Enum

from cudainfo.freeze.tasks import Task
from cudainfo.model import Warp

IDLE_ROUNDS = 3
"""More than one, so that the other lanes of a divergent warp get their chance."""
LEAST_ROUNDS, LEAST_SECONDS = 5, 2.0
"""The time limit for a polling loop whose registers keep changing, as they do when it counts its tries or backs off."""


class LoopBounds(Enum):
    WAITS = "waits"
    ALL = "all"
    NONE = "none"


class SpinDetector:
    def __init__(self, bounds: LoopBounds, registers: Callable[[Warp], Hashable], clock: Callable[[], float]) -> None:
        self._bounds = bounds
        self._registers = registers
        self._clock = clock
        self._progressing_loops: set[int] = set()
        self._idle_rounds: dict[Task, int] = {}
        """Each warp's rounds since anything last changed in any warp."""
        self._rounds: dict[Task, int] = {}
        """Each warp's rounds since any warp last made progress."""
        self._last_progress = clock()

    def stops(self, loops: Mapping[int, bool]) -> set[int]:
        return set() if self._bounds is LoopBounds.NONE else loops.keys() - self._progressing_loops

    def note_progress(self) -> None:
        self._idle_rounds.clear()
        self._rounds.clear()
        self._last_progress = self._clock()

    def note_place(self, task: Task) -> None:
        place = (task.warp.pc, task.warp.active_mask)
        if place not in task.places:
            task.places.add(place)
            task.loop_pc = None
            self.note_progress()

    def ends_turn(self, task: Task, loops: Mapping[int, bool]) -> bool:
        """Takes note of a warp at a stop, and says whether it is in a loop and other warps should go first."""
        warp = task.warp
        if warp.pc not in loops or warp.pc in self._progressing_loops or self._bounds is LoopBounds.NONE:
            return False
        may_wait = loops[warp.pc]
        task.loop_rounds[warp.pc] += 1
        # The first round may be a part of one, so registers are compared from the second on.
        if task.loop_rounds[warp.pc] == 1:
            return may_wait
        state = hash((warp.pc, warp.active_mask, self._registers(warp)))
        is_idle = state in task.loop_states
        task.loop_states.add(state)
        if is_idle:
            self._idle_rounds[task] = self._idle_rounds.get(task, 0) + 1
        else:
            self._idle_rounds.clear()
        if is_idle or may_wait:
            task.loop_pc = warp.pc
            self._rounds[task] = self._rounds.get(task, 0) + 1
            return True
        if task.loop_rounds[warp.pc] > 2:
            task.loop_pc = None
            self.note_progress()
            if self._bounds is LoopBounds.WAITS:
                self._progressing_loops.add(warp.pc)
        return self._bounds is LoopBounds.ALL

    def is_idle(self, task: Task) -> bool:
        """Whether another round would only repeat the last."""
        return self._idle_rounds.get(task, 0) >= IDLE_ROUNDS

    def has_timed_out(self, tasks: Iterable[Task]) -> bool:
        waited = self._clock() - self._last_progress
        return waited >= LEAST_SECONDS and all(self._rounds.get(task, 0) >= LEAST_ROUNDS for task in tasks)
