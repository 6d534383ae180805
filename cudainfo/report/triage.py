"""Words a triage."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from datetime import datetime, timezone

from cudainfo.diagnosis.summary.signatures import agreeing, numbered, ranges
from cudainfo.diagnosis.triage.comparison import Crowd, Triage
from cudainfo.report.sections import Paragraph, ReportSection, at_most
from cudainfo.support.phrases import counted, listed

_MOST_GROUPS, _MOST_LINES, _MOST_UNREADABLE = 4, 3, 5


def tell(triage: Triage, show_all: bool = False) -> list[ReportSection]:
    def few(findings: list[Paragraph], count: int, noun: str) -> list[Paragraph]:
        return at_most(findings, None if show_all else count, noun)

    def findings(crowds: list[Crowd]) -> list[Paragraph]:
        return few([_finding(crowd, show_all) for crowd in crowds], _MOST_GROUPS, "groups")

    crowds = triage["groups"]
    faults = [crowd for crowd in crowds if crowd["state"] == "fault"]
    odd = [crowd for crowd in crowds if crowd["state"] != "fault" and crowd["is_outlier"]]
    rest = [crowd for crowd in reversed(crowds) if crowd["state"] != "fault" and not crowd["is_outlier"]]
    unreadable = [Paragraph(failure["reason"]) for failure in triage["unreadable"]]
    sections = [
        ReportSection(None, [*map(Paragraph, (_overview(triage), *_repeats(triage, show_all)))]),
        ReportSection("Faults, earliest first", findings(faults)),
        ReportSection("Odd ones out", findings(odd)),
        ReportSection("Left no dump", list(map(Paragraph, _missing(triage, show_all)))),
        ReportSection("The rest" if faults or odd else "States", findings(rest)),
        ReportSection("Unreadable", few(unreadable, _MOST_UNREADABLE, "files")),
    ]
    return [section for section in sections if section.paragraphs]


def _overview(triage: Triage) -> str:
    crowds = triage["groups"]
    count = sum(len(crowd["dumps"]) for crowd in crowds)
    text = f"{count:,} {agreeing(count, 'process', 'processes')}"
    if count:
        text += " in the same state" if len(crowds) == 1 < count else f" in {counted(len(crowds), 'state')}"
    if len(crowds) > 1 and not triage["outliers"]:
        text += ", none of them common enough to call another odd"
    if triage["unreadable"]:
        text += f"; {counted(len(triage['unreadable']), 'file')} cannot be read"
    if triage["superseded"]:
        text += f"; {counted(len(triage['superseded']), 'other file')} of the same processes left out"
    return text + "."


def _repeats(triage: Triage, show_all: bool) -> Iterator[str]:
    if ranks := triage["repeated_ranks"]:
        yield (
            f"Several processes have {_ranks(ranks, show_all)}. If these are the dumps of several runs, "
            "the comparison means little; give each run a folder of its own."
        )


def _finding(crowd: Crowd, show_all: bool) -> Paragraph:
    lines = (crowd["differences"] if crowd["is_outlier"] else []) or crowd["description"] or ["no readable warp"]
    if len(lines) > _MOST_LINES + 1 and not show_all:
        lines = [*lines[:_MOST_LINES], f"and {len(lines) - _MOST_LINES} more"]
    if crowd["state"] == "fault" and crowd["time"]:
        moment = datetime.fromtimestamp(crowd["time"] % (1 << 32), timezone.utc).strftime("%Y-%m-%d %H:%M:%S UTC")
        lines = [
            *lines,
            f"first in {crowd['names'][0]}, dumped at {moment}" if crowd["names"][1:] else f"dumped at {moment}",
        ]
    elif crowd["state"] == "idle" and crowd["is_outlier"]:
        lines = [*lines, "the others may be waiting for it; look at what its host code does"]
    path = crowd["dumps"][0]
    command = None if crowd["state"] == "idle" else f"cudainfo summary {shlex.quote(_file_of(path))}"
    return Paragraph(f"{_names(crowd, show_all)}: {lines[0]}", command, [("", line) for line in lines[1:]])


def _file_of(path: str) -> str:
    file, mark, number = path.rpartition("#")
    return file if mark and number.isdecimal() else path


def _names(crowd: Crowd, show_all: bool) -> str:
    names, ranks = crowd["names"], [rank for rank in crowd["ranks"] if rank is not None]
    if len(names) <= 4:
        return listed(names)
    if len(set(ranks)) == len(names):
        return _ranks(ranks, show_all) + f" ({len(names):,})"
    return ", ".join(names) if show_all else listed(names)


def _ranks(ranks: list[int], show_all: bool) -> str:
    if not show_all:
        return numbered("rank", ranks)
    return f"{agreeing(len(ranks), 'rank', 'ranks')} {', '.join(ranges(ranks))}"


def _missing(triage: Triage, show_all: bool) -> Iterator[str]:
    if ranks := triage["missing_ranks"]:
        nameless = [
            name
            for crowd in triage["groups"]
            for name, rank in zip(crowd["names"], crowd["ranks"], strict=True)
            if rank is None
        ]
        text = _ranks(ranks, show_all)
        yield text + (f", unless it is among those of unknown rank: {listed(nameless)}" if nameless else "")
