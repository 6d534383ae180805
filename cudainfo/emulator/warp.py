"""The registers and local memory of a warp, and the effect of one instruction on them. stepper.py has control flow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from cudainfo.analysis.launch_constants import USUAL_STACK_POINTER, LaunchConstants
from cudainfo.cubin.program import Program, register_bit
from cudainfo.emulator.collectives import REDUCTIONS, Results, shuffle
from cudainfo.model import WARP_SIZE, Dim3, lanes_of
from cudainfo.sass import statements
from cudainfo.sass.opcodes import Space
from cudainfo.sass.semantics import assignments, extension
from cudainfo.sass.statements import Computed, Constant, Expression, MemoryOperand, NoRule, Statement, following
from cudainfo.sass.values import APPROXIMATE, FROM_MEMORY, FROM_STACK, SELECT, WORD, Rule, Value, apply, load_origin

ReadMemory = Callable[[Space, int, int], bytes | None]
_TRUE = Value(1)
_QUERIED = {"E.G": Space.GLOBAL, "E.L": Space.LOCAL, "E.S": Space.SHARED, "E.D": Space.SHARED}
_cached = lru_cache(maxsize=1 << 12)
_literal, _bit = _cached(Value), _cached(register_bit)


class WarpEmulator:
    """Computes only what is certain. Each lane has uniform registers of its own, as if it were alone in its warp."""

    may_guess = False

    def __init__(self, program: Program, launch: LaunchConstants, block: Dim3, warp_index: int) -> None:
        self.program, self.launch, self._block, self.warp_index = program, launch, block, warp_index
        self.registers: dict[str, Value] = {}
        self.apply = apply
        self.stack_pointer = USUAL_STACK_POINTER
        self.read_memory: ReadMemory | None = None
        """Without it, what is loaded from global or shared memory is unknown."""
        self.faulting_pc: int | None = None
        """A load there has no result."""
        self.maybe_written = 0
        """Registers that may have been written, though `registers` lacks them."""
        self.running = 0
        """The mask of the lanes whose registers still matter."""
        self.local_memory: dict[int, dict[tuple[int, int], Value]] = defaultdict(dict)
        """For each word, what was stored in it by first byte and size."""

    def value(self, expression: Expression) -> Value:
        if isinstance(expression, str):
            return self.registers.get(expression) or self._unwritten(expression)
        if isinstance(expression, Computed):
            return self.apply(expression.rule, list(map(self.value, expression.inputs)))
        if isinstance(expression, int):
            return _literal(expression)
        if isinstance(expression, Constant):
            return self._constant(expression)
        address = self.launch.symbol(expression.name)
        return Value(None if address is None else address + expression.addend >> expression.shift & WORD)

    def _unwritten(self, name: str) -> Value:
        if name.startswith("SR_"):
            return self.launch.special(name, self._block, self.warp_index)
        return self.registers.setdefault(name, Value())

    def _constant(self, constant: Constant) -> Value:
        bank, offset, register = constant
        index = self.value(register or 0)
        if (bank, offset, register) == (0, self.launch.stack_offset, None):
            return Value(self.stack_pointer, FROM_STACK)
        if isinstance(index.lanes, int):
            return self.launch.constant(bank, offset + index.lanes & WORD)
        known = ((at, mask) for at, mask in lanes_by_value(index, self.running).items() if at is not None)
        return _joined((mask, self.launch.constant(bank, offset + at & WORD)) for at, mask in known)

    def execute(self, pc: int, statement: Statement, mask: int, guard: Value, is_converged: bool = False) -> None:
        """Runs it in the lanes of `mask` whose guard holds. `is_converged` says that exactly those run together."""
        if statement.name == "PRMT" and self._is_uninitialised(spare := statement.operands[-1]):
            # Code for 16-bit values merges them into whatever the register held, and never uses that.
            self.registers[spare] = Value(0, APPROXIMATE)
        if (found := assignments(statement)) is not None:
            results = [(register, self.value(expression)) for register, expression in found]
        else:
            try:
                results = self._beyond_lane(pc, statement, mask, guard, is_converged)
                results = [pair for pair in results if pair[0][-1] not in "ZT"]
            except (NoRule, IndexError):
                results = []
            unknown = self.program.written(pc)
            for register, _ in results:
                unknown &= ~_bit(register)
            if unknown:
                self.forget(unknown, mask, guard)
        for register, value in results:
            self.write(register, value, mask, guard)

    def _is_uninitialised(self, operand: str) -> bool:
        return operand[1:].isdecimal() and operand not in self.registers and not _bit(operand) & self.maybe_written

    def write(self, register: str, value: Value, mask: int, guard: Value = _TRUE) -> None:
        is_partial = guard.lanes != 1 or mask != self.running
        self.registers[register] = self._merged(value, self.value(register), mask, guard) if is_partial else value

    def _merged(self, new: Value, old: Value, mask: int, guard: Value) -> Value:
        new = self.apply(SELECT, (guard, new, old)) if guard.lanes != 1 else new
        return self.apply(SELECT, (_of_mask(mask), new, old)) if mask != self.running else new

    def forget(self, registers: int, mask: int, guard: Value = _TRUE) -> None:
        self.maybe_written |= registers
        for register in [name for name in self.registers if _bit(name) & registers]:
            self.write(register, Value(), mask, guard)

    def _beyond_lane(self, pc: int, statement: Statement, mask: int, guard: Value, is_converged: bool) -> Results:
        """The results of the instructions that need memory or other lanes' registers."""
        name, operands = statement.name, statement.operands
        if name in ("ST", "STL"):
            self._store(statement, mask, guard)
        elif name in ("LD", "LDG", "LDS", "LDL") and pc != self.faulting_pc:
            target = next(operand for operand in operands if not statements.is_predicate(operand))
            return [(following(target, at), word) for at, word in enumerate(self._load(pc, statement, mask))]
        elif name == "SHFL" and guard.lanes == 1:
            return shuffle(statement, self.value, mask)
        elif name in REDUCTIONS and guard.lanes == 1 and is_converged:
            return REDUCTIONS[name](statement, self.value, mask)
        elif name == "QSPC" and (wanted := _QUERIED.get(kind := ".".join(statement.modifiers))):
            is_there = Rule(lambda at: int(self.launch.windows.resolve(Space.GENERIC, at)[0] is wanted))
            answer = apply(is_there, [self.value(statements.address(operands[-1], is_wide=True))])
            # In a cluster, S and D differ.
            return [] if kind == "E.S" and self.launch.grid.cluster_dim is not None else [(operands[0], answer)]
        return []

    def _load(self, pc: int, statement: Statement, mask: int) -> list[Value]:
        if (operand := statements.memory_operand(statement)) is None or operand.size > 16:
            return []
        is_signed = "S8" in statement.modifiers or "S16" in statement.modifiers
        if not self._reads_memory and operand.space in (Space.GLOBAL, Space.SHARED):
            return []
        size, address = operand.size, self.value(operand.address)
        origins = address.origins & FROM_MEMORY | load_origin(pc) if self._reads_memory else 0
        words = self._read(operand, address, mask, is_signed, origins)
        self._note_load(pc, operand, address, is_signed, words)
        for at, lanes in self._local_addresses(operand, address, mask):
            for word, rest in enumerate(words):
                part = self._local_value(at + 4 * word, min(size, 4))
                part = part if size >= 4 else self.apply(extension(8 * size, is_signed), [part])
                words[word] = part if lanes == mask else self.apply(SELECT, (_of_mask(lanes), part, rest))
        return words

    @property
    def _reads_memory(self) -> bool:
        return self.read_memory is not None

    def _resolved(self, operand: MemoryOperand, address: Value, mask: int) -> Iterator[tuple[Space, int, int]]:
        """Yields each known and aligned address: its space, its place there, and the mask of its lanes."""
        for at, lanes in lanes_by_value(address, mask).items():
            if at is not None and not at % operand.size:
                yield *self.launch.windows.resolve(operand.space, at), lanes

    def _local_addresses(self, operand: MemoryOperand, address: Value, mask: int) -> list[tuple[int, int]]:
        found = self._resolved(operand, address, mask) if operand.space in (Space.LOCAL, Space.GENERIC) else ()
        return [(at, lanes) for space, at, lanes in found if space is Space.LOCAL]

    def _read(self, operand: MemoryOperand, address: Value, mask: int, is_signed: bool, origins: int) -> list[Value]:
        """Returns the words that the lanes load from global or shared memory."""
        words: list[list[int | None]] = [[None] * WARP_SIZE for _ in range(max(1, operand.size // 4))]
        for space, at, lanes in self._resolved(operand, address, mask):
            if self.read_memory and space is not Space.LOCAL and (data := self.read_memory(space, at, operand.size)):
                number = int.from_bytes(data, "little", signed=is_signed)
                for lane in lanes_of(lanes):
                    for word, numbers in enumerate(words):
                        numbers[lane] = number >> 32 * word & WORD
        return [Value(numbers, origins) for numbers in words]

    def _note_load(self, pc: int, operand: MemoryOperand, address: Value, is_signed: bool, words: list[Value]) -> None:
        """For a subclass that traces. `words` are what was read from global or shared memory."""

    def _store(self, statement: Statement, mask: int, guard: Value) -> None:
        """Stores to local memory. Other memory is not followed, since other warps may write it."""
        operand = statements.memory_operand(statement)
        address = self.value(operand.address) if operand else Value()
        for at, lanes in lanes_by_value(address, mask).items():
            if operand and at is not None:
                space, at = self.launch.windows.resolve(operand.space, at)
                for word in range(max(1, operand.size // 4) if space is Space.LOCAL else 0):
                    value = self.value(statements.source(statement.operands[-1], word))
                    self._store_local(at + 4 * word, min(operand.size, 4), value, lanes, guard)
            elif not operand or operand.space is Space.LOCAL or address.origins & FROM_STACK:
                self.local_memory.clear()

    def _local_value(self, address: int, size: int) -> Value:
        """Reads local memory into the low bytes of a value."""
        parts, byte = self.local_memory[address // 4], address % 4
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
        if guard.lanes != 1 or mask != self.running:
            value = self._merged(value, self._local_value(address, size), mask, guard)
        parts, byte = self.local_memory[address // 4], address % 4
        if size < 4 and any(other != size for _, other in parts):
            # The word is cut into pieces of the new size, so that none of them overlap.
            parts = {(at, size): self._local_value(address - byte + at, size) for at in range(0, 4, size)}
        self.local_memory[address // 4] = {**(parts if size < 4 else {}), (byte, size): value}


@_cached
def _of_mask(mask: int) -> Value:
    return Value([mask >> lane & 1 for lane in range(WARP_SIZE)])


def lanes_by_value(value: Value, mask: int) -> dict[int | None, int]:
    """The mask of the lanes that have each number."""
    if not isinstance(value.lanes, list):
        return {value.lanes: mask}
    groups: dict[int | None, int] = defaultdict(int)
    for lane in lanes_of(mask):
        groups[value.lanes[lane]] |= 1 << lane
    return groups


def _joined(pieces: Iterable[tuple[int, Value]]) -> Value:
    value = Value()
    for mask, piece in pieces:
        value = apply(SELECT, (_of_mask(mask), piece, value))
    return value
