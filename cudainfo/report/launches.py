"""The report on a record that has no dump, as JSON and as text."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypedDict

from cudainfo.analysis.recorded import Recorded
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.names import short_name
from cudainfo.diagnosis.host_threads import read_threads
from cudainfo.diagnosis.in_flight import Launches, launches_in_flight
from cudainfo.diagnosis.notes import Process, read_note, whose
from cudainfo.diagnosis.summary.host_schema import HostFrameJson, HostThreadJson
from cudainfo.diagnosis.summary.schema import FORMAT, ArgumentJson
from cudainfo.model import Unavailable, known
from cudainfo.model.recorded import SECOND, Action
from cudainfo.recorder.finding import SUFFIX
from cudainfo.report.sections import Paragraph, ReportSection
from cudainfo.report.summary.fault_document import argument_json
from cudainfo.report.summary.host_document import stack_json, threads_json
from cudainfo.report.summary.host_text import launch_clause, leading, with_source
from cudainfo.support.phrases import agreeing, counted, spell, utc

MOST_SHOWN = 4
_MOST_ARGUMENTS = 12


class LaunchJson(TypedDict):
    kernel: str | None
    is_graph: bool
    count: int
    grid: list[int] | None
    block: list[int] | None
    shared_memory: int | None
    stream: int
    arguments: list[ArgumentJson] | None
    launched_from: list[HostFrameJson] | None
    unavailable: dict[str, str]


class LaunchReport(TypedDict):
    kind: str
    format: int
    record: str
    process: Process | None
    pid: int
    last_launch: float | None
    dump_began: float | None
    has_older: bool
    """Whether launches that the record no longer holds may be in flight too."""
    launches: list[LaunchJson]
    host_threads: list[HostThreadJson] | None


def launches_json(gpu: Snapshot, recorded: Recorded) -> LaunchReport:
    record, queues = recorded.record, recorded.queues
    stem = record.path.removesuffix(SUFFIX)
    return {
        "kind": "cudainfo launches",
        "format": FORMAT,
        "record": record.path,
        "process": read_note(stem),
        "pid": record.pid,
        "last_launch": queues.launches[-1].time / SECOND if queues.launches else None,
        "dump_began": record.dump_began and record.dump_began / SECOND,
        "has_older": bool(record.overwritten and queues.unfinished and queues.unfinished[0] is queues.launches[0]),
        "launches": list(map(_launch, launches_in_flight(gpu, recorded))),
        "host_threads": threads_json(read_threads(stem, None)),
    }


def _launch(launches: Launches) -> LaunchJson:
    count, call, stack, arguments = launches
    is_graph = call.action is Action.GRAPH
    reasons = {"launched_from": stack, "arguments": None if is_graph else arguments}
    return {
        "kernel": call.kernel and short_name(call.kernel),
        "is_graph": is_graph,
        "count": count,
        "grid": None if is_graph else list(call.grid_dim),
        "block": None if is_graph else list(call.block_dim),
        "shared_memory": call.passed.shared_memory if call.passed else None,
        "stream": call.stream_handle,
        "arguments": None if (found := known(arguments)) is None else list(map(argument_json, found)),
        "launched_from": stack_json(stack),
        "unavailable": {key: value.reason for key, value in reasons.items() if isinstance(value, Unavailable)},
    }


def as_sections(report: LaunchReport, most: int | None = MOST_SHOWN) -> list[ReportSection]:
    """`most` is None for all."""
    launches = report["launches"]
    shown = [_paragraph(launch, most is None) for launch in launches[:most]]
    if rest := sum(launch["count"] for launch in launches[len(shown) :]):
        shown.append(Paragraph(f"and {rest:,} more; `cudainfo summary {report['record']} --all` shows them"))
    threads = [
        Paragraph(f"{thread['name'] or 'A thread'} is at {with_source(frame)}")
        for thread in (report["host_threads"] or [])[: most and 1]
        if (frame := leading(thread["stack"]))
    ]
    sections = [
        ReportSection(None, list(map(Paragraph, _overview(report)))),
        ReportSection("In flight, latest first", shown),
        ReportSection("On the host", threads),
    ]
    return [section for section in sections if section.paragraphs]


def _overview(report: LaunchReport) -> Iterator[str]:
    who = whose(report["process"]) if report["process"] else f"pid {report['pid']}"
    count = sum(launch["count"] for launch in report["launches"])
    if count:
        launches = f"{'at least ' if report['has_older'] else ''}{counted(count, 'launch', 'launches')}"
        yield (
            f"The record of {who} has {launches} in flight: no synchronisation has followed "
            f"{agreeing(count, 'it', 'them')}. Only a dump tells what has run, or faulted."
        )
    elif report["last_launch"]:
        yield f"The record of {who} has no launch in flight. The last was at {utc(int(report['last_launch']))}."
    else:
        yield f"The record of {who} has no launch."
    if report["dump_began"]:
        when = utc(int(report["dump_began"]))
        yield f"Its driver began a dump at {when}. Unless one was asked for, a kernel faulted."


def _paragraph(launch: LaunchJson, show_all: bool) -> Paragraph:
    name = "A graph" if launch["is_graph"] else launch["kernel"] or "An unnamed kernel"
    facts = []
    if launch["count"] > 1:
        facts.append(("Count", f"{launch['count']:,} from here; this is the latest"))
    if launch["grid"] and launch["block"]:
        shared = f", with {counted(size, 'byte')} of dynamic shared memory" if (size := launch["shared_memory"]) else ""
        facts.append(("Grid", f"{spell(launch['grid'])} blocks of {spell(launch['block'])} threads{shared}"))
    if texts := [argument["text"] for argument in launch["arguments"] or ()]:
        if not show_all and len(texts) > _MOST_ARGUMENTS:
            texts[_MOST_ARGUMENTS - 1 :] = [f"and {len(texts) - _MOST_ARGUMENTS + 1} more"]
        facts.append(("Arguments", "; ".join(texts)))
    labels = {"arguments": "Arguments", "launched_from": "Launched"}
    facts += [(labels[key], f"unknown, because {reason}") for key, reason in launch["unavailable"].items()]
    return Paragraph(name + launch_clause({"launched_from": launch["launched_from"]}), None, facts)
