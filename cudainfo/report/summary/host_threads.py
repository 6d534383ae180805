"""Words what a process's threads, callbacks and workers are doing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from cudainfo.model import Unavailable, known
from cudainfo.model.summary.host import HostState, QuotedStack, QuotedThread, Workers, leading
from cudainfo.report.sections import Paragraph, ReportSection, at_most
from cudainfo.report.summary.host_text import place, stream_name, with_source
from cudainfo.support.phrases import agreeing, counted, duration, numbered

_MOST_SHOWN = 3


def as_sections(state: HostState, show_all: bool = False) -> list[ReportSection]:
    """Leaves out the sections that are empty."""
    parts = (
        ("Streams that wait", callbacks(state, show_all), "waits"),
        ("On the host", threads(state, show_all), "lines"),
        ("Workers", workers(state, show_all), "places"),
    )
    most = None if show_all else _MOST_SHOWN
    return [ReportSection(title, at_most(some, most, noun)) for title, some, noun in parts if some]


def callbacks(state: HostState, show_all: bool) -> list[Paragraph]:
    found, every = [], known(state.threads) or ()
    for thread in every:
        if callback := thread.callback:
            name = f"the callback {callback.function}" if callback.function else "a callback"
            details = [f"it {doing}" for doing in [_doing(thread)] if thread.stack or thread.stack_problem]
            details += _details(thread, every, show_all)
            details += [f"queued from {with_source(frame)}" for frame in [callback.queued_from] if frame]
            text = f"{stream_name(callback.stream)} waits for {name}, which has run for {duration(callback.seconds)}"
            found.append(Paragraph(text, None, [("", detail) for detail in details]))
    return found


def threads(state: HostState, show_all: bool, only_in_cuda: bool = False) -> list[Paragraph]:
    """Unless all are shown: those in CUDA or in the user's code, or else the first."""
    if isinstance(state.threads, Unavailable):
        return [] if only_in_cuda else [Paragraph(f"Where its threads are is unknown, because {state.threads.reason}.")]
    every = state.threads or ()
    shown = others = [thread for thread in every if not thread.callback]
    if only_in_cuda:
        shown = [thread for thread in others if thread.cuda_call]
    elif not show_all:
        shown = [thread for thread in others if thread.cuda_call or thread.is_in_own_code] or others[:1]
    return [
        Paragraph(
            f"{thread.name or _label(thread).capitalize()} {_doing(thread)}",
            None,
            [("", detail) for detail in _details(thread, every, show_all)],
        )
        for thread in shown
    ]


def workers(state: HostState, show_all: bool) -> list[Paragraph]:
    return [
        Paragraph(_workers(group), None, [("", line) for line in _whole(group.stack, show_all)])
        for group in state.workers
    ]


def _workers(group: Workers) -> str:
    count = len(group.pids)
    who = f"{counted(count, 'worker')} ({numbered('pid', group.pids)}) {agreeing(count, 'is', 'are')}"
    if frame := leading(group.stack):
        return f"{who} at {with_source(frame)}"
    why = f", because {group.stack.reason}" if isinstance(group.stack, Unavailable) else ""
    return f"{who} at an unknown place{why}"


def _label(thread: QuotedThread) -> str:
    return "the main thread" if thread.is_main else f"thread {thread.id}" if thread.id else "a thread"


def _doing(thread: QuotedThread) -> str:
    frame, call, problem = leading(thread.stack), thread.cuda_call, thread.stack_problem
    # The innermost frames of a stack that is cut short say little.
    where = f"at {with_source(frame)}" if frame and (thread.is_in_own_code or not problem) else None
    where = where or (problem and f"at an unknown line, because {problem}")
    if call:
        state = f"has been in {call.name} for {duration(call.seconds)}"
    elif thread.blocked_in:
        state = f"is blocked in {thread.blocked_in}"
    else:
        return f"is {where or 'at an unknown line'}"
    return f"{state}, {where}" if where else state


def _details(thread: QuotedThread, every: Sequence[QuotedThread], show_all: bool) -> Iterator[str]:
    if owner := thread.mutex_owner:
        holder = next((each.name or _label(each) for each in every if each.id == owner), f"thread {owner}")
        yield "it holds that mutex itself" if owner == thread.id else f"{holder} holds that mutex"
    yield from _whole(thread.stack, show_all)


def _whole(stack: QuotedStack | Unavailable, show_all: bool) -> list[str]:
    return [place(frame) for frame in known(stack) or () if show_all]
