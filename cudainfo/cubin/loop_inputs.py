"""Finds the registers that decide when a loop ends, and the types as which its instructions read them.

It is a backward slice from the loop's exits: through the data, through the branches that choose between definitions,
and through calls.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from cudainfo.cubin.operands import DESCRIPTOR, PREDICATE, REGISTER, Operands
from cudainfo.cubin.program import Program, register_bit
from cudainfo.model.summary.hangs import NumberType
from cudainfo.sass.accesses import access
from cudainfo.sass.cfg import reachable
from cudainfo.sass.dataflow import last_definition, solve
from cudainfo.sass.defuse import Bank
from cudainfo.sass.floats import Part, float_operands
from cudainfo.sass.instruction import INSTRUCTION_SIZE, Op
from cudainfo.sass.loops import Loop
from cudainfo.sass.statements import following
from cudainfo.support.caching import cached_on_self

_GUARDED = 1024
"""Shifts a set of registers to say that they are needed only under the guard of their last definition."""
_REGISTERS = (1 << _GUARDED) - 1
_NUMBERS = Bank.P.of(0) - 1
"""All but the predicates."""
_SUREST_FIRST = (NumberType.DOUBLE, NumberType.POINTER, NumberType.INT64, NumberType.FLOAT, NumberType.INT32)
"""Code for doubles also works on their halves as floats and as integers, and code for floats on their bits."""


class LoopInput(NamedTuple):
    registers: tuple[str, ...]
    """Low half first."""
    type: NumberType
    changes: bool
    """Whether the loop writes it."""


class _Use(NamedTuple):
    type: NumberType
    operand: tuple[int, int] | None = None
    """The PC and the position of a 64-bit operand."""
    half: int = 0


class LoopSlice:
    def __init__(self, program: Program, loops: Sequence[Loop]) -> None:
        """`loops` are nested in one function, the outermost first. The exits of all count."""
        self._program, self._loops, self._cfg, self._body = program, loops, loops[0].cfg, loops[0].body
        self._operands = Operands(program)
        self._written = self._changed(self._body)
        self._callee_inputs: dict[tuple[int, int], int] = {}
        exits = {pc for loop in loops for pc in loop.exits}
        branches = exits | {pc for pc in self._body if program.op(pc) is Op.LEAVE}
        while True:
            self._needed, definitions = self._slice(self._body, branches, {})
            if not (more := self._choosing_between(definitions | branches) - branches):
                break
            branches |= more

    def at(self, pc: int, is_in_call: bool) -> tuple[list[LoopInput], bool]:
        """What a lane at `pc` has of them, and whether that is all. A called function may have moved some away."""
        head = next(loop.head for loop in reversed(self._loops) if pc in loop.body)
        kept, pc = (~self._operands.clobbered(pc), pc + INSTRUCTION_SIZE) if is_in_call else (-1, pc)
        carried, needed = self._needed.get(head, 0) & _NUMBERS, self._needed.get(pc, 0)
        # Between its last use and its next definition, the register of a variable may serve for something else.
        reused = self._changed(self._between(head, pc, head)) & self._changed(self._between(pc, head, head))
        shown = intact = carried & needed & ~reused & kept
        if intact != carried:
            shown = (needed | needed >> _GUARDED & carried) & self._derived(head, carried).get(pc, 0) & _NUMBERS
        written = self._written
        inputs = [
            LoopInput(names, kind, any(written & register_bit(name) for name in names))
            for names, kind in self._typed(pc, _names(shown & kept))
        ]
        inputs.sort(key=lambda each: not intact & register_bit(each.registers[0]))
        return inputs, not shown & ~kept and not (is_in_call and intact != carried)

    def _between(self, start: int, end: int, head: int) -> set[int]:
        """The instructions that a lane may run from `start` to `end`, within one iteration."""
        passable = (self._body - {end, head}).__contains__
        onward = {start} | reachable(start, self._cfg.successors, passable)
        return onward & reachable(end, self._cfg.predecessors, passable) & self._body if start != end else set()

    def _derived(self, head: int, carried: int) -> dict[int, int]:
        """The registers that hold more than constants, before each instruction."""

        def transfer(pc: int, earlier: int) -> int:
            earlier |= carried if pc == head else 0
            if self._program.op(pc) is Op.CALL or earlier & self._operands.reads(pc):
                return earlier | self._operands.writes(pc) & _REGISTERS
            return earlier if self._cfg.at(pc).guard else earlier & ~self._operands.writes(pc)

        return dict(solve([head], lambda pc: self._body.intersection(self._cfg.successors(pc)), transfer))

    def _slice(
        self, body: Collection[int], branches: set[int], ends: dict[int, int]
    ) -> tuple[dict[int, int], set[int]]:
        """The registers that are needed before each instruction, and the instructions that define them."""
        needed, definitions = dict[int, int](), set[int]()

        def transfer(pc: int, later: int) -> int:
            before = later = later | ends.get(pc, 0)
            if results := (later | later >> _GUARDED) & (written := self._operands.writes(pc) & _REGISTERS):
                definitions.add(pc)
                before &= ~(written | written << _GUARDED)
                if guard := self._program.cfg(pc).at(pc).guard:
                    before |= self._under(pc, (guard[0], not guard[1]), later & written)
                before |= self._under(pc, guard, self._operands.reads(pc)) if guard else self._operands.reads(pc)
                before |= self._arguments(pc, results) if self._program.op(pc) is Op.CALL else 0
            needed[pc] = before | (self._operands.reads(pc) if pc in branches else 0)
            return needed[pc]

        def predecessors(pc: int) -> list[int]:
            return [other for other in self._program.cfg(pc).predecessors(pc) if other in body]

        dict(solve(sorted(body), predecessors, transfer))
        return needed, definitions

    def _under(self, pc: int, guard: tuple[int, bool], registers: int) -> int:
        """Marks those that an instruction with that guard has just defined. What they held before is not needed."""
        marked = self._operands.defined_under(pc, guard, registers)
        return registers & ~marked | marked << _GUARDED

    def _choosing_between(self, instructions: set[int]) -> set[int]:
        """The branches that decide whether one of the instructions runs in an iteration."""
        cfg, body, head = self._cfg, self._body, self._loops[0].head
        bits = {pc: 1 << at for at, pc in enumerate(instructions)}
        last = [pc for pc in body if head in cfg.successors(pc)]
        avoidable: dict[int, int] = {}

        def transfer(pc: int, later: int) -> int:
            avoidable[pc] = (-1 if pc in last else later) & ~bits.get(pc, 0)
            return avoidable[pc]

        dict(solve(last, lambda pc: [] if pc == head else body.intersection(cfg.predecessors(pc)), transfer))
        sides = {pc: {-1 if to == head else avoidable.get(to) for to in cfg.successors(pc)} for pc in body}
        return {pc for pc, different in sides.items() if len(different) > 1}

    def _arguments(self, call: int, results: int) -> int:
        """The registers from which a call computes those results."""
        found, known = 0, self._callee_inputs
        for entry in self._program.callees(call):
            if (entry, results) not in known:
                # A recursive call adds nothing to the result that is being computed.
                known[entry, results], code = 0, self._operands.function(entry)
                branches = {pc for pc in code if self._program.op(pc) is Op.BRANCH}
                ends = {pc: results for pc in code if self._program.op(pc) is Op.LEAVE}
                known[entry, results] = self._slice(code, branches, ends)[0][entry]
            found |= known[entry, results]
        return found

    def _changed(self, body: Collection[int]) -> int:
        """-G code moves registers to themselves."""
        statements = {pc: self._program.statement(pc) for pc in body}
        changing = (pc for pc, each in statements.items() if each.name != "MOV" or len(set(each.operands)) > 1)
        return reduce(or_, map(self._operands.writes, changing), 0)

    def _typed(self, pc: int, names: list[str]) -> Iterator[tuple[tuple[str, ...], NumberType]]:
        """Joins the halves of 64-bit values, which need not be neighbours in a -G build."""
        uses, left = {name: self._uses(pc, name) for name in names}, set(names)
        for kind in _SUREST_FIRST:
            for name in names:
                own = [use for use in uses[name] if use.type is kind and not use.half]
                highs = {use._replace(half=1) for use in own if use.operand}
                partners = (other for other in (following(name), *names) if other in left and highs & uses[other])
                found = (name, *[other for other in partners if other != name][:1])
                is_half = any(use.operand for use in uses[name])
                if name in left and (len(found) == 2 if highs else own and not is_half):
                    left -= set(found)
                    yield found, kind
        yield from (((name,), NumberType.BITS) for name in names if name in left)

    def _uses(self, start: int, register: str) -> set[_Use]:
        """How the value is read from there on, also after it has been moved or passed to a function."""
        program, found = self._program, set[_Use]()
        seen, pending = {(start, register)}, [(start, register)]
        while pending:
            pc, name = pending.pop()
            holders = [to for source, to in self._operands.copies(pc) if source == name]
            if not holders and self._operands.reads(pc) & register_bit(name):
                found.update(self._operand_types(pc)[name] or [_Use(NumberType.INT32)])
            if program.cfg(pc).at(pc).guard or not self._operands.writes(pc) & register_bit(name):
                holders.append(name)
            within = (to for to in program.cfg(pc).successors(pc) if to in self._body or pc not in self._body)
            onward = {(to, holder) for to in within for holder in holders if to in program.text}
            onward |= {(entry, name) for entry in (program.callees(pc) if program.op(pc) is Op.CALL else ())}
            pending += onward - seen
            seen |= onward
        return found

    @cached_on_self
    def _operand_types(self, pc: int) -> dict[str, list[_Use]]:
        """Empty for a register that is read as a 32-bit integer."""
        statement, found = self._program.statement(pc), defaultdict[str, list[_Use]](list)
        name, modifiers = statement.name, statement.modifiers
        floats = float_operands(statement).sources
        is_long = name.removeprefix("U") in ("ISETP", "IADD", "IMNMX") and not {"64", "S64", "U64"}.isdisjoint(
            modifiers
        )
        partner, changed, ranks = self._carries().get(pc), self._written, Counter[bool]()
        for at, operand in enumerate(self._operands.sources(pc)):
            for register in REGISTER.findall(DESCRIPTOR.sub("", operand)):
                decoded = access(self._program.cfg(pc).at(pc)) if operand.endswith("]") else None
                is_double = (register, Part.DOUBLE_LOW) in floats
                is_pointer = decoded and len(decoded.registers) == 2
                if is_double or is_pointer or is_long or ("WIDE" in modifiers and at == 2):
                    kind = NumberType.DOUBLE if is_double else NumberType.POINTER if is_pointer else NumberType.INT64
                    for half in (0, 1):
                        found[following(register, half)].append(_Use(kind, (pc, at), half))
                elif partner is not None:
                    # The two instructions need not have their operands in one order.
                    ranks[changes := bool(changed & register_bit(register))] += 1
                    place = min(pc, partner), 2 * ranks[changes] + changes
                    found[register].append(_Use(NumberType.INT64, place, int(pc > partner)))
                elif (register, Part.FLOAT) in floats:
                    found[register].append(_Use(NumberType.FLOAT))
        return found

    @cached_on_self
    def _carries(self) -> dict[int, int]:
        """Pairs the two instructions of each 64-bit comparison or sum, in both directions."""
        found: dict[int, int] = {}
        for pc in self._body:
            statement = self._program.statement(pc)
            carries = [operand for operand in self._operands.sources(pc) if PREDICATE.fullmatch(operand)]
            if (
                carries
                and statement.name.endswith(("ISETP", "IADD3", "IMAD"))
                and {"EX", "X"} & set(statement.modifiers)
            ):
                low = last_definition(self._cfg, pc, register_bit(carries[-1]))
                if low is not None and self._program.statement(low).name.endswith(("ISETP", "IADD3")):
                    found |= {pc: low, low: pc}
        return found


def _names(registers: int) -> list[str]:
    return [f"{bank.name}{n}" for bank in (Bank.R, Bank.UR) for n in range(255) if registers & bank.of(n)]
