"""Brings the warps of a trial to their accesses and holds them there, and then lets one of them go first."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from cudainfo.analysis.waits.barrier_sites import site_at
from cudainfo.freeze.goals import Goal
from cudainfo.model import Unavailable, Warp
from cudainfo.race.findings import HoldPoint, Trial, WarpId
from cudainfo.race.launch import Launch
from cudainfo.race.sites import lane_ordering

_SECONDS, _SECONDS_A_BLOCK = 8.0, 0.6
"""The time limit of a trial. The driver takes 0.26 s over each SM whose warps exit or block."""
_MOST_BLOCKS_RUN = 8
TIMED_OUT = Unavailable("a trial ran out of time before its warps had arrived")


class _Until(Goal):
    """The goal of running to one of the stops, until `is_over` cancels it."""

    def __init__(self, is_over: Callable[[], bool], stops: frozenset[int] = frozenset()) -> None:
        self._is_over, self.stops = is_over, stops

    @property
    def is_cancelled(self) -> bool:  # type: ignore[override]
        return self._is_over()

    def is_reached(self, warp: Warp) -> bool:
        return warp.pc in self.stops


class _Approach(_Until):
    """The goal of standing before an access, at the visit that the hold point names."""

    def __init__(self, launch: Launch, hold: HoldPoint, visits_left: int, is_late: Callable[[], bool]) -> None:
        self.hold, self.pc, self._left = hold, launch.pcs[hold.point], visits_left
        super().__init__(is_late, frozenset([self.pc]))
        self._launch = launch
        self._lanes = -1 if hold.lane is None else 1 << hold.lane
        self.is_past_barrier = True
        """Whether it is sure not to be inside a barrier, which holds a warp at the instruction behind it."""

    @property
    def has_arrived(self) -> bool:
        return self._left <= 0

    def is_reached(self, warp: Warp) -> bool:
        if warp.pc == self.pc and warp.active_mask & self._lanes:
            launch, self._left = self._launch, self._left - 1
            is_free = warp.broken or site_at(launch.program.cfg(self.pc), self.pc) is None
            self.is_past_barrier = is_free or launch.controller.barriers.is_released(launch.key(self.hold.warp))
        return self.has_arrived


class Held(NamedTuple):
    hold: HoldPoint
    pc: int


def time_limit(trial: Trial) -> float:
    blocks = {warp.block for hold in trial.holds for warp in (hold.warp, *hold.helpers)}
    return _SECONDS + _SECONDS_A_BLOCK * len(blocks)


def hold_warps(
    launch: Launch, trial: Trial, deadline: float, visited: Mapping[HoldPoint, int] | None = None
) -> list[Held]:
    """Runs the warps to their hold points, and returns those that are proved to stand there.

    Of two lanes of one warp, it holds the first. `visited` has the visits that a warp has made already.
    """

    def is_late() -> bool:
        return launch.controller.clock() > deadline

    holds = trial.holds[:1] if trial.is_within_warp else trial.holds
    approaches = [_Approach(launch, hold, hold.visit - (visited or {}).get(hold, 0), is_late) for hold in holds]
    for stage in (approaches[:1], approaches) if trial.is_staged else (approaches,):
        _run_stage(launch, [each for each in stage if not each.has_arrived], approaches, is_late)
    if is_late():
        launch.limits.add(TIMED_OUT)
    warps = launch.warps()
    arrived = (each for each in approaches if each.has_arrived and each.is_past_barrier and each.hold.warp in warps)
    return [Held(each.hold, each.pc) for each in arrived if warps[each.hold.warp].raw.pc == each.pc]


def _run_stage(
    launch: Launch, coming: Sequence[_Approach], approaches: Sequence[_Approach], is_late: Callable[[], bool]
) -> None:
    """Runs the `coming` warps and their helpers. Those that have arrived stay, even if they are helpers."""

    def helper_goal(warp: WarpId) -> Goal:
        helped = [each for each in approaches if warp in each.hold.helpers]
        return _Until(lambda: all(each.has_arrived for each in helped) or is_late())

    goals = {warp: helper_goal(warp) for each in coming for warp in each.hold.helpers}
    goals |= {each.hold.warp: each for each in approaches if each in coming or each.hold.warp in goals}
    standing = {each.hold.warp for each in approaches if each.has_arrived}
    moving = {warp: goal for warp, goal in goals.items() if warp not in standing}
    launch.move(moving, last=[each.hold.block for each in coming])


def advance_in_lockstep(launch: Launch, hold: HoldPoint, visits_left: int, deadline: float) -> Held | None:
    """Runs a held warp on to another access. None if it meets anything on the way that may order its lanes."""

    class Unordered(_Approach):
        def is_reached(self, warp: Warp) -> bool:
            return super().is_reached(warp) or warp.pc in ordering

    ordering = lane_ordering(launch.program, launch.sites)
    if launch.warps()[hold.warp].raw.pc in ordering:
        return None
    goal = Unordered(launch, hold, max(1, visits_left), lambda: launch.controller.clock() > deadline)
    goal.stops |= ordering
    launch.move({hold.warp: goal})
    warp = launch.warps().get(hold.warp)
    return Held(hold, goal.pc) if goal.has_arrived and warp and warp.raw.pc == goal.pc else None


def let_go_first(launch: Launch, held: Sequence[Held], first: int, deadline: float) -> bool:
    """Lets one held warp make its access while the other stands still, and returns whether it has.

    The warps around them run too, but stop short of the other's access. Else they would decide the result by chance.
    """
    leader, follower, warps = held[first], held[1 - first], launch.warps()
    blocks = {warp.block for warp in warps}
    blocks = blocks if len(blocks) <= _MOST_BLOCKS_RUN else {leader.hold.warp.block, follower.hold.warp.block}
    before = warps[leader.hold.warp].raw
    own = _Until(lambda: launch.controller.clock() > deadline, frozenset(launch.program.onward(leader.pc)))
    launch.move({leader.hold.warp: own})
    now = launch.warps()
    if leader.hold.warp in now and now[leader.hold.warp].raw.pc == before.pc:
        return False
    others = _Until(lambda: launch.controller.clock() > deadline, frozenset([follower.pc]))
    running = (warp for warp, each in now.items() if warp.block in blocks and each.raw.pc != follower.pc)
    launch.move(dict.fromkeys(running, others), first=[leader.hold.warp.block])
    return True
