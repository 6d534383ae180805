"""The registers and predicates that an instruction reads and writes, from the operands in the opcode table.

A set of them is one int with a bit for each, so that dataflow passes combine them with `|` and `&`.
"""

from __future__ import annotations

from enum import IntEnum
from functools import lru_cache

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
_FIELDS = {"d": 16, "a": 24, "b": 32, "e": 40, "c": 64, "r": 68, "q": 77, "u": 81, "v": 84, "p": 87}
_cached = lru_cache(maxsize=1 << 14)


@_cached
def reads(instruction: Instruction) -> int:
    """What it may read, its guard included. A call's arguments are not included."""
    found = _register(instruction, _bank(instruction, "P"), 12)
    if instruction.op in (Op.BARRIER, Op.BARRIER_ARRIVE) and None in instruction.barrier:
        found |= _register(instruction, Bank.R, _FIELDS["b"])
    elif instruction.op is Op.WARP_SYNC and instruction.sync_mask[0] is None:
        found |= Bank.R.of(instruction.sync_mask[1])
    elif instruction.op is Op.MATRIX and instruction.bits(73 if instruction.opcode.name == "HMMA" else 72, 1):
        found |= _register(instruction, Bank.R, _FIELDS["e"])  # A sparse matrix's metadata.
    # Bit 91 is set in the forms that have a uniform register as a source.
    uses = (use for use in instruction.opcode.uses.split() if instruction.bits(91, 1) or not use.startswith("UR"))
    return found | _operands(instruction, *uses)


@_cached
def may_write(instruction: Instruction) -> int:
    """EVERYTHING for a call, and for an opcode whose results are not in the table."""
    defs = instruction.opcode.defs
    return EVERYTHING if defs is None else _operands(instruction, *defs.replace("?", "").split())


@_cached
def must_write(instruction: Instruction) -> int:
    """What it overwrites for certain, in every lane that reaches it."""
    defs = "" if instruction.guard else instruction.opcode.defs or ""
    return _operands(instruction, *(operand for operand in defs.split() if not operand.endswith("?")))


def address_registers(access: Access | None) -> int:
    return Bank.R.of(*access.registers) | Bank.UR.of(*access.uniforms) if access else 0


def _operands(instruction: Instruction, *operands: str) -> int:
    found = 0
    for operand in operands:
        name, _, width = operand.partition(":")
        count = _data_registers(instruction) if width == "n" else int(width or 1)
        if name == "B":
            name = "Rb" if instruction.form == 1 else "URb" if instruction.form in (6, 7) else ""
        if name == "PR":
            found |= _bank(instruction, "P").of(*range(TRUE_PREDICATE))
        elif name:
            found |= _register(instruction, _bank(instruction, name[:-1]), _FIELDS[name[-1]], count)
    return found


def _bank(instruction: Instruction, name: str) -> Bank:
    return Bank["U" + name[-1] if instruction.opcode.is_uniform else name]


def _register(instruction: Instruction, bank: Bank, field: int, count: int = 1) -> int:
    """The highest number in each bank is RZ, URZ, PT or UPT. Groups are aligned to their size, up to four."""
    width = 3 if bank >= Bank.P else 6 if bank is Bank.UR and instruction.sm_version < 100 else 8
    first = instruction.bits(field, width)
    count = min(count, first & -first) if first % 4 else count
    return 0 if first == (1 << width) - 1 else (1 << count) - 1 << bank + first


def _data_registers(instruction: Instruction) -> int:
    if instruction.op is not Op.ARITHMETIC:
        return -(-(data_size(instruction) or 32) // 4)
    # Moves, selections and comparisons have 64-bit forms on the newest architectures.
    wide_forms = {"SEL": (2, 7), "USEL": (2, 6)}.get(instruction.opcode.name)
    is_wide = instruction.form in wide_forms if wide_forms else instruction.form == 2 or instruction.bits(80, 1)
    return 2 if is_wide and instruction.sm_version >= 100 else 1
