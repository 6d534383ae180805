"""The registers that each instruction of a program reads, writes and copies, as sets of sass/defuse.py."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import reduce
from operator import or_

from cudainfo.cubin.program import Program, register_bit
from cudainfo.sass.cfg import reachable
from cudainfo.sass.dataflow import last_definition
from cudainfo.sass.defuse import Bank, reads
from cudainfo.sass.instruction import Op
from cudainfo.sass.semantics import assignments
from cudainfo.sass.statements import Computed, Constant, Expression, following, is_predicate, size_of
from cudainfo.support.caching import cached_on_self

REGISTER, PREDICATE = re.compile(r"\bU?R\d+\b"), re.compile(r"\bU?P\d\b")
DESCRIPTOR = re.compile(r"desc\[\w+\]")
_STACK_POINTER = Bank.R.of(1)
_SAVED_BY_CALLEES = Bank.R.of(2, *(number for number in range(16, 255) if number < 32 or number & 4))


class Operands:
    def __init__(self, program: Program) -> None:
        self._program = program

    @cached_on_self
    def function(self, entry: int) -> set[int]:
        return {entry} | reachable(entry, self._program.cfg(entry).successors) & self._program.text.keys()

    @cached_on_self
    def clobbered(self, call: int) -> int:
        """The registers that may hold something else while the call runs."""
        program, found = self._program, 0
        for pc in (call, *program.called_code(call)):
            found |= 0 if program.op(pc) is Op.CALL and program.callees(pc) else program.written(pc)
        return found

    @cached_on_self
    def writes(self, pc: int) -> int:
        if self._program.op(pc) is not Op.CALL:
            return self._program.written(pc)
        return self.clobbered(pc) & ~self.saved(pc)

    def saved(self, call: int) -> int:
        """The registers that the called function puts back, if it uses them."""
        return _SAVED_BY_CALLEES if self._program.cfg(call).at(call).opcode.name == "CALL.ABS" else 0

    @cached_on_self
    def reads(self, pc: int) -> int:
        statement, instruction = self._program.statement(pc), self._program.cfg(pc).at(pc)
        if (results := assignments(statement)) is not None:
            return reduce(or_, (_inputs(each) for _, each in results), _inputs(statement.guard)) & ~_STACK_POINTER
        # The opcode table allows for operands that only some variants have, and the text tells which.
        text = DESCRIPTOR.sub("", " ".join(self.sources(pc)))
        widest = (1 << max(2, size_of(statement) // 4)) - 1
        named = reduce(or_, (widest * register_bit(name) for name in REGISTER.findall(text)), 0)
        predicates = reduce(or_, map(register_bit, PREDICATE.findall(text)), _inputs(statement.guard))
        return (reads(instruction) & named | predicates) & ~_STACK_POINTER

    @cached_on_self
    def sources(self, pc: int) -> Sequence[str]:
        """The operands after the results, which are some predicates and at most one register."""
        operands = self._program.statement(pc).operands
        if self._program.op(pc) is Op.CALL or not self._program.written(pc):
            return operands
        if self._program.statement(pc).name.endswith(("SETP", "SETP2", "PLOP3")):
            return operands[2:]
        first = next((at for at, operand in enumerate(operands) if not is_predicate(operand)), 0)
        rest = operands[first + (self._program.statement(pc).name not in ("FCHK", "R2P")) :]
        carries = next((at for at, operand in enumerate(rest) if not is_predicate(operand)), 0)
        return rest[carries:]

    @cached_on_self
    def copies(self, pc: int) -> list[tuple[str, str]]:
        """The source and the destination of each register that it moves or selects."""
        statement = self._program.statement(pc)
        is_move = statement.name in ("MOV", "UMOV", "R2UR", "SEL", "FSEL", "USEL") or "MOV" in statement.modifiers
        if not is_move or not (results := assignments(statement)):
            return []
        sources = [operand for operand in self.sources(pc) if REGISTER.fullmatch(operand)]
        return [(following(source, at), result) for source in sources for at, (result, _) in enumerate(results)]

    @cached_on_self
    def defined_under(self, pc: int, guard: tuple[int, bool], registers: int) -> int:
        """Those of the registers that an instruction with that guard has just defined."""
        cfg, predicate, marked = self._program.cfg(pc), Bank.P.of(guard[0]), 0
        for bit in (1 << at for at in range(registers.bit_length()) if registers >> at & 1):
            last = last_definition(cfg, pc, bit | predicate)
            if last is not None and cfg.at(last).guard == guard and not self.writes(last) & predicate:
                marked |= bit & self.writes(last)
        return marked


def _inputs(expression: Expression) -> int:
    if isinstance(expression, Computed):
        return reduce(or_, map(_inputs, expression.inputs), 0)
    name = expression.register if isinstance(expression, Constant) else expression
    return register_bit(name) if isinstance(name, str) and not name.startswith("SR_") else 0
