"""Plans one run command: gives each warp its goal, and brings in the siblings that a barrier waits for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable

from cudainfo.analysis.hierarchy import ResidentGrid, ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.errors import UsageError
from cudainfo.freeze.goals import Goal, GoalOrExit, ReachBarrier
from cudainfo.freeze.holds import Holds
from cudainfo.freeze.requests import Request
from cudainfo.freeze.scheduler import Ending, RunParts, Scheduler, SmOrder
from cudainfo.freeze.successors import BARRIERS, Successors
from cudainfo.freeze.tasks import State, Task, barrier_group_of, position_of
from cudainfo.freeze.verbs import Verb
from cudainfo.model import Unavailable, Warp, WarpKey, known
from cudainfo.sass.instruction import INSTRUCTION_SIZE

FEW_SMS, FEW_WARPS = 8, 8
"""The driver takes 0.26 s to notice that an SM's warps have exited, and a few calls to stop a few just before."""


def positions(warps: Iterable[ResidentWarp]) -> dict[WarpKey, object]:
    return {warp.key: position_of(warp.raw) for warp in warps}


def moved_or_exited(before: dict[WarpKey, object], now: Snapshot) -> list[WarpKey]:
    """Returns the warps of `before` whose PC or lanes changed, or that exited."""
    after = positions(now.warps)
    return [key for key, position in before.items() if after.get(key) != position]


def release_opened_barriers(start: Snapshot, to_move: Iterable[ResidentWarp], parts: RunParts) -> None:
    behind_barriers = (warp for warp in to_move if parts.successors.is_behind_one_time_barrier(warp.raw))
    for warp in filter(start.waits.is_let_through, behind_barriers):
        parts.barriers.release(warp.key)


class Run:
    def __init__(self, start: Snapshot, holds: Holds, request: Request, parts: RunParts) -> None:
        """Raises UsageError for a command that cannot be carried out. Nothing moves before `go`."""
        self.request = request
        self.holds = holds
        self._probe, self.successors = parts.probe, parts.successors
        focus = start.focus_warp
        self.focus = focus.key if focus else None
        moves = holds.moved_by(request.is_step, self.focus)
        self.is_permitted = holds.permitted(request.is_step, self.focus)
        self.held = positions(warp for warp in start.warps if not self.is_permitted(warp.key))
        to_move = [warp for warp in start.warps if moves(warp.key)]
        self._runs_at_last_barrier = 0
        self._check(start, to_move)
        self.scheduler = Scheduler(parts, lambda key: request.goal_of_new_warp() if moves(key) else None)
        self.scheduler.note_existing([warp.key for warp in start.warps])
        self._assign(start, to_move)
        release_opened_barriers(start, to_move, parts)
        self._barriers = parts.barriers
        # Once the rest of its block has run on, a held warp's PC no longer tells whether its barrier has opened.
        running = {warp.block for warp in start.warps if warp.key not in self.held}
        split = running & {warp.block for warp in start.warps if warp.key in self.held}
        warps, waits = [warp for warp in start.warps if warp.block in split], start.waits
        through = {warp.key for warp in warps if waits.block_barriers.site(warp) and waits.is_let_through(warp)}
        through |= self.held.keys() & waits.block_barriers.seen_through
        self._through_since = {key: parts.barriers.last_run(key) for key in through}
        self._beside_held = {warp.key for warp in warps}

    def past_barriers(self) -> frozenset[WarpKey]:
        """The held warps, and those of their blocks, that stand behind a barrier which is known to have opened."""
        unmoved = {key for key, call in self._through_since.items() if self._barriers.last_run(key) == call}
        return frozenset(unmoved.union(filter(self._barriers.is_released, self._beside_held)))

    def _check(self, start: Snapshot, to_move: list[ResidentWarp]) -> None:
        verb = self.request.verb
        if faulted := next((warp for warp in start.warps if warp.raw.exceptions), None):
            raise UsageError(
                f"The kernel cannot go on in part, because {faulted.key.label} has faulted",
                "let go with `cudainfo thaw --all` and `cudainfo freeze-mode native`, then continue",
            )
        if self.request.is_step or verb is Verb.FINISH:
            if self.focus is None:
                raise UsageError(
                    "Host code cannot run while warps are held",
                    "pick a warp with `cudainfo focus`, or let go with `cudainfo thaw --all`",
                )
            if self.focus in self.held:
                raise UsageError(
                    f"The focus is on frozen {self.focus.label}, which cannot {verb.value}",
                    "thaw it with `cudainfo thaw`, or pick another with `cudainfo focus --filter !Frozen`",
                )
        if not to_move:
            raise UsageError("Every warp that could run is frozen", "thaw some with `cudainfo thaw`")
        for warp in {warp.block.grid: warp for warp in to_move}.values():
            self.successors.require_readable(warp.raw)

    def _assign(self, start: Snapshot, to_move: list[ResidentWarp]) -> None:
        request, successors = self.request, self.successors
        # So that `until` can finish gathering warps at a line, those already there stay, unless the focus is one.
        focus_leaves = any(warp is start.focus_warp and warp.raw.pc in request.location for warp in to_move)
        staying = frozenset() if focus_leaves else request.location
        may_stop_before_exit = self._may_stop_before_exit(start, to_move)
        for warp in to_move:
            if start.focus and warp is start.focus_warp:
                goal = request.goal_of_focus(successors, self._probe, warp.raw, start.focus.lane)
                if goal is None:
                    raise UsageError(_cannot_step(successors, warp.raw))
            elif (goal := request.goal_of_other(successors, self._probe, warp.raw)) is None:
                continue
            elif may_stop_before_exit(warp):
                goal = GoalOrExit(goal, successors.exits(warp.raw))
            task = self.scheduler.assign(warp.key, warp.raw, goal)
            if warp.raw.pc in staying or (isinstance(goal, GoalOrExit) and goal.note_end(warp.raw)):
                task.state = State.ARRIVED

    def _may_stop_before_exit(self, start: Snapshot, to_move: list[ResidentWarp]) -> Callable[[ResidentWarp], bool]:
        """Whether a warp may be left before its exit: that is quicker, and nothing is waiting for its room."""
        warps_per_sm = Counter(warp.raw.sm_id for warp in to_move)
        if self.request.is_step or len(warps_per_sm) <= FEW_SMS:
            return lambda _warp: False
        unfinishable = {key.grid_key for key in self.held}
        grids = {grid for grid in start.grids if grid.raw.key in unfinishable and _is_all_started(grid)}
        return lambda warp: warp.block.grid in grids and warps_per_sm[warp.raw.sm_id] <= FEW_WARPS

    def go(self, order: SmOrder, on_move: Callable[[], None]) -> Ending:
        try:
            ending = self.scheduler.run(order, on_move)
            tried = None
            while ending is Ending.SETTLED and (now := self._progress_mark()) != tried and self._run_awaited_warps():
                tried = now
                ending = self.scheduler.run(order, on_move)
        except KeyboardInterrupt:
            return Ending.BREAKPOINT if self.scheduler.has_hits() else Ending.INTERRUPTED
        return ending

    @property
    def tasks(self) -> dict[WarpKey, Task]:
        return self.scheduler.tasks

    def _progress_mark(self) -> object:
        """A value that changes while the run makes progress. Positions alone repeat in each round of a loop."""
        stepper = self.tasks.get(self.focus) if self.focus else None
        if stepper and any(task.goal.is_cancelled for task in self.tasks.values()):
            self._runs_at_last_barrier = stepper.runs
        return self._runs_at_last_barrier, {key: position_of(task.warp) for key, task in self.tasks.items()}

    def _run_awaited_warps(self) -> bool:
        """Sets new goals for the warps that a barrier may be waiting for, and says whether there are any."""
        if self.request.is_step:
            return self.focus is not None and self._run_siblings_to_barrier(self.tasks[self.focus])
        barrier_groups = {task.barrier_group for task in self.tasks.values() if task.state is State.BLOCKED}
        ended = [task for task in self.tasks.values() if has_ended(task) and task.barrier_group in barrier_groups]
        for task in ended:
            self.scheduler.assign(task.key, task.warp, Goal())
        return bool(ended)

    def _run_siblings_to_barrier(self, stepper: Task) -> bool:
        cfg = self.successors.cfg(stepper.warp)
        if stepper.state is not State.BLOCKED or cfg is None:
            return False
        goal = ReachBarrier(frozenset(pc + INSTRUCTION_SIZE for op in BARRIERS for pc in cfg.pcs_of(op)))
        has_assigned = False
        for warp in self._probe.source().warps():
            key = self._probe.key(warp)
            is_waiting = key in self.tasks and self.tasks[key].state is State.BLOCKED
            if barrier_group_of(warp) == stepper.barrier_group and self.is_permitted(key) and not is_waiting:
                self.scheduler.assign(key, warp, goal)
                has_assigned = True
        return has_assigned


def has_ended(task: Task) -> bool:
    return isinstance(task.goal, GoalOrExit) and task.goal.has_ended


def _is_all_started(grid: ResidentGrid) -> bool:
    x, y, z = grid.raw.grid_dim
    return bool(grid.blocks) and grid.blocks[-1].flat_idx == x * y * z - 1


def _cannot_step(successors: Successors, warp: Warp) -> str:
    if successors.cfg(warp) is None:
        return "The focus warp is in the driver's own code, such as printf; get it out with `cudainfo until LINE`."
    frame = known(successors.code.innermost_frame(warp.device, warp.pc))
    remedy = f", or {frame.line.remedy}" if frame and isinstance(frame.line, Unavailable) and frame.line.remedy else ""
    return f"The focus warp's code has no line information; use `cudainfo stepi`{remedy}."
