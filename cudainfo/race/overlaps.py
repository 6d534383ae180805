"""Pairs up the forecast's accesses that overlap, or that may where their addresses are not known."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations_with_replacement, product
from typing import NamedTuple

from cudainfo.emulator.multi_warp import Place
from cudainfo.race.forecast import Step
from cudainfo.race.sites import Conflict, Site, Strength, conflict
from cudainfo.support.grouping import grouped

_ACTORS = 3
"""How many warps, blocks or lanes are kept for each place. As many again are, if they store or lock differently."""
_ROUNDS = 3
"""How many of an actor's accesses of one place are kept, where they differ."""


class LaneAccess(NamedTuple):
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
    one: LaneAccess
    other: LaneAccess
    expected: Conflict
    is_guess: bool

    @property
    def is_ordered(self) -> bool:
        one, other = self.one.step, self.other.step
        return one.warp != other.warp and (one.follows(other) or other.follows(one))


class _Scope(NamedTuple):
    """A level at which accesses are concurrent: those that have one region and different actors."""

    region: Callable[[LaneAccess], Hashable]
    actor: Callable[[LaneAccess], Hashable]


_WARPS = _Scope(lambda access: (access.step.warp.block, access.step.phase), lambda access: access.step.warp)
_BLOCKS = _Scope(lambda _touch: None, lambda access: access.step.warp.block)
_LANES = _Scope(lambda access: (access.step.warp, access.step.lane_phase), lambda access: access.lane)


def pairs(steps: Sequence[Step], sites: Mapping[int, Site], pointers: int) -> Iterator[Pair]:
    """Yields the pairs that may race. `pointers` has the origins that stand for pointer arguments."""
    seen = set()
    for accesses in _by_written_word(steps):
        for one, other in _concurrent_pairs(accesses, (_WARPS, _BLOCKS, _LANES), sites) if len(accesses) > 1 else ():
            expected = _expected(one, other, sites)
            if expected and (key := (id(one.step), id(other.step), expected)) not in seen:
                seen.add(key)
                yield Pair(one, other, expected, one.step.is_guess or other.step.is_guess)
    by_space: dict[object, list[LaneAccess]] = defaultdict(list)
    for step in steps if any(step.lanes_without_address for step in steps) else ():
        for lane in [*step.lanes_without_address, *step.places][:1]:
            by_space[step.places[lane].block].append(LaneAccess(step, lane))
    for accesses in by_space.values():
        for one, other in _concurrent_pairs(accesses, (_WARPS, _BLOCKS), sites):
            bases = one.step.origins & pointers, other.step.origins & pointers
            may_overlap = one.place.block is not None or not all(bases) or bases[0] & bases[1]
            expected = _expected(one, other, sites)
            if expected and may_overlap and None in (one.place.address, other.place.address):
                yield Pair(one, other, expected, True)


def _by_written_word(steps: Sequence[Step]) -> Iterable[list[LaneAccess]]:
    """Groups the accesses by written word. A word of shared memory counts anew behind each block barrier."""
    regions: dict[object, dict[int, list[LaneAccess]]] = defaultdict(dict)
    for step in sorted(steps, key=lambda step: not step.site.writes):
        size, writes = step.site.access.size, step.site.writes
        in_global, in_shared = regions[None], regions[step.warp.block, step.phase]
        for lane, (block, address) in _representative_lanes(step):
            words = in_global if block is None else in_shared
            if address is not None and (words or writes):
                for word in range(address // 4, (address + size + 3) // 4):
                    if writes or word in words:
                        words.setdefault(word, []).append(
                            LaneAccess(step, lane, (1 << min(size, 4)) - 1 << address % 4)
                        )
    return (accesses for words in regions.values() for accesses in words.values())


def _representative_lanes(step: Step) -> Iterable[tuple[int, Place]]:
    """Keeps two of the lanes that make the same access, since any other thread differs from one of them."""
    if len(set(step.places.values())) == len(step.places):
        return step.places.items()
    alike = grouped(((at, step.stored and step.stored.at(lane)), (lane, at)) for lane, at in step.places.items())
    return (each for lanes in alike.values() for each in lanes[:2])


def _concurrent_pairs(
    accesses: Sequence[LaneAccess], scopes: Iterable[_Scope], sites: Mapping[int, Site]
) -> Iterator[tuple[LaneAccess, LaneAccess]]:
    for region, actor in scopes:
        regions: dict[Hashable, dict[Hashable, dict[Hashable, list[LaneAccess]]]] = defaultdict(
            lambda: defaultdict(dict)
        )
        for access in accesses if len(set(map(actor, accesses))) > 1 else ():
            site = sites[access.step.site.pc]
            kind = access.step.line, site.writes, site.strength, access.bytes_of_word, access.place.address is None
            _keep(regions[region(access)][kind], actor(access), access)
        for kinds in regions.values():
            for ones, others in combinations_with_replacement(kinds.values(), 2):
                one, other = (next(iter(each.values()))[0] for each in (ones, others))
                if one.bytes_of_word & other.bytes_of_word and conflict(
                    sites[one.step.site.pc], sites[other.step.site.pc]
                ):
                    for first, second in product(ones, others):
                        yield from product(ones[first], others[second]) if first != second else ()


def _keep(actors: dict[Hashable, list[LaneAccess]], actor: Hashable, access: LaneAccess) -> None:
    if kept := actors.get(actor):
        if len(kept) < _ROUNDS and (kept[-1].step.clock is not access.step.clock or kept[-1].stored != access.stored):
            kept.append(access)
    elif len(actors) < _ACTORS:
        actors[actor] = [access]
    elif len(actors) < 2 * _ACTORS:
        first, second, *_ = firsts = [each[0] for each in actors.values()]
        has_other_lock = second.step.follows(first.step) and not access.step.follows(first.step)
        if has_other_lock or all(each.stored != access.stored for each in firsts):
            actors[actor] = [access]


def _expected(one: LaneAccess, other: LaneAccess, sites: Mapping[int, Site]) -> Conflict | None:
    first, second = sites[one.step.site.pc], sites[other.step.site.pc]
    is_lockstep = one.step.warp == other.step.warp and one.step is not other.step
    if is_lockstep and Strength.PLAIN not in (first.strength, second.strength):
        return None
    found = conflict(first, second)
    is_same = one.place == other.place and one.stored is not None and one.stored == other.stored
    return Conflict.SAME_VALUE if found and is_same else found
