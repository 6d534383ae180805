"""Extends the emulator with what warps do to each other. Their order is a guess, so it proves nothing."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from cudainfo.analysis.launch_constants import LaunchConstants
from cudainfo.cubin.program import Program
from cudainfo.emulator.collectives import COMBINATIONS, Results, sign_flip
from cudainfo.emulator.inputs import paged_reader
from cudainfo.emulator.warp import WarpEmulator
from cudainfo.model import SHARED_OFFSET_MASK, WARP_SIZE, Dim3, Source, lanes_of
from cudainfo.sass import statements
from cudainfo.sass.opcodes import Space
from cudainfo.sass.statements import Statement, following, source
from cudainfo.sass.values import FIRST_LOAD, FROM_SHARED, FROM_STACK, WORD, Rule, Value, apply, load_origin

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


class Place(NamedTuple):
    block: Dim3 | None
    """The block whose shared memory it is; None in global memory."""
    address: int | None


class Memory:
    """Global memory as it was at the launch, and whatever the emulated warps have stored since."""

    def __init__(self, gpu: Source) -> None:
        self._read_global = paged_reader(gpu)
        self._stored: dict[Dim3 | None, dict[int, int | None]] = defaultdict(dict)

    def read(self, place: Place, size: int) -> bytes | None:
        if (address := place.address) is None:
            return None
        stored, before = self._stored[place.block], self._read_global(address, size) if place.block is None else b""
        if len(before) == size and stored.keys().isdisjoint(range(address, address + size)):
            return before
        found = [stored.get(address + at, before[at] if at < len(before) else None) for at in range(size)]
        return None if None in found else bytes(byte or 0 for byte in found)

    def write(self, place: Place, size: int, number: int | None) -> None:
        if place.address is not None:
            data = [None] * size if number is None else (number % (1 << 8 * size)).to_bytes(size, "little")
            self._stored[place.block].update(enumerate(data, place.address))


class MultiWarpEmulator(WarpEmulator):
    may_guess = True

    def __init__(self, program: Program, launch: LaunchConstants, block: Dim3, warp_index: int, memory: Memory) -> None:
        super().__init__(program, launch, block, warp_index)
        self._memory = memory
        self.read_memory = lambda space, at, size: memory.read(self._place(space, at), size)

    def _place(self, space: Space, at: int | None) -> Place:
        return Place(self._block, at and at & SHARED_OFFSET_MASK) if space is Space.SHARED else Place(None, at)

    def places(self, statement: Statement, mask: int, guard: Value) -> tuple[dict[int, Place], int]:
        """Where each lane accesses shared or global memory, and the origins of the address."""
        if (operand := statements.memory_operand(statement)) is None:
            return {}, 0
        address, found = self.value(operand.address), {}
        likely = Space.SHARED if address.origins & FROM_SHARED else Space.GLOBAL
        likely = Space.LOCAL if address.origins & FROM_STACK and not address.origins >> FIRST_LOAD else likely
        likely = likely if operand.space is Space.GENERIC else operand.space
        for lane in lanes_of(mask):
            at = address.at(lane)
            space, at = (likely, None) if at is None else self.launch.windows.resolve(operand.space, at)
            if guard.at(lane) != 0 and space is not Space.LOCAL:
                found[lane] = self._place(space, at)
        return found, address.origins

    def data(self, operand: str, size: int) -> Value:
        """The whole of an operand that may take several registers."""
        words = [self.value(source(operand, word)) for word in range(max(1, size // 4))]
        return apply(Rule(lambda *each: sum(n << 32 * at for at, n in enumerate(each)) % (1 << 8 * size)), words)

    def _unwritten(self, name: str) -> Value:
        """Guesses 0 for the stack's limit, which a debug build checks in every function."""
        return Value(0) if name == "SR_LMEMHIOFF" else super()._unwritten(name)

    def _local_value(self, address: int, size: int) -> Value:
        """Guesses 0 for a word that was never written, since bit fields are merged into whatever the stack held."""
        return super()._local_value(address, size) if self.local_memory.get(address // 4) else Value(0)

    def _beyond_lane(self, pc: int, statement: Statement, mask: int, guard: Value, is_converged: bool) -> Results:
        if statement.name in ("ATOM", "ATOMG", "ATOMS", "RED", "REDG"):
            return self._update(pc, statement, mask, guard)
        if statement.name in ("ST", "STG", "STS"):
            data = self.data(statement.operands[-1], size := statements.size_of(statement))
            for lane, place in self.places(statement, mask, guard)[0].items():
                self._memory.write(place, size, data.at(lane) if guard.at(lane) else None)
        return super()._beyond_lane(pc, statement, mask, guard, is_converged)

    def _update(self, pc: int, statement: Statement, mask: int, guard: Value) -> Results:
        """Runs an atomic, in one lane after the other."""
        modifiers, size = statement.modifiers, statements.size_of(statement)
        split = next(at for at, operand in enumerate(statement.operands) if operand.endswith("]"))
        inputs = [self.data(operand, size) for operand in statement.operands[split + 1 :]]
        kind = next((each for each in modifiers if each in _UPDATES), None)
        is_float = any(each.startswith(("F", "BF")) for each in modifiers)
        flip = sign_flip(statement, size)
        before: list[int | None] = [None] * WARP_SIZE
        for lane, place in self.places(statement, mask, guard)[0].items():
            before[lane] = int.from_bytes(data, "little") if (data := self._memory.read(place, size)) else None
            numbers = [0 if kind == "EXCH" else before[lane], *(each.at(lane) for each in inputs)]
            update = _UPDATES[kind] if kind and not is_float and None not in numbers else None
            self._memory.write(place, size, update(*((n or 0) ^ flip for n in numbers)) ^ flip if update else None)
        old, results = Value(before, load_origin(pc)), []
        for result in (each for each in statement.operands[:split] if each[-1] not in "ZT"):
            if kind == "CAST":
                results.append((result, apply(Rule(lambda found, expected: int(found == expected)), [old, inputs[0]])))
            elif statements.is_predicate(result):
                results.append((result, Value(1)))
            else:
                results += [(following(result, word), apply(_WORDS[word], [old])) for word in range(size // 4)]
        return results
