"""Parses the lists of columns that --columns, --sort, --group-by and --sum take."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from operator import itemgetter

from cudainfo.errors import UsageError
from cudainfo.pages import Column, Style
from cudainfo.pages.declaration import derived
from filter_lang.fields import match_name, no_such_column
from filter_lang.limits import LONGEST_PATTERN

_AXES = ("x", "y", "z")
_MOST_LISTED = 12


def select_columns(text: str, offered: Sequence[Column]) -> list[Column]:
    """Each item is a column's name or, failing that, a regular expression that matches column names."""
    by_name = {column.name: column for column in offered}
    chosen = {}
    for word in _split(text):
        named = _find_column(word, offered)
        for column in [named] if named else map(by_name.__getitem__, _matching_names(word, list(by_name))):
            chosen[column.name] = column
    return list(chosen.values())


def select_numbers(text: str, offered: Sequence[Column]) -> list[Column]:
    """Selects the columns to sum."""
    chosen = select_columns(text, offered)
    if other := next((column for column in chosen if column.style is not Style.NUMBER), None):
        numbers = [column.name for column in offered if column.style is Style.NUMBER]
        listed = ", ".join(numbers[:_MOST_LISTED]) + (", ..." if numbers[_MOST_LISTED:] else "")
        remedy = f"choose among {listed}" if numbers else "this page has no such column"
        raise UsageError(f"{other.name} is not a column of numbers that can be summed", remedy)
    return chosen


def without_names(text: str, names: Collection[str]) -> str:
    words = _split(text)
    kept = [word for word in words if word not in names and word.removesuffix(":desc") not in names]
    return text if kept == words else ",".join(kept)


def _find_column(word: str, offered: Sequence[Column]) -> Column | None:
    """Looks up a column, or a component of a triple such as blockIdx.x."""
    names = [column.name for column in offered]
    if name := match_name(word, names):
        return offered[names.index(name)]
    stem, _, axis = word.lower().rpartition(".")
    name = match_name(stem, names) if axis in _AXES else None
    triple = offered[names.index(name)] if name else None
    if triple is None or triple.style is not Style.TRIPLE:
        return None
    read = derived(triple.read, itemgetter(_AXES.index(axis)))
    return triple._replace(name=f"{triple.name}.{axis}", style=Style.NUMBER, read=read)


def _matching_names(word: str, names: list[str]) -> list[str]:
    from filter_lang.patterns import PatternError, compile_search

    try:
        search = compile_search(word, ignore_case=True)
    except PatternError as error:
        raise UsageError(f"{word!r} is no column, and {error}; .* stands for any text.") from None
    results = {name: (search(name), search(name.replace(" ", ""))) for name in names}
    if any(None in pair for pair in results.values()):
        raise UsageError(f"{word!r} is no column, and backtracks for too long; avoid nested repeats such as (a+)+.")
    found = [name for name, pair in results.items() if any(pair)]
    if not found:
        raise UsageError(no_such_column(word, names))
    return found


def _split(text: str) -> list[str]:
    """Splits at commas, except those of a regular expression's {1,2}. Names may be quoted as in a filter."""
    if len(text) > LONGEST_PATTERN:
        raise UsageError(f"The list of columns is longer than {LONGEST_PATTERN:,} characters; shorten it.")
    words = (word.strip() for word in re.split(r",(?!\d*\})", text))
    return [re.sub(r"""^(?:\$\()?["'“‘](.*)["'”’]\)?$""", r"\1", word) for word in words if word]


def select_order(text: str, offered: Sequence[Column]) -> list[tuple[Column, bool]]:
    """Returns each sort column, and whether its order is descending."""
    return [_sort_key(word, offered) for word in _split(text)]


def _sort_key(word: str, offered: Sequence[Column]) -> tuple[Column, bool]:
    match = re.fullmatch(r"([-+]?)(.*?)(?:[: ]+(asc|desc))?", word, re.IGNORECASE | re.DOTALL)
    assert match is not None
    # A watch column's own name may start with a sign.
    if signed := match[1] and _find_column(match[1] + match[2], offered):
        return signed, (match[3] or "").lower() == "desc"
    column = _find_column(match[2], offered)
    if column is None:
        raise UsageError(no_such_column(match[2], (column.name for column in offered)))
    return column, match[1] == "-" or (match[3] or "").lower() == "desc"
