"""Splits a filter into tokens. Accepts typographic quotes and other languages' spellings of operators."""

import math
import re
from typing import NamedTuple

from filter_lang.errors import FilterError
from filter_lang.limits import WIDEST_NUMBER

_EXPONENT = r"[eE][-+−]?\d+"
_FLOAT = rf"(?:(?:\d[\d_]*\.\d*|\.\d+)(?:{_EXPONENT})?|\d[\d_]*{_EXPONENT})[fF]?"
NUMBER = rf"(?:0[xX][\da-fA-F_]+|0[bB][01_]+|{_FLOAT}|\d[\d_]*)[uUlL]{{0,3}}(?!\w)"
# Word processors pair curly quotes by position, so any double quote may close another, and likewise single ones.
# A quote that is allowed inside a string must not start one, or searching a run of them takes quadratic time.
STRING = (
    r"""(?<!\\)(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
    r"""|[“”„](?:\\.|[^“”„"\\])*[“”"]|[‘’](?:\\.|[^‘’'\\])*[‘’'])"""
)
NAME = r"(?:\#\s*)?[^\W\d]\w*"
OPERATOR = r"===?|!==?|<>|<<|>>|<=|>=|&&|\|\||[-+*/%&|^~!<>=()\[\],.$≠≤≥−–]"
KEYWORDS = ("and", "or", "not", "in")
CONSTANTS = {"true": True, "false": False, "null": None}
FLOAT_NAMES = {"inf": math.inf, "infinity": math.inf, "nan": math.nan}
"""Not constants, since a watched variable may have such a name."""

_TOKEN = re.compile(
    rf"(?P<space>[\s\u200b\ufeff]+)|(?P<number>{NUMBER})|(?P<string>{STRING})|(?P<name>{NAME})|(?P<operator>{OPERATOR})",
    re.DOTALL,
)
_SPELLINGS = {
    **dict.fromkeys(("=", "==="), "=="),
    **dict.fromkeys(("<>", "!==", "≠"), "!="),
    **dict.fromkeys(("−", "–"), "-"),
    "≤": "<=",
    "≥": ">=",
    "and": "&&",
    "or": "||",
}


class Token(NamedTuple):
    kind: str
    """`literal`, `name`, `end`, or an operator in its standard spelling."""
    value: int | float | str | None
    start: int
    end: int


def tokenize(text: str) -> list[Token]:
    tokens = []
    position = 0
    while position < len(text):
        match = _TOKEN.match(text, position)
        if match is None:
            raise _lexical_error(text, position)
        if match.lastgroup != "space":
            tokens.append(_token(match))
        position = match.end()
    return [*tokens, Token("end", None, len(text), len(text))]


def _token(match: re.Match[str]) -> Token:
    word, lower = match[0], match[0].lower()
    if match.lastgroup == "number":
        return Token("literal", _number(lower, *match.span()), *match.span())
    if match.lastgroup == "string":
        # Other backslashes stay, so that "\d" reaches a regular expression as typed.
        return Token("literal", re.sub(r"""\\([\\"'])""", r"\1", word[1:-1]), *match.span())
    if lower in CONSTANTS:
        return Token("literal", CONSTANTS[lower], *match.span())
    if match.lastgroup == "name" and lower not in KEYWORDS:
        return Token("name", word, *match.span())
    return Token(_SPELLINGS.get(lower, lower), word, *match.span())


def _number(word: str, start: int, end: int) -> int | float:
    digits = word.rstrip("ul").replace("_", "")
    if not digits.startswith("0x") and ("." in digits or "e" in digits):
        number = float(digits.removesuffix("f").replace("−", "-"))
        if math.isinf(number):
            raise FilterError("This number is too large for a double; write inf, or a smaller one.", start, end)
        return number
    try:
        # int() rejects very long decimals. A number that is truncated here is refused as too wide below.
        value = int(digits[: 3 * WIDEST_NUMBER], {"0x": 16, "0b": 2}.get(digits[:2], 10))
    except ValueError:
        raise FilterError(_NOT_A_NUMBER, start, end) from None
    if value.bit_length() > WIDEST_NUMBER or len(digits) > 3 * WIDEST_NUMBER:
        raise FilterError(f"This number has more than {WIDEST_NUMBER} bits; write a smaller one.", start, end)
    return value


_NOT_A_NUMBER = "This is not a number; write it like 42, 0x2a, 0b101010 or 1.5e-3, or put text in quotes."


def _lexical_error(text: str, position: int) -> FilterError:
    character = text[position]
    if character in "\"'“”„‘’":
        return FilterError("This string never ends; add its closing quote.", position, len(text))
    if character.isdigit():
        return FilterError(_NOT_A_NUMBER, position, position + len(re.split(r"\W", text[position:])[0]))
    return FilterError(f"{character!r} has no meaning in a filter; remove it or put it in quotes.", position, position)
