"""Decodes the address of a load, a store or an atomic. tests/compiler/test_accesses.py compares it with nvdisasm."""

from typing import NamedTuple

from cudainfo.sass.instruction import TRUE_PREDICATE, ZERO_REGISTER, Instruction, Op, Register
from cudainfo.sass.opcodes import Space


class Access(NamedTuple):
    """The address is register * scale + uniform + offset."""

    verb: str
    space: Space
    size: int
    registers: tuple[int, ...]
    """Low half first, like the uniform ones; empty for a zero."""
    uniforms: tuple[int, ...]
    offset: int
    scale: int = 1
    condition: tuple[int, bool] | None = None
    """A predicate besides the guard, and the value with which a lane touches the address."""

    @property
    def description(self) -> str:
        where = "" if self.space is Space.GENERIC else f" in {self.space.value} memory"
        return f"{self.size}-byte {self.verb}{where}"


_PLAIN_SIZES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 8, 6: 16}
_ATOMIC_SIZES_BEFORE_SM_90 = {0: 4, 1: 4, 2: 8, 3: 4, 4: 4, 5: 8, 6: 8}
_INTEGER_ATOMIC_SIZES = {0: 4, 1: 4, 2: 8, 3: 8, 4: 16}
_FLOAT_ATOMIC_SIZES = {0: 4, 1: 8, 2: 16, 3: 4, 4: 8, 5: 16, 9: 4, 10: 8, 11: 16, 12: 4, 13: 8, 14: 16, 15: 8}


def access(instruction: Instruction) -> Access | None:
    """None if the instruction accesses no memory, or in a form that is not decoded here."""
    name, kind = instruction.opcode.name, instruction.opcode.memory
    if kind and (size := data_size(instruction)):
        return _atomic(instruction, size) if is_atomic(instruction) else _plain(instruction, kind, size)
    if name == "LDSM":
        # With fewer than four matrices, only some lanes give an address.
        return _narrow(instruction, "matrix load", Space.SHARED, 16, 32) if instruction.bits(72, 2) == 2 else None
    if name == "LDGSTS" and instruction.form == 7:
        return _async_copy(instruction)
    if name in ("LDG.256", "STG.256") and instruction.form == 4 and instruction.bits(76, 1):
        verb, offset = "load" if name == "LDG.256" else "store", instruction.signed_bits(40, 17) * 32
        is_whole = verb == "store" or instruction.bits(87, 4) == 0
        return Access(verb, Space.GLOBAL, 32, _registers(instruction, 2), (), offset) if is_whole else None
    return None


def data_size(instruction: Instruction) -> int | None:
    """For a load, a store or an atomic: the bytes that each lane moves."""
    if instruction.opcode.name.endswith(".FLOAT"):
        return _FLOAT_ATOMIC_SIZES.get(instruction.bits(73, 4))
    atomic_sizes = _INTEGER_ATOMIC_SIZES if instruction.sm_version >= 90 else _ATOMIC_SIZES_BEFORE_SM_90
    return (atomic_sizes if is_atomic(instruction) else _PLAIN_SIZES).get(instruction.bits(73, 3))


def is_atomic(instruction: Instruction) -> bool:
    return instruction.opcode.memory in ("atomic", "reduction")


def mbarrier_address(test: Instruction) -> Access | None:
    return _narrow(test, "mbarrier test", Space.SHARED, 8, 64) if test.op is Op.MBARRIER_TEST else None


def mbarrier_token(test: Instruction) -> Register:
    """The register whose top bit is the parity of the phase that the test asks about."""
    return Register("R", test.bits(32, 8))


def _registers(instruction: Instruction, count: int) -> tuple[int, ...]:
    first = instruction.source
    return () if first == ZERO_REGISTER else tuple(range(first, first + count))


def _uniforms(instruction: Instruction, at: int, count: int) -> tuple[int, ...]:
    width = 8 if instruction.sm_version >= 100 else 6
    first = instruction.bits(at, width)
    return tuple(range(first, first + count)) if instruction.bits(91, 1) and first != (1 << width) - 1 else ()


def _narrow(instruction: Instruction, verb: str, space: Space, size: int, uniform_at: int) -> Access:
    """An access with a 32-bit address."""
    is_scaled = instruction.opcode.space is Space.SHARED
    scale = (1, 4, 8, 16)[instruction.bits(78, 2)] if is_scaled else 1
    registers, uniforms = _registers(instruction, 1), _uniforms(instruction, uniform_at, 1)
    if space is Space.LOCAL and instruction.bits(76, 1):
        uniforms = ()  # A descriptor.
    return Access(verb, space, size, registers, uniforms, instruction.signed_bits(40, 24), scale)


def _plain(instruction: Instruction, verb: str, size: int) -> Access | None:
    space, uniform_at = instruction.opcode.space, 32 if verb == "load" else 64
    if space in (Space.SHARED, Space.LOCAL):
        return _narrow(instruction, verb, space, size, uniform_at)
    has_condition = verb == "load" and instruction.bits(64, 4) != 0
    if has_condition or not instruction.bits(72, 1):
        return None
    if not instruction.bits(91, 1):
        offset = instruction.signed_bits(32, 32) if space is Space.GENERIC else instruction.signed_bits(40, 24)
        return Access(verb, space, size, _registers(instruction, 2), (), offset)
    is_descriptor = instruction.sm_version >= 80 and instruction.bits(76, 1)
    registers = _registers(instruction, 1 + instruction.bits(90, 1))
    uniforms = () if is_descriptor else _uniforms(instruction, uniform_at, 2)
    return Access(verb, space, size, registers, uniforms, instruction.signed_bits(40, 24))


def _atomic(instruction: Instruction, size: int) -> Access | None:
    space, version = instruction.opcode.space, instruction.sm_version
    is_reduction = instruction.opcode.memory == "reduction"
    if space is Space.SHARED:
        return _narrow(instruction, "atomic", space, size, 64)
    found = Access("atomic", space, size, _registers(instruction, 2), (), instruction.signed_bits(40, 24))
    if not instruction.bits(72, 1):
        return None
    if not instruction.bits(91, 1):
        return found
    if version < 80:
        is_pair = instruction.bits(90 if is_reduction else 70, 1)
        return found._replace(registers=_registers(instruction, 1 + is_pair), uniforms=_uniforms(instruction, 64, 2))
    if version >= 100 and not is_reduction:
        found = found._replace(offset=instruction.signed_bits(40, 23))
    descriptor_bit = 81 if is_reduction else 90 if instruction.opcode.name.endswith(".FLOAT") else 76
    # Compilers were only seen to use the uniform register as a descriptor, which is no part of the address.
    return found if instruction.bits(descriptor_bit if version >= 100 else 71, 1) else None


def _async_copy(instruction: Instruction) -> Access | None:
    """The copy's source address. None for a zero-filling copy, which keeps a byte count in the address."""
    size = _PLAIN_SIZES.get(4 + instruction.bits(74, 2) if instruction.sm_version >= 100 else instruction.bits(73, 3))
    if size is None or not instruction.bits(76, 1) or instruction.bits(82, 1):
        return None
    condition = (
        None if instruction.bits(87, 4) == TRUE_PREDICATE else (instruction.bits(87, 3), not instruction.bits(90, 1))
    )
    offset = instruction.signed_bits(32, 12)
    return Access("asynchronous load", Space.GLOBAL, size, _registers(instruction, 2), (), offset, condition=condition)


def may_reach_other_blocks(instruction: Instruction) -> bool:
    """Whether it is a generic access, or one of the instructions made for a cluster's shared memory."""
    found = access(instruction)
    return found.space is Space.GENERIC if found else instruction.opcode.name in ("STAS", "REDAS")
