"""Tells apart the C expressions of one command line, and lets a filter name them as they were typed."""

from __future__ import annotations

import re
from collections.abc import Sequence

from cudainfo.errors import UsageError
from filter_lang.tokens import STRING

_PIECE = re.compile(rf"{STRING}|\s+|.", re.DOTALL)
_WANTS_MORE = re.compile(r"([-+*/%&|^<>=!~?:@.]|\bsizeof)$")
_CAST = re.compile(
    r"\((?:[@\w:<>\s]+\*+|(?:\w+\s)*(?:char|short|int|long|unsigned|float|double|bool|half|__half|\w+_t))\s*\)$"
)
_CONTINUES = re.compile(r"[-+*&]$|&&|->|!=|[/%|^<>=?@\[]|:(?!:)|\.\D")
_WRITES = re.compile(r"\+\+|--|<<=|>>=|(?<![=!<>])=(?!=)")
_NEEDS_NO_BRACKETS = re.compile(r"\$?\w+(?:\[[^][]*\]|(?:\.|->|::)\w+)*")
_BEFORE_OPERAND = re.compile(r"(^|\(|&&|\|\||[=!<>]=|(?<![<>-])[<>]|\b(and|or|not))\s*$")
_AFTER_OPERAND = re.compile(r"\s*($|\)|&&|\|\||[=!<>]=|[<>](?![<>])|(and|or|in|not)\b)")


def split_expressions(text: str) -> list[str]:
    """At commas, and at spaces that no operator bridges: `a + b  *p  (float) v` is three."""
    expressions: list[str] = []
    is_open = False
    for word in _outer_words(text):
        if word == ",":
            is_open = False
        elif re.fullmatch(STRING, word) and not (is_open and _WANTS_MORE.search(expressions[-1])):
            expressions.append(word[1:-1].replace('\\"', '"').strip())
            is_open = False
        elif is_open and (
            _WANTS_MORE.search(expressions[-1]) or _CAST.search(expressions[-1]) or _CONTINUES.match(word)
        ):
            expressions[-1] += f" {word}"
        else:
            expressions.append(word)
            is_open = True
    return expressions


def _outer_words(text: str) -> list[str]:
    words, depth = [""], 0
    for piece in _PIECE.findall(text):
        depth += (piece in "([{") - (piece in ")]}")
        if depth <= 0 and (piece == "," or piece.isspace()):
            words += [piece.strip(), ""]
        else:
            words[-1] += piece
    return [word for word in words if word]


def checked(expressions: Sequence[str]) -> list[str]:
    """Without repeats."""
    for expression in expressions:
        if not expression.strip():
            raise UsageError("An expression is empty", "name a variable, as in `cudainfo watch threadIdx.x`")
        if _WRITES.search(re.sub(STRING, "", expression)):
            raise UsageError(f"{expression!r} would write to every lane", "compare with ==, or use gdb's `set var`")
    return list(dict.fromkeys(expression.strip() for expression in expressions))


def quote_in_filter(text: str, expressions: Sequence[str]) -> str:
    """Turns `tile[t] > 3` into `$("tile[t]") > 3`, however it is spaced."""
    names = {_squeezed(name): name for name in expressions if not (name.isidentifier() or name.isdecimal())}
    names = {squeezed: name for squeezed, name in names.items() if '"' not in name}

    def quoted(match: re.Match[str]) -> str:
        name = names.get(_squeezed(match["name"] or ""))
        # Within arithmetic, an expression that has operators of its own would change its meaning.
        stands_alone = _BEFORE_OPERAND.search(text, 0, match.start()) and _AFTER_OPERAND.match(text, match.end())
        return f'$("{name}")' if name and (stands_alone or _NEEDS_NO_BRACKETS.fullmatch(name)) else match[0]

    spellings = (r"\s*".join(map(re.escape, name)) for name in sorted(names, key=len, reverse=True))
    return re.sub(rf"{STRING}|(?<![\w.$])(?P<name>{'|'.join(spellings)})(?!\w)", quoted, text) if names else text


def _squeezed(text: str) -> str:
    return "".join(text.split())
