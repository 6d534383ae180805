"""Turns a run that has ended into its events, and picks the warp that gets the focus."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.freeze.blocked import StuckWarps
from cudainfo.freeze.events import BreakpointHit, Event, Exited, Faulted, StoppedBeforeExit
from cudainfo.freeze.run import Run, has_ended
from cudainfo.freeze.scheduler import Ending
from cudainfo.freeze.tasks import State, Task
from cudainfo.freeze.verbs import Verb
from cudainfo.model.exceptions import Code


class Outcome(NamedTuple):
    ending: Ending
    events: list[Event]
    warp: ResidentWarp | None
    lane: int | None = None
    """The lane that faulted. None in a fault means that its warp has exited."""
    has_arrived: bool = False
    """Whether the focus warp got where the command sent it, and nothing else stopped the run."""


def outcome_of(run: Run, ending: Ending, now: Snapshot) -> Outcome:
    # The old focus if it is still there, or else a warp that is free to move.
    fallback = min(now.warps, key=lambda warp: (warp.key != run.focus, warp.key in run.holds.frozen), default=None)
    if ending is Ending.FAULT:
        return _fault(run, now, fallback)
    if (stopped := _first(run, lambda task: task.hits)) and (warp := _warp_of(stopped, now)):
        shown = {hit.number for hit in stopped.hits}
        others = {hit.number: task.key for task in run.tasks.values() for hit in task.hits if hit.number not in shown}
        return Outcome(Ending.BREAKPOINT, [BreakpointHit(stopped, others)], warp)
    own, stuck, is_interrupted = _focus_task(run), StuckWarps(run, now), ending is Ending.INTERRUPTED
    has_arrived = own is not None and own.state is State.ARRIVED and not is_interrupted
    is_quiet = is_interrupted or (has_arrived and run.request.is_step)
    events = [] if is_quiet else _obstacles_and_exits(run, ending, now, stuck)
    return Outcome(ending, events, _new_focus(run, is_interrupted, now, stuck) or fallback, None, has_arrived)


def _focus_task(run: Run) -> Task | None:
    return run.tasks.get(run.focus) if run.focus else None


def _first(run: Run, test: Callable[[Task], object]) -> Task | None:
    """The first task that passes the test, starting with the focus warp's."""
    return next((task for task in (_focus_task(run), *run.tasks.values()) if task and test(task)), None)


def _has_reached_goal(task: Task) -> bool:
    return task.state is State.ARRIVED and not has_ended(task)


def _warp_of(task: Task | None, now: Snapshot) -> ResidentWarp | None:
    return next((warp for warp in now.warps if warp.key == task.key), None) if task else None


def _fault(run: Run, now: Snapshot, fallback: ResidentWarp | None) -> Outcome:
    task = _first(run, lambda task: set(task.warp.exceptions.values()) - {Code.TRAP})
    if task := task or _first(run, lambda task: task.warp.exceptions):
        lane, code = min(task.warp.exceptions.items())
        return Outcome(Ending.FAULT, [Faulted(task.warp.device, code, task.warp.error_pc)], _warp_of(task, now), lane)
    return Outcome(Ending.FAULT, [Faulted(f.device, f.code, f.error_pc) for f in now.orphaned_faults[:1]], fallback)


def _obstacles_and_exits(run: Run, ending: Ending, now: Snapshot, stuck: StuckWarps) -> list[Event]:
    events: list[Event] = [*stuck.at_barriers(), *stuck.in_loops(ending)]
    if ended := sum(map(has_ended, run.tasks.values())):
        events.append(StoppedBeforeExit(ended))
    if not stuck.warps and _first(run, _has_reached_goal) is None:
        own = _focus_task(run)
        events.append(Exited(not now.warps, own.key if own and run.request.is_step else None, len(run.held)))
    return events


def _new_focus(run: Run, is_interrupted: bool, now: Snapshot, stuck: StuckWarps) -> ResidentWarp | None:
    if run.request.is_step or run.request.verb is Verb.FINISH:
        return _warp_of(_focus_task(run), now)
    if is_interrupted:
        return _warp_of(_first(run, lambda task: task.state is State.READY), now)
    arrived = _warp_of(_first(run, _has_reached_goal), now)
    return arrived or min(stuck.warps, key=lambda warp: warp.key != run.focus, default=None)
