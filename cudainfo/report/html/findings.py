"""A report's sections as HTML."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from cudainfo.report.html.document import document, escaped, folded, note
from cudainfo.report.sections import OWN_CODE, Paragraph, ReportSection

_MOST_BYTES_IN_FULL = 300_000


def page(sections: Sequence[ReportSection]) -> str:
    return "".join(document("cudainfo", ["<article>", as_html(sections), "</article>\n"]))


def as_html(sections: Sequence[ReportSection], has_headline: bool = False) -> str:
    """With `has_headline`, the first paragraph is the heading of the rest."""
    parts: list[str] = []
    for section in sections:
        if section.title or parts:
            parts.append(f"<h2>{inline(section.title)}</h2>\n" if section.title else '<div class="apart"></div>')
        for paragraph in section.paragraphs:
            tag = "h1" if has_headline and not parts else "h3" if paragraph.facts and not section.title else "p"
            parts.append(f'<div class="finding">{"".join(_paragraph(paragraph, tag))}</div>\n')
    return "".join(parts)


def in_full(shown: Sequence[ReportSection], every: Sequence[ReportSection]) -> str:
    """What --all would add, since the page's reader cannot run the command."""
    if shown == every:
        return ""
    if len(whole := as_html(every)) > _MOST_BYTES_IN_FULL:
        return note("The findings in full are too long for this page; --all puts them in.")
    return folded("The findings in full, as --all shows them", whole)


def _paragraph(paragraph: Paragraph, tag: str) -> Iterator[str]:
    yield f"<{tag}>{inline(paragraph.text)}</{tag}>"
    if any(label for label, _ in paragraph.facts):
        facts = (f"<dt>{escaped(label)}</dt><dd>{inline(text)}</dd>" for label, text in paragraph.facts)
        yield f"<dl>{''.join(facts)}</dl>"
    elif paragraph.facts:
        yield f"<ul>{''.join(f'<li>{inline(text)}</li>' for _, text in paragraph.facts)}</ul>"
    if paragraph.command:
        yield f'<code class="command">{escaped(paragraph.command)}</code>'


def inline(text: str) -> str:
    pieces = map(escaped, OWN_CODE.split(text))
    return "".join(f"<code>{piece}</code>" if at % 2 else piece for at, piece in enumerate(pieces))
