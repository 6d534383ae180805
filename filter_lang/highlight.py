"""A pygments lexer for filters."""

from __future__ import annotations

from pygments.lexer import RegexLexer, bygroups
from pygments.token import Keyword, Name, Number, Operator, Punctuation, String, Whitespace

from filter_lang import tokens


class FilterLexer(RegexLexer):
    name = "cudainfo filter"
    aliases = ["cudainfo-filter"]  # noqa: RUF012

    tokens = {  # noqa: RUF012
        "root": [
            (r"\s+", Whitespace),
            (rf"\$\s*\(\s*(?:{tokens.STRING})\s*\)", Name.Variable),
            (tokens.NUMBER, Number),
            (tokens.STRING, String),
            (rf"(?i:{'|'.join(tokens.KEYWORDS)})\b", Operator.Word),
            (rf"(?i:{'|'.join((*tokens.CONSTANTS, *tokens.FLOAT_NAMES))})\b", Keyword.Constant),
            (rf"{tokens.NAME}(?=\s*\()", Name.Function),
            (r"(\.)([xyzXYZ])\b", bygroups(Punctuation, Name.Attribute)),  # type: ignore[no-untyped-call]
            (tokens.NAME, Name.Variable),
            (r"[()\[\],.]", Punctuation),
            (tokens.OPERATOR, Operator),
        ]
    }
