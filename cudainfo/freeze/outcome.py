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
    resident = {warp.key: warp for warp in now.warps}
    own = run.tasks.get(run.focus) if run.focus else None
    # The old focus if it is still there, or else a warp that is free to move.
    fallback = min(now.warps, key=lambda warp: (warp.key != run.focus, warp.key in run.holds.frozen), default=None)

    def first(test: Callable[[Task], object]) -> Task | None:
        return next((task for task in (own, *run.tasks.values()) if task and test(task)), None)

    def warp_of(task: Task | None) -> ResidentWarp | None:
        return resident.get(task.key) if task else None

    if ending is Ending.FAULT:
        task = first(lambda task: set(task.warp.exceptions.values()) - {Code.TRAP})
        if task := task or first(lambda task: task.warp.exceptions):
            lane, code = min(task.warp.exceptions.items())
            return Outcome(ending, [Faulted(task.warp.device, code, task.warp.error_pc)], warp_of(task), lane)
        return Outcome(ending, [Faulted(f.device, f.code, f.error_pc) for f in now.orphaned_faults[:1]], fallback)
    if (hitter := first(lambda task: task.hits)) and (warp := warp_of(hitter)):
        shown = {hit.number for hit in hitter.hits}
        others = {hit.number: task.key for task in run.tasks.values() for hit in task.hits if hit.number not in shown}
        return Outcome(Ending.BREAKPOINT, [BreakpointHit(hitter, others)], warp)

    stuck, is_step, is_interrupted = StuckWarps(run, now), run.request.is_step, ending is Ending.INTERRUPTED
    has_arrived = own is not None and own.state is State.ARRIVED and not is_interrupted
    arrival = first(lambda task: task.state is State.ARRIVED and not has_ended(task))
    events: list[Event] = []
    if not (is_interrupted or (has_arrived and is_step)):
        events += *stuck.at_barriers(), *stuck.in_loops(ending)
        if ended := sum(map(has_ended, run.tasks.values())):
            events.append(StoppedBeforeExit(ended))
        if not stuck.warps and arrival is None:
            events.append(Exited(not now.warps, own.key if own and is_step else None, len(run.held)))
    if is_step or run.request.verb is Verb.FINISH:
        warp = warp_of(own)
    elif is_interrupted:
        warp = warp_of(first(lambda task: task.state is State.READY))
    else:
        warp = warp_of(arrival) or min(stuck.warps, key=lambda warp: warp.key != run.focus, default=None)
    return Outcome(ending, events, warp or fallback, None, has_arrived)
