"""Extends the replay's machine with what warps do to each other: stores, atomics and votes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache, reduce
from typing import NamedTuple

from cudainfo.analysis.replay.launch import USUAL_STACK_POINTER, LaunchConstants
from cudainfo.analysis.replay.machine import Machine
from cudainfo.analysis.replay_inputs import paged_reader
from cudainfo.cubin.program import Program
from cudainfo.model import SHARED_OFFSET_MASK, WARP_SIZE, Dim3, Source, lanes_of
from cudainfo.race.findings import WarpId
from cudainfo.sass import statements
from cudainfo.sass.opcodes import Space
from cudainfo.sass.statements import Expression, Statement, following, source
from cudainfo.sass.values import FIRST_LOAD, FROM_SHARED, FROM_STACK, WORD, Rule, Value, apply, load_origin

_UPDATES: dict[str, Callable[..., int]] = {
    **dict.fromkeys(("ADD", "SUM"), operator.add),
    **dict.fromkeys(("CAS", "CAST"), lambda old, expected, new: new if old == expected else old),
    "AND": operator.and_,
    "OR": operator.or_,
    "XOR": operator.xor,
    "MIN": min,
    "MAX": max,
    "POPC": lambda old: old + 1,
    "INC": lambda old, limit: 0 if old >= limit else old + 1,
    "DEC": lambda old, limit: limit if not 0 < old <= limit else old - 1,
    "EXCH": lambda _old, new: new,
}
_HIGHEST_BIT = Rule(lambda number: number.bit_length() - 1 & WORD)


class Place(NamedTuple):
    block: Dim3 | None
    """The block whose shared memory it is; None in global memory."""
    address: int | None


class Memory:
    """Global memory as it was at the launch, and whatever the forecast has stored since."""

    def __init__(self, gpu: Source) -> None:
        self._read_global = paged_reader(gpu)
        self._stored: dict[Dim3 | None, dict[int, int | None]] = {}

    def read(self, block: Dim3 | None, address: int, size: int) -> bytes | None:
        stored = self._stored.get(block, {})
        before = self._read_global(address, size) if block is None else b""
        found = [stored.get(address + at, before[at] if at < len(before) else None) for at in range(size)]
        return None if None in found else bytes(byte or 0 for byte in found)

    def write(self, block: Dim3 | None, address: int, size: int, number: int | None) -> None:
        data = [None] * size if number is None else (number % (1 << 8 * size)).to_bytes(size, "little")
        self._stored.setdefault(block, {}).update(zip(range(address, address + size), data, strict=True))


class SharingMachine(Machine):
    def __init__(self, program: Program, launch: LaunchConstants, warp: WarpId, memory: Memory) -> None:
        super().__init__(program, launch, *warp)
        self._memory = memory
        self.stack_pointer = USUAL_STACK_POINTER
        self.read_memory = lambda space, at, size: (
            memory.read(warp.block, at & SHARED_OFFSET_MASK, size)
            if space is Space.SHARED
            else memory.read(None, at, size)
        )

    def places(self, statement: Statement, mask: int, guard: Value) -> tuple[dict[int, Place], int]:
        """By lane, for those that may touch shared or global memory. Also returns the address's origins."""
        if (operand := statements.memory_operand(statement)) is None:
            return {}, 0
        address, found = self.value(operand.address), {}
        likely = Space.SHARED if address.origins & FROM_SHARED else Space.GLOBAL
        likely = Space.LOCAL if address.origins & FROM_STACK and not address.origins >> FIRST_LOAD else likely
        for lane in lanes_of(mask):
            space, at = operand.space, address.at(lane)
            if at is not None:
                space, at = self._resolved(space, at)
            elif space is Space.GENERIC:
                space = likely
            if guard.at(lane) != 0 and space is not Space.LOCAL:
                is_shared = space is Space.SHARED
                found[lane] = Place(self._block, at and at & SHARED_OFFSET_MASK) if is_shared else Place(None, at)
        return found, address.origins

    def data(self, operand: str, size: int) -> Value:
        """The whole of an operand that may take several registers."""
        words = [self.value(source(operand, word)) for word in range(max(1, size // 4))]
        return apply(Rule(lambda *each: sum(n << 32 * at for at, n in enumerate(each)) % (1 << 8 * size)), words)

    def value(self, expression: Expression) -> Value:
        """A debug build checks the stack against this limit in every function."""
        return Value(0) if expression == "SR_LMEMHIOFF" else super().value(expression)

    def _local_value(self, address: int, size: int) -> Value:
        """Bit fields are merged into whatever the stack held, and an unknown word would hide them."""
        return super()._local_value(address, size) if self._local.get(address // 4) else Value(0)

    def _without_rule(
        self, pc: int, statement: Statement, mask: int, guard: Value, may_fault: bool
    ) -> list[tuple[str, Value]]:
        name, operands = statement.name, statement.operands
        if name in ("ST", "STG", "STS"):
            size = statements.size_of(statement)
            data = self.data(operands[-1], size)
            for lane, (block, address) in self.places(statement, mask, guard)[0].items():
                if address is not None:
                    self._memory.write(block, address, size, data.at(lane) if guard.at(lane) else None)
        elif name in ("ATOM", "ATOMG", "ATOMS", "RED", "REDG"):
            return self._update(pc, statement, mask, guard)
        elif name in ("VOTE", "VOTEU"):
            return self._vote(statement, mask)
        elif name == "REDUX":
            numbers = list(map(self.value(source(operands[1])).at, lanes_of(mask)))
            combine = _UPDATES[next((each for each in statement.modifiers if each in _UPDATES), "AND")]
            return [(operands[0], Value(None if None in numbers else (reduce(combine, numbers) or 0) & WORD))]
        elif name in ("FLO", "UFLO") and statement.modifiers == ("U32",) and len(operands) == 2:
            return [(operands[0], apply(_HIGHEST_BIT, [self.value(source(operands[1]))]))]
        return super()._without_rule(pc, statement, mask, guard, may_fault)

    def _vote(self, statement: Statement, mask: int) -> list[tuple[str, Value]]:
        *results, asked = statement.operands
        votes = self.value(source(asked))
        if any(votes.at(lane) is None for lane in lanes_of(mask)):
            return []
        ballot = sum(1 << lane for lane in lanes_of(mask) if votes.at(lane))
        verdict = {"ANY": ballot != 0, "ALL": ballot == mask}.get(statement.modifiers[0], ballot in (0, mask))
        named = (each for each in results if each[-1] not in "ZT")
        return [(each, Value(int(verdict) if "P" in each else ballot, votes.origins)) for each in named]

    def _update(self, pc: int, statement: Statement, mask: int, guard: Value) -> list[tuple[str, Value]]:
        """An atomic, in one lane after the other."""
        modifiers, size = statement.modifiers, statements.size_of(statement)
        split = next(at for at, operand in enumerate(statement.operands) if operand.endswith("]"))
        inputs = [self.data(operand, size) for operand in statement.operands[split + 1 :]]
        kind = next((each for each in modifiers if each in _UPDATES), None)
        is_float = any(each.startswith(("F", "BF")) for each in modifiers)
        # Flipping the sign bit lets a signed minimum or maximum be taken of unsigned numbers.
        flip = 1 << 8 * size - 1 if kind in ("MIN", "MAX") and {"S32", "S64"}.intersection(modifiers) else 0
        before: list[int | None] = [None] * WARP_SIZE
        for lane, (block, address) in self.places(statement, mask, guard)[0].items():
            if address is not None:
                data = self._memory.read(block, address, size)
                before[lane] = int.from_bytes(data, "little") if data else None
                numbers = [0 if kind == "EXCH" else before[lane], *(each.at(lane) for each in inputs)]
                is_known = kind and not is_float and None not in numbers
                new = _UPDATES[kind](*((n or 0) ^ flip for n in numbers)) ^ flip if kind and is_known else None
                self._memory.write(block, address, size, new)
        old, results = Value(before, load_origin(pc)), []
        for result in (each for each in statement.operands[:split] if each[-1] not in "ZT"):
            if kind == "CAST":
                results.append((result, apply(Rule(lambda found, expected: int(found == expected)), [old, inputs[0]])))
            elif statements.is_predicate(result):
                results.append((result, Value(1)))
            else:
                results += [(following(result, word), apply(_word(word), [old])) for word in range(size // 4)]
        return results


@cache
def _word(at: int) -> Rule:
    return Rule(lambda number: number >> 32 * at & WORD)
