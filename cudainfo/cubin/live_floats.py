"""Finds the registers that hold floats which a lane will still read, and the instructions that wrote them.

A register has no type. It counts as a float if an instruction has made it or read it as one, or is going to. A backward
pass finds what is live and how it will be read, and a forward pass how it was made. Both follow moves and calls.

A register that only some paths define, as in `if (c) x = ...; if (c) use(x)`, looks live before that, while it holds
something else. So a later read counts only for a value that has been written, and not yet read as an integer.

Facts have a byte for each register, with the bits of its `Part`. The lowest bit says in the backward pass that it is
live, and in the forward pass that it has such a value.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from functools import reduce
from operator import or_
from typing import NamedTuple

from cudainfo.cubin.operands import REGISTER, Operands
from cudainfo.cubin.program import Program, register_bit
from cudainfo.sass.accesses import access
from cudainfo.sass.dataflow import last_definition, solve
from cudainfo.sass.defuse import EVERYTHING, Bank, address_registers
from cudainfo.sass.floats import Part, Typed, float_operands
from cudainfo.sass.instruction import INSTRUCTION_SIZE, Op
from cudainfo.sass.semantics import assignments
from cudainfo.sass.statements import Computed, Expression, Statement
from cudainfo.support.caching import cached_on_self

Stack = tuple[int, ...]
"""A lane's PC, and then the calls that led to it."""
_COUNT = int(Bank.P)
"""The general and the uniform registers."""
_LIVE, _TYPES = 1, 0xFE
_ALL_LIVE = int.from_bytes(bytes([_LIVE]) * _COUNT, "little")
_GUARDED = 8 * _COUNT
"""Shifts facts to say that they hold only under the guard of the register's last definition."""
_UNGUARDED = (1 << _GUARDED) - 1
_HALF_BITS = (4, 6)
"""Where the two types of the low half are in a register's byte, and those of the high half."""
_WIDENING = re.compile(
    r"(?:IMAD\.U32 \w+ (R\d+) 0x10000 RZ|SHF\.L\.U32 \w+ (R\d+) 0x10 RZ|PRMT \w+ RZ 0x5410 (R\d+))"
    r"|LOP3\.LUT \w+ (R\d+) 0xffff0000 RZ 0xc0 !PT|PRMT \w+ RZ 0x7610 (R\d+)"
)
"""The ways to make a float of the low bfloat16 of a register, and then those for the high one."""
_SIXTEEN_BITS = (
    ("half", 0, Part.HALF_LOW),
    ("half", 1, Part.HALF_HIGH),
    ("bfloat16", 0, Part.BFLOAT_LOW),
    ("bfloat16", 1, Part.BFLOAT_HIGH),
)


class LiveFloat(NamedTuple):
    type: str
    """float, double, half or bfloat16."""
    register: int
    """Its position in a set of sass/defuse.py. For a double, that of the high word."""
    low: int | None = None
    """For a double: the register of its low word, unless that is no longer live or cannot be told."""
    half: int | None = None
    """For 16 bits: 0 for the low half of the register, and 1 for the high."""
    guard: tuple[int, bool] | None = None
    """Only the lanes in which this predicate has this value hold it."""


class Writer(NamedTuple):
    stack: Stack
    register: int
    constant: int | None
    """The bits, if the instruction has them in it."""


class _Move(NamedTuple):
    """Facts that an instruction carries from one place to another."""

    source: int
    result: int
    mask: int


class _Step(NamedTuple):
    """An instruction, with its registers as facts."""

    written: int
    made: int
    read: int
    read_as_integer: int
    moves: list[_Move]


def name_of(register: int) -> str:
    return f"UR{register - Bank.UR}" if register >= Bank.UR else f"R{register}"


def _number(name: str) -> int:
    return register_bit(name).bit_length() - 1


def _bits(number: int) -> Iterator[int]:
    while number:
        yield (number & -number).bit_length() - 1
        number &= number - 1


def _bytes_of(registers: int) -> int:
    """Every fact about a set of registers."""
    return sum(0xFF << 8 * register for register in _bits(registers & (1 << _COUNT) - 1))


def _facts_of(typed: Typed) -> int:
    return reduce(or_, (int(part) << 8 * _number(name) for name, part in typed), 0)


def _merged(facts: int) -> int:
    return (facts | facts >> _GUARDED) & _UNGUARDED


class FloatFlow:
    def __init__(self, program: Program) -> None:
        self.program, self._operands = program, Operands(program)
        self._needs: dict[tuple[int, int], dict[int, int]] = {}
        self._types: dict[tuple[int, int, int], dict[int, int]] = {}

    def at(self, stack: Stack) -> list[LiveFloat] | None:
        """Those of the callers are included. None if no path leads to one of the PCs."""
        outermost = self.program.cubin.function_at(stack[-1])
        later, earlier = 0, 0 if outermost and outermost.is_kernel else _ALL_LIVE
        for pc in reversed(stack):
            needs = self._needed(entry := self._entry(pc), later)
            if pc not in needs:
                return None
            earlier = self._made(entry, later, earlier).get(pc, 0)
            later = _merged(needs.get(pc + INSTRUCTION_SIZE, 0))
        needed = needs[stack[0]]
        parts = (earlier & ~_ALL_LIVE | _merged(needed) & (earlier & _ALL_LIVE) * _TYPES).to_bytes(_COUNT, "little")
        found = [each for register, part in enumerate(parts) if part for each in self._floats(stack, register, parts)]
        return [
            each if needed >> 8 * each.register & _LIVE else each._replace(guard=self._guard(stack[0], each.register))
            for each in found
        ]

    def _floats(self, stack: Stack, register: int, parts: bytes) -> list[LiveFloat]:
        """Code for doubles also reads their high words as floats, so the wider type counts."""
        part = parts[register]
        if part & Part.DOUBLE_HIGH:
            return [LiveFloat("double", register, self._low_word(stack, register, parts))]
        if part & (Part.DOUBLE_LOW | Part.FLOAT):
            return [] if part & Part.DOUBLE_LOW else [LiveFloat("float", register)]
        return [LiveFloat(name, register, half=half) for name, half, bit in _SIXTEEN_BITS if part & bit]

    def _low_word(self, stack: Stack, high: int, parts: bytes) -> int | None:
        """-G code moves the two words apart. They still come from neighbours."""
        if high % 2 and parts[high - 1] & Part.DOUBLE_LOW:
            return high - 1
        wanted = {(writer.stack, writer.register - 1) for writer in self.writers(stack, high)}
        lows = (low for low, part in enumerate(parts) if part & Part.DOUBLE_LOW and (low < Bank.UR) == (high < Bank.UR))
        return next((low for low in lows if wanted & {writer[:2] for writer in self.writers(stack, low)}), None)

    def _guard(self, pc: int, register: int) -> tuple[int, bool] | None:
        cfg = self.program.cfg(pc)
        last = last_definition(cfg, pc, 1 << register)
        return None if last is None or register >= Bank.UR else cfg.at(last).guard

    def _entry(self, pc: int) -> int:
        function = self.program.cubin.function_at(pc)
        return function.address if function else pc

    @cached_on_self
    def writers(self, stack: Stack, register: int, has_run: bool = False) -> list[Writer]:
        """The instructions that may have given the register its value, the nearest first. Moves are followed.

        With `has_run`, the last definition is known to have run, even if it has a guard.
        """
        start = stack, register, has_run
        found, seen, pending = list[Writer](), {start}, deque([start])
        while pending:
            (pc, *calls), held, has_run = pending.popleft()
            cfg, onward = self.program.cfg(pc), list[tuple[Stack, int, bool]]()
            if calls and cfg.is_entry(pc):
                onward.append((tuple(calls), held, False))
            for last in cfg.predecessors(pc):
                place = last, *calls
                if last not in self.program.text or not self._written(last) >> held & 1:
                    onward.append((place, held, has_run))
                    continue
                if (guard := cfg.at(last).guard) and not has_run:
                    is_other_side = self._operands.defined_under(last, (guard[0], not guard[1]), 1 << held)
                    onward.append((place, held, bool(is_other_side)))
                if (source := self._origins(last).get(held)) is not None:
                    is_same_side = guard and self._operands.defined_under(last, guard, 1 << source)
                    onward.append((place, source, bool(is_same_side)))
                else:
                    value = dict(assignments(self.program.statement(last)) or ()).get(name_of(held))
                    found.append(Writer(place, held, _constant(value)))
            pending += (each for each in dict.fromkeys(onward) if each not in seen)
            seen.update(onward)
        return found

    def _needed(self, entry: int, later: int) -> dict[int, int]:
        """Before each instruction of a function: what is live, and how it is read. `later` holds at its returns."""
        if (entry, later) in self._needs:
            return self._needs[entry, later]
        # A recursive call adds nothing to the result that is being computed.
        needed = self._needs[entry, later] = {}
        code, cfg = self._operands.function(entry), self.program.cfg(entry)

        def transfer(pc: int, after: int) -> int:
            step, instruction = self._step(pc), cfg.at(pc)
            if instruction.op is Op.LEAVE and not instruction.is_exit:
                after |= later
            wanted, read = _merged(after) & step.written, step.read
            for source, result, mask in step.moves:
                read |= (wanted >> result & mask) << source
            if instruction.op is Op.CALL and (callee := self._callee(pc)) is not None:
                read |= _merged(self._needed(callee, wanted).get(callee, 0)) & ~self._saved(pc)
            if guard := instruction.guard:
                kept = self._under(pc, (guard[0], not guard[1]), after & step.written)
                read = kept | self._under(pc, guard, read)
            needed[pc] = after & ~(step.written | step.written << _GUARDED) | read
            return needed[pc]

        dict(solve(sorted(code), lambda pc: code.intersection(cfg.predecessors(pc)), transfer))
        return needed

    def _under(self, pc: int, guard: tuple[int, bool], facts: int) -> int:
        """Marks the facts of registers that were just defined under that guard. What they held before is not live."""
        registers = sum(1 << at // 8 for at in _bits(facts & _ALL_LIVE))
        marked = facts & _bytes_of(self._operands.defined_under(pc, guard, registers))
        return facts ^ marked | marked << _GUARDED

    def _made(self, entry: int, later: int, earlier: int) -> dict[int, int]:
        """Before each instruction of a function: the types as which live registers were made or have been read."""
        if (entry, later, earlier) in self._types:
            return self._types[entry, later, earlier]
        made = self._types[entry, later, earlier] = {}
        needs, cfg = self._needed(entry, later), self.program.cfg(entry)

        def transfer(pc: int, before: int) -> int:
            step, instruction = self._step(pc), cfg.at(pc)
            made[pc] = (before | (earlier if pc == entry else 0)) & (_merged(needs[pc]) & _ALL_LIVE) * 0xFF
            before = made[pc] & ~step.read_as_integer | step.read & ~_ALL_LIVE
            results = step.made | step.written & _ALL_LIVE
            for source, result, mask in step.moves:
                results |= (before >> source & mask) << result
            if instruction.op is Op.CALL and (callee := self._callee(pc)) is not None:
                inside = self._made(callee, _merged(needs.get(pc + INSTRUCTION_SIZE, 0)) & step.written, 0)
                results |= reduce(or_, (inside.get(end, 0) for end in self._returns(callee)), 0) & step.written
            return results | (before if instruction.guard else before & ~step.written)

        dict(solve(sorted(needs, reverse=True), lambda pc: needs.keys() & cfg.successors(pc), transfer))
        return made

    def _callee(self, call: int) -> int | None:
        """A call through a pointer could lead to any of thousands, so it is not followed."""
        return callees[0] if len(callees := self.program.callees(call)) == 1 else None

    @cached_on_self
    def _returns(self, entry: int) -> set[int]:
        return self._operands.function(entry).intersection(self.program.cfg(entry).pcs_of(Op.LEAVE))

    @cached_on_self
    def _saved(self, call: int) -> int:
        """A function reads these only to put them back."""
        return _bytes_of(self._operands.saved(call))

    @cached_on_self
    def _step(self, pc: int) -> _Step:
        statement = self.program.statement(pc)
        results, sources = float_operands(statement)
        read = self._operands.reads(pc)
        if sources and not self.program.cfg(pc).at(pc).opcode.memory:
            # The opcode table allows for the widest variant, and has no row for some.
            named = REGISTER.findall(" ".join(self._operands.sources(pc)))
            read &= reduce(or_, map(register_bit, named), 0)
        read |= reduce(or_, (register_bit(name) for name, _ in sources), 0)
        live, moves = _bytes_of(read) & _ALL_LIVE, self._moves(pc)
        # Of a store, a shuffle or an instruction on floats, only an address is sure to be an integer.
        is_integer = not (sources or moves) and self.program.op(pc) is Op.ARITHMETIC and statement.name != "STSM"
        integers = read if is_integer else address_registers(access(self.program.cfg(pc).at(pc)))
        written = _bytes_of(self._written(pc))
        return _Step(written, _facts_of(results), live | _facts_of(sources), _bytes_of(integers) & _ALL_LIVE, moves)

    @cached_on_self
    def _written(self, pc: int) -> int:
        """Exactly, where the opcode table only has a bound."""
        statement, bound = self.program.statement(pc), self._operands.writes(pc)
        if results := float_operands(statement).results:
            return reduce(or_, (register_bit(name) for name, _ in results))
        if bound != EVERYTHING and statement.name not in ("LDSM", "F2I"):
            return bound
        first = next(filter(REGISTER.fullmatch, statement.operands[:2]), None)
        return ((1 << _result_count(statement)) - 1) * register_bit(first) if first else 0

    @cached_on_self
    def _origins(self, pc: int) -> dict[int, int]:
        """For a move or a shuffle: the register that each result is a copy of."""
        statement = self.program.statement(pc)
        registers = [each for each in statement.operands if REGISTER.fullmatch(each)]
        is_from_uniform = statement.name == "IMAD" and statement.operands[1:3] == ("RZ", "RZ")
        is_shuffle = statement.name == "SHFL" and statement.operands[1:3] == tuple(registers[:2])
        if (is_shuffle or is_from_uniform) and registers[1:] and "X" not in statement.modifiers:
            return {_number(registers[0]): _number(registers[1])}
        copies = [] if statement.name.endswith("SEL") else self._operands.copies(pc)
        return {_number(result): _number(source) for source, result in copies}

    def _moves(self, pc: int) -> list[_Move]:
        statement = self.program.statement(pc)
        pairs = {(_number(source), _number(result)) for source, result in self._operands.copies(pc)}
        pairs.update((source, result) for result, source in self._origins(pc).items())
        moves = [_Move(8 * source, 8 * result, _TYPES) for source, result in pairs]
        if statement.name not in ("PRMT", "IMAD", "SHF", "LOP3") or not REGISTER.fullmatch(statement.operands[0]):
            return moves
        result = 8 * _number(statement.operands[0])
        mnemonic = ".".join((statement.name, *statement.modifiers))
        if match := _WIDENING.fullmatch(" ".join((mnemonic, *statement.operands))):
            group = match.lastindex or 0
            bfloat = Part.BFLOAT_HIGH if group > 3 else Part.BFLOAT_LOW
            moves.append(_Move(8 * _number(match[group]) + bfloat.bit_length() - 1, result + 1, 1))
        if statement.name == "PRMT" and not statement.modifiers and statement.operands[2].startswith("0x"):
            _, first, selector, second = statement.operands
            for half, bit in enumerate(_HALF_BITS):
                picked = {0x10: 0, 0x32: 1, 0x54: 2, 0x76: 3}.get(int(selector, 16) >> 8 * half & 0xFF)
                if picked is not None and REGISTER.fullmatch(source := (first, second)[picked // 2]):
                    moves.append(_Move(8 * _number(source) + _HALF_BITS[picked % 2], result + bit, 3))
        return moves


def _constant(value: Expression | None) -> int | None:
    if not isinstance(value, Computed):
        return value if isinstance(value, int) else None
    inputs = list(map(_constant, value.inputs))
    return None if None in inputs else value.rule.compute(*inputs)


def _result_count(statement: Statement) -> int:
    """As in LDSM.16.M88.4, LDTM.x32 and F2I.S64."""
    counts = (re.fullmatch(r"([24])|x(\d+)|[SU](64)", each) for each in statement.modifiers)
    return next((2 if match[3] else int(match[1] or match[2]) for match in counts if match), 1)
