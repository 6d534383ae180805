"""Whether a branch, call, return or exit is taken, and where it leads."""

from __future__ import annotations

from cudainfo.analysis.replay.machine import Machine
from cudainfo.model import lanes_of
from cudainfo.sass import statements
from cudainfo.sass.statements import NoRule, Statement
from cudainfo.sass.values import SELECT, Value, apply

JUMPS = ("BRA", "BRX", "BRXU", "JMP", "JMX", "JMXU", "CALL", "RET", "EXIT", "KILL")
_WARP_WIDE = {"DIV", "CONV", "ANY"}
"""Modifiers of a branch that depends on the other lanes."""


def jump_condition(machine: Machine, statement: Statement, guard: Value, has_diverged: bool) -> Value:
    for condition in filter(statements.is_predicate, statement.operands):
        guard = apply(SELECT, (guard, machine.value(statements.source(condition)), Value(0)))
    if _WARP_WIDE.intersection(statement.modifiers) and guard.lanes != 0:
        return Value(0 if "DIV" in statement.modifiers and not has_diverged else None)
    return guard


def taken_and_unknown(condition: Value, mask: int) -> tuple[int, int]:
    """Of the lanes in `mask`: those that jump, and those for which it is not known."""
    if isinstance(lanes := condition.lanes, list):
        taken, unknown = (sum(1 << n for n in lanes_of(mask) if lanes[n] == wanted) for wanted in (1, None))
        return taken, unknown
    return mask if lanes else 0, mask if lanes is None else 0


def destination(machine: Machine, statement: Statement) -> Value:
    operands = [operand for operand in statement.operands if not statements.is_predicate(operand)]
    last = operands[-1] if operands else ""
    if not last.lstrip("-").startswith("0x") and not last.startswith("R"):
        return Value(machine.launch.symbol(last))
    if statement.name == "BRA" or (len(operands) == 1 and last.startswith("0x")):
        return Value(int(last, 16))
    if statement.name not in ("CALL", "RET"):
        return Value()
    try:
        offset = f"+{last}" if len(operands) > 1 else ""
        return machine.value(statements.address(f"[{operands[0]}{offset}]", is_wide=True))
    except NoRule:
        return Value()
