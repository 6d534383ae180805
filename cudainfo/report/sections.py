"""A report as sections of paragraphs, and its two forms: text and Markdown."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from cudainfo.model.summary.parts import RowQuery
from cudainfo.report.cells import printable

_BOLD, _DIM = 1, 2
# An underscore inside a word starts nothing, and is in nearly every name.
_MARKUP = re.compile(r"[\\`*\[\]<>|#~&$@]|(?<![^\W_])_|_(?![^\W_])")
_LIST_MARK = re.compile(r"^(\d*)((?<=\d)[.)](?!\S)|(?<!\d)[-+=])")
OWN_CODE = re.compile(r"`((?:cudainfo|compute-sanitizer|pip) ?[^`]*)`")


class Paragraph(NamedTuple):
    text: str
    command: str | None = None
    facts: Sequence[tuple[str, str]] = ()
    """Labelled lines. One with an empty label continues the one before it."""
    rows: RowQuery | None = None
    """What the command lists."""


class ReportSection(NamedTuple):
    title: str | None
    paragraphs: Sequence[Paragraph]


def command_for(rows: RowQuery, dump: str | None) -> str:
    words = ["cudainfo", rows.page, *(["--all"] if rows.page == "lanes" else [])]
    words += ["--core", shlex.quote(dump)] if dump else []
    return " ".join([*words, "--filter", f"'{rows.filter}'"] if rows.filter else words)


def at_most(paragraphs: list[Paragraph], count: int | None, noun: str) -> list[Paragraph]:
    if count is None or len(paragraphs) <= count + 1:
        return paragraphs
    return [*paragraphs[:count], Paragraph(f"and {len(paragraphs) - count:,} more {noun}; --all shows them")]


Fits = Callable[[Sequence[ReportSection]], bool]


def as_text(sections: Sequence[ReportSection], colour: bool, width: int | None = None) -> str:
    """With a width, lines are wrapped between words, and commands with a backslash."""

    def styled(lines: list[str], style: int) -> list[str]:
        return [f"\x1b[{style}m{line}\x1b[0m" for line in lines] if colour else lines

    def wrapped(start: str, text: str, indent: int) -> list[str]:
        if width is None or len(start + text) <= width:
            return [printable(start + text)]
        import textwrap

        wrapper = textwrap.TextWrapper(width, start, " " * indent, break_long_words=False, break_on_hyphens=False)
        return wrapper.wrap(printable(text))

    def lines(section: ReportSection) -> Iterator[str]:
        if section.title:
            yield from styled(wrapped("", f"{section.title}:", 0), _BOLD)
        indent = "  " if section.title else ""
        for paragraph in section.paragraphs:
            heading = wrapped(indent, paragraph.text, len(indent) + 4)
            yield from styled(heading, _BOLD) if paragraph.facts and not indent else heading
            room = max((len(label) for label, _ in paragraph.facts), default=0)
            for label, text in paragraph.facts:
                start = f"{indent}  {printable(label):<{room}}  " if room else f"{indent}  "
                yield from wrapped(start, text, len(start))
            if paragraph.command:
                pieces = _continued(printable(paragraph.command), width and width - len(indent) - 2)
                yield from (f"{indent}  {line}" for line in styled(pieces, _DIM))

    return "\n\n".join("\n".join(lines(section)) for section in sections) + "\n"


def _continued(command: str, width: int | None) -> list[str]:
    """Breaks only outside quotes, so that the lines can be pasted."""
    lines = [""]
    for word in re.findall(r"(?:'[^']*'|\S)+", command) if width and len(command) > width else [command]:
        if lines[-1] and width and len(f"{lines[-1]} {word} \\") > width:
            lines[-1:] = [f"{lines[-1]} \\", f"  {word}"]
        else:
            lines[-1] += f" {word}" if lines[-1] else word
    return lines


def as_markdown(sections: Sequence[ReportSection]) -> str:
    blocks: list[str] = []
    for section in sections:
        if section.title:
            blocks += f"#### {markdown_line(section.title)}", "\n".join(map(_item, section.paragraphs))
        else:
            blocks += (block for paragraph in section.paragraphs for block in _paragraphs(paragraph))
    return "\n\n".join(blocks) + "\n"


def _paragraphs(paragraph: Paragraph) -> Iterator[str]:
    yield ("### " if paragraph.facts else "") + markdown_line(paragraph.text)
    if paragraph.facts:
        yield "\n".join(_facts(paragraph, ""))
    if paragraph.command:
        yield _code(paragraph.command)


def _item(paragraph: Paragraph) -> str:
    lines = [f"- {markdown_line(paragraph.text)}", *_facts(paragraph, "  ")]
    return "\n".join([*lines, f"  - {_code(paragraph.command)}"] if paragraph.command else lines)


def _facts(paragraph: Paragraph, indent: str) -> Iterator[str]:
    nested = ""
    for label, text in paragraph.facts:
        yield (
            f"{indent}- **{markdown_line(label)}:** {markdown_line(text)}"
            if label
            else f"{indent}{nested}- {markdown_line(text)}"
        )
        nested = nested or ("  " if label else "")


def markdown_line(text: str) -> str:
    pieces = OWN_CODE.split(printable(text))
    line = "".join(_code(piece) if at % 2 else markdown_cell(piece) for at, piece in enumerate(pieces))
    return _LIST_MARK.sub(r"\1\\\2", line.lstrip())


def markdown_cell(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if len(fence) > 1 else ""
    return f"{fence}{padding}{printable(text)}{padding}{fence}"
