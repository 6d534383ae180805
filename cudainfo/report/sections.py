"""A report as sections of paragraphs, and its two forms: text and Markdown."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cudainfo.report.cells import printable

_BOLD, _DIM = 1, 2
# An underscore inside a word starts nothing, and is in nearly every name.
_MARKUP = re.compile(r"[\\`*\[\]<>|#~&$@]|(?<![^\W_])_|_(?![^\W_])")
_LIST_MARK = re.compile(r"^(\d*)((?<=\d)[.)](?!\S)|(?<!\d)[-+=])")
_OWN_CODE = re.compile(r"`((?:cudainfo|autostep|compute-sanitizer|pip) ?[^`]*)`")


class Paragraph(NamedTuple):
    text: str
    command: str | None = None
    facts: Sequence[tuple[str, str]] = ()
    """Labelled lines. One with an empty label continues the one before it."""


class ReportSection(NamedTuple):
    title: str | None
    paragraphs: Sequence[Paragraph]


def at_most(paragraphs: list[Paragraph], count: int | None, noun: str) -> list[Paragraph]:
    if count is None or len(paragraphs) <= count + 1:
        return paragraphs
    return [*paragraphs[:count], Paragraph(f"and {len(paragraphs) - count:,} more {noun}; --all shows them")]


def as_text(sections: Sequence[ReportSection], colour: bool) -> str:
    def styled(text: str, style: int) -> str:
        return f"\x1b[{style}m{printable(text)}\x1b[0m" if colour else printable(text)

    def lines(section: ReportSection) -> Iterator[str]:
        if section.title:
            yield styled(f"{section.title}:", _BOLD)
        indent = "  " if section.title else ""
        for paragraph in section.paragraphs:
            yield indent + (
                styled(paragraph.text, _BOLD) if paragraph.facts and not indent else printable(paragraph.text)
            )
            width = max((len(label) for label, _ in paragraph.facts), default=0)
            yield from (
                f"{indent}  {printable(f'{label:<{width}}  {text}' if width else text)}"
                for label, text in paragraph.facts
            )
            if paragraph.command:
                yield f"{indent}  {styled(paragraph.command, _DIM)}"

    return "\n\n".join("\n".join(lines(section)) for section in sections) + "\n"


def as_markdown(sections: Sequence[ReportSection]) -> str:
    blocks: list[str] = []
    for section in sections:
        if section.title:
            blocks += f"#### {_escaped(section.title)}", "\n".join(map(_item, section.paragraphs))
        else:
            blocks += (block for paragraph in section.paragraphs for block in _paragraphs(paragraph))
    return "\n\n".join(blocks) + "\n"


def _paragraphs(paragraph: Paragraph) -> Iterator[str]:
    yield ("### " if paragraph.facts else "") + _escaped(paragraph.text)
    if paragraph.facts:
        yield "\n".join(_facts(paragraph, ""))
    if paragraph.command:
        yield _code(paragraph.command)


def _item(paragraph: Paragraph) -> str:
    lines = [f"- {_escaped(paragraph.text)}", *_facts(paragraph, "  ")]
    return "\n".join([*lines, f"  - {_code(paragraph.command)}"] if paragraph.command else lines)


def _facts(paragraph: Paragraph, indent: str) -> Iterator[str]:
    nested = ""
    for label, text in paragraph.facts:
        yield f"{indent}- **{_escaped(label)}:** {_escaped(text)}" if label else f"{indent}{nested}- {_escaped(text)}"
        nested = nested or ("  " if label else "")


def _escaped(text: str) -> str:
    pieces = _OWN_CODE.split(printable(text))
    line = "".join(_code(piece) if at % 2 else _MARKUP.sub(r"\\\g<0>", piece) for at, piece in enumerate(pieces))
    return _LIST_MARK.sub(r"\1\\\2", line.lstrip())


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if len(fence) > 1 else ""
    return f"{fence}{padding}{printable(text)}{padding}{fence}"
