"""Brings the parties of a trial to their accesses and holds them there, and then lets one of them go first."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from cudainfo.analysis.waits.barrier_sites import site_at
from cudainfo.freeze.goals import Goal
from cudainfo.model import Unavailable, Warp
from cudainfo.race.findings import Party, Trial, WarpId
from cudainfo.race.launch import Launch
from cudainfo.race.sites import lane_ordering

_SECONDS, _SECONDS_A_BLOCK = 8.0, 0.6
"""The time limit of a trial. The driver takes 0.26 s over each SM whose warps exit or block."""
_FEW_BLOCKS = 8
TIMED_OUT = Unavailable("a trial ran out of time before its warps had arrived")


class _Until(Goal):
    """To run to one of the stops, for as long as that is wanted."""

    def __init__(self, is_over: Callable[[], bool], stops: frozenset[int] = frozenset()) -> None:
        self._is_over, self.stops = is_over, stops

    @property
    def is_void(self) -> bool:  # type: ignore[override]
        return self._is_over()

    def is_reached(self, warp: Warp) -> bool:
        return warp.pc in self.stops


class _Approach(_Until):
    """To stand before an access, at the visit that the party names."""

    def __init__(self, launch: Launch, party: Party, visits_left: int, is_late: Callable[[], bool]) -> None:
        self.party, self.pc, self._left = party, launch.pcs[party.point], visits_left
        super().__init__(is_late, frozenset([self.pc]))
        self._launch = launch
        self._lanes = -1 if party.lane is None else 1 << party.lane
        self.is_through = True
        """Whether it is sure not to be inside a barrier, which holds a warp at the instruction behind it."""

    @property
    def has_arrived(self) -> bool:
        return self._left <= 0

    def is_reached(self, warp: Warp) -> bool:
        if warp.pc == self.pc and warp.active_mask & self._lanes:
            launch, self._left = self._launch, self._left - 1
            is_free = warp.broken or site_at(launch.program.cfg(self.pc), self.pc) is None
            self.is_through = is_free or launch.mover.barriers.is_released(launch.key(self.party.warp))
        return self.has_arrived


class Held(NamedTuple):
    party: Party
    pc: int


def time_limit(trial: Trial) -> float:
    blocks = {warp.block for party in trial.parties for warp in (party.warp, *party.helpers)}
    return _SECONDS + _SECONDS_A_BLOCK * len(blocks)


def hold(launch: Launch, trial: Trial, deadline: float, visited: Mapping[Party, int] | None = None) -> list[Held]:
    """Returns the parties that are proved to stand before their accesses. Of a warp's lanes it holds the first party.

    `visited` has the visits that a party's warp has made already.
    """

    def is_late() -> bool:
        return launch.mover.clock() > deadline

    def helper_of(warp: WarpId) -> Goal:
        helped = [each for each in approaches if warp in each.party.helpers]
        return _Until(lambda: all(each.has_arrived for each in helped) or is_late())

    parties = trial.parties[:1] if trial.is_within_warp else trial.parties
    approaches = [_Approach(launch, party, party.visit - (visited or {}).get(party, 0), is_late) for party in parties]
    for stage in (approaches[:1], approaches) if trial.is_staged else (approaches,):
        coming = [each for each in stage if not each.has_arrived]
        goals = {warp: helper_of(warp) for each in coming for warp in each.party.helpers}
        goals |= {each.party.warp: each for each in approaches if each in coming or each.party.warp in goals}
        standing = {each.party.warp for each in approaches if each.has_arrived}
        moving = {warp: goal for warp, goal in goals.items() if warp not in standing}
        launch.move(moving, last=[each.party.warp.block for each in coming])
    if is_late():
        launch.limits.add(TIMED_OUT)
    warps = launch.warps()
    arrived = (each for each in approaches if each.has_arrived and each.is_through and each.party.warp in warps)
    return [Held(each.party, each.pc) for each in arrived if warps[each.party.warp].raw.pc == each.pc]


def advance_in_step(launch: Launch, party: Party, visits_left: int, deadline: float) -> Held | None:
    """Runs a held warp on to another access. None if it meets anything on the way that may order its lanes."""

    class Unordered(_Approach):
        def is_reached(self, warp: Warp) -> bool:
            return super().is_reached(warp) or warp.pc in ordering

    ordering = lane_ordering(launch.program, launch.sites)
    if launch.warps()[party.warp].raw.pc in ordering:
        return None
    goal = Unordered(launch, party, max(1, visits_left), lambda: launch.mover.clock() > deadline)
    goal.stops |= ordering
    launch.move({party.warp: goal})
    warp = launch.warps().get(party.warp)
    return Held(party, goal.pc) if goal.has_arrived and warp and warp.raw.pc == goal.pc else None


def let_go_first(launch: Launch, held: Sequence[Held], first: int, deadline: float) -> bool:
    """Returns whether that party has made its access while the other stands still.

    The warps around them run too, but stop short of the other's access. Else they would decide the result by chance.
    """
    leader, follower, warps = held[first], held[1 - first], launch.warps()
    blocks = {warp.block for warp in warps}
    blocks = blocks if len(blocks) <= _FEW_BLOCKS else {leader.party.warp.block, follower.party.warp.block}
    before = warps[leader.party.warp].raw
    own = _Until(lambda: launch.mover.clock() > deadline, frozenset(launch.program.onward(leader.pc)))
    launch.move({leader.party.warp: own})
    now = launch.warps()
    if leader.party.warp in now and now[leader.party.warp].raw.pc == before.pc:
        return False
    others = _Until(lambda: launch.mover.clock() > deadline, frozenset([follower.pc]))
    running = (warp for warp, each in now.items() if warp.block in blocks and each.raw.pc != follower.pc)
    launch.move(dict.fromkeys(running, others), first=[leader.party.warp.block])
    return True
