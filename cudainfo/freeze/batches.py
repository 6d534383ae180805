"""Chooses which of an SM's warps go into the next call of an engine, and with which stops."""

from __future__ import annotations

from cudainfo.freeze.successors import Successors
from cudainfo.freeze.tasks import Task

WARPS_IN_LOCKSTEP = 24
"""A call ends when the first warp stops. On an H100 up to 28 keep pace through a loop; 64 need some 20 calls."""


def next_move(ready: list[Task], stops: frozenset[int], successors: Successors) -> tuple[list[Task], frozenset[int]]:
    """Picks the warps and stops of a call. Warps on a handled stop first go one instruction, with it lifted."""
    leaving = next((task for task in ready if task.must_leave(stops)), None)
    samples = {task.warp.pc: task.warp for task in ready}.values()
    in_batches = len(ready) > WARPS_IN_LOCKSTEP and all(successors.stays_in_lockstep(warp, stops) for warp in samples)
    if in_batches and leaving is None:
        # The driver takes twice as long over a call with a warp fresh from a breakpoint, so that is paid only once.
        leaving = next((task for task in ready if task.runs == 0 and task.warp.broken), None)
    if leaving is not None:
        pc = leaving.warp.pc
        group = [task for task in ready if task.warp.pc == pc and task.handled_pc == leaving.handled_pc]
        return group, (stops - {pc}).union(*(successors.next_pcs(task.warp) for task in group))
    if in_batches:
        return sorted(ready, key=lambda task: (task.runs, task.warp.slot))[:WARPS_IN_LOCKSTEP], stops
    return ready, stops
