"""Moves warps with cuda-gdb's `stepi`, which takes some 45 ms an instruction and needs nothing private."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import gdb

from cudainfo.analysis.predicates import may_run_in_any_lane
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.debugger.control.probe import LiveProbe
from cudainfo.debugger.state.focus import FocusKeeper, quietly
from cudainfo.freeze.successors import BARRIERS
from cudainfo.freeze.tasks import barrier_group_of, position_of
from cudainfo.model import ALL_LANES, Unavailable, Warp, WarpKey
from cudainfo.model.waits import Wait, WaitKind
from cudainfo.sass.instruction import Op

_MOST_STEPS_IN_PLACE = 8
"""Lanes that reconverge take a step or two without getting anywhere."""


class SteppingEngine:
    """A step at a barrier runs the warp's siblings to it, so it is taken only when all are there and may move."""

    def __init__(
        self,
        start: Snapshot,
        probe: LiveProbe,
        focus: FocusKeeper,
        stepped: set[WarpKey],
        on_step: Callable[[], None],
        is_interrupted: Callable[[], bool],
    ) -> None:
        self._probe = probe
        self._successors = probe.successors
        self._focus = focus
        self._on_step = on_step
        self._is_interrupted = is_interrupted
        self._stepped = stepped
        """Warps that stand where a step put them, which is never inside a barrier. It outlives the run."""
        waits = ((warp, start.waits.of_active_lanes(warp)) for warp in start.warps if warp.key not in stepped)
        self._waiting = {
            warp.key
            for warp, wait in waits
            if isinstance(wait, Unavailable) or (isinstance(wait, Wait) and wait.kind is WaitKind.BLOCK)
        }
        self.has_announced_fault = False
        gdb.events.stop.connect(self._note_signal)

    def close(self) -> None:
        gdb.events.stop.disconnect(self._note_signal)

    def _note_signal(self, event: Any) -> None:
        self.has_announced_fault |= getattr(event, "stop_signal", "").startswith("CUDA_EXCEPTION")

    def run(
        self, warps: Sequence[Warp], stops: frozenset[int], may_move: Callable[[Warp], bool]
    ) -> Sequence[Warp] | None:
        device, sm = warps[0].sm_id
        halted: dict[WarpKey, Warp] = {}
        any_moved = False
        for key in map(self._probe.key, warps):
            warp, has_moved = self._bring_to_stop(key, sm, stops, may_move)
            any_moved |= has_moved
            if warp:
                halted[key] = warp
                if warp.exceptions:
                    break
            if self._probe.has_fault(device) or (any_moved and self._is_interrupted()):
                break
        if not (any_moved or halted):
            return None
        return [halted.get(self._probe.key(w), w._replace(broken=False)) for w in self._probe.warps_on(device, sm)]

    def step(self, warp: Warp, stops: frozenset[int]) -> Sequence[Warp]:
        self._step(warp, [self._probe.key(warp)])
        return [
            self._probe.after_step(warp, other) if other.placement == warp.placement else other
            for other in self._probe.warps_on(*warp.sm_id)
        ]

    def _find(self, key: WarpKey, sm: int) -> Warp | None:
        return next((warp for warp in self._probe.warps_on(key.device, sm) if self._probe.key(warp) == key), None)

    def _bring_to_stop(
        self, key: WarpKey, sm: int, stops: frozenset[int], may_move: Callable[[Warp], bool]
    ) -> tuple[Warp | None, bool]:
        """The warp if it came to a stop or a fault, and whether it moved."""
        has_moved, steps_in_place = False, 0
        warp = self._find(key, sm)
        while warp and steps_in_place < _MOST_STEPS_IN_PLACE:
            if warp.exceptions or (warp.pc in stops and key not in self._waiting):
                return warp._replace(broken=True), has_moved
            if has_moved and self._is_interrupted():
                break
            siblings = self._sibling_warps(warp)
            if self._successors.cfg(warp) is None or not all(may_move(w) and self._is_at_barrier(w) for w in siblings):
                break
            before = warp
            self._step(warp, [key, *map(self._probe.key, siblings)])
            warp = self._find(key, sm)
            is_in_place = warp is not None and position_of(warp) == position_of(before)
            steps_in_place = steps_in_place + 1 if is_in_place else 0
            has_moved |= not is_in_place
            warp = warp and self._probe.after_step(before, warp)
        return None, has_moved

    def _is_at_barrier(self, warp: Warp) -> bool:
        if self._probe.key(warp) in self._waiting:
            return True
        cfg = self._successors.cfg(warp)
        if cfg is None or cfg.at(warp.pc).op not in BARRIERS:
            return False
        return may_run_in_any_lane(self._probe.source(), warp, cfg.at(warp.pc))

    def _sibling_warps(self, warp: Warp) -> list[Warp]:
        """The other warps that a step may take along."""
        if not self._is_at_barrier(warp):
            return []
        if self._successors.op(warp) is Op.CLUSTER_WAIT:
            peers = [
                other for other in self._probe.source().warps() if barrier_group_of(other) == barrier_group_of(warp)
            ]
        else:
            peers = [other for other in self._probe.warps_on(*warp.sm_id) if other.block_key == warp.block_key]
        return [other for other in peers if other.slot_id != warp.slot_id]

    def _step(self, warp: Warp, moving: list[WarpKey]) -> None:
        self._focus.visit(warp.focus_on())
        self._waiting.difference_update(moving)
        self._stepped.update(moving)
        try:
            with _stops_at({*self._entries_of_waiting_grids(warp), *self._ends_of_step(warp)}):
                # With the setting on, a step at a WARPSYNC runs the other lanes until they come, which may be never.
                quietly("with cuda step_divergent_lanes off -- stepi")
        finally:
            self._probe.forget()
        self._on_step()

    def _ends_of_step(self, warp: Warp) -> set[int]:
        """The stops that bound a `stepi`, which runs on where its lane exits, and through every convergence point."""
        cfg = self._successors.cfg(warp)
        if cfg is None or (warp.valid_mask == ALL_LANES and not cfg.at(warp.pc).is_exit):
            return set()
        ends = set(self._successors.next_pcs(warp))
        is_plain = all(pc in cfg.pcs and cfg.at(pc).op not in (Op.RECONVERGE, Op.WARP_SYNC) for pc in (warp.pc, *ends))
        return set() if is_plain and not cfg.at(warp.pc).is_exit else ends

    def _entries_of_waiting_grids(self, warp: Warp) -> Collection[int]:
        """The stops for blocks and grids that start when the SM's last warp exits, and would else run free."""
        is_last = self._successors.op(warp) is Op.LEAVE and len(self._probe.warps_on(*warp.sm_id)) == 1
        return self._successors.kernel_entries(warp.device) if is_last else ()


@contextmanager
def _stops_at(addresses: Collection[int]) -> Iterator[None]:
    points = [gdb.Breakpoint(f"*{address:#x}", internal=True) for address in addresses]
    try:
        yield
    finally:
        for point in points:
            point.delete()
