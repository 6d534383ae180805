"""The registers and local memory of a warp, and the effect of one instruction on them. Control flow is in run.py."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache

from cudainfo.analysis.replay.launch import LaunchConstants
from cudainfo.cubin.program import Program, register_bit
from cudainfo.model import WARP_SIZE, Dim3, lanes_of
from cudainfo.sass import statements
from cudainfo.sass.opcodes import Space
from cudainfo.sass.semantics import assignments, extension
from cudainfo.sass.statements import Computed, Constant, Expression, MemoryOperand, NoRule, Statement, following
from cudainfo.sass.values import (
    APPROXIMATE,
    FROM_MEMORY,
    FROM_STACK,
    SELECT,
    WORD,
    Rule,
    Value,
    apply,
    load_origin,
    of_mask,
)

ReadMemory = Callable[[Space, int, int], bytes | None]
LOCAL_SIZE = 1 << 24
_TRUE = Value(1)
_LOADS, _STORES = ("LD", "LDG", "LDS", "LDL"), ("ST", "STL")
_SHUFFLES: dict[str, Callable[[int, int], int]] = {
    "IDX": lambda lane, b: b % WARP_SIZE,
    "BFLY": lambda lane, b: lane ^ b % WARP_SIZE,
    "DOWN": lambda lane, b: lane + b % WARP_SIZE,
    "UP": lambda lane, b: lane - b % WARP_SIZE,
}
_cached = lru_cache(maxsize=1 << 12)
_literal, _mask, _bit = _cached(Value), _cached(of_mask), _cached(register_bit)


class Machine:
    """Each lane has uniform registers of its own here, as if it were alone in its warp."""

    def __init__(self, program: Program, launch: LaunchConstants, block: Dim3, warp_index: int) -> None:
        self.program, self.launch, self._block, self._warp_index = program, launch, block, warp_index
        self.registers: dict[str, Value] = {}
        self.stack_pointer: int | None = None
        self.read_memory: ReadMemory | None = None
        """Without it, what is loaded from global or shared memory is unknown."""
        self.maybe_written = 0
        """Registers that may have been written, though `registers` lacks them."""
        self.running = 0
        """The mask of the lanes whose registers still matter."""
        self._local: dict[int, dict[tuple[int, int], Value]] = defaultdict(dict)
        """For each word, what was stored in it by first byte and size."""

    def value(self, expression: Expression) -> Value:
        if isinstance(expression, str):
            if expression.startswith("SR_"):
                return self.launch.special(expression, self._block, self._warp_index)
            return self.registers.get(expression) or self.registers.setdefault(expression, Value())
        if isinstance(expression, int):
            return _literal(expression)
        if isinstance(expression, Computed):
            return apply(expression.rule, [self.value(each) for each in expression.inputs])
        if isinstance(expression, Constant):
            return self._constant(expression)
        address = self.launch.symbol(expression.name)
        return Value(None if address is None else address + expression.addend >> expression.shift & WORD)

    def _constant(self, constant: Constant) -> Value:
        bank, offset, register = constant
        index = self.value(register or 0)
        if (bank, offset, register) == (0, self.launch.stack_offset, None):
            return Value(self.stack_pointer, FROM_STACK)
        if isinstance(index.lanes, int):
            return self.launch.constant(bank, offset + index.lanes & WORD)
        places = _grouped(index, self.running)
        return _joined(
            (mask, self.launch.constant(bank, offset + at & WORD)) for at, mask in places.items() if at is not None
        )

    def execute(self, pc: int, statement: Statement, mask: int, guard: Value, may_fault: bool) -> None:
        """For the lanes in `mask` whose guard holds."""
        if statement.name == "PRMT" and self._is_uninitialised(spare := statement.operands[-1]):
            # Code for 16-bit values merges them into whatever the register held, and never uses that.
            self.registers[spare] = Value(0, APPROXIMATE)
        if (found := assignments(statement)) is not None:
            results = [(register, self.value(expression)) for register, expression in found]
        else:
            try:
                results = self._without_rule(pc, statement, mask, guard, may_fault)
            except (NoRule, IndexError):
                results = []
            self.forget(self.program.written(pc) & ~sum({_bit(register) for register, _ in results}), mask, guard)
        for register, value in results:
            self._write(register, value, mask, guard)

    def _is_uninitialised(self, operand: str) -> bool:
        return operand[1:].isdecimal() and operand not in self.registers and not _bit(operand) & self.maybe_written

    def _write(self, register: str, value: Value, mask: int, guard: Value) -> None:
        if guard.lanes != 1:
            value = apply(SELECT, (guard, value, self.value(register)))
        if mask != self.running:
            value = apply(SELECT, (_mask(mask), value, self.value(register)))
        self.registers[register] = value

    def forget(self, registers: int, mask: int, guard: Value = _TRUE) -> None:
        self.maybe_written |= registers
        for register in [name for name in self.registers if _bit(name) & registers] if registers else ():
            self._write(register, Value(), mask, guard)

    def forget_local_memory(self) -> None:
        self._local.clear()

    def _without_rule(
        self, pc: int, statement: Statement, mask: int, guard: Value, may_fault: bool
    ) -> list[tuple[str, Value]]:
        """The results of the instructions that need more than their own lane's registers."""
        name, operands, results = statement.name, statement.operands, list[Value]()
        target = next((operand for operand in operands if not statements.is_predicate(operand)), "RZ")
        if name in _STORES:
            self._store(statements.memory_operand(statement), operands[-1], mask, guard)
        elif (
            name in _LOADS
            and not may_fault
            and (operand := statements.memory_operand(statement))
            and operand.size <= 16
        ):
            results = self._load(pc, operand, mask, bool({"S8", "S16"} & set(statement.modifiers)))
        elif name == "SHFL" and statement.modifiers[0] in _SHUFFLES and guard.lanes == 1:
            results = [self._shuffle(statement, mask)]
        elif name == "QSPC" and statement.modifiers in (("E", "S"), ("E", "D"), ("E", "L"), ("E", "G")):
            address = self.value(statements.address(operands[-1], is_wide=True))
            wanted = {"G": Space.GLOBAL, "L": Space.LOCAL}.get(statement.modifiers[1], Space.SHARED)
            # In a cluster, S and D differ.
            if statement.modifiers[1] != "S" or self.launch.grid.cluster_dim is None:
                is_there = Rule(lambda at: int(self._resolved(Space.GENERIC, at)[0] is wanted))
                return [(operands[0], apply(is_there, [address]))] if operands[0] != "PT" else []
        return [(following(target, at), value) for at, value in enumerate(results) if target != "RZ"]

    def _shuffle(self, statement: Statement, mask: int) -> Value:
        value, other, limits = (self.value(statements.source(operand)) for operand in statement.operands[2:5])
        kind = statement.modifiers[0]
        lanes: list[int | None] = [None] * WARP_SIZE
        # Only a shuffle across the whole warp has a rule.
        for lane in lanes_of(mask) if limits.lanes == (0 if kind == "UP" else 0x1F) else ():
            if (operand := other.at(lane)) is not None:
                origin = _SHUFFLES[kind](lane, operand)
                origin = origin if 0 <= origin < WARP_SIZE else lane
                lanes[lane] = value.at(origin) if mask >> origin & 1 else None
        return Value(lanes, value.origins | other.origins)

    def _resolved(self, space: Space, address: int) -> tuple[Space, int]:
        windows = self.launch.windows
        if space is not Space.GENERIC:
            return space, address
        if 0 <= address - windows.local < LOCAL_SIZE:
            return Space.LOCAL, address - windows.local
        return (Space.SHARED, address & WORD) if address >> 32 == windows.shared >> 32 else (Space.GLOBAL, address)

    def _load(self, pc: int, operand: MemoryOperand, mask: int, is_signed: bool) -> list[Value]:
        size, count = operand.size, max(1, operand.size // 4)
        if self.read_memory is None and operand.space in (Space.GLOBAL, Space.SHARED):
            return []
        address = self.value(operand.address)
        read: list[list[int | None]] = [[None] * WARP_SIZE for _ in range(count)]
        pieces: list[list[tuple[int, Value]]] = [[] for _ in range(count)]
        for at, lanes in _grouped(address, mask).items():
            if at is None or at % size:
                continue
            space, at = self._resolved(operand.space, at)
            if space is Space.LOCAL:
                for word in range(count):
                    part = self._local_value(at + 4 * word, min(size, 4))
                    part = part if size >= 4 else apply(extension(8 * size, is_signed), [part])
                    pieces[word].append((lanes, part))
            elif self.read_memory and (data := self.read_memory(space, at, size)):
                number = int.from_bytes(data, "little", signed=is_signed)
                for lane in lanes_of(lanes):
                    for word in range(count):
                        read[word][lane] = number >> 32 * word & WORD
        origins = address.origins & FROM_MEMORY | load_origin(pc)
        rest = [Value(lanes, origins if self.read_memory else 0) for lanes in read]
        return [
            each[0][1] if each and each[0][0] == mask else _joined(each, rest[at]) for at, each in enumerate(pieces)
        ]

    def _store(self, operand: MemoryOperand | None, register: str, mask: int, guard: Value) -> None:
        """Only local memory is followed, since other warps may write the rest."""
        if operand is None:
            return self.forget_local_memory()
        address, size = self.value(operand.address), operand.size
        for at, lanes in _grouped(address, mask).items():
            if at is None:
                if operand.space is Space.LOCAL or address.origins & FROM_STACK:
                    self.forget_local_memory()
                continue
            space, at = self._resolved(operand.space, at)
            for word in range(max(1, size // 4) if space is Space.LOCAL else 0):
                self._store_local(
                    at + 4 * word, min(size, 4), self.value(statements.source(register, word)), lanes, guard
                )
        return None

    def _local_value(self, address: int, size: int) -> Value:
        """In its low bytes."""
        parts, byte = self._local[address // 4], address % 4
        if (byte, size) in parts:
            return parts[byte, size]
        if (0, 4) in parts:
            return apply(extension(8 * size, False, 8 * byte), [parts[0, 4]])
        if size > 1 and parts:
            halves = [self._local_value(address + at, size // 2) for at in (0, size // 2)]
            return apply(Rule(lambda low, high: low % (1 << 4 * size) | high % (1 << 4 * size) << 4 * size), halves)
        if size == 1 and (byte & 2, 2) in parts:
            return apply(extension(8, False, 8 * (byte & 1)), [parts[byte & 2, 2]])
        return parts.setdefault((byte, size), Value())

    def _store_local(self, address: int, size: int, value: Value, mask: int, guard: Value) -> None:
        if guard.lanes != 1:
            value = apply(SELECT, (guard, value, self._local_value(address, size)))
        if mask != self.running:
            value = apply(SELECT, (_mask(mask), value, self._local_value(address, size)))
        parts, byte = self._local[address // 4], address % 4
        if size < 4 and any(other != size for _, other in parts):
            # The word is cut into pieces of the new size, so that none of them overlap.
            parts = {(at, size): self._local_value(address - byte + at, size) for at in range(0, 4, size)}
        self._local[address // 4] = {**(parts if size < 4 else {}), (byte, size): value}


def _grouped(value: Value, mask: int) -> dict[int | None, int]:
    """The mask of the lanes that have each number."""
    if not isinstance(value.lanes, list):
        return {value.lanes: mask}
    groups: dict[int | None, int] = defaultdict(int)
    for lane in lanes_of(mask):
        groups[value.lanes[lane]] |= 1 << lane
    return groups


def _joined(pieces: Iterable[tuple[int, Value]], rest: Value | None = None) -> Value:
    value = rest or Value()
    for mask, piece in pieces:
        value = apply(SELECT, (_mask(mask), piece, value))
    return value
