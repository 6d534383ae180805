"""Reads the GPU between the moves of one run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

import gdb

from cudainfo.analysis.faults.exceptions import Faults
from cudainfo.analysis.hierarchy import warp_index
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.debugger.state.focus import FocusKeeper
from cudainfo.debugger.state.source import Halts, LiveSource
from cudainfo.freeze.successors import Successors
from cudainfo.model import Warp, WarpKey, lanes_of
from cudainfo.model.exceptions import Code
from cudainfo.sass.instruction import INSTRUCTION_SIZE, Op

_MOST_REGISTERS = 255
_OTHER_REGISTERS = [f"{bank}{n}" for bank, count in (("P", 7), ("UP", 7), ("UR", 63)) for n in range(count)]


class LiveProbe:
    def __init__(self, start: Snapshot, focus: FocusKeeper, new_source: Callable[[Halts], LiveSource]) -> None:
        self.successors = Successors(start, self)
        self._focus = focus
        self._new_source = new_source
        self._source: LiveSource | None = None
        self._block_dims = {grid.raw.key: grid.raw.block_dim for grid in start.grids}

    def forget(self) -> None:
        """To be called after each move."""
        self._source = None

    def source(self) -> LiveSource:
        self._source = self._source or self._new_source(Halts({}, {}))
        return self._source

    def warps_on(self, device: int, sm: int) -> Sequence[Warp]:
        return self.source().warps_on(device, sm)

    def key(self, warp: Warp) -> WarpKey:
        if (warp.device, warp.grid_id) not in self._block_dims:
            self._block_dims.update({grid.key: grid.block_dim for grid in self.source().grids()})
        index = warp_index(warp, self._block_dims[warp.device, warp.grid_id])
        return WarpKey(warp.device, warp.grid_id, warp.block_idx, index)

    def registers(self, warp: Warp) -> Hashable:
        frame = self._focus.visit(warp.focus_on())
        count = gdb.cuda.warp(*warp.slot_id).registers_allocated or _MOST_REGISTERS
        values = []
        for name in (*(f"R{number}" for number in range(min(count, _MOST_REGISTERS))), *_OTHER_REGISTERS):
            try:
                values.append(int(frame.read_register(name)))
            except (gdb.error, ValueError):
                continue
        return tuple(values)

    def has_fault(self, device: int) -> bool:
        return bool(gdb.cuda.device(device).has_exception)

    def with_traps(self, warp: Warp, is_explained: bool) -> Warp:
        """For a warp with its broken flag set; `is_explained` if a stop or a step may account for that.

        Where the debugger API runs single warps, it tells a failed assert from a breakpoint by nothing.
        """
        cfg = self.successors.cfg(warp)
        if warp.exceptions or cfg is None:
            return warp
        previous = warp.pc - INSTRUCTION_SIZE
        op = cfg.at(previous).op
        may_have_jumped = is_explained and cfg.is_jumped_to(warp.pc)
        if self.successors.fails_assert(warp.device, previous) and not may_have_jumped:
            code = Code.ASSERT
        elif op in (Op.CALL, Op.TRAP) and (
            not is_explained or Faults(self.source(), self.successors.code).by_lane(warp)
        ):
            code = Code.TRAP
        else:
            return warp
        return warp._replace(exceptions=dict.fromkeys(lanes_of(warp.active_mask), code))

    def after_step(self, before: Warp, after: Warp) -> Warp:
        cfg = self.successors.cfg(before)
        instruction = cfg.at(before.pc) if cfg and after.pc == before.pc + INSTRUCTION_SIZE else None
        is_sure = (
            instruction is not None
            and instruction.guard is None
            and (instruction.op is Op.TRAP or self.successors.fails_assert(before.device, before.pc))
        )
        return self.with_traps(after._replace(broken=True), is_explained=not is_sure)
