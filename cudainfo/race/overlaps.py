"""Pairs up the forecast's accesses that overlap, or that may where their addresses are not known."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations_with_replacement, product
from typing import NamedTuple

from cudainfo.emulator.multi_warp import Place
from cudainfo.race.forecast import Step
from cudainfo.race.sites import Conflict, Site, Strength, conflict

_ACTORS = 3
"""How many warps, blocks or lanes stand for all that do the same at one place. As many more may, if they differ."""
_ROUNDS = 3
"""How many of an actor's touches of one place are kept, where they differ."""


class Touch(NamedTuple):
    step: Step
    lane: int
    bytes_of_word: int = 0b1111

    @property
    def place(self) -> Place:
        return self.step.places[self.lane]

    @property
    def stored(self) -> int | None:
        return self.step.stored.at(self.lane) if self.step.stored else None


class Pair(NamedTuple):
    one: Touch
    other: Touch
    expected: Conflict
    is_guess: bool

    @property
    def is_ordered(self) -> bool:
        one, other = self.one.step, self.other.step
        return one.warp != other.warp and (one.follows(other) or other.follows(one))


class _Scope(NamedTuple):
    """Touches can meet if they have one region and different actors."""

    region: Callable[[Touch], Hashable]
    actor: Callable[[Touch], Hashable]


_WARPS = _Scope(lambda touch: (touch.step.warp.block, touch.step.phase), lambda touch: touch.step.warp)
_BLOCKS = _Scope(lambda _touch: None, lambda touch: touch.step.warp.block)
_LANES = _Scope(lambda touch: (touch.step.warp, touch.step.lane_phase), lambda touch: touch.lane)


def pairs(steps: Sequence[Step], sites: Mapping[int, Site], pointers: int) -> Iterator[Pair]:
    """`pointers` has the origins that stand for pointer arguments."""
    seen = set()
    for touches in _by_written_word(steps):
        for one, other in _meetings(touches, (_WARPS, _BLOCKS, _LANES), sites) if len(touches) > 1 else ():
            expected = _expected(one, other, sites)
            if expected and (key := (id(one.step), id(other.step), expected)) not in seen:
                seen.add(key)
                yield Pair(one, other, expected, one.step.is_guess or other.step.is_guess)
    by_space: dict[object, list[Touch]] = defaultdict(list)
    for step in steps if any(step.lanes_without_address for step in steps) else ():
        for lane in [*step.lanes_without_address, *step.places][:1]:
            by_space[step.places[lane].block].append(Touch(step, lane))
    for touches in by_space.values():
        for one, other in _meetings(touches, (_WARPS, _BLOCKS), sites):
            bases = one.step.origins & pointers, other.step.origins & pointers
            may_overlap = one.place.block is not None or not all(bases) or bases[0] & bases[1]
            expected = _expected(one, other, sites)
            if expected and may_overlap and None in (one.place.address, other.place.address):
                yield Pair(one, other, expected, True)


def _by_written_word(steps: Sequence[Step]) -> Iterable[list[Touch]]:
    """A word of shared memory is a new one behind each block barrier."""
    regions: dict[object, dict[int, list[Touch]]] = defaultdict(dict)
    for step in sorted(steps, key=lambda step: not step.site.writes):
        size, writes = step.site.access.size, step.site.writes
        in_global, in_shared = regions[None], regions[step.warp.block, step.phase]
        for lane, (block, address) in _telling_lanes(step):
            words = in_global if block is None else in_shared
            if address is not None and (words or writes):
                for word in range(address // 4, (address + size + 3) // 4):
                    if writes or word in words:
                        words.setdefault(word, []).append(Touch(step, lane, (1 << min(size, 4)) - 1 << address % 4))
    return (touches for words in regions.values() for touches in words.values())


def _telling_lanes(step: Step) -> Iterable[tuple[int, Place]]:
    """Of lanes that do the same, two are enough: any other thread differs from one of them."""
    if len(set(step.places.values())) == len(step.places):
        return step.places.items()
    alike = defaultdict(list)
    for lane, place in step.places.items():
        alike[place, step.stored and step.stored.at(lane)].append((lane, place))
    return (each for lanes in alike.values() for each in lanes[:2])


def _meetings(
    touches: Sequence[Touch], scopes: Iterable[_Scope], sites: Mapping[int, Site]
) -> Iterator[tuple[Touch, Touch]]:
    for region, actor in scopes:
        regions: dict[Hashable, dict[Hashable, dict[Hashable, list[Touch]]]] = defaultdict(lambda: defaultdict(dict))
        for touch in touches if len(set(map(actor, touches))) > 1 else ():
            site = sites[touch.step.site.pc]
            kind = touch.step.line, site.writes, site.strength, touch.bytes_of_word, touch.place.address is None
            _keep(regions[region(touch)][kind], actor(touch), touch)
        for kinds in regions.values():
            for ones, others in combinations_with_replacement(kinds.values(), 2):
                one, other = (next(iter(each.values()))[0] for each in (ones, others))
                if one.bytes_of_word & other.bytes_of_word and conflict(
                    sites[one.step.site.pc], sites[other.step.site.pc]
                ):
                    for first, second in product(ones, others):
                        yield from product(ones[first], others[second]) if first != second else ()


def _keep(actors: dict[Hashable, list[Touch]], actor: Hashable, touch: Touch) -> None:
    if kept := actors.get(actor):
        if len(kept) < _ROUNDS and (kept[-1].step.clock is not touch.step.clock or kept[-1].stored != touch.stored):
            kept.append(touch)
    elif len(actors) < _ACTORS:
        actors[actor] = [touch]
    elif len(actors) < 2 * _ACTORS:
        first, second, *_ = firsts = [each[0] for each in actors.values()]
        has_other_lock = second.step.follows(first.step) and not touch.step.follows(first.step)
        if has_other_lock or all(each.stored != touch.stored for each in firsts):
            actors[actor] = [touch]


def _expected(one: Touch, other: Touch, sites: Mapping[int, Site]) -> Conflict | None:
    first, second = sites[one.step.site.pc], sites[other.step.site.pc]
    is_in_step = one.step.warp == other.step.warp and one.step is not other.step
    if is_in_step and Strength.PLAIN not in (first.strength, second.strength):
        return None
    found = conflict(first, second)
    is_same = one.place == other.place and one.stored is not None and one.stored == other.stored
    return Conflict.SAME_VALUE if found and is_same else found
