"""Searches with Python's regular expressions at a bounded cost.

Python's own matcher backtracks, so `(\\w+)+!` on a kernel's name never ends, and the engines that do not are compiled
and cannot be loaded into gdb. Here Python only parses. Matching carries the set of all positions that can be reached,
as the bits of one integer, through the expression.
"""

from __future__ import annotations

import re
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from filter_lang.limits import DEEPEST_PATTERN, LONGEST_PATTERN, MOST_PATTERN_STEPS
from filter_lang.positions import Characters, Subject, TooCostly

Move = Callable[[Subject, int], int]
"""From the positions before a part to those after it."""

_ONE_CHARACTER = ("LITERAL", "NOT_LITERAL", "IN", "ANY")
_NEED_BACKTRACKING = {
    "GROUPREF": "a back-reference",
    "GROUPREF_EXISTS": "a condition on a group",
    "ATOMIC_GROUP": "an atomic group",
    "POSSESSIVE_REPEAT": "a possessive repeat",
}
_ANCHORS = {
    "AT_BEGINNING": "^",
    "AT_END": "$",
    "AT_BEGINNING_STRING": r"\A",
    "AT_END_STRING": r"\Z",
    "AT_BOUNDARY": r"\b",
    "AT_NON_BOUNDARY": r"\B",
}


class PatternError(Exception):
    """Its text follows "This" or the pattern itself in a sentence."""


def compile_search(pattern: str, ignore_case: bool = False) -> Callable[[str], bool | None]:
    """Whether the pattern occurs in a text; None if finding out takes too many steps."""
    if len(pattern) > LONGEST_PATTERN:
        raise PatternError(f"is a regular expression of over {LONGEST_PATTERN:,} characters")
    parser = import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = parser.parse(pattern, re.IGNORECASE if ignore_case else 0)
    except (re.error, OverflowError, ValueError) as error:
        raise PatternError(f"is no regular expression ({error})") from None
    except RecursionError:
        raise _too_deep() from None
    move = _sequence(tree, tree.state.flags, False, 0)

    def search(text: str) -> bool | None:
        subject = Subject(text, MOST_PATTERN_STEPS)
        try:
            return bool(move(subject, subject.everywhere))
        except TooCostly:
            return None

    return search


def _too_deep() -> PatternError:
    return PatternError(f"is a regular expression that nests more than {DEEPEST_PATTERN} deep")


def _sequence(parts: Sequence[Any], flags: int, backwards: bool, depth: int) -> Move:
    if depth > DEEPEST_PATTERN:
        raise _too_deep()
    moves = [_part(str(kind), detail, flags, backwards, depth + 1) for kind, detail in parts][:: -1 if backwards else 1]

    def through_all(subject: Subject, reached: int) -> int:
        subject.spend()
        for move in moves:
            if not reached:
                break
            subject.spend()
            reached = move(subject, reached)
        return reached

    return through_all


def _part(kind: str, detail: Any, flags: int, backwards: bool, depth: int) -> Move:
    if kind in _ONE_CHARACTER:
        allowed = Characters(kind, detail, flags)
        if backwards:
            return lambda subject, reached: reached >> 1 & subject.before(allowed)
        return lambda subject, reached: (reached & subject.before(allowed)) << 1
    match kind:
        case "AT":
            anchor = re.compile(_ANCHORS[str(detail)], flags & (re.MULTILINE | re.ASCII))
            return lambda subject, reached: reached & subject.at(anchor)
        case "SUBPATTERN":
            _, added, removed, inner = detail
            kept = flags & ~re.ASCII if added & re.UNICODE else flags
            return _sequence(inner, (kept | added) & ~removed, backwards, depth)
        case "BRANCH":
            return _either([_sequence(inner, flags, backwards, depth) for inner in detail[1]])
        case "MAX_REPEAT" | "MIN_REPEAT":
            fewest, most, inner = detail
            is_run = not backwards and len(inner) == 1 and str(inner[0][0]) in _ONE_CHARACTER
            run = Characters(str(inner[0][0]), inner[0][1], flags) if is_run else None
            return _repeat(_sequence(inner, flags, backwards, depth), fewest, most, run)
        case "ASSERT" | "ASSERT_NOT":
            # What lies ahead is matched from its end, which gives every place where it can start.
            look = _sequence(detail[1], flags, detail[0] > 0, depth)
            flip = -(kind == "ASSERT_NOT")
            return lambda subject, reached: reached & (subject.reached_by(look) ^ flip)
        case "FAILURE":
            return lambda _subject, _reached: 0
    raise PatternError(f"is a regular expression with {_NEED_BACKTRACKING.get(kind, kind)}, whose cost has no bound")


def _either(moves: Sequence[Move]) -> Move:
    def through_any(subject: Subject, reached: int) -> int:
        found = 0
        for move in moves:
            found |= move(subject, reached)
        return found

    return through_any


def _repeat(once: Move, fewest: int, most: int, run: Characters | None) -> Move:
    def repeated(subject: Subject, reached: int) -> int:
        for _ in range(fewest):
            before, reached = reached, once(subject, reached)
            if reached == before:
                break
        if run is not None and most - fewest >= len(subject.text):
            # An addition's carry passes along a whole run of allowed characters at once.
            allowed = subject.before(run)
            return ((reached & allowed) + allowed ^ allowed) | reached
        new = reached
        for _ in range(most - fewest):
            if not (new := once(subject, new) & ~reached):
                break
            reached |= new
        return reached

    return repeated
