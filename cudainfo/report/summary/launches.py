"""Words the summary of a record that has no dump."""

from __future__ import annotations

from collections.abc import Iterator

from cudainfo.model import Unavailable, known
from cudainfo.model.summary.host import Origin
from cudainfo.model.summary.launches import Launches, RecordSummary
from cudainfo.report.sections import Paragraph, ReportSection
from cudainfo.report.summary import failures, host_threads, overruns, running_tests
from cudainfo.report.summary.causes import argument_text
from cudainfo.report.summary.host_text import launch_clause
from cudainfo.support.phrases import agreeing, counted, spell, utc

MOST_SHOWN = 4
_MOST_ARGUMENTS = 12


def as_sections(report: RecordSummary, most: int | None = MOST_SHOWN) -> list[ReportSection]:
    """`most` is None for all."""
    launches = report.launches
    shown = [_paragraph(launch, most is None) for launch in launches[:most]]
    if rest := sum(launch.in_flight for launch in launches[len(shown) :]):
        shown.append(Paragraph(f"and {rest:,} more; `cudainfo summary {report.record} --all` shows them"))
    found = overruns.as_section(report.overruns), *failures.as_sections(report.failures, most is None)
    failed = [section for section in found if section.paragraphs]
    if failed and most is not None and not report.dump_began and not _has_stacks(report):
        # The failure explains the end, and what was in flight then would only distract.
        closing = f"That was {_who(report)}. `cudainfo summary {report.record} --all` shows more."
        return [*failed, ReportSection(None, [Paragraph(closing)])]
    sections = [
        *failed,
        ReportSection(None, list(map(Paragraph, _overview(report)))),
        ReportSection("In flight, latest first", shown),
        *host_threads.as_sections(report.host, most is None),
    ]
    return [section for section in sections if section.paragraphs]


def _has_stacks(report: RecordSummary) -> bool:
    return any(thread.stack for thread in known(report.host.threads) or ())


def _who(report: RecordSummary) -> str:
    return report.process.label if report.process else f"pid {report.pid}"


def _overview(report: RecordSummary) -> Iterator[str]:
    who = _who(report)
    count = sum(launch.in_flight for launch in report.launches)
    if count:
        launches = f"{'at least ' if report.has_older else ''}{counted(count, 'launch', 'launches')}"
        yield (
            f"The record of {who} has {launches} in flight: no synchronisation has followed "
            f"{agreeing(count, 'it', 'them')}. Only a dump tells what has run, or faulted."
        )
    elif report.last_launch:
        yield f"The record of {who} has no launch in flight. The last was at {utc(int(report.last_launch))}."
    else:
        yield f"The record of {who} has no launch."
    if report.dump_began:
        when = utc(int(report.dump_began))
        yield (
            f"Its driver began a dump at {when}. Unless one was asked for, a kernel faulted. The process may have "
            "been ended too soon. Driver 580 also often writes none when many warps fail an assert; run it again."
        )


def _paragraph(launch: Launches, show_all: bool) -> Paragraph:
    name = launch.kernel or "An unnamed kernel"
    if launch.is_graph:
        name = f"{name}, in a graph" if launch.kernel else "A graph"
    facts = list(running_tests.facts(launch.test))
    if launch.in_flight > 1:
        facts.append(("Count", f"{launch.in_flight:,} from here; this is the latest"))
    if launch.grid and launch.block:
        shared = f", with {counted(size, 'byte')} of dynamic shared memory" if (size := launch.shared_memory) else ""
        facts.append(("Grid", f"{spell(launch.grid)} blocks of {spell(launch.block)} threads{shared}"))
    if texts := list(map(argument_text, known(launch.arguments) or ())):
        if not show_all and len(texts) > _MOST_ARGUMENTS:
            texts[_MOST_ARGUMENTS - 1 :] = [f"and {len(texts) - _MOST_ARGUMENTS + 1} more"]
        facts.append(("Arguments", "; ".join(texts)))
    unknown = {"Launched": launch.launched_from, "Arguments": launch.arguments}
    facts += [
        (label, f"unknown, because {why.reason}") for label, why in unknown.items() if isinstance(why, Unavailable)
    ]
    return Paragraph(name + launch_clause(Origin(launch.launched_from)), None, facts)
