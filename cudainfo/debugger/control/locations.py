"""Turns the argument of a run command into a request."""

from __future__ import annotations

import gdb

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.errors import UsageError
from cudainfo.freeze.requests import Caller, Request
from cudainfo.freeze.verbs import Verb, is_step


def repeats(verb: Verb, argument: str) -> int:
    if not argument or verb in (Verb.UNTIL, Verb.ADVANCE):
        return 1
    if not is_step(verb, has_location=False):
        remedy = "use `ignore BREAKPOINT COUNT`" if argument.isdecimal() else "leave it out"
        raise UsageError(f"`cudainfo {verb.value}` takes no {argument!r} while warps are held", remedy)
    if not argument.isdecimal() or not int(argument):
        raise UsageError(f"{argument!r} is not a number of steps", f"write `cudainfo {verb.value} 3`, for instance")
    return int(argument)


def request_for(verb: Verb, argument: str, start: Snapshot) -> Request:
    is_on_gpu = start.focus is not None
    if verb is Verb.FINISH and is_on_gpu:
        frame = gdb.selected_frame()
        if frame.older() is None:
            raise UsageError("A kernel has no caller to finish in", "`cudainfo continue` runs it to its end")
        if frame.type() == gdb.INLINE_FRAME and frame.level() > 0:
            raise UsageError("Only the innermost inlined function can be finished", "use `cudainfo until LINE`")
        return Request(verb, caller=None if frame.type() == gdb.INLINE_FRAME else _caller())
    if verb is Verb.ADVANCE and not argument:
        raise UsageError("`cudainfo advance` needs a location, such as a line number.")
    if verb in (Verb.UNTIL, Verb.ADVANCE) and argument:
        return Request(verb, _addresses(argument, start), _caller() if is_on_gpu else None)
    return Request(verb)


def _caller() -> Caller | None:
    """Of the selected frame, counting real calls only."""
    frames = []
    frame = gdb.selected_frame()
    while frame is not None:
        if frame.type() != gdb.INLINE_FRAME:
            frames.append(frame)
        frame = frame.older()
    return Caller(frames[1].pc(), len(frames) - 2) if len(frames) > 1 else None


def _addresses(location: str, start: Snapshot) -> frozenset[int]:
    """Where `break` would stop."""
    try:
        # Unlike a breakpoint, this refuses a location that does not exist yet.
        gdb.decode_line(location)
        point = gdb.Breakpoint(location, internal=True)
    except (gdb.error, RuntimeError) as error:
        raise UsageError(f"{str(error).rstrip('.')}", "give a line, FILE:LINE, a function or *ADDRESS") from None
    found = frozenset(place.address for place in point.locations if start.code.contains(place.address))
    point.delete()
    if not found:
        raise UsageError(
            f"{location} is in no loaded device code, and the host stands still", "pick a line of a kernel"
        )
    return found
