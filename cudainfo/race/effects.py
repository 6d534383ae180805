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


def _parts(outcome: Outcome, aspect: Aspect) -> Mapping[int, str | int]:
    if aspect is Aspect.MEMORY:
        return {} if isinstance(outcome.memory, Unavailable) else outcome.memory
    return dict(enumerate(outcome.output)) if aspect is Aspect.OUTPUT else {0: outcome.status}


def effect_of_order(
    plain: Sequence[Outcome], run: Callable[[int], Outcome | Unavailable], repeats_always: bool
) -> Effect | Unavailable:
    """`run` takes the access that goes first.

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
        parts, usual = [_parts(each, aspect) for each in orders], [_parts(each, aspect) for each in plain]
        for at in (at for at in sorted({*parts[0], *parts[1]}) if parts[0].get(at) != parts[1].get(at)):
            seen, values = {each.get(at) for each in usual}, [each.get(at) for each in parts]
            agrees = aspect is not Aspect.MEMORY and not seen.isdisjoint(values)
            first = int(agrees and values[0] in seen)
            is_steady = len(seen) == 1
            for order in (0, 1) if not agrees else (first,) if repeats_always else ():
                if is_steady:
                    if isinstance(repeated := again(order), Unavailable):
                        return repeated
                    is_steady = _parts(repeated, aspect).get(at) == values[order]
            if is_steady:
                shown = (at, None) if aspect is Aspect.MEMORY else (values[first], values[1 - first])
                differences.append(Difference(aspect, first, *shown))
                varying.discard(aspect)
                break
            varying.add(aspect)
    return Effect(differences, frozenset(varying), unread)
