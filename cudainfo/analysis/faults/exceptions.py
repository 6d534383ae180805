"""Which exception a warp has, and where it happened."""

from __future__ import annotations

from collections.abc import Mapping

from cudainfo.analysis.code import CodeMap
from cudainfo.analysis.predicates import guard_holds
from cudainfo.cubin.image import Frame
from cudainfo.model import Source, Unavailable, Warp, lanes_of
from cudainfo.model.exceptions import Code
from cudainfo.sass.cfg import Cfg
from cudainfo.sass.instruction import INSTRUCTION_SIZE, Op

NO_ERROR_PC = Unavailable(
    "the driver recorded no address for this exception", remedy="run the program under `compute-sanitizer`"
)


def _follows_trap(cfg: Cfg, pc: int) -> bool:
    return cfg.at(pc - INSTRUCTION_SIZE).op is Op.TRAP


class Faults:
    def __init__(self, source: Source, code: CodeMap) -> None:
        self._source = source
        self._code = code

    def by_lane(self, warp: Warp) -> Mapping[int, int] | Unavailable:
        """Exception codes, traps included. A stack overflow ends in a trap too, so the driver's code comes first."""
        if warp.exceptions or not warp.broken:
            return warp.exceptions
        cfg = self._code.cfg(warp.device, warp.pc)
        if isinstance(cfg, Unavailable):
            return {} if self._source.halted_by_debugger(warp) else cfg
        if _follows_trap(cfg, warp.pc) and self._executed_trap(warp, cfg):
            return dict.fromkeys(lanes_of(warp.active_mask), Code.TRAP)
        return {}

    def _executed_trap(self, warp: Warp, cfg: Cfg) -> bool:
        """A breakpoint or a step can also stop a warp just past a trap that it branched around."""
        if cfg.is_entry(warp.pc):
            # A kernel can end in a trap with a subroutine right behind it, which a call leads to as well.
            return not self._source.halted_by_debugger(warp)
        trap_pc = warp.pc - INSTRUCTION_SIZE
        branch_pc = trap_pc - INSTRUCTION_SIZE
        trap, branch = cfg.at(trap_pc), cfg.at(branch_pc)
        jumps = set(cfg.predecessors(warp.pc)) - {trap_pc}
        # If one predicate chose between the two paths to this PC, no instruction has changed it since.
        if not jumps and (executed := guard_holds(self._source, warp, trap)) is not None:
            return executed
        only_branch_decides = jumps == {branch_pc} and not (trap.guard or cfg.is_jumped_to(trap_pc))
        if only_branch_decides and branch.guard and not branch.has_second_condition:
            skipped = guard_holds(self._source, warp, branch)
            if skipped is not None:
                return not skipped
        return not self._source.halted_by_debugger(warp)

    def first(self, warp: Warp) -> tuple[int, int] | Unavailable | None:
        """The lane and exception code to report for the warp. Any other exception outranks an assert."""
        if not (warp.exceptions or warp.broken):
            return None
        codes = self.by_lane(warp)
        if isinstance(codes, Unavailable):
            return codes
        return min(codes.items(), key=lambda item: (item[1] == Code.ASSERT, item[0])) if codes else None

    def error_pc(self, warp: Warp) -> int | Unavailable | None:
        fault = self.first(warp)
        if warp.error_pc is not None:
            return warp.error_pc
        if not isinstance(fault, tuple):
            return fault
        return warp.pc - INSTRUCTION_SIZE if fault[1] == Code.TRAP else NO_ERROR_PC

    def error_frame(self, warp: Warp) -> Frame | Unavailable | None:
        fault = self.first(warp)
        if not isinstance(fault, tuple):
            return fault
        lane, code = fault
        pc = self._source.lane_pcs(warp).get(lane, warp.pc)
        if warp.error_pc is not None:
            # The warp ran on after the fault; its stack says nothing once it has left the faulting function.
            if self._in_one_function(warp, pc, warp.error_pc):
                return self._code.own_frame(warp, lane, warp.error_pc)
            return self._code.own_inlined_frame(warp.device, warp.error_pc)
        # An assert and a trap stop the warp at once, just past the call or the instruction.
        cfg = self._code.cfg(warp.device, warp.pc)
        if code == Code.ASSERT or (warp.broken and isinstance(cfg, Cfg) and _follows_trap(cfg, warp.pc)):
            return self._code.own_frame(warp, lane, pc - INSTRUCTION_SIZE)
        return NO_ERROR_PC

    def _in_one_function(self, warp: Warp, pc: int, other_pc: int) -> bool:
        here, there = self._code.place(warp.device, pc), self._code.place(warp.device, other_pc)
        return isinstance(here, tuple) and isinstance(there, tuple) and here.function is there.function
