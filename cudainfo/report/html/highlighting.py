"""Highlights source and instructions with pygments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexer import Lexer, RegexLexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Keyword, Name, Number, Text, _TokenType

from cudainfo.report.cells import clipped, printable
from cudainfo.report.html.document import as_ascii

_LONGEST_LINE = 240
_LINES_LEXED_BEFORE = 200
"""So that a comment or a string that starts above the excerpt is still seen as one."""


class _SassLexer(RegexLexer):
    """pygments' own Sass is the stylesheet language."""

    tokens: ClassVar[dict[str, list[tuple[str, _TokenType]]]] = {
        "root": [
            (r"@!?U?P[T\d]", Name.Decorator),
            (r"\b(U?R(Z|\d+)|U?P[T\d]|B\d+|SR_[\w.]+)\b", Name.Variable),
            (r"(^|(?<=P[T\d] ))[A-Z]\w*", Keyword),
            (r"\.\w+", Keyword.Type),
            (r"-?(0x[\da-f]+|\d[\d.]*(e[-+]?\d+)?)", Number),
            (r"\w+|\s|.", Text),
        ]
    }


def source(path: str, lines: Sequence[str], numbers: range) -> list[str]:
    """The lines with those numbers, which count from 1."""
    lexer = get_lexer_by_name("python" if path.endswith(".py") else "cuda", stripnl=False)
    first = max(0, numbers[0] - 1 - _LINES_LEXED_BEFORE)
    return _highlighted(lines[first : numbers[-1]], lexer)[-len(numbers) :]


def instructions(lines: Sequence[str]) -> list[str]:
    return _highlighted(lines, _SassLexer(stripnl=False))


def _highlighted(lines: Sequence[str], lexer: Lexer) -> list[str]:
    text = "".join(printable(clipped(line.rstrip().expandtabs(4), _LONGEST_LINE)) + "\n" for line in lines)
    return as_ascii(highlight(text, lexer, HtmlFormatter(nowrap=True))).split("\n")[: len(lines)]
