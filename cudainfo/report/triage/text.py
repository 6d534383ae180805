"""Words a triage."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from cudainfo.diagnosis.triage.archives import IN_ARCHIVE, STANDARD_INPUT
from cudainfo.model.summary import State
from cudainfo.model.triage import Cohort, Triage
from cudainfo.report.sections import Paragraph, ReportSection, at_most
from cudainfo.report.summary import host_threads
from cudainfo.report.triage.cohorts import state_lines
from cudainfo.report.triage.stalls import sentences
from cudainfo.support.phrases import agreeing, counted, listed, numbered, ranges, utc

_MOST_GROUPS, _MOST_LINES, _MOST_UNREADABLE, _MOST_STALLS = 4, 3, 5, 3


def as_sections(triage: Triage, show_all: bool = False) -> list[ReportSection]:
    def few(findings: list[Paragraph], count: int, noun: str) -> list[Paragraph]:
        return at_most(findings, None if show_all else count, noun)

    def findings(cohorts: list[Cohort]) -> list[Paragraph]:
        return few(
            [_paragraph(cohort, show_all, bool(triage.collectives)) for cohort in cohorts], _MOST_GROUPS, "groups"
        )

    cohorts = triage.groups
    faults = [cohort for cohort in cohorts if cohort.state is State.FAULT]
    odd = [cohort for cohort in cohorts if cohort.state is not State.FAULT and cohort.is_outlier]
    rest = [cohort for cohort in reversed(cohorts) if cohort.state is not State.FAULT and not cohort.is_outlier]
    unreadable = [Paragraph(failure.reason) for failure in triage.unreadable]
    stalls = [list(map(Paragraph, sentences(stall))) for stall in triage.collectives]
    few_stalls = stalls if show_all or len(stalls) <= _MOST_STALLS else stalls[:_MOST_STALLS]
    if few_stalls is not stalls:
        few_stalls.append([Paragraph(f"and {len(stalls) - _MOST_STALLS:,} more; --all shows them")])
    sections = [
        ReportSection(None, [*map(Paragraph, (_overview(triage), *_repeats(triage, show_all)))]),
        ReportSection("Collectives", [line for stall in few_stalls for line in stall]),
        ReportSection("Faults, earliest first", findings(faults)),
        ReportSection("Odd ones out", findings(odd)),
        ReportSection("Left no dump", list(map(Paragraph, _missing(triage, show_all)))),
        ReportSection("The rest" if faults or odd else "States", findings(rest)),
        ReportSection("On the hosts", few(_hosts(cohorts), _MOST_GROUPS, "groups")),
        ReportSection("Unreadable", few(unreadable, _MOST_UNREADABLE, "files")),
    ]
    return [section for section in sections if section.paragraphs]


def _overview(triage: Triage) -> str:
    cohorts = triage.groups
    count = sum(len(cohort.dumps) for cohort in cohorts)
    text = f"{count:,} {agreeing(count, 'process', 'processes')}"
    if not count and triage.collectives:
        text = "There is no dump to read, but the records show the ranks' calls to NCCL"
    elif not count and not triage.unreadable:
        text = "There is no dump to read, and the records of calls to NCCL show no rank that others waited for"
    if count:
        text += " in the same state" if len(cohorts) == 1 < count else f" in {counted(len(cohorts), 'state')}"
    if len(cohorts) > 1 and not triage.outliers and not triage.collectives:
        text += ", none of them common enough to call another odd"
    if triage.unreadable:
        text += f"; {counted(len(triage.unreadable), 'file')} cannot be read"
    if triage.superseded:
        text += f"; {counted(len(triage.superseded), 'other file')} of the same processes left out"
    return text + "."


def _repeats(triage: Triage, show_all: bool) -> Iterator[str]:
    if ranks := triage.repeated_ranks:
        yield (
            f"Several processes have {_ranks(ranks, show_all)}. If these are the dumps of several runs, "
            "the comparison means little; give each run a folder of its own."
        )


def _paragraph(cohort: Cohort, show_all: bool, is_explained: bool) -> Paragraph:
    lines = state_lines(cohort)
    if len(lines) > _MOST_LINES + 1 and not show_all:
        lines = [*lines[:_MOST_LINES], f"and {len(lines) - _MOST_LINES} more"]
    if cohort.state is State.FAULT and cohort.time:
        moment = utc(cohort.time)
        lines = [
            *lines,
            f"first in {cohort.names[0]}, dumped at {moment}" if cohort.names[1:] else f"dumped at {moment}",
        ]
    elif cohort.state is State.IDLE and cohort.is_outlier and not is_explained:
        lines = [*lines, "the others may be waiting for it; look at what its host code does"]
    command = None if cohort.state is State.IDLE else _command(_file_of(cohort.dumps[0]))
    return Paragraph(f"{_names(cohort, show_all)}: {lines[0]}", command, [("", line) for line in lines[1:]])


def _hosts(cohorts: Sequence[Cohort]) -> list[Paragraph]:
    found = []
    for names, first in (group for cohort in cohorts for group in cohort.hosts):
        said = (each for section in host_threads.as_sections(first) for each in section.paragraphs)
        lines = [line for each in said for line in (("", each.text), *each.facts)]
        found.append(Paragraph(f"{listed(names)}, as in {names[0]}" if names[1:] else names[0], None, lines))
    return found


def _command(path: str) -> str | None:
    archive, _, member = path.partition(IN_ARCHIVE)
    if archive == STANDARD_INPUT or Path(re.sub(r"#\d+$", "", archive)).is_fifo():
        return None
    if member and os.path.isfile(os.path.expanduser(archive)):
        *archives, member = map(shlex.quote, path.split(IN_ARCHIVE))
        return "".join(f"tar xf {each} && " for each in archives) + f"cudainfo summary {member}"
    return f"cudainfo summary {shlex.quote(path)}"


def _file_of(path: str) -> str:
    file, mark, number = path.rpartition("#")
    return file if mark and number.isdecimal() else path


def _names(cohort: Cohort, show_all: bool) -> str:
    names, ranks = cohort.names, [rank for rank in cohort.ranks if rank is not None]
    if len(names) <= 4:
        return listed(names)
    if len(set(ranks)) == len(names):
        return _ranks(ranks, show_all) + f" ({len(names):,})"
    return ", ".join(names) if show_all else listed(names)


def _ranks(ranks: Sequence[int], show_all: bool) -> str:
    if not show_all:
        return numbered("rank", ranks)
    return f"{agreeing(len(ranks), 'rank', 'ranks')} {', '.join(ranges(ranks))}"


def _missing(triage: Triage, show_all: bool) -> Iterator[str]:
    # With records alone, the first line has said so.
    if (ranks := triage.missing_ranks) and (triage.groups or triage.unreadable):
        nameless = [
            name
            for cohort in triage.groups
            for name, rank in zip(cohort.names, cohort.ranks, strict=True)
            if rank is None
        ]
        text = _ranks(ranks, show_all)
        yield text + (f", unless it is among those of unknown rank: {listed(nameless)}" if nameless else "")
