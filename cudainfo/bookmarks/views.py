"""Converts between a View and its entry in bookmarks.toml or pages.json."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from cudainfo.query import View
from filter_lang.errors import closest

_KEYS = ("filter", "columns", "sort", "group-by", "sum")


def view_to_entry(view: View) -> dict[str, str]:
    return {key: text for key, text in zip(_KEYS, view, strict=False) if isinstance(text, str) and text}


def view_from_entry(entry: Any, *other_keys: str) -> View:
    """Raises ValueError with a clause that says what is wrong."""
    if not isinstance(entry, Mapping):
        raise ValueError("it is not a table of settings")
    texts = dict.fromkeys(_KEYS, "")
    for typed, value in entry.items():
        key = typed.lower().replace("_", "-")
        if typed in other_keys:
            continue
        if key not in _KEYS:
            guess = closest(typed, (*_KEYS, *other_keys))
            raise ValueError(f"it has the unknown key {typed!r}" + (f", perhaps for {guess}" if guess else ""))
        is_list = key != "filter" and isinstance(value, list) and all(isinstance(item, str) for item in value)
        if not (is_list or isinstance(value, str)):
            raise ValueError(f"its {key} is not text in quotes")
        texts[key] = ",".join(value) if is_list else " ".join(str(value).strip().split("\n"))
    return View(texts["filter"], texts["columns"], texts["sort"], texts["group-by"], texts["sum"])
