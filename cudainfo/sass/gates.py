"""Assembles gates: tests of the block's index that a kernel runs first, each with a NOP that only its blocks reach.

    entry:  BRA gates           in place of the first instruction
            ...
    gates:  S2R, ISETP ...      for each gate
            @P0 BRA next
            NOP                 a breakpoint goes here
    next:   the first instruction
            BRA entry + 16

They use R0, R1 and P0, which hold nothing yet at a kernel's entry.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cudainfo.sass.constants import grid_dim_offset
from cudainfo.sass.instruction import INSTRUCTION_SIZE, TRUE_PREDICATE, ZERO_REGISTER, Op, decode

LAST_INDEX = 0xFFFFFFFF


class Span(NamedTuple):
    """Both ends are included."""

    low: int = 0
    high: int = LAST_INDEX


class Gate(NamedTuple):
    """The blocks whose indices all lie in these spans."""

    x: Span = Span()
    y: Span = Span()
    z: Span = Span()
    flat: Span = Span()


EVERY_BLOCK = Gate()


def _control(stall: int, sets_scoreboard: bool = False, waits: bool = False) -> int:
    """The scheduling bits, with scoreboard 0. Only a stall under 12 cycles may go without yielding."""
    return (stall | (stall < 12) << 4 | (0 if sets_scoreboard else 7) << 5 | 7 << 8 | waits << 11) << 105


# With a stall of 1, the next instruction would pass its wait before the scoreboard is set, and read a stale value.
_LOADING = _control(2, sets_scoreboard=True)
_COMPUTING = _control(15, waits=True)
_NOP = (0x7918 | 0xFC0 << 104).to_bytes(INSTRUCTION_SIZE, "little")
_LESS, _GREATER, _UNEQUAL = 1, 4, 5
_ENTRY_OPCODES = ("LDC", "MOV", "IMAD")
_BRANCH = b"\x47\x79"


def _block_index(register: int, axis: int) -> int:
    return 0x7919 | register << 16 | (0x25 + axis) << 72 | _LOADING


def _grid_size(axis: int, version: int) -> int:
    """Into R1."""
    return 0x7B82 | 1 << 16 | ZERO_REGISTER << 24 | (grid_dim_offset(version) + 4 * axis) << 38 | 8 << 72 | _LOADING


def _flat_index(version: int) -> Iterator[int]:
    """Into R0."""
    yield _block_index(0, 2)
    for axis in (1, 0):
        yield _grid_size(axis, version)
        yield 0x7224 | 1 << 32 | (0x78E0200 | ZERO_REGISTER) << 64 | _COMPUTING  # IMAD R0, R0, R1, RZ
        yield _block_index(1, axis)
        yield 0x7824 | 1 << 24 | 1 << 32 | 0x78E0200 << 64 | _COMPUTING  # IMAD R0, R1, 1, R0


def _comparison(kind: int, bound: int, is_first: bool) -> int:
    """ISETP.U32 of R0, which sets P0 or else adds to it."""
    joined = TRUE_PREDICATE << 23 if is_first else 1 << 10
    return 0x780C | bound << 32 | (0x700070 | kind << 12 | joined) << 64 | _COMPUTING


def _branch(distance: int, version: int, predicate: int = TRUE_PREDICATE) -> int:
    """`distance` is in bytes from the next instruction."""
    words = distance // 4
    low, high = (words & 0xFF, words >> 8) if version >= 90 else (0, words)
    return 0x947 | predicate << 12 | low << 16 | (high & (1 << 48) - 1) << 34 | TRUE_PREDICATE << 87 | _control(5)


def _packed(*words: int) -> bytes:
    return b"".join(word.to_bytes(INSTRUCTION_SIZE, "little") for word in words)


def assembled(gate: Gate, version: int) -> bytes:
    """Its last instruction is the NOP. The gate must leave some block out."""
    words: list[int] = []
    is_first = True
    for axis, (low, high) in enumerate(gate):
        tests = [(_LESS, low)] if low else []
        tests = [(_UNEQUAL, low)] if low == high else tests + [(_GREATER, high)] * (high < LAST_INDEX)
        if tests:
            words += [_block_index(0, axis)] if axis < 3 else _flat_index(version)
        for kind, bound in tests:
            words.append(_comparison(kind, bound, is_first))
            is_first = False
    return _packed(*words, _branch(INSTRUCTION_SIZE, version, predicate=0)) + _NOP


def can_be_gated(code: bytes | memoryview, version: int) -> bool:
    """Whether the kernel begins by loading its stack pointer, which can be done elsewhere and is in no loop."""
    first = decode(int.from_bytes(code[:INSTRUCTION_SIZE], "little"), version)
    return first.opcode.name in _ENTRY_OPCODES and first.destination == 1 and not first.guard


def _unpadded(code: bytes) -> int:
    end = len(code)
    while end and code.endswith(_NOP, 0, end):
        end -= INSTRUCTION_SIZE
    return end


def with_gates(code: bytes, gates: Sequence[Gate], version: int, step: int) -> bytes:
    """The gates take the place of the NOPs at the end. If those are too few, the code grows by multiples of `step`."""
    start = _unpadded(code)
    entered = _packed(_branch(start - INSTRUCTION_SIZE, version)) + code[INSTRUCTION_SIZE:start]
    entered += b"".join(assembled(gate, version) for gate in gates) + code[:INSTRUCTION_SIZE]
    entered += _packed(_branch(-len(entered), version))
    # Some padding must stay, since instructions are fetched ahead.
    if len(entered) + 2 * INSTRUCTION_SIZE <= len(code):
        return entered + code[len(entered) :]
    size = len(code) + -(-(len(entered) - start) // step) * step
    return entered + _NOP * ((size - len(entered)) // INSTRUCTION_SIZE)


def gates_in(code: bytes | memoryview, version: int) -> range:
    """The offsets of the instructions that `with_gates` has added; empty for any other code."""
    if code[: len(_BRANCH)] != _BRANCH:
        return range(0)
    end = _unpadded(bytes(code))
    first = decode(int.from_bytes(code[:INSTRUCTION_SIZE], "little"), version)
    leads_back = code[end - INSTRUCTION_SIZE : end] == _packed(_branch(INSTRUCTION_SIZE - end, version))
    start = INSTRUCTION_SIZE + first.branch_distance
    is_ours = first.op is Op.BRANCH and leads_back and INSTRUCTION_SIZE < start < end - 2 * INSTRUCTION_SIZE
    return range(start, end, INSTRUCTION_SIZE) if is_ours else range(0)


def without_gates(code: memoryview, version: int) -> memoryview:
    if not (added := gates_in(code, version)):
        return code
    first = code[added[-2] : added[-1]]
    return memoryview(b"".join((first, code[INSTRUCTION_SIZE : added.start], _NOP * len(added), code[added.stop :])))
