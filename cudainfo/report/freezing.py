"""The sentences about what is held, and about how a run ended."""

from __future__ import annotations

from collections.abc import Sequence

from cudainfo.freeze.events import Absence, Absent, Blocked, Event, Exited, Loop, Obstacle, Spinning, StoppedBeforeExit
from cudainfo.freeze.holds import Holds, Mode, scope_of
from cudainfo.freeze.scheduler import Scheduler
from cudainfo.model import WarpKey
from cudainfo.model.waits import WaitKind
from cudainfo.support.phrases import MOST_NAMED, agreeing, counted, listed, spell

_MOST_WAITS = 6
_LOOPS = {
    Loop.ENDLESS: "{who} spin{s} in the loop at {at}, which reads nothing and so never ends.",
    Loop.POLLING: "{who} wait{s} in the loop at {at}, polling memory that no running warp writes.",
    Loop.TIMED_OUT: "{who} keep{s} going round the loop at {at}, which may be waiting for a held warp; "
    "continue to give it longer, or `set cudainfo loop-bounds none` if it is sure to end.",
}
_OBSTACLES = {
    Obstacle.ABSENT: "{who} wait{s} at {barrier} of {at} for {awaited}.",
    Obstacle.SOME_ABSENT: "{who} wait{s} at {barrier} of {at} for some of {awaited}.",
    Obstacle.WOULD_MOVE_HELD: "{who} cannot be stepped over {barrier} of {at} without moving {awaited}.",
    Obstacle.NONE_LEFT: "{who}{block} wait{s} at {barrier} of {at}, though no warp is left to come.",
    Obstacle.DRIVER_CODE: "{who}{block} cannot be stepped in the driver's own code, such as printf.",
    Obstacle.UNKNOWN: "{who}{block} make{s} no headway at {at}, for a reason unknown.",
}
_ABSENCES = {
    Absence.FROZEN: "frozen {who}",
    Absence.HELD_BY_MODE: "{who}, held by mode {mode}",
    Absence.IN_LOOP: "{who}, in the loop at {at}",
    Absence.AT_BARRIER: "{who}, at the barrier of {at}",
    Absence.STOPPED: "{who}, stopped at {at}",
}


def describe_change(holds: Holds, changed: Sequence[WarpKey], is_frozen: bool, resident: int) -> str:
    what = changed[0].label if len(changed) == 1 else counted(len(changed), "warp")
    return f"{'Froze' if is_frozen else 'Thawed'} {what}; {len(holds.frozen):,} of {counted(resident, 'warp')} frozen."


def describe_mode(holds: Holds) -> str:
    runs, steps = (scope_of(holds.mode, is_step).value for is_step in (False, True))
    frozen = f" {counted(len(holds.frozen), 'warp')} frozen." if holds.frozen else ""
    return f"Mode {holds.mode.value}: running moves {runs}, and stepping {steps}.{frozen}"


def describe_moved(keys: Sequence[WarpKey], cause: str) -> str:
    names = listed([key.label for key in keys])
    return f"{counted(len(keys), 'HELD warp')} MOVED {cause}: {names}. Do not trust this run's order."


def describe_progress(scheduler: Scheduler, seconds: float) -> str:
    turn = f"round {scheduler.rounds:,}, SM {scheduler.turns_done + 1} of {scheduler.turns_due}"
    hit = ", a breakpoint is hit" if any(task.hits for task in scheduler.tasks.values()) else ""
    return f"Running for {seconds:.0f} s: {turn}{hit}; Ctrl-C stops."


def describe_events(events: Sequence[Event], mode: Mode) -> list[str]:
    """Faults and breakpoints are left out, since the debugger announces them in its own words."""
    lines = [_blocked(event, mode) for event in events if isinstance(event, Blocked)]
    lines += (_spinning(event) for event in events if isinstance(event, Spinning))
    if len(lines) > _MOST_WAITS:
        lines[_MOST_WAITS:] = ["Others wait too; see `cudainfo warps --group-by Line,WaitingOn,Frozen`."]
    for event in events:
        match event:
            case StoppedBeforeExit(warps):
                lines.append(f"{counted(warps, 'warp')} ran to the end, and will exit when nothing is held.")
            case Exited(is_gpu_empty=True):
                lines.append("The last warp has exited; `continue` now resumes the host.")
            case Exited(stepped=WarpKey() as key):
                lines.append(f"{key.label.capitalize()} has exited.")
            case Exited(held=held):
                others = f", and {counted(held, 'held warp')} did not move" if held else ""
                lines.append(f"The warps that could run have finished{others}.")
    return lines


def _spinning(event: Spinning) -> str:
    count = len(event.warps)
    who = event.warps[0].label.capitalize() if count == 1 else counted(count, "warp")
    return _LOOPS[event.loop].format(who=who, s=agreeing(count, "s", ""), at=event.location)


def _blocked(event: Blocked, mode: Mode) -> str:
    block = f" of block {spell(event.blocks[0])}" if len(event.blocks) == 1 else ""
    awaited = [_absent(absent, block, mode) for absent in event.awaited]
    sentence = _OBSTACLES[event.obstacle].format(
        who=counted(event.warps_per_block, "warp"),
        s=agreeing(event.warps_per_block, "s", ""),
        block=block,
        barrier="the cluster barrier" if event.barrier is WaitKind.CLUSTER else "the barrier",
        at=event.location,
        awaited=", and for ".join(awaited[:MOST_NAMED]) + (", and others" if len(awaited) > MOST_NAMED else ""),
    )
    return sentence if block else f"In each of {len(event.blocks):,} blocks, {sentence}"


def _absent(absent: Absent, own_block: str, mode: Mode) -> str:
    who = f"{agreeing(len(absent.warp_indices), 'warp', 'warps')} {listed(list(map(str, absent.warp_indices)))}"
    who += f" of block {spell(absent.block)}" if absent.block else own_block
    return _ABSENCES[absent.why].format(who=who, mode=mode.value, at=absent.location)
