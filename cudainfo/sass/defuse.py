"""The registers and predicates that an instruction reads and writes, from the operands in the opcode table.

A set of them is one int with a bit for each, so that dataflow passes combine them with `|` and `&`.
"""

from __future__ import annotations

import re
from enum import IntEnum
from functools import cache, lru_cache

from cudainfo.sass.accesses import Access, data_size
from cudainfo.sass.instruction import TRUE_PREDICATE, Instruction, Op


class Bank(IntEnum):
    """Named as in SASS. The value is the position of the bank's first register in a set."""

    R = 0
    UR = 256
    P = 512
    UP = 520

    def of(self, *numbers: int) -> int:
        return sum(1 << self + number for number in numbers)


GENERAL = Bank.UR.of(0) - 1
PREDICATES = Bank.P.of(*range(TRUE_PREDICATE))
EVERYTHING = -1
_FIELDS = {"g": 12, "d": 16, "a": 24, "b": 32, "e": 40, "c": 64, "r": 68, "q": 77, "u": 81, "v": 84, "p": 87}
_cached = lru_cache(maxsize=1 << 14)


@_cached
def reads(instruction: Instruction) -> int:
    """What it may read, its guard included. A call's arguments are not included."""
    uses = instruction.opcode.uses + " Pg"
    if instruction.op in (Op.BARRIER, Op.BARRIER_ARRIVE) and None in instruction.barrier:
        uses += " Rb"
    elif instruction.op is Op.WARP_SYNC and instruction.form == 1:
        uses += " Ra" if instruction.sm_version >= 90 else " Rb"
    elif instruction.op is Op.MATRIX and instruction.bits(73 if instruction.opcode.name == "HMMA" else 72, 1):
        uses += " Re"  # A sparse matrix's metadata.
    if instruction.form in (1, 6, 7):
        uses = uses.replace("B", "Rb" if instruction.form == 1 else "URb")
    # In the other forms B is an immediate or a constant. Bit 91 is set wherever a source is a uniform register.
    return _registers(instruction, uses, omit="B" if instruction.bits(91, 1) else "B|UR")


@_cached
def may_write(instruction: Instruction) -> int:
    """What it may write. That is EVERYTHING for a call, and for an opcode whose results are not in the table."""
    return EVERYTHING if instruction.opcode.defs is None else _registers(instruction, instruction.opcode.defs)


@_cached
def must_write(instruction: Instruction) -> int:
    """What it overwrites for certain, in every lane that reaches it."""
    return 0 if instruction.guard else _registers(instruction, instruction.opcode.defs or "", omit=r"\?")


def address_registers(access: Access | None) -> int:
    return Bank.R.of(*access.registers) | Bank.UR.of(*access.uniforms) if access else 0


@cache
def _parse(operands: str, omit: str, opcode: str) -> list[tuple[Bank, int | None, int]]:
    """The bank, field and width of each operand that does not match `omit`. PR has no field, and width n is 0."""
    is_uniform = opcode.startswith("U") or opcode in ("S2UR", "CS2UR", "LDCU")
    parts = (operand.rstrip("?").partition(":") for operand in operands.split() if not re.search(omit, operand))
    return [
        (Bank["U" + name[-2] if is_uniform else name[:-1]], _FIELDS.get(name[-1]), int(width.replace("n", "0") or 1))
        for name, _, width in parts
    ]


def _registers(instruction: Instruction, operands: str, omit: str = "B") -> int:
    found = 0
    for bank, field, width in _parse(operands, omit, instruction.opcode.name):
        # The highest number in each bank is RZ, URZ, PT or UPT.
        highest = TRUE_PREDICATE if bank >= Bank.P else 63 if bank is Bank.UR and instruction.sm_version < 100 else 255
        if field is None:
            found |= bank.of(*range(highest))
        elif (first := instruction.word >> field & highest) != highest:
            # A group is aligned to its size, up to four registers.
            count = min(width or _data_registers(instruction), first & -first if first % 4 else 8)
            found |= (1 << count) - 1 << bank + first
    return found


def _data_registers(instruction: Instruction) -> int:
    if instruction.op is not Op.ARITHMETIC:
        return max(1, (data_size(instruction) or 32) // 4)
    if instruction.opcode.name == "IADD":
        return 1 + instruction.bits(73, 1)
    # Moves, selections and comparisons have 64-bit forms on the newest architectures.
    wide_forms = {"SEL": (2, 7), "USEL": (2, 6)}.get(instruction.opcode.name)
    is_wide = instruction.form in wide_forms if wide_forms else instruction.form == 2 or instruction.bits(80, 1)
    return 2 if is_wide and instruction.sm_version >= 100 else 1
