"""Picks what to tell of a run that has ended, and the warp that gets the focus."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from cudainfo.analysis.faults.exceptions import TRAP
from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.debugger.control import stop_report
from cudainfo.debugger.control.breakpoints import UserBreakpoints
from cudainfo.debugger.output import notify, write
from cudainfo.debugger.state.focus import FocusKeeper
from cudainfo.freeze.blocked import Standstill
from cudainfo.freeze.run import Run, has_ended
from cudainfo.freeze.scheduler import Ending
from cudainfo.freeze.tasks import State, Task
from cudainfo.freeze.verbs import Verb
from cudainfo.support.phrases import counted


class Outcome(NamedTuple):
    has_arrived: bool
    """Whether the focus warp got where the command sent it, and nothing else stopped the run."""
    held: int
    commands: list[str]
    """Of the breakpoints that were hit."""


class Verdict:
    def __init__(
        self,
        run: Run,
        ending: Ending,
        now: Snapshot,
        breakpoints: UserBreakpoints,
        origin: stop_report.Origin,
        keeper: FocusKeeper,
    ) -> None:
        self._run = run
        self._ending = ending
        self._now = now
        self._breakpoints = breakpoints
        self._origin = origin
        self._keeper = keeper

    def _resident(self, task: Task | None) -> ResidentWarp | None:
        return next((warp for warp in self._now.warps if task and warp.key == task.key), None)

    def _first(self, test: Callable[[Task], object]) -> Task | None:
        """The focus warp if it will do."""
        tasks = self._run.tasks
        ordered = [tasks[self._run.focus]] if self._run.focus in tasks else []
        return next(filter(test, [*ordered, *tasks.values()]), None)

    def tell(self, with_signal: bool) -> Outcome:
        held = len(self._run.held)
        if self._ending is Ending.FAULT:
            self._report_fault(with_signal)
            return Outcome(False, held, [])
        if (hitter := self._first(lambda task: task.hits)) and (warp := self._resident(hitter)):
            return Outcome(False, held, self._report_hit(hitter, warp))
        return Outcome(self._report_rest(), held, [])

    def _report_fault(self, with_signal: bool) -> None:
        now = self._now
        task = self._first(lambda task: set(task.warp.exceptions.values()) - {TRAP})
        if task := task or self._first(lambda task: task.warp.exceptions):
            lane, code = min(task.warp.exceptions.items())
            stop_report.announce_fault(now, task.warp.device, code, task.warp.error_pc, with_signal)
            self._show(self._resident(task), lane)
            return
        for fault in now.orphaned_faults[:1]:
            stop_report.announce_fault(now, fault.device, fault.code, fault.error_pc, with_signal)
        write("The warp that faulted has exited since.\n")
        self._show(self._fallback(), None)

    def _report_hit(self, hitter: Task, warp: ResidentWarp) -> list[str]:
        points, hit = self._breakpoints.points, hitter.hits[0]
        lane = self._origin.lane if hitter.key == self._run.focus and "cond" not in points[hit.number].row else hit.lane
        scripts = [points[other.number].commands for other in hitter.hits]
        if all(script[:1] == ["silent"] for script in scripts) and not hit.trouble:
            self._keeper.set_focus(stop_report.lane_to_show(warp, lane))
        else:
            self._show(warp, lane, stop_report.breakpoint_heading(points[hit.number], hit, hitter.warp.pc))
        tasks = self._run.tasks.values()
        others = {
            h.number: task for task in tasks for h in task.hits if h.number not in {x.number for x in hitter.hits}
        }
        for number, task in others.items():
            notify(f"Breakpoint {number} was hit too, by {task.key.label}.")
        for number in {*others, *(other.number for other in hitter.hits)}:
            self._breakpoints.spend(number)
        return [line for script in scripts for line in script if line != "silent"]

    def _report_rest(self) -> bool:
        request, run = self._run.request, self._run
        own = run.tasks.get(run.focus) if run.focus else None
        has_arrived = own is not None and own.state is State.ARRIVED and self._ending is not Ending.INTERRUPTED
        standstill = Standstill(run, self._ending, self._now)
        arrival = self._first(lambda task: task.state is State.ARRIVED and not has_ended(task))
        if self._ending is Ending.INTERRUPTED:
            write("\nInterrupted.\n")
        elif not (has_arrived and request.is_step):
            for sentence in standstill.sentences():
                write(sentence + "\n")
            if not standstill.stuck and arrival is None:
                write(self._about_exits(own) + "\n")
        stuck = sorted(standstill.stuck, key=lambda warp: warp.key != run.focus)
        if request.is_step or request.verb is Verb.FINISH:
            warp = self._resident(own) or self._fallback()
        elif self._ending is Ending.INTERRUPTED:
            warp = self._resident(self._first(lambda task: task.state is State.READY)) or self._fallback()
        else:
            warp = self._resident(arrival) or next(iter(stuck), None) or self._fallback()
        is_own = warp is not None and warp.key == run.focus
        self._show(warp, self._origin.lane if is_own else None, is_step=is_own and has_arrived and request.is_step)
        if has_arrived and request.verb is Verb.FINISH and request.caller:
            stop_report.show_returned_value(self._origin.returned_type)
        return has_arrived

    def _about_exits(self, own: Task | None) -> str:
        if not self._now.warps:
            return "The last warp has exited; `continue` now resumes the host."
        if own and self._run.request.is_step:
            return f"{own.key.label.capitalize()} has exited."
        held = f", and {counted(len(self._run.held), 'held warp')} did not move" if self._run.held else ""
        return f"The warps that could run have finished{held}."

    def _fallback(self) -> ResidentWarp | None:
        """The old focus if it is there, or else a warp that is free to move."""
        focus, frozen = self._run.focus, self._run.holds.frozen
        return min(self._now.warps, key=lambda warp: (warp.key != focus, warp.key in frozen), default=None)

    def _show(self, warp: ResidentWarp | None, lane: int | None, heading: str = "", is_step: bool = False) -> None:
        if warp is not None:
            self._keeper.set_focus(stop_report.lane_to_show(warp, lane))
            stop_report.show_place(self._origin, heading, is_step)
