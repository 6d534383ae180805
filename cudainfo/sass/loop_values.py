"""The operands of a loop's instructions, for a lane that is anywhere in that loop.

A register that the loop never writes is read from the lane. Another is computed again from the moves, constants and
sums that define it, which is how -G builds and short-of-register kernels get an address in each iteration.
"""

from __future__ import annotations

from typing import Protocol

from cudainfo.sass.accesses import Access
from cudainfo.sass.cfg import reachable
from cudainfo.sass.defuse import Bank, may_write
from cudainfo.sass.instruction import (
    INSTRUCTION_SIZE,
    TRUE_PREDICATE,
    ZERO_REGISTER,
    Constant,
    Instruction,
    Op,
    Operand,
    Register,
)
from cudainfo.sass.loops import Loop
from cudainfo.sass.opcodes import Space
from cudainfo.support.caching import cached_on_self

BEFORE_LOOP = -1
"""Stands for the definitions outside the loop."""
_LONGEST_TRACED = 150
"""Instructions of a loop. Tracing recurses once for each link in a chain of definitions."""
_WORD = 0xFFFFFFFF
_FALSE_PREDICATE = 8 | TRUE_PREDICATE
_AND, _OR = 0xC0, 0xFC
"""LOP3's truth tables for these, of its first two sources."""
_COMPARISONS = {1: "<", 2: "==", 3: "<=", 4: ">", 5: "!=", 6: ">="}
_MIRRORED = {1: 4, 3: 6, 4: 1, 6: 3}


class Lane(Protocol):
    def read(self, operand: Operand | None) -> int | None:
        """The operand's value now."""


class LoopValues:
    def __init__(self, loop: Loop) -> None:
        self.loop, self._cfg = loop, loop.cfg

    @cached_on_self
    def _writers(self, registers: int) -> set[int]:
        at = self._cfg.at
        return {pc for pc in self.loop.body if may_write(at(pc)) & registers and not _moves_to_itself(at(pc))}

    @cached_on_self
    def definitions(self, pc: int, registers: int) -> set[int]:
        """The instructions whose results may be in the registers when a lane is about to execute `pc`."""
        cfg, body, writers = self._cfg, self.loop.body, self._writers(registers)

        def predecessors(node: int) -> list[int]:
            found = [other if other in body else BEFORE_LOOP for other in cfg.predecessors(node)]
            return [*found, BEFORE_LOOP] if cfg.is_entry(node) else found

        earlier = reachable(pc, predecessors, lambda other: other not in writers or bool(cfg.at(other).guard))
        return earlier & (writers | {BEFORE_LOOP})

    def _definition(self, pc: int, registers: int) -> int | None:
        found = self.definitions(pc, registers)
        return min(found) if len(found) == 1 and BEFORE_LOOP not in found else None

    def value(self, pc: int, operand: Operand | None, lane: Lane) -> int | None:
        """What the instruction at `pc` reads. None unless that is the same in every iteration."""
        if not isinstance(operand, Register):
            return lane.read(operand)
        is_short_bank = operand.bank == "UR" and self._cfg.at(pc).sm_version < 100
        if operand.number == (63 if is_short_bank else ZERO_REGISTER):
            return 0
        registers = Bank[operand.bank].of(operand.number)
        if not self._writers(registers):
            return lane.read(operand)
        writer = self._definition(pc, registers) if len(self.loop.body) <= _LONGEST_TRACED else None
        result = None if writer is None else self._result(writer, operand.number, lane)
        return None if result is None else result & _WORD

    def runs(self, pc: int, lane: Lane) -> bool | None:
        """Whether its guard holds, where that tests flags which the loop leaves alone."""
        if (guard := self._cfg.at(pc).guard) is None:
            return True
        if (writer := self._definition(pc, Bank.P.of(guard[0]))) is None:
            return None
        test = self._cfg.at(writer)
        if test.opcode.name != "LOP3" or test.bits(72, 8) != _AND or test.bits(87, 4) != _FALSE_PREDICATE:
            return None
        mask, others = test.immediate, map(self._cfg.at, self._writers(Bank.R.of(test.source)))
        if mask is None or not all(_sets_other_bits(other, mask) for other in others):
            return None
        flags = lane.read(Register("R", test.source))
        return None if flags is None else bool(flags & mask) == guard[1]

    def address(self, pc: int, access: Access, lane: Lane) -> int | None:
        total = access.offset
        for bank, numbers, scale in (("R", access.registers, access.scale), ("UR", access.uniforms, 1)):
            for half, number in enumerate(numbers):
                if (value := self.value(pc, Register(bank, number), lane)) is None:
                    return None
                total += scale * value << 32 * half
        return total % (1 << (64 if access.space in (Space.GLOBAL, Space.GENERIC) else 32))

    @cached_on_self
    def _result(self, pc: int, number: int, lane: Lane) -> int | None:
        """What the instruction writes to that register, with the carry of a sum above it."""
        instruction = self._cfg.at(pc)
        name, first = instruction.opcode.name, Register("R", instruction.source)
        if name in ("LDC", "ULDC", "LDCU") and instruction.op is Op.IDLE:
            return self._constant(pc, number - instruction.destination, lane)
        if name in ("IADD3", "UIADD3"):
            return self._sum(pc, lane)
        if (name == "IADD" and instruction.bits(72, 4) == 2) or (name == "MOV" and instruction.bits(80, 1)):
            is_plain = instruction.form in (1, 4) and not instruction.bits(63, 1)
            left = self._pair(pc, first, lane) if name == "IADD" else 0
            right = self._pair(pc, instruction.second_source, lane) if is_plain else None
            return None if left is None or right is None else left + right >> 32 * (number - instruction.destination)
        if name == "SHF" and instruction.bits(64, 16) == 0x06FF and (shift := instruction.immediate) is not None:
            value = self.value(pc, first, lane)
            return None if value is None else value << min(shift, 32)
        return self.value(pc, first if name == "R2UR" else _moved(instruction), lane)

    def _pair(self, pc: int, operand: Operand | None, lane: Lane) -> int | None:
        """A source of the 64-bit moves and sums that the newest architectures have."""
        if not isinstance(operand, Register) or operand.number == ZERO_REGISTER:
            return self.value(pc, operand, lane)
        low, high = (self.value(pc, operand._replace(number=operand.number + half), lane) for half in (0, 1))
        return None if low is None or high is None else high << 32 | low

    def _constant(self, pc: int, half: int, lane: Lane) -> int | None:
        load = self._cfg.at(pc)
        bank, offset = load.constant
        index: int | None = 0
        if load.opcode.name == "LDC":
            index = self.value(pc, Register("R", load.source), lane)
        elif load.opcode.name == "LDCU":
            index, offset = 0 if load.source == ZERO_REGISTER else None, load.bits(37, 17)
        is_words = load.bits(73, 3) in (4, 5)
        return lane.read(Constant(bank, offset + index + 4 * half)) if is_words and index is not None else None

    def _sum(self, pc: int, lane: Lane) -> int | None:
        add = self._cfg.at(pc)
        if add.bits(72, 1) or add.bits(75, 1) or (add.immediate is None and add.bits(63, 1)):
            return None  # A negated source.
        uniform = "U" if add.opcode.name == "UIADD3" else ""
        first, second, third = (Register(f"{uniform}R", add.bits(field, 8)) for field in (24, 32, 64))
        sources = (first, second if add.form == 1 else add.second_source, third)
        terms = [self.value(pc, source, lane) for source in sources]
        if add.bits(74, 1):
            has_one_carry = add.bits(77, 4) == _FALSE_PREDICATE and add.bits(87, 4) < TRUE_PREDICATE
            low = self._definition(pc, Bank[f"{uniform}P"].of(add.bits(87, 3))) if has_one_carry else None
            is_pair = low is not None and self._cfg.at(low).opcode.name == add.opcode.name
            carried = self._sum(low, lane) if low is not None and is_pair else None
            terms.append(None if carried is None else carried >> 32)
        return None if None in terms else sum(term or 0 for term in terms)

    def exit_condition(self, load: int, lane: Lane) -> tuple[str, int] | None:
        """The exit test, as in (">=", 160), if the only exit compares what `load` read with an invariant."""
        cfg, exits = self._cfg, self.loop.exits
        branch = cfg.at(exits[0]) if len(exits) == 1 else None
        if branch is None or branch.op is not Op.BRANCH or not branch.guard or branch.has_second_condition:
            return None
        predicate, wanted = branch.guard
        pc = self._definition(exits[0], Bank.P.of(predicate))
        if pc is None or not (test := cfg.at(pc)).is_plain_comparison:
            return None
        if test.bits(74, 2) or test.bits(80, 1) or test.bits(81, 3) != predicate:
            return None
        loaded = Register("R", cfg.at(load).destination)
        left, right, code = Register("R", test.source), test.second_source, test.bits(76, 3)
        if left != loaded and isinstance(right, Register):
            left, right, code = right, left, _MIRRORED.get(code, code)
        if left != loaded or self._definition(pc, Bank.R.of(loaded.number)) != load:
            return None
        leaves_when_taken = exits[0] + INSTRUCTION_SIZE in self.loop.body
        comparison = _COMPARISONS.get(code if wanted == leaves_when_taken else 7 - code)
        bound = self.value(pc, right, lane)
        if comparison is None or bound is None:
            return None
        is_signed = test.bits(73, 1) and comparison not in ("==", "!=")
        return comparison, bound - (bound >> 31 << 32) if is_signed else bound


def _moved(instruction: Instruction) -> Operand | None:
    """The source of a 32-bit move, which compilers also write as a multiplication by zero."""
    name, form = instruction.opcode.name, instruction.form
    if name in ("MOV", "UMOV") and may_write(instruction).bit_count() == 1:
        return instruction.second_source
    if name != "IMAD" or instruction.source != ZERO_REGISTER or instruction.bits(74, 2):
        return None
    return Register("R", instruction.bits(64, 8)) if form == 1 else instruction.operand({2: 4, 3: 5, 7: 6}.get(form, 0))


def _sets_other_bits(instruction: Instruction, mask: int) -> bool:
    is_or = instruction.opcode.name == "LOP3" and instruction.bits(72, 8) == _OR
    bits = instruction.immediate if is_or and instruction.destination == instruction.source else None
    return bits is not None and not bits & mask


def _moves_to_itself(instruction: Instruction) -> bool:
    return instruction.opcode.name == "MOV" and instruction.second_source == Register("R", instruction.destination)
