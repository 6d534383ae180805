"""Reports the end of a held run in the words that cuda-gdb uses for a stop."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import gdb

from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.names import short_name
from cudainfo.debugger.control.breakpoints import Point, UserBreakpoints
from cudainfo.debugger.output import notify, write
from cudainfo.debugger.state.focus import FocusKeeper
from cudainfo.freeze.events import BreakpointHit, Faulted
from cudainfo.freeze.outcome import Outcome
from cudainfo.freeze.run import Run
from cudainfo.freeze.scheduler import Ending
from cudainfo.freeze.tasks import Hit
from cudainfo.freeze.verbs import Verb
from cudainfo.model import Unavailable
from cudainfo.model.exceptions import Code, exception_name
from cudainfo.report.freezing import describe_events


class Origin(NamedTuple):
    """Where the focus was before the run."""

    thread: str | None
    lane: int | None
    function: str | None
    returned_type: Any
    """For `finish`."""

    @classmethod
    def here(cls, keeper: FocusKeeper) -> Origin:
        if (focus := keeper.focus()) is None:
            return cls(None, None, None, None)
        function = gdb.selected_frame().function()
        try:
            returned_type = function.type.target() if function else None
        except RuntimeError:
            # With line information alone, a function has no return type.
            returned_type = None
        return cls(_focused_thread(), focus.lane, gdb.newest_frame().name(), returned_type)


def _focused_thread() -> str:
    return str(gdb.execute("cuda kernel grid block thread device sm warp lane", to_string=True).strip())


def _frame_text(parts: str) -> str:
    try:
        text = gdb.execute(f"with print frame-info {parts} -- frame", to_string=True)
    except gdb.error as error:
        return f"{error}\n"
    return re.sub(r"^#0 +", "", text)


class StopReport:
    def __init__(self, run: Run, now: Snapshot, origin: Origin, keeper: FocusKeeper) -> None:
        self._run, self._now, self._origin, self._keeper = run, now, origin, keeper

    def show(self, outcome: Outcome, breakpoints: UserBreakpoints, with_signal: bool) -> list[str]:
        """Moves the focus to the outcome's warp. Returns the commands of the breakpoints that it hit."""
        warp, request = outcome.warp, self._run.request
        for event in outcome.events:
            if isinstance(event, BreakpointHit):
                return self._show_hit(event, warp, breakpoints)
            if isinstance(event, Faulted):
                _announce_fault(self._now, event, with_signal)
        if outcome.ending is Ending.FAULT:
            if outcome.lane is None:
                write("The warp that faulted has exited since.\n")
            self._show_place(warp, outcome.lane)
            return []
        if outcome.ending is Ending.INTERRUPTED:
            write("\nInterrupted.\n")
        for sentence in describe_events(outcome.events, self._run.holds.mode):
            write(sentence + "\n")
        is_own = warp is not None and warp.key == self._run.focus
        is_step = is_own and outcome.has_arrived and request.is_step
        self._show_place(warp, self._origin.lane if is_own else None, is_step=is_step)
        if outcome.has_arrived and request.verb is Verb.FINISH and request.caller:
            _show_returned_value(self._origin.returned_type)
        return []

    def _show_hit(self, event: BreakpointHit, warp: ResidentWarp | None, breakpoints: UserBreakpoints) -> list[str]:
        hits = event.task.hits
        hit, point = hits[0], breakpoints.points[hits[0].number]
        lane = self._origin.lane if event.task.key == self._run.focus and "cond" not in point.row else hit.lane
        scripts = [breakpoints.points[each.number].commands for each in hits]
        if all(script[:1] == ["silent"] for script in scripts) and not hit.condition_error:
            self._set_focus(warp, lane)
        else:
            self._show_place(warp, lane, _breakpoint_heading(point, hit, event.task.warp.pc))
        for number, key in event.others.items():
            notify(f"Breakpoint {number} was hit too, by {key.label}.")
        for number in {*event.others, *(each.number for each in hits)}:
            breakpoints.count_hit(number)
        return [line for script in scripts for line in script if line != "silent"]

    def _set_focus(self, warp: ResidentWarp | None, lane: int | None) -> None:
        if warp:
            shown = lane if lane is not None and warp.raw.active_mask >> lane & 1 else warp.raw.lead_lane
            self._keeper.set_focus(warp.focus_on(shown))

    def _show_place(
        self, warp: ResidentWarp | None, lane: int | None, heading: str = "", is_step: bool = False
    ) -> None:
        """A step within one function shows only the line."""
        if warp is None:
            return
        self._set_focus(warp, lane)
        if (thread := _focused_thread()) != self._origin.thread:
            write(f"[Switching focus to CUDA {thread}]\n")
        is_near = is_step and gdb.newest_frame().find_sal().line and gdb.newest_frame().name() == self._origin.function
        write(heading + _frame_text("source-line" if is_near else "source-and-location"))


def _breakpoint_heading(point: Point, hit: Hit, pc: int) -> str:
    gdb.set_convenience_variable("_hit_bpnum", point.number)
    error = hit.condition_error
    warning = f"Error in testing the condition of breakpoint {point.number}:\n{error}\n" if error else ""
    kind = "Temporary breakpoint" if point.is_temporary else "Breakpoint"
    return f"{warning}\nCUDA thread hit {kind} {point.labels[pc]}, "


def _announce_fault(now: Snapshot, fault: Faulted, with_signal: bool) -> None:
    device, code, error_pc = fault
    if code == Code.TRAP:
        write("\nCUDA thread received signal SIGTRAP, Trace/breakpoint trap.\n")
        return
    name = exception_name(code)
    write("\nAssertion failed.\n" if code == Code.ASSERT else f"\nCUDA Exception: {name}\n")
    if error_pc is not None:
        frame = now.code.innermost_frame(device, error_pc)
        where = "" if isinstance(frame, Unavailable) else f"  {short_name(frame.symbol)}"
        if not isinstance(frame, Unavailable) and frame.file_and_line:
            where += f"  ({frame.file_and_line})"
        write(f"The exception was triggered at PC {error_pc:#x}{where}\n")
    if with_signal:
        write(f"\nCUDA thread received signal CUDA_EXCEPTION_{code}, {name}.\n")


def _show_returned_value(kind: Any) -> None:
    """Code that has types is built with -G, where a scalar comes back in R4, or in R4 and R5."""
    scalars = (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_FLT, gdb.TYPE_CODE_PTR, gdb.TYPE_CODE_BOOL, gdb.TYPE_CODE_ENUM)
    if kind is None or kind.strip_typedefs().code == gdb.TYPE_CODE_VOID:
        return
    if kind.strip_typedefs().code not in scalars or kind.sizeof > 8:
        write(f"Value returned has type: {kind}. Cannot determine contents\n")
        return
    words = (int(gdb.newest_frame().read_register(name)) & 0xFFFFFFFF for name in ("R4", "R5"))
    value = gdb.Value(b"".join(word.to_bytes(4, "little") for word in words)[: kind.sizeof], kind)
    write(f"Value returned is ${gdb.add_history(value)} = {value}\n")
