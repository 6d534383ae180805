"""Extends the emulator with what warps do to each other. Their order is a guess, so it proves nothing."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from cudainfo.analysis.launch_constants import LOCAL_SIZE, LaunchConstants, Windows
from cudainfo.cubin.program import Program
from cudainfo.emulator.collectives import COMBINATIONS, Results, sign_flip
from cudainfo.emulator.inputs import paged_reader
from cudainfo.emulator.memory import Memory, Numbers
from cudainfo.emulator.value_cache import ValueCache
from cudainfo.emulator.warp import WarpEmulator
from cudainfo.model import SHARED_OFFSET_MASK, WARP_SIZE, Dim3, Source, lanes_of
from cudainfo.sass import statements
from cudainfo.sass.opcodes import Space
from cudainfo.sass.semantics import extension
from cudainfo.sass.statements import MemoryOperand, Statement, following, source
from cudainfo.sass.values import FIRST_LOAD, FROM_SHARED, FROM_STACK, WORD, Rule, Value, apply, load_origin
from cudainfo.support.grouping import grouped

_UPDATES: dict[str, Callable[..., int]] = {
    **COMBINATIONS,
    **dict.fromkeys(("CAS", "CAST"), lambda old, expected, new: new if old == expected else old),
    "ADD": operator.add,
    "POPC": lambda old: old + 1,
    "INC": lambda old, limit: 0 if old >= limit else old + 1,
    "DEC": lambda old, limit: limit if not 0 < old <= limit else old - 1,
    "EXCH": lambda _old, new: new,
}
_WORDS = [Rule(lambda number, shift=shift: number >> shift & WORD) for shift in (0, 32, 64, 96)]
_JOINED = {
    1: extension(8, False),
    2: extension(16, False),
    8: Rule(lambda low, high: high << 32 | low),
    **dict.fromkeys((16, 32), Rule(lambda *words: sum(map(operator.lshift, words, range(0, 256, 32))))),
}
"""By size, the number that a store makes of its registers."""
_lanes_of = lru_cache(maxsize=1 << 12)(lanes_of)


class Footprint(NamedTuple):
    """The lanes of an access that go to one space."""

    space: Space
    lanes: Sequence[int]
    addresses: Sequence[int]
    """For each of the lanes. Empty if theirs are not known."""


class SharedState:
    """What the warps of one launch have in common."""

    def __init__(self, gpu: Source) -> None:
        self.memories: dict[Dim3 | None, Memory] = defaultdict(Memory, {None: Memory(paged_reader(gpu))})
        """Each block's shared memory, and under None global memory, which starts as it was at the launch."""
        self.values, self.footprints = ValueCache(), cache(_footprints)


class MultiWarpEmulator(WarpEmulator):
    may_guess = _reads_memory = True

    def __init__(
        self, program: Program, launch: LaunchConstants, block: Dim3, warp_index: int, shared: SharedState
    ) -> None:
        super().__init__(program, launch, block, warp_index)
        self.shared, self.apply = shared, shared.values.apply

    def memory(self, space: Space) -> Memory:
        return self.shared.memories[self._block if space is Space.SHARED else None]

    def footprints(self, statement: Statement, mask: int, guard: Value) -> tuple[Sequence[Footprint], int]:
        """Where the lanes access shared or global memory, and the origins of the address."""
        if (operand := statements.memory_operand(statement)) is None:
            return (), 0
        address = self.value(operand.address)
        found = self._located(operand, address, sum(guard.true_and_unknown(mask)))
        return [each for each in found if each.space is not Space.LOCAL], address.origins

    def _located(self, operand: MemoryOperand, address: Value, mask: int) -> Sequence[Footprint]:
        return self.shared.footprints(self.launch.windows, operand.space, address, mask)

    def data(self, operand: str, size: int) -> Value:
        """The whole of an operand that may take several registers."""
        if size == 4:
            return self.value(source(operand))
        return self.apply(_JOINED[size], [self.value(source(operand, word)) for word in range(max(1, size // 4))])

    def _read(self, operand: MemoryOperand, address: Value, mask: int, is_signed: bool, origins: int) -> list[Value]:
        size, words = operand.size, []
        for offset in range(0, size, 4):
            numbers: list[int | None] = [None] * WARP_SIZE
            for space, lanes, addresses in self._located(operand, address, mask):
                if addresses and space is not Space.LOCAL:
                    read = self.memory(space).read(
                        [at + offset for at in addresses] if offset else addresses, min(size, 4)
                    )
                    numbers = _with_lanes(numbers, lanes, read)
            word = self.shared.values.intern(Value(numbers, origins))
            words.append(self.apply(extension(8 * size, True), [word]) if is_signed else word)
        return words

    def _local_addresses(self, operand: MemoryOperand, address: Value, mask: int) -> list[tuple[int, int]]:
        for footprint in self._located(operand, address, mask):
            if footprint.space is Space.LOCAL:
                return super()._local_addresses(operand, address, mask)
        return []

    def _unwritten(self, name: str) -> Value:
        """Guesses 0 for the stack's limit, which a debug build checks in every function."""
        return self.shared.values.intern(Value(0) if name == "SR_LMEMHIOFF" else super()._unwritten(name))

    def _local_value(self, address: int, size: int) -> Value:
        """Guesses 0 for a word that was never written, since bit fields are merged into whatever the stack held."""
        return super()._local_value(address, size) if self.local_memory.get(address // 4) else Value(0)

    def _beyond_lane(self, pc: int, statement: Statement, mask: int, guard: Value, is_converged: bool) -> Results:
        if statement.name in ("ATOM", "ATOMG", "ATOMS", "RED", "REDG"):
            return self._update(pc, statement, mask, guard)
        if statement.name in ("ST", "STG", "STS") and self._write_memory(statement, mask, guard):
            return []
        if statement.name in ("LD", "LDG", "LDS"):
            mask = sum(guard.true_and_unknown(mask))
        return super()._beyond_lane(pc, statement, mask, guard, is_converged)

    def _write_memory(self, statement: Statement, mask: int, guard: Value) -> bool:
        """Stores to shared and global memory. Returns whether that was all that the lanes did."""
        data = self.data(statement.operands[-1], size := statements.size_of(statement))
        certain, doubtful = guard.true_and_unknown(mask)
        left = (certain | doubtful).bit_count()
        for space, lanes, addresses in self.footprints(statement, mask, guard)[0]:
            if addresses:
                numbers = _in_lanes(data, lanes)
                if doubtful:
                    numbers = [None if doubtful >> lane & 1 else data.at(lane) for lane in lanes]
                self.memory(space).write(addresses, size, numbers)
                left -= len(lanes)
        return not left

    def _update(self, pc: int, statement: Statement, mask: int, guard: Value) -> Results:
        """Runs an atomic, in one lane after the other."""
        modifiers, size = statement.modifiers, statements.size_of(statement)
        split = next(at for at, operand in enumerate(statement.operands) if operand.endswith("]"))
        inputs = [self.data(operand, size) for operand in statement.operands[split + 1 :]]
        kind = next((each for each in modifiers if each in _UPDATES), None)
        is_float = any(each.startswith(("F", "BF")) for each in modifiers)
        flip = sign_flip(statement, size)
        before: list[int | None] = [None] * WARP_SIZE
        for space, lanes, addresses in self.footprints(statement, mask, guard)[0]:
            memory = self.memory(space)
            for lane, address in zip(lanes, addresses, strict=False):
                (before[lane],) = memory.read([address], size)
                numbers = [0 if kind == "EXCH" else before[lane], *(each.at(lane) for each in inputs)]
                update = _UPDATES[kind] if kind and not is_float and None not in numbers else None
                new = update(*((n or 0) ^ flip for n in numbers)) ^ flip if update else None
                memory.write([address], size, [new and new % (1 << 8 * size)])
        old, results = Value(before, load_origin(pc)), []
        for result in (each for each in statement.operands[:split] if each[-1] not in "ZT"):
            if kind == "CAST":
                results.append((result, apply(Rule(lambda found, expected: int(found == expected)), [old, inputs[0]])))
            elif statements.is_predicate(result):
                results.append((result, Value(1)))
            else:
                results += [(following(result, word), apply(_WORDS[word], [old])) for word in range(size // 4)]
        return results


def _footprints(windows: Windows, space: Space, address: Value, mask: int) -> list[Footprint]:
    """Splits the lanes by the space that they access. For an unknown generic address, that is a guess."""
    lanes = _lanes_of(mask)
    addresses: Any = _in_lanes(address, lanes)
    if not mask:
        return []
    if not address.is_known and None in addresses:
        unknown = address.true_and_unknown(mask)[1]
        likely = Space.SHARED if address.origins & FROM_SHARED else Space.GLOBAL
        likely = Space.LOCAL if address.origins & FROM_STACK and not address.origins >> FIRST_LOAD else likely
        guessed = Footprint(likely if space is Space.GENERIC else space, _lanes_of(unknown), ())
        return [*_footprints(windows, space, address, mask & ~unknown), guessed]
    if space is Space.GENERIC:
        lowest, highest = min(addresses), max(addresses)
        space = windows.resolve(space, lowest)[0]
        # No window fits between two addresses that are closer than that.
        if highest - lowest >= LOCAL_SIZE or windows.resolve(Space.GENERIC, highest)[0] is not space:
            spaces = grouped((windows.resolve(Space.GENERIC, at)[0], n) for at, n in zip(addresses, lanes, strict=True))
            return [_footprint(space, address, own) for space, own in spaces.items()]
    return [_footprint(space, address, lanes)]


def _footprint(space: Space, address: Value, lanes: Sequence[int]) -> Footprint:
    addresses: Any = _in_lanes(address, lanes)
    return Footprint(
        space, lanes, [at & SHARED_OFFSET_MASK for at in addresses] if space is Space.SHARED else addresses
    )


def _in_lanes(value: Value, lanes: Sequence[int]) -> Numbers:
    numbers = value.lanes
    if type(numbers) is not list:
        return [numbers] * len(lanes)
    return numbers if len(lanes) == WARP_SIZE else [numbers[lane] for lane in lanes]


def _with_lanes(numbers: list[int | None], lanes: Sequence[int], others: list[int | None]) -> list[int | None]:
    if len(lanes) == WARP_SIZE:
        return others
    for lane, number in zip(lanes, others, strict=True):
        numbers[lane] = number
    return numbers
