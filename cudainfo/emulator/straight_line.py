"""Runs consecutive arithmetic instructions in one step, without their moves and their writes to registers."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from operator import itemgetter

from cudainfo.emulator.collectives import REDUCTIONS
from cudainfo.emulator.multi_warp import MultiWarpEmulator
from cudainfo.emulator.stepper import JUMPS
from cudainfo.sass.defuse import Bank
from cudainfo.sass.instruction import INSTRUCTION_SIZE
from cudainfo.sass.semantics import assignments
from cudainfo.sass.statements import Computed, Constant, Expression
from cudainfo.sass.values import Value

_UNKNOWN = 0
"""The slot of a result that has no rule."""


class StraightLine:
    """The instructions from `start` that have one guard, and need no memory and no other lane. There may be none.

    Each value that they read or compute has a slot in a list. Any warp of the launch can run them.
    """

    def __init__(self, emulator: MultiWarpEmulator, start: int, stops: Container[int]) -> None:
        """It ends before the next of `stops`. `emulator` gives the values that are the same in all warps."""
        self._emulator, program = emulator, emulator.program
        self._values = [emulator.shared.values.intern(Value())]
        self._inputs: dict[str, int] = {}
        self._outputs: dict[str, int] = {}
        self._steps: list[tuple[int, Callable[..., Value], Callable[[list[Value]], Sequence[Value]]]] = []
        self._fixed = {_UNKNOWN}
        self.end, guard = start, program.statement(start).guard
        while self.end in program.text and program.statement(self.end).guard == guard:
            if (results := self._results(self.end)) is None:
                break
            self._outputs |= results
            self.end += INSTRUCTION_SIZE
            if self.end in stops or any(each in results for each in _registers(guard)):
                break

    def run(self, emulator: MultiWarpEmulator, mask: int, guard: Value) -> None:
        values, registers = self._values, emulator.registers
        for name, slot in self._inputs.items():
            values[slot] = registers.get(name) or emulator.value(name)
        for slot, compute, inputs in self._steps:
            values[slot] = compute(*inputs(values))
        for name, slot in self._outputs.items():
            emulator.write(name, values[slot], mask, guard)

    def _results(self, pc: int) -> dict[str, int] | None:
        """Adds an instruction, and returns the slots of the registers that it writes. None if it does not belong."""
        program = self._emulator.program
        statement = program.statement(pc)
        if (found := assignments(statement)) is None:
            has_address = any(operand.endswith("]") and "c[0x" not in operand for operand in statement.operands)
            if has_address or statement.name in (*JUMPS, *REDUCTIONS, "SHFL") or (written := program.written(pc)) < 0:
                return None
            return dict.fromkeys(_names(written), _UNKNOWN)
        # The emulator has to see whether this operand of a PRMT was ever written.
        spare = statement.operands[-1]
        if statement.name == "PRMT" and spare[1:].isdecimal() and spare not in self._outputs:
            return None
        if any(_has_indexed_constant(expression) for _, expression in found):
            return None
        return {register: self._slot(expression) for register, expression in found}

    def _slot(self, expression: Expression) -> int:
        if isinstance(expression, str):
            if expression not in self._outputs and expression not in self._inputs:
                self._inputs[expression] = self._add(self._values[_UNKNOWN])
            return self._outputs[expression] if expression in self._outputs else self._inputs[expression]
        if not isinstance(expression, Computed):
            return self._add_fixed(self._emulator.value(expression))
        slots = list(map(self._slot, expression.inputs))
        compute = self._emulator.shared.values.function(expression.rule)
        if self._fixed.issuperset(slots):
            return self._add_fixed(compute(*(self._values[slot] for slot in slots)))
        inputs = itemgetter(*slots) if len(slots) > 1 else itemgetter(slice(slots[0], slots[0] + 1))
        self._steps.append((slot := self._add(self._values[_UNKNOWN]), compute, inputs))
        return slot

    def _add(self, value: Value) -> int:
        self._values.append(value)
        return len(self._values) - 1

    def _add_fixed(self, value: Value) -> int:
        self._fixed.add(slot := self._add(self._emulator.shared.values.intern(value)))
        return slot


def _names(registers: int) -> Iterator[str]:
    """Names the registers in a set of sass/defuse.py."""
    for bank in reversed(Bank):
        own, registers = divmod(registers, bank.of(0))
        yield from (f"{bank.name}{number}" for number in range(own.bit_length()) if own >> number & 1)


def _registers(guard: Expression) -> list[Expression]:
    return list(guard.inputs) if isinstance(guard, Computed) else [guard]


def _has_indexed_constant(expression: Expression) -> bool:
    if isinstance(expression, Computed):
        return any(map(_has_indexed_constant, expression.inputs))
    return isinstance(expression, Constant) and expression.register is not None
