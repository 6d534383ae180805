"""Words the few threads that remain in a loop, and those that wait for a lock of their own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from cudainfo.model import Dim3, Unavailable
from cudainfo.model.summary.hangs import LoopThread, LoopValue, NumberType, Relock, ThreadGroup
from cudainfo.model.summary.parts import CodeFrame
from cudainfo.report.summary.assumptions import assumed
from cudainfo.report.summary.polls import place_of
from cudainfo.report.summary.positions import in_frame
from cudainfo.support.phrases import agreeing, spell

_LIKE_A_POINTER = 1 << 44


def names_of(group: ThreadGroup) -> str:
    """What follows the group's heading, where its threads have no lines of their own."""
    if not group.threads or _have_values(group):
        return ""
    names = ", ".join(_thread(each.thread, each.block) for each in group.threads)
    verb = "among them are" if group.lanes > len(group.threads) else agreeing(group.lanes, "it is", "they are")
    return f"; {verb} {names}"


def _have_values(group: ThreadGroup) -> bool:
    return any(thread.values or thread.values_more for thread in group.threads)


def threads_of(group: ThreadGroup) -> Iterator[str]:
    if _have_values(group):
        yield from map(_with_values, group.threads)
        if (more := group.lanes - len(group.threads)) > 0:
            yield f"and {more:,} more"
    if isinstance(group.relocks, Unavailable):
        yield f"whether one of them holds its lock itself is unknown, because {group.relocks.reason}"


def _thread(thread: Dim3, block: Dim3) -> str:
    return f"thread {spell(thread)} of block {spell(block)}"


def _with_values(thread: LoopThread) -> str:
    name = _thread(thread.thread, thread.block)
    if isinstance(thread.values, Unavailable):
        return f"{name}; what decides its loop is unknown, because {thread.values.reason}"
    if not thread.values:
        return (
            f"{name} is in a call, which has set aside the values that decide its loop" if thread.values_more else name
        )
    changing, fixed = (
        ", ".join(_value(value) for value in thread.values if value.changes is changes) for changes in (True, False)
    )
    parts = [changing, fixed and f"the unchanging {fixed}", "more" if thread.values_more else ""]
    return f"{name}: the loop's end depends on {'; '.join(filter(None, parts))}"


def _value(value: LoopValue) -> str:
    name, number = ":".join(value.registers), value.value
    match value.type:
        case NumberType.FLOAT | NumberType.DOUBLE:
            return f"{value.type.value} {name} = {'NaN' if str(number) == 'nan' else number}"
        case NumberType.INT32 | NumberType.INT64:
            return f"{name} = {number:#x}" if number >= _LIKE_A_POINTER else f"{name} = {number:,}"
        case NumberType.POINTER | NumberType.BITS:
            return f"{name} = {number:#x}"


def relock_text(relock: Relock) -> str:
    verb = "likely waits" if relock.assumptions else "waits"
    return f"{_thread(relock.thread, relock.block)} {verb} for a lock that it took itself and has not released"


def relock_details(found: Relock) -> Iterator[str]:
    yield f"the lock is {place_of(found.word)}"
    taken, awaited = _diverging_frames(found.taken_at, found.waits_at)
    if taken == awaited:
        yield f"it took it in {taken}, and has come back there for it"
    else:
        yield f"it took it in {taken}, and waits for it in {awaited}"
    if found.assumptions:
        yield f"that holds if {assumed(found.assumptions)}"


def _diverging_frames(first: Sequence[CodeFrame], second: Sequence[CodeFrame]) -> tuple[str, str]:
    """The outermost frames in which two stacks differ, or else their innermost ones."""
    pairs = [(in_frame(one), in_frame(other)) for one, other in zip(first[::-1], second[::-1], strict=False)]
    return next((pair for pair in pairs if pair[0] != pair[1]), pairs[-1] if pairs else (in_frame(None),) * 2)
