"""Words a summary, the most important thing first."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from cudainfo.diagnosis.notes import whose
from cudainfo.diagnosis.summary.schema import GroupJson, KernelJson, ProgressJson, Summary
from cudainfo.model.waits import AT_WORK, BY_LABEL, WaitKind
from cudainfo.report.sections import Fits, Paragraph, ReportSection, at_most
from cudainfo.report.summary import fault_text, host_text, polls
from cudainfo.support.phrases import agreeing, counted, listed

_MOST_FAULTS, _MOST_BYSTANDERS, _MOST_GROUPS, _MOST_WAITS, _MOST_DEADLOCKS = 2, 2, 4, 3, 1
_SCREEN_LINES = 25
AT_WORK_TOKENS = [activity.value for activity in AT_WORK]
_DOING = {
    "faulted": "stopped by a fault",
    "breakpoint": "at a breakpoint",
    "polling": "polling in a loop",
    "looping": "in a loop",
    "running": "running",
    "unknown": "in code that cannot be decoded",
}
_PREPOSITIONS: dict[WaitKind | None, str] = {
    WaitKind.WARP: "on their",
    WaitKind.REGISTERS: "for",
    WaitKind.TENSOR_MEMORY: "for",
    WaitKind.EARLIER_GRID: "for an",
}


def as_sections(summary: Summary, show_all: bool = False, fits: Fits = lambda _sections: True) -> list[ReportSection]:
    """Leaves out more of a crash's summary until it fits, so that its first line stays in view."""
    levels = range(1 if show_all or not summary["faults"] else 4)
    tries = [_sections(summary, show_all, brevity) for brevity in levels]
    return next(filter(fits, tries), tries[-1])


def _sections(summary: Summary, show_all: bool, brevity: int) -> list[ReportSection]:
    def few(findings: list[Paragraph], count: int, noun: str) -> list[Paragraph]:
        return at_most(findings, None if show_all else count, noun)

    def in_kernel(text: str, kernel: str | None) -> str:
        return f"{text} ({kernel})" if len(kernels) > 1 else text

    kernels = {group["kernel"] for group in summary["groups"]}
    groups = [
        _detailed(_group(group, len(kernels) > 1), group["command"], polls.reads_of(group))
        for group in summary["groups"]
        if group["activity"] != "faulted"
    ]
    sections = []
    if summary["faults"]:
        has_stacks = summary.get("has_stacks", False)
        faults = [
            fault_text.finding(same, show_all, brevity > 2, has_stacks)
            for same in fault_text.kinds_of(summary["faults"])
        ]
        if brevity > 1 and len(faults) > 1:
            faults[1:] = [
                Paragraph(f"Also {faults[1].text}"),
                *([Paragraph(f"and {len(faults) - 2} more; --all shows them")] if faults[2:] else []),
            ]
        sections.append(ReportSection(None, few(faults, _MOST_FAULTS, "kinds of fault")))
        bystanders = few(groups, _MOST_BYSTANDERS, "places")
        if brevity and groups:
            sections.append(ReportSection(None, [Paragraph("--all also shows the threads that carry no exception.")]))
        else:
            sections.append(ReportSection("Bystanders, which carry no exception", bystanders))
    else:
        waits = [
            _detailed(in_kernel(wait["text"], wait["kernel"]), wait["command"], wait.get("details", ()))
            for wait in summary["waits"]
            if show_all or not wait["is_passing"]
        ]
        deadlocks = [
            _detailed(in_kernel(deadlock["text"], deadlock["kernel"]), deadlock["command"], deadlock["held"])
            for deadlock in summary.get("deadlocks", ())
        ]
        unstarted = (list(polls.unstarted_of(kernel, summary["groups"])) for kernel in summary["kernels"])
        sections.append(ReportSection(None, list(map(Paragraph, _state(summary)))))
        sections.append(ReportSection("Deadlock", few(deadlocks, _MOST_DEADLOCKS, "deadlocks")))
        held = list(map(host_text.stream_wait, summary.get("stream_waits", ())))
        sections.append(ReportSection("Streams that wait", few(held, _MOST_WAITS, "waits")))
        sections.append(ReportSection("On the host", few(host_text.findings(summary, show_all), _MOST_WAITS, "lines")))
        if summary["progress"]:
            stuck = [Paragraph(group["text"], group["command"]) for group in summary["progress"]["groups"]]
            sections.append(ReportSection(_progress(summary["progress"]), few(stuck, _MOST_WAITS, "places")))
            if not stuck:
                sections[-1] = ReportSection(None, [Paragraph(_progress(summary["progress"]) + ".")])
        sections.append(ReportSection("Where the threads are", few(groups, _MOST_GROUPS, "places")))
        sections.append(ReportSection("Who waits for whom", few(waits, _MOST_WAITS, "waits")))
        sections.append(
            ReportSection("Not started", [_detailed(said[0], None, said[1:]) for said in unstarted if said])
        )
    sections.append(ReportSection(None, list(map(Paragraph, _closing(summary)))))
    sections = [section for section in sections if section.paragraphs]
    # The details of a deadlock are its cause, and are worth a second screen.
    return sections if show_all or summary["faults"] or summary.get("deadlocks") else _within_a_screen(sections)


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


def _detailed(text: str, command: str | None, details: Iterable[str]) -> Paragraph:
    return Paragraph(text, command, [("", detail) for detail in details])


def where(function: str | None, location: str | None, line: int | None) -> str:
    """As in "wait_for_data, ranks.cu:6"."""
    if location is None:
        return "code of the driver's or of an unreadable module"
    return location if line is None else f"{function}, {location}"


def doing(activity: str, waiting_on: str | None) -> str:
    if not waiting_on:
        return _DOING.get(activity, activity)
    kind = BY_LABEL[waiting_on].barrier.kind if waiting_on in BY_LABEL else None
    return f"waiting {_PREPOSITIONS.get(kind, 'on')} {waiting_on}"


def _group(group: GroupJson, name_kernel: bool) -> str:
    text = f"{counted(group['lanes'], 'thread')} in {where(group['function'], group['location'], group['line'])}"
    if group["callers"]:
        text += f" (from {group['callers'][-1]})"
    elif name_kernel and group["kernel"] != group["function"]:
        text += f" (kernel {group['kernel']})"
    return f"{text}: {doing(group['activity'], group['waiting_on'])}"


def _state(summary: Summary) -> list[str]:
    if summary["state"] == "idle":
        guess = [] if summary.get("stream_waits") else [polls.idle(summary.get("queued"))]
        return ["No fault. The GPU is idle: no kernel is resident.", *guess]
    return [f"No fault. Resident: {listed(list(map(_kernel, summary['kernels'])) or ['unknown grids'])}."]


def _kernel(kernel: KernelJson) -> str:
    blocks = counted(kernel["blocks"], "block")
    if kernel["blocks"] != kernel["launched_blocks"]:
        blocks = f"{kernel['blocks']:,} of {counted(kernel['launched_blocks'], 'block')}"
    exited = f", {kernel['exited_warps']:,} more have exited" if kernel["exited_warps"] else ""
    return f"{kernel['name'] or 'an unknown kernel'} ({blocks}, {counted(kernel['warps'], 'warp')}{exited})"


def _progress(progress: ProgressJson) -> str:
    parts = [
        f"{count:,} {text}"
        for count, text in (
            (progress["moved"], "moved"),
            (progress["finished"], "finished"),
            (progress["started"], "started"),
            (progress["undecided"], "kept their place with other values in their registers"),
        )
        if count
    ]
    span = "Between the two" if progress["seconds"] is None else f"In {progress['seconds']:g} s"
    if progress["still"] and not parts:
        return f"{span}, no warp made progress"
    return f"{span}, {counted(progress['still'], 'warp')} made no progress" + "".join(f"; {part}" for part in parts)


def _closing(summary: Summary) -> Iterator[str]:
    yield from summary["notes"]
    groups = summary["groups"]
    if summary["state"] == "running":
        for key, subject in (("line", "Lines are"), ("waiting_on", "Some waits are")):
            if reason := next((group["unavailable"][key] for group in groups if key in group["unavailable"]), None):
                yield f"{subject} unknown, because {reason}."
        is_stopped = any(group["activity"] == "breakpoint" for group in groups)
        if summary["progress"] and summary["progress"]["seconds"] == 0:
            yield "Both dumps were taken in the same second, which proves nothing; take them further apart."
        if summary.get("deadlocks"):
            yield "This one snapshot proves the deadlock: nothing that runs or is in flight can end it."
        elif not summary["progress"] and not is_stopped:
            busy = sum(group["lanes"] for group in groups if group["activity"] in AT_WORK_TOKENS)
            seen = f"{counted(busy, 'thread')} {agreeing(busy, 'is', 'are')} at work"
            if not busy:
                has_unknown = any(group["activity"] == "unknown" for group in groups)
                seen = "What some threads do is unknown" if has_unknown else "Every thread waits or polls"
            how = "`cudainfo summary EARLIER LATER`" if summary["dump"] else "--sample SECONDS, or as dumps"
            yield f"{seen}. One snapshot cannot prove a hang; compare two with {how}."
    origin = [whose(summary["process"])] if summary["process"] else []
    yield f"Signature {summary['signature']} ({', '.join([*origin, *summary['devices']]) or 'no GPU'})"
