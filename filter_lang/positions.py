"""Sets of positions in a text, as integers whose bit N stands for the place before character N."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

_CATEGORIES = {"DIGIT": "d", "SPACE": "s", "WORD": "w"}


class TooCostly(Exception):
    pass


class Characters(dict[int, str]):
    """A part that matches one character, as a table for `str.translate` to ones and zeros. It fills as it is asked."""

    def __init__(self, kind: str, detail: Any, flags: int) -> None:
        self._flags = flags
        self._items = [(str(name), value) for name, value in detail] if kind == "IN" else [("LITERAL", detail)]
        self._is_negated = kind in ("NOT_LITERAL", "ANY") or self._items[0][0] == "NEGATE"
        if kind == "ANY":
            self._items = [] if flags & re.DOTALL else [("LITERAL", ord("\n"))]
        self.key = repr((self._items, self._is_negated, flags))

    def __missing__(self, code: int) -> str:
        character, codes = chr(code), {code}
        if self._flags & re.IGNORECASE and (character.isascii() or not self._flags & re.ASCII):
            codes.update(ord(other) for other in (character.lower(), character.upper()) if len(other) == 1)
        is_listed = any(self._holds(kind, value, character, codes) for kind, value in self._items)
        self[code] = "01"[is_listed != self._is_negated]
        return self[code]

    def _holds(self, kind: str, value: Any, character: str, codes: set[int]) -> bool:
        if kind == "RANGE":
            return any(value[0] <= code <= value[1] for code in codes)
        if kind == "CATEGORY":
            letter = _CATEGORIES[str(value).rpartition("_")[2]]
            return bool(re.match(f"\\{letter}", character, self._flags & re.ASCII)) != ("NOT" in str(value))
        return kind == "LITERAL" and value in codes


class Subject:
    """One text, what has been found out about it, and the steps that are left."""

    def __init__(self, text: str, steps: int) -> None:
        self.text = text
        self.everywhere = (2 << len(text)) - 1
        self._steps = steps
        self._known: dict[object, int] = {}

    def spend(self) -> None:
        self._steps -= 1
        if self._steps < 0:
            raise TooCostly

    def before(self, allowed: Characters) -> int:
        if allowed.key not in self._known:
            self._known[allowed.key] = int(self.text.translate(allowed)[::-1] or "0", 2)
        return self._known[allowed.key]

    def at(self, anchor: re.Pattern[str]) -> int:
        if anchor not in self._known:
            self._known[anchor] = sum(1 << match.start() for match in anchor.finditer(self.text))
        return self._known[anchor]

    def reached_by(self, move: Callable[[Subject, int], int]) -> int:
        if move not in self._known:
            self._known[move] = move(self, self.everywhere)
        return self._known[move]
