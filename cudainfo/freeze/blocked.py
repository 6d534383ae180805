"""Finds what the warps that could not go on are waiting for."""

from __future__ import annotations

from collections import defaultdict

from cudainfo.analysis.hierarchy import ResidentBlock, ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.waits.graph import WaitGraph
from cudainfo.freeze.events import Absence, Absent, Blocked, Loop, Obstacle, Spinning
from cudainfo.freeze.run import Run
from cudainfo.freeze.scheduler import Ending
from cudainfo.freeze.tasks import State, barrier_group_of
from cudainfo.model import Dim3, Unavailable
from cudainfo.model.waits import Barrier, Wait, WaitKind
from cudainfo.sass.instruction import Op
from cudainfo.support.grouping import grouped


class StuckWarps:
    def __init__(self, run: Run, now: Snapshot) -> None:
        self._run, self._now = run, now
        self._barriers = {warp: self._barrier(warp) for warp in now.warps if self._state(warp) is State.BLOCKED}
        self._looping = [warp for warp in now.warps if self._loop_pc(warp) is not None]
        self.warps = [*self._looping, *self._barriers]

    def _state(self, warp: ResidentWarp) -> State | None:
        if (task := self._run.tasks.get(warp.key)) is None:
            return None
        is_brought_in = task.goal.ends_at_barrier and not task.goal.is_cancelled
        return State.BLOCKED if is_brought_in and task.state is State.ARRIVED else task.state

    def _barrier(self, warp: ResidentWarp) -> Barrier:
        """The barrier that blocks the warp. Its id is its instruction's PC, or None if no barrier is near."""
        cfg, pc = self._run.successors.cfg(warp.raw), self._run.successors.barrier_near(warp.raw)
        return Barrier(WaitKind.CLUSTER if cfg and pc and cfg.at(pc).op is Op.CLUSTER_WAIT else WaitKind.BLOCK, pc)

    def _loop_pc(self, warp: ResidentWarp) -> int | None:
        task = self._run.tasks.get(warp.key)
        if task is None or task.state not in (State.READY, State.ENDLESS):
            return None
        return warp.raw.pc if task.state is State.ENDLESS else task.loop_pc

    def _location(self, warp: ResidentWarp, pc: int | None) -> str:
        pc = pc or warp.raw.pc
        frame = self._now.code.own_frame(warp.raw, warp.raw.lead_lane, pc)
        return (None if isinstance(frame, Unavailable) else frame.file_and_line) or f"{pc:#x}"

    def in_loops(self, ending: Ending) -> list[Spinning]:
        groups, waiting = defaultdict(list), Loop.TIMED_OUT if ending is Ending.GAVE_UP else Loop.POLLING
        for warp in self._looping:
            loop = Loop.ENDLESS if self._state(warp) is State.ENDLESS else waiting
            groups[loop, self._location(warp, self._loop_pc(warp))].append(warp.key)
        return [Spinning(loop, location, keys) for (loop, location), keys in groups.items()]

    def at_barriers(self) -> list[Blocked]:
        """Describes the blocked warps. Blocks that are stuck in the same way share one event."""
        arrivals, barrier_groups = dict(self._barriers), {barrier_group_of(warp.raw) for warp in self._barriers}
        for warp in [
            warp for warp in self._now.warps if warp not in arrivals and barrier_group_of(warp.raw) in barrier_groups
        ]:
            if isinstance(wait := self._now.waits.of_active_lanes(warp), Wait):
                arrivals[warp] = Barrier(wait.kind, wait.pc)
        groups = grouped(((warp.block, barrier), warp) for warp, barrier in self._barriers.items())
        graph = WaitGraph(arrivals)
        blocks: dict[Blocked, list[Dim3]] = defaultdict(list)
        for (block, barrier), warps in groups.items():
            obstacle, awaited = self._obstacle(warps[0], barrier, graph)
            location, absent = self._location(warps[0], barrier.id), self._absent(awaited, block)
            blocks[Blocked(obstacle, len(warps), barrier.kind, location, absent)].append(block.idx)
        return [event._replace(blocks=tuple(indices)) for event, indices in blocks.items()]

    def _obstacle(self, warp: ResidentWarp, barrier: Barrier, graph: WaitGraph) -> tuple[Obstacle, list[ResidentWarp]]:
        cfg = self._run.successors.cfg(warp.raw)
        if cfg is None or barrier.id is None:
            return Obstacle.UNKNOWN if cfg else Obstacle.DRIVER_CODE, []
        arrived, absent = graph.edge(warp)
        if absent:
            is_counted = barrier.kind is WaitKind.BLOCK and cfg.at(barrier.id).barrier.threads != 0
            return Obstacle.SOME_ABSENT if is_counted and len(absent) > 1 else Obstacle.ABSENT, absent
        held = [other for other in arrived if other.key in self._run.held]
        return Obstacle.WOULD_MOVE_HELD if held else Obstacle.NONE_LEFT, held

    def _absent(self, warps: list[ResidentWarp], home: ResidentBlock) -> tuple[Absent, ...]:
        groups = grouped(((None if w.block is home else w.block.idx, self._why_absent(w)), w.index) for w in warps)
        return tuple(Absent(block, tuple(indices), *why) for (block, why), indices in groups.items())

    def _why_absent(self, warp: ResidentWarp) -> tuple[Absence, str | None]:
        if warp.key in self._run.holds.frozen:
            return Absence.FROZEN, None
        if warp.key in self._run.held:
            return Absence.HELD_BY_MODE, None
        if (pc := self._loop_pc(warp)) is not None:
            return Absence.IN_LOOP, self._location(warp, pc)
        if (barrier := self._barriers.get(warp)) and barrier.id:
            return Absence.AT_BARRIER, self._location(warp, barrier.id)
        return Absence.STOPPED, self._location(warp, None)
