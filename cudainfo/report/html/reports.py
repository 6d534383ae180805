"""Puts together the pages of a summary and of a triage."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.diagnosis.triage.ranks import with_rank
from cudainfo.errors import CudainfoError, Unavailable
from cudainfo.model.summary import State, Summary
from cudainfo.model.triage import Cohort, Triage
from cudainfo.report.html import findings
from cudainfo.report.html.arguments import arguments
from cudainfo.report.html.code import code
from cudainfo.report.html.document import document, escaped, folded, note
from cudainfo.report.html.gpu_map import gpu_map
from cudainfo.report.html.ranks import rank_grid, state_of
from cudainfo.report.summary import text as summary_text
from cudainfo.report.triage import text as triage_text
from cudainfo.support.phrases import counted, utc

_MOST_EXAMPLES = 4
_LACKS = (
    "This page was made from a saved summary, which has no source, listing of instructions, table of arguments or map "
    "of the GPU. `cudainfo summary DUMP --format html` adds them, where the dump is."
)


class Subject(NamedTuple):
    summary: Summary
    gpu: Snapshot | None
    """None for a saved summary."""


def summary_page(subjects: Sequence[Subject], show_all: bool) -> str:
    """There are several in the joined JSON of several processes."""
    title = summary_text.as_sections(subjects[0].summary)[0].paragraphs[0].text
    return "".join(document(title, (_article(subject, show_all, True) for subject in subjects)))


def triage_page(triage: Triage, show_all: bool, read: Callable[[str], Subject | Unavailable]) -> str:
    """`read` takes one of the triage's paths. The most notable states are each shown by one process."""
    overview, *rest = sections = triage_text.as_sections(triage, show_all)
    parts = [
        '<article><p class="about">cudainfo triage</p>',
        findings.as_html([overview], has_headline=True),
        rank_grid(triage),
        findings.as_html(rest),
        findings.in_full(sections, triage_text.as_sections(triage, show_all=True)),
    ]
    examples = list(_examples(triage))
    if examples:
        parts.append("<h2>One process of each state</h2>\n")
    for at, (cohort, member) in enumerate(examples[:_MOST_EXAMPLES]):
        subject = read(cohort.dumps[member])
        if isinstance(subject, Unavailable):
            body = note(f"It is not shown: {subject.reason}.")
        else:
            body = _article(subject._replace(summary=with_rank(subject.summary, cohort.ranks[member])))
        parts.append(folded(f"{cohort.names[member]}: {state_of(cohort)}", body, is_open=not at))
    if others := examples[_MOST_EXAMPLES:]:
        parts.append(note(f"Left out: {counted(len(others), 'more state')}."))
    return "".join(document(overview.paragraphs[0].text, [*parts, "</article>\n"]))


def _examples(triage: Triage) -> Iterator[tuple[Cohort, int]]:
    """Each cohort with a member: faults, blamed ranks and odd ones first. The largest is always shown, to compare."""
    blamed, cohorts = triage.blamed_ranks, triage.groups
    ordered = sorted(cohorts, key=lambda c: (c.state is not State.FAULT, blamed.isdisjoint(c.ranks), not c.is_outlier))
    largest = max(cohorts, key=lambda cohort: len(cohort.dumps), default=None)
    if largest and ordered.index(largest) >= _MOST_EXAMPLES:
        ordered.insert(_MOST_EXAMPLES - 1, ordered.pop(ordered.index(largest)))
    for cohort in ordered:
        yield cohort, next((at for at, rank in enumerate(cohort.ranks) if rank in blamed), 0)


def _article(subject: Subject, show_all: bool = False, has_all_findings: bool = False) -> str:
    summary, gpu = subject
    sections = summary_text.as_sections(summary, show_all)
    # A crash's code matters more than its bystanders.
    later = [section for section in sections if summary.faults and section.title]
    parts = [
        f'<p class="about">{escaped(_about(summary))}</p>',
        findings.as_html([section for section in sections if section not in later], has_headline=True),
        *(_evidence(summary, gpu) if gpu else [f'<p class="lacks">{findings.inline(_LACKS)}</p>\n']),
        findings.as_html(later),
        findings.in_full(sections, summary_text.as_sections(summary, show_all=True)) if has_all_findings else "",
    ]
    return f'<article class="{"crash" if summary.faults else "no-fault"}">{"".join(parts)}</article>\n'


def _about(summary: Summary) -> str:
    text = f"cudainfo summary of {summary.dump or 'a stop in cuda-gdb'}"
    return f"{text}, dumped at {utc(summary.time)}" if summary.time else text


def _evidence(summary: Summary, gpu: Snapshot) -> Iterator[str]:
    parts: dict[str, Callable[[], str]] = {
        "Code": lambda: code(summary, gpu),
        "Map of the GPU": lambda: gpu_map(summary, gpu),
        "Arguments": lambda: arguments(summary, gpu),
    }
    for title, draw in parts.items():
        try:
            body = draw()
        except CudainfoError as error:
            body = note(str(error))
        if body:
            yield f"<section><h2>{title}</h2>\n{body}</section>\n"
