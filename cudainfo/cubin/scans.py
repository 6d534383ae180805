"""Tells a loop that passes once over several flags from one that waits for a flag."""

from __future__ import annotations

from cudainfo.cubin import operands
from cudainfo.cubin.writes import may_write
from cudainfo.sass.accesses import is_atomic
from cudainfo.sass.cfg import Cfg
from cudainfo.sass.instruction import INSTRUCTION_SIZE, TRUE_PREDICATE, ZERO_REGISTER, Instruction, Op
from cudainfo.sass.loops import Loop, has_effect

_COMPARE = 0x00C
_ADDITIONS = (0x010, 0x036)  # IADD3, VIADD


def is_scan(cfg: Cfg, cycle: Loop) -> bool:
    """Whether it reads what other warps write, changes no memory, and is ended by a counter alone."""
    body = [cfg.at(pc) for pc in cycle.body]
    if not any(map(operands.reads_others_writes, body)) or cycle.inner or any(map(_changes_memory, body)):
        return False
    return bool(cycle.exits) and all(_counts(_deciding(cfg, cycle, pc), body) for pc in cycle.exits)


def _changes_memory(instruction: Instruction) -> bool:
    return has_effect(instruction) or is_atomic(instruction) or instruction.op is Op.CALL


def _deciding(cfg: Cfg, cycle: Loop, pc: int) -> Instruction | None:
    """The instruction that sets the predicate of the branch at `pc`, where only one can."""
    branch = cfg.at(pc)
    if branch.op is not Op.BRANCH or branch.guard is None or branch.has_second_condition:
        return None
    while cfg.predecessors(pc) == [pc - INSTRUCTION_SIZE] and (pc := pc - INSTRUCTION_SIZE) in cycle.body:
        if may_write(cfg.at(pc)).predicates >> branch.guard[0] & 1:
            return cfg.at(pc)
    return None


def _counts(test: Instruction | None, body: list[Instruction]) -> bool:
    """Whether it compares a register that the loop only adds a number to with one that it leaves alone."""
    if (
        test is None
        or test.bits(0, 9) != _COMPARE
        or test.guard
        or test.bits(87, 4) != TRUE_PREDICATE
        or test.bits(72, 1)
    ):
        return False
    writers = [other for other in body if may_write(other).general & operands.reads(test)]
    return bool(writers) and all(map(_adds_a_number, writers))


def _adds_a_number(instruction: Instruction) -> bool:
    is_addition = instruction.bits(0, 9) in _ADDITIONS and instruction.bits(9, 3) == 4 and instruction.guard is None
    has_third = instruction.bits(0, 9) == _ADDITIONS[0] and instruction.bits(64, 8) != ZERO_REGISTER
    return is_addition and not has_third and instruction.bits(16, 8) == instruction.bits(24, 8)
