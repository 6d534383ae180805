"""The lines in which cuda-gdb would report a stop."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import gdb

from cudainfo.analysis.faults.exceptions import ASSERT, TRAP, exception_name
from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.names import short_name
from cudainfo.debugger.control.breakpoints import Point
from cudainfo.debugger.output import write
from cudainfo.debugger.state.focus import FocusKeeper
from cudainfo.freeze.tasks import Hit
from cudainfo.model import Focus, Unavailable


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


def show_place(origin: Origin, heading: str = "", is_step: bool = False) -> None:
    """Of the focus. A step within one function shows only the line."""
    if (thread := _focused_thread()) != origin.thread:
        write(f"[Switching focus to CUDA {thread}]\n")
    has_line = gdb.newest_frame().find_sal().line
    is_near = is_step and has_line and gdb.newest_frame().name() == origin.function
    write(heading + _frame_text("source-line" if is_near else "source-and-location"))


def breakpoint_heading(point: Point, hit: Hit, pc: int) -> str:
    gdb.set_convenience_variable("_hit_bpnum", point.number)
    trouble = f"Error in testing the condition of breakpoint {point.number}:\n{hit.trouble}\n" if hit.trouble else ""
    kind = "Temporary breakpoint" if point.is_temporary else "Breakpoint"
    return f"{trouble}\nCUDA thread hit {kind} {point.labels[pc]}, "


def announce_fault(now: Snapshot, device: int, code: int, error_pc: int | None, with_signal: bool) -> None:
    if code == TRAP:
        write("\nCUDA thread received signal SIGTRAP, Trace/breakpoint trap.\n")
        return
    name = exception_name(code)
    write("\nAssertion failed.\n" if code == ASSERT else f"\nCUDA Exception: {name}\n")
    if error_pc is not None:
        frame = now.code.innermost_frame(device, error_pc)
        where = "" if isinstance(frame, Unavailable) else f"  {short_name(frame.symbol)}"
        if not isinstance(frame, Unavailable) and frame.file_and_line:
            where += f"  ({frame.file_and_line})"
        write(f"The exception was triggered at PC {error_pc:#x}{where}\n")
    write(f"\nCUDA thread received signal CUDA_EXCEPTION_{code}, {name}.\n" * with_signal)


def show_returned_value(kind: Any) -> None:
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


def lane_to_show(warp: ResidentWarp, wanted: int | None) -> Focus:
    return warp.focus_on(wanted if wanted is not None and warp.raw.active_mask >> wanted & 1 else warp.raw.lead_lane)
