"""Gives values to the variables in an assert's text, where the text and the code can be matched in only one way."""

from __future__ import annotations

import re
from collections.abc import Collection

from cudainfo.diagnosis.crash.bounds import Bounds
from cudainfo.model.assumptions import Assumption
from cudainfo.model.summary.faults import NamedValue
from cudainfo.sass.values import WORD

_MESSAGE = re.compile(r'^[\w ]+: |"(?:[^"\\]|\\.)*"')
_ORDER = re.compile(r"(<=?|(?<!-)>=?)")
_VARIABLE = re.compile(r"[A-Za-z_](\w|\.|->|\[[^\[\]]*\])*")


def named_values(text: str, value: int, bounds: Bounds, arguments: Collection[float]) -> list[NamedValue]:
    """`arguments` has the values of those that the condition was computed from.

    The loaded value must reach the comparison unchanged, and each of its bounds must be a literal of the text or an
    argument. A bound of 0 alone proves nothing, since a compiler drops a factor from a test of the sign.
    """
    words = {0, 1, WORD, value & WORD, value >> 32 & WORD, value >> 63 & 1}
    if bounds.broken is None or not bounds.variation.intermediates <= words or not (tests := _comparisons(text)):
        return []
    is_too_large = value >= bounds.broken
    subjects = {test[0 if is_too_large else 2] for test in tests}
    subjects = {each for each in subjects if _VARIABLE.fullmatch(each) and all(each in test for test in tests)}
    if len(subjects) != 1:
        return []
    found, limits = [NamedValue(subject := subjects.pop(), value)], []
    for side, end, sign in ((0, bounds.highest, 1), (2, bounds.lowest, -1)):
        others = [
            (test[2 - side], end + sign * (test[1] == "<"))
            for test in tests
            if test[side] == subject and end is not None
        ]
        if len(others) == 1:
            other, limit = others[0]
            is_named = _VARIABLE.fullmatch(other) and limit in arguments
            found += [NamedValue(other, limit)] if is_named else []
            limits += [limit] if is_named or other == str(limit) else []
        if is_too_large == (sign > 0) and (len(others) != 1 or others[0][1] not in limits):
            return []
    assumptions = [Assumption.NOTHING_CANCELLED] if found[1:] else []
    return [each._replace(assumptions=assumptions) for each in found] if any(limits) else []


def _comparisons(text: str) -> list[tuple[str, str, str]]:
    """Returns each as its smaller side, < or <=, and its larger side. Empty unless the text is their conjunction."""
    found = []
    for term in filter(None, (each.strip("() ") for each in _MESSAGE.sub("", text).split("&&"))):
        parts = [part.strip() for part in _ORDER.split(term)]
        if len(parts) < 3 or not all(parts) or re.search(r"[|?!=&]", "".join(parts[::2])):
            return []
        for left, order, right in zip(parts[::2], parts[1::2], parts[2::2], strict=False):
            found.append((left, order, right) if order[0] == "<" else (right, order.replace(">", "<"), left))
    return [] if "!" in _MESSAGE.sub("", text) else found
