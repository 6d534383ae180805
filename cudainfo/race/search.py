"""Tries as many of a kernel's candidates as one launch allows."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from cudainfo.errors import Unavailable
from cudainfo.race import planning
from cudainfo.race.evidence import pending, races_among
from cudainfo.race.findings import Candidate, KernelSearch, LinePair, Party, Plan, Race, Trial
from cudainfo.race.launch import Launch, origins_of
from cudainfo.race.sites import CodePoint, Conflict
from cudainfo.race.trials import Held, advance_in_step, hold, time_limit

_MOST_ATTEMPTS = 4
"""For each pair of lines."""
_MOST_LONG_SHOTS = 16
"""For each kernel. They seldom find a race, and most need a run to themselves."""
_NOT_MOVED = -1
ONLY_LONG_SHOTS = Unavailable("the pairs that were left were guesses, or seemed to be ordered by locks or flags")
COPIES = Unavailable("without lines, one race stands for all between like instructions on one array", "use -lineinfo")
NOT_RESIDENT = Unavailable("the blocks that it had chosen were not resident", "--seed chooses others")

Announce = Callable[[float | None], None]
"""Called before a trial with its deadline, and with None when the findings have changed."""


def attempt(
    launch: Launch,
    trial: Trial,
    deadline: float,
    origins: Mapping[CodePoint, int],
    visited: Mapping[Party, int] | None = None,
    stays: bool = False,
) -> tuple[list[Held], list[Race]]:
    """Returns where the warps stand, and the races there. With `stays`, lanes in step stay at the first access."""
    held = hold(launch, trial, deadline, visited)
    accesses = [each for one in held for each in pending(launch, one)]
    if held and trial.is_in_step and not stays:
        later, lanes = trial.parties[1], launch.warps()[held[0].party.warp].raw.valid_mask
        for each in accesses:
            each.meant()
        moved = advance_in_step(launch, later, later.visit - (visited or {}).get(later, 0), deadline)
        held = [moved] if moved else []
        accesses += (each for each in (pending(launch, moved) if moved else ()) if lanes >> each.access.lane & 1)
    return held, races_among(launch, accesses, trial, origins)


class LaunchSearch:
    def __init__(self, launch: Launch, kernel: KernelSearch, seed: int, announce: Announce) -> None:
        self._launch, self._kernel, self._announce = launch, kernel, announce
        kernel.plan = self._plan = kernel.plan or planning.plan(launch, seed)
        planning.note_waiting(launch, self._plan.waiting)
        announce(None)
        self._positions = dict.fromkeys(launch.warps(), _NOT_MOVED)
        """For the warps whose place in their path is known."""
        self._is_fresh = True

    def run(self, deadline: float) -> None:
        kernel, clock = self._kernel, self._launch.mover.clock
        while clock() < deadline and (chosen := self._next()):
            lines, candidate = chosen
            # Noted first, so that a trial which hangs or kills the debugger is not repeated.
            self._plan.candidates[lines].remove(candidate)
            kernel.attempts[lines] += 1
            self._settle(lines)
            limit = min(deadline, clock() + time_limit(candidate.trial))
            self._announce(limit)
            self._try(candidate, limit)
            self._announce(None)
        left = [self._plan.candidates[lines][0] for lines in kernel.open_pairs]
        if left and not any(map(self._is_allowed, left)):
            kernel.trouble = ONLY_LONG_SHOTS
        elif left and self._is_fresh and clock() < deadline:
            kernel.trouble = NOT_RESIDENT

    def _next(self) -> tuple[LinePair, Candidate] | None:
        """Each pair of lines gets a first attempt before any gets a second. Earlier accesses leave more to try."""
        options = []
        for lines in self._kernel.open_pairs:
            best, *_ = alternatives = self._plan.candidates[lines]
            as_good = (each for each in alternatives if _quality(each) == _quality(best))
            if candidate := next(filter(self._is_possible, as_good), None):
                cost = candidate.is_ordered, candidate.expected.value, max(candidate.orders)
                options.append(((self._kernel.attempts[lines], *cost), lines, candidate))
        return min(options, key=lambda option: option[0])[1:] if options else None

    def _is_allowed(self, candidate: Candidate) -> bool:
        return not candidate.is_long_shot or self._kernel.long_shots < _MOST_LONG_SHOTS

    def _is_possible(self, candidate: Candidate) -> bool:
        trial, positions = candidate.trial, self._positions
        if (trial.is_staged and not self._is_fresh) or not self._is_allowed(candidate):
            return False
        pairs = zip(trial.parties, candidate.orders, strict=True)
        return all(party.warp in positions and positions[party.warp] <= order for party, order in pairs)

    def _try(self, candidate: Candidate, deadline: float) -> None:
        kernel, trial = self._kernel, candidate.trial
        orders = dict(zip(trial.parties, candidate.orders, strict=True))
        places = {party: self._positions[party.warp] for party in trial.parties}
        if trial.is_within_warp:
            places |= dict.fromkeys(trial.parties[1:], candidate.orders[0])
        visited = {party: _visits(self._plan, party, place) for party, place in places.items()}
        self._is_fresh = False
        for warp in {warp for party in trial.parties for warp in (party.warp, *party.helpers)}:
            self._positions.pop(warp, None)
        held, races = attempt(self._launch, trial, deadline, self._plan.origins, visited)
        self._positions.update({each.party.warp: orders[each.party] for each in held if not candidate.is_guess})
        kernel.long_shots += candidate.is_long_shot and not any(race.conflict is Conflict.RACE for race in races)
        kernel.limits |= self._launch.limits
        for race in races:
            earlier = kernel.races.get(race.lines)
            if earlier is None or race.conflict.value < earlier.conflict.value:
                kernel.races[race.lines] = race
            self._settle(race.lines)
            if race.conflict.may_count and not any(line.is_source for line in race.lines):
                self._settle_copies(race)

    def _settle_copies(self, race: Race) -> None:
        """Without lines, each round of an unrolled loop would be a race of its own."""

        def shape(trial: Trial) -> set[tuple[str, int]]:
            launch, origins = self._launch, self._plan.origins
            points = (party.point for party in trial.parties[:2])
            return {(launch.sites[launch.pcs[at]].statement.name, origins.get(at, 0) & pointers) for at in points}

        pointers, left = origins_of(self._launch.pointers), self._plan.candidates
        if copies := [lines for lines in self._kernel.open_pairs if shape(left[lines][0].trial) == shape(race.trial)]:
            self._kernel.settled.update(copies)
            self._kernel.limits.add(COPIES)

    def _settle(self, lines: LinePair) -> None:
        """Drops the candidates that could add nothing to what is known."""
        kernel, left = self._kernel, self._plan.candidates.get(lines, [])
        if race := kernel.races.get(lines):
            left[:] = [each for each in left if each.expected.value < race.conflict.value]
        if not left or kernel.attempts[lines] >= _MOST_ATTEMPTS:
            kernel.settled.add(lines)


def _quality(candidate: Candidate) -> tuple[Conflict, bool, bool, bool]:
    return candidate.expected, candidate.is_ordered, candidate.is_guess, candidate.trial.is_within_warp


def _visits(plan: Plan, party: Party, place: int) -> int:
    lanes = -1 if party.lane is None else 1 << party.lane
    return sum(point == party.point and bool(there & lanes) for point, there in plan.paths[party.warp][: place + 1])
