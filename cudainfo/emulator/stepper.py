"""Follows a warp's lanes through the code. A subclass is the policy for branches whose condition is not known."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache

from cudainfo.emulator.warp import WarpEmulator, lanes_by_value
from cudainfo.model import lanes_of
from cudainfo.sass import statements
from cudainfo.sass.instruction import INSTRUCTION_SIZE
from cudainfo.sass.statements import Expression, NoRule, Statement
from cudainfo.sass.values import SELECT, Value, apply

JUMPS = ("BRA", "BRX", "BRXU", "JMP", "JMX", "JMXU", "CALL", "RET", "EXIT", "KILL")
_WARP_WIDE = {"DIV", "CONV", "ANY"}
"""Modifiers of a branch that depends on the other lanes."""


class Stepper(ABC):
    def __init__(self, emulator: WarpEmulator) -> None:
        self.emulator, self.program = emulator, emulator.program
        self.at: dict[int, int] = {}
        """The mask of the lanes at each PC."""
        self.calls: dict[int, tuple[int, ...]] = defaultdict(tuple)
        """By lane, the PCs of the calls that it is in, innermost first."""
        self.steps = self.divergent_steps = self.lost = self._last_condition = self.origins_used = 0
        """`lost` has the lanes that could not be followed, and `origins_used` the origins of all conditions."""
        self._breakpoints: set[int] = set()

    def advance(self, most_steps: int) -> None:
        """Runs until no lane is left or `steps` is at that limit. The lowest PC goes first, so lanes reconverge."""
        at, program, always = self.at, self.program, self.emulator.value(1)
        while at and self.steps < most_steps:
            mask = at.pop(pc := min(at))
            self.steps += 1
            self.divergent_steps += bool(at)
            if pc in self._breakpoints:
                mask = self._on_breakpoint(pc, mask)
            if pc not in program.text or not mask:
                self._lose(mask)
                continue
            statement = program.statement(pc)
            run = self._jump if statement.name in JUMPS else self._execute
            run(pc, statement, mask, always if statement.guard == 1 else self.emulator.value(statement.guard))

    @abstractmethod
    def _execute(self, pc: int, statement: Statement, mask: int, guard: Value) -> None:
        """Runs an instruction that is no jump, and sends the lanes on."""

    @abstractmethod
    def _on_unknown_branch(self, pc: int, statement: Statement, mask: int, condition: Value) -> int:
        """Returns the lanes that are to take it, and sends the others on or gives them up."""

    def _on_breakpoint(self, pc: int, mask: int) -> int:
        """Returns the lanes that go on."""
        return mask

    def _retire(self, mask: int) -> None:
        self.emulator.running &= ~mask

    _exit = _retire

    def _lose(self, mask: int) -> None:
        self.lost |= mask
        self._retire(mask)

    def _go_on(self, mask: int, pc: int) -> None:
        add_lanes(self.at, pc, mask)

    def _jump(self, pc: int, statement: Statement, mask: int, guard: Value) -> None:
        # That lanes which are at one PC again have reconverged is a guess.
        is_apart = mask != self.emulator.running if self.emulator.may_guess else self.divergent_steps > 0
        condition = jump_condition(self.emulator, statement, guard, is_apart)
        self.origins_used |= condition.origins
        self._last_condition = condition.origins or self._last_condition
        taken, unknown = condition.true_and_unknown(mask)
        self._go_on(mask & ~taken & ~unknown, pc + INSTRUCTION_SIZE)
        taken |= unknown and self._on_unknown_branch(pc, statement, unknown, condition)
        if taken and statement.name in ("EXIT", "KILL"):
            self._exit(taken)
            return
        for to, lanes in self._destinations(pc, statement, taken).items() if taken else ():
            if to is not None and to in self.program.text:
                self._go_on(lanes, to)
            elif statement.name == "CALL" and self.program.calls_driver(pc):
                self.emulator.forget(self.program.written(pc), lanes)
                self._go_on(lanes, pc + INSTRUCTION_SIZE)
            else:
                self._lose(lanes)

    def _destinations(self, pc: int, statement: Statement, mask: int) -> dict[int | None, int]:
        """Groups the lanes by where they jump to, and keeps their stacks of calls."""
        target = destination(self.emulator, statement)
        if statement.name not in ("CALL", "RET"):
            return lanes_by_value(target, mask)
        groups: dict[int | None, int] = defaultdict(int)
        for lane in lanes_of(mask):
            to, calls = target.at(lane), self.calls[lane]
            if statement.name == "RET":
                # CALL is also used as a jump, so the register is surer than the stack of calls, unless it is a guess.
                if calls and (self.emulator.may_guess or (not to and "ABS" in statement.modifiers)):
                    to = calls[0] + INSTRUCTION_SIZE
                self.calls[lane] = calls[1:]
            elif to in self.program.text:
                self.calls[lane] = (pc, *calls)
            groups[to] |= 1 << lane
        return groups


def add_lanes(lanes_at: dict[int, int], pc: int, mask: int) -> None:
    if mask:
        lanes_at[pc] = lanes_at.get(pc, 0) | mask


def jump_condition(emulator: WarpEmulator, statement: Statement, guard: Value, has_diverged: bool) -> Value:
    for condition in filter(statements.is_predicate, statement.operands):
        guard = apply(SELECT, (guard, emulator.value(statements.source(condition)), Value(0)))
    if _WARP_WIDE.intersection(statement.modifiers) and guard.lanes != 0:
        return Value(0 if "DIV" in statement.modifiers and not has_diverged else None)
    return guard


def destination(emulator: WarpEmulator, statement: Statement) -> Value:
    symbol, expression = _target(statement)
    return Value(emulator.launch.symbol(symbol)) if expression is None else emulator.value(expression)


@lru_cache(maxsize=1 << 12)
def _target(statement: Statement) -> tuple[str, Expression | None]:
    """The symbol that a jump names, or else its address. It has neither if that is not known."""
    operands = [operand for operand in statement.operands if not statements.is_predicate(operand)]
    last = operands[-1] if operands else ""
    if not last.lstrip("-").startswith("0x") and not last.startswith("R"):
        return last, None
    if statement.name == "BRA" or (len(operands) == 1 and last.startswith("0x")):
        return "", int(last, 16)
    offset = f"+{last}" if len(operands) > 1 else ""
    with suppress(NoRule):
        if statement.name in ("CALL", "RET"):
            return "", statements.address(f"[{operands[0]}{offset}]", is_wide=True)
    return "", None
