"""Decodes the address of a load, a store or an atomic. tests/compiler/test_accesses.py compares it with nvdisasm."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from cudainfo.sass.instruction import TRUE_PREDICATE, ZERO_REGISTER, Instruction, Op


class Space(Enum):
    GLOBAL = "global"
    GENERIC = "generic"
    SHARED = "shared"
    LOCAL = "local"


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
        return f"{self.size}-byte {self.verb}" + f" in {self.space.value} memory" * (self.space is not Space.GENERIC)


_G, _ANY, _S, _L = Space.GLOBAL, Space.GENERIC, Space.SHARED, Space.LOCAL
_LOADS = {0x180: _ANY, 0x181: _G, 0x183: _L, 0x184: _S}
_STORES = {0x185: _ANY, 0x186: _G, 0x187: _L, 0x188: _S}
_INTEGER_ATOMICS = {0x18A: _ANY, 0x18B: _ANY, 0x18C: _S, 0x18D: _S, 0x18E: _G, 0x1A8: _G, 0x1A9: _G}
_FLOAT_ATOMICS = {0x1A2: _ANY, 0x1A3: _G, 0x1A6: _G}
_REDUCTIONS = (0x18E, 0x1A6)
_LOAD_256, _STORE_256, _LOAD_MATRIX, _ASYNC_COPY = 0x97E, 0x97F, 0x03B, 0xFAE
_TO_CLUSTER = (0x1BD, 0x1BE)  # STAS, REDAS
_PLAIN_SIZES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 8, 6: 16}
_ATOMIC_SIZES_BEFORE_SM_90 = {0: 4, 1: 4, 2: 8, 3: 4, 4: 4, 5: 8, 6: 8}
_INTEGER_ATOMIC_SIZES = {0: 4, 1: 4, 2: 8, 3: 8, 4: 16}
_FLOAT_ATOMIC_SIZES = {0: 4, 1: 8, 2: 16, 3: 4, 4: 8, 5: 16, 9: 4, 10: 8, 11: 16, 12: 4, 13: 8, 14: 16, 15: 8}


def access(instruction: Instruction) -> Access | None:
    """None for whatever is not one of the forms that are known here."""
    code, form = instruction.bits(0, 9), instruction.bits(0, 12)
    if code in _LOADS or code in _STORES:
        return _plain(instruction)
    if code in _INTEGER_ATOMICS or (code in _FLOAT_ATOMICS and instruction.sm_version >= 90):
        return _atomic(instruction)
    if code == _LOAD_MATRIX:
        # With fewer than four matrices, only some lanes give an address.
        return _narrow(instruction, "matrix load", _S, 16, 32) if instruction.bits(72, 2) == 2 else None
    if form == _ASYNC_COPY:
        return _async_copy(instruction)
    if form in (_LOAD_256, _STORE_256) and instruction.bits(76, 1) and instruction.sm_version >= 100:
        verb, offset = "load" if form == _LOAD_256 else "store", _signed(instruction, 40, 17) * 32
        is_whole = form == _STORE_256 or instruction.bits(87, 4) == 0
        return Access(verb, _G, 32, _registers(instruction, 2), (), offset) if is_whole else None
    return None


def is_atomic(instruction: Instruction) -> bool:
    return instruction.bits(0, 9) in (*_INTEGER_ATOMICS, *_FLOAT_ATOMICS)


def mbarrier_address(test: Instruction) -> Access | None:
    return _narrow(test, "mbarrier test", _S, 8, 64) if test.op is Op.MBARRIER_TEST else None


def _signed(instruction: Instruction, first: int, count: int) -> int:
    value = instruction.bits(first, count)
    return value - (value >> (count - 1) << count)


def _registers(instruction: Instruction, count: int) -> tuple[int, ...]:
    first = instruction.bits(24, 8)
    return () if first == ZERO_REGISTER else tuple(range(first, first + count))


def _uniforms(instruction: Instruction, at: int, count: int) -> tuple[int, ...]:
    width = 8 if instruction.sm_version >= 100 else 6
    first = instruction.bits(at, width)
    return tuple(range(first, first + count)) if instruction.bits(91, 1) and first != (1 << width) - 1 else ()


def _narrow(instruction: Instruction, verb: str, space: Space, size: int, uniform_at: int) -> Access:
    is_scaled = space is _S and instruction.bits(0, 9) != _LOAD_MATRIX and instruction.op is not Op.MBARRIER_TEST
    scale = (1, 4, 8, 16)[instruction.bits(78, 2)] if is_scaled else 1
    registers, uniforms = _registers(instruction, 1), _uniforms(instruction, uniform_at, 1)
    if space is _L and instruction.bits(76, 1):
        uniforms = ()  # A descriptor.
    return Access(verb, space, size, registers, uniforms, _signed(instruction, 40, 24), scale)


def _plain(instruction: Instruction) -> Access | None:
    code = instruction.bits(0, 9)
    verb, space, uniform_at = ("load", _LOADS[code], 32) if code in _LOADS else ("store", _STORES[code], 64)
    size = _PLAIN_SIZES.get(instruction.bits(73, 3))
    if size is None:
        return None
    if space in (_S, _L):
        return _narrow(instruction, verb, space, size, uniform_at)
    has_condition = code in _LOADS and instruction.bits(64, 4) != 0
    if has_condition or not instruction.bits(72, 1):
        return None
    if not instruction.bits(91, 1):
        offset = _signed(instruction, 32, 32) if space is _ANY else _signed(instruction, 40, 24)
        return Access(verb, space, size, _registers(instruction, 2), (), offset)
    is_descriptor = instruction.sm_version >= 80 and instruction.bits(76, 1)
    registers = _registers(instruction, 1 + instruction.bits(90, 1))
    uniforms = () if is_descriptor else _uniforms(instruction, uniform_at, 2)
    return Access(verb, space, size, registers, uniforms, _signed(instruction, 40, 24))


def _atomic(instruction: Instruction) -> Access | None:
    code, version = instruction.bits(0, 9), instruction.sm_version
    if code in _FLOAT_ATOMICS:
        space, size = _FLOAT_ATOMICS[code], _FLOAT_ATOMIC_SIZES.get(instruction.bits(73, 4))
    else:
        sizes = _INTEGER_ATOMIC_SIZES if version >= 90 else _ATOMIC_SIZES_BEFORE_SM_90
        space, size = _INTEGER_ATOMICS[code], sizes.get(instruction.bits(73, 3))
    if size is None:
        return None
    if space is _S:
        return _narrow(instruction, "atomic", space, size, 64)
    found = Access("atomic", space, size, _registers(instruction, 2), (), _signed(instruction, 40, 24))
    if not instruction.bits(72, 1):
        return None
    if not instruction.bits(91, 1):
        return found
    if version < 80:
        is_pair = instruction.bits(90 if code in _REDUCTIONS else 70, 1)
        return found._replace(registers=_registers(instruction, 1 + is_pair), uniforms=_uniforms(instruction, 64, 2))
    if version >= 100 and code not in _REDUCTIONS:
        found = found._replace(offset=_signed(instruction, 40, 23))
    # The uniform register is a descriptor, which is no part of the address, in all that compilers were seen to write.
    return found if instruction.bits(_descriptor_bit(instruction), 1) else None


def _descriptor_bit(atomic: Instruction) -> int:
    if atomic.sm_version < 100:
        return 71
    return 81 if atomic.bits(0, 9) in _REDUCTIONS else 90 if atomic.bits(0, 9) in _FLOAT_ATOMICS else 76


def _async_copy(instruction: Instruction) -> Access | None:
    """Its source. One that fills up with zeros keeps a byte count in the address, and is left out."""
    size = _PLAIN_SIZES.get(4 + instruction.bits(74, 2) if instruction.sm_version >= 100 else instruction.bits(73, 3))
    if size is None or not instruction.bits(76, 1) or instruction.bits(82, 1):
        return None
    condition = (
        None if instruction.bits(87, 4) == TRUE_PREDICATE else (instruction.bits(87, 3), not instruction.bits(90, 1))
    )
    offset = _signed(instruction, 32, 12)
    return Access("asynchronous load", _G, size, _registers(instruction, 2), (), offset, condition=condition)


def may_reach_other_blocks(instruction: Instruction) -> bool:
    """Whether it is a generic access, or one of the instructions made for a cluster's shared memory."""
    found = access(instruction)
    return found.space is _ANY if found else instruction.bits(0, 9) in _TO_CLUSTER
