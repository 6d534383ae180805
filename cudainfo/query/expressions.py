"""Splits a command line into C expressions, and lets a filter refer to them as they were typed."""

from __future__ import annotations

import re
from collections.abc import Sequence

from cudainfo.errors import UsageError
from filter_lang.tokens import STRING

# Compiled on first use, since every page imports this module.
_TOKEN = rf"(?s){STRING}|\s+|."
_TRAILING_OPERATOR = r"([-+*/%&|^<>=!~?:@.]|\bsizeof)$"
_CAST = r"\((?:[@\w:<>\s]+\*+|(?:\w+\s)*(?:char|short|int|long|unsigned|float|double|bool|half|__half|\w+_t))\s*\)$"
_LEADING_OPERATOR = r"[-+*&]$|&&|->|!=|[/%|^<>=?@\[]|:(?!:)|\.\D"
_ASSIGNMENT = r"\+\+|--|<<=|>>=|(?<![=!<>])=(?!=)"
_POSTFIX_EXPRESSION = r"\$?\w+(?:\[[^][]*\]|\([^()]*\)|(?:\.|->|::)\w+)*"
_BEFORE_OPERAND = r"(^|\(|&&|\|\||[=!<>]=|(?<![<>-])[<>]|\b(and|or|not))\s*$"
_AFTER_OPERAND = r"\s*($|\)|&&|\|\||[=!<>]=|[<>](?![<>])|(and|or|in|not)\b)"


def split_expressions(text: str) -> list[str]:
    """Splits at commas, and at spaces between complete expressions: `a + b  *p  (float) v` gives three."""
    expressions: list[str] = []
    can_extend = False
    for word in _top_level_words(text):
        if word == ",":
            can_extend = False
        elif re.fullmatch(STRING, word) and not (can_extend and re.search(_TRAILING_OPERATOR, expressions[-1])):
            expressions.append(word[1:-1].replace('\\"', '"').strip())
            can_extend = False
        elif can_extend and (
            re.search(f"{_TRAILING_OPERATOR}|{_CAST}", expressions[-1]) or re.match(_LEADING_OPERATOR, word)
        ):
            expressions[-1] += f" {word}"
        else:
            expressions.append(word)
            can_extend = True
    return expressions


def _top_level_words(text: str) -> list[str]:
    words, depth = [""], 0
    for token in re.findall(_TOKEN, text):
        depth += (token in "([{") - (token in ")]}")
        if depth <= 0 and (token == "," or token.isspace()):
            words += [token.strip(), ""]
        else:
            words[-1] += token
    return [word for word in words if word]


def checked(expressions: Sequence[str]) -> list[str]:
    """Rejects empty expressions and assignments, and returns the expressions without duplicates."""
    for expression in expressions:
        if not expression.strip():
            raise UsageError("An expression is empty", "name a variable, as in `cudainfo watch threadIdx.x`")
        if re.search(_ASSIGNMENT, re.sub(STRING, "", expression)):
            raise UsageError(f"{expression!r} would write to every lane", "compare with ==, or use gdb's `set var`")
    return list(dict.fromkeys(expression.strip() for expression in expressions))


def quote_in_filter(text: str, expressions: Sequence[str]) -> str:
    """Turns `tile[t] > 3` into `$("tile[t]") > 3`, however it is spaced."""
    names = {_without_spaces(name): name for name in expressions if not (name.isidentifier() or name.isdecimal())}
    names = {key: name for key, name in names.items() if '"' not in name}

    def quoted(match: re.Match[str]) -> str:
        name = names.get(_without_spaces(match["name"] or ""))
        # Within arithmetic, an expression that has operators of its own would change its meaning.
        before, after = text[: match.start()], text[match.end() :]
        stands_alone = re.search(_BEFORE_OPERAND, before) and re.match(_AFTER_OPERAND, after)
        return f'$("{name}")' if name and (stands_alone or re.fullmatch(_POSTFIX_EXPRESSION, name)) else match[0]

    spellings = (r"\s*".join(map(re.escape, name)) for name in sorted(names, key=len, reverse=True))
    return re.sub(rf"{STRING}|(?<![\w.$])(?P<name>{'|'.join(spellings)})(?!\w)", quoted, text) if names else text


def _without_spaces(text: str) -> str:
    return "".join(text.split())
