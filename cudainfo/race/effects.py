"""Tells whether the order of a race's accesses changes what the program does."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from cudainfo.errors import Unavailable
from cudainfo.race.findings import Aspect, Difference, Effect


class Outcome(NamedTuple):
    output: Sequence[str]
    """Standard output and standard error, in lines."""
    status: int
    memory: Mapping[int, str] | Unavailable


_PLAIN_RUNS = 3
_Part = str | int | None
_Run = Callable[[int], Outcome | Unavailable]


def _parts(outcome: Outcome, aspect: Aspect) -> Mapping[int, str | int]:
    if aspect is Aspect.MEMORY:
        return {} if isinstance(outcome.memory, Unavailable) else outcome.memory
    return dict(enumerate(outcome.output)) if aspect is Aspect.OUTPUT else {0: outcome.status}


def effect_of_order(plain: _Run, run: _Run, repeats_always: bool) -> Effect | Unavailable:
    """Runs both orders and compares them. `plain` takes a plain run's number, and `run` the access that goes first.

    A part that varies between plain runs is passed over. One that differs between the orders counts if one of them
    agrees with the plain runs, or else if each order gives the same again.
    """
    orders = []
    for first in (0, 1):
        if isinstance(outcome := run(first), Unavailable):
            return outcome
        orders.append(outcome)
    again, differences, varying = cache(run), list[Difference](), set()
    unread = next((each.memory for each in orders if isinstance(each.memory, Unavailable)), None)
    for aspect in Aspect:
        if aspect is Aspect.MEMORY and (differences or unread):
            continue
        parts = [_parts(each, aspect) for each in orders]
        for at in (at for at in sorted({*parts[0], *parts[1]}) if parts[0].get(at) != parts[1].get(at)):
            values = [each.get(at) for each in parts]
            if isinstance(found := _confirm(aspect, at, values, plain, again, repeats_always), Unavailable):
                return found
            if found:
                differences.append(found)
                varying.discard(aspect)
                break
            varying.add(aspect)
    return Effect(differences, frozenset(varying), unread)


def _confirm(
    aspect: Aspect, at: int, values: Sequence[_Part], plain: _Run, again: _Run, repeats_always: bool
) -> Difference | Unavailable | None:
    """Checks a part that differs between the orders against the plain runs. None if it varies by itself."""
    usual = set()
    # A plain run's memory is not read.
    for number in range(0 if aspect is Aspect.MEMORY else _PLAIN_RUNS):
        if isinstance(outcome := plain(number), Unavailable):
            return outcome
        usual.add(_parts(outcome, aspect).get(at))
        if len(usual) > 1:
            return None
    agrees = not usual.isdisjoint(values)
    first = int(agrees and values[0] in usual)
    to_repeat = [first] if repeats_always else []
    for order in to_repeat if agrees else (0, 1):
        if isinstance(repeated := again(order), Unavailable):
            return repeated
        if _parts(repeated, aspect).get(at) != values[order]:
            return None
    shown = (at, None) if aspect is Aspect.MEMORY else (values[first], values[1 - first])
    return Difference(aspect, first, *shown)
