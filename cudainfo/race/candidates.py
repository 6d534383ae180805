"""Pairs up the forecast's accesses that overlap, and turns the most promising pairs into trials."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations_with_replacement, product
from typing import NamedTuple

from cudainfo.race.findings import Candidate, LinePair, Party, Trial, WarpId
from cudainfo.race.forecast import Step
from cudainfo.race.machine import Place
from cudainfo.race.sites import Conflict, Site, Strength, conflict

_ACTORS = 3
"""How many warps, blocks or lanes stand for all that do the same at one place."""
_ROUNDS = 3
"""How many of a warp's touches of one place are kept, where synchronisation lies between them."""
_MOST_ALTERNATIVES = 24


class _Touch(NamedTuple):
    step: Step
    lane: int


class _Scope(NamedTuple):
    """Touches can meet if they have one region and different actors."""

    region: Callable[[_Touch], Hashable]
    actor: Callable[[_Touch], Hashable]


_WARPS = _Scope(lambda touch: (touch.step.warp.block, touch.step.phase), lambda touch: touch.step.warp)
_BLOCKS = _Scope(lambda _touch: None, lambda touch: touch.step.warp.block)
_LANES = _Scope(lambda touch: (touch.step.warp, touch.step.lane_phase), lambda touch: touch.lane)


class _Pair(NamedTuple):
    one: _Touch
    other: _Touch
    expected: Conflict
    is_guess: bool
    company: Sequence[_Touch]
    """Other warps at the same accesses. Holding them too gives a guess more chances."""

    @property
    def is_ordered(self) -> bool:
        one, other = self.one.step, self.other.step
        return one.warp != other.warp and (one.follows(other) or other.follows(one))


def candidates(
    paths: Mapping[WarpId, Sequence[Step]], sites: Mapping[int, Site], pointers: int, preferred: Sequence[WarpId]
) -> dict[LinePair, list[Candidate]]:
    """`pointers` has the origins that stand for pointer arguments. `preferred` has all warps, and breaks ties."""
    best: dict[LinePair, dict[Hashable, tuple[tuple[float, ...], _Pair]]] = defaultdict(dict)
    places, turns = ({warp: at for at, warp in enumerate(warps)} for warps in (paths, preferred))
    for pair in _pairs([step for path in paths.values() for step in path], sites, pointers):
        one, other = pair.one.step, pair.other.step
        if (places[one.warp], one.order) > (places[other.warp], other.order):
            pair, one, other = pair._replace(one=pair.other, other=pair.one), other, one
        # Alternatives in other warps can be tried when these have been used up.
        kind = one.warp, other.warp, pair.expected, one.site.writes
        rank = *_cost(pair), max(turns[one.warp], turns[other.warp])
        kinds = best[frozenset((one.line, other.line))]
        if kind not in kinds or rank < kinds[kind][0]:
            kinds[kind] = rank, pair
    ranked = {lines: sorted(kinds.values(), key=lambda each: each[0]) for lines, kinds in best.items()}
    return {
        lines: [candidate for _, pair in pairs[:_MOST_ALTERNATIVES] for candidate in _candidates(pair, paths)]
        for lines, pairs in sorted(ranked.items(), key=lambda item: item[1][0][0])
    }


def _cost(pair: _Pair) -> tuple[float, ...]:
    """Of a lost update's pairs, the read and the write show more than the two writes do."""
    one, other = pair.one.step, pair.other.step
    needs_rival = one.warp in other.clock and other.has_competed
    blocks = len({warp.block for warp in (one.warp, other.warp, *one.clock, *other.clock)})
    flags = (pair.is_guess, one.warp == other.warp, one.site.writes and other.site.writes, needs_rival)
    return pair.expected.value, pair.is_ordered, *flags, blocks, one.order + other.order


def _pairs(steps: Sequence[Step], sites: Mapping[int, Site], pointers: int) -> Iterator[_Pair]:
    unit = min([4, *(step.site.access.size for step in steps)])
    by_place: dict[tuple[object, int], list[_Touch]] = defaultdict(list)
    by_space: dict[object, list[_Touch]] = defaultdict(list)
    for step in steps:
        offsets = step.site.offsets[::unit]
        for lane, (block, address) in step.places.items():
            for offset in () if address is None else offsets:
                by_place[block, (address or 0) + offset].append(_Touch(step, lane))
        for lane, place in list(step.places.items())[:1]:
            by_space[place.block].append(_Touch(step, lane))
    seen = set()
    for touches in by_place.values():
        if len(touches) > 1 and any(touch.step.site.writes for touch in touches):
            for one, other, company in _meetings(touches, (_WARPS, _BLOCKS, _LANES)):
                expected = _expected(one, other, sites)
                if expected and (key := (id(one.step), id(other.step), expected)) not in seen:
                    seen.add(key)
                    yield _Pair(one, other, expected, one.step.is_guess or other.step.is_guess, company)
    for touches in by_space.values():
        for one, other, company in _meetings(touches, (_WARPS, _BLOCKS)) if any(map(_is_blind, touches)) else ():
            bases = one.step.origins & pointers, other.step.origins & pointers
            may_overlap = _place(one).block is not None or not all(bases) or bases[0] & bases[1]
            expected = conflict(sites[one.step.site.pc], sites[other.step.site.pc])
            if expected and may_overlap and (_is_blind(one) or _is_blind(other)):
                yield _Pair(one, other, expected, True, company)


def _place(touch: _Touch) -> Place:
    return touch.step.places[touch.lane]


def _is_blind(touch: _Touch) -> bool:
    return _place(touch).address is None


def _meetings(touches: Sequence[_Touch], scopes: Iterable[_Scope]) -> Iterator[tuple[_Touch, _Touch, list[_Touch]]]:
    for region, actor in scopes:
        regions: dict[Hashable, dict[Hashable, dict[Hashable, list[_Touch]]]] = defaultdict(lambda: defaultdict(dict))
        for touch in touches:
            site = touch.step.site
            actors = regions[region(touch)][touch.step.line, site.writes, site.strength, _is_blind(touch)]
            if (kept := actors.get(actor(touch))) is None:
                if len(actors) < _ACTORS:
                    actors[actor(touch)] = [touch]
            elif len(kept) < _ROUNDS and kept[-1].step.clock is not touch.step.clock:
                kept.append(touch)
        for kinds in regions.values():
            for ones, others in combinations_with_replacement(kinds.values(), 2):
                company = [kept[0] for kept in (*ones.values(), *others.values())]
                for first, second in product(ones, others):
                    for one, other in product(ones[first], others[second]) if first != second else ():
                        yield one, other, company


def _expected(one: _Touch, other: _Touch, sites: Mapping[int, Site]) -> Conflict | None:
    first, second = sites[one.step.site.pc], sites[other.step.site.pc]
    is_in_step = one.step.warp == other.step.warp and one.step is not other.step
    if is_in_step and not first.strength is second.strength is Strength.PLAIN:
        return None
    found = conflict(first, second)
    if found and one.step.stored and other.step.stored and _place(one) == _place(other):
        value = one.step.stored.at(one.lane)
        return Conflict.SAME_VALUE if value is not None and value == other.step.stored.at(other.lane) else found
    return found


def _candidates(pair: _Pair, paths: Mapping[WarpId, Sequence[Step]]) -> Iterator[Candidate]:
    touches = [pair.one] if pair.one.step is pair.other.step else [pair.one, pair.other]
    is_within_warp = pair.one.step.warp == pair.other.step.warp
    if pair.is_guess and not is_within_warp:
        others = {touch.step.warp: touch for touch in pair.company}
        touches += (touch for warp, touch in others.items() if warp not in (pair.one.step.warp, pair.other.step.warp))
    is_staged = len(touches) == 2 and not is_within_warp and any(touch.step.has_competed for touch in touches)
    # Whoever is held first may keep a lock from the other, so both take a turn at being first.
    for ordered in (touches, touches[::-1]) if is_staged else (touches,):
        parties = tuple(_party(touch, paths[touch.step.warp], pair.is_guess) for touch in ordered)
        orders = tuple(touch.step.order for touch in ordered)
        yield Candidate(Trial(parties, is_staged), orders, pair.expected, pair.is_guess, pair.is_ordered)


def _party(touch: _Touch, path: Sequence[Step], is_guess: bool) -> Party:
    step, lanes = touch.step, -1 if is_guess else 1 << touch.lane
    visit = sum(earlier.site is step.site and bool(earlier.lanes & lanes) for earlier in path[: step.order + 1])
    return Party(step.warp, step.site.point, None if is_guess else touch.lane, visit, tuple(sorted(step.clock)))
