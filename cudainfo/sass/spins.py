"""Loops that repeat one instruction until it succeeds, and do nothing else."""

from __future__ import annotations

from cudainfo.sass.cfg import Cfg, reachable
from cudainfo.sass.instruction import INSTRUCTION_SIZE, Instruction, Op

_DOES_NO_WORK = (Op.ARITHMETIC, Op.IDLE, Op.BRANCH, Op.WARP_SYNC, Op.RECONVERGE)


def _is_idle(instruction: Instruction, attempt: Op) -> bool:
    is_its_fence = attempt is Op.ALLOCATION and instruction.opcode.name == "DEPBAR"
    return instruction.op in _DOES_NO_WORK or instruction.op is attempt or is_its_fence


def attempt_in_idle_loop(cfg: Cfg, pc: int, attempt: Op) -> int | None:
    """The attempt that the loop around `pc` repeats, if it does nothing else. A pipeline's main loop does more."""

    def is_idle(other: int) -> bool:
        return _is_idle(cfg.at(other), attempt)

    attempts = cfg.pcs_of(attempt)
    if not attempts or not is_idle(pc):
        return None
    loop = reachable(pc, cfg.successors, is_idle) & reachable(pc, cfg.predecessors, is_idle)
    return min(loop.intersection(attempts), key=lambda other: abs(other - pc), default=None)


def while_tests_fail(cfg: Cfg, start: int, false: int) -> set[int] | None:
    """What a lane can run while every mbarrier test fails. None if that includes work or an exit, as with a timeout.

    `false` has the predicates that are known to be false at `start`, as a set of sass/defuse.py.
    """
    from cudainfo.sass.defuse import Bank, may_write

    seen, pending = set(), [(start, false)]
    while pending:
        if (state := pending.pop()) in seen:
            continue
        seen.add(state)
        (pc, false), instruction = state, cfg.at(state[0])
        if not _is_idle(instruction, Op.MBARRIER_TEST):
            return None
        guard, following, targets = instruction.guard, pc + INSTRUCTION_SIZE, cfg.successors(pc)
        runs = None if guard and not false & Bank.P.of(guard[0]) else not (guard and guard[1])
        if runs is False:
            targets = [following]
        elif instruction.op is Op.BRANCH and runs and not instruction.has_second_condition:
            targets = [following + instruction.branch_distance]
        elif instruction.op is not Op.MBARRIER_TEST:
            false &= ~may_write(instruction)
        elif runs:
            false |= may_write(instruction)
        pending += ((target, false) for target in targets)
    return {pc for pc, _ in seen}
