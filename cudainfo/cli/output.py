"""Writes rows and reports in the format that was asked for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from cudainfo.cli.environment import Environment
from cudainfo.report.formats import DOCUMENT_FORMATS, formatted
from cudainfo.report.notes import unavailable_notes, undecided_notes
from cudainfo.support.progress import ProgressLine

if TYPE_CHECKING:
    from cudainfo.api.rows import Rows
    from cudainfo.model.summary import Summary
    from cudainfo.model.summary.launches import RecordSummary
    from cudainfo.model.triage import Triage
    from cudainfo.report.sections import ReportSection

TERMINAL_ROWS = 100


def is_table(form: str | None) -> bool:
    return form in (None, "table")


def row_limit(stated: int | None, form: str | None, environment: Environment) -> int | None:
    return TERMINAL_ROWS if stated is None and is_table(form) and environment.is_terminal else stated


class Printout(NamedTuple):
    parts: Iterable[str]
    notes: list[str]
    counts: str = ""
    """A table's last line, which follows the notes."""


def printout(rows: Rows, form: str | None, width: int | None, colour: bool) -> Printout:
    from cudainfo.report import table

    result, notes = rows.result, list(rows.notes)
    undecided = undecided_notes(result.undecided)
    if form is not None and not is_table(form):
        if form in DOCUMENT_FORMATS and not result.columns_are_chosen:
            result = table.with_usual_columns(result)
        unavailable = unavailable_notes(result.unavailable()) if form == "csv" else []
        return Printout(formatted(result, notes, form), [*notes, *unavailable, *undecided])
    parts: Iterable[str] = ()
    if result.cells:
        drawn = table.draw(result, width, colour)
        parts = drawn.parts
        if drawn.dropped:
            notes.append(table.dropped_note(drawn.dropped, width or 0))
        if drawn.clipped:
            notes.append(f"Cut short to fit (whole in a pipe): {', '.join(drawn.clipped)}.")
        notes += unavailable_notes(result.unavailable())
    return Printout(parts, [*notes, *undecided], table.counts(result) + "\n")


def write_rows(rows: Rows, form: str | None, environment: Environment) -> None:
    parts, notes, counts = printout(rows, form, environment.width, environment.colour)
    written = 0
    with ProgressLine() as progress:
        for part in parts:
            environment.write(part)
            written += len(part)
            if environment.is_file:
                progress.update(f"Writing the rows: {written >> 20:,} MB")
    for note in notes:
        environment.notify(note)
    if counts:
        environment.write(counts)


def write_report(
    document: object, sections: Sequence[ReportSection], form: str | None, environment: Environment
) -> None:
    import json

    from cudainfo.report.sections import as_markdown, as_text

    if form == "json":
        # On one line, so that the output of several processes can be joined.
        environment.write(json.dumps(document) + "\n")
    elif form == "html":
        from cudainfo.report.html import findings

        environment.write(findings.page(sections))
    else:
        environment.write(
            as_markdown(sections) if form == "markdown" else as_text(sections, environment.colour, _width(environment))
        )


def _width(environment: Environment) -> int | None:
    return environment.width if environment.is_terminal else None


def write_launches(summary: RecordSummary, most: int | None, form: str | None, environment: Environment) -> None:
    from cudainfo.model.summary.host import without_source
    from cudainfo.report.summary.json_form import launches_json
    from cudainfo.report.summary.launches import as_sections

    summary = summary if environment.quotes_source else without_source(summary)
    if form == "html":
        from cudainfo.report.html.memory import record_page

        environment.write(record_page(summary, most))
    else:
        write_report(launches_json(summary), as_sections(summary, most), form, environment)


def write_triage(triage: Triage, show_all: bool, form: str | None, environment: Environment) -> None:
    from cudainfo.report.triage.json_form import triage_json
    from cudainfo.report.triage.text import as_sections

    write_report(triage_json(triage) if form == "json" else None, as_sections(triage, show_all), form, environment)


def write_summary(summary: Summary, show_all: bool, form: str | None, environment: Environment) -> None:
    """For html, the page is saved beside the dump, and the text is written."""
    from cudainfo.model.summary.host import without_source
    from cudainfo.report.sections import as_text
    from cudainfo.report.summary.text import as_sections

    def fits(sections: Sequence[ReportSection]) -> bool:
        width, height = _width(environment), environment.height
        if form == "markdown" or not width or not height:
            return True
        # The prompt that follows takes a row.
        return sum(max(1, -(-len(line) // width)) for line in as_text(sections, False, width).splitlines()) < height

    summary = summary if environment.quotes_source else without_source(summary)
    if form == "json":
        from cudainfo.report.summary.json_form import summary_json

        write_report(summary_json(summary), (), form, environment)
    else:
        write_report(None, as_sections(summary, show_all, fits), None if form == "html" else form, environment)
    if form == "html":
        from cudainfo.cli import html_pages

        html_pages.save_summary(summary, environment)
