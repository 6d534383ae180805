"""Gives each SM's warps a turn, round after round, until something stops the run or none can go on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from cudainfo.freeze.barrier_tracker import BarrierTracker
from cudainfo.freeze.batches import next_move
from cudainfo.freeze.goals import Goal
from cudainfo.freeze.spin_detector import SpinDetector
from cudainfo.freeze.successors import BARRIERS, Successors
from cudainfo.freeze.tasks import Breakpoints, State, Task, position_of
from cudainfo.model import Engine, Probe, SmId, Warp, WarpKey
from cudainfo.sass.instruction import Op

SmOrder = Callable[[Iterable[SmId]], Iterable[SmId]]
"""Sorts the SMs that have a turn in a round."""


def starting_with(first: SmId | None) -> SmOrder:
    return lambda sms: sorted(sms, key=lambda sm: (sm != first, sm))


class Ending(Enum):
    SETTLED = auto()
    """Every warp has arrived or exited, or cannot go on."""
    BREAKPOINT = auto()
    FAULT = auto()
    GAVE_UP = auto()
    INTERRUPTED = auto()


class RunParts(NamedTuple):
    probe: Probe
    engine: Engine
    successors: Successors
    breakpoints: Breakpoints
    spins: SpinDetector
    barriers: BarrierTracker


class Scheduler:
    def __init__(self, parts: RunParts, goal_of_new_warp: Callable[[WarpKey], Goal | None]) -> None:
        self._probe, self._engine, self._successors, self._breakpoints, self._spins, self._barriers = parts
        self._goal_of_new_warp = goal_of_new_warp
        self.tasks: dict[WarpKey, Task] = {}
        self._seen: set[WarpKey] = set()
        self._blocked: dict[object, list[Task]] = defaultdict(list)
        self._on_sm: dict[WarpKey, Warp] = {}
        """All the warps of the SM whose turn it is."""
        self._has_fault = self._has_exits = False
        self.rounds = self.turns_done = self.turns_due = 0

    def note_existing(self, keys: Sequence[WarpKey]) -> None:
        """Names the warps that were there at the start, which move only if they are assigned a goal."""
        self._seen.update(keys)

    def assign(self, key: WarpKey, warp: Warp, goal: Goal) -> Task:
        task = self.tasks[key] = Task(key, warp, goal)
        if not (warp.broken or goal.ends_at_barrier) and self._successors.barrier_behind(warp) is not None:
            # It may have been held short of a breakpoint that stands right behind the barrier.
            task.handled_pc = None
        return task

    def run(self, order: SmOrder, on_move: Callable[[], None]) -> Ending:
        """Runs rounds until the run ends. A breakpoint ends it only after a round, so that warps reach it together."""
        while True:
            by_sm = self._start_round()
            self.rounds, self.turns_done, self.turns_due = self.rounds + 1, 0, len(by_sm)
            for sm in order(by_sm):
                self._take_turn(sm, by_sm[sm], on_move)
                if self._has_fault:
                    return Ending.FAULT
                self.turns_done += 1
            if self.has_hits():
                return Ending.BREAKPOINT
            waiting = [task for task in self.tasks.values() if self._can_run(task)]
            if not (waiting or self._has_exits):
                return Ending.SETTLED
            if waiting and self._spins.has_timed_out(waiting):
                return Ending.GAVE_UP

    def has_hits(self) -> bool:
        """Whether a breakpoint stops the run. Ignored ones are dropped, and count once however many warps hit them."""
        stopped = [task for task in self.tasks.values() if task.hits]
        numbers = {hit.number for task in stopped for hit in task.hits if hit.condition_error is None}
        ignored = set(filter(self._breakpoints.is_ignored, sorted(numbers)))
        for task in stopped:
            task.hits = [hit for hit in task.hits if hit.condition_error or hit.number not in ignored]
        if ignored:
            self._spins.note_progress()
        return any(task.hits for task in stopped)

    def _can_run(self, task: Task) -> bool:
        return task.state is State.READY and not (task.hits or task.goal.is_cancelled or self._spins.is_idle(task))

    def _start_round(self) -> dict[SmId, list[Task]]:
        # Reading a full GPU takes 0.1 s, and blocks start only where others have left.
        if self._has_exits:
            self._has_exits = False
            self._admit({self._probe.key(warp): warp for warp in self._probe.source().warps()})
        by_sm = defaultdict(list)
        for task in self.tasks.values():
            task.has_had_turn = False
            if task.state is not State.EXITED:
                by_sm[task.warp.sm_id].append(task)
        return {sm: tasks for sm, tasks in by_sm.items() if any(map(self._can_run, tasks))}

    def _admit(self, warps: dict[WarpKey, Warp]) -> None:
        """Takes in the warps of blocks that have started meanwhile."""
        for key, warp in warps.items():
            if key not in self._seen:
                self._seen.add(key)
                if goal := self._goal_of_new_warp(key):
                    self._arrive(self.assign(key, warp, goal))
            elif (task := self.tasks.get(key)) and task.state is State.EXITED:
                # It was only put on another SM.
                task.warp, task.state = warp, State.READY

    def _take_turn(self, sm: SmId, tasks: list[Task], on_move: Callable[[], None]) -> None:
        self._observe(tasks, [], self._probe.warps_on(*sm), frozenset())
        while not self._has_fault and (ready := [t for t in tasks if self._can_run(t) and not t.has_had_turn]):
            stops = self._stops(ready)
            on_stops = (task for task in ready if task.must_leave(stops))
            if endless := [task for task in on_stops if self._successors.spins_in_place(task.warp)]:
                for task in endless:
                    task.state = State.ENDLESS
            else:
                batch, stops = next_move(ready, stops, self._successors)
                try:
                    self._move(tasks, batch, stops)
                except BaseException:
                    # They may have run unseen.
                    self._barriers.forget([task.key for task in batch])
                    raise
                self._has_fault |= self._probe.has_fault(batch[0].warp.device)
                on_move()

    def _stops(self, ready: list[Task]) -> frozenset[int]:
        device = ready[0].warp.device
        stops = entries = self._successors.kernel_entries(device)
        # A line or a function has an address on each device.
        for asked_for in {self._breakpoints.addresses, *(task.goal.stops for task in ready)}:
            stops |= self._successors.for_device(device, asked_for)
        for warp in {task.warp.grid_id: task.warp for task in ready}.values():
            stops |= self._spins.stops(self._successors.loops(warp))
        stops |= self._successors.assert_calls(device, stops - entries)
        return stops | self._barriers.stops(self._siblings_of(ready), self._successors)

    def _siblings_of(self, tasks: Sequence[Task]) -> dict[WarpKey, Warp]:
        keys = {task.key for task in tasks}
        blocks = {key.block_key for key in keys}
        return {key: warp for key, warp in self._on_sm.items() if key.block_key in blocks and key not in keys}

    def _move(self, tasks: list[Task], batch: list[Task], stops: frozenset[int]) -> None:
        after = self._engine.run([task.warp for task in batch], stops, self._may_move)
        if after is None:
            self._deal_with_refusal(tasks, min(batch, key=lambda task: task.warp.slot), stops)
            return
        any_moved, any_stopped = self._observe(tasks, batch, after, stops)
        if not any_stopped:
            # The driver runs a warp at a cluster barrier like any other, and gives up on it after a while.
            unfinished = [task for task in batch if task.state is State.READY]
            at_cluster_barrier = [task for task in unfinished if self._successors.op(task.warp) is Op.CLUSTER_WAIT]
            for task in at_cluster_barrier or ([] if any_moved else unfinished):
                self._block(task)

    def _deal_with_refusal(self, tasks: list[Task], task: Task, stops: frozenset[int]) -> None:
        siblings = self._siblings_of([task])
        if self._barriers.note_refusal(task.key, {task.key: task.warp, **siblings}, self._successors):
            self._wake([task])
        is_harmless = self._barriers.seems_released(task.key) and all(map(self._may_move, siblings.values()))
        if not (self._barriers.is_released(task.key) or is_harmless):
            self._block(task)
        elif task.warp.pc in stops:
            self._arrive(task)
            self._wake([task])
        elif self._successors.op(task.warp) in BARRIERS and not all(
            self._may_follow(task, w) for w in siblings.values()
        ):
            self._block(task)
        else:
            self._observe(tasks, [task], self._engine.step(task.warp, stops), stops)

    def _may_follow(self, task: Task, sibling: Warp) -> bool:
        """Whether a step over the second of two barriers in a row may take the sibling along."""
        is_between = self._successors.barrier_behind(sibling) in (
            self._successors.barrier_behind(task.warp),
            task.warp.pc,
        )
        return is_between and self._may_move(sibling) and self._successors.op(task.warp) is Op.BARRIER

    def _may_move(self, warp: Warp) -> bool:
        task = self.tasks.get(self._probe.key(warp))
        return task is not None and not task.hits and (task.state is not State.ARRIVED or task.goal.ends_at_barrier)

    def _observe(
        self, tasks: list[Task], batch: list[Task], after: Sequence[Warp], stops: frozenset[int]
    ) -> tuple[bool, bool]:
        """Takes in what a call has done, and says whether any warp moved and whether any came to a stop."""
        self._on_sm = {self._probe.key(warp): warp for warp in after}
        members, paused = set(batch), self._siblings_of(batch)
        ran, moved, stopped = [], [], []
        for task in tasks:
            before, warp = task.warp, self._on_sm.get(task.key)
            if warp is None:
                if task.state is not State.EXITED:
                    task.state, self._has_exits = State.EXITED, True
                    self._spins.note_progress()
                    moved.append(task)
                continue
            task.warp = warp
            if position_of(warp) != position_of(before):
                task.handled_pc = None
                moved.append(task)
            elif task not in members:
                continue
            task.runs += 1
            ran.append(task.key)
            if warp.pc in stops and task in members:
                self._barriers.note_stop(task.key, before, warp, paused, self._successors)
            if warp.exceptions:
                task.state, self._has_fault = State.FAULTED, True
            # A warp that a barrier holds stands behind it without having come to a stop there.
            elif warp.pc in stops and (warp.broken or self._successors.barrier_behind(warp) is None):
                stopped.append(task)
        self._barriers.forget(ran)
        for task in stopped:
            if task.state is not State.ARRIVED:
                self._arrive(task)
        self._wake(moved + stopped)
        return bool(moved), bool(stopped)

    def _wake(self, moved: list[Task]) -> None:
        for barrier_group in {task.barrier_group for task in moved}:
            for task in self._blocked.pop(barrier_group, ()):
                if task.state is State.BLOCKED:
                    task.state = State.READY

    def _block(self, task: Task) -> None:
        task.state = State.ARRIVED if task.goal.ends_at_barrier else State.BLOCKED
        self._blocked[task.barrier_group].append(task)
        self._spins.note_place(task)

    def _arrive(self, task: Task) -> None:
        warp = task.warp
        task.handled_pc = warp.pc
        self._spins.note_place(task)
        if warp.pc in self._breakpoints.addresses:
            task.hits = self._breakpoints.hits(warp)
            # A condition that is false in a long loop here may be true at once on the next SM.
            task.has_had_turn = True
        if task.goal.is_reached(warp):
            task.state = State.ARRIVED
        elif self._spins.ends_turn(task, self._successors.loops(warp)):
            task.has_had_turn = True
