"""Draws a report as text or as Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from cudainfo.report.cells import printable
from cudainfo.triage.findings import Paragraph, ReportSection

_BOLD, _DIM = 1, 2
# An underscore inside a word starts nothing, and is in nearly every name.
_MARKUP = re.compile(r"[\\`*\[\]<>|#~&$@]|(?<![^\W_])_|_(?![^\W_])")
_LIST_MARK = re.compile(r"^(\d*)((?<=\d)[.)](?!\S)|(?<!\d)[-+=])")
_OWN_CODE = re.compile(r"`((?:cudainfo|autostep|compute-sanitizer|pip) ?[^`]*)`")


def as_text(sections: Sequence[ReportSection], colour: bool) -> str:
    def styled(text: str, style: int) -> str:
        return f"\x1b[{style}m{printable(text)}\x1b[0m" if colour else printable(text)

    def lines(section: ReportSection) -> Iterator[str]:
        if section.title:
            yield styled(f"{section.title}:", _BOLD)
        indent = "  " * bool(section.title)
        for finding in section.findings:
            yield indent + (styled(finding.text, _BOLD) if finding.facts and not indent else printable(finding.text))
            width = max((len(label) for label, _ in finding.facts), default=0)
            yield from (
                f"{indent}  {printable(f'{label:<{width}}  {text}' if width else text)}"
                for label, text in finding.facts
            )
            if finding.command:
                yield f"{indent}  {styled(finding.command, _DIM)}"

    return "\n\n".join("\n".join(lines(section)) for section in sections) + "\n"


def as_markdown(sections: Sequence[ReportSection]) -> str:
    blocks: list[str] = []
    for section in sections:
        if section.title:
            blocks += f"#### {_escaped(section.title)}", "\n".join(map(_item, section.findings))
        else:
            blocks += (block for finding in section.findings for block in _paragraphs(finding))
    return "\n\n".join(blocks) + "\n"


def _paragraphs(finding: Paragraph) -> Iterator[str]:
    yield ("### " if finding.facts else "") + _escaped(finding.text)
    if finding.facts:
        yield "\n".join(_facts(finding, ""))
    if finding.command:
        yield _code(finding.command)


def _item(finding: Paragraph) -> str:
    lines = [f"- {_escaped(finding.text)}", *_facts(finding, "  ")]
    return "\n".join([*lines, f"  - {_code(finding.command)}"] if finding.command else lines)


def _facts(finding: Paragraph, indent: str) -> Iterator[str]:
    nested = ""
    for label, text in finding.facts:
        yield f"{indent}- **{_escaped(label)}:** {_escaped(text)}" if label else f"{indent}{nested}- {_escaped(text)}"
        nested = nested or "  " * bool(label)


def _escaped(text: str) -> str:
    pieces = _OWN_CODE.split(printable(text))
    line = "".join(_code(piece) if at % 2 else _MARKUP.sub(r"\\\g<0>", piece) for at, piece in enumerate(pieces))
    return _LIST_MARK.sub(r"\1\\\2", line.lstrip())


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " * (len(fence) > 1)
    return f"{fence}{padding}{printable(text)}{padding}{fence}"
