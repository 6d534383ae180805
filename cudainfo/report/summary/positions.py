"""Words where threads stand, and what they do there."""

from __future__ import annotations

from cudainfo.model import Unavailable
from cudainfo.model.summary.hangs import Position
from cudainfo.model.summary.parts import CodeFrame
from cudainfo.model.waits import NAMES, Activity, WaitingOn, WaitKind, label


def in_frame(frame: CodeFrame | None) -> str:
    return frame.label if frame else "code of the driver's or of an unreadable module"


def doing(activity: Activity, waiting_on: WaitingOn | Unavailable | None) -> str:
    """As in "polling in a loop" and "waiting on block barrier 0"."""
    match activity:
        case Activity.FAULTED:
            return "stopped by a fault"
        case Activity.ASSERTED:
            return "failed an assert"
        case Activity.BREAKPOINT:
            return "at a breakpoint"
        case Activity.POLLING:
            return "polling in a loop"
        case Activity.LOOPING:
            return "in a loop"
        case Activity.RUNNING:
            return "running"
        case Activity.UNKNOWN:
            return "in code that cannot be decoded"
        case Activity.WAITING:
            return (
                f"waiting {_phrases(waiting_on)[0]} {label(waiting_on)}"
                if isinstance(waiting_on, WaitingOn)
                else "waiting"
            )


def location_of(position: Position) -> str:
    location = position.location or "an unknown place"
    return f"{location} (in {position.helper})" if position.helper else location


def standing(position: Position) -> str:
    """As in "in the loop at relax.cu:7" and "at the barrier of relax.cu:11"."""
    where = location_of(position)
    if position.activity in (Activity.POLLING, Activity.LOOPING):
        return f"in the loop at {where}"
    if position.activity in (Activity.BREAKPOINT, Activity.FAULTED):
        return f"{doing(position.activity, None)} at {where}"
    return f"{_phrases(position.waiting_on)[1] if position.waiting_on else 'at'} {where}"


def _phrases(waiting_on: WaitingOn) -> tuple[str, str]:
    """What goes before the wait's label, and before its line."""
    kind, number = waiting_on.barrier
    match kind:
        case WaitKind.BLOCK:
            return "on", f"at barrier {number} of" if number else "at the barrier of"
        case WaitKind.CLUSTER | WaitKind.WARP_GROUP | WaitKind.GRID:
            return "on", f"at the {NAMES[kind]} of"
        case WaitKind.MBARRIER:
            return "on", "on the mbarrier of"
        case WaitKind.WARP:
            return "on their", "at"
        case WaitKind.REGISTERS:
            return "for", "in the setmaxnreg of"
        case WaitKind.TENSOR_MEMORY:
            return "for", "in the tcgen05.alloc of"
        case WaitKind.EARLIER_GRID:
            return "for an", "in the griddepcontrol.wait of"
