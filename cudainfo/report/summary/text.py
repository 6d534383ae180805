"""Words a summary, the most important thing first."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from cudainfo.model import Unavailable, known
from cudainfo.model.summary import Kernel, State, Summary
from cudainfo.model.summary.hangs import Progress, ThreadGroup
from cudainfo.model.summary.parts import RowQuery
from cudainfo.model.waits import AT_WORK, Activity
from cudainfo.report.sections import Fits, Paragraph, ReportSection, at_most, command_for
from cudainfo.report.summary import failures, fault_text, host_text, host_threads, loop_threads, overruns, polls, waits
from cudainfo.report.summary.positions import doing, in_frame
from cudainfo.report.summary.running_tests import named
from cudainfo.support.phrases import agreeing, counted, listed

_MOST_FAULTS, _MOST_BYSTANDERS, _MOST_GROUPS, _MOST_WAITS, _MOST_DEADLOCKS = 2, 2, 4, 3, 1
_MOST_RELOCKS = 2
_SCREEN_LINES = 25


def as_sections(summary: Summary, show_all: bool = False, fits: Fits = lambda _sections: True) -> list[ReportSection]:
    """Leaves out more of a crash's summary until it fits, so that its first line stays in view."""
    if summary.faults:
        for brevity in range(1 if show_all else 4):
            if fits(sections := _completed(summary, _of_crash(summary, show_all, brevity))):
                break
        return sections
    sections = _completed(summary, _of_hang(summary, show_all))
    # The details of a deadlock are its cause, and are worth a second screen.
    return sections if show_all or summary.deadlocks else _within_a_screen(sections)


def _completed(summary: Summary, sections: Iterable[ReportSection]) -> list[ReportSection]:
    def with_command(paragraph: Paragraph) -> Paragraph:
        return paragraph._replace(command=paragraph.rows and command_for(paragraph.rows, summary.dump))

    ending = _failed_earlier(summary), ReportSection(None, list(map(Paragraph, _closing(summary))))
    every = overruns.as_section(summary.overruns), *sections, *ending
    return [ReportSection(title, list(map(with_command, some))) for title, some in every if some]


def _failed_earlier(summary: Summary) -> ReportSection:
    named = {each.time for fault in summary.faults if (each := fault.cause and fault.cause.failed_allocation)}
    found = [failures.finding(each) for each in reversed(summary.failures) if each.time not in named]
    return ReportSection("Calls that failed earlier", found)


def _of_crash(summary: Summary, show_all: bool, brevity: int) -> Iterator[ReportSection]:
    faults = [
        fault_text.finding(same, show_all, brevity > 2, summary.host.has_stacks) for same in summary.kinds_of_fault
    ]
    if brevity > 1 and len(faults) > 1:
        more = [Paragraph(f"and {len(faults) - 2} more; --all shows them")] if faults[2:] else []
        faults[1:] = [Paragraph(f"Also {faults[1].text}"), *more]
    yield ReportSection(None, at_most(faults, None if show_all else _MOST_FAULTS, "kinds of fault"))
    most = None if show_all else _MOST_BYSTANDERS
    failed, bystanders = (at_most(_groups(summary, have_failed), most, "places") for have_failed in (True, False))
    if brevity and (failed or bystanders):
        yield ReportSection(None, [Paragraph("--all also shows the threads that carry no exception.")])
    else:
        yield ReportSection("Failed too, though they carry no exception", failed)
        yield ReportSection("Bystanders, which carry no exception", bystanders)


def _of_hang(summary: Summary, show_all: bool) -> Iterator[ReportSection]:
    def section(title: str, paragraphs: Iterable[Paragraph], most: int, noun: str) -> ReportSection:
        return ReportSection(title, at_most(list(paragraphs), None if show_all else most, noun))

    def in_kernel(text: str, kernel: str | None) -> str:
        return f"{text} ({kernel})" if _has_several_kernels(summary) else text

    yield ReportSection(None, list(map(Paragraph, _state(summary))))
    deadlocks = (
        _detailed(in_kernel(waits.deadlock_text(each), each.kernel), each.rows, waits.deadlock_members(each))
        for each in summary.deadlocks
    )
    yield section("Deadlock", deadlocks, _MOST_DEADLOCKS, "deadlocks")
    relocks = (
        _detailed(in_kernel(loop_threads.relock_text(each), group.kernel), each.rows, loop_threads.relock_details(each))
        for group in summary.groups
        for each in known(group.relocks) or ()
    )
    yield section("Waiting for a lock of its own", relocks, _MOST_RELOCKS, "threads")
    host, is_brief = summary.host.state, summary.state is not State.IDLE and not show_all
    blocked = *host_threads.callbacks(host, show_all), *map(host_text.stream_wait, summary.host.stream_waits)
    yield section("Streams that wait", blocked, _MOST_WAITS, "waits")
    lines = *host_text.findings(summary, show_all), *host_threads.threads(host, show_all, only_in_cuda=is_brief)
    yield section("On the host", lines, _MOST_WAITS, "lines")
    yield section("Workers", [] if is_brief else host_threads.workers(host, show_all), _MOST_WAITS, "places")
    if summary.progress and summary.progress.groups:
        stuck = (Paragraph(waits.stalled_text(each), rows=each.rows) for each in summary.progress.groups)
        yield section(_progress(summary.progress), stuck, _MOST_WAITS, "places")
    elif summary.progress:
        yield ReportSection(None, [Paragraph(_progress(summary.progress) + ".")])
    yield section("Where the threads are", _groups(summary), _MOST_GROUPS, "places")
    shown = (wait for wait in summary.waits if show_all or not wait.is_passing)
    said = (
        _detailed(in_kernel(waits.wait_text(each), each.kernel), each.rows, waits.wait_details(each)) for each in shown
    )
    yield section("Who waits for whom", said, _MOST_WAITS, "waits")
    unstarted = (list(polls.unstarted_of(kernel, summary.waits_for_all_blocks(kernel))) for kernel in summary.kernels)
    yield ReportSection("Not started", [_detailed(lines[0], None, lines[1:]) for lines in unstarted if lines])


def _has_several_kernels(summary: Summary) -> bool:
    return len({group.kernel for group in summary.groups}) > 1


def _groups(summary: Summary, have_failed: bool = False) -> list[Paragraph]:
    unmarked = (each for each in summary.groups if each.activity is not Activity.FAULTED)
    names_kernel = _has_several_kernels(summary)
    return [
        _detailed(_group(group, names_kernel), group.rows, [*polls.reads_of(group), *loop_threads.threads_of(group)])
        for group in unmarked
        if (group.activity is Activity.ASSERTED) == have_failed
    ]


def _within_a_screen(sections: list[ReportSection]) -> list[ReportSection]:
    """Leaves out the details of the last places and waits. The first of all keeps its own."""
    paragraphs = [paragraph for section in sections for paragraph in section.paragraphs]
    lines = sum(1 + bool(section.title) for section in sections) - 1
    lines += sum(1 + len(paragraph.facts) + bool(paragraph.command) for paragraph in paragraphs)
    detailed = [paragraph for paragraph in paragraphs if paragraph.facts and paragraph.command]
    shortened = {}
    while lines > _SCREEN_LINES and len(detailed) > 1:
        last = detailed.pop()
        lines -= len(last.facts)
        shortened[id(last)] = last._replace(facts=())
    if shortened:
        *earlier, (label, text) = (last := detailed[-1]).facts
        shortened[id(last)] = last._replace(facts=[*earlier, (label, f"{text} (--all has such details for the rest)")])
    return [ReportSection(title, [shortened.get(id(each), each) for each in some]) for title, some in sections]


def _detailed(text: str, rows: RowQuery | None, details: Iterable[str]) -> Paragraph:
    return Paragraph(text, None, [("", detail) for detail in details], rows)


def _group(group: ThreadGroup, names_kernel: bool) -> str:
    top = next(iter(group.stack), None)
    text = f"{counted(group.lanes, 'thread')} in {in_frame(top)}"
    if group.stack[1:]:
        text += f" (from {group.stack[-1].label})"
    elif names_kernel and group.kernel != (top and top.function):
        text += f" (kernel {group.kernel})"
    return f"{text}: {doing(group.activity, group.waiting_on)}{loop_threads.names_of(group)}"


def _state(summary: Summary) -> list[str]:
    if summary.state is State.IDLE:
        has_callback = any(thread.callback for thread in known(summary.host.threads) or ())
        guess = [] if summary.host.stream_waits or has_callback else [polls.idle(summary.queued)]
        return ["No fault. The GPU is idle: no kernel is resident.", *guess]
    tests = dict.fromkeys(named(test) for kernel in summary.kernels if (test := known(kernel.test)))
    resident = listed(list(map(_kernel, summary.kernels)) or ["unknown grids"])
    return [f"No fault. Resident: {resident}.", *(f"Test: {test}" for test in tests)]


def _kernel(kernel: Kernel) -> str:
    blocks = counted(kernel.blocks, "block")
    if kernel.blocks != kernel.launched_blocks:
        blocks = f"{kernel.blocks:,} of {counted(kernel.launched_blocks, 'block')}"
    exited = f", {kernel.exited_warps:,} more have exited" if kernel.exited_warps else ""
    return f"{kernel.name or 'an unknown kernel'} ({blocks}, {counted(kernel.warps, 'warp')}{exited})"


def _progress(progress: Progress) -> str:
    parts = [
        f"{count:,} {text}"
        for count, text in (
            (progress.moved, "moved"),
            (progress.finished, "finished"),
            (progress.started, "started"),
            (progress.undecided, "kept their place with other values in their registers"),
        )
        if count
    ]
    span = "Between the two" if progress.seconds is None else f"In {progress.seconds:g} s"
    if progress.still and not parts:
        return f"{span}, no warp made progress"
    return f"{span}, {counted(progress.still, 'warp')} made no progress" + "".join(f"; {part}" for part in parts)


def _closing(summary: Summary) -> Iterator[str]:
    yield from summary.notes
    if summary.state is State.RUNNING:
        lines, waits_on = [group.line for group in summary.groups], [group.waiting_on for group in summary.groups]
        for subject, values in (("Lines are", lines), ("Some waits are", waits_on)):
            if why := next((value for value in values if isinstance(value, Unavailable)), None):
                yield f"{subject} unknown, because {why.reason}."
        yield from _what_it_proves(summary)
    origin = [summary.process.label] if summary.process else []
    yield f"Signature {summary.signature} ({', '.join([*origin, *summary.devices]) or 'no GPU'})"


def _what_it_proves(summary: Summary) -> Iterator[str]:
    activities = {group.activity for group in summary.groups}
    if summary.progress and summary.progress.seconds == 0:
        yield "Both dumps were taken in the same second, which proves nothing; take them further apart."
    if summary.deadlocks:
        yield "This one snapshot proves the deadlock: nothing that runs or is in flight can end it."
    elif not summary.progress and Activity.BREAKPOINT not in activities:
        seen = "What some threads do is unknown" if Activity.UNKNOWN in activities else "Every thread waits or polls"
        if busy := sum(group.lanes for group in summary.groups if group.activity in AT_WORK):
            seen = f"{counted(busy, 'thread')} {agreeing(busy, 'is', 'are')} at work"
        how = "`cudainfo summary EARLIER LATER`" if summary.dump else "--sample SECONDS, or as dumps"
        yield f"{seen}. One snapshot cannot prove a hang; compare two with {how}."
