"""Tab completion for a partly typed filter."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from filter_lang.fields import Field, Kind, bare_name, match_name
from filter_lang.methods import FUNCTIONS, MEMBERS
from filter_lang.spelling import quoted

_COLUMN = r"""(?:\$\(["'](?P<exact>[^"']+)["']\)|\b(?P<bare>\w+))"""
_BEFORE_VALUE = r"""(?:\[\d+\])?\s*(?:[=!]=?|\.\w+\(|\bin\s*\((?:\s*["'][^"']*["']\s*,)*)\s*"""


def complete(
    text: str, fields: Sequence[Field], seen: Callable[[Field], Sequence[str]] | None = None
) -> tuple[int, list[str]]:
    """Returns the start of the unfinished word at the end of `text`, and its completions.

    `seen` returns a field's values in the current rows, as filter literals.
    """
    if match := re.search(r"""\$\((?P<quote>["'])(?P<word>[^"']*)$""", text):
        return _starting_with(match, [field.name + match["quote"] + ")" for field in fields])
    if match := re.search(_COLUMN + _BEFORE_VALUE + r"""(?P<quote>["'])(?P<word>[^"']*)$""", text):
        field = _field(match, fields)
        texts = [value[1:-1] for value in _values(field, seen) if value.startswith('"')] if field else []
        return _starting_with(match, [text + match["quote"] for text in texts])
    match = re.search(_COLUMN + _BEFORE_VALUE + r"(?P<word>\w*|\([\d,]*)$", text)
    if match and seen and (field := _field(match, fields)):
        typed = match["word"].lower()
        if values := [value for value in _values(field, seen) if value.lstrip('"').lower().startswith(typed)]:
            return match.start("word"), values
    if match := re.search(_COLUMN + r"\.(?P<word>\w*)$", text):
        field = _field(match, fields)
        opening = "" if field and field.kind is Kind.TRIPLE else "("
        return _starting_with(match, [name + opening for name in (MEMBERS.get(field.kind, ()) if field else ())])
    match = re.search(r"(?<!\w)(?P<word>\w*)$", text)
    assert match is not None
    return _starting_with(match, [*(bare_name(field.name) for field in fields), *(name + "(" for name in FUNCTIONS)])


def _values(field: Field, seen: Callable[[Field], Sequence[str]] | None) -> list[str]:
    return list(dict.fromkeys((*(seen(field) if seen else ()), *map(quoted, field.choices))))


def _field(match: re.Match[str], fields: Sequence[Field]) -> Field | None:
    by_name = {field.name: field for field in fields}
    return by_name.get(match_name(match["exact"] or match["bare"], list(by_name)) or "")


def _starting_with(match: re.Match[str], words: list[str]) -> tuple[int, list[str]]:
    return match.start("word"), [word for word in words if word.lower().startswith(match["word"].lower())]
