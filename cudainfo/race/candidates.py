"""Turns the most promising pairs of accesses into trials."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import islice

from cudainfo.race.findings import Candidate, HoldPoint, LinePair, Trial, WarpId
from cudainfo.race.forecast import Step
from cudainfo.race.overlaps import LaneAccess, Pair

_MOST_ALTERNATIVES, _MOST_SIBLINGS = 24, 8
Paths = Mapping[WarpId, Sequence[Step]]


def candidates(pairs: Iterable[Pair], paths: Paths, preferred: Sequence[WarpId]) -> dict[LinePair, list[Candidate]]:
    """Ranks the trials for each pair of lines. `preferred` has all warps, and breaks ties."""
    best: dict[LinePair, dict[Hashable, tuple[tuple[float, ...], Pair]]] = defaultdict(dict)
    places, turns = ({warp: at for at, warp in enumerate(warps)} for warps in (paths, preferred))
    for pair in pairs:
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
        lines: [
            candidate for pair in _diversified([pair for _, pair in found]) for candidate in _candidates(pair, paths)
        ]
        for lines, found in sorted(ranked.items(), key=lambda item: item[1][0][0])
    }


def _diversified(ranked: Sequence[Pair]) -> list[Pair]:
    """Puts different kinds of guess first, since one that fails will mostly fail in other warps too."""
    seen, keyed = Counter[Hashable](), []
    for pair in ranked:
        one, other = pair.one.step, pair.other.step
        seen[kind := (one.site.writes and other.site.writes, one.warp.block == other.warp.block)] += pair.is_guess
        keyed.append(((pair.expected.value, pair.is_ordered, seen[kind] if pair.is_guess else 0), pair))
    return [pair for _, pair in sorted(keyed, key=lambda each: each[0])[:_MOST_ALTERNATIVES]]


def _cost(pair: Pair) -> tuple[float, ...]:
    """The sort key of a pair. A read and a write explain a lost update better than its two writes do."""
    one, other = pair.one.step, pair.other.step
    waits_for_one = one.warp in other.clock and other.has_read_signal
    blocks = len({warp.block for warp in (one.warp, other.warp, *one.clock, *other.clock)})
    flags = (pair.is_guess, one.warp == other.warp, one.site.writes and other.site.writes, waits_for_one)
    return pair.expected.value, pair.is_ordered, *flags, blocks, one.order + other.order


def _candidates(pair: Pair, paths: Paths) -> Iterator[Candidate]:
    one, other = pair.one.step, pair.other.step
    accesses = [pair.one] if one is other else [pair.one, pair.other]
    if one.warp != other.warp and any(access.place.address is None for access in accesses):
        siblings = {access.step.warp: access for own in accesses for access in _sibling_accesses(own.step, paths)}
        accesses += (access for warp, access in siblings.items() if warp not in (one.warp, other.warp))
    is_staged = len(accesses) == 2 and one.warp != other.warp and (one.has_read_signal or other.has_read_signal)
    have_diverged = one.warp == other.warp and not one.lanes & other.lanes
    # Whoever is held first may keep a lock from the other, and either side of a branch may run first.
    for ordered in (accesses, accesses[::-1]) if is_staged or have_diverged else (accesses,):
        holds = tuple(_hold_point(access, paths[access.step.warp], pair.is_guess) for access in ordered)
        orders = tuple(access.step.order for access in ordered)
        yield Candidate(Trial(holds, is_staged), orders, pair.expected, pair.is_guess, pair.is_ordered)


def _sibling_accesses(step: Step, paths: Paths) -> list[LaneAccess]:
    """The same access in the block's other warps. Holding them too gives a guess more chances."""
    own = (path for warp, path in paths.items() if warp.block == step.warp.block)
    alike = (
        next((s for s in path if s.site is step.site and s.phase == step.phase and s.footprints), None) for path in own
    )
    return [LaneAccess(each, *min(each.places.items())) for each in islice(filter(None, alike), _MOST_SIBLINGS)]


def _hold_point(access: LaneAccess, path: Sequence[Step], is_guess: bool) -> HoldPoint:
    step, lanes = access.step, -1 if is_guess else 1 << access.lane
    visit = sum(earlier.site is step.site and bool(earlier.lanes & lanes) for earlier in path[: step.order + 1])
    return HoldPoint(*step.warp, step.site.point, None if is_guess else access.lane, visit, tuple(sorted(step.clock)))
