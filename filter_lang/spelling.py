"""Formats column names and values in filter syntax."""

from __future__ import annotations

import math
import re

from filter_lang.fields import bare_name


def quoted(text: str) -> str:
    return '"' + re.sub(r'([\\"])', r"\\\1", text) + '"'


def spell_name(name: str) -> str:
    is_plain = re.fullmatch(r"(# )?[A-Za-z]\w*( [A-Z]\w*)*(\.[xyz])?", name)
    return bare_name(name) if is_plain else f"$({quoted(name)})"


def spell_value(value: object, in_hex: bool = False) -> str:
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return quoted(value)
    if isinstance(value, tuple):
        return f"({','.join(map(spell_value, value))})"
    return f"{value:#x}" if in_hex and isinstance(value, int) else str(value)


def equals(name: str, value: object, in_hex: bool = False) -> str:
    """Returns a filter that matches the rows where the column has this value."""
    column = spell_name(name)
    if isinstance(value, float) and math.isnan(value):
        return f"isnan({column})"
    return f"{column} == {spell_value(value, in_hex)}"
