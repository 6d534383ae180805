"""Tries as many of a kernel's candidates as one launch allows."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from cudainfo.errors import Unavailable
from cudainfo.race import planning
from cudainfo.race.evidence import pending, races_among
from cudainfo.race.findings import Candidate, HoldPoint, KernelSearch, LinePair, Plan, Race, Trial
from cudainfo.race.launch import Launch, origins_of
from cudainfo.race.sites import CodePoint, Conflict
from cudainfo.race.trials import Held, advance_in_lockstep, hold_warps, time_limit
from cudainfo.support import log

_MOST_ATTEMPTS = 4
"""For each pair of lines."""
_MOST_UNLIKELY_TRIALS = 16
"""For each kernel. They seldom find a race, and most need a run of their own."""
_NOT_MOVED = -1
ONLY_UNLIKELY = Unavailable("the remaining pairs rest on guesses, or seem to be ordered by locks or flags")
SIMILAR_RACES = Unavailable(
    "without line information, similar races on one array are reported once",
    "give nvcc -lineinfo, or unset TRITON_DISABLE_LINE_INFO",
)
NOT_RESIDENT = Unavailable("the blocks that it had chosen were not resident", "--seed chooses others")

Checkpoint = Callable[[float | None], None]
"""Called before a trial with its deadline, and with None when the findings have changed."""


def attempt(
    launch: Launch,
    trial: Trial,
    deadline: float,
    origins: Mapping[CodePoint, int],
    visited: Mapping[HoldPoint, int] | None = None,
    stays: bool = False,
) -> tuple[list[Held], list[Race]]:
    """Runs a trial, and returns the held warps and their races. With `stays`, lanes stop at the first access."""
    held = hold_warps(launch, trial, deadline, visited)
    log.debug(__name__, "holding %d of %s", len(held), trial)
    accesses = [each for one in held for each in pending(launch, one)]
    if held and trial.is_lockstep and not stays:
        later, lanes = trial.holds[1], launch.warps()[held[0].hold.warp].raw.valid_mask
        for each in accesses:
            each.used_offsets()
        moved = advance_in_lockstep(launch, later, later.visit - (visited or {}).get(later, 0), deadline)
        held = [moved] if moved else []
        accesses += (each for each in (pending(launch, moved) if moved else ()) if lanes >> each.access.lane & 1)
    return held, races_among(launch, accesses, trial, origins)


class LaunchSearch:
    def __init__(self, launch: Launch, kernel: KernelSearch, seed: int, checkpoint: Checkpoint) -> None:
        self._launch, self._kernel, self._checkpoint = launch, kernel, checkpoint
        kernel.plan = self._plan = kernel.plan or planning.plan(launch, seed)
        planning.note_waiting(launch, self._plan.waiting)
        log.debug(__name__, "the plan has %d pairs of lines left", len(kernel.open_pairs))
        checkpoint(None)
        self._positions = dict.fromkeys(launch.warps(), _NOT_MOVED)
        """For the warps whose place in their path is known."""
        self._is_at_entry = True

    def run(self, deadline: float) -> tuple[Race, list[Held]] | None:
        """Returns the race that the last trial has left held, if that has orders to run."""
        kernel, clock, last = self._kernel, self._launch.controller.clock, None
        while clock() < deadline and (chosen := self._next()):
            lines, candidate = chosen
            limit = min(deadline, clock() + time_limit(candidate.trial))
            self._begin(lines, candidate, limit)
            held, races = self._try(candidate, limit)
            last = next(((race, held) for race in races if race.has_orders and race.trial == candidate.trial), None)
            self._checkpoint(None)
        left = [self._plan.candidates[lines][0] for lines in kernel.open_pairs]
        if left and not any(map(self._is_allowed, left)):
            kernel.why_ended = ONLY_UNLIKELY
        elif left and self._is_at_entry and clock() < deadline:
            kernel.why_ended = NOT_RESIDENT
        return last

    def _begin(self, lines: LinePair, candidate: Candidate, limit: float) -> None:
        """Uses the candidate up. The first time it is saved as untried, so that a hang by chance loses nothing."""
        kernel = self._kernel
        if is_new := candidate.trial not in kernel.begun:
            kernel.begun.add(candidate.trial)
            self._checkpoint(limit)
        self._plan.candidates[lines].remove(candidate)
        kernel.attempts[lines] += 1
        self._settle(lines)
        if not is_new:
            self._checkpoint(limit)

    def _next(self) -> tuple[LinePair, Candidate] | None:
        """Picks the next trial. Each pair of lines gets one before any gets two, and earlier accesses go first."""
        options = []
        for lines in self._kernel.open_pairs:
            best, *_ = alternatives = self._plan.candidates[lines]
            as_good = (each for each in alternatives if _quality(each) == _quality(best))
            if candidate := next(filter(self._is_possible, as_good), None):
                cost = candidate.is_ordered, candidate.expected.value, max(candidate.orders)
                options.append(((self._kernel.attempts[lines], *cost), lines, candidate))
        return min(options, key=lambda option: option[0])[1:] if options else None

    def _is_allowed(self, candidate: Candidate) -> bool:
        return not candidate.is_unlikely or self._kernel.unlikely_trials < _MOST_UNLIKELY_TRIALS

    def _is_possible(self, candidate: Candidate) -> bool:
        trial, positions = candidate.trial, self._positions
        if (trial.is_staged and not self._is_at_entry) or not self._is_allowed(candidate):
            return False
        pairs = zip(trial.holds, candidate.orders, strict=True)
        return all(hold.warp in positions and positions[hold.warp] <= order for hold, order in pairs)

    def _try(self, candidate: Candidate, deadline: float) -> tuple[list[Held], list[Race]]:
        kernel, trial = self._kernel, candidate.trial
        orders = dict(zip(trial.holds, candidate.orders, strict=True))
        places = {hold: self._positions[hold.warp] for hold in trial.holds}
        if trial.is_within_warp:
            places |= dict.fromkeys(trial.holds[1:], candidate.orders[0])
        visited = {hold: _visits(self._plan, hold, place) for hold, place in places.items()}
        self._is_at_entry = False
        for warp in {warp for hold in trial.holds for warp in (hold.warp, *hold.helpers)}:
            self._positions.pop(warp, None)
        held, races = attempt(self._launch, trial, deadline, self._plan.origins, visited)
        self._positions.update({each.hold.warp: orders[each.hold] for each in held if not candidate.is_guess})
        kernel.unlikely_trials += candidate.is_unlikely and not any(race.conflict is Conflict.RACE for race in races)
        kernel.limits |= self._launch.limits
        for race in races:
            earlier = kernel.races.get(race.lines)
            if earlier is None or race.conflict.value < earlier.conflict.value:
                kernel.races[race.lines] = race
            self._settle(race.lines)
            if race.conflict.may_count and not any(line.is_source for line in race.lines):
                self._settle_similar(race)
        return held, races

    def _settle_similar(self, race: Race) -> None:
        """Drops the pairs that look like this race. Without lines, each round of an unrolled loop would be reported."""

        def shape(trial: Trial) -> set[tuple[str, int]]:
            launch, origins = self._launch, self._plan.origins
            points = (hold.point for hold in trial.holds[:2])
            return {(launch.sites[launch.pcs[at]].statement.name, origins.get(at, 0) & pointers) for at in points}

        pointers, left = origins_of(self._launch.pointers), self._plan.candidates
        if similar := [lines for lines in self._kernel.open_pairs if shape(left[lines][0].trial) == shape(race.trial)]:
            self._kernel.settled.update(similar)
            self._kernel.limits.add(SIMILAR_RACES)

    def _settle(self, lines: LinePair) -> None:
        """Drops the candidates that could add nothing to what is known."""
        kernel, left = self._kernel, self._plan.candidates.get(lines, [])
        if race := kernel.races.get(lines):
            left[:] = [each for each in left if each.expected.value < race.conflict.value]
        if not left or kernel.attempts[lines] >= _MOST_ATTEMPTS:
            kernel.settled.add(lines)


def _quality(candidate: Candidate) -> tuple[Conflict, bool, bool, bool]:
    return candidate.expected, candidate.is_ordered, candidate.is_guess, candidate.trial.is_within_warp


def _visits(plan: Plan, hold: HoldPoint, place: int) -> int:
    lanes = -1 if hold.lane is None else 1 << hold.lane
    return sum(point == hold.point and bool(there & lanes) for point, there in plan.paths[hold.warp][: place + 1])
