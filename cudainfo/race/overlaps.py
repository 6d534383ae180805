"""Pairs up the forecast's accesses that overlap, or that may where their addresses are not known."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import combinations, combinations_with_replacement, compress, product, repeat
from operator import ne
from typing import NamedTuple

from cudainfo.emulator.multi_warp import Footprint
from cudainfo.model import Dim3
from cudainfo.race.findings import Line, LinePair, WarpId
from cudainfo.race.forecast import Place, Step
from cudainfo.race.sites import Conflict, Site, Strength, conflict
from cudainfo.sass.opcodes import Space
from cudainfo.support.grouping import grouped

_ACTORS = 3
"""How many warps, blocks or lanes are kept for each place. As many again are, if they store or lock differently."""
_ROUNDS = 3
"""How many of an actor's accesses of one place are kept, where they differ."""
_ENOUGH_PAIRS = 2000
"""Once two lines have this many sure pairs between warps, no more of their words are paired. Few get a trial."""


class LaneAccess(NamedTuple):
    step: Step
    lane: int
    place: Place
    bytes_of_word: int = 0b1111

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

    @property
    def is_sure(self) -> bool:
        """Whether it is of the kind that ranks first: a race between warps, with no guess and nothing to order it."""
        is_between_warps = self.one.step.warp != self.other.step.warp
        return self.expected is Conflict.RACE and is_between_warps and not (self.is_guess or self.is_ordered)


class _Scope(NamedTuple):
    """A level at which accesses are concurrent: those that have one region and different actors."""

    region: Callable[[LaneAccess], Hashable]
    actor: Callable[[LaneAccess], Hashable]


_WARPS = _Scope(lambda access: (access.step.warp.block, access.step.phase), lambda access: access.step.warp)
_BLOCKS = _Scope(lambda _touch: None, lambda access: access.step.warp.block)
_LANES = _Scope(lambda access: (access.step.warp, access.step.lane_phase), lambda access: access.lane)


def pairs(steps: Sequence[Step], sites: Mapping[int, Site], pointers: int) -> Iterator[Pair]:
    """Yields the pairs that may race. `pointers` has the origins that stand for pointer arguments."""
    seen, sure = set(), Counter[LinePair]()

    @cache
    def conflicting_lines(places: frozenset[tuple[int, Line, bool]]) -> set[LinePair]:
        """Each place has whether it is accessed more than once, since only then can it conflict with itself."""
        every = (*combinations(places, 2), *((place, place) for place in places if place[2]))
        return {frozenset((one[1], other[1])) for one, other in every if conflict(sites[one[0]], sites[other[0]])}

    # Early accesses are the quickest to come to.
    for accesses in sorted(_by_contested_word(steps), key=lambda accesses: accesses[0].step.order):
        counts = Counter((access.step.site.pc, access.step.line) for access in accesses)
        places = frozenset((pc, line, count > 1) for (pc, line), count in counts.items())
        if all(sure[lines] >= _ENOUGH_PAIRS for lines in conflicting_lines(places)):
            continue
        for one, other in _concurrent_pairs(accesses, (_WARPS, _BLOCKS, _LANES), sites):
            expected = _expected(one, other, sites)
            if expected and (key := (id(one.step), id(other.step), expected)) not in seen:
                seen.add(key)
                yield (pair := Pair(one, other, expected, one.step.is_guess or other.step.is_guess))
                sure[frozenset((one.step.line, other.step.line))] += pair.is_sure
    by_space: dict[object, list[LaneAccess]] = defaultdict(list)
    for step in steps if any(step.lacks_address for step in steps) else ():
        space, lanes, addresses = step.footprints[-1 if step.lacks_address else 0]
        place = Place(step.warp.block if space is Space.SHARED else None, addresses[0] if addresses else None)
        by_space[place.block].append(LaneAccess(step, lanes[0], place))
    for accesses in by_space.values():
        for one, other in _concurrent_pairs(accesses, (_WARPS, _BLOCKS), sites):
            bases = one.step.origins & pointers, other.step.origins & pointers
            may_overlap = one.place.block is not None or not all(bases) or bases[0] & bases[1]
            expected = _expected(one, other, sites)
            if expected and may_overlap and None in (one.place.address, other.place.address):
                yield Pair(one, other, expected, True)


def _by_contested_word(steps: Sequence[Step]) -> Iterator[list[LaneAccess]]:
    """Groups the accesses by contested word. A word of shared memory counts anew behind each block barrier."""
    regions: dict[tuple[Dim3 | None, int], list[tuple[Step, Footprint]]] = defaultdict(list)
    for step in sorted(steps, key=lambda step: not step.site.writes):
        in_global, in_shared = regions[None, 0], regions[step.warp.block, step.phase]
        for footprint in step.footprints:
            if footprint.addresses:
                (in_shared if footprint.space is Space.SHARED else in_global).append((step, footprint))
    for (block, _), accesses in regions.items():
        contested, by_word = _contested_words(accesses), defaultdict[int, list[LaneAccess]](list)
        for step, footprint in accesses if contested else ():
            size = step.site.access.size
            if contested.isdisjoint(_words(footprint, size)):
                continue
            for lane, address in _representative_lanes(step, footprint):
                for word in range(address & -4, address + size, 4):
                    if word in contested:
                        covered = (1 << min(size, 4)) - 1 << address % 4
                        by_word[word].append(LaneAccess(step, lane, Place(block, address), covered))
        yield from by_word.values()


def _contested_words(accesses: Sequence[tuple[Step, Footprint]]) -> set[int]:
    """The words that one thread writes and another accesses. Most programs have few. The writes have to come first."""
    writers: dict[int, tuple[WarpId, int]] = {}
    contested: set[int] = set()
    for step, footprint in accesses:
        size, writes = step.site.access.size, step.site.writes
        if not (writes or writers):
            break
        words = _words(footprint, size)
        if writes or not writers.keys().isdisjoint(words):
            threads = [*zip(repeat(step.warp), footprint.lanes)] * max(1, size // 4)
            first = list(map(writers.setdefault if writes else writers.get, words, threads))
            if first != threads:
                contested.update(compress(words, map(ne, first, threads)))
    return contested


def _words(footprint: Footprint, size: int) -> Sequence[int]:
    """The address of each lane's first word, then of each lane's second, and so on."""
    if size == 4:
        return footprint.addresses
    return [address + offset & -4 for offset in range(0, size, 4) for address in footprint.addresses]


def _representative_lanes(step: Step, footprint: Footprint) -> Iterable[tuple[int, int]]:
    """Keeps two of the lanes that make the same access, since any other thread differs from one of them."""
    _, lanes, addresses = footprint
    accesses = zip(lanes, addresses, strict=True)
    if len(set(addresses)) == len(addresses):
        return accesses
    alike = grouped(((at, step.stored and step.stored.at(lane)), (lane, at)) for lane, at in accesses)
    return (each for own in alike.values() for each in own[:2])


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
