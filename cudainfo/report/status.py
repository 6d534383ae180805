"""Words a job's status: the findings on its ranks, and what each process's streams and threads are doing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from cudainfo.model import Unavailable, known
from cudainfo.model.progress import Stage, WorkKind
from cudainfo.model.status import JobStatus, LateRank, ProcessStatus, Stream
from cudainfo.model.triage import Stall
from cudainfo.pages.status import work_name
from cudainfo.report.sections import Paragraph, ReportSection, at_most
from cudainfo.report.summary import host_threads
from cudainfo.report.summary.host_text import amount, stream_name, with_source
from cudainfo.report.triage import stalls
from cudainfo.support.codec import encode
from cudainfo.support.phrases import counted, duration

KIND, FORMAT = "cudainfo status", 1
_MOST_PROCESSES, _MOST_FINDINGS = 2, 5


def as_json(status: JobStatus, shown: Sequence[ProcessStatus], trigger: str | None) -> dict[str, Any]:
    def finished(record: object, keys: dict[str, Any]) -> dict[str, Any]:
        if isinstance(record, Stall | LateRank):
            keys["text"] = stalls.sentences(record) if isinstance(record, Stall) else [_late(record)]
        return keys

    return {"kind": KIND, "format": FORMAT, "trigger": trigger, **encode(status._replace(processes=shown), finished)}


def findings(status: JobStatus, show_all: bool) -> list[ReportSection]:
    most = None if show_all else _MOST_FINDINGS
    waits = [stalls.sentences(stall) for stall in status.collectives]
    parts = (
        ("Collectives", [Paragraph(first, None, [("", line) for line in rest]) for first, *rest in waits], "findings"),
        ("Late ranks", [Paragraph(_late(each)) for each in status.late_ranks], "ranks"),
        ("Not read", [Paragraph(each.reason) for each in status.unreadable], "problems"),
    )
    return [ReportSection(title, at_most(some, most, noun)) for title, some, noun in parts if some]


def _late(late: LateRank) -> str:
    process = late.process
    who = f"Process {process.pid} on {process.host}" if process.rank is None else f"Rank {process.rank}"
    return (
        f"{who} keeps arriving last: of the latest {late.uneven:,} collectives in which a rank was late, "
        f"the others waited for it in {late.late:,}, for about {round(late.seconds * 1000, -1):,.0f} ms each."
    )


def details(status: JobStatus, shown: Sequence[ProcessStatus], show_all: bool) -> list[ReportSection]:
    """Of a few processes, all. Of many, those that a finding names, or else the one whose work is oldest."""
    if not show_all and len(shown) > _MOST_PROCESSES:
        named = {rank for stall in status.collectives for rank in stall.ranks if rank is not None}
        busy = [each for each in shown if _longest(each) >= 1 and not status.collectives]
        notable = [each for each in shown if each.process.rank in named] or sorted(busy, key=_longest)[-1:]
        shown = notable[:_MOST_PROCESSES]
    return [
        ReportSection(each.process.label[0].upper() + each.process.label[1:], list(_about(each, show_all)))
        for each in shown
    ]


def _longest(status: ProcessStatus) -> float:
    return max((stream.seconds for stream in known(status.streams) or ()), default=0)


def _about(status: ProcessStatus, show_all: bool) -> Iterator[Paragraph]:
    if isinstance(status.streams, Unavailable):
        yield Paragraph(f"What its GPU runs is unknown, because {status.streams.reason}.")
    else:
        yield from at_most(list(map(_stream, status.streams)), None if show_all else _MOST_FINDINGS, "streams")
    if status.more_streams:
        yield Paragraph(f"{counted(status.more_streams, 'more stream')} with later work")
    if launch := known(status.last_launch):
        what = "a graph" if launch.is_graph else launch.kernel or "a kernel"
        origin = f", from {with_source(launch.launched_from)}" if launch.launched_from else ""
        yield Paragraph(f"It last launched {what}, {duration(launch.seconds_ago)} ago{origin}")
    elif status.last_launch is None:
        yield Paragraph("It has launched nothing")
    if last := status.last_collective:
        origin = f", from {with_source(last.call.called_from)}" if last.call.called_from else ""
        call = f"{last.call.operation} {last.sequence} ({amount(last.call)})"
        yield Paragraph(f"It last called {call}, {duration(last.seconds_ago)} ago{origin}")
    for section in host_threads.as_sections(status.host, show_all):
        yield from section.paragraphs


def _stream(stream: Stream) -> Paragraph:
    name, time = work_name(stream), duration(stream.seconds)
    match stream.stage:
        case Stage.RUNNING:
            doing = f"has been running for {time}"
        case Stage.AFTER_OTHER_WORK:
            doing = "is running, or waits for earlier work in another stream"
        case Stage.HELD_BY_HOST:
            doing = f"has held up its stream for {time}"
        case Stage.AFTER_HELD_WORK:
            doing = "is running, or waits for a stream that is held up"
        case Stage.BEING_LAUNCHED:
            doing = f"has been in its launch call for {time}"
    verb = "launched" if stream.kind in (WorkKind.KERNEL, WorkKind.GRAPH) else "queued"
    origin = f", {verb} from {with_source(stream.launched_from)}" if stream.launched_from else ""
    behind = f", with {stream.unfinished - 1:,} more behind it" if stream.unfinished > 1 else ""
    subject = name if stream.kernel else name.capitalize()
    return Paragraph(f"{subject} {doing}{origin}", None, [("", f"in {stream_name(stream.stream)}{behind}")])
