"""Turns text that is no filter into one that searches the rows, so that it can be saved and copied like any other."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cudainfo.pages import Column, Page, Style
from cudainfo.query import FilterMistake, Query, View
from filter_lang.spelling import quoted, spell_name

_TRIPLE = r"\(\s*\d+\s*,\s*\d+\s*,\s*\d+\s*\)"
_FILTER_SYNTAX = r"""[=<>!&|"'“‘$()\[\]]"""


class Search(NamedTuple):
    conditions: dict[str, str]
    """By the column that each one tests."""
    why: str
    """Why the text is no filter."""

    @property
    def filter(self) -> str:
        return " || ".join(self.conditions.values())


def why_no_filter(page: Page, text: str) -> str | None:
    """Text with an operator, a quote or a bracket is meant as a filter, and its mistake is reported as one."""
    text = text.strip()
    if not text or (re.search(_FILTER_SYNTAX, text) and not re.fullmatch(_TRIPLE, text)):
        return None
    try:
        return None if Query(page, View(text)).wanted or text.isalpha() else "It names no column."
    except FilterMistake as mistake:
        return mistake.error.message


def search_for(text: str, columns: Sequence[Column], why: str) -> Search | None:
    """None if no column can hold that text."""
    conditions = dict(_conditions(text.strip(), columns))
    return Search(conditions, why) if conditions else None


def _conditions(text: str, columns: Sequence[Column]) -> Iterator[tuple[str, str]]:
    names = [column.name for column in columns]
    place = re.fullmatch(r"(.*[^:]):(\d{1,9})", text)
    for column in columns:
        name, line = spell_name(column.name), column.name.removesuffix("File") + "Line"
        if place and column.name.endswith("File") and line in names:
            yield column.name, f"{_contains(name, place[1])} && {spell_name(line)} == {int(place[2])}"
        elif column.style in (Style.TEXT, Style.STATUS) and not column.choices:
            yield column.name, _contains(name, text)
        elif column.style in (Style.TEXT, Style.STATUS, Style.STRIP):
            if found := [quoted(choice) for choice in column.choices if text.lower() in choice.lower()]:
                in_lanes = " || ".join(f"{name}.Contains({choice})" for choice in found)
                yield column.name, in_lanes if column.style is Style.STRIP else f"{name} in ({', '.join(found)})"
        elif re.fullmatch(_equal_to(column.style), text, re.ASCII):
            yield column.name, f"{name} == {text}"


def _contains(name: str, text: str) -> str:
    return f"{name}.Matches({quoted('(?i)' + re.escape(text))})"


def _equal_to(style: Style) -> str:
    """The pattern of the texts that can be a whole value of that style."""
    patterns = {Style.NUMBER: r"-?(0|[1-9]\d{0,19})(\.\d+)?", Style.TRIPLE: _TRIPLE}
    return r"0x[0-9a-fA-F]{1,16}" if style.is_hex else patterns.get(style, "(?!)")
